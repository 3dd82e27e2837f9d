//! Takes nodes out of one compiled cluster, as often as a search likes, and places their pods.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use joiner_api::CapacityType;

use super::{Allowance, Destination, Proposal, Stay, Transfer, follow};
use crate::Snapshot;
use crate::model::Claim;
use crate::schedule::{
    self, Assignment, Inputs, Launch, LaunchTerms, Layout, NewNode, Placement, Problem, Solver, State, Stranded,
};

/// A search explains many failures, and keeps few.
const POOLS_EXPLAINED: usize = 8;

pub(super) struct Simulator<'a> {
    pub problem: Problem<'a>,
    /// With every waiting pod in its place, and only the nodes open that may take displaced pods.
    pub base: State,
    pub candidates: Vec<Candidate>,
    /// The entries before it wait, or are on nodes that are leaving already.
    pub first_movable: usize,
}

pub(super) struct Candidate {
    pub claim: Arc<Claim>,
    pub node: usize,
    /// Its pods, among the problem's.
    pub entries: Range<usize>,
    pub price: Option<f64>,
    pub eviction_cost: f64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Style {
    /// Buys nothing else, when set.
    pub only: Option<CapacityType>,
    /// Buys nodes of equal size for all the pods. That saves less, but the scheduler can do less harm.
    pub is_loose: bool,
    pub layout: Layout,
    /// Each new node is larger by this many times its pods.
    pub spare: i64,
}

impl<'a> Simulator<'a> {
    /// `welcomes` tells which claims may take displaced pods.
    pub fn new(
        inputs: Inputs<'a>,
        claims: &[Arc<Claim>],
        allowance: &Allowance,
        welcomes: impl Fn(&Claim) -> bool,
    ) -> Self {
        let allowed = |claim: &&Arc<Claim>| allowance.get(&claim.pool).is_some_and(|&nodes| nodes > 0);
        Self::with(inputs, claims.iter().filter(allowed), &Claim::leaving_by, welcomes)
    }

    pub fn with<'c>(
        inputs: Inputs<'a>,
        claims: impl Iterator<Item = &'c Arc<Claim>>,
        leaving_by: &schedule::LeavingBy,
        welcomes: impl Fn(&Claim) -> bool,
    ) -> Self {
        let cluster = inputs.cluster;
        let (mut movable, mut ranges) = (Vec::new(), Vec::new());
        for claim in claims.filter_map(|claim| cluster.claims().get(&claim.name)) {
            let first = movable.len();
            let node = cluster.node_of(claim).into_iter();
            movable.extend(node.flat_map(|node| schedule::displaced_pods(cluster, &node.name, inputs.now)).cloned());
            ranges.push((claim, first..movable.len()));
        }
        let (problem, mut base, offset) = schedule::settle(inputs, movable, leaving_by);

        let running: BTreeSet<_> = cluster.claims().values().filter_map(|c| Some(&c.leaving_by()?.id)).collect();
        let is_busy = |claim: &Claim| claim.command.as_ref().is_some_and(|command| running.contains(&command.id));
        for (index, node) in problem.nodes.iter().enumerate() {
            if node.claim.is_some_and(|claim| !node.initialized || is_busy(claim) || !welcomes(claim)) {
                base.open.remove(index);
            }
        }
        let candidate = |(claim, pods): (&Arc<Claim>, Range<usize>)| {
            Some(Candidate {
                claim: claim.clone(),
                node: problem.node_named(&claim.name).filter(|&node| !problem.nodes[node].leaving)?,
                entries: pods.start + offset..pods.end + offset,
                price: inputs.catalog.price_of(claim),
                eviction_cost: eviction_cost(cluster, claim),
            })
        };
        let candidates = ranges.into_iter().filter_map(candidate).collect();
        Self { problem, base, candidates, first_movable: offset }
    }

    /// Places every pod of the set, on a copy of `state`.
    pub fn solve(&self, state: &State, set: &[&Candidate], style: Style) -> Result<Solver<'_>, Stay> {
        if set.iter().any(|candidate| state.promised.contains(candidate.node)) {
            return Err(Stay::Awaited);
        }
        let mut solver = Solver::new(&self.problem, state.clone());
        (solver.only, solver.unhinted, solver.buys_for_all) = (style.only, style.is_loose, style.is_loose);
        (solver.layout, solver.spare) = (style.layout, style.spare);
        set.iter().for_each(|candidate| solver.state.remove(&self.problem, candidate.node));
        match solver.solve(set.iter().flat_map(|candidate| candidate.entries.clone()).collect()).first() {
            Some(&entry) => {
                let entry = &self.problem.entries[entry];
                Err(Stay::NoPlace { pod: entry.pod.key.clone(), refusal: solver.explain(entry.class, POOLS_EXPLAINED) })
            }
            None => Ok(solver),
        }
    }

    pub fn propose(
        &self,
        set: &[&Candidate],
        solver: &mut Solver,
        terms: impl Fn(&NewNode) -> LaunchTerms,
    ) -> Result<Proposal, Stay> {
        let launches: Vec<_> =
            solver.launches(terms).into_iter().collect::<Option<_>>().ok_or(Stay::TooFewCheaperTypes)?;
        let mut proposal = Proposal {
            candidates: set.iter().map(|candidate| candidate.claim.clone()).collect(),
            price_before: set.iter().filter_map(|candidate| candidate.price).sum(),
            price_after: launches.iter().map(|launch| launch.price).sum(),
            launches,
            ..Proposal::default()
        };
        let mut destinations = BTreeMap::new();
        for (index, node) in solver.new_nodes.iter().enumerate() {
            destinations.extend(node.entries.iter().map(|&entry| (entry, Destination::Launch(index))));
        }
        for &(entry, assignment) in &solver.placed {
            let pod = &self.problem.entries[entry].pod;
            proposal.order.push(pod.key.clone());
            if let Assignment::Existing(node) = assignment {
                let host = self.problem.nodes[node].name.clone();
                destinations.insert(entry, Destination::Host(host.clone()));
                proposal.placements.push(Placement { pod: pod.clone(), host });
            }
        }
        proposal.transfers = self.transfers(set, &destinations);
        Ok(proposal)
    }

    pub fn transfers(
        &self,
        set: &[&Candidate],
        destinations: &BTreeMap<usize, Destination>,
    ) -> BTreeMap<smol_str::SmolStr, Vec<Transfer>> {
        let of = |candidate: &Candidate| {
            let moved = destinations.range(candidate.entries.clone());
            Transfer::tally(moved.map(|(&entry, to)| (self.problem.entries[entry].pod.class.id, to.clone())))
        };
        set.iter().map(|candidate| (candidate.claim.name.clone(), of(candidate))).collect()
    }

    /// A pod that would find no room with kube-scheduler choosing, and not the plan.
    pub fn rehearse(
        &self,
        state: &State,
        set: &[&Candidate],
        new_nodes: &[NewNode],
        launches: &[Launch],
    ) -> Option<Stranded> {
        let mut state = state.clone();
        set.iter().for_each(|candidate| state.remove(&self.problem, candidate.node));
        let entries = set.iter().flat_map(|candidate| candidate.entries.clone()).collect();
        let new: Vec<_> = new_nodes.iter().zip(launches.iter().map(Launch::settled_labels)).collect();
        schedule::rehearse(&self.problem, &state, entries, &new)
    }

    pub fn too_tight(&self, stranded: &Stranded) -> Stay {
        let pod = self.problem.entries[stranded.entry].pod.key.clone();
        Stay::TooTight { pod, is_parted: stranded.for_good }
    }

    /// A proposal that was planned `after_others` must not depend on them, as they may fail.
    pub fn holds_alone(&self, set: &[&Candidate], proposal: &Proposal, after_others: bool) -> Result<(), Stay> {
        if after_others { follow::follow(self, set, proposal, false).map(drop) } else { Ok(()) }
    }

    pub fn advance(&self, state: &mut State, mut after: State) {
        after.keep_within(&self.problem, state);
        *state = after;
    }
}

/// How much removing the node hurts: 1 for the node, and about 1 for each pod that must move.
pub(super) fn eviction_cost(cluster: &Snapshot, claim: &Claim) -> f64 {
    let pods = cluster.node_of(claim).map_or(&[][..], |node| cluster.pods_on(&node.name));
    1.0 + pods.iter().filter(|pod| pod.is_reschedulable()).map(|pod| pod.eviction_cost().max(0.0)).sum::<f64>()
}
