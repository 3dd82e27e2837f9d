//! How long a new Node has to initialize, and which resources it has yet to report.

use std::time::Duration;

use joiner_api::duration::{BadDuration, Span};
use smol_str::SmolStr;

use super::{Claim, Node, Pool};
use crate::Snapshot;

/// On a pool: how long a registered node may take to initialize, or `Never`.
pub const INITIALIZATION_TIMEOUT: &str = "joiner.sh/initialization-timeout";
/// Long enough for a slow driver to install, while a node that will never work stops costing money.
const DEFAULT_INITIALIZATION_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The timeout in force, and what is wrong with the annotation if it was passed over.
pub fn initialization_timeout(pool: Option<&Pool>) -> (Option<Duration>, Option<BadDuration>) {
    let text = pool.and_then(|pool| pool.object.metadata.annotations.as_ref()?.get(INITIALIZATION_TIMEOUT));
    match text.map(|text| Span::try_from(SmolStr::from(text))).transpose() {
        Ok(Some(span)) => (span.duration(), None),
        other => (Some(DEFAULT_INITIALIZATION_TIMEOUT), other.err()),
    }
}

/// What the Node has of a resource. It need not list one that a DeviceClass serves.
pub(crate) fn offered(cluster: &Snapshot, claim: &Claim, node: &Node, resource: &str) -> i64 {
    match node.allocatable.get(resource) {
        0 if cluster.devices.serves(resource) => claim.allocatable.get(resource),
        listed => listed,
    }
}

/// What the claim requests and its Node lacks. A pod that runs on it has found what it asked for.
pub(crate) fn unregistered_resources<'c>(cluster: &Snapshot, claim: &'c Claim, node: &Node) -> Vec<&'c SmolStr> {
    let is_in_use = |name: &str| {
        cluster.pods_on(&node.name).iter().any(|pod| pod.phase == "Running" && pod.class.requests.get(name) > 0)
    };
    let requested = claim.requests.iter().filter(|&(_, amount)| amount > 0).map(|(name, _)| name);
    requested
        .filter(|name| node.allocatable.get(name) == 0 && !cluster.devices.serves(name) && !is_in_use(name))
        .collect()
}

/// The drivers that the claim is bought for, and that have yet to publish its Node's devices.
pub(crate) fn unpublished_drivers<'c>(cluster: &Snapshot, claim: &'c Claim, node: &Node) -> Vec<&'c str> {
    let devices = &cluster.devices;
    claim.device_drivers().filter(|driver| devices.enabled && !devices.has_published(driver, &node.name)).collect()
}
