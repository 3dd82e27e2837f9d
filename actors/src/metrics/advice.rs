//! Warnings about a pool that is valid, yet cannot be what was meant.

use std::time::Duration;

use itertools::Itertools;
use joiner_api::{Requirements, labels};
use joiner_cluster::{Event, Object};
use joiner_planner::model::{Pool, UNWARNED_SPOT};

const EVERY: Duration = Duration::from_mins(30);

pub(crate) fn of(pool: &Pool, has_queue: bool) -> Vec<Event> {
    let unwarned =
        || Event::warning(pool.target(), "NoInterruptionQueue", format!("The pool {UNWARNED_SPOT}")).every(EVERY);
    contradictions(pool).into_iter().chain((!has_queue && pool.allows_spot()).then(unwarned)).collect()
}

/// Requirements that repeat a key all hold at once, where a user often expects any one to do.
fn contradictions(pool: &Pool) -> Vec<Event> {
    let specs = &pool.object.spec.template.spec.requirements;
    let together = Requirements::from_specs(specs);
    let repeated = specs.iter().map(|spec| labels::normalize(&spec.key)).duplicates();
    let warn = |key: &str| {
        let message = format!("The requirements on {key} must all hold, and no value meets them all");
        Event::warning(pool.target(), "DuplicateRequirement", message).keyed(key).every(EVERY)
    };
    repeated.filter(|key| together.get(key).is_some_and(|it| !it.is_satisfiable())).map(warn).collect()
}
