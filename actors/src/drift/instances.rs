//! One listing of the cluster's instances, shared by all of a replica's pools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use joiner_api::CapacityType;
use joiner_cloud::Instance;
use joiner_planner::disruption::drift::InstanceFacts;
use smol_str::SmolStr;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tracing::error;

use crate::Replica;

/// By instance id.
pub(super) type Listing = Arc<BTreeMap<SmolStr, InstanceFacts>>;

/// The last listing, and when one was last asked for.
#[derive(Default)]
pub(crate) struct Instances(Mutex<(Listing, Option<Instant>)>);

/// Asks the cloud only if nobody has within `max_age`. A failure leaves the listing as it was.
pub(super) async fn list(replica: &Replica, max_age: Duration) -> Listing {
    let (listing, asked) = &mut *replica.0.instances.0.lock().await;
    if asked.is_none_or(|asked| asked.elapsed() > max_age) {
        match replica.cloud().list().await {
            Ok(instances) => *listing = Arc::new(instances.into_iter().map(facts).collect()),
            Err(error) => error!(controller = "nodeclaim.disruption", %error, "Reconciler error"),
        }
        *asked = Some(Instant::now());
    }
    listing.clone()
}

fn facts(instance: Instance) -> (SmolStr, InstanceFacts) {
    let facts = InstanceFacts {
        subnet: instance.subnet_id,
        security_groups: instance.security_group_ids.into_iter().collect(),
        reserved: instance.capacity_type == CapacityType::Reserved,
    };
    (instance.id, facts)
}
