//! The soft taint and the deletion costs, from their reason to their removal.

use jiff::SignedDuration;
use joiner_actors::Settings;
use joiner_api::labels::annotations::POD_DELETION_COST;
use joiner_api::taints::LEAVING_SOON;
use serde_json::json;

use crate::sim::manifests;
use crate::stage::{Stage, with_budget};

/// How many Nodes have the taint, and how many pods a cost.
fn marks(stage: &Stage) -> (usize, usize) {
    let nodes = stage.list("nodes").iter().filter(|node| node.taints().any(|key| key == LEAVING_SOON)).count();
    (nodes, stage.list("pods").iter().filter(|pod| pod.annotation(POD_DELETION_COST).is_some()).count())
}

/// Two nodes of one zone, each with a small pod, in a pool that evicts nobody.
async fn with_a_spare_node(stage: &mut Stage<'_>) {
    let mut settings = Settings { replica_name: "r0".into(), ..Settings::default() };
    settings.planner.deletion_costs = true;
    stage.process = stage.rig.start_with(settings, SignedDuration::ZERO);
    let mut requirements = stage.list("nodepools")[0]["spec"]["template"]["spec"]["requirements"].clone();
    let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["us-east-1a"]});
    requirements.as_array_mut().expect("a list").push(zone);
    let patient = json!({"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1h"});
    stage.edit_pool(json!({"disruption": patient, "template": {"spec": {"requirements": requirements}}}));
    stage.deploy("opener", 2).await;
    let owners = stage.list("pods")[0]["metadata"]["ownerReferences"].clone();
    for (app, node) in ["web", "api"].into_iter().zip(stage.list("nodes")) {
        let mut pod = manifests::pod(app, 100);
        pod["spec"]["nodeName"] = node.name().into();
        pod["metadata"]["ownerReferences"] = owners.clone();
        stage.rig.create("pods", pod);
    }
    stage.throughout(10, "both nodes are needed", |stage| marks(stage) == (0, 0)).await;
    stage.patch("replicasets", &stage.list("replicasets")[0], json!({"spec": {"replicas": 0}}));
    stage.until(60, "one node and its pod are marked", |stage| marks(stage) == (1, 1)).await;
}

#[test]
fn marks_come_off_when_their_reason_ends() {
    with_budget(1, async |stage| {
        with_a_spare_node(stage).await;
        stage.edit_pool(json!({"disruption": {"consolidateAfter": "Never"}}));
        stage.until(10, "no mark is left", |stage| marks(stage) == (0, 0)).await;
    });
}

#[test]
fn marks_come_off_when_joiner_stops() {
    with_budget(1, async |stage| {
        with_a_spare_node(stage).await;
        stage.process.terminate();
        stage.until(30, "it has stopped", |stage| stage.process.has_exited()).await;
        assert_eq!(marks(stage), (0, 0));
    });
}
