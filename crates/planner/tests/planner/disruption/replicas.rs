use joiner_api::labels::annotations;
use joiner_planner::disruption::replicas::{Scaling, scale};

use super::*;

fn scaling(cluster: &Cluster) -> Scaling {
    scale(&cluster.snapshot, &cluster.snapshot.pools["default"], NOW)
}

#[test]
fn a_deleting_claim_is_made_up_for_but_still_counts_against_the_limit() {
    let short = |pool| cluster().with(pool).with(node("a")).with(node("b").deleting());
    let four = pool("default").replicas(4);
    assert_eq!(scaling(&short(four.clone())), Scaling::Create(3));
    assert_eq!(scaling(&short(four.clone().limit("nodes", "4"))), Scaling::Create(2));
    assert_eq!(scaling(&short(four.not_ready())), Scaling::Steady);
}

#[test]
fn surplus_nodes_go_in_order_of_least_harm_whatever_the_budget() {
    let cluster = cluster()
        .with(pool("default").replicas(1).budget("0"))
        .with(vec![node("a"), node("b"), node("c"), node("d"), node("e").stage(Stage::Planned)])
        .with(vec![pod("job").do_not_disrupt().on("a"), pod("small").on("c")])
        .with(pod("web").on("b").replicas(2));
    assert_eq!(scaling(&cluster), Scaling::Delete(["e", "d", "c", "b"].map(|name| cluster.claim(name)).into()));
}

#[test]
fn a_replacement_is_surplus_only_once_its_command_is_gone() {
    let new = node("new").stage(Stage::Launched).annotate_claim(annotations::REPLACES, "old");
    let old = marked("old", &command(Reason::Drifted, &["new"]));
    let rolling = cluster().with(pool("default").replicas(1)).with(old).with(new).with(pod("web").on("old"));
    assert_eq!(scaling(&rolling), Scaling::Steady);
    assert_eq!(scaling(&rolling.clone().with(node("old"))), Scaling::Delete(vec![rolling.claim("new")]));
}

#[test]
fn a_static_pool_rolls_within_its_node_limit_and_not_while_it_shrinks() {
    let drifted = |pool| cluster().with(pool).with(nodes(3).into_iter().map(NodeBuilder::drifted).collect::<Vec<_>>());
    assert_eq!(leaving(&drifted(pool("default").replicas(3)), Reason::Drifted).len(), 3);
    assert_eq!(leaving(&drifted(pool("default").replicas(3).limit("nodes", "4")), Reason::Drifted).len(), 1);
    assert_eq!(leaving(&drifted(pool("default").replicas(2)), Reason::Drifted).len(), 0);
}

#[test]
fn a_roll_that_is_called_off_drains_no_bystander() {
    let cluster = cluster()
        .with(pool("default").replicas(2))
        .with(vec![node("old"), node("other"), node("new").annotate_claim(annotations::REPLACES, "old")])
        .with(pod("db").on("old").replicas(3))
        .with(pod("web").on("new").replicas(2))
        .with(pod("cache").on("other"));
    assert_eq!(scaling(&cluster), Scaling::Delete(vec![cluster.claim("new")]));
}
