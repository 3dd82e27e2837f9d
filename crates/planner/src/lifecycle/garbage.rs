//! Instances that no claim names, and claims whose instance is gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use smol_str::SmolStr;

use super::ticket::unresolved_launches;
use crate::Snapshot;
use crate::model::Claim;

/// One of the cluster's instances that is not shutting down.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub provider_id: SmolStr,
    pub launch_id: Option<SmolStr>,
    pub launched_at: Timestamp,
}

/// `cluster` must be newer than the listing.
pub fn orphans<'a>(cluster: &Snapshot, instances: &'a [Listed], now: Timestamp) -> Vec<&'a Listed> {
    let unresolved = unresolved_launches(cluster);
    let is_orphan = |instance: &&Listed| {
        now.duration_since(instance.launched_at) > SignedDuration::from_secs(30)
            && cluster.claims_with(&instance.provider_id).next().is_none()
            && instance.launch_id.as_ref().is_none_or(|id| !unresolved.contains(id))
    };
    instances.iter().filter(is_orphan).collect()
}

/// `cluster` must be older than the listing. A Ready Node outweighs a listing that omits its instance.
pub fn lost_claims<'a>(cluster: &'a Snapshot, instances: &[Listed], now: Timestamp) -> Vec<&'a Arc<Claim>> {
    let alive: BTreeSet<_> = instances.iter().map(|instance| &instance.provider_id).collect();
    let is_lost = |claim: &&Arc<Claim>| {
        claim.is_launched()
            && !claim.is_deleting()
            && !alive.contains(&claim.provider_id)
            && should_be_visible(claim, now)
            && !cluster.nodes_of(claim).any(|node| node.is_ready())
    };
    cluster.claims().values().filter(is_lost).collect()
}

/// EC2 may deny knowing an instance for a while after its launch.
pub fn should_be_visible(claim: &Claim, now: Timestamp) -> bool {
    let launched = claim.true_since(conditions::LAUNCHED).unwrap_or(claim.created());
    claim.is(conditions::REGISTERED) || now.duration_since(launched) > SignedDuration::from_mins(2)
}
