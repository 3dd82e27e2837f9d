//! When each node's replacement must begin, so that all of a pool's are done before `expireAfter` deletes them.
//!
//! The nodes queue for the places in the budget, latest deadline last. Counting back from there, a node with no
//! siblings starts one replacement ahead of its deadline, and nodes that were bought together start one after another.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use joiner_api::node_pool::DisruptionReason;
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Claim, Pool};

/// Ample for a launch, a drain and a termination, which take about five minutes together.
const AMPLE: SignedDuration = SignedDuration::from_mins(15);
/// What even the quickest replacement takes besides its launch and its drain: the checks, and the termination.
const OVERHEAD: SignedDuration = SignedDuration::from_secs(5);
const HOUR: SignedDuration = SignedDuration::from_hours(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// By claim.
#[derive(Debug, Default)]
pub struct Timetable(BTreeMap<SmolStr, Timestamp>);

struct Life<'a> {
    claim: &'a Claim,
    length: SignedDuration,
    /// When it should be gone.
    end: Timestamp,
}

/// One guess at how a roll will go.
struct Pace {
    at_once: usize,
    each: SignedDuration,
    /// The most of a lifetime that is given up for this guess.
    share: f64,
}

impl Timetable {
    pub fn of(cluster: &Snapshot, pool: &Pool) -> Self {
        let claims = || cluster.claims_in(&pool.name).filter(|claim| claim.is_initialized() && !claim.is_deleting());
        let mut lives: Vec<_> = claims().filter_map(|claim| Life::of(claim, pool)).collect();
        lives.sort_by_key(|life| Reverse(life.end));
        let Some(shortest) = lives.iter().map(|life| life.length).min() else { return Self::default() };

        let at_once = places(pool, claims().count());
        let hourly = pool.tuning.budget_nodes_per_hour.filter(|most| *most > 0);
        let rationed = hourly.map_or(SignedDuration::ZERO, |most| HOUR.mul_f64(at_once as f64 / most as f64));
        // A drain ends when its pods have started elsewhere, which is taken to be as slow as a launch.
        let quickest = (usual_start(&lives) * 2 + OVERHEAD).max(rationed);
        let ample = AMPLE.min(shortest / 5).max(quickest);
        let paces = [
            // A PodDisruptionBudget may let only one node drain at a time.
            Pace { at_once: 1, each: ample, share: 0.1 },
            Pace { at_once, each: ample, share: 0.5 },
            Pace { at_once, each: quickest, share: 2.0 / 3.0 },
        ];
        let mut table = BTreeMap::new();
        for pace in paces {
            let mut starts: Vec<Timestamp> = Vec::new();
            for (index, life) in lives.iter().enumerate() {
                let successor = index.checked_sub(pace.at_once).map(|next| starts[next]);
                let start = before(successor.map_or(life.end, |next| next.min(life.end)), pace.each);
                starts.push(start);
                let start = start.max(life.with_share_left(pace.share));
                table.entry(life.claim.name.clone()).and_modify(|it| *it = start.min(*it)).or_insert(start);
            }
        }
        Self(table)
    }

    pub fn start_of(&self, claim: &Claim) -> Option<Timestamp> {
        self.0.get(&claim.name).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, Timestamp)> {
        self.0.iter().map(|(name, start)| (name, *start))
    }
}

impl<'a> Life<'a> {
    fn of(claim: &'a Claim, pool: &Pool) -> Option<Self> {
        let deadline = claim.object.spec.expire_after.after(claim.created())?;
        let length = deadline.duration_since(claim.created());
        Some(Self { claim, length, end: before_closures(pool, deadline, before(deadline, length / 2)) })
    }

    fn with_share_left(&self, share: f64) -> Timestamp {
        self.claim.created().checked_add(self.length.mul_f64(1.0 - share)).unwrap_or(Timestamp::MAX)
    }
}

/// The fewest nodes that a budget lets drift at once, of those that let any.
fn places(pool: &Pool, nodes: usize) -> usize {
    let budgets = pool.object.spec.disruption.budgets.iter().filter(|budget| budget.covers(DisruptionReason::Drifted));
    let open = budgets.filter_map(|budget| budget.allowed(nodes).ok()).filter(|allowed| *allowed > 0);
    open.fold(nodes, usize::min).max(1)
}

/// Leaves time for the freeze dates that the deadline falls in, and for every scheduled closure to come before that.
fn before_closures(pool: &Pool, deadline: Timestamp, earliest: Timestamp) -> Timestamp {
    let is_frozen = |time: Timestamp| {
        pool.tuning.budget_freeze.iter().any(|freeze| freeze.covers(pool.tuning.time_zone().to_datetime(time).date()))
    };
    let mut end = deadline;
    while end > earliest && is_frozen(end) {
        end = before(end, DAY);
    }
    let budgets = pool.object.spec.disruption.budgets.iter();
    let closing = budgets.filter(|budget| budget.covers(DisruptionReason::Drifted) && budget.allowed(1) == Ok(0));
    let windows = closing.filter_map(|budget| SignedDuration::try_from(budget.duration.as_ref()?.duration()?).ok());
    windows.fold(end, before).max(earliest)
}

/// The median time from a claim's creation until its node was initialized.
fn usual_start(lives: &[Life]) -> SignedDuration {
    let took = |life: &Life| Some(life.claim.true_since(conditions::INITIALIZED)?.duration_since(life.claim.created()));
    let mut times: Vec<_> = lives.iter().filter_map(took).collect();
    times.sort();
    times.get(times.len() / 2).map_or(SignedDuration::ZERO, |&time| time.clamp(SignedDuration::ZERO, HOUR))
}

fn before(time: Timestamp, span: SignedDuration) -> Timestamp {
    time.checked_sub(span).unwrap_or(Timestamp::MIN)
}
