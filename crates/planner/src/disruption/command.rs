//! The life of a command after its nodes are marked. Every answer comes from the snapshot alone, so whoever owns the
//! pool next carries on, or undoes, what another began.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::{Taint, conditions};
use smol_str::SmolStr;

use super::budget::wave::{self, Turn};
use super::budget::{self, Closure, Usage, zones};
use super::candidate::{self, is_sending};
use super::local::LocalVolumes;
use super::turn::Queue;
use super::{Blocker, Queued, Screen, Strategy, has_turn, protection, repair, replicas, roll, terminate_first};
use crate::Snapshot;
use crate::delivery::can_take_over;
use crate::model::{Action, Claim, Command, Key, Phase, guarded_evictions, initialization_timeout};
use crate::relocate::{self, Proposal, Transfer};
use crate::schedule::Inputs;

/// How long a command waits for what should take moments: a PDB that nothing else is using, a write, or a replacement
/// that had been Ready. One that is starting has as long as any claim.
pub const COMMAND_TIMEOUT: SignedDuration = SignedDuration::from_mins(10);
/// Marking a command's nodes, or unmarking them, takes less than this.
const MARKING: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// For these replacements.
    Wait(Vec<SmolStr>),
    Queue(Queued),
    /// For the health gate to note how the workloads of this claim's pods stand.
    AwaitProbation(SmolStr),
    /// For other pools' drains to end.
    AwaitWave,
    /// Note on the claims that they drain next, or take that back.
    Turn {
        take: bool,
    },
    Delete(Vec<SmolStr>),
    Cancel(Cancel),
    /// Every node is deleting or gone.
    Done,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Cancel {
    #[error("{claim} has to stay: {blocker}")]
    Blocked { claim: SmolStr, blocker: Blocker },
    #[error("the disruption budget of NodePool {pool} has closed")]
    BudgetClosed { pool: SmolStr },
    #[error("{0}")]
    Stopped(Closure),
    #[error("other pools have taken the places of the cluster's wave")]
    WaveFull,
    #[error("the pods no longer fit: {0}")]
    NoRoom(String),
    #[error("{host}, which was to take some of the pods, is leaving, cordoned or not Ready")]
    DestinationLost { host: SmolStr },
    #[error("its replacement {claim} failed to launch")]
    ReplacementLost { claim: SmolStr },
    #[error("its replacement {claim} was not ready in time")]
    TimedOut { claim: SmolStr },
    #[error("its replacement {claim} cannot hold the pods: {why}")]
    Unfit { claim: SmolStr, why: String },
    #[error("the command was interrupted before it was complete")]
    Incomplete,
    #[error("the API server refused: {0}")]
    Refused(String),
    #[error("the planner failed while verifying it")]
    PlannerFailed,
}

impl Cancel {
    /// Whether trying again at once would probably fail in the same way.
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::ReplacementLost { .. }
                | Self::TimedOut { .. }
                | Self::Unfit { .. }
                | Self::Refused(_)
                | Self::PlannerFailed
        )
    }
}

/// The claims that a command is removing.
pub fn members<'a>(cluster: &'a Snapshot, id: &'a str) -> impl Iterator<Item = &'a Arc<Claim>> {
    cluster.claims().values().filter(move |claim| claim.leaving_by().is_some_and(|command| command.id == id))
}

/// Whether a tentative command may commit, now that its nodes take no more pods. Answers with where their pods go.
pub fn verify(
    inputs: Inputs,
    command: &Command,
    proposal: &Proposal,
) -> Result<BTreeMap<SmolStr, Vec<Transfer>>, Cancel> {
    let Inputs { cluster, now, .. } = inputs;
    let claims: Vec<_> = members(cluster, &command.id).cloned().collect();
    if claims.len() != command.candidates || !claims.iter().all(|claim| is_tainted(cluster, claim)) {
        return Err(Cancel::Incomplete);
    }
    for claim in &claims {
        candidate::subject(cluster, claim, command.reason).map_err(|blocker| blocked(claim, blocker))?;
    }
    may_leave(cluster, command, &claims, now)?;
    // A smaller budget may have begun, or other nodes failed, since the permit was given.
    for pool in claims.iter().filter_map(|claim| cluster.pools.get(&claim.pool)).dedup_by(|a, b| a.name == b.name) {
        let usage = Usage::of(cluster, &pool.name, &BTreeSet::new());
        if usage.taken(command.reason) > usage.limit(cluster, pool, command.reason, now)
            || !zones::allow(cluster, pool, &BTreeSet::new())
        {
            return Err(Cancel::BudgetClosed { pool: pool.name.clone() });
        }
        // The pools' records may not have shown the edit yet when the permit was given.
        if let Some(canary) = wave::canary(cluster, pool, now).filter(|_| command.reason.rolls()) {
            return Err(Cancel::Stopped(Closure::Canary { pool: canary.name.clone() }));
        }
    }
    if command.reason.strategy() == Strategy::Delete {
        let screen = Screen::new(inputs);
        for (claim, node) in claims.iter().filter_map(|claim| Some((claim, cluster.node_of(claim)?))) {
            screen.is_unnominated(claim, node).map_err(|blocker| blocked(claim, blocker))?;
        }
    }
    let fixed = cluster.pools.get(&command.pool).filter(|pool| pool.is_static());
    // The pool may have grown since the command was proposed.
    for (pool, claim) in fixed.into_iter().cartesian_product(&claims) {
        if command.replacements.is_empty() {
            terminate_first::at_node_limit(inputs, claim, pool, command.reason)
                .map_err(|blocker| blocked(claim, blocker))?;
        } else if replicas::is_overbooked(cluster, pool) {
            return Err(blocked(claim, Blocker::AtNodeLimit));
        }
    }
    if command.reason.strategy() == Strategy::Delete || fixed.is_some() {
        return Ok(BTreeMap::new());
    }
    for claim in claims.iter().filter(|_| command.action == Action::TerminateFirst) {
        terminate_first::can_drain(inputs, claim, command.reason).map_err(|blocker| blocked(claim, blocker))?;
        if terminate_first::reservation(cluster, claim, command.reason).and(inputs.catalog.vacated_by(claim)).is_none()
        {
            return Err(Cancel::NoRoom("its reservation has changed".into()));
        }
    }
    let current = Proposal { candidates: claims, ..proposal.clone() };
    relocate::recheck(inputs, &command.id, &current).map_err(|stay| Cancel::NoRoom(stay.to_string()))
}

/// What to do about a command whose replacements have all been asked for, or whose first runner is gone.
pub fn next_step(cluster: &Snapshot, command: &Command, now: Timestamp) -> Step {
    let all: Vec<_> = members(cluster, &command.id).collect();
    let staying: Vec<_> = all.iter().copied().filter(|claim| !claim.is_deleting()).cloned().collect();
    if staying.is_empty() {
        return Step::Done;
    }
    let committed = |claim: &Arc<Claim>| claim.leaving_by().is_some_and(|record| record.phase == Phase::Committed);
    if all.len() != command.candidates || !staying.iter().all(|claim| committed(claim) && is_tainted(cluster, claim)) {
        return Step::Cancel(Cancel::Incomplete);
    }

    let (mut awaited, mut ready_since) = (Vec::new(), command.started);
    for name in &command.replacements {
        let Some(replacement) = cluster.claims().get(name).filter(|claim| !claim.is_deleting()) else {
            return Step::Cancel(Cancel::ReplacementLost { claim: name.clone() });
        };
        match ready_at(cluster, replacement) {
            Some(since) => match can_take_over(cluster, replacement, now) {
                Ok(true) => ready_since = ready_since.max(since),
                Ok(false) => awaited.push(name.clone()),
                Err(why) => return Step::Cancel(Cancel::Unfit { claim: name.clone(), why }),
            },
            None if deadline(cluster, replacement).is_some_and(|end| now >= end) => {
                return Step::Cancel(Cancel::TimedOut { claim: name.clone() });
            }
            None => awaited.push(name.clone()),
        }
    }

    let checked = destinations_stand(cluster, &staying).and_then(|()| may_leave(cluster, command, &staying, now));
    let exhausted = match checked {
        Ok(()) => None,
        Err(Cancel::Blocked { claim, blocker: Blocker::PdbExhausted { pdb } }) => Some((claim, pdb)),
        Err(cancel) => return Step::Cancel(cancel),
    };
    // A command that cannot go must not keep others waiting.
    let stand_back = |step| if staying.iter().any(|claim| has_turn(claim)) { Step::Turn { take: false } } else { step };
    if !awaited.is_empty() {
        return stand_back(Step::Wait(awaited));
    }

    // A repair waits at no PDB before its drain, as that wait would have no bound.
    let needed = if command.reason.repairs() { BTreeMap::new() } else { evictions(cluster, &staying, now) };
    let queue = Queue::of(cluster, &command.id, &needed, now);
    if let Some(pdb) = queue.behind_held().filter(|_| now.duration_since(ready_since) >= COMMAND_TIMEOUT) {
        return Step::Cancel(blocked(&staying[0], Blocker::PdbExhausted { pdb }));
    }
    if let Some(queued) = queue.ahead() {
        return stand_back(Step::Queue(queued));
    }
    // Counted from when the budget last shut, so that the time spent behind others does not count.
    let is_patient = |pdb: &Key| {
        now.duration_since(cluster.pdbs[pdb].shut_since.map_or(ready_since, |at| at.max(ready_since))) < COMMAND_TIMEOUT
    };
    let awaited_pdb = match exhausted {
        Some((claim, pdb)) if !is_patient(&pdb) => {
            return Step::Cancel(Cancel::Blocked { claim, blocker: Blocker::PdbExhausted { pdb } });
        }
        Some((_, pdb)) => Some(pdb),
        None => queue.recovering().find(|pdb| is_patient(pdb)).cloned(),
    };
    if let Some(pdb) = awaited_pdb {
        return stand_back(Step::Queue(Queued::Exhausted { pdb }));
    }
    if let Some(claim) = staying.iter().find(|claim| roll::lacks_probation(cluster, claim)) {
        let is_queued = roll::is_full(&cluster.pools[&claim.pool].roll);
        let is_late = now.duration_since(ready_since) >= COMMAND_TIMEOUT && !is_queued;
        return if is_late {
            Step::Cancel(Cancel::Incomplete)
        } else {
            stand_back(Step::AwaitProbation(claim.name.clone()))
        };
    }
    let is_alone = queue.is_empty() && (!command.reason.rolls() || cluster.pools.len() == 1);
    let has_noted = is_alone || staying.iter().all(|claim| has_turn(claim));
    match (wave::turn_to_drain(cluster, command, now), queue.contested()) {
        (Turn::GiveWay, _) => stand_back(Step::AwaitWave),
        (_, Some(queued)) => Step::Queue(queued),
        (Turn::Wait, None) => Step::AwaitWave,
        (Turn::Go, None) if has_noted => Step::Delete(staying.iter().map(|claim| claim.name.clone()).collect()),
        (Turn::Go, None) => Step::Turn { take: true },
    }
}

/// When to give up on a replacement that is not ready. Until it registers, its own timeouts end it.
fn deadline(cluster: &Snapshot, replacement: &Claim) -> Option<Timestamp> {
    if let Some(initialized) = replacement.true_since(conditions::INITIALIZED) {
        let turned = cluster.node_of(replacement).and_then(|node| node.condition("Ready")).map(|ready| ready.since);
        return turned.map_or(initialized, |at| at.max(initialized)).checked_add(COMMAND_TIMEOUT).ok();
    }
    // Past this, a claim that runs other pods is spared, so the command has to look for itself.
    let (timeout, _) = initialization_timeout(cluster.pools.get(&replacement.pool).map(AsRef::as_ref));
    replacement.true_since(conditions::REGISTERED)?.checked_add(timeout?).ok()
}

fn ready_at(cluster: &Snapshot, replacement: &Claim) -> Option<Timestamp> {
    let is_ready = cluster.node_of(replacement).is_some_and(|node| node.is_ready() && node.labelled_initialized);
    replacement.true_since(conditions::INITIALIZED).filter(|_| is_ready)
}

fn evictions(cluster: &Snapshot, claims: &[Arc<Claim>], now: Timestamp) -> BTreeMap<Key, u32> {
    let mut totals = BTreeMap::new();
    for (pdb, count) in claims.iter().flat_map(|claim| guarded_evictions(cluster, claim, now)) {
        *totals.entry(pdb).or_default() += count;
    }
    totals
}

/// The checks that are made both before committing and before deleting.
fn may_leave(cluster: &Snapshot, command: &Command, claims: &[Arc<Claim>], now: Timestamp) -> Result<(), Cancel> {
    for name in claims.iter().map(|claim| &claim.pool).collect::<BTreeSet<_>>() {
        let Some(pool) = cluster.pools.get(name) else { continue };
        if Usage::of(cluster, name, &BTreeSet::new()).limit(cluster, pool, command.reason, now) == 0 {
            let stop = budget::stop(cluster, pool, command.reason, now);
            return Err(stop.map_or(Cancel::BudgetClosed { pool: name.clone() }, Cancel::Stopped));
        }
    }
    let local = LocalVolumes::find(cluster);
    for claim in claims {
        let node = candidate::standing(cluster, claim, command.reason).map_err(|blocker| blocked(claim, blocker))?;
        if command.reason.repairs() {
            let due = repair::is_due(cluster, claim, node, now).and_then(|()| repair::breaker(cluster, &claim.pool));
            due.map_err(|blocker| blocked(claim, blocker))?;
        }
        candidate::holds_no_data(&local, node).map_err(|blocker| blocked(claim, blocker))?;
        protection::check(cluster, claim, node, command.reason, now).map_err(|blocker| blocked(claim, blocker))?;
        candidate::is_of_age(cluster, claim, command.reason, now).map_err(|blocker| blocked(claim, blocker))?;
    }
    not_counted_on(cluster, command, claims, now)?;
    if claims.len() > 1 { within_pdbs(cluster, claims, now) } else { Ok(()) }
}

/// A command gives way to one that sends pods to its nodes, if that one outranks it or can no longer turn back.
fn not_counted_on(cluster: &Snapshot, command: &Command, claims: &[Arc<Claim>], now: Timestamp) -> Result<(), Cancel> {
    for sender in cluster.claims().values() {
        let prevails = |other: &&Command| other.id != command.id && (other.id < command.id || sender.is_deleting());
        let Some(other) = sender.leaving_by().filter(prevails).filter(|_| is_sending(cluster, sender, now)) else {
            continue;
        };
        if let Some(claim) = claims.iter().find(|claim| other.moves.iter().any(|step| step.to == claim.name)) {
            return Err(blocked(claim, Blocker::Receiving { from: sender.name.clone() }));
        }
    }
    Ok(())
}

fn destinations_stand(cluster: &Snapshot, claims: &[Arc<Claim>]) -> Result<(), Cancel> {
    let stands = |host: &SmolStr| match cluster.claims().get(host) {
        Some(claim) => !claim.is_deleting() && claim.leaving_by().is_none_or(|other| other.phase == Phase::Tentative),
        None => cluster.nodes().get(host).is_some_and(|node| node.deletion.is_none()),
    };
    // Replacements are judged apart, as they are still starting.
    let takes_pods = |host: &SmolStr| {
        let node = match cluster.claims().get(host) {
            Some(claim) => cluster.node_of(claim).filter(|_| claim.command.is_none()),
            None => cluster.nodes().get(host),
        };
        node.is_none_or(|node| {
            node.is_ready() && !node.is_tainted_rebooting() && !node.taints.iter().any(Taint::is_cordon)
        })
    };
    let mut moves = claims.iter().filter_map(|claim| claim.leaving_by()).flat_map(|record| &record.moves);
    moves
        .find(|step| !stands(&step.to) || !takes_pods(&step.to))
        .map_or(Ok(()), |step| Err(Cancel::DestinationLost { host: step.to.clone() }))
}

/// Several nodes drain at once, so each PDB must allow all of their pods to go.
fn within_pdbs(cluster: &Snapshot, claims: &[Arc<Claim>], now: Timestamp) -> Result<(), Cancel> {
    let mut evictions: BTreeMap<Key, u32> = BTreeMap::new();
    for claim in claims {
        for (pdb, count) in guarded_evictions(cluster, claim, now) {
            let total = evictions.entry(pdb.clone()).or_default();
            *total += count;
            if *total > cluster.pdbs[&pdb].allowed {
                return Err(blocked(claim, Blocker::PdbExhausted { pdb }));
            }
        }
    }
    Ok(())
}

fn is_tainted(cluster: &Snapshot, claim: &Claim) -> bool {
    cluster.node_of(claim).is_some_and(|node| node.is_tainted_disrupted())
}

fn blocked(claim: &Claim, blocker: Blocker) -> Cancel {
    Cancel::Blocked { claim: claim.name.clone(), blocker }
}

/// A mark in a pool that nothing is looking after.
#[derive(Debug, Clone, PartialEq)]
pub enum Stray {
    /// A command of this pool that an earlier owner left.
    Command(Command),
    /// A claim whose record, condition or taint belongs to no live command.
    Marks(SmolStr),
}

/// Whether the claim or its Node has any of a command's marks. Only such a claim can be a [`Stray`].
pub fn is_marked(cluster: &Snapshot, claim: &Claim) -> bool {
    let node = cluster.node_of(claim).filter(|node| crate::model::warned_at(node).is_none());
    claim.command.is_some()
        || conditions::get(claim.conditions(), conditions::DISRUPTION_REASON).is_some()
        || node.is_some_and(|node| node.deletion.is_none() && node.is_tainted_disrupted())
}

/// `running` holds the ids of the commands that the pool's owner is seeing through.
pub fn strays(cluster: &Snapshot, pool: &str, running: &BTreeSet<SmolStr>, now: Timestamp) -> Vec<Stray> {
    let (mut strays, mut found) = (Vec::new(), BTreeSet::new());
    for claim in cluster.claims_in(pool).filter(|claim| !claim.is_deleting()) {
        let is_stray = match (&claim.command, claim.leaving_by()) {
            (_, Some(command)) if command.pool == pool => {
                if !running.contains(&command.id) && found.insert(&command.id) {
                    strays.push(Stray::Command(command.clone()));
                }
                false
            }
            // Another pool runs it, and would find it by a claim of its own.
            (_, Some(command)) => {
                let mut at_home = members(cluster, &command.id).filter(|member| member.pool == command.pool);
                now.duration_since(command.started) > MARKING && at_home.all(|member| member.is_deleting())
            }
            (Some(replaced), None) => !members(cluster, &replaced.id).any(|member| is_sending(cluster, member, now)),
            (None, None) => is_marked(cluster, claim),
        };
        strays.extend(is_stray.then(|| Stray::Marks(claim.name.clone())));
    }
    strays
}
