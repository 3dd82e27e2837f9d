//! The cluster's cap on drift, and the order in which pools roll.
//!
//! Each small pool's budget rounds up to a node, so one edit could take most of a cluster at once. Replicas share the cap
//! through the claims alone. A command first writes its record, and looks again once the watch has passed it. Of two that
//! do so at once, at least one sees the other. The younger then gives way, and the older goes when it has.
//!
//! A command that is stuck gives its place up. So that those which come free together do not drain together, the same
//! turn is taken once more before each drain.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;

use super::{Closure, Usage, is_counted, on_probation};
use crate::Snapshot;
use crate::disruption::{Reason, has_turn, replicas};
use crate::model::{Claim, Command, Phase, Pool, Roll, Stuck};

/// Pools hear of one edit within this time of each other, and a GitOps tool takes no longer to apply theirs.
const NOTICING: SignedDuration = SignedDuration::from_secs(15);
/// A roll that has had no node under way for this long is held by something that may last.
const STALLED: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Go,
    /// For younger commands to give way.
    Wait,
    GiveWay,
}

/// How many of the pool's nodes the cluster lets start to leave.
pub fn room(cluster: &Snapshot, pool: &Pool, reason: Reason, now: Timestamp) -> Result<usize, Closure> {
    if !reason.rolls() {
        return Ok(usize::MAX);
    }
    if let Some(canary) = canary(cluster, pool, now) {
        return Err(Closure::Canary { pool: canary.name.clone() });
    }
    let (size, taken) = (size(cluster, now), places(cluster).count() + probations(cluster));
    size.checked_sub(taken).filter(|room| *room > 0).ok_or(Closure::WaveFull { size })
}

/// The pool that has to roll before this one does.
pub(in crate::disruption) fn canary<'a>(cluster: &'a Snapshot, pool: &Pool, now: Timestamp) -> Option<&'a Pool> {
    cluster.pools.values().map(AsRef::as_ref).find(|other| goes_before(cluster, other, pool, now))
}

/// Whether a command whose records the watch has passed may taint its nodes.
pub fn turn_to_start(cluster: &Snapshot, command: &Command, now: Timestamp) -> Turn {
    turn(cluster, command, now, |claim, other| {
        let is_tainted = cluster.node_of(claim).is_some_and(|node| node.is_tainted_disrupted());
        Some(other.phase == Phase::Committed || is_tainted || other.id < command.id)
    })
}

/// Whether a command may drain, once the watch has passed its note that it drains next.
pub(in crate::disruption) fn turn_to_drain(cluster: &Snapshot, command: &Command, now: Timestamp) -> Turn {
    turn(cluster, command, now, |claim, other| {
        (claim.is_deleting() || has_turn(claim)).then(|| claim.is_deleting() || other.id < command.id)
    })
}

/// `rank` says of another command's claim whether it contends at all, and if so, whether it is ahead.
fn turn(
    cluster: &Snapshot,
    command: &Command,
    now: Timestamp,
    rank: impl Fn(&Claim, &Command) -> Option<bool>,
) -> Turn {
    if !command.reason.rolls() {
        return Turn::Go;
    }
    let (mut ahead, mut behind) = (probations(cluster), 0);
    for (claim, other) in places(cluster).filter(|(_, other)| other.id != command.id) {
        rank(claim, other).into_iter().for_each(|is_ahead| *if is_ahead { &mut ahead } else { &mut behind } += 1);
    }
    match size(cluster, now).saturating_sub(command.candidates) {
        others if ahead > others => Turn::GiveWay,
        others if ahead + behind > others => Turn::Wait,
        _ => Turn::Go,
    }
}

/// Never less than the budget of a pool that is rolling, so that a pool on its own is not slowed.
pub fn size(cluster: &Snapshot, now: Timestamp) -> usize {
    let (mut nodes, mut pools) = (0, BTreeMap::<_, (usize, bool)>::new());
    for claim in cluster.claims().values().filter(|claim| is_counted(claim)) {
        let (count, is_rolling) = pools.entry(&claim.pool).or_default();
        (*count, *is_rolling) = (*count + 1, *is_rolling || claim.is(conditions::DRIFTED));
        // A node and its replacement count as one.
        nodes += usize::from(claim.command.is_none() || claim.leaving_by().is_some());
    }
    let budgets = pools.into_iter().filter(|(_, (_, is_rolling))| *is_rolling).filter_map(|(name, (count, _))| {
        let pool = cluster.pools.get(name)?;
        let count = count.max(replicas::owed(pool));
        Some(Usage::idle(count).limit(cluster, pool, Reason::Drifted, now).min(count))
    });
    budgets.fold(cluster.wave_size.of(nodes).max(1), usize::max)
}

/// The claims that hold a place, each with its command. Those of a deleted pool hold none, as nobody would say when they
/// are stuck.
fn places(cluster: &Snapshot) -> impl Iterator<Item = (&Claim, &Command)> {
    cluster.claims().values().filter_map(|claim| {
        let command = claim.leaving_by().filter(|command| command.reason.rolls() && is_counted(claim))?;
        let probation = cluster.pools.get(&claim.pool)?.roll.probations.get(&claim.name);
        let is_stuck = match probation.and_then(|probation| probation.stuck.as_ref()) {
            Some(Stuck::Waiting) => !claim.is_deleting() && !has_turn(claim),
            stuck => stuck.is_some(),
        };
        (!is_stuck).then_some((claim.as_ref(), command))
    })
}

fn probations(cluster: &Snapshot) -> usize {
    cluster.pools.values().flat_map(|pool| on_probation(cluster, pool)).filter(|it| !it.has_failed()).count()
}

/// A canary that has shown the edit to work, and has then stalled, holds up nobody.
fn goes_before(cluster: &Snapshot, canary: &Pool, pool: &Pool, now: Timestamp) -> bool {
    let order = |pool: &Pool| pool.tuning.roll_order.unwrap_or(usize::MAX);
    let is_unsettled = pool.roll.left == 0 || now.duration_since(pool.roll.edited) < NOTICING;
    let has_stalled = |roll: &Roll| {
        let is_idle = roll.probations.values().all(|probation| probation.stuck.is_some() && !probation.has_failed());
        roll.is_proven && is_idle && now.duration_since(roll.moved) > STALLED
    };
    let holds_it_up = || !has_stalled(&canary.roll) || cluster.pauses.of(&canary.name, now).is_some();
    order(canary) < order(pool) && (is_unsettled || (canary.roll.shares_an_edit_with(&pool.roll) && holds_it_up()))
}
