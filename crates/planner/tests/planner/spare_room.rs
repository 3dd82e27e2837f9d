//! Room on existing and starting nodes is used before anything is bought, and is never promised twice.

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_api::resources::NVIDIA_GPU;
use joiner_planner::model::Phase;
use joiner_planner::schedule;
use serde_json::json;

use crate::fixtures::*;

fn empty() -> Cluster {
    cluster().with(pool("default"))
}

#[test]
fn any_node_that_stays_takes_pods() {
    let cluster = empty().with(pool("static").replicas(1)).with(pod("p"));
    let machines = [
        (node("a"), "a"),
        (node("a").unmanaged(), "node-a"),
        (node("a").in_pool("static"), "a"),
        (node("a").stage(Stage::Launched), "a"),
        (node("a").stage(Stage::Registered), "a"),
        (node("a").do_not_disrupt().drifted().not_consolidatable(), "a"),
    ];
    for (machine, host) in machines {
        assert_eq!(cluster.clone().with(machine).plan().host_of("p"), Some(host));
    }
}

#[test]
fn a_deleting_node_takes_not_even_a_pod_that_tolerates_everything() {
    let hardy = pod("p").toleration(json!({ "operator": "Exists" }));
    assert_eq!(empty().with(node("a").deleting()).with(hardy).plan().fleet(), ["m.1"]);
}

#[test]
fn a_launched_claim_has_its_own_labels_and_taints_until_it_registers() {
    let cluster =
        empty().with(pool("gpu").taint("gpu:NoSchedule")).with(node("a").in_pool("gpu").stage(Stage::Launched));
    let pods = vec![pod("plain"), pod("far").tolerate("gpu").select(ZONE, "b"), pod("fit").tolerate("gpu")];
    let plan = cluster.with(pods).plan();
    assert_eq!(["plain", "far", "fit"].map(|pod| plan.host_of(pod)), [None, None, Some("a")]);
}

#[test]
fn a_gpu_that_a_starting_node_has_yet_to_report_is_waited_for() {
    let silent = node("a").of_type("g.8").patch_node(json!({ "status": { "allocatable": { NVIDIA_GPU: "0" } } }));
    let cluster = cluster_selling(assorted_types()).with(pool("default")).with(pod("p").request(NVIDIA_GPU, "1"));
    assert_eq!(
        cluster.clone().with(silent.clone().stage(Stage::Registered).created(ago(60))).plan().host_of("p"),
        Some("a")
    );
    assert_eq!(cluster.with(silent).plan().fleet(), ["g.8"]);
}

#[test]
fn only_what_does_not_fit_is_bought() {
    let plan = empty().with(node("a")).with(pod("old").on("a")).with(pod("p").replicas(5)).plan();
    assert_eq!(plan.placements.len(), 3);
    assert_dollars(plan.price(), 0.1);
}

#[test]
fn a_nominated_pod_keeps_its_room() {
    let cluster = empty().with(node("a")).with(pod("expected").cpu("4").nominated_for("a"));
    assert_eq!(cluster.with(pod("p")).plan().fleet(), ["m.1"]);
}

#[test]
fn planning_again_launches_nothing_at_any_stage_of_the_nodes_start() {
    let pods = vec![
        pod("big").cpu("3").replicas(5),
        pod("spread").cpu("700m").spread(spread(ZONE, "spread")).replicas(7),
        pod("shy").apart(term(HOSTNAME, "shy")).replicas(3),
    ];
    let cluster = empty().with(pods);
    let first = cluster.plan();
    assert_eq!(cluster.clone().with_claims_of(&first).plan().fleet(), [""; 0]);
    for stage in [Stage::Launched, Stage::Registered] {
        let machines: Vec<_> = first.orders.iter().map(|order| order.machine(0).stage(stage)).collect();
        let again = cluster.clone().with(machines).plan();
        assert_eq!((again.launches.len(), again.placements.len()), (0, 15), "{stage:?}");
    }
}

#[test]
fn a_newcomer_does_not_take_the_seat_of_another_owners_pod() {
    let cluster = empty().with(pod("theirs").cpu("4"));
    let cluster = cluster.clone().with(cluster.plan().orders[0].machine(0).stage(Stage::Launched)).with(pod("ours"));
    let plan = schedule::plan(cluster.inputs(&cluster.catalog()), &|class| class.labels["app"] == "ours");
    assert_eq!((plan.launches.len(), plan.placements.len()), (1, 0));
}

#[test]
fn a_seat_whose_pod_is_gone_is_free() {
    let machine = empty().with(pod("gone").cpu("4")).plan().orders[0].machine(0).stage(Stage::Launched);
    assert_eq!(empty().with(machine).with(pod("p").cpu("4")).plan().host_of("p"), Some("new-0"));
}

#[test]
fn a_commands_pods_hold_their_room_and_its_node_takes_no_more() {
    let moving = pod("moving").cpu("3").on("old");
    for phase in [Phase::Tentative, Phase::Committed] {
        let command = command("c", phase, &[(&moving, "target")]);
        let cluster =
            empty().with(node("old").of_type("m.8").command(&command)).with(node("target")).with(moving.clone());
        assert!(cluster.plan().is_empty());
        assert_eq!(cluster.with(pod("p").cpu("2")).plan().fleet(), ["m.2"]);
    }
}

#[test]
fn a_claim_that_is_ahead_of_its_node_keeps_the_room_that_it_promised() {
    let ahead = |stage| node("a").stage(stage).claim_condition("Initialized", "True", ago(1));
    for stage in [Stage::Launched, Stage::Registered] {
        assert_eq!(empty().with(ahead(stage)).with(pod("p")).plan().host_of("p"), Some("a"));
    }
}
