//! Budgets in a time zone, freezes, nodes per hour and zones at once. `NOW` is noon UTC on Wednesday 15 January 2025.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::annotations;
use joiner_planner::disruption::budget::hourly::{Booking, book};
use joiner_planner::disruption::budget::{Closure, Standing, admits, standing};
use joiner_planner::disruption::{Cancel, Step, next_step, verify};
use joiner_planner::relocate::Proposal;

use super::*;

fn standing_at(pool: PoolBuilder, now: Timestamp) -> Standing {
    let cluster = cluster().with(pool).with(nodes(3));
    standing(&cluster.snapshot, &cluster.snapshot.pools["default"], Reason::Empty, now)
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn closed(schedule: &str, duration: &str) -> serde_json::Value {
    json!({ "nodes": "0", "schedule": schedule, "duration": duration })
}

#[test]
fn office_hours_are_those_of_the_pools_time_zone() {
    let office = |zone| tuned(&[("budget-time-zone", zone)]).budgets(json!([closed("0 9 * * *", "8h")]));
    let left = |zone| leaving(&cluster().with(office(zone)).with(node("a")), Reason::Empty).len();
    assert_eq!(["Europe/Berlin", "America/New_York", "Nowhere/Land"].map(left), [0, 1, 0]);
    let berlin = standing_at(office("Europe/Berlin"), NOW);
    assert_eq!(berlin.opens, Some(time("2025-01-15T16:00Z")));
    assert!(berlin.to_string().contains("Europe/Berlin (joiner.sh/budget-time-zone)"), "{berlin}");
}

#[test]
fn a_window_that_ends_in_a_skipped_or_repeated_hour_opens_when_the_clock_passes_its_end() {
    let night = || tuned(&[("budget-time-zone", "Europe/Berlin")]).budgets(json!([closed("0 22 * * *", "4h30m")]));
    let opens = |now| standing_at(night(), time(now)).opens.unwrap();
    assert_eq!(opens("2026-03-28T22:00Z"), time("2026-03-29T01:00Z"));
    assert_eq!(opens("2026-10-24T22:00Z"), time("2026-10-25T00:30Z"));
    assert_eq!(opens("2026-10-25T01:10Z"), time("2026-10-25T01:30Z"));
}

#[test]
fn a_freeze_covers_whole_local_days_and_opens_after_the_window_that_follows() {
    let frozen = |zone| tuned(&[("budget-freeze", "2025-01-16..2025-01-17"), ("budget-time-zone", zone)]);
    assert_eq!(standing_at(frozen("UTC"), NOW).room, 3);
    let auckland = standing_at(frozen("Pacific/Auckland").budgets(json!([closed("0 0 * * sat", "48h")])), NOW);
    assert_eq!((auckland.room, auckland.opens), (0, Some(time("2025-01-19T11:00Z"))));
    assert!(auckland.to_string().starts_with("joiner.sh/budget-freeze covers 2025-01-16..2025-01-17"), "{auckland}");
    assert_eq!(standing_at(tuned(&[("budget-freeze", "01-01..12-31")]), NOW).opens, None);
}

#[test]
fn a_freeze_undoes_a_command_that_has_not_deleted_its_node() {
    let command = command(Reason::Empty, &[]);
    let cluster = cluster().with(tuned(&[("budget-freeze", "01-15")])).with(marked("a", &command));
    let closed = Cancel::BudgetClosed { pool: "default".into() };
    assert_eq!(next_step(&cluster.snapshot, &command, NOW), Step::Cancel(closed));
}

fn three_an_hour(record: &str) -> PoolBuilder {
    let record = json!({ "metadata": { "annotations": { annotations::RECENT_DISRUPTIONS: record } } });
    tuned(&[("budget-nodes-per-hour", "3")]).patch(record)
}

#[test]
fn the_hour_counts_nodes_that_are_gone_and_those_on_their_way_each_once() {
    let record = json!({ "long-gone": ago(3600), "gone": ago(3599), "booked": NOW }).to_string();
    let cluster = cluster().with(three_an_hour(&record)).with(nodes(5));
    let cluster = cluster.with(marked("booked", &command(Reason::Empty, &[]))).with(node("by-hand").deleting());
    assert_eq!(leaving(&cluster, Reason::Empty).len(), 1);
    let cluster = cluster.with(marked("held", &command(Reason::Drifted, &[])));
    assert_eq!(leaving(&cluster, Reason::Empty).len(), 0);
}

#[test]
fn a_full_hour_opens_when_enough_of_its_nodes_are_an_hour_gone() {
    let record = json!({ "a": ago(3000), "b": ago(2400), "c": ago(60), "d": ago(1) }).to_string();
    let standing = standing_at(three_an_hour(&record), NOW);
    assert_eq!((standing.closures, standing.opens), (vec![Closure::HourUsed { most: 3 }], Some(ago(-1200))));
    assert_eq!(standing_at(three_an_hour("not JSON"), NOW).room, 3);
}

#[test]
fn a_deletion_needs_a_fresh_booking_and_a_full_hour_refuses_one() {
    let claims = ["a".into(), "b".into()];
    assert_eq!(book(&pool("default").build(), &claims, NOW), Booking::Made);
    let Booking::Needed(record) = book(&three_an_hour("{}").build(), &claims, NOW) else { panic!("no booking") };
    let pool = three_an_hour(&record).build();
    assert_eq!(book(&pool, &claims, NOW), Booking::Made);
    assert!(matches!(book(&pool, &claims, ago(-30)), Booking::Needed(_)), "a successor books again, and counts once");
    let others = ["c".into(), "d".into()];
    assert_eq!(book(&pool, &others, NOW + SignedDuration::from_hours(1)), Booking::Refused);
    assert!(matches!(book(&pool, &others, NOW + SignedDuration::from_mins(61)), Booking::Needed(_)));
}

fn zoned(at_once: &str) -> Cluster {
    let nodes =
        ["a1", "a2", "a3", "b1", "b2", "c1", "c2", "c3", "c4"].map(|name| node(name).zone(&name[..1]).drifted());
    cluster().with(tuned(&[("budget-zones-at-once", at_once)])).with(Vec::from(nodes))
}

#[test]
fn a_roll_takes_the_zones_with_the_least_left_to_do() {
    assert_eq!(leaving(&zoned("1"), Reason::Drifted), ["b1", "b2"]);
    assert_eq!(leaving(&zoned("2"), Reason::Empty), ["a1", "a2", "a3", "b1", "b2"]);
}

#[test]
fn a_zone_that_has_drifted_again_waits_for_the_others() {
    let again = node("b1").zone("b").claim_condition("Drifted", "True", ago(1));
    assert_eq!(leaving(&zoned("1").with(again), Reason::Drifted), ["a1", "a2", "a3"]);
}

#[test]
fn other_zones_wait_until_the_busy_one_has_drained() {
    let draining = marked("c1", &command(Reason::Empty, &[])).zone("c").deleting();
    let cluster = zoned("1").with(draining.clone());
    assert_eq!(leaving(&cluster, Reason::Drifted), ["c2", "c3", "c4"]);
    assert_eq!(blocker(&cluster, "a1", Reason::Drifted), Some(Blocker::OtherZone { zones: "c".into() }));
    let drained = cluster.with(draining.claim_condition("InstanceTerminating", "True", ago(1)));
    assert_eq!(leaving(&drained, Reason::Drifted), ["b1", "b2"]);
}

#[test]
fn a_zone_whose_pods_cannot_move_holds_up_no_other() {
    let stuck = |name: &str| pod(name).select("no-such", "label").on(name);
    assert_eq!(leaving(&zoned("1").with(vec![stuck("b1"), stuck("b2")]), Reason::Drifted), ["a1", "a2", "a3"]);
}

#[test]
fn a_second_zone_gets_no_permit_and_cannot_commit() {
    let cluster = zoned("1");
    let (pool, permitted) = (&cluster.snapshot.pools["default"], BTreeSet::from(["a1".into()]));
    let admitted = |name: &str| admits(&cluster.snapshot, pool, Reason::Empty, &permitted, &[name.into()].into(), NOW);
    assert_eq!(["a2", "b1"].map(admitted), [true, false]);

    let second = Command { id: "6".into(), phase: Phase::Tentative, ..command(Reason::Empty, &[]) };
    let raced = cluster.clone().with(marked("a1", &command(Reason::Empty, &[]))).with(marked("b1", &second).zone("b"));
    let verdict = with_inputs(&raced, |inputs| verify(inputs, &second, &Proposal::default()));
    assert_eq!(verdict, Err(Cancel::BudgetClosed { pool: "default".into() }));
}
