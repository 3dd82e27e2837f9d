use jiff::Timestamp;
use joiner_api::node_pool::DisruptionReason::{Drifted, Empty};
use joiner_api::node_pool::{BadBudget, Budget, Disruption};
use joiner_api::tuning::parse_time_zone;

use crate::yaml;

/// A time on Monday, 1 June 2026.
fn monday(time: &str) -> Timestamp {
    format!("2026-06-01T{time}Z").parse().unwrap()
}

fn scheduled(schedule: &str, duration: &str) -> Budget {
    yaml(&format!("{{nodes: '0', schedule: '{schedule}', duration: {duration}}}"))
}

#[test]
fn default_budget_is_a_tenth_rounded_up() {
    let allowed = |nodes| Disruption::default().allowed(Empty, nodes, monday("12:00:00")).unwrap();
    assert_eq!([0, 1, 10, 11].map(allowed), [0, 1, 1, 2]);
}

#[test]
fn smallest_budget_for_the_reason_applies() {
    let disruption: Disruption = yaml("budgets: [{nodes: '5'}, {nodes: '2', reasons: [Drifted]}]");
    assert_eq!(disruption.allowed(Drifted, 100, monday("12:00:00")), Ok(2));
    assert_eq!(disruption.allowed(Empty, 100, monday("12:00:00")), Ok(5));
}

#[test]
fn empty_list_of_budgets_sets_no_limit() {
    assert_eq!(yaml::<Disruption>("budgets: []").allowed(Empty, 3, monday("12:00:00")), Ok(usize::MAX));
}

#[test]
fn window_includes_its_start_but_not_its_end() {
    let office_hours = scheduled("0 9 * * mon-fri", "8h");
    let active = ["08:59:59.9", "09:00:00", "16:59:59.9", "17:00:00"].map(|time| office_hours.is_active(monday(time)));
    assert_eq!(active, [Ok(false), Ok(true), Ok(true), Ok(false)]);
}

#[test]
fn schedules_mean_what_they_mean_to_karpenter() {
    let table = [
        ("@midnight", "1h", true),
        ("@hourly", "10m", false),
        ("@monthly", "1h", true),
        ("@weekly", "24h", false),
        ("@weekly", "25h", true),
        ("@annually", "1h", false),
        ("0/15 * * * *", "1m", true),
        ("0 0 ? * 1", "1h", true),
        ("0 0 15 * mon", "1h", true),
        ("0 0 30 2 *", "1h", false),
    ];
    for (schedule, duration, active) in table {
        assert_eq!(scheduled(schedule, duration).is_active(monday("00:30:00")), Ok(active), "{schedule}");
    }
}

#[test]
fn bad_schedule_is_an_error_for_every_reason() {
    let bad = Budget { reasons: vec![Drifted], ..scheduled("61 * * * *", "1h") };
    let disruption = Disruption { budgets: vec![bad], ..Disruption::default() };
    assert!(matches!(disruption.allowed(Empty, 10, monday("12:00:00")), Err(BadBudget::Schedule { .. })));
}

/// Whether the budget is active in Berlin at each of these times in UTC.
fn in_berlin<const N: usize>(budget: Budget, times: [&str; N]) -> [bool; N] {
    let berlin = parse_time_zone("Europe/Berlin").unwrap();
    times.map(|time| budget.time_left(format!("2026-{time}Z").parse().unwrap(), &berlin).unwrap().is_some())
}

#[test]
fn a_window_follows_the_wall_clock_in_summer_and_winter() {
    let times = ["01-05T07:59", "01-05T08:00", "06-01T06:59", "06-01T07:00", "06-01T15:00"];
    assert_eq!(in_berlin(scheduled("0 9 * * mon-fri", "8h"), times), [false, true, false, true, false]);
}

#[test]
fn a_window_that_starts_in_the_skipped_hour_keeps_the_rest() {
    let times = ["03-29T00:59", "03-29T01:00", "03-29T02:29", "03-29T02:30"];
    assert_eq!(in_berlin(scheduled("30 2 * * *", "2h"), times), [false, true, true, false]);
}

#[test]
fn a_window_in_the_repeated_hour_comes_twice() {
    let times = ["10-25T00:10", "10-25T00:40", "10-25T01:10", "10-25T01:40"];
    assert_eq!(in_berlin(scheduled("0 2 * * *", "30m"), times), [true, false, true, false]);
}

#[test]
fn a_day_long_window_covers_a_day_of_25_hours() {
    let times = ["10-24T21:59", "10-24T22:00", "10-25T22:59", "10-25T23:00"];
    assert_eq!(in_berlin(scheduled("0 0 * * sun", "24h"), times), [false, true, true, false]);
}
