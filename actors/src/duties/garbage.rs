//! Drains and ends instances that no claim names, deletes claims whose instance is gone, and clears away what nothing uses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use joiner_api::labels::{self, annotations};
use joiner_cloud::{Cloud, Instance, InstanceState, instance_id};
use joiner_cluster::{ApiError, Object, Resource, Tenure};
use joiner_planner::lifecycle::{Disposal, Listed, lost_claims, orphans};
use joiner_planner::model::{Claim, Node};
use serde_json::json;
use tokio::time::sleep;
use tracing::{error, info};

use crate::writes::{Failure, retire, with_finalizer};

/// Leaks come from crashes, so a new holder looks more often at first.
const EAGER_ROUNDS: u32 = 20;
const EAGER: Duration = Duration::from_secs(10);
const STEADY: Duration = Duration::from_mins(1);

pub async fn collect(tenure: Tenure, cloud: Arc<dyn Cloud>) {
    let mut rounds = 0;
    loop {
        sleep(if rounds < EAGER_ROUNDS { EAGER } else { STEADY }).await;
        if tenure.kube().is_synced() {
            match collect_once(&tenure, &*cloud).await {
                Ok(()) => rounds = EAGER_ROUNDS.min(rounds + 1),
                Err(error) => error!(%error, "garbage collection failed"),
            }
        }
    }
}

async fn collect_once(tenure: &Tenure, cloud: &dyn Cloud) -> Result<(), Failure> {
    let kube = tenure.kube();
    let (before, started) = (kube.snapshot(), kube.now());
    let is_alive = |instance: &Instance| matches!(instance.state, InstanceState::Running | InstanceState::Stopped);
    let list = |instance: Instance| Listed {
        provider_id: instance.provider_id().into(),
        launch_id: instance.launch_id,
        launched_at: instance.launched_at,
    };
    let instances: Vec<_> = cloud.list().await?.into_iter().filter(is_alive).map(list).collect();
    join_all(lost_claims(&before, &instances, started).into_iter().map(|claim| bury(tenure, claim))).await;
    if orphans(&kube.snapshot(), &instances, started).is_empty() {
        return Ok(());
    }
    // Neither a drain nor the end of an instance can be undone, so the claim must be known to be absent, not merely unseen.
    kube.refresh_claims(None).await?;
    if let Some(unreadable) = kube.unreadable(Resource::Claims).first() {
        error!(claim = %unreadable.name, "not collecting instances while a nodeclaim is unreadable");
        return Ok(());
    }
    let dispose = async |disposal: Disposal| {
        let (provider_id, outcome) = match &disposal {
            Disposal::Drain(node) => (&node.provider_id, drain_orphan(tenure, node).await.map_err(Failure::from)),
            Disposal::End(provider_id) => (provider_id, end_orphan(tenure, cloud, provider_id).await),
        };
        if let Some(error) = outcome.err().filter(|failure| !failure.is_routine()) {
            error!(%error, "provider-id" = %provider_id, "could not garbage collect instance");
        }
    };
    join_all(orphans(&kube.snapshot(), &instances, started).into_iter().map(dispose)).await;
    Ok(())
}

/// The finalizer and the label are what marks a deleted Node as ours to drain.
async fn drain_orphan(tenure: &Tenure, node: &Node) -> Result<(), ApiError> {
    let class = node.labels.get(labels::NODE_CLASS).cloned().unwrap_or_default();
    let metadata =
        json!({ "finalizers": with_finalizer(node.finalizers.iter()), "labels": { labels::NODE_CLASS: class } });
    let held = tenure.patch(node.target(), json!({ "metadata": metadata })).await?;
    tenure.delete(held).await?;
    info!(node = %node.name, "draining a node that has no nodeclaim");
    Ok(())
}

async fn bury(tenure: &Tenure, claim: &Claim) {
    match retire_unless_ready(tenure, claim).await.map_err(Failure::from) {
        Ok(true) => info!(claim = %claim.name, "provider-id" = %claim.provider_id, "garbage collected nodeclaim"),
        Ok(false) => {}
        Err(error) if error.is_routine() => {}
        Err(error) => error!(%error, claim = %claim.name, "could not garbage collect nodeclaim"),
    }
}

/// EC2 and the watch of Nodes can both be behind, so the Node is read afresh.
async fn retire_unless_ready(tenure: &Tenure, claim: &Claim) -> Result<bool, ApiError> {
    let kube = tenure.kube();
    if let Some(node) = claim.node_name() {
        kube.refresh_node(node).await?;
    }
    if kube.snapshot().nodes_of(claim).any(|node| node.is_ready()) {
        return Ok(false);
    }
    retire(tenure, claim, claim.target(), "garbage_collected").await.map(|()| true)
}

async fn end_orphan(tenure: &Tenure, cloud: &dyn Cloud, provider_id: &str) -> Result<(), Failure> {
    let Some(id) = instance_id(provider_id).filter(|_| tenure.is_valid()) else { return Ok(()) };
    cloud.terminate(id).await?;
    info!("provider-id" = provider_id, "garbage collected instance");
    for node in tenure.kube().snapshot().nodes_with(provider_id) {
        match tenure.delete(node.target().any_version()).await {
            Ok(()) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Idle launch templates, and instance profiles that neither a class nor a claim names.
pub async fn sweep(tenure: Tenure, cloud: Arc<dyn Cloud>) {
    let kube = tenure.kube();
    loop {
        sleep(STEADY).await;
        let is_readable =
            [Resource::Claims, Resource::NodeClasses].iter().all(|&kind| kube.unreadable(kind).is_empty());
        if !(kube.is_synced() && is_readable && tenure.is_valid()) {
            continue;
        }
        let cluster = kube.snapshot();
        let of_classes =
            cluster.node_classes.values().filter_map(|class| class.status.as_ref()?.instance_profile.as_deref());
        let of_claims = cluster.claims().values().filter_map(|claim| claim.annotation(annotations::INSTANCE_PROFILE));
        let in_use: Vec<_> =
            of_classes.chain(of_claims).collect::<BTreeSet<_>>().into_iter().map(String::from).collect();
        if let Err(error) = cloud.sweep(&in_use).await {
            error!(%error, "could not sweep launch templates and instance profiles");
        }
    }
}
