//! Preferences start out hard and are given up one at a time.

use joiner_api::labels::{ARCH, HOSTNAME, ZONE};
use joiner_planner::schedule::Options;
use serde_json::json;

use crate::fixtures::*;

fn empty() -> Cluster {
    cluster().with(pool("default"))
}

fn ignoring() -> Cluster {
    empty().options(Options { ignore_preferences: true, ..Options::default() })
}

fn softly_spread(key: &str) -> PodBuilder {
    pod("p").cpu("100m").spread_with(spread(key, "p"), json!({ "whenUnsatisfiable": "ScheduleAnyway" }))
}

#[test]
fn a_node_is_launched_rather_than_a_preference_broken() {
    assert_eq!(empty().with(node("a")).with(pod("p").prefer(1, ZONE, "b")).plan().order_for("p").zones(), ["b"]);
}

#[test]
fn the_heaviest_node_preference_that_can_be_met_wins() {
    let pod = pod("p").prefer(10, ZONE, "a").prefer(90, ZONE, "z").prefer(50, ZONE, "c");
    assert_eq!(empty().with(pod).plan().order_for("p").zones(), ["c"]);
}

#[test]
fn every_kind_of_preference_gives_way() {
    let pod = softly_spread("rack")
        .select(ZONE, "a")
        .prefer(1, ARCH, "s390x")
        .prefer_near(1, term(ZONE, "absent"))
        .prefer_apart(1, term(ZONE, "db"));
    let cluster = empty().with(node("a")).with(crate::fixtures::pod("db").cpu("4").on("a"));
    assert_eq!(cluster.with(pod).plan().fleet(), ["m.1"]);
}

#[test]
fn preferred_affinity_and_anti_affinity_are_met_when_they_can_be() {
    let cluster = empty().with(node("b").zone("b")).with(pod("db").cpu("4").on("b"));
    let near = cluster.clone().with(pod("p").prefer_near(1, term(ZONE, "db"))).plan();
    assert_eq!(near.order_for("p").zones(), ["b"]);
    let apart = cluster.with(pod("p").cpu("100m").prefer_apart(1, term(HOSTNAME, "p")).replicas(3)).plan();
    assert_eq!(apart.launches.len(), 3);
}

#[test]
fn a_soft_spread_is_kept_while_it_can_be_and_then_dropped() {
    assert_eq!(empty().with(softly_spread(ZONE).replicas(6)).plan().pods_by_zone(), [2, 2, 2]);
    let one_node = cluster().with(pool("default").limit("nodes", "1"));
    assert_eq!(one_node.with(softly_spread(ZONE).replicas(6)).plan().left_out().len(), 0);
}

#[test]
fn required_terms_are_tried_in_order() {
    let pod = pod("p").require(ZONE, "In", &["z"]).require(ZONE, "In", &["c"]).require(ZONE, "In", &["a"]);
    assert_eq!(empty().with(pod).plan().order_for("p").zones(), ["c"]);
}

#[test]
fn an_earlier_term_is_tried_again_without_the_preferences() {
    let pod = pod("p").require(ZONE, "In", &["b"]).require(ZONE, "In", &["z"]).prefer(1, ARCH, "s390x");
    assert_eq!(empty().with(pod).plan().order_for("p").zones(), ["b"]);
}

#[test]
fn a_preference_outranks_the_weight_of_a_pool() {
    let cluster = cluster().with(pool("heavy").weight(9)).with(pool("light").label("tier", "x"));
    assert_eq!(cluster.with(pod("p").prefer(1, "tier", "x")).plan().pool_of("p"), "light");
}

#[test]
fn a_soft_taint_is_tolerated_only_as_a_last_resort() {
    let cluster = cluster().with(pool("shy").weight(9).taint("x:PreferNoSchedule")).with(pod("p"));
    assert_eq!(cluster.plan().pool_of("p"), "shy");
    assert_eq!(cluster.with(pool("open")).plan().pool_of("p"), "open");
}

#[test]
fn ignored_preferences_cost_nothing() {
    let fussy = softly_spread(ZONE).prefer(1, ZONE, "b").prefer_apart(1, term(HOSTNAME, "p"));
    assert_eq!(ignoring().with(node("a")).with(fussy.replicas(4)).plan().placements.len(), 4);
}

#[test]
fn ignoring_preferences_still_tries_later_terms_and_soft_taints() {
    let cluster = ignoring().with(pool("default").taint("x:PreferNoSchedule"));
    let pod = pod("p").require(ZONE, "In", &["z"]).require(ZONE, "In", &["c"]);
    assert_eq!(cluster.with(pod).plan().order_for("p").zones(), ["c"]);
}

#[test]
fn no_preference_leaves_pods_waiting_at_a_limit() {
    let plain = || pod("p").cpu("500m");
    let cluster = cluster().with(pool("default").types(&["m.2"]).limit("cpu", "8"));
    for fussy in [softly_spread(HOSTNAME).cpu("500m"), plain().prefer_apart(1, term(HOSTNAME, "p"))] {
        assert_eq!(cluster.clone().with(fussy.replicas(10)).plan().left_out(), [""; 0]);
    }
}

#[test]
fn no_preference_leaves_pods_waiting_beside_a_node_with_room() {
    assert_eq!(cluster().with(node("a")).with(softly_spread(HOSTNAME).replicas(3)).plan().placements.len(), 3);
}

#[test]
fn a_hopeless_pod_costs_no_other_its_preference() {
    let plan = empty().with(softly_spread(HOSTNAME).replicas(3)).with(pod("giant").cpu("999")).plan();
    assert_eq!(plan.launches.len(), 3);
}
