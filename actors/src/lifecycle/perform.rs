//! Carries out one step.

use std::collections::BTreeMap;
use std::sync::Arc;

use joiner_api::labels::{self, TERMINATION_FINALIZER, annotations};
use joiner_api::resources::PODS;
use joiner_api::{Taint, conditions};
use joiner_cloud::{Cloud, InstanceState, Termination, instance_id};
use joiner_cluster::{ApiError, Kube, Object, Resource, Tenure};
use joiner_planner::lifecycle::{Cause, Fate, Registration, Step, other_finalizers, should_be_visible};
use joiner_planner::model::{Claim, Node, Pod};
use serde_json::{Value, json};

use super::Subject;
use crate::writes::{Failure, amending, closing, retire, set_deadline, with_finalizer};

/// Answers with what the cloud said of the instance, if anything new.
pub(super) async fn perform(
    tenure: Tenure,
    cloud: Arc<dyn Cloud>,
    subject: Subject,
    step: Step,
) -> Result<Option<Fate>, Failure> {
    match (step, subject.claim()) {
        (Step::Probe, _) => return probe(&*cloud, &subject).await,
        (Step::Terminate, Some(claim)) => return terminate(&tenure, &*cloud, claim).await,
        (Step::DeleteNode(node), _) => tenure.delete(node.target().any_version()).await?,
        (Step::Close(node), _) => drop(tenure.patch(node.target(), closing(&node)).await?),
        (Step::TaintRebooting(node, wanted), _) => {
            let others = node.taints.iter().filter(|taint| taint.key != joiner_api::taints::REBOOTING).cloned();
            let taints: Vec<_> = others.chain(wanted.then(Taint::rebooting)).collect();
            tenure.patch(node.target(), json!({ "spec": { "taints": taints } })).await?;
        }
        (Step::Reboot { .. }, Some(claim)) => reboot(&tenure, &*cloud, claim).await?,
        (Step::EndReboot, Some(claim)) => {
            let notes = json!({ annotations::REBOOT_GRACE: null, annotations::PRE_BOOT_ID: null });
            tenure.patch(claim.target(), json!({ "metadata": { "annotations": notes } })).await?;
        }
        (Step::Seal(node), _) => {
            tenure.patch_status(node.target().any_version(), json!({ "allocatable": { PODS: "0" } })).await?;
        }
        (Step::ReleaseNode(node), claim) => {
            // A stray's instance still runs, and nothing else looks at its pods before it ends.
            if claim.is_none() {
                confirm_drained(tenure.kube(), &node.name).await?;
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
            confirm_nodeless(tenure.kube(), claim).await?;
            retire(&tenure, claim, claim.target(), cause.label()).await?;
        }
        (Step::Retire(cause @ Cause::Unfit), Some(claim)) => {
            let node = tenure.kube().snapshot().node_of(claim).cloned().ok_or(ApiError::NotFound)?;
            // Or a pod could land between the look and the deletion. If one has, the taint is swept up as a stray.
            tenure.patch(node.target(), json!({ "spec": closing(&node)["spec"] })).await?;
            confirm_empty(tenure.kube(), &node.name).await?;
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

async fn probe(cloud: &dyn Cloud, subject: &Subject) -> Result<Option<Fate>, Failure> {
    let Some(id) = instance_id(subject.provider_id()) else { return Ok(None) };
    let instance = cloud.get(id).await?;
    let is_dead = |state| matches!(state, InstanceState::ShuttingDown | InstanceState::Terminated);
    Ok(match instance {
        None => Some(Fate::Gone),
        Some(instance) => is_dead(instance.state).then_some(Fate::Terminating),
    })
}

/// Fails if the claim has a Node that the watch has missed, or could not read.
async fn confirm_nodeless(kube: &Kube, claim: &Claim) -> Result<(), ApiError> {
    if let Some(node) = claim.node_name() {
        kube.refresh_node(node).await?;
    }
    match kube.snapshot().node_of(claim) {
        Some(node) => Err(ApiError::Conflict(format!("node {} exists", node.name))),
        None => Ok(()),
    }
}

/// Fails if the Node has a pod that a drain would move, whether or not the watch has brought it.
async fn confirm_empty(kube: &Kube, node: &str) -> Result<(), ApiError> {
    kube.refresh_pods(node).await?;
    match kube.snapshot().pods_on(node).iter().find(|pod| !pod.is_terminal() && !pod.class.is_tied_to_node()) {
        Some(pod) => Err(ApiError::Conflict(format!("node {node} has pod {}", pod.key))),
        None => Ok(()),
    }
}

/// Fails if the API server knows of a Node or a pod that the drain, which goes by the watches, has not seen.
async fn confirm_drained(kube: &Kube, node: &str) -> Result<(), ApiError> {
    let before = kube.snapshot();
    let knew_node = before.nodes().contains_key(node);
    if !knew_node {
        kube.refresh_node(node).await?;
    }
    kube.refresh_pods(node).await?;
    let after = kube.snapshot();
    let is_new = |pod: &Arc<Pod>| before.pods_on(node).iter().all(|known| known.uid != pod.uid);
    if after.nodes().contains_key(node) && (!knew_node || after.pods_on(node).iter().any(is_new)) {
        return Err(ApiError::Conflict(format!("node {node} has more to drain")));
    }
    Ok(())
}

async fn reboot(tenure: &Tenure, cloud: &dyn Cloud, claim: &Claim) -> Result<(), Failure> {
    tenure.check()?;
    Ok(cloud.reboot(instance_id(&claim.provider_id).unwrap_or(&claim.provider_id)).await?)
}

async fn terminate(tenure: &Tenure, cloud: &dyn Cloud, claim: &Claim) -> Result<Option<Fate>, Failure> {
    // No call could end an instance with such an id. If one exists, garbage collection finds it by its tags.
    let Some(id) = instance_id(&claim.provider_id) else { return Ok(Some(Fate::Gone)) };
    if let Some(node) = claim.node_name().filter(|_| !claim.is(conditions::INSTANCE_TERMINATING)) {
        confirm_drained(tenure.kube(), node).await?;
    }
    tenure.check()?;
    Ok(match cloud.terminate(id).await? {
        Termination::Underway => Some(Fate::Terminating),
        Termination::Done => Some(Fate::Gone),
        Termination::NotFound => should_be_visible(claim, tenure.kube().now()).then_some(Fate::Gone),
    })
}
