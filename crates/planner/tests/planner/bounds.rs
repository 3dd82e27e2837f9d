//! One object that asks too much is refused, and holds up no other.

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_api::validation::validate_pool;
use joiner_planner::disruption::{self, Reason};
use serde_json::{Value, json};

use crate::fixtures::*;

fn times(count: usize, add: impl Fn(PodBuilder, &str) -> PodBuilder) -> PodBuilder {
    (0..count).fold(pod("big"), |pod, index| add(pod, &format!("k{index}")))
}

fn vast() -> PodBuilder {
    times(1000, |pod, name| pod.require(name, "DoesNotExist", &[]).prefer(1, ZONE, name))
}

#[test]
fn a_pod_past_a_limit_hears_which_and_the_others_get_nodes() {
    let values: Vec<_> = (0..10_000).map(|index| format!("v{index}")).collect();
    let values: Vec<_> = values.iter().map(String::as_str).collect();
    let cases = [
        (vast(), "1000 required node affinity terms"),
        (times(200, |pod, name| pod.require(name, "Exists", &[]).select(name, "x")), "40000 pairs"),
        (times(101, |pod, name| pod.near(term(ZONE, name))), "101 required pod affinity terms"),
        (times(101, |pod, name| pod.apart(term(ZONE, name))), "101 required pod anti-affinity terms"),
        (times(101, |pod, name| pod.spread(spread(name, "big"))), "101 required topology spreads"),
        (pod("big").require("team", "NotIn", &values), "10001 keys and values"),
        (times(1001, PodBuilder::tolerate), "1001 tolerations"),
        ((1..=1001).fold(pod("big"), PodBuilder::host_port), "1001 host ports"),
        (times(63, |pod, name| pod.request(&format!("example.com/{name}"), "1")), "65 kinds of resource"),
        (times(257, PodBuilder::mount), "257 PersistentVolumeClaims"),
        (pod("big").memory("1e30"), "request for memory"),
    ];
    for (big, cause) in cases {
        let plan = cluster().with(pool("default")).with(big).with(pod("plain")).plan();
        plan.assert_refused("big", &[cause, "Joiner's limit"]);
        assert_eq!(plan.left_out(), ["big"]);
    }
}

#[test]
fn a_pod_at_the_limits_gets_a_node_however_many_preferences_it_has() {
    let big = times(99, |pod, name| pod.require(name, "Exists", &[])).require(ZONE, "In", &["b"]);
    let big = (0..1000).fold(big, |pod, index| pod.prefer(1, ZONE, &format!("z{index}")));
    assert_eq!(cluster().with(pool("default")).with(big).plan().order_for("big").zones(), ["b"]);
}

#[test]
fn of_very_many_preferences_the_heaviest_count() {
    let big = times(1000, |pod, _| pod.prefer(1, ZONE, "a")).prefer(100, ZONE, "c");
    assert_eq!(cluster().with(pool("default")).with(big).plan().order_for("big").zones(), ["c"]);
}

#[test]
fn volumes_are_refused_only_if_their_terms_multiply() {
    let plan = |volume: &dyn Fn(&str) -> VolumeBuilder| {
        let volumes: Vec<_> = (0..24).map(|index| volume(&format!("k{index}"))).collect();
        cluster().with(pool("default")).with(volumes).with(times(24, PodBuilder::mount)).plan()
    };
    plan(&|name| volume(name).reached_by(name, "x").reached_by(name, "y")).assert_refused("big", &["combine in"]);
    assert_eq!(plan(&|name| volume(name).zone("b").zone("c")).order_for("big").zones(), ["b"]);
}

#[test]
fn spreads_over_many_labels_of_a_pool_do_not_multiply() {
    let pool = (0..40).fold(pool("default"), |pool, index| pool.require(&format!("k{index}"), "In", &["x", "y"]));
    let big = times(40, |pod, name| pod.spread(spread(name, "big"))).spread(spread("lacking", "big"));
    cluster().with(pool).with(big).plan().assert_refused("big", &["lacking"]);
}

#[test]
fn a_running_pod_past_a_limit_keeps_its_node_its_room_and_its_distance() {
    let big = vast().cpu("3").apart(term(HOSTNAME, "foe")).on("a");
    let cluster = cluster().with(pool("default")).with(node("a").drifted()).with(node("b")).with(big);
    for reason in [Reason::Empty, Reason::Drifted, Reason::Underutilized] {
        let round = disruption::propose(cluster.inputs(&cluster.catalog()), reason, &cluster.allowing(9));
        assert!(round.proposals.iter().flat_map(|it| &it.candidates).all(|claim| claim.name != "a"), "{reason:?}");
    }
    let plan = cluster.with(pod("wide").cpu("2")).with(pod("foe").cpu("100m")).plan();
    assert_eq!([plan.host_of("wide"), plan.host_of("foe")], [Some("b"); 2]);
}

#[test]
fn the_room_of_a_node_is_exact_again_once_pods_with_huge_requests_have_left() {
    let mut cluster = cluster().with(pool("default")).with(node("a")).with(pod("stays").cpu("3").on("a"));
    cluster.add(pod("huge").cpu("1e30").on("a").replicas(2));
    for name in ["huge-0", "huge-1"] {
        cluster.snapshot.remove_pod(&cluster.pod(name).key);
    }
    assert_eq!(cluster.with(pod("wide").cpu("2")).plan().host_of("wide"), None);
}

#[test]
fn a_buffer_whose_pods_are_past_a_limit_buys_nothing() {
    let cluster = cluster().with(pool("default")).with(workload("PodTemplate", "big", 0, &vast()));
    let plan = cluster.with(buffer("spare", json!({ "podTemplateRef": { "name": "big" }, "replicas": 2 }))).plan();
    plan.assert_refused("spare[0]", &["Joiner's limit"]);
}

#[test]
fn a_device_selector_that_builds_a_vast_list_selects_nothing() {
    let nested = (0..18).fold("a == a".to_string(), |body, _| format!("cel.bind(a, [a, a, a, a, a, a], {body})"));
    let mut cluster = cluster().with(pool("default")).with(device_class("gpu", &format!("cel.bind(a, 1, {nested})")));
    cluster.snapshot.devices.enabled = true;
    let wanted = json!({ "requests": [{ "name": "main", "exactly": { "deviceClassName": "gpu" } }] });
    cluster.add(device_claim("gpu", wanted, Value::Null));
    cluster.add(device_slice("fabric", json!({ "allNodes": true, "devices": [{ "name": "0" }] })));
    let user = pod("user").spec(json!({ "resourceClaims": [{ "name": "gpu", "resourceClaimName": "gpu" }] }));
    assert_eq!(cluster.with(user).plan().left_out(), ["user"]);
}

#[test]
fn a_pool_past_a_limit_fails_validation() {
    let names: Vec<_> = (0..5001).map(|index| format!("k{index}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let cases = [
        (pool("big").types(&names), "5002 values"),
        (pool("big").require("team", "In", &names[..501]), "501 values of one custom label"),
        (names[..101].iter().fold(pool("big"), |pool, name| pool.limit(name, "1")), "101 resources"),
        (names[..101].iter().fold(pool("big"), |pool, name| pool.taint(&format!("{name}:NoSchedule"))), "101 taints"),
    ];
    for (big, cause) in cases {
        let error = validate_pool(&big.build().object.spec).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
