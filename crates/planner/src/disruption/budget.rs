//! How many of a pool's nodes may be leaving at once, and whose turn it is when there is not room for all.

mod calendar;
pub mod hourly;
mod standing;
pub mod wave;
pub mod zones;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

pub use self::standing::{Closure, Standing, closed, standing};
use super::{COMMAND_TIMEOUT, Cancel, Reason, Strategy, replicas, together};
use crate::Snapshot;
use crate::model::{Claim, Halt, Pool, Probation};

/// A reason that stops asking loses its place in the queue after this long.
const PATIENCE: SignedDuration = SignedDuration::from_secs(5);
const FIRST_BACKOFF: SignedDuration = SignedDuration::from_secs(5);
/// Each failed replacement costs a launch, so a pool that keeps failing tries seldom.
const LONGEST_BACKOFF: SignedDuration = SignedDuration::from_mins(10);
/// For a command that was only overtaken by events.
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(30);

/// A pool's nodes, as its budgets count them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// What a percentage is taken of.
    pub nodes: usize,
    /// Those that are deleting for any cause, not Ready, rebooting, in a command, under a permit or on probation.
    pub unavailable: usize,
    /// Those of them that are only not Ready or on probation.
    pub ailing: usize,
    /// Those of them whose successors have failed.
    pub failed: usize,
}

impl Usage {
    /// `permitted` names the claims whose commands may not show in the snapshot yet.
    pub fn of(cluster: &Snapshot, pool: &str, permitted: &BTreeSet<SmolStr>) -> Self {
        let (mut usage, mut gangs) = (Self::default(), BTreeSet::new());
        for claim in cluster.claims_in(pool).filter(|claim| is_counted(claim)) {
            let Some(node) = cluster.node_of(claim) else { continue };
            let leaving = claim.is_deleting() || node.deletion.is_some() || claim.leaving_by().is_some();
            let is_taken = leaving || claim.is_rebooting() || permitted.contains(&claim.name);
            usage.nodes += 1;
            let shares_a_place = is_taken && together::gang_of(cluster, claim).is_some_and(|gang| !gangs.insert(gang));
            usage.unavailable += usize::from((is_taken || !node.is_ready()) && !shares_a_place);
            usage.ailing += usize::from(!is_taken && !node.is_ready());
        }
        // Without a replacement to wait for, a roll would otherwise go on while the new nodes have yet to start.
        let Some(pool) = cluster.pools.get(pool) else { return usage };
        let missing = replicas::owed(pool).saturating_sub(usage.nodes);
        let (gone, failed) = on_probation(cluster, pool)
            .fold((0usize, 0), |(all, failed), it| (all + 1, failed + usize::from(it.has_failed())));
        let ailing = usage.ailing + gone.saturating_sub(missing);
        Self { nodes: usage.nodes + missing, unavailable: usage.unavailable + missing.max(gone), ailing, failed }
    }

    /// Of so many nodes, none of which is unavailable.
    pub fn idle(nodes: usize) -> Self {
        Self { nodes, ..Self::default() }
    }

    /// The places that are taken. A failure may last, and an empty node's going cannot make it worse. Nodes that are
    /// down must not hold up their own repair.
    pub fn taken(self, reason: Reason) -> usize {
        match reason.strategy() {
            _ if reason.repairs() => self.unavailable - self.ailing,
            Strategy::Delete => self.unavailable - self.failed,
            Strategy::Replace | Strategy::Repack => self.unavailable,
        }
    }

    /// How many nodes may be unavailable at once. A budget that cannot be read allows none.
    pub fn limit(self, cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> usize {
        let is_shut = calendar::freeze(pool, now).is_some() || pool.tuning.budget_nodes_per_hour == Some(0);
        if is_shut || stop(cluster, pool, reason, now).is_some() {
            return 0;
        }
        pool.object
            .spec
            .disruption
            .allowed_in(&pool.tuning.time_zone(), reason.method().budget, self.nodes, now)
            .unwrap_or(0)
    }

    /// How many more nodes may be unavailable.
    pub fn room(self, cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> usize {
        self.limit(cluster, pool, reason, now).min(self.nodes).saturating_sub(self.taken(reason))
    }
}

fn is_counted(claim: &Claim) -> bool {
    claim.is_initialized() && !claim.is_vacated()
}

/// The probations whose nodes no longer count themselves. Bad nodes take their places over.
fn on_probation<'a>(cluster: &'a Snapshot, pool: &'a Pool) -> impl Iterator<Item = &'a Probation> {
    let has_left = |name: &SmolStr| cluster.claims().get(name).is_none_or(|claim| claim.is_vacated());
    let open = pool.roll.probations.iter().filter(|(_, probation)| probation.holds_place() && pool.roll.bad.is_empty());
    open.filter(move |(name, _)| has_left(name)).map(|(_, probation)| probation)
}

/// What stops the pool whatever its budgets say.
pub fn stop(cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> Option<Closure> {
    let halt = || halt(cluster, pool).filter(|_| reason.heeds_the_health_gate()).cloned().map(Closure::Halted);
    cluster.pauses.of(&pool.name, now).cloned().map(Closure::Paused).or_else(halt)
}

/// Its own, or that of a pool that shares an edit with it.
pub fn halt<'a>(cluster: &'a Snapshot, pool: &'a Pool) -> Option<&'a Halt> {
    let mut rolls = cluster.pools.values().map(|other| &other.roll);
    pool.roll
        .halt
        .as_ref()
        .or_else(|| rolls.find_map(|it| it.halt.as_ref().filter(|_| it.shares_an_edit_with(&pool.roll))))
}

/// The room in a pool's budgets, going by the cluster alone.
pub fn room(cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> usize {
    let permitted = BTreeSet::new();
    Usage::of(cluster, &pool.name, &permitted)
        .room(cluster, pool, reason, now)
        .min(left_this_hour(cluster, pool, &permitted, now))
}

/// How many more nodes the pool's limit per hour lets go, whatever the reason.
pub fn left_this_hour(cluster: &Snapshot, pool: &Pool, permitted: &BTreeSet<SmolStr>, now: Timestamp) -> usize {
    let left = |most: usize| most.saturating_sub(hourly::used(cluster, pool, permitted, now));
    pool.tuning.budget_nodes_per_hour.map_or(usize::MAX, left)
}

/// Whether `claims` of the pool may start to leave, beside those that are `permitted` already.
pub fn admits(
    cluster: &Snapshot,
    pool: &Pool,
    reason: Reason,
    permitted: &BTreeSet<SmolStr>,
    claims: &BTreeSet<SmolStr>,
    now: Timestamp,
) -> bool {
    claims.is_disjoint(permitted)
        && together::places(cluster, claims)
            <= Usage::of(cluster, &pool.name, permitted).room(cluster, pool, reason, now)
        && claims.len() <= left_this_hour(cluster, pool, permitted, now)
        && zones::allow(cluster, pool, &(permitted | claims))
}

/// Whether what the pool allows can change with nothing but the clock.
pub fn follows_the_clock(pool: &Pool) -> bool {
    !pool.tuning.budget_freeze.is_empty() || pool.object.spec.disruption.budgets.iter().any(|b| b.schedule.is_some())
}

/// The reasons that found no room, longest waiting first. Without it, a roll would take back each place it frees.
/// Repair goes to the front.
#[derive(Debug, Clone, Default)]
pub struct Turns {
    waiting: Vec<(Reason, Timestamp)>,
}

impl Turns {
    /// The room left to `reason` once those ahead of it have had their share. If that is none, it joins the queue.
    pub fn ask(&mut self, reason: Reason, room: impl Fn(Reason) -> usize, now: Timestamp) -> usize {
        self.waiting.retain(|(_, asked)| now.duration_since(*asked) < PATIENCE);
        let ahead = self.waiting.iter().take_while(|(other, _)| *other != reason && !reason.repairs());
        let held: usize = ahead.map(|(other, _)| room(*other).div_ceil(2)).sum();
        let share = room(reason).saturating_sub(held);
        match self.waiting.iter_mut().find(|(other, _)| *other == reason) {
            Some((_, asked)) => *asked = now,
            None if share == 0 && reason.repairs() => self.waiting.insert(0, (reason, now)),
            None if share == 0 => self.waiting.push((reason, now)),
            None => {}
        }
        share
    }

    /// The reason has had its turn, whether or not it found a use for it.
    pub fn served(&mut self, reason: Reason) {
        self.waiting.retain(|(other, _)| *other != reason);
    }
}

/// Keeps a pool whose replacements fail from tainting its nodes over and over.
#[derive(Debug, Clone, Copy, Default)]
pub struct Backoff {
    pause: SignedDuration,
    until: Timestamp,
}

impl Backoff {
    /// Commands that are cancelled together count once.
    pub fn cancelled(&mut self, cancel: &Cancel, now: Timestamp) {
        // The wave says itself when to try again.
        if self.remaining(now).is_none() && *cancel != Cancel::WaveFull {
            let is_recent = now.duration_since(self.until) < COMMAND_TIMEOUT * 2;
            let longest = if cancel.is_failure() { LONGEST_BACKOFF } else { LONGEST_RETRY };
            self.pause = if is_recent { (self.pause * 2).clamp(FIRST_BACKOFF, longest) } else { FIRST_BACKOFF };
            self.until = now + self.pause;
        }
    }

    pub fn succeeded(&mut self) {
        *self = Self::default();
    }

    pub fn remaining(&self, now: Timestamp) -> Option<SignedDuration> {
        Some(self.until.duration_since(now)).filter(SignedDuration::is_positive)
    }
}
