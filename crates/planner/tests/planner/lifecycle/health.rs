use joiner_api::labels;
use joiner_planner::lifecycle::Remedy::{Drain, Force, Hold, Keep, Watch};
use joiner_planner::lifecycle::{Cause, Holdup, Remedy, Suspect, may_repair, triage};

use super::*;

fn ten_nodes() -> Cluster {
    cluster().with(('a'..='j').map(|name| node(&name.to_string())).collect::<Vec<_>>())
}

fn repair(cluster: &Cluster) -> Next {
    let repair = Some(may_repair(&cluster.snapshot, "default"));
    decide(cluster, Facts::default(), Policy { repair, ..Policy::default() })
}

/// Each letter names a claim. `None` is scheduled maintenance.
fn remedies(cluster: &Cluster, names: &str, failing_for: Option<i64>) -> Vec<Remedy> {
    let suspect = |name: char| Suspect { claim: cluster.claim(&name.to_string()), failing_since: failing_for.map(ago) };
    triage(&cluster.snapshot, &names.chars().map(suspect).collect::<Vec<_>>(), NOW)
}

#[test]
fn a_node_is_repaired_once_its_condition_has_been_bad_for_long_enough() {
    for (kind, seconds, is_due) in [
        ("Ready", 1799, false),
        ("Ready", 1800, true),
        ("AcceleratedHardwareReady", 600, true),
        ("DiskPressure", 9000, false),
    ] {
        let cluster = ten_nodes().with(node("a").node_condition(kind, "False", ago(seconds)));
        assert_eq!(
            repair(&cluster).step == Some(Step::Retire(Cause::Unhealthy(kind.into()))),
            is_due,
            "{kind} {seconds}"
        );
        assert!(!matches!(step(&cluster), Some(Step::Retire(_))), "the gate is off");
    }
}

#[test]
fn repair_is_withheld_while_more_than_a_fifth_of_the_pool_looks_ill() {
    let two_ill = ten_nodes().with(node("a").node_condition("Ready", "Unknown", ago(3000))).with(node("b").not_ready());
    assert!(matches!(repair(&two_ill).step, Some(Step::Retire(_))));
    let next = repair(&two_ill.with(node("c").not_ready()));
    assert!(!matches!(next.step, Some(Step::Retire(_))) && next.holdup == Some(Holdup::Epidemic));
}

#[test]
fn nodes_that_are_bought_for_those_that_are_down_let_nothing_be_forced() {
    let down = ["a", "b", "c"].map(|name| node(name).node_condition("Ready", "Unknown", ago(3000)));
    let bought = ["x", "y", "z"].map(|name| node(name).created(ago(2000)));
    let cluster = ten_nodes().with(down.to_vec()).with(bought.to_vec());
    assert_eq!(repair(&cluster).holdup, Some(Holdup::Epidemic));
    assert_eq!(remedies(&cluster, "abc", Some(600)), [Drain, Drain, Hold]);
}

#[test]
fn a_repair_drains_by_force() {
    let ill = node("a").deleting().label(labels::EXCLUDE_FROM_LOAD_BALANCERS, "karpenter").node_condition(
        "Ready",
        "False",
        ago(3000),
    );
    assert_eq!(repair(&ten_nodes().with(ill)).step, Some(Step::SetDeadline(NOW)));
}

#[test]
fn a_check_that_has_failed_for_two_minutes_forces_only_a_node_that_is_not_ready() {
    let one_down = ten_nodes().with(node("a").not_ready());
    assert_eq!(remedies(&one_down, "ab", Some(119)), [Watch, Watch]);
    assert_eq!(remedies(&one_down, "ab", Some(120)), [Force, Drain]);
    assert_eq!(remedies(&one_down, "a", None), [Drain]);
}

#[test]
fn one_alarm_does_not_empty_every_pool_of_one_node() {
    let pools = |down: &str| {
        let alone = |name: char| {
            let node = node(&name.to_string()).in_pool(&name.to_string());
            if down.contains(name) { node.node_condition("Ready", "Unknown", ago(3000)) } else { node }
        };
        cluster().with(('a'..='e').map(alone).collect::<Vec<_>>())
    };
    assert_eq!(remedies(&pools(""), "abcde", Some(600)), [Drain, Hold, Hold, Hold, Hold]);
    assert_eq!(remedies(&pools("abc"), "abc", Some(600)), [Drain, Hold, Hold]);
    assert_eq!(remedies(&pools("c"), "abc", Some(600)), [Drain, Hold, Force]);
    assert_eq!(["a", "abc"].map(|down| may_repair(&pools(down).snapshot, "a")), [true, false]);
}

#[test]
fn a_widespread_alarm_forces_nothing_and_waits_for_replacements() {
    assert_eq!(remedies(&ten_nodes(), "abcd", Some(600)), [Drain, Drain, Hold, Hold]);
    let replacing = ten_nodes().with(node("a").deleting()).with(node("j").stage(Stage::Launched));
    assert_eq!(remedies(&replacing, "abcd", Some(600)), [Watch, Hold, Hold, Hold]);
}

#[test]
fn maintenance_drains_a_fifth_of_the_pool_at_a_time() {
    assert_eq!(remedies(&ten_nodes().with(node("a").deleting()), "abc", None), [Watch, Drain, Hold]);
}

#[test]
fn a_replacement_does_not_raise_the_ceiling_on_forced_drains() {
    let five = || cluster().with(('a'..='e').map(|name| node(&name.to_string())).collect::<Vec<_>>());
    assert_eq!(remedies(&five(), "ab", Some(600)), [Drain, Hold]);
    for stage in [Stage::Launched, Stage::Initialized] {
        let replacing = five().with(node("a").deleting()).with(node("f").stage(stage));
        assert_eq!(remedies(&replacing, "ab", Some(600)), [Watch, Hold], "{stage:?}");
    }
}

#[test]
fn a_pool_with_no_initialized_node_can_still_lose_one() {
    assert_eq!(remedies(&cluster().with(node("a").stage(Stage::Registered).not_ready()), "a", Some(600)), [Force]);
}

#[test]
fn a_failed_check_on_a_ready_node_costs_no_pod_that_nothing_would_make_again() {
    let bare = pod("bare").on("a").patch(json!({ "metadata": { "ownerReferences": [] } }));
    let serving = ten_nodes().with(bare);
    assert_eq!(remedies(&serving, "ab", Some(600)), [Keep, Drain]);
    assert_eq!(remedies(&serving.with(node("a").not_ready()), "a", Some(600)), [Force]);
}
