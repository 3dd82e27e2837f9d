//! Drains that a pod, a finalizer or a lost claim holds up.

use joiner_api::labels::annotations::DO_NOT_DISRUPT;
use joiner_cloud::simulated::Mishap;
use serde_json::json;

use crate::stage::{Stage, with_budget};

/// Runs one pod that has `do-not-disrupt`. Answers with its name and its node's.
async fn protected_pod(stage: &mut Stage<'_>) -> (String, String) {
    stage.deploy("job", 1).await;
    let pod = stage.list("pods").remove(0);
    stage.patch("pods", &pod, json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}));
    stage.pass(40).await;
    (pod.name().into(), pod.node_name().into())
}

fn stays(stage: &Stage, name: &str) -> bool {
    stage.list("pods").iter().any(|pod| pod.name() == name && !pod.is_deleting())
}

#[test]
fn a_protected_pod_on_a_reclaimed_node_gets_room_at_once_and_stops_in_time() {
    with_budget(0, async |stage| {
        let (pod, node) = protected_pod(stage).await;
        stage.rig.cloud.inflict(&node, Mishap::SpotInterruption);
        stage.until(5, "room is bought", |stage| stage.claims_created() == 2).await;
        stage.throughout(100, "the pod works on", |stage| stays(stage, &pod)).await;
        stage.until(12, "the pod is told to stop", |stage| !stays(stage, &pod)).await;
        assert!(stage.rig.cloud.is_running(&node));
        stage.until(30, "its successor runs", Stage::all_run).await;
        assert_eq!(stage.claims_created(), 2);
    });
}

#[test]
fn a_failed_check_on_a_ready_node_forces_no_pod_and_buys_nothing_for_a_held_one() {
    with_budget(0, async |stage| {
        let (pod, node) = protected_pod(stage).await;
        stage.rig.cloud.inflict(&node, Mishap::FailedHealthCheck);
        stage.throughout(400, "the pod works on", |stage| stays(stage, &pod) && stage.claims_created() == 1).await;
        assert!(stage.has_event("InstanceUnhealthy", "status check") && stage.has_event("DrainHeld", DO_NOT_DISRUPT));
    });
}

#[test]
fn an_instance_that_has_lost_its_claim_is_drained_before_it_ends() {
    with_budget(0, async |stage| {
        let (pod, node) = protected_pod(stage).await;
        // Nothing is left that would delete the Node, or hold it back.
        let bare = json!({"metadata": {"finalizers": null, "ownerReferences": null}});
        stage.patch("nodes", &stage.list("nodes")[0], bare);
        let claim = stage.list("nodeclaims").remove(0);
        stage.patch("nodeclaims", &claim, json!({"metadata": {"finalizers": null}}));
        stage.rig.delete("nodeclaims", claim.name());
        let runs = |stage: &Stage| stage.rig.cloud.is_running(&node);
        stage.throughout(300, "the pod works on", |stage| stays(stage, &pod) && runs(stage)).await;
        assert!(stage.has_event("NodeClaimLost", "drained"));

        stage.patch("pods", &stage.list("pods")[0], json!({"metadata": {"annotations": null}}));
        stage.until(120, "the pod has moved and the instance ended", |stage| !runs(stage) && stage.all_run()).await;
        assert!(stage.has_event("Evicted", ""));
    });
}

#[test]
fn a_tolerant_pod_is_evicted_once_its_node_looks_full() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        let pod = stage.list("pods").remove(0);
        stage.patch("pods", &pod, json!({"spec": {"tolerations": [{"operator": "Exists"}]}}));
        stage.pass(5).await;
        stage.rig.delete("nodes", pod.node_name());
        stage.until(5, "it is evicted", |stage| !stays(stage, pod.name())).await;
        assert_eq!(stage.tainted()[0]["status"]["allocatable"]["pods"], "0");
        stage.until(60, "it has moved", |stage| stage.all_run() && stage.tainted().is_empty()).await;
    });
}

#[test]
fn a_claim_goes_only_after_its_node() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        let (node, claim) = (stage.list("nodes").remove(0), stage.claim_names().remove(0));
        let finalizers = |names| json!({"metadata": {"finalizers": names}});
        stage.patch("nodes", &node, finalizers(json!(["karpenter.sh/termination", "example.com/hold"])));
        stage.rig.delete("nodeclaims", &claim);
        stage.throughout(180, "the claim stays", |stage| stage.claim_names().contains(&claim)).await;
        assert!(!stage.rig.cloud.is_running(node.name()) && stage.has_event("AwaitingFinalizers", "example.com/hold"));
        stage.patch("nodes", &node, finalizers(json!([])));
        stage.until(5, "the claim goes", |stage| !stage.claim_names().contains(&claim)).await;
    });
}
