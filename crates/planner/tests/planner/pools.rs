//! Which pool a launch comes from: weights, limits and reservations.

use joiner_api::labels::{CAPACITY_TYPE, RESERVATION_ID, RESERVATION_TYPE, ZONE};
use joiner_api::resources::NVIDIA_GPU;
use joiner_planner::schedule::Refusal;
use serde_json::json;

use crate::fixtures::*;

#[test]
fn the_heaviest_pool_wins_whatever_the_price() {
    let cluster = cluster().with(pool("dear").weight(2).types(&["m.32"])).with(pool("cheap").weight(1));
    assert_eq!(cluster.with(pod("p")).plan().pool_of("p"), "dear");
}

#[test]
fn of_equal_weights_the_pool_that_is_cheapest_for_so_many_pods_wins() {
    let types = [instance_type("m.1", 1, 4, 0.06), instance_type("m.8", 8, 32, 0.4)];
    let pools = vec![pool("a").types(&["m.1"]), pool("b").types(&["m.8"]), pool("c").types(&["m.8"]).zones(&["x"])];
    let cluster = cluster_selling(types).with(pools);
    let pool_for = |pods| cluster.clone().with(pod("p").replicas(pods)).plan().pool_of("p-0").to_owned();
    assert_eq!([1, 16].map(pool_for), ["a", "b"]);
}

#[test]
fn when_the_cheapest_pool_is_full_its_equal_comes_before_a_lighter_one() {
    let equals = vec![pool("a").weight(5).limit("cpu", "2"), pool("b").weight(5).types(&["m.8"])];
    let plan = cluster().with(equals).with(pool("light")).with(pod("p").cpu("2").replicas(2)).plan();
    assert_eq!((plan.pool_of("p-0"), plan.pool_of("p-1")), ("a", "b"));
}

#[test]
fn equal_weights_and_prices_go_to_the_name_that_sorts_last() {
    assert_eq!(cluster().with(["a", "c", "b"].map(pool).to_vec()).with(pod("p")).plan().pool_of("p"), "c");
}

#[test]
fn a_pool_whose_name_fits_in_no_label_keeps_no_pod_from_the_others() {
    let cluster = cluster().with(pool(&"a".repeat(64)).weight(9)).with(pod("p"));
    cluster.plan().assert_refused("p", &["63 characters"]);
    assert_eq!(cluster.with(pool("light")).plan().pool_of("p"), "light");
}

#[test]
fn a_pod_joins_a_lighter_pools_node() {
    let cluster = cluster().with(pool("heavy").weight(9)).with(pool("light")).with(node("a").in_pool("light"));
    assert_eq!(cluster.with(pod("p")).plan().host_of("p"), Some("a"));
}

#[test]
fn only_ready_dynamic_pools_with_types_launch() {
    let unusable = vec![
        pool("unready").not_ready(),
        pool("static").replicas(1),
        pool("leaving").deleting(),
        pool("classless").template(json!({ "nodeClassRef": { "name": "missing" } })),
    ];
    let plan = cluster().with(unusable).with(pod("p")).plan();
    assert!(matches!(plan.unplaced[0].refusal, Refusal::NoUsablePool), "{}", plan.fate("p"));
}

#[test]
fn a_failing_pool_is_tried_last() {
    let mut cluster = cluster().with(pool("heavy").weight(9)).with(pod("p"));
    cluster.failing_pools.push("heavy");
    assert_eq!(cluster.plan().pool_of("p"), "heavy");
    assert_eq!(cluster.with(pool("light")).plan().pool_of("p"), "light");
}

#[test]
fn a_refusal_gives_the_reason_of_each_pool() {
    let pools = vec![
        pool("tainted").taint("gpu:NoSchedule"),
        pool("western").zones(&["a"]),
        pool("small").types(&["m.1"]),
        pool("spent").limit("memory", "1Gi"),
    ];
    let plan = cluster().with(pools).with(pod("p").cpu("2").select(ZONE, "b")).plan();
    plan.assert_refused("p", &["tainted", "gpu:NoSchedule", "western", ZONE, "small", "cpu", "spent", "limit"]);
}

#[test]
fn types_larger_than_the_rest_of_a_limit_are_dropped() {
    let cluster = cluster().with(pool("default").limit("cpu", "7")).with(node("a")).with(pod("old").cpu("4").on("a"));
    assert_eq!(cluster.with(pod("p")).plan().order_for("p").types(), ["m.1", "m.2"]);
}

#[test]
fn a_limit_is_used_to_the_full_before_the_next_pool() {
    let cluster = cluster().with(pool("heavy").weight(9).limit("cpu", "10")).with(pool("light"));
    let plan = cluster.with(pod("p").cpu("2").replicas(8)).plan();
    let in_heavy = plan.launches.iter().filter(|launch| launch.pool.name == "heavy").map(|launch| launch.pods.len());
    assert_eq!((in_heavy.sum::<usize>(), plan.left_out().len()), (5, 0));
}

#[test]
fn a_generous_limit_is_not_spent_on_listing_large_types() {
    let cluster = cluster().with(pool("default").limit("cpu", "40"));
    assert_eq!(cluster.with(pod("p").host_port(80).replicas(20)).plan().fleet(), ["m.1"; 20]);
}

#[test]
fn a_limit_on_nodes_holds_within_one_plan() {
    let plan = cluster().with(pool("default").limit("nodes", "2")).with(pod("p").host_port(80).replicas(5)).plan();
    assert_eq!((plan.launches.len(), plan.left_out().len()), (2, 3));
    plan.assert_refused(plan.left_out()[0], &["limit", "nodes"]);
}

#[test]
fn a_limit_on_nodes_is_met_with_larger_nodes() {
    let types = [instance_type("m.1", 1, 4, 0.01), instance_type("m.8", 8, 32, 0.4)];
    let plan = cluster_selling(types).with(pool("default").limit("nodes", "1")).with(pod("p").replicas(8)).plan();
    assert_eq!(plan.fleet(), ["m.8"]);
}

#[test]
fn a_zero_limit_on_gpus_stops_only_gpu_types() {
    let cluster = cluster_selling(assorted_types()).with(pool("default").limit(NVIDIA_GPU, "0"));
    assert_eq!(cluster.with(vec![pod("plain"), pod("gpu").request(NVIDIA_GPU, "1")]).plan().left_out(), ["gpu"]);
}

#[test]
fn a_deleting_node_does_not_count_against_a_limit() {
    let cluster = cluster().with(pool("default").limit("cpu", "4")).with(node("a").deleting());
    assert_eq!(cluster.with(pod("p").cpu("4").on("a")).plan().fleet(), ["m.4"]);
}

#[test]
fn a_claim_not_yet_launched_counts_against_a_limit() {
    let cluster = cluster().with(pool("default").limit("cpu", "4")).with(node("a").stage(Stage::Planned));
    assert_eq!(cluster.with(pod("p").select(ZONE, "b")).plan().left_out(), ["p"]);
}

#[test]
fn a_pool_over_its_limit_launches_nothing_but_its_nodes_still_take_pods() {
    let cluster = cluster().with(pool("default").limit("cpu", "1")).with(node("a"));
    let plan = cluster.with(pod("p").replicas(5)).plan();
    assert_eq!((plan.placements.len(), plan.left_out().len()), (4, 1));
}

fn with_two_reserved() -> Cluster {
    cluster_selling([instance_type("m.2", 2, 8, 0.1), instance_type("m.4", 4, 16, 0.2).reservation("r-1", "b", 2)])
}

fn reserving(name: &str) -> PoolBuilder {
    pool(name).capacity_types(&["reserved", "on-demand"])
}

fn reserved_claims(plan: &Planned) -> usize {
    plan.orders.iter().filter(|order| order.values(CAPACITY_TYPE).contains(&"reserved")).count()
}

#[test]
fn a_claim_that_can_use_a_reservation_is_pinned_to_it() {
    let plan = with_two_reserved().with(reserving("default")).with(pod("p")).plan();
    let order = plan.order_for("p");
    assert_eq!((order.values(CAPACITY_TYPE), order.values(RESERVATION_ID)), (vec!["reserved"], vec!["r-1"]));
}

#[test]
fn a_pod_that_shuns_capacity_blocks_gets_a_reservation_on_crds_that_predate_them() {
    let shunning = pod("p").require(RESERVATION_TYPE, "NotIn", &["capacity-block"]);
    let plan = with_two_reserved().with(reserving("default")).with(shunning).plan();
    crate::written_claim::assert_any_crd_takes(&plan.launches[0]);
    assert_eq!(plan.order_for("p").values(RESERVATION_ID), ["r-1"]);
}

#[test]
fn a_reservation_is_shared_between_pools_and_the_rest_is_paid_for() {
    let pools = ["x", "y"].map(|name| reserving(name).label("team", name)).to_vec();
    let pods = ["x", "y"].map(|name| pod(name).cpu("4").select("team", name).replicas(2)).to_vec();
    let plan = with_two_reserved().with(pools).with(pods).plan();
    assert_eq!((reserved_claims(&plan), plan.launches.len()), (2, 4));
}

#[test]
fn claims_not_yet_launched_hold_their_places_in_a_reservation() {
    let cluster = with_two_reserved().with(reserving("default")).with(pod("first").cpu("4").replicas(2));
    let first = cluster.plan();
    let second = cluster.with_claims_of(&first).with(pod("second").cpu("4")).plan();
    assert_eq!((reserved_claims(&first), reserved_claims(&second), second.launches.len()), (2, 0, 1));
}

#[test]
fn a_reservation_does_not_excuse_min_values() {
    let diverse = reserving("default").min_values(joiner_api::labels::INSTANCE_TYPE, 2);
    assert_eq!(with_two_reserved().with(diverse).with(pod("p")).plan().order_for("p").types(), ["m.2", "m.4"]);
}
