//! Whether removing a set of nodes saves enough, under the rules for spot and for the `Balanced` policy.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::node_pool::ConsolidationPolicy;
use joiner_api::{CapacityType, labels, resources};
use smol_str::SmolStr;

use super::evictions::{self, Evictions, LONGEST_SAVING};
use super::simulator::{Candidate, Simulator};
use super::{Proposal, Stay};
use crate::schedule::{self, Harm, LaunchTerms, Layout, NewNode, PoolRefusal, SPOT_TYPES, State, paid_by};

/// The share of the removed nodes' price that must be saved whichever types are launched, so that a fleet does not chase
/// small changes in spot prices.
const LEAST_SAVING: f64 = 0.02;

/// The least share of cost saved for each share of pods evicted, as Karpenter defines the policy.
const BALANCED_SCORE: f64 = 0.5;

/// Below 1, one move of many pods ranks above several smaller moves that would shift the same pods twice.
const EVICTION_EXPONENT: f64 = 0.8;

pub(super) struct Saving {
    pub proposal: Proposal,
    pub after: State,
    /// The saving, weighed against the pods evicted.
    pub score: f64,
}

pub(super) struct Appraiser<'s> {
    simulator: &'s Simulator<'s>,
    /// Of the pools that have any.
    turnovers: &'s BTreeMap<SmolStr, SignedDuration>,
    /// The pools whose `limits.nodes` keeps pods waiting.
    pub crowded: BTreeSet<SmolStr>,
    pool_totals: RefCell<BTreeMap<SmolStr, Totals>>,
}

/// Of all of a pool's nodes.
#[derive(Clone, Copy, Default)]
struct Totals {
    price: f64,
    weight: f64,
}

impl<'s> Appraiser<'s> {
    pub fn new(simulator: &'s Simulator<'s>, turnovers: &'s BTreeMap<SmolStr, SignedDuration>) -> Self {
        Self { simulator, turnovers, crowded: crowded(simulator), pool_totals: RefCell::default() }
    }

    /// When the rules for spot refuse a replacement, an on-demand one may still be cheaper.
    pub fn appraise(&self, state: &State, set: &[&Candidate]) -> Result<Saving, Stay> {
        self.appraise_as(state, set, None).or_else(|stay| match stay {
            Stay::SpotToSpotOff | Stay::TooFewSpotTypes { .. } | Stay::TooFewCheaperTypes => {
                self.appraise_as(state, set, Some(CapacityType::OnDemand)).map_err(|_| stay)
            }
            _ => Err(stay),
        })
    }

    fn appraise_as(&self, state: &State, set: &[&Candidate], only: Option<CapacityType>) -> Result<Saving, Stay> {
        let price: f64 = set.iter().filter_map(|candidate| candidate.price).sum();
        let evictions: f64 = set.iter().map(|candidate| candidate.evictions.price).sum();
        let lasting = set.iter().map(|candidate| self.lasting(candidate)).min().unwrap_or_default();
        let hourly = |dollars: f64, time: SignedDuration| dollars * 3600.0 / time.as_secs_f64().max(1.0);
        // Pods that wait for a place under `limits.nodes` come before any saving.
        let makes_room = set.len() > 1
            && set
                .iter()
                .map(|candidate| &candidate.claim.pool)
                .all_equal_value()
                .is_ok_and(|it| self.crowded.contains(it));
        let worthwhile = if makes_room { f64::NEG_INFINITY } else { hourly(evictions, lasting) };
        let mut start = self.simulator.without(state, set)?;
        start.only = only;
        if makes_room {
            start.slack.layout = Layout::Whole;
        }
        let is_priced = set.iter().all(|candidate| candidate.price.is_some());
        // A node whose price is not known can only be deleted.
        let ceiling = if is_priced { price - worthwhile } else { 0.0 }.max(f64::MIN_POSITIVE);
        let placed = self.simulator.place(&start, set, ceiling)?;
        let harmless = self.simulator.within(&placed, Harm::Scattered);
        let mut solver = placed.solver;
        if !is_priced && !solver.new_nodes.is_empty() {
            return Err(Stay::UnknownPrice);
        }
        // Deleting a node saves whatever it costs. Only a replacement rests on prices.
        let sold =
            set.iter().filter_map(|candidate| CapacityType::parse(candidate.claim.label(labels::CAPACITY_TYPE)?));
        let bought = solver.new_nodes.iter().map(|node| solver.capacity_type(node));
        let late = &self.simulator.problem.inputs.catalog.late_prices;
        if let Some(of) = sold.chain(bought).find(|kind| late.contains(kind)).filter(|_| !solver.new_nodes.is_empty()) {
            return Err(Stay::PricesLate { of });
        }
        let listed: f64 = solver.new_nodes.iter().map(|node| node.purchase.price).sum();
        // What a commitment no longer pays for here, it can pay for elsewhere.
        let listed_saving = if solver.new_nodes.is_empty() { price } else { f64::NEG_INFINITY };
        let covered = solver.covered_since(&state.usage);
        let (price, replacement) = (price - covered.removed, listed - covered.bought);
        let least = if makes_room { 0.0 } else { (price * LEAST_SAVING).max(worthwhile) };
        let (saving, slack) = (price - replacement, price - least - replacement);
        if covered.removed > 0.0 && slack <= 0.0 && !makes_room && !solver.new_nodes.is_empty() {
            let paid = set.iter().find_map(|candidate| paid_by(self.simulator.problem.inputs, &candidate.claim));
            if let Some(annotation) = paid.filter(|_| saving < LEAST_SAVING * covered.removed) {
                return Err(Stay::Committed { annotation });
            }
        }
        if !solver.new_nodes.is_empty() && !makes_room && saving <= price * LEAST_SAVING {
            return Err(Stay::NothingCheaper { price, replacement });
        }
        if is_priced && saving.max(listed_saving) <= worthwhile && evictions > 0.0 {
            let usual = set.iter().map(|candidate| candidate.evictions.usual_price).sum();
            return Err(Stay::TooBrief { saving, lasting, evictions, may_pay: saving > hourly(usual, LONGEST_SAVING) });
        }

        let is_spot = |candidate: &&Candidate| candidate.claim.label(labels::CAPACITY_TYPE) == Some("spot");
        let to_spot: Vec<bool> =
            solver.new_nodes.iter().map(|node| solver.capacity_type(node) == CapacityType::Spot).collect();
        let spot_to_spot = set.iter().all(is_spot) && to_spot.contains(&true);
        if spot_to_spot && !makes_room && !self.simulator.problem.inputs.options.spot_to_spot {
            return Err(Stay::SpotToSpotOff);
        }
        // Listing only the cheapest keeps the cloud's pick from being a candidate again at once.
        let most_types = (spot_to_spot && set.len() == 1).then_some(SPOT_TYPES as usize);
        let launches = solver.new_nodes.len() as f64;
        let share = |node: &NewNode| if listed > 0.0 { node.purchase.price / listed } else { 1.0 / launches };
        let highest = |node: &NewNode| node.purchase.price + slack.max(0.0) * share(node);
        let terms = |node: &NewNode| LaunchTerms { highest_price: (!makes_room).then(|| highest(node)), most_types };
        let mut proposal = self.simulator.propose(set, &mut solver, terms)?;
        proposal.price_before -= covered.removed;
        proposal.price_after -= covered.bought;
        let spot_launches = proposal.launches.iter().zip(to_spot).filter(|&(_, assignment)| assignment);
        let fewest = spot_launches.map(|(launch, _)| launch.instance_types().count()).min();
        if let Some(found) = fewest.filter(|&found| most_types.is_some_and(|wanted| found < wanted)) {
            return Err(Stay::TooFewSpotTypes { found });
        }

        let saving = proposal.price_before - proposal.price_after;
        proposal.balanced_scores = self.balanced_scores(set, saving / price.max(f64::MIN_POSITIVE));
        if let Some(&(_, score)) = proposal.balanced_scores.iter().find(|it| it.1 < BALANCED_SCORE && !makes_room) {
            return Err(Stay::NotWorthTheEvictions { score });
        }
        harmless?;
        let weight: f64 = set.iter().map(|candidate| candidate.evictions.weight).sum();
        let gain = if makes_room { saving } else { saving - worthwhile };
        Ok(Saving { proposal, after: solver.state, score: gain / weight.powf(EVICTION_EXPONENT) })
    }

    fn lasting(&self, candidate: &Candidate) -> SignedDuration {
        let turnover = self.turnovers.get(&candidate.claim.pool).copied();
        evictions::lasting(&candidate.claim, turnover, self.simulator.problem.inputs.now)
    }

    fn totals(&self, pool: &SmolStr) -> Totals {
        let inputs = self.simulator.problem.inputs;
        *self.pool_totals.borrow_mut().entry(pool.clone()).or_insert_with(|| {
            let mut totals = Totals::default();
            for claim in inputs.cluster.claims_in(pool).filter(|claim| inputs.cluster.node_of(claim).is_some()) {
                totals.price += inputs.catalog.price_of(claim).unwrap_or(0.0);
                totals.weight += Evictions::of(inputs.cluster, claim, inputs.now).weight;
            }
            totals
        })
    }

    /// For each `Balanced` pool, the share of its price saved over the share of its pods evicted.
    fn balanced_scores(&self, set: &[&Candidate], share_saved: f64) -> Vec<(SmolStr, f64)> {
        let pools = &self.simulator.problem.inputs.cluster.pools;
        let is_balanced = |name: &&SmolStr| {
            let policy = pools.get(*name).map(|pool| pool.object.spec.disruption.consolidation_policy);
            policy == Some(ConsolidationPolicy::Balanced)
        };
        let score = |pool: &SmolStr| {
            let (all, own) = (self.totals(pool), set.iter().filter(|candidate| candidate.claim.pool == *pool));
            let price: f64 = own.clone().filter_map(|candidate| candidate.price).sum();
            let cost: f64 = own.map(|candidate| candidate.evictions.weight).sum();
            let score = if all.price > 0.0 { (share_saved * price / all.price) / (cost / all.weight) } else { 0.0 };
            (pool.clone(), score)
        };
        set.iter().map(|candidate| &candidate.claim.pool).sorted().dedup().filter(is_balanced).map(score).collect()
    }
}

fn crowded(simulator: &Simulator) -> BTreeSet<SmolStr> {
    let inputs = simulator.problem.inputs;
    // A node that is leaving is about to make room.
    let is_full = |pool: &SmolStr| {
        let limit = inputs.cluster.pools.get(pool).and_then(|pool| pool.limits.stated(resources::NODES));
        let claims = || inputs.cluster.claims_in(pool);
        limit.is_some_and(|limit| claims().count() as i64 == limit)
            && claims().all(|claim| !claim.is_deleting() && claim.leaving_by().is_none())
    };
    let full: BTreeSet<_> = simulator
        .candidates
        .iter()
        .map(|candidate| &candidate.claim.pool)
        .dedup()
        .filter(|pool| is_full(pool))
        .collect();
    if full.is_empty() || simulator.first_movable == 0 {
        return BTreeSet::new();
    }
    let unplaced = schedule::plan(inputs, &|_| true).unplaced;
    let real = unplaced.iter().filter(|group| group.pods.iter().any(|pod| !pod.is_virtual()));
    let is_limit =
        |why: &PoolRefusal| matches!(why, PoolRefusal::Limit { resource, .. } if resource == resources::NODES);
    let refusals = real.flat_map(|group| group.refusal.by_pool());
    refusals.filter(|(pool, why)| full.contains(pool) && is_limit(why)).map(|(pool, _)| pool.clone()).collect()
}
