//! Which pods a plan is for.

use joiner_api::labels::{CAPACITY_TYPE, HOSTNAME, NODE_POOL, ZONE};
use joiner_planner::schedule;
use serde_json::json;

use crate::fixtures::*;

fn plan_for(pod: PodBuilder) -> Planned {
    cluster().with(pool("default")).with(pod).plan()
}

fn draining() -> Cluster {
    cluster().with(pool("default")).with(node("old").deleting())
}

#[test]
fn an_unschedulable_pod_gets_the_smallest_node_that_holds_it() {
    assert_eq!(plan_for(pod("p").cpu("3")).fleet(), ["m.4"]);
}

#[test]
fn pods_that_wait_for_something_else_get_nothing() {
    let gated = json!([{ "type": "PodScheduled", "status": "False", "reason": "SchedulingGated" }]);
    let pods = [
        pod("untried").patch(json!({ "status": { "conditions": [] } })),
        pod("gated").patch(json!({ "status": { "conditions": gated } })),
        pod("preempting").nominated_for("elsewhere"),
        pod("daemon").owned_by("DaemonSet", "agent"),
        pod("static").owned_by("Node", "a"),
        pod("cancelled").terminating(),
        pod("failed").phase("Failed"),
    ];
    assert!(cluster().with(pool("default")).with(pods.to_vec()).plan().is_empty());
}

#[test]
fn priority_preempts_nothing() {
    let full = cluster().with(pool("default")).with(node("a")).with(pod("low").cpu("4").on("a"));
    assert_eq!(full.with(pod("high").spec(json!({ "priority": 1_000_000 }))).plan().fleet(), ["m.1"]);
}

#[test]
fn pods_of_a_deleting_node_get_a_new_one() {
    assert_eq!(draining().with(pod("p").cpu("2").on("old")).plan().fleet(), ["m.2"]);
}

#[test]
fn pods_of_a_deleting_node_without_a_claim_get_a_new_one() {
    let cluster = cluster().with(pool("default")).with(node("old").unmanaged().deleting());
    assert_eq!(cluster.with(pod("p").on("old")).plan().fleet(), ["m.1"]);
}

#[test]
fn pods_that_end_with_their_node_are_not_replaced() {
    let pods = vec![
        pod("daemon").owned_by("DaemonSet", "agent").on("old"),
        pod("static").owned_by("Node", "old").on("old"),
        pod("done").on("old").phase("Succeeded"),
        pod("evicted").on("old").terminating(),
    ];
    assert!(draining().with(pods).plan().is_empty());
}

#[test]
fn a_terminating_stateful_pod_is_expected_back() {
    let returning = pod("db-0").owned_by("StatefulSet", "db").on("old").terminating();
    assert_eq!(draining().with(returning).plan().fleet(), ["m.1"]);
}

#[test]
fn pods_that_nothing_can_evict_are_not_replaced() {
    let cluster = draining()
        .with(pod("protected").do_not_disrupt().on("old"))
        .with(pod("frozen").on("old"))
        .with(pdb("frozen", 0).forbidding_all())
        .with(pod("doubled").on("old"))
        .with(vec![pdb("doubled", 1), pdb("doubled", 1).named("again")]);
    assert!(cluster.plan().is_empty());
}

#[test]
fn a_budget_that_is_only_spent_for_now_does_not_stop_the_replacement() {
    assert_eq!(draining().with(pod("p").on("old")).with(pdb("p", 0)).plan().fleet(), ["m.1"]);
}

#[test]
fn a_pod_that_asks_for_no_pool_is_passed_over_in_silence() {
    assert!(plan_for(pod("p").require(NODE_POOL, "DoesNotExist", &[])).is_empty());
}

#[test]
fn a_pod_that_no_new_node_could_match_hears_why() {
    let by_field = json!({ "matchFields": [expression("metadata.name", "In", &["x"])] });
    let cases = [
        (pod("p").node_term(by_field), "matchFields"),
        (pod("p").select(HOSTNAME, "x"), HOSTNAME),
        (pod("p").select("karpenter.sh/colour", "red"), "karpenter.sh/colour"),
        (pod("p").select("sub.karpenter.k8s.aws/colour", "red"), "karpenter.k8s.aws/colour"),
        (pod("p").select(CAPACITY_TYPE, "free"), CAPACITY_TYPE),
        (pod("p").require("karpenter.k8s.aws/instance-cpu", "Gt", &["many"]), "instance-cpu"),
        (pod("p").spec(json!({ "resourceClaims": [{ "name": "gpu" }] })), "dynamic resource allocation"),
    ];
    for (pod, cause) in cases {
        plan_for(pod).assert_refused("p", &[cause]);
    }
}

#[test]
fn a_pod_that_only_keeps_off_some_hosts_gets_a_node() {
    assert_eq!(plan_for(pod("p").require(HOSTNAME, "NotIn", &["x"])).fleet(), ["m.1"]);
    assert_eq!(plan_for(pod("p").require(HOSTNAME, "In", &["x"]).require(ZONE, "In", &["b"])).fleet(), ["m.1"]);
}

#[test]
fn hopeless_pods_hold_up_no_other() {
    let plan = cluster().with(pool("default")).with(pod("lost").select(ZONE, "z").replicas(500)).with(pod("p")).plan();
    assert_eq!((plan.fleet(), plan.left_out().len()), (vec!["m.1"], 500));
}

#[test]
fn only_the_wanted_classes_are_planned() {
    let cluster = cluster().with(pool("default")).with(pod("ours")).with(pod("theirs"));
    let plan = schedule::plan(cluster.inputs(&cluster.catalog()), &|class| class.labels["app"] == "ours");
    assert_eq!(plan.launches.len(), 1);
    assert_eq!(plan.launches[0].pods, [cluster.pod("ours")]);
    assert!(plan.unplaced.is_empty());
}

#[test]
fn a_class_is_routed_to_the_first_pool_that_suits_it_whatever_the_limits() {
    let cluster = cluster()
        .with(pool("tainted").weight(9).taint("gpu:NoSchedule"))
        .with(pool("full").weight(5).limit("cpu", "0"))
        .with(pool("light"));
    let route = |pod: PodBuilder| schedule::route(&cluster.snapshot, &cluster.catalog(), &pod.build().class);
    assert_eq!(route(pod("p")).as_deref(), Some("full"));
    assert_eq!(route(pod("p").select(NODE_POOL, "light")).as_deref(), Some("light"));
    assert_eq!(route(pod("p").select(ZONE, "z")).as_deref(), Some("tainted"));
}
