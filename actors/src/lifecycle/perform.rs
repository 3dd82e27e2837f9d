//! Carries out one step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::labels::{self, TERMINATION_FINALIZER, annotations};
use joiner_api::resources::PODS;
use joiner_api::{Taint, conditions};
use joiner_cloud::{CloudError, InstanceState, Termination, instance_id};
use joiner_planner::lifecycle::{Amendment, Cause, Fate, Registration, Step, other_finalizers, should_be_visible};
use joiner_planner::model::{Claim, Node, Pod};
use serde_json::{Value, json};
use tracing::debug;

use super::{Subject, report};
use crate::{ApiError, Object, Replica, Resource, Target, Tenure};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
}

impl Failure {
    /// Someone else wrote first, or the Lease is late. Looking again is all that it takes.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Api(ApiError::Conflict(_) | ApiError::NotFound | ApiError::Deposed))
    }
}

/// Answers with what the cloud said of the instance, if anything new.
pub(super) async fn perform(tenure: Tenure, subject: Subject, step: Step) -> Result<Option<Fate>, Failure> {
    match (step, subject.claim()) {
        (Step::Probe, _) => return probe(&tenure, &subject).await,
        (Step::Terminate, Some(claim)) => return terminate(&tenure, claim).await,
        (Step::DeleteNode(node), _) => tenure.delete(node.target().any_version()).await?,
        (Step::Close(node), _) => drop(tenure.patch(node.target(), closing(&node)).await?),
        (Step::Seal(node), _) => {
            tenure.patch_status(node.target().any_version(), json!({ "allocatable": { PODS: "0" } })).await?;
        }
        (Step::ReleaseNode(node), claim) => {
            // A stray's instance still runs, and nothing else looks at its pods before it ends.
            if claim.is_none() {
                confirm_drained(tenure.replica(), &node.name).await?;
            }
            tenure.patch(node.target(), json!({ "metadata": { "finalizers": other_finalizers(&node) } })).await?;
        }
        (Step::Uncordon(node), _) => drop(tenure.patch(node.target(), uncordoning(&node)).await?),
        (Step::MarkInitialized(node), _) => {
            tenure.patch(node.target(), json!({ "metadata": { "labels": { labels::INITIALIZED: "true" } } })).await?;
        }
        (Step::Register(registration), Some(claim)) => {
            tenure.patch(registration.node.target(), registering(claim, &registration)).await?;
        }
        (Step::Amend(amendment), Some(claim)) => drop(tenure.patch(claim.target(), amending(claim, &amendment)).await?),
        (Step::SetStatus(status), Some(claim)) => drop(tenure.patch_status(claim.target(), json!(status)).await?),
        (Step::WithdrawTicket, Some(claim)) => {
            tenure
                .patch(claim.target(), json!({ "metadata": { "annotations": { annotations::LAUNCH: null } } }))
                .await?;
        }
        (Step::SetDeadline(deadline), Some(claim)) => set_deadline(&tenure, claim.target(), deadline).await?,
        (Step::Retire(Cause::NodeDeleted), Some(claim)) => tenure.delete(claim.target()).await?,
        (Step::Retire(cause @ Cause::NodeNotFound), Some(claim)) => {
            confirm_nodeless(tenure.replica(), claim).await?;
            retire(&tenure, claim, claim.target(), cause.label()).await?;
        }
        (Step::Retire(cause @ Cause::Unfit), Some(claim)) => {
            confirm_drained(tenure.replica(), claim.node_name().unwrap_or_default()).await?;
            retire(&tenure, claim, claim.target(), cause.label()).await?;
        }
        (Step::Retire(cause), Some(claim)) => retire(&tenure, claim, claim.target(), cause.label()).await?,
        (Step::ReleaseClaim, Some(claim)) => {
            let finalizers = claim.object.metadata.finalizers.iter().flatten();
            let kept: Vec<_> = finalizers.filter(|name| *name != TERMINATION_FINALIZER).collect();
            tenure.patch(claim.target(), json!({ "metadata": { "finalizers": kept } })).await?;
        }
        // A stray Node has no claim to act on.
        (_, None) => {}
    }
    Ok(None)
}

/// Deletes a claim, and counts it under `reason`.
pub(crate) async fn retire(
    tenure: &Tenure,
    claim: &Claim,
    target: Target,
    reason: &'static str,
) -> Result<(), ApiError> {
    tenure.delete(target.clone()).await?;
    report::disrupted(claim, reason);
    if claim.is(conditions::REGISTERED) {
        // Another replica may be the one that counts the Node's end. The note waits, to stay out of the drain's way.
        let writer = tenure.clone();
        tenure.spawn(async move {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let note = json!({ "metadata": { "annotations": { report::DELETED_FOR: reason } } });
            if let Err(error) = writer.patch(target.any_version(), note).await {
                debug!(%error, "could not note why a nodeclaim was deleted");
            }
        });
    }
    Ok(())
}

pub(crate) async fn set_deadline(tenure: &Tenure, claim: Target, deadline: Timestamp) -> Result<(), ApiError> {
    let patch =
        json!({ "metadata": { "annotations": { annotations::TERMINATION_TIMESTAMP: format!("{deadline:.0}") } } });
    tenure.patch(claim, patch).await.map(drop)
}

pub(super) fn amending(claim: &Claim, amendment: &Amendment) -> Value {
    let mut metadata = json!({ "labels": amendment.labels, "annotations": amendment.annotations });
    if amendment.finalizer {
        metadata["finalizers"] = with_finalizer(claim.object.metadata.finalizers.iter().flatten());
    }
    json!({ "metadata": metadata })
}

pub(crate) fn with_finalizer(present: impl Iterator<Item = impl AsRef<str>>) -> Value {
    let others = present.filter(|name| name.as_ref() != TERMINATION_FINALIZER).map(|name| json!(name.as_ref()));
    others.chain([json!(TERMINATION_FINALIZER)]).collect()
}

fn registering(claim: &Claim, Registration { node, labels, taints, cordon }: &Registration) -> Value {
    let is_bookkeeping = |key: &str| key.starts_with("joiner.sh/") || key.starts_with("kubectl.kubernetes.io/");
    let annotations = claim.object.metadata.annotations.iter().flatten().filter(|(key, _)| !is_bookkeeping(key));
    let mut patch = json!({
        "metadata": {
            "labels": labels,
            "annotations": annotations.collect::<BTreeMap<_, _>>(),
            "finalizers": with_finalizer(node.finalizers.iter()),
            "ownerReferences": [{
                "apiVersion": Resource::Claims.api_version(),
                "kind": Resource::Claims.kind(),
                "name": claim.name,
                "uid": claim.uid(),
                "blockOwnerDeletion": true,
            }],
        },
        "spec": { "taints": taints },
    });
    if *cordon {
        patch["metadata"]["annotations"][annotations::AWAITS_DAEMONS] = "true".into();
        patch["spec"]["unschedulable"] = true.into();
    }
    patch
}

fn uncordoning(node: &Node) -> Value {
    let taints: Vec<_> = node.taints.iter().filter(|taint| !taint.is_cordon()).collect();
    json!({
        "metadata": { "annotations": { annotations::AWAITS_DAEMONS: null } },
        "spec": { "unschedulable": null, "taints": taints },
    })
}

pub(crate) fn closing(node: &Node) -> Value {
    let mut taints = node.taints.clone();
    if !node.is_tainted_disrupted() {
        taints.push(Taint::disrupted());
    }
    json!({ "metadata": { "labels": { labels::EXCLUDE_FROM_LOAD_BALANCERS: "karpenter" } }, "spec": { "taints": taints } })
}

async fn probe(tenure: &Tenure, subject: &Subject) -> Result<Option<Fate>, Failure> {
    let Some(id) = instance_id(subject.provider_id()) else { return Ok(None) };
    let instance = tenure.replica().cloud().get(id).await?;
    let is_dead = |state| matches!(state, InstanceState::ShuttingDown | InstanceState::Terminated);
    Ok(match instance {
        None => Some(Fate::Gone),
        Some(instance) => is_dead(instance.state).then_some(Fate::Terminating),
    })
}

/// Fails if the claim has a Node that the watch has missed, or could not read.
async fn confirm_nodeless(replica: &Replica, claim: &Claim) -> Result<(), ApiError> {
    if let Some(node) = claim.node_name() {
        replica.refresh_node(node).await?;
    }
    match replica.snapshot().node_of(claim) {
        Some(node) => Err(ApiError::Conflict(format!("node {} exists", node.name))),
        None => Ok(()),
    }
}

/// Fails if the API server knows of a Node or a pod that the drain, which goes by the watches, has not seen.
async fn confirm_drained(replica: &Replica, node: &str) -> Result<(), ApiError> {
    let before = replica.snapshot();
    let knew_node = before.nodes().contains_key(node);
    if !knew_node {
        replica.refresh_node(node).await?;
    }
    replica.refresh_pods(node).await?;
    let after = replica.snapshot();
    let is_new = |pod: &Arc<Pod>| before.pods_on(node).iter().all(|known| known.uid != pod.uid);
    if after.nodes().contains_key(node) && (!knew_node || after.pods_on(node).iter().any(is_new)) {
        return Err(ApiError::Conflict(format!("node {node} has more to drain")));
    }
    Ok(())
}

async fn terminate(tenure: &Tenure, claim: &Claim) -> Result<Option<Fate>, Failure> {
    // No call could end an instance with such an id. If one exists, garbage collection finds it by its tags.
    let Some(id) = instance_id(&claim.provider_id) else { return Ok(Some(Fate::Gone)) };
    if let Some(node) = claim.node_name().filter(|_| !claim.is(conditions::INSTANCE_TERMINATING)) {
        confirm_drained(tenure.replica(), node).await?;
    }
    if !tenure.is_valid() {
        return Err(ApiError::Deposed.into());
    }
    let replica = tenure.replica();
    Ok(match replica.cloud().terminate(id).await? {
        Termination::Underway => Some(Fate::Terminating),
        Termination::Done => Some(Fate::Gone),
        Termination::NotFound => should_be_visible(claim, replica.now()).then_some(Fate::Gone),
    })
}
