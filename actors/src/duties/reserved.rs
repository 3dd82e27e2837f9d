//! Follows nodes in capacity reservations and placement groups: drains a block before it ends, and keeps labels true.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use joiner_api::labels;
use joiner_cloud::{Cloud, Instance, InstanceState, instance_id};
use joiner_cluster::{Event, Object, Tenure};
use joiner_planner::catalog::{Whereabouts, in_ending_blocks, may_need_relabelling, relabelling};
use joiner_planner::model::Claim;
use serde_json::json;
use tokio::time::sleep;
use tracing::{error, info};

use crate::interruption::interrupt;
use crate::writes::Failure;

/// A capacity block leaves ten minutes for the drain, so its end must be noticed promptly.
const INTERVAL: Duration = Duration::from_secs(30);

pub async fn watch(tenure: Tenure, cloud: Arc<dyn Cloud>) {
    loop {
        sleep(INTERVAL).await;
        if tenure.kube().is_synced() {
            drain_ending_blocks(&tenure).await;
            if let Some(error) = relabel_all(&tenure, &*cloud).await.err().filter(|failure| !failure.is_routine()) {
                error!(%error, "could not relabel nodes after their reservation or placement group");
            }
        }
    }
}

async fn drain_ending_blocks(tenure: &Tenure) {
    let cluster = tenure.kube().snapshot();
    join_all(in_ending_blocks(&cluster, tenure.kube().now()).into_iter().map(async |(claim, block)| {
        let message = format!("Capacity block {block} ends within 40 minutes");
        if let Err(error) = interrupt(tenure, claim, "capacity_block_ending", "CapacityBlockEnding", &message).await {
            error!(%error, claim = %claim.name, "could not drain a node of an ending capacity block");
        }
    }))
    .await;
}

/// Tries every claim, and then reports the first failure.
pub async fn relabel_all(tenure: &Tenure, cloud: &dyn Cloud) -> Result<(), Failure> {
    let cluster = tenure.kube().snapshot();
    let claims = cluster.claims().values().filter(|claim| may_need_relabelling(&cluster, claim));
    let claims: BTreeMap<_, _> = claims.filter_map(|claim| Some((instance_id(&claim.provider_id)?, claim))).collect();
    if claims.is_empty() {
        return Ok(());
    }
    let mut instances = cloud.list().await?;
    instances.retain(|instance| instance.state == InstanceState::Running);
    let writes = instances.iter().filter_map(|it| Some(relabel(tenure, claims.get(it.id.as_str())?, it)));
    join_all(writes).await.into_iter().collect()
}

async fn relabel(tenure: &Tenure, claim: &Claim, instance: &Instance) -> Result<(), Failure> {
    let whereabouts = Whereabouts {
        capacity_type: instance.capacity_type,
        placement_group: instance.placement_group.clone(),
        partition: instance.partition,
        launched_at: instance.launched_at,
    };
    let (kube, changes) = (tenure.kube(), relabelling(claim, &whereabouts, tenure.kube().now()));
    // Until then its Node could still be given the claim's old labels.
    if changes.is_empty() || !claim.is(joiner_api::conditions::REGISTERED) {
        return Ok(());
    }
    // The claim goes last, because its labels are what brings it here again after a failure.
    let node = kube.snapshot().node_of(claim).map(|node| node.target());
    for target in node.into_iter().chain([claim.target()]) {
        tenure.patch(target.any_version(), json!({ "metadata": { "labels": changes } })).await?;
    }
    if changes.contains_key(labels::CAPACITY_TYPE) {
        let id = claim.label(labels::RESERVATION_ID).unwrap_or_default();
        info!(claim = %claim.name, reservation = id, "relabelled nodeclaim as on-demand");
        let message = format!("Capacity reservation {id} has ended, so the node is now on-demand");
        kube.record_on_both(claim, |about| Event::normal(about, "CapacityReservationEnded", &message));
    }
    Ok(())
}
