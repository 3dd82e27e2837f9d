//! The health gate: a drifted node keeps its place in the budget until its Ready pods have Ready successors.
//!
//! Kubernetes does not link a pod to its successor, so each workload is compared with how it stood before the drain. One
//! that was broken already is then no worse off, and halts nothing.

mod census;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use smol_str::SmolStr;

use self::census::{Census, serving};
use super::drift;
use crate::model::{Claim, Halt, Phase, Pod, Pool, Probation, Roll, Stuck, holds};
use crate::{Catalog, Snapshot};

/// A pod that takes longer than this to become Ready gets twice as long as the pod before it took.
const LEAST_PATIENCE: u32 = 120;
/// A pod that seems to have taken longer than this has been unready since it started.
const LONGEST_STARTUP: u16 = 1800;
/// A controller makes the next pod within moments. If it has not by then, the workload has shrunk or ended.
const VACANCY: SignedDuration = SignedDuration::from_secs(30);
/// A pod without a probe is Ready from its start until it crashes, so successors are watched for this long.
const SOAK: SignedDuration = SignedDuration::from_mins(1);
/// A successor may have to wait for a node to be launched, and launched again.
const UNBOUND_PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// How stale a probation may grow while its node waits. Each refresh is a write.
const REFRESH: SignedDuration = SignedDuration::from_secs(10);
/// A usual boot is over by then. Giving a place up early costs only a replacement that waits for its turn to drain.
const SLOW_START: SignedDuration = SignedDuration::from_mins(2);
/// Few grace periods are longer.
const SLOW_DRAIN: SignedDuration = SignedDuration::from_mins(10);
/// At about 20 bytes each, these keep the annotation near a quarter of the 256 KiB that an object may have.
const MOST_WORKLOADS: usize = 3000;
/// A probation's other fields take as much room as this many workloads.
const OVERHEAD: usize = 8;

/// Whether the claim must not be drained yet.
pub fn lacks_probation(cluster: &Snapshot, claim: &Claim) -> bool {
    claim.is(conditions::DRIFTED)
        && cluster.pools.get(&claim.pool).is_some_and(|pool| !pool.roll.probations.contains_key(&claim.name))
        && serving(cluster, claim).next().is_some()
}

/// Whether the pool's record has no room for another probation.
pub(super) fn is_full(roll: &Roll) -> bool {
    roll.probations.values().map(weight).sum::<usize>() >= MOST_WORKLOADS
}

fn weight(probation: &Probation) -> usize {
    OVERHEAD + probation.before.values().map(BTreeMap::len).sum::<usize>()
}

/// The record that the pool should have now.
pub fn review(cluster: &Snapshot, catalog: &Catalog, pool: &Pool, now: Timestamp) -> Roll {
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let mut gate = Gate { cluster, pool, now, census: Census::new(cluster), roll: Roll::default() };
    for (name, probation) in &pool.roll.probations {
        let claim = cluster.claims().get(name).map(Arc::as_ref);
        if claim.is_none_or(Claim::is_deleting) {
            let open = gate.follow(claim, probation.clone());
            gate.roll.done += usize::from(open.is_none());
            gate.roll.probations.extend(open.map(|probation| (name.clone(), probation)));
        }
    }
    let drifted: Vec<_> = cluster.claims_in(&pool.name).filter(|claim| claim.is(conditions::DRIFTED)).collect();
    gate.admit(&drifted, catalog.is_failing(cluster, &pool.name, now));

    let (old, mut roll) = (&pool.roll, gate.roll);
    let staying = || drifted.iter().map(|claim| claim.as_ref()).filter(|claim| !claim.is_vacated());
    roll.left = roll.probations.len() + staying().filter(|claim| !roll.probations.contains_key(&claim.name)).count();
    let edits = drift::edits(cluster, pool, staying());
    let is_edited = !edits.is_subset(&old.edits);
    // The pod that failed may be made again, or be Ready for a moment.
    if !is_edited && roll.bad.is_empty() && roll.probations.values().any(Probation::has_failed) {
        roll.halt = roll.halt.or_else(|| old.halt.clone());
    }
    if roll.left > 0 && (old.left == 0 || (is_edited && !old.edits.is_subset(&edits))) {
        return Roll { edits, started: now, edited: now, moved: now, done: 0, is_proven: false, ..roll };
    }
    Roll {
        edits: &old.edits | &edits,
        started: old.started,
        edited: if is_edited { now } else { old.edited },
        moved: if roll.left < old.left { now } else { old.moved },
        done: old.done + roll.done,
        is_proven: !is_edited && (old.is_proven || roll.is_proven),
        ..roll
    }
}

struct Gate<'a> {
    cluster: &'a Snapshot,
    pool: &'a Pool,
    now: Timestamp,
    census: Census<'a>,
    /// As far as it has been worked out.
    roll: Roll,
}

impl Gate<'_> {
    /// For a node whose drain has begun. `None` once it has passed.
    fn follow(&mut self, claim: Option<&Claim>, mut probation: Probation) -> Option<Probation> {
        let Self { cluster, now, .. } = *self;
        let draining = claim.filter(|claim| !claim.is_vacated());
        let (is_short, suspects) = self.census.shortfall(&probation, draining);
        let is_occupied = draining.is_some_and(|claim| serving(cluster, claim).next().is_some());
        let patience = SignedDuration::from_secs(probation.patience.into());
        let is_overdue = |pod: &Pod| match &pod.node {
            Some(_) => now.duration_since(pod.bound_at.unwrap_or(pod.created)) > patience,
            None => now.duration_since(pod.created) > patience.max(UNBOUND_PATIENCE),
        };
        for pod in &suspects {
            self.blame(pod, is_overdue(pod));
        }
        let is_vacant = is_short && suspects.is_empty() && draining.is_none();
        probation.vacant = is_vacant.then(|| probation.vacant.unwrap_or(now));
        let has_shrunk = probation.vacant.is_some_and(|since| now.duration_since(since) >= VACANCY);
        probation.sound = (!is_occupied && (!is_short || has_shrunk)).then(|| probation.sound.unwrap_or(now));

        let is_slow = |claim: &Claim| {
            claim.deletion().is_some_and(|since| now.duration_since(since) > SLOW_DRAIN)
                || cluster.node_of(claim).is_some_and(|node| !holds(cluster, node, now).is_empty())
        };
        let failed = suspects.iter().find(|pod| is_overdue(pod)).map(|pod| Stuck::Successor(pod.key.to_string()));
        // The successors of a bad node's pods get a fresh start.
        let earlier = probation.stuck.clone().filter(|_| probation.has_failed() && self.pool.roll.bad.is_empty());
        probation.stuck = failed.or(earlier).or(draining.is_some_and(is_slow).then_some(Stuck::Draining));
        let has_soaked = probation.sound.is_some_and(|since| now.duration_since(since) >= SOAK);
        self.roll.is_proven |= has_soaked && !is_short && !probation.before.is_empty();
        (draining.is_some() || !(has_soaked || probation.before.is_empty())).then_some(probation)
    }

    /// A failure on a node that is up to date is the edit's, as is one on no node. Once the node that the pod has, or should
    /// have had, has drifted in its turn, it goes first.
    fn blame(&mut self, pod: &Pod, is_overdue: bool) {
        let Self { cluster, pool, .. } = *self;
        let halt = Halt { pool: pool.name.clone(), pod: pod.key.to_string(), node: pod.node.clone() };
        let drifted = |claim: &Claim| claim.true_since(conditions::DRIFTED).filter(|_| !claim.is_deleting());
        let Some(node) = &pod.node else {
            let shunned = cluster.claims_in(&pool.name).filter(|claim| {
                claim.is_initialized() && drifted(claim) > Some(pod.created) && serving(cluster, claim).next().is_none()
            });
            self.roll.bad.extend(shunned.map(|claim| claim.name.clone()));
            if is_overdue && self.roll.bad.is_empty() {
                self.roll.halt.get_or_insert(halt);
            }
            return;
        };
        let host = cluster.nodes().get(node).and_then(|node| cluster.claim_of(node));
        let Some(host) = host.filter(|host| !host.is_deleting()) else { return };
        match drifted(host) {
            None if is_overdue => drop(self.roll.halt.get_or_insert(halt)),
            Some(since) if host.pool == pool.name && (is_overdue || since > pod.created) => {
                self.roll.bad.insert(host.name.clone());
            }
            _ => {}
        }
    }

    /// Notes how things stand for the nodes that commands are about to drain, as far as the record has room.
    fn admit(&mut self, drifted: &[&Arc<Claim>], is_failing: bool) {
        let Self { cluster, pool, now, .. } = *self;
        let mut load: usize = self.roll.probations.values().map(weight).sum();
        let mut waiting: Vec<_> = drifted.iter().filter(|claim| !claim.is_deleting()).collect();
        waiting.sort_by_key(|claim| !pool.roll.probations.contains_key(&claim.name));
        for claim in waiting {
            let Some(command) = claim.leaving_by().filter(|command| command.phase == Phase::Committed) else {
                continue;
            };
            let noted = pool.roll.probations.get(&claim.name);
            if noted.is_none() && load >= MOST_WORKLOADS {
                break;
            }
            let mut probation = match noted {
                Some(noted) if now.duration_since(noted.at).abs() < REFRESH => noted.clone(),
                _ => {
                    let before = self.census.before(claim);
                    let startups = serving(cluster, claim).map(|pod| pod.startup).filter(|it| *it <= LONGEST_STARTUP);
                    let patience = startups.map(|it| 2 * u32::from(it)).fold(LEAST_PATIENCE, u32::max);
                    let at = noted.filter(|noted| noted.before == before).map_or(now, |noted| noted.at);
                    Probation { before, at, patience, ..Probation::default() }
                }
            };
            let is_refused = |name: &SmolStr| {
                let launch =
                    cluster.claims().get(name).and_then(|it| conditions::get(it.conditions(), conditions::LAUNCHED));
                launch.is_some_and(|it| it.status != "True" && it.reason != "AwaitingReconciliation")
            };
            let is_stuck = is_failing || now.duration_since(command.started) > SLOW_START;
            probation.stuck = (is_stuck || command.replacements.iter().any(is_refused)).then_some(Stuck::Waiting);
            load += weight(&probation);
            self.roll.probations.insert(claim.name.clone(), probation);
        }
        // Those that go with no pod to wait for, or not by Joiner's choice, are followed only until they are done.
        let draining = drifted.iter().filter(|claim| claim.is_deleting() && !claim.is_vacated());
        for claim in draining.take(MOST_WORKLOADS.saturating_sub(load) / OVERHEAD) {
            self.roll.probations.entry(claim.name.clone()).or_insert(Probation { at: now, ..Probation::default() });
        }
    }
}
