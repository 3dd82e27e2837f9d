//! What is made of the history's entries.

use joiner_planner::history::{Change, Entry, merged, saved};

use crate::fixtures::*;

fn entry(hours_ago: i64, change: Change, reason: &str, dollars: f64) -> Entry {
    let (at, hourly_cost, hourly_saving) = (ago(hours_ago * 3600), Some(dollars), Some(dollars));
    Entry { at, change, reason: reason.into(), hourly_cost, hourly_saving, ..Entry::default() }
}

#[test]
fn a_saving_counts_until_the_pool_buys_as_much_again() {
    let day = [
        entry(12, Change::Came, "provisioned", 9.0),
        entry(10, Change::Went, "empty", 3.0),
        entry(8, Change::Went, "drifted", 5.0),
        entry(6, Change::Came, "provisioned", 2.0),
    ];
    let saved = saved(&day, NOW);
    assert_eq!((saved.nodes, saved.total, saved.hourly), (1, 3.0 * 4.0 + 6.0, 1.0));
}

#[test]
fn two_writers_of_one_departure_make_one_entry_with_all_that_either_knew() {
    let before = cluster().with(pool("default")).with(node("n").deleting()).with(pod("web").on("n"));
    let of_owner = Entry::of(&before.snapshot, &before.catalog(), &before.claim("n")).unwrap();
    let of_reader = Entry::went(&cluster().snapshot, &before.claim("n"), "spot_interrupted", NOW).unwrap();
    for both in [[of_owner.clone(), of_reader.clone()], [of_reader, of_owner]] {
        let [one] = &merged(both)[..] else { panic!("they were not merged") };
        assert_eq!((one.reason.as_str(), one.pod_count(), one.hourly_cost.is_some()), ("spot_interrupted", 1, true));
    }
}
