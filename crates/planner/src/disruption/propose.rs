//! One pass for one reason: from the cluster to the commands that may start now.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use super::{Blocker, Reason, Screen, Strategy, budget, is_subject, repair, replicas, terminate_first, together};
use crate::model::{Action, Claim};
use crate::relocate::{self, Allowance, Outcome, Proposal, Stay};
use crate::schedule::Inputs;

#[derive(Default)]
pub struct Evaluation {
    /// Disjoint, and within the budgets together.
    pub proposals: Vec<Proposal>,
    /// The claims that the reason applies to and that stay for a cause of their own.
    pub stays: Vec<(SmolStr, Why)>,
    /// How many claims passed every protection.
    pub eligible: usize,
}

pub enum Why {
    Blocked(Blocker),
    /// It could leave, but the solver found no move that is possible and worth making.
    NoMove(Stay),
}

impl Why {
    /// One of a few words, for a metric.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Blocked(Blocker::NodeProtected | Blocker::PodProtected { .. }) => "do_not_disrupt",
            Self::Blocked(Blocker::RepairRefused) => "do_not_repair",
            Self::Blocked(Blocker::Tolerated { .. }) => "tolerated",
            Self::Blocked(Blocker::Epidemic { .. } | Blocker::Outage { .. }) => "too_many_unhealthy",
            Self::Blocked(Blocker::LocalVolume { .. }) => "local_volume",
            Self::Blocked(Blocker::BarePod { .. }) => "bare_pod",
            Self::Blocked(Blocker::UnderAge { .. }) => "min_age",
            Self::Blocked(Blocker::BadNodesFirst { .. }) => "bad_nodes_first",
            Self::Blocked(Blocker::OtherZone { .. }) => "other_zone",
            Self::Blocked(
                Blocker::AtNodeLimit
                | Blocker::AtNodeLimitForDaemonSet
                | Blocker::AtNodeLimitForRepair
                | Blocker::AtSharedLimit { .. },
            ) => "node_limit",
            Self::Blocked(Blocker::HoldsBuffer { .. }) => "capacity_buffer",
            Self::Blocked(Blocker::HeldByGang { .. } | Blocker::GoesWithGang { .. }) => "gang",
            Self::Blocked(Blocker::NeedsSuccessor | Blocker::NothingToLaunch) => "no_place_for_pods",
            Self::Blocked(blocker) if blocker.is_pdb() => "pdb",
            Self::Blocked(blocker) if blocker.is_passing() => "pods_arriving",
            Self::NoMove(Stay::Awaited) => "pods_arriving",
            Self::NoMove(Stay::NoPlace { .. } | Stay::RoomTaken { .. } | Stay::TooTight { .. }) => "no_place_for_pods",
            Self::NoMove(Stay::BackingOff(_)) => "backing_off",
            Self::NoMove(Stay::PdbInUse { .. }) => "pdb",
            Self::NoMove(Stay::SpotToSpotOff | Stay::TooFewSpotTypes { .. }) => "spot_rules",
            Self::Blocked(_) | Self::NoMove(Stay::UnknownPrice | Stay::PricesLate { .. } | Stay::AwaitsItsTurn) => {
                "other"
            }
            Self::NoMove(_) => "too_little_saving",
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Blocked(blocker) => blocker.fmt(f),
            Self::NoMove(stay) => stay.fmt(f),
        }
    }
}

/// What would start in one pool that has its budgets to itself.
pub fn propose_for_pool(inputs: Inputs, pool: &str, reason: Reason) -> Evaluation {
    propose(inputs, reason, &Allowance::from([(pool.into(), usize::MAX)]))
}

/// Considers the nodes of the pools in `offered`. Each pool gives up no more than is offered or its budgets allow.
pub fn propose(inputs: Inputs, reason: Reason, offered: &Allowance) -> Evaluation {
    let furnished = with_buffer_pods(inputs, reason);
    let inputs = Inputs { cluster: furnished.as_ref().unwrap_or(inputs.cluster), ..inputs };
    let Inputs { cluster, now, .. } = inputs;
    let pools = offered.iter().filter_map(|(name, most)| Some((cluster.pools.get(name)?, *most)));
    let room = pools.map(|(pool, most)| (pool.name.clone(), budget::room(cluster, pool, reason, now).min(most)));
    let allowance: Allowance = room.collect();
    let (mut evaluation, candidates) = screened(inputs, reason, &allowance);
    // A zone whose nodes all have to stay must not hold up the others.
    for choice in budget::zones::choices(cluster, candidates) {
        if evaluation.proposals.is_empty() {
            evaluation.solve(inputs, reason, choice, &allowance);
        }
    }
    let leaving: BTreeSet<_> =
        evaluation.proposals.iter().flat_map(|p| &p.candidates).map(|claim| &claim.name).collect();
    let mut told = BTreeSet::new();
    evaluation.stays.retain(|(name, _)| !leaving.contains(name) && told.insert(name.clone()));
    evaluation
}

/// What would start in the pool if its budgets set no limit.
pub(super) fn unbudgeted(inputs: Inputs, pool: &SmolStr, reason: Reason) -> Evaluation {
    let furnished = with_buffer_pods(inputs, reason);
    let inputs = Inputs { cluster: furnished.as_ref().unwrap_or(inputs.cluster), ..inputs };
    let allowance = Allowance::from([(pool.clone(), usize::MAX)]);
    let (mut evaluation, candidates) = screened(inputs, reason, &allowance);
    evaluation.solve(inputs, reason, candidates, &allowance);
    evaluation
}

fn with_buffer_pods(inputs: Inputs, reason: Reason) -> Option<crate::Snapshot> {
    (reason.strategy() != Strategy::Delete).then(|| crate::schedule::with_buffer_pods(inputs)).flatten()
}

/// An evaluation that has only its blocked claims so far, and the claims that may leave.
fn screened(inputs: Inputs, reason: Reason, allowance: &Allowance) -> (Evaluation, Vec<Arc<Claim>>) {
    let (screen, mut evaluation, mut candidates) = (Screen::new(inputs), Evaluation::default(), Vec::new());
    let claims = allowance.keys().flat_map(|pool| inputs.cluster.claims_in(pool));
    for claim in claims.filter(|claim| is_subject(inputs.cluster, claim, reason)) {
        match screen.check(claim, reason) {
            Ok(()) => candidates.push(claim.clone()),
            Err(blocker) => evaluation.stays.push((claim.name.clone(), Why::Blocked(blocker))),
        }
    }
    evaluation.eligible = candidates.len();
    candidates.retain(|claim| allowance[&claim.pool] > 0);
    (evaluation, candidates)
}

impl Evaluation {
    fn solve(&mut self, inputs: Inputs, reason: Reason, mut candidates: Vec<Arc<Claim>>, allowance: &Allowance) {
        let cluster = inputs.cluster;
        (reason.method().prioritize)(cluster, &mut candidates);
        let outcome = match reason.strategy() {
            _ if candidates.is_empty() => return,
            Strategy::Delete => {
                let groups = together::groups(inputs, self.needing_no_successor(inputs, candidates));
                each_apart(inputs, groups, allowance.clone(), |_| Action::Remove)
            }
            Strategy::Repack => relocate::consolidate(inputs, &candidates, allowance),
            Strategy::Replace => {
                candidates.retain(|claim| {
                    let pause = cluster.setbacks(&claim.pool).drift_pause(inputs.now).filter(|_| reason.rolls());
                    pause.map(|pause| self.note(vec![(claim.name.clone(), Stay::BackingOff(pause))])).is_none()
                });
                self.mend_or_replace(inputs, reason, &candidates, allowance.clone())
            }
        };
        self.proposals = outcome.proposals;
        self.note(outcome.stays);
    }

    /// In the order given, whatever each node needs.
    fn mend_or_replace(
        &mut self,
        inputs: Inputs,
        reason: Reason,
        candidates: &[Arc<Claim>],
        mut allowance: Allowance,
    ) -> Outcome {
        let (Inputs { cluster, now, .. }, mut outcome) = (inputs, Outcome::default());
        let reboots = |claim: &Claim| repair::reboots(cluster, claim, reason, now);
        for run in candidates.chunk_by(|a, b| reboots(a) == reboots(b)) {
            let Outcome { proposals, stays } = match reboots(&run[0]) {
                true => each_apart(inputs, singly(run), allowance.clone(), |_| Action::Reboot),
                // Two simulations would each count on the same room, so the second waits for the next round.
                false if outcome.proposals.iter().any(|it| it.action != Action::Reboot) => break,
                false => self.replace(inputs, reason, run, &allowance),
            };
            outcome.stays.extend(stays);
            for proposal in proposals {
                let claim = &proposal.candidates[0];
                allowance.entry(claim.pool.clone()).and_modify(|room| *room -= 1);
                let grace_seconds = repair::diagnosis(cluster, claim, reason, now).map(|it| it.grace.as_secs());
                outcome.proposals.push(Proposal { grace_seconds, ..proposal });
            }
        }
        outcome
    }

    /// A static pool's node gives way to one made from the template, whatever its pods need.
    fn replace(&mut self, inputs: Inputs, reason: Reason, candidates: &[Arc<Claim>], allowance: &Allowance) -> Outcome {
        let (cluster, pools) = (inputs.cluster, &inputs.cluster.pools);
        let (fixed, dynamic): (Vec<_>, Vec<_>) =
            candidates.iter().cloned().partition(|claim| pools[&claim.pool].is_static());
        let spare =
            allowance.iter().map(|(name, room)| (name.clone(), replicas::spare(cluster, &pools[name]).min(*room)));
        let action = |claim: &Claim| match replicas::terminates_first(&pools[&claim.pool]) {
            true => Action::TerminateFirst,
            false => Action::Remove,
        };
        let mut outcome = each_apart(inputs, singly(&fixed), spare.collect(), action);
        if dynamic.is_empty() {
            return outcome;
        }
        let mut simulated = relocate::replace(inputs, &dynamic, allowance);
        // While some node can be replaced first, the place that it leaves may serve the next.
        if simulated.proposals.is_empty() {
            let stuck = simulated.stays.iter().filter(|(_, stay)| matches!(stay, Stay::NoPlace { .. }));
            let stuck = stuck.map(|(name, _)| cluster.claims()[name].clone());
            let (proposal, blocked) = terminate_first::in_reservation(inputs, stuck, reason, allowance);
            simulated.proposals.extend(proposal);
            self.stays.extend(blocked.into_iter().map(|(name, blocker)| (name, Why::Blocked(blocker))));
        }
        outcome.proposals.extend(simulated.proposals);
        outcome.stays.extend(simulated.stays);
        outcome
    }

    fn note(&mut self, stays: Vec<(SmolStr, Stay)>) {
        self.stays.extend(stays.into_iter().map(|(claim, stay)| (claim, Why::NoMove(stay))));
    }

    /// A node counts as empty when its pods weigh nothing. If a node had to be bought for them, that one would be empty
    /// too, and so on for ever.
    fn needing_no_successor(&mut self, inputs: Inputs, mut candidates: Vec<Arc<Claim>>) -> Vec<Arc<Claim>> {
        let cluster = inputs.cluster;
        let has_pods = |claim: &Arc<Claim>| {
            cluster.nodes_of(claim).flat_map(|node| cluster.pods_on(&node.name)).any(|pod| pod.is_reschedulable())
        };
        let occupied: Vec<_> = candidates.extract_if(.., |claim| has_pods(claim)).collect();
        // The empty nodes go first, and the room that they have goes with them.
        if candidates.is_empty() {
            let unlimited = occupied.iter().map(|claim| (claim.pool.clone(), usize::MAX)).collect();
            let Outcome { proposals, stays, .. } = relocate::replace(inputs, &occupied, &unlimited);
            self.note(stays);
            for proposal in proposals {
                if proposal.launches.is_empty() {
                    candidates.extend(proposal.candidates);
                } else {
                    let names = proposal.candidates.iter().map(|claim| claim.name.clone());
                    self.stays.extend(names.map(|name| (name, Why::Blocked(Blocker::NeedsSuccessor))));
                }
            }
        }
        candidates
    }
}

fn singly(claims: &[Arc<Claim>]) -> Vec<Vec<Arc<Claim>>> {
    claims.iter().map(|claim| vec![claim.clone()]).collect()
}

/// A proposal for each group, with no simulation. One that turns out to be needed then holds up no other.
fn each_apart(
    inputs: Inputs,
    groups: Vec<Vec<Arc<Claim>>>,
    mut allowance: Allowance,
    action: impl Fn(&Claim) -> Action,
) -> Outcome {
    let mut proposals = Vec::new();
    for candidates in groups {
        let claim = &candidates[0];
        let Some(room) = allowance.get_mut(&claim.pool).filter(|room| **room > 0) else { continue };
        *room -= 1;
        let price = candidates.iter().map(|claim| inputs.catalog.price_of(claim).unwrap_or(0.0)).sum();
        let action = action(claim);
        proposals.push(Proposal {
            action,
            price_before: price,
            price_after: if action == Action::Reboot || inputs.cluster.pools[&claim.pool].is_static() {
                price
            } else {
                0.0
            },
            candidates,
            ..Proposal::default()
        });
    }
    Outcome { proposals, stays: Vec::new() }
}
