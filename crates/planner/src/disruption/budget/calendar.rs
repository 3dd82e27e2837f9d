//! When a pool's schedules and freeze dates let it disrupt nodes, on the wall clock of its time zone.

use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use joiner_api::tuning::Freeze;

use super::Closure;
use crate::disruption::Reason;
use crate::model::Pool;

pub(super) fn freeze(pool: &Pool, now: Timestamp) -> Option<Freeze> {
    let today = || pool.tuning.time_zone().to_datetime(now).date();
    pool.tuning.budget_freeze.iter().copied().find(|freeze| freeze.covers(today()))
}

/// What allows no disruption at all at this time, each with when to look again. `None` is after an edit.
pub(super) fn closures(pool: &Pool, reason: Reason, now: Timestamp) -> Vec<(Closure, Option<Timestamp>)> {
    let (zone, mut found) = (pool.tuning.time_zone(), Vec::new());
    if let Some(dates) = freeze(pool, now) {
        let clock = zone.to_datetime(now).time();
        let left = SignedDuration::from_hours(24) - clock.duration_since(jiff::civil::Time::midnight());
        found.push((Closure::Frozen { dates }, after(&zone, now, left.unsigned_abs())));
    }
    for budget in &pool.object.spec.disruption.budgets {
        match (budget.allowed(1), budget.time_left(now, &zone)) {
            (Err(bad), _) | (_, Err(bad)) => found.push((Closure::Unreadable(bad), None)),
            (Ok(0), Ok(Some(left))) if budget.covers(reason.method().budget) => {
                let time_zone = pool.tuning.budget_time_zone.as_ref().and_then(TimeZone::iana_name).map(Into::into);
                let whole_second = Timestamp::from_second(now.as_second()).unwrap_or(now);
                let closure = Closure::Zero { schedule: budget.schedule.clone(), time_zone };
                found.push((closure, after(&zone, whole_second, left)));
            }
            _ => {}
        }
    }
    found
}

/// When the wall clock has moved on this far, or jumps before that.
fn after(zone: &TimeZone, now: Timestamp, left: Duration) -> Option<Timestamp> {
    let end = now.checked_add(left).ok()?;
    Some(zone.following(now).next().map_or(end, |jump| jump.timestamp().min(end)))
}
