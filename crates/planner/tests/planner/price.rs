//! Plans buy the cheapest fleet, and keep other choices open.

use joiner_api::labels::{CAPACITY_TYPE, ZONE};
use joiner_api::{CapacityType, Shortage};

use crate::fixtures::*;

fn assorted() -> Cluster {
    cluster_selling(assorted_types()).with(pool("default"))
}

fn sold_out(instance_type: Option<&str>, zone: Option<&str>, capacity_type: Option<CapacityType>) -> Shortage {
    Shortage {
        capacity_type,
        instance_type: instance_type.map(Into::into),
        zone: zone.map(Into::into),
        node_class: None,
    }
}

#[test]
fn the_shape_of_a_pod_picks_its_family() {
    for (memory, kind) in [("8Gi", "c.4"), ("16Gi", "a.4"), ("32Gi", "r.4")] {
        assert_eq!(assorted().with(pod("p").cpu("4").memory(memory)).plan().fleet(), [kind]);
    }
}

#[test]
fn two_nodes_that_fit_beat_one_that_is_half_empty() {
    assert_dollars(cluster().with(pool("default")).with(pod("p").replicas(17)).plan().price(), 0.85);
}

#[test]
fn one_large_node_beats_many_when_each_pays_for_a_daemon() {
    let plan = cluster().with(pool("default")).with(daemon_set(pod("agent"))).with(pod("p").replicas(31)).plan();
    assert_eq!(plan.fleet(), ["m.32"]);
}

#[test]
fn pods_of_opposite_shapes_share_a_node() {
    let pods = vec![pod("busy").cpu("3").memory("2Gi").replicas(8), pod("fat").cpu("1").memory("14Gi").replicas(8)];
    assert_dollars(cluster().with(pool("default")).with(pods).plan().price(), 1.6);
}

#[test]
fn plain_pods_do_not_make_a_gpu_node_larger_or_more_numerous() {
    let pods = vec![pod("gpu").request("nvidia.com/gpu", "1").replicas(1), pod("plain").replicas(15)];
    assert_dollars(assorted().with(pods).plan().price(), 1.0 + 8.0 * 0.04);
}

#[test]
fn spot_is_bought_where_the_pool_allows_it_with_on_demand_kept_in_reserve() {
    let plan = cluster().with(pool("default").capacity_types(&["spot", "on-demand"])).with(pod("p")).plan();
    assert_dollars(plan.price(), 0.02);
    assert_eq!(plan.order_for("p").values(CAPACITY_TYPE), ["on-demand", "spot"]);
}

#[test]
fn spot_claims_list_fifteen_types_where_the_pool_has_them() {
    let cluster = cluster_selling(assorted_types()).with(pool("default").capacity_types(&["spot"]));
    let plan = cluster.with(pod("p").replicas(64)).plan();
    assert_eq!(plan.left_out().len(), 0);
    assert!(plan.orders.iter().all(|order| order.types().len() >= 15), "{:?}", plan.fleet());
}

#[test]
fn a_sold_out_type_gives_way_to_the_next_cheapest() {
    let plan = assorted().with(sold_out(Some("c.4"), None, None)).with(pod("p").cpu("4")).plan();
    assert_eq!(plan.fleet(), ["a.4"]);
}

#[test]
fn sold_out_spot_gives_way_to_on_demand() {
    let cluster = cluster().with(pool("default").capacity_types(&["spot", "on-demand"]));
    assert_dollars(cluster.with(sold_out(None, None, Some(CapacityType::Spot))).with(pod("p")).plan().price(), 0.05);
}

#[test]
fn a_pod_whose_only_zone_is_sold_out_waits() {
    let plan = assorted().with(sold_out(None, Some("b"), None)).with(vec![pod("p").select(ZONE, "b"), pod("q")]).plan();
    assert_eq!(plan.left_out(), ["p"]);
}

#[test]
fn a_plan_knows_how_far_it_is_from_the_best() {
    let plan = cluster().with(pool("default")).with(pod("p").cpu("3").replicas(2)).plan();
    assert_dollars(plan.lower_bound, 0.3);
    assert_dollars(plan.price(), 0.4);
}
