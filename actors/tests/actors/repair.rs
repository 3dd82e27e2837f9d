//! Repairs, reboots and nodes that are terminated first, from the fault to the last mark, across kills.

use std::sync::Arc;

use jiff::SignedDuration;
use joiner_actors::Settings;
use serde_json::{Value, json};

use crate::rig::seconds;
use crate::sim::kubernetes::write;
use crate::sim::manifests;
use crate::sim::object::{Object, items};
use crate::sim::wire::Trap;
use crate::stage::{Stage, with_budget};

const GPU: &str = "AcceleratedHardwareReady";

/// Kills the replica, and starts one of this name with the gates on.
fn start(stage: &mut Stage, name: &str) {
    let mut settings = Settings { replica_name: name.into(), ..Settings::default() };
    let gates = &mut settings.planner;
    (gates.node_repair, gates.reboot_for_repair, gates.static_capacity) = (true, true, true);
    (gates.terminate_first_drift, gates.terminate_first_repair) = (true, true);
    stage.process = stage.rig.start_with(settings, SignedDuration::ZERO);
}

/// So many nodes of one pod each, in a pool that is not consolidated.
fn with_nodes(count: u32, test: impl AsyncFnOnce(&mut Stage, Vec<String>)) {
    with_budget(1, async |stage| {
        start(stage, "r0");
        stage.edit_pool(json!({"disruption": {"consolidateAfter": "Never"}}));
        stage.deploy("web", count).await;
        stage.pass(100).await;
        let nodes = stage.list("nodes").iter().map(|node| node.name().to_owned()).collect();
        test(stage, nodes).await;
    });
}

fn node(stage: &Stage, name: &str) -> Option<Arc<Object>> {
    stage.list("nodes").into_iter().find(|node| node.name() == name)
}

/// Gives a Ready Node a condition that has been False for so many seconds.
fn afflict(stage: &Stage, name: &str, kind: &str, reason: &str, seconds: i64) {
    let (node, mut store) = (node(stage, name).unwrap(), stage.rig.server.store());
    let bad = json!({"type": kind, "status": "False", "reason": reason, "lastTransitionTime": store.stamp(-seconds)});
    write(&mut store, "nodes", &node, json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, bad]}}));
}

fn reboot_reason(stage: &Stage) -> Value {
    let claims = stage.list("nodeclaims");
    let mut all = claims.iter().flat_map(|claim| items(&claim["status"]["conditions"]));
    all.find(|it| it["type"] == "Rebooting").map(|it| it["reason"].clone()).unwrap_or_default()
}

/// Waits for the instance to reboot, and has its kubelet report that it is well.
async fn come_back(stage: &mut Stage<'_>, name: &str) {
    stage.until(400, "it reboots", |stage| stage.rig.cloud.take_rebooted() == [name]).await;
    stage.throughout(40, "it reboots only once", |stage| stage.rig.cloud.take_rebooted().is_empty()).await;
    let (node, mut store) = (node(stage, name).unwrap(), stage.rig.server.store());
    assert!(node.taints().any(|key| key == "karpenter.sh/rebooting"));
    let status = json!({"nodeInfo": {"bootID": store.stamp(0)}, "conditions": [{"type": "Ready", "status": "True"}]});
    write(&mut store, "nodes", &node, json!({"status": status}));
}

fn is_well(stage: &Stage) -> bool {
    let is_marked = |claim: &Arc<Object>| claim.annotation("karpenter.sh/reboot-pre-boot-id").is_some();
    stage.all_run()
        && stage.list("nodes").iter().all(|node| node.taints().next().is_none())
        && !stage.list("nodeclaims").iter().any(is_marked)
}

/// The replica dies at this request, and another takes its pool over.
async fn die_at(stage: &mut Stage<'_>, on: &'static str, after_effect: bool) {
    stage.process.wire.faults().trap = Some(Trap { on, after_effect, freeze: seconds(1), fatal: true });
    stage.until(120, on, |stage| stage.process.wire.faults().doomed).await;
    start(stage, "r1");
}

fn forbid_evictions(stage: &Stage) {
    let mut budget = manifests::disruption_budget("web");
    budget["spec"]["maxUnavailable"] = 0.into();
    stage.rig.create("poddisruptionbudgets", budget);
}

#[test]
fn a_node_is_replaced_once_its_toleration_ends_and_its_replacement_is_up() {
    with_nodes(2, async |stage, nodes| {
        afflict(stage, &nodes[0], "KernelReady", "Fault", 1700);
        stage.throughout(95, "it is borne", |stage| stage.tainted().is_empty()).await;
        stage.until(60, "a pod is evicted", |stage| !stage.all_run()).await;
        assert_eq!(stage.list("nodeclaims").iter().filter(|claim| claim.is("Initialized")).count(), 3);
        stage.until(60, "it is gone", |stage| node(stage, &nodes[0]).is_none() && is_well(stage)).await;
        assert!(stage.has_event("NodeRepair", "KernelReady has been False") && stage.claims_created() == 3);
    });
}

#[test]
fn a_pdb_holds_the_drain_for_ten_minutes_even_if_the_owner_dies_as_it_begins() {
    with_nodes(2, async |stage, nodes| {
        forbid_evictions(stage);
        afflict(stage, &nodes[0], "KernelReady", "Fault", 1800);
        die_at(stage, "DELETE nodeclaims", true).await;
        stage.throughout(585, "the PDB is respected", Stage::all_run).await;
        stage.until(60, "it is gone", |stage| node(stage, &nodes[0]).is_none() && is_well(stage)).await;
        assert_eq!(stage.claims_created(), 3);
    });
}

#[test]
fn what_keeps_an_unhealthy_node_is_told_and_repair_goes_on_when_it_ends() {
    with_nodes(3, async |stage, nodes| {
        nodes[..2].iter().for_each(|name| afflict(stage, name, "StorageReady", "Fault", 1800));
        stage.throughout(60, "the breaker holds", |stage| stage.tainted().is_empty()).await;
        let told = stage.list("events").into_iter().filter(|event| event["reason"] == "NodeRepairBlocked");
        let kinds: Vec<_> = told.map(|event| event["involvedObject"]["kind"].clone()).collect();
        assert!(["Node", "NodeClaim", "NodePool"].iter().all(|kind| kinds.contains(&json!(kind))), "{kinds:?}");

        let refusal = |value: Value| json!({"metadata": {"annotations": {"karpenter.sh/do-not-repair": value}}});
        stage.patch("nodes", &node(stage, &nodes[0]).unwrap(), refusal("true".into()));
        afflict(stage, &nodes[1], "Unwatched", "", 0);
        stage.throughout(60, "it has opted out", |stage| stage.tainted().is_empty()).await;
        assert!(stage.has_event("DisruptionBlocked", "do-not-repair"));
        stage.patch("nodes", &node(stage, &nodes[0]).unwrap(), refusal(Value::Null));
        stage.until(90, "it is gone", |stage| node(stage, &nodes[0]).is_none()).await;
    });
}

#[test]
fn a_fault_is_rebooted_twice_with_no_node_bought_and_then_replaced_even_after_a_restart() {
    with_nodes(2, async |stage, nodes| {
        for _ in 0..2 {
            afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
            come_back(stage, &nodes[0]).await;
            stage.until(30, "it is back", |stage| reboot_reason(stage) == "RebootSucceeded" && is_well(stage)).await;
            assert_eq!(stage.claims_created(), 2);
            start(stage, "r0");
        }
        afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
        stage.until(180, "it is gone", |stage| node(stage, &nodes[0]).is_none() && is_well(stage)).await;
        assert!(stage.rig.cloud.take_rebooted().is_empty());
    });
}

#[test]
fn a_reboot_is_made_once_wherever_its_owner_dies() {
    let points = ["RebootRequested", "karpenter.sh/rebooting", "reboot-pre-boot-id", "RebootInstances", "RebootIssued"];
    for point in points {
        with_nodes(1, async |stage, nodes| {
            afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
            die_at(stage, point, true).await;
            come_back(stage, &nodes[0]).await;
            assert!(!stage.all_run(), "it was drained: {point}");
            stage.until(60, point, |stage| reboot_reason(stage) == "RebootSucceeded" && is_well(stage)).await;
            stage.throughout(60, point, |stage| stage.rig.cloud.take_rebooted().is_empty()).await;
            assert_eq!(stage.claims_created(), 1, "{point}");
        });
    }
}

#[test]
fn a_pod_that_its_pdb_holds_stays_through_the_reboot() {
    with_nodes(1, async |stage, nodes| {
        forbid_evictions(stage);
        let pod = stage.list("pods").remove(0);
        afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
        stage.throughout(295, "it drains", |stage| stage.rig.cloud.take_rebooted().is_empty()).await;
        come_back(stage, &nodes[0]).await;
        stage.until(30, "it is back", |stage| reboot_reason(stage) == "RebootSucceeded" && is_well(stage)).await;
        assert_eq!(stage.list("pods")[0].uid(), pod.uid());
    });
}

#[test]
fn room_is_bought_for_a_reboot_whose_drain_would_otherwise_take_every_replica_down() {
    with_nodes(0, async |stage, _| {
        stage.rig.create("replicasets", manifests::replica_set("db", 2, manifests::pod("db", 100)));
        stage.rig.create("poddisruptionbudgets", manifests::disruption_budget("db"));
        stage.pass(120).await;
        let name = stage.list("nodes")[0].name().to_owned();
        afflict(stage, &name, GPU, "NvidiaXID48Error", 600);
        stage.until(120, "it is drained", |stage| reboot_reason(stage) == "RebootIssued").await;
        assert!(stage.list("pods").iter().all(|pod| pod.is("Ready") && pod.node_name() != name));
    });
}

#[test]
fn a_reboot_counts_against_the_limit_per_hour() {
    with_nodes(2, async |stage, nodes| {
        stage.rig.annotate_pools(json!({"joiner.sh/budget-nodes-per-hour": "1"}));
        afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
        come_back(stage, &nodes[0]).await;
        afflict(stage, &nodes[1], GPU, "NvidiaXID48Error", 600);
        stage.throughout(120, "the other waits", |stage| stage.rig.cloud.take_rebooted().is_empty()).await;
    });
}

#[test]
fn a_node_whose_reboot_is_denied_is_replaced_even_if_the_owner_dies_in_between() {
    with_nodes(1, async |stage, nodes| {
        stage.rig.cloud.deny_reboots();
        afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
        die_at(stage, "RebootFailed", true).await;
        stage.until(90, "it is gone", |stage| node(stage, &nodes[0]).is_none() && is_well(stage)).await;
        assert!(stage.has_event("NodeRepair", "UnauthorizedOperation"));
    });
}

#[test]
fn a_node_that_does_not_come_back_is_replaced_after_twenty_minutes() {
    with_nodes(1, async |stage, nodes| {
        afflict(stage, &nodes[0], GPU, "NvidiaXID48Error", 600);
        stage.throughout(1200, "it is awaited", |stage| stage.claims_created() == 1).await;
        stage.until(90, "it is gone", |stage| node(stage, &nodes[0]).is_none() && is_well(stage)).await;
        assert!(stage.has_event("RebootFailed", "within 20m"));
    });
}

#[test]
fn nodes_that_fill_their_reservation_or_their_static_pool_are_rolled_and_repaired_in_place() {
    for is_static in [false, true] {
        with_budget(1, async |stage| {
            start(stage, "r0");
            stage.rig.cloud.set_reservations(vec!["cr-1:m5.large:us-east-1b:2".parse().unwrap()]);
            let terms = json!({"spec": {"capacityReservationSelectorTerms": [{"id": "cr-1"}]}});
            stage.patch("ec2nodeclasses", &stage.list("ec2nodeclasses")[0], terms);
            let reserved = json!({"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["reserved"]});
            stage.edit_pool(json!({"template": {"spec": {"requirements": [reserved]}}}));
            stage.pass(30).await;
            if is_static {
                stage.edit_pool(json!({"replicas": 2, "limits": {"nodes": "2"}}));
            }
            stage.deploy("web", 2).await;
            stage.pass(100).await;

            let old = stage.claim_names();
            stage.edit_pool(json!({"template": {"metadata": {"labels": {"release": "2"}}}}));
            let has_rolled = |stage: &Stage| {
                assert!(stage.list("pods").iter().any(|pod| pod.is("Ready") && !pod.is_deleting()));
                stage.claim_names().iter().all(|name| !old.contains(name)) && is_well(stage)
            };
            stage.until(400, "both are replaced", has_rolled).await;
            stage.pass(100).await;

            let sick = stage.list("nodes")[0].name().to_owned();
            afflict(stage, &sick, "KernelReady", "Fault", 1800);
            stage.until(120, "it is gone", |stage| node(stage, &sick).is_none() && is_well(stage)).await;
            assert_eq!(stage.rig.cloud.instances().len(), 5, "static: {is_static}");
        });
    }
}

#[test]
fn a_disruption_cost_that_is_no_integer_is_reported() {
    with_nodes(1, async |stage, _| {
        let cost = json!({"metadata": {"annotations": {"karpenter.sh/disruption-cost": "2147483648"}}});
        stage.patch("pods", &stage.list("pods")[0], cost);
        stage.until(10, "an event", |stage| stage.has_event("InvalidAnnotation", "\"2147483648\" is not")).await;
    });
}
