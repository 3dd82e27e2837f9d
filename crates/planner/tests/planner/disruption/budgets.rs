use std::collections::BTreeSet;

use jiff::SignedDuration;
use joiner_planner::disruption::budget::{Backoff, Turns, Usage};
use joiner_planner::disruption::{Cancel, propose};
use serde_json::json;

use super::*;

#[test]
fn a_percentage_rounds_up() {
    let cluster = cluster().with(pool("default").budget("10%")).with(nodes(11));
    assert_eq!(leaving(&cluster, Reason::Empty).len(), 2);
}

#[test]
fn nodes_that_are_down_or_leaving_each_count_once() {
    let cluster = cluster()
        .with(pool("default").budget("4"))
        .with(nodes(5))
        .with(node("both").not_ready().deleting())
        .with(node("down").not_ready().not_consolidatable())
        .with(marked("held", &command(Reason::Drifted, &[])));
    assert_eq!(leaving(&cluster, Reason::Empty).len(), 1);
}

#[test]
fn starting_and_terminating_nodes_are_not_counted() {
    let cluster = cluster()
        .with(pool("default"))
        .with(nodes(2))
        .with(node("starting").stage(Stage::Registered).not_ready())
        .with(node("ending").deleting().claim_condition("InstanceTerminating", "True", ago(1)));
    assert_eq!(
        Usage::of(&cluster.snapshot, "default", &BTreeSet::new()),
        Usage { nodes: 2, unavailable: 0, ailing: 0, failed: 0 }
    );
}

#[test]
fn a_permit_counts_once_before_and_after_its_record_shows() {
    let permitted = BTreeSet::from(["n0".into()]);
    let before = cluster().with(pool("default")).with(nodes(3));
    let after = before.clone().with(marked("n0", &command(Reason::Empty, &[])));
    for cluster in [before, after] {
        assert_eq!(
            Usage::of(&cluster.snapshot, "default", &permitted),
            Usage { nodes: 3, unavailable: 1, ailing: 0, failed: 0 }
        );
    }
}

#[test]
fn a_budget_binds_only_its_reasons_and_hours() {
    let closed = |budget| cluster().with(pool("default").budgets(json!([budget]))).with(node("a").drifted());
    let drift_only = closed(json!({ "nodes": "0", "reasons": ["Drifted"] }));
    assert!(leaving(&drift_only, Reason::Drifted).is_empty());
    assert_eq!(leaving(&drift_only, Reason::Empty), ["a"]);
    for (schedule, left) in [("0 9 * * *", 0), ("0 8 * * *", 1), ("61 * * * *", 0)] {
        let cluster = closed(json!({ "nodes": "0", "schedule": schedule, "duration": "4h" }));
        assert_eq!(leaving(&cluster, Reason::Empty).len(), left, "{schedule}");
    }
}

#[test]
fn each_pool_gives_the_lesser_of_its_offer_and_its_budget() {
    let others: Vec<_> = ["x", "y", "z"].map(|name| node(name).in_pool("other")).into();
    let cluster = cluster().with(pool("default").budget("1")).with(pool("other")).with(nodes(3)).with(others);
    let offered = [("default".into(), 3), ("other".into(), 2)].into();
    let round = with_inputs(&cluster, |inputs| propose(inputs, Reason::Empty, &offered));
    let pools: Vec<_> = round.proposals.iter().map(|proposal| proposal.candidates[0].pool.as_str()).collect();
    assert_eq!(pools, ["default", "other", "other"]);
}

#[test]
fn a_freed_place_goes_to_the_reason_that_waited_longest() {
    let mut turns = Turns::default();
    assert_eq!(turns.ask(Reason::Underutilized, |_| 0, ago(2)), 0);
    assert_eq!(turns.ask(Reason::Drifted, |_| 1, ago(1)), 0);
    assert_eq!(turns.ask(Reason::Underutilized, |_| 1, NOW), 1);
    turns.served(Reason::Underutilized);
    assert_eq!(turns.ask(Reason::Underutilized, |_| 1, NOW), 0, "now it is the roll's turn");
    assert_eq!(turns.ask(Reason::Drifted, |_| 1, NOW), 1);
}

#[test]
fn a_waiting_reason_holds_back_only_half_and_only_while_it_asks() {
    let mut turns = Turns::default();
    turns.ask(Reason::Underutilized, |_| 0, ago(10));
    assert_eq!(turns.ask(Reason::Drifted, |_| 6, ago(9)), 3);
    assert_eq!(turns.ask(Reason::Drifted, |_| 6, NOW), 6);
}

#[test]
fn failures_double_the_pause_and_a_success_ends_it() {
    let (mut backoff, lost) = (Backoff::default(), Cancel::ReplacementLost { claim: "new".into() });
    let (mut now, mut pauses) = (NOW, Vec::new());
    for _ in 0..9 {
        backoff.cancelled(&lost, now);
        backoff.cancelled(&lost, now);
        let pause = backoff.remaining(now).unwrap();
        pauses.push(pause.as_secs());
        now += pause;
    }
    assert_eq!(pauses, [5, 10, 20, 40, 80, 160, 320, 600, 600]);
    backoff.cancelled(&Cancel::Incomplete, now);
    assert_eq!(backoff.remaining(now), Some(SignedDuration::from_secs(30)));
    backoff.succeeded();
    assert_eq!(backoff.remaining(now), None);
}
