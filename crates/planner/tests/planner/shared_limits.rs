//! Plans keep within the limits that pools share.

use joiner_planner::check::{self, Rule};
use serde_json::json;

use crate::fixtures::*;

fn member(name: &str, max: &str) -> PoolBuilder {
    let annotations = json!({ "joiner.sh/limit-group": "team", "joiner.sh/limit-group-max": max });
    pool(name).weight(10).patch(json!({ "metadata": { "annotations": annotations } }))
}

/// Three pods of four CPUs for each of the pools `a` and `b`.
fn two_members(max: &str) -> Cluster {
    let pods = |name| pod(name).cpu("4").select("karpenter.sh/nodepool", name).replicas(3);
    cluster().with(member("a", max)).with(member("b", max)).with(pods("a")).with(pods("b"))
}

#[test]
fn the_pools_of_a_group_draw_on_one_headroom() {
    for max in ["cpu=16", "dollars-per-hour=0.8"] {
        let plan = two_members(max).plan();
        assert_eq!(plan.left_out().len(), 2, "{max}");
        plan.assert_refused(plan.left_out()[0], &["group team", "joiner.sh/limit-group-max"]);
    }
}

#[test]
fn what_does_not_fit_goes_to_a_pool_outside_the_group() {
    let cluster = cluster().with(member("a", "cpu=8")).with(member("b", "cpu=8")).with(pool("outside"));
    let plan = cluster.with(node("old").in_pool("a").taint("x:NoSchedule")).with(pod("p").cpu("4").replicas(3)).plan();
    let outside = plan.launches.iter().filter(|launch| launch.pool.name == "outside");
    assert_eq!((outside.map(|launch| launch.pods.len()).sum::<usize>(), plan.left_out().len()), (2, 0));
}

#[test]
fn the_limit_of_the_cluster_binds_every_pool() {
    let mut cluster = cluster().with(pool("a")).with(pool("b")).with(pod("p").cpu("32").replicas(3));
    cluster.snapshot.cluster_max.set("nodes", 2);
    cluster.plan().assert_refused("p-2", &["nodes limit of 2 of the cluster"]);
}

#[test]
fn a_passed_limit_stops_only_the_nodes_that_add_to_it() {
    let cluster = cluster_selling(assorted_types()).with(member("a", "nvidia.com/gpu=0"));
    let cluster = cluster.with(node("old").in_pool("a").of_type("g.8").taint("x:NoSchedule"));
    let plan = cluster.with(pod("plain")).with(pod("gpu").request("nvidia.com/gpu", "1")).plan();
    assert_eq!((plan.launches.len(), plan.left_out()), (1, vec!["gpu"]));
}

#[test]
fn a_replacement_is_credited_with_the_node_that_it_replaces() {
    let cluster = cluster().with(member("default", "cpu=8")).with(node("a").of_type("m.8")).with(pod("p").on("a"));
    assert_eq!(cluster.consolidate().proposals[0].launches.len(), 1);
}

#[test]
fn a_pools_limit_counts_what_its_nodes_really_have() {
    let reported = json!({ "status": { "capacity": { "cpu": "8" } } });
    let cluster =
        cluster().with(pool("default").limit("cpu", "8")).with(node("a").patch_node(reported).taint("x:NoSchedule"));
    cluster.with(pod("p")).plan().assert_refused("p", &["cpu limit of 8"]);
}

#[test]
fn the_checker_catches_a_plan_that_passes_a_groups_limit() {
    let (plan, tighter) = (two_members("cpu=24").plan().plan, two_members("cpu=20"));
    assert_eq!(check::plan(tighter.inputs(&tighter.catalog()), &plan)[0].rule, Rule::Limits);
}
