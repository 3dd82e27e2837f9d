//! Which nodes get the soft taint and which pods a deletion cost, and how plans treat them.

use joiner_api::labels::HOSTNAME;
use joiner_api::labels::annotations::POD_DELETION_COST;
use joiner_planner::disruption::{Steering, steer, unsteer};
use joiner_planner::relocate;

use crate::fixtures::*;

const MARK: &str = "joiner.sh/leaving-soon:PreferNoSchedule";

/// The one pod of `a` would fit on `b`, and the two of `b` on `a`.
fn two_nodes() -> Cluster {
    let pods = vec![pod("web").on("a"), pod("api").on("b"), pod("db").on("b")];
    cluster().with(pool("default")).with(vec![node("a"), node("b")]).with(pods)
}

fn steered(cluster: &Cluster) -> Steering {
    steer(cluster.inputs(&cluster.catalog()), "default")
}

/// As `+node` and `-node`.
fn taints(steering: &Steering) -> Vec<String> {
    steering.taints.iter().map(|(node, on)| format!("{}{}", if *on { '+' } else { '-' }, node.name)).collect()
}

fn costs(steering: &Steering) -> Vec<(&str, Option<i32>)> {
    steering.costs.iter().map(|(pod, cost)| (pod.key.name.as_str(), *cost)).collect()
}

#[test]
fn the_node_that_is_quickest_to_empty_is_marked_until_its_room_is_needed() {
    assert_eq!(taints(&steered(&two_nodes())), ["+node-a"]);
    let marked = two_nodes().with(node("a").taint(MARK));
    assert_eq!(taints(&steered(&marked)), [""; 0]);
    assert_eq!(taints(&steered(&marked.with(pod("more").cpu("2").on("b")))), ["-node-a"]);
}

#[test]
fn a_node_that_could_not_go_is_not_marked() {
    let loner = |name: &str| pod("loner").named(name).apart(term(HOSTNAME, "loner"));
    let aloof = |name: &str| pod("aloof").named(name).prefer_apart(1, term(HOSTNAME, "aloof"));
    let cases = [
        two_nodes().with(pool("default").consolidate_after("Never")),
        two_nodes().with(pool("default").budget("0")),
        two_nodes().with(vec![node("a").do_not_disrupt(), node("b").do_not_disrupt()]),
        two_nodes().with(vec![pod("web").do_not_disrupt().on("a"), pod("db").do_not_disrupt().on("b")]),
        two_nodes().with(vec![loner("web").on("a"), loner("db").on("b")]),
        two_nodes().with(node("b").zone("b")),
        two_nodes().with(vec![pdb("web", 0).forbidding_all(), pdb("db", 0).forbidding_all()]),
        two_nodes().with(vec![aloof("web").on("a"), aloof("db").on("b")]),
    ];
    for (index, cluster) in cases.iter().enumerate() {
        assert_eq!(taints(&steered(cluster)), [""; 0], "case {index}");
    }
}

#[test]
fn a_node_that_cannot_go_holds_up_the_marks_of_no_other() {
    let tied = pod("web").select(HOSTNAME, &node_name("a")).on("a");
    assert_eq!(taints(&steered(&two_nodes().with(tied))), ["+node-b"]);
    let stuck = two_nodes().with(node("c").of_type("m.1").drifted()).with(pod("old").on("c"));
    assert_eq!(taints(&steered(&stuck)), ["+node-a", "+node-c"]);
}

#[test]
fn a_pending_pod_takes_a_marked_nodes_room_last_but_before_a_new_node() {
    let plan = two_nodes().with(node("a").taint(MARK)).with(pod("p").cpu("2").replicas(2)).plan();
    assert_eq!((plan.host_of("p-0"), plan.host_of("p-1"), plan.launches.len()), (Some("b"), Some("a"), 0));
}

#[test]
fn a_roll_marks_its_nodes_and_moves_no_pod_onto_one_whose_turn_is_yet_to_come() {
    let rolling = two_nodes().with(vec![node("a").drifted(), node("b").drifted()]);
    assert_eq!(taints(&steered(&rolling)), ["+node-a", "+node-b"]);
    let first = |cluster: &Cluster| {
        let outcome =
            cluster.relocate(relocate::replace, &["a", "b"].map(|it| cluster.claim(it)), &cluster.allowing(1));
        (outcome.proposals[0].launches.len(), outcome.proposals[0].placements.len())
    };
    assert_eq!(first(&rolling), (1, 0));
    let marked = rolling.clone().with(node("b").drifted().taint(MARK));
    let alone = marked.relocate(relocate::replace, &[marked.claim("a")], &marked.allowing(1));
    assert_eq!(alone.proposals[0].placements.len(), 0, "nor onto one that is held up for now");
    assert_eq!(first(&rolling.with(pool("default").types(&["sold-out"]))), (0, 1), "unless nothing can be bought");
}

#[test]
fn deletion_costs_are_written_only_behind_the_gate_and_only_on_the_pods_of_replica_sets() {
    let mut cluster = two_nodes().with(node("a").taint(MARK)).with(pod("job").cpu("1m").owned_by("Job", "job").on("a"));
    cluster = cluster.with(node("c").deleting()).with(pod("old").cpu("1m").on("c"));
    cluster.add(vec![
        pod("api").annotate(POD_DELETION_COST, "-99").on("b"),
        pod("db").annotate(POD_DELETION_COST, "7").on("b"),
        pod("cache").cpu("1m").on("b"),
    ]);
    assert_eq!(costs(&steered(&cluster)), []);
    cluster.snapshot.writes_deletion_costs = true;
    assert_eq!(costs(&steered(&cluster)), [("web", Some(-99)), ("api", None), ("old", Some(-300))]);
}

#[test]
fn every_mark_can_be_taken_off() {
    let mut cluster =
        two_nodes().with(node("a").taint(MARK)).with(pod("web").annotate(POD_DELETION_COST, "-100").on("a"));
    cluster.snapshot.writes_deletion_costs = true;
    let clearing = unsteer(&cluster.snapshot, "default");
    assert_eq!((taints(&clearing), costs(&clearing)), (vec!["-node-a".into()], vec![("web", None)]));
}
