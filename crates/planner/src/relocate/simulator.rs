//! Takes nodes out of one compiled cluster, as often as a search likes, and places their pods.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::evictions::Evictions;
use super::{Allowance, Destination, Proposal, Stay, Transfer, follow};
use crate::model::{Claim, is_ailing};
use crate::schedule::{
    self, Assignment, Harm, Inputs, LaunchTerms, NewNode, Placed, Placement, Pods, Problem, Solver, State,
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
    pub evictions: Evictions,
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
            // A repair would move them again.
            let is_ill = || cluster.gates.repair && node.model.is_some_and(|node| is_ailing(node));
            // They would keep it when its gang has ended.
            let is_held = |claim: &Claim| {
                claim.gang.is_some() && node.model.is_some_and(|node| cluster.holder(claim, node, inputs.now).is_some())
            };
            let is_closed = |claim: &Claim| is_busy(claim) || is_ill() || is_held(claim) || !welcomes(claim);
            if node.claim.is_some_and(|claim| !node.initialized || is_closed(claim)) {
                base.open.remove(index);
            }
        }
        let candidate = |(claim, pods): (&Arc<Claim>, Range<usize>)| {
            Some(Candidate {
                claim: claim.clone(),
                node: problem.node_named(&claim.name).filter(|&node| !problem.nodes[node].leaving)?,
                entries: pods.start + offset..pods.end + offset,
                price: inputs.catalog.price_of(claim),
                evictions: Evictions::of(cluster, claim, inputs.now),
            })
        };
        let candidates = ranges.into_iter().filter_map(candidate).collect();
        Self { problem, base, candidates, first_movable: offset }
    }

    /// A solver on a copy of `state` that has lost these nodes.
    pub fn without(&self, state: &State, set: &[&Candidate]) -> Result<Solver<'_>, Stay> {
        if set.iter().any(|candidate| state.promised.contains(candidate.node)) {
            return Err(Stay::Awaited);
        }
        let mut solver = Solver::new(&self.problem, state.clone());
        set.iter().for_each(|candidate| solver.state.remove(&self.problem, candidate.node));
        Ok(solver)
    }

    /// Places every pod of the set. New nodes that cost `ceiling` or more are not rehearsed.
    pub fn place<'w>(&self, start: &Solver<'w>, set: &[&Candidate], ceiling: f64) -> Result<Placed<'w>, Stay> {
        let entries: Vec<_> = set.iter().flat_map(|candidate| candidate.entries.clone()).collect();
        let mut placed = schedule::place(start, &entries, Pods::Moving { ceiling });
        let Some(entry) = placed.left.first().map(|&entry| &self.problem.entries[entry]) else { return Ok(placed) };
        Err(Stay::NoPlace { pod: entry.pod.key.clone(), refusal: placed.solver.explain(entry.class, POOLS_EXPLAINED) })
    }

    /// Why a move is not made that would do more harm than this.
    pub fn within(&self, placed: &Placed, most: Harm) -> Result<(), Stay> {
        let Some(entry) = placed.stranded.filter(|_| placed.harm > most) else { return Ok(()) };
        Err(Stay::TooTight { pod: self.problem.entries[entry].pod.key.clone(), is_parted: placed.harm == Harm::Parted })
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

    /// A proposal that was planned `after_others` must not depend on them, as they may fail.
    pub fn holds_alone(&self, set: &[&Candidate], proposal: &Proposal, after_others: bool) -> Result<(), Stay> {
        if after_others { follow::follow(self, set, proposal, false).map(drop) } else { Ok(()) }
    }

    pub fn advance(&self, state: &mut State, mut after: State) {
        after.keep_within(&self.problem, state);
        *state = after;
    }
}
