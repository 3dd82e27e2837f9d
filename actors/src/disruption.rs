//! Starts the actors that remove a pool's nodes of their own accord, and holds what they have in common.
//!
//! Drift and Consolidation each run a [`round`] when their pool changes: they ask Budget for room, the planner for
//! proposals, and Budget again for permits. [`Commands`] then sees each proposal through.

mod commands;
mod marks;
pub(crate) mod passes;
pub(crate) mod report;
pub(crate) mod round;
mod runner;
pub(crate) mod writes;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use actix::Addr;
use joiner_planner::disruption::Reason;
use joiner_planner::schedule::Inputs;
use smol_str::SmolStr;
use tokio::time::Instant;

use self::commands::Commands;
use crate::budget::Budget;
use crate::planning::Lane;
use crate::replica::lock;
use crate::{Replica, Tenure, consolidation, drift};

/// A search that finds nothing is paid for by a pause this many times as long as it took.
pub(crate) const IDLE_FACTOR: u32 = 5;
/// A search first plans the pods that wait, and is soon outdated as they are bound. So each hundred of them adds the
/// pause again, up to a limit.
const PODS_PER_PAUSE: usize = 100;
const MOST_PAUSES: u32 = 40;
/// The same, for one that no change has called for.
const REST_FACTOR: u32 = 1000;
const SHORTEST_REST: Duration = Duration::from_mins(5);
const LONGEST_REST: Duration = Duration::from_hours(1);
const LONGEST_QUEUE: Duration = Duration::from_mins(2);

pub(crate) fn start(replica: &Replica, tenure: &Tenure) {
    let budget = tenure.start(Budget::new(tenure));
    let commands = tenure.start(Commands::new(tenure, budget.clone()));
    let desk = Desk { pool: tenure.pool().clone(), budget, commands, resting: Arc::default() };
    lock(&replica.0.desks.open).insert(desk.pool.clone(), desk.clone());
    let (savings, upkeep): (Vec<_>, Vec<_>) = Reason::ALL.iter().partition(|reason| reason.saves());
    drift::start(tenure, &desk, &upkeep);
    consolidation::start(tenure, desk, &savings);
}

/// Where to turn to disrupt one pool's nodes.
#[derive(Clone)]
pub(crate) struct Desk {
    pool: SmolStr,
    budget: Addr<Budget>,
    commands: Addr<Commands>,
    resting: Arc<AtomicBool>,
}

/// The desks of the pools that this replica owns.
#[derive(Default)]
pub(crate) struct Desks {
    open: Mutex<BTreeMap<SmolStr, Desk>>,
    newly_resting: AtomicBool,
    /// When each reason's searches that found nothing have been paid for.
    paid_at: Mutex<BTreeMap<Reason, Instant>>,
}

impl Desks {
    /// Whether the pool is the one that does the work shared by all of them.
    pub fn is_first(&self, pool: &str) -> bool {
        let mut open = lock(&self.open);
        while open.first_key_value().is_some_and(|(_, desk)| !desk.budget.connected()) {
            open.pop_first();
        }
        open.keys().next().is_some_and(|first| first == pool)
    }

    /// A pool rests when it has found nothing to consolidate among its own nodes.
    pub fn set_resting(&self, desk: &Desk, resting: bool) {
        let rested = desk.resting.swap(resting, Ordering::SeqCst);
        self.newly_resting.fetch_or(resting && !rested, Ordering::SeqCst);
    }

    /// How long a search that found nothing must wait, whatever changes. The pools queue, so that together they spend
    /// no more on such searches than one pool would.
    pub fn pause_for(&self, reason: Reason, idle: Duration) -> Duration {
        let (mut paid_at, now) = (lock(&self.paid_at), Instant::now());
        let ahead = paid_at.get(&reason).map_or(Duration::ZERO, |time| *time - now).min(LONGEST_QUEUE);
        paid_at.insert(reason, now + ahead + idle);
        ahead + idle
    }

    /// How long it waits if nothing changes. Only what no watch announces can then give it another answer.
    pub fn rest_for(&self, cost: Duration) -> Duration {
        let pools = u32::try_from(lock(&self.open).len()).unwrap_or(u32::MAX);
        cost.saturating_mul(REST_FACTOR).saturating_mul(pools).clamp(SHORTEST_REST, LONGEST_REST)
    }

    /// Whether a pool has come to rest since this was last asked.
    pub fn any_newly_resting(&self) -> bool {
        self.newly_resting.swap(false, Ordering::SeqCst)
    }

    pub fn resting(&self) -> Vec<Desk> {
        let mut open = lock(&self.open);
        open.retain(|_, desk| desk.budget.connected());
        open.values().filter(|desk| desk.resting.load(Ordering::SeqCst)).cloned().collect()
    }
}

/// The pause that pays for a search for savings that took so long and found nothing.
pub(crate) fn idle_after(replica: &Replica, cost: Duration) -> Duration {
    let pauses = u32::try_from(1 + replica.snapshot().unbound_count() / PODS_PER_PAUSE).unwrap_or(u32::MAX);
    cost * IDLE_FACTOR * pauses.min(MOST_PAUSES)
}

/// Runs a decision off the arbiter, on the cluster as it is when its turn comes.
pub(crate) async fn decide<T: Send + 'static>(replica: &Replica, work: impl FnOnce(Inputs) -> T + Send + 'static) -> T {
    decide_in(Lane::Urgent, replica, work).await
}

/// As [`decide`], for a decision that no pending pod waits for.
pub(crate) async fn search<T: Send + 'static>(replica: &Replica, work: impl FnOnce(Inputs) -> T + Send + 'static) -> T {
    decide_in(Lane::Search, replica, work).await
}

async fn decide_in<T: Send + 'static>(
    lane: Lane,
    replica: &Replica,
    work: impl FnOnce(Inputs) -> T + Send + 'static,
) -> T {
    let view = replica.clone();
    let decision = move || work(view.settings().planner.inputs(&view.snapshot(), &view.catalog(), view.now()));
    replica.compute_in(lane, decision).await
}
