//! Taints, startup taints, and the taints of a node that is still starting.

use serde_json::json;

use crate::fixtures::*;

#[test]
fn a_pod_must_tolerate_every_taint_of_the_pool() {
    let cluster = cluster().with(pool("default").taint("a=1:NoSchedule").taint("b:NoExecute"));
    let plan = cluster.with(vec![pod("one").tolerate("a"), pod("both").tolerate("a").tolerate("b")]).plan();
    assert_eq!(plan.left_out(), ["one"]);
    plan.assert_refused("one", &["default", "b:NoExecute"]);
}

#[test]
fn tolerations_match_by_value_effect_and_bound() {
    let cases = [
        (json!({ "key": "tier", "value": "5" }), true),
        (json!({ "key": "tier", "value": "6" }), false),
        (json!({ "operator": "Exists" }), true),
        (json!({ "operator": "Exists", "effect": "NoExecute" }), false),
        (json!({ "key": "tier", "operator": "Gt", "value": "4" }), true),
        (json!({ "key": "tier", "operator": "Lt", "value": "5" }), false),
    ];
    for (toleration, placed) in cases {
        let cluster = cluster().with(pool("default").taint("tier=5:NoSchedule"));
        let plan = cluster.with(pod("p").toleration(toleration.clone())).plan();
        assert_eq!(plan.left_out().is_empty(), placed, "{toleration}");
    }
}

#[test]
fn a_toleration_makes_no_taint() {
    let plan = cluster().with(pool("default")).with(pod("p").tolerate("gpu")).plan();
    assert_eq!(plan.order_for("p").claim.object.spec.taints, []);
}

#[test]
fn startup_taints_need_no_toleration() {
    let cluster = cluster().with(pool("default").startup_taint("cni:NoSchedule")).with(pod("p"));
    assert_eq!(cluster.plan().fleet(), ["m.1"]);
    assert_eq!(cluster.with(node("a").stage(Stage::Registered)).plan().host_of("p"), Some("a"));
}

#[test]
fn passing_taints_count_only_once_the_node_is_initialized() {
    let passing = [
        "cni:NoSchedule",
        "node.kubernetes.io/not-ready:NoSchedule",
        "node.kubernetes.io/not-ready:NoExecute",
        "node.kubernetes.io/unreachable:NoSchedule",
        "node.cloudprovider.kubernetes.io/uninitialized:NoSchedule",
        "karpenter.sh/unregistered:NoExecute",
        "readiness.k8s.io/network:NoSchedule",
    ];
    let cluster = cluster().with(pool("default").startup_taint("cni:NoSchedule")).with(pod("p"));
    for taint in passing {
        let takes_pod = |machine: NodeBuilder| cluster.clone().with(machine.taint(taint)).plan().launches.is_empty();
        assert!(takes_pod(node("a").stage(Stage::Registered)), "{taint}");
        assert!(!takes_pod(node("a")), "{taint}");
        assert!(!takes_pod(node("a").unmanaged()), "{taint}");
    }
}

#[test]
fn a_startup_taint_with_another_effect_is_an_ordinary_taint() {
    let cluster = cluster().with(pool("default").startup_taint("cni:NoSchedule")).with(pod("p"));
    assert_eq!(cluster.with(node("a").stage(Stage::Registered).taint("cni:NoExecute")).plan().fleet(), ["m.1"]);
}

#[test]
fn a_cordon_acts_through_its_taint() {
    let cluster = cluster().with(pool("default")).with(node("a").taint("node.kubernetes.io/unschedulable:NoSchedule"));
    let plan = cluster.with(vec![pod("plain"), pod("hardy").tolerate("node.kubernetes.io/unschedulable")]).plan();
    assert_eq!((plan.host_of("plain"), plan.host_of("hardy")), (None, Some("a")));
}
