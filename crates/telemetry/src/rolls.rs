//! How far each pool's roll has got, and what stops it.

use joiner_planner::disruption::Reason;
use joiner_planner::disruption::budget::{self, Closure, wave};

use crate::Scope;
use crate::page::{self, Page};

pub(crate) fn render(scope: &Scope, page: &mut Page) {
    let Scope { cluster, now, .. } = scope;
    for pool in scope.pools.keys().filter_map(|name| cluster.pools.get(name)) {
        let (of_pool, roll) = (page::labels([("nodepool", pool.name.as_str())]), &pool.roll);
        page.add("joiner_nodepool_paused", &of_pool, cluster.pauses.of(&pool.name, *now).is_some().into());
        page.add("joiner_roll_halted", &of_pool, budget::halt(cluster, pool).is_some().into());
        for (state, nodes) in [("done", roll.done), ("left", roll.left)] {
            page.add("joiner_roll_nodes", &(of_pool.clone() + &page::labels([("state", state)])), nodes as f64);
        }
        // A roll that waits for its schedule or its turn is not stuck. A canary that is closed for good holds others up.
        let excuses = |(closure, _): &(Closure, _)| {
            pool.tuning.roll_order.is_none() || !matches!(closure, Closure::Zero { schedule: None, .. })
        };
        let may_move = || {
            !budget::closed(cluster, pool, Reason::Drifted, *now).iter().any(excuses)
                && (!roll.probations.is_empty() || wave::room(cluster, pool, Reason::Drifted, *now).is_ok())
        };
        let idle = if roll.left > 0 && may_move() { scope.age(roll.moved) } else { 0.0 };
        page.add("joiner_roll_idle_seconds", &of_pool, idle);
    }
}
