//! Whether removing a set of nodes saves enough, under the rules for spot and for the `Balanced` policy.

use std::cell::RefCell;
use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::node_pool::ConsolidationPolicy;
use joiner_api::tuning::MinSaving;
use joiner_api::{CapacityType, labels};
use smol_str::SmolStr;

use super::simulator::{Candidate, Simulator, Style, eviction_cost};
use super::{Proposal, Stay};
use crate::schedule::{LaunchTerms, NewNode, SPOT_TYPES, State, paid_by};

/// The share of the removed nodes' price that must be saved, whichever types are launched. It starts above zero, so that
/// a fleet does not chase small changes in spot prices, and rises with each pod evicted, up to a ceiling.
const LEAST_SAVING: f64 = 0.02;
const SAVING_PER_EVICTION: f64 = 0.004;
const MOST_SAVING_ASKED: f64 = 0.10;

/// A rehearsal cannot foresee all that kube-scheduler does, so a move may leave a pod over, and a small node is bought
/// for it. Tidying that node away could leave another, without end. So a young node is moved only for a saving that matters to its
/// pool: the lesser of these shares of the pool's price and of its mean node's.
const YOUTH: SignedDuration = SignedDuration::from_hours(1);
const SHARE_OF_POOL: f64 = 0.004;
const SHARE_OF_MEAN_NODE: f64 = 0.25;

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
    pool_totals: RefCell<BTreeMap<SmolStr, Totals>>,
}

/// Of all of a pool's nodes.
#[derive(Clone, Copy, Default)]
struct Totals {
    nodes: f64,
    price: f64,
    eviction_cost: f64,
}

impl<'s> Appraiser<'s> {
    pub fn new(simulator: &'s Simulator<'s>) -> Self {
        Self { simulator, pool_totals: RefCell::default() }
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

    /// A move that is too tight for the scheduler may still save when it is planned loosely.
    fn appraise_as(&self, state: &State, set: &[&Candidate], only: Option<CapacityType>) -> Result<Saving, Stay> {
        self.appraise_in(Style { only, ..Style::default() }, state, set).or_else(|stay| match stay {
            Stay::TooTight { .. } => {
                self.appraise_in(Style { only, is_loose: true, ..Style::default() }, state, set).map_err(|_| stay)
            }
            _ => Err(stay),
        })
    }

    fn appraise_in(&self, style: Style, state: &State, set: &[&Candidate]) -> Result<Saving, Stay> {
        let price: f64 = set.iter().filter_map(|candidate| candidate.price).sum();
        let mut solver = self.simulator.solve(state, set, style)?;
        let is_priced = set.iter().all(|candidate| candidate.price.is_some());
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
        let covered = solver.covered_since(&state.usage);
        let (price, replacement) = (price - covered.removed, listed - covered.bought);
        let evictions: f64 = set.iter().map(|candidate| candidate.eviction_cost).sum();
        let asked = (LEAST_SAVING + SAVING_PER_EVICTION * (evictions - 1.0)).min(MOST_SAVING_ASKED);
        let worthwhile = self.worthwhile_while_young(set);
        let floor = self.min_saving(set, price);
        let least = (price * asked).max(worthwhile).max(floor.map_or(0.0, |floor| floor.dollars(price)));
        let (saving, slack) = (price - replacement, price - least - replacement);
        if covered.removed > 0.0 && slack <= 0.0 && !solver.new_nodes.is_empty() {
            let paid = set.iter().find_map(|candidate| paid_by(self.simulator.problem.inputs, &candidate.claim));
            if let Some(annotation) = paid.filter(|_| saving < LEAST_SAVING * covered.removed) {
                return Err(Stay::Committed { annotation });
            }
        }
        if let Some(least) = floor.filter(|floor| saving > 0.0 && saving < floor.dollars(price)) {
            return Err(Stay::BelowMinSaving { saving, least });
        }
        if saving < worthwhile && saving > price * asked {
            return Err(Stay::TooYoung { saving });
        }
        if !solver.new_nodes.is_empty() && slack <= 0.0 {
            return Err(Stay::NothingCheaper { price, replacement });
        }

        let is_spot = |candidate: &&Candidate| candidate.claim.label(labels::CAPACITY_TYPE) == Some("spot");
        let to_spot: Vec<bool> =
            solver.new_nodes.iter().map(|node| solver.capacity_type(node) == CapacityType::Spot).collect();
        let spot_to_spot = set.iter().all(is_spot) && to_spot.contains(&true);
        if spot_to_spot && !self.simulator.problem.inputs.options.spot_to_spot {
            return Err(Stay::SpotToSpotOff);
        }
        // Listing only the cheapest keeps the cloud's pick from being a candidate again at once.
        let most_types = (spot_to_spot && set.len() == 1).then_some(SPOT_TYPES as usize);
        let launches = solver.new_nodes.len() as f64;
        let share = |node: &NewNode| if listed > 0.0 { node.purchase.price / listed } else { 1.0 / launches };
        let terms =
            |node: &NewNode| LaunchTerms { highest_price: Some(node.purchase.price + slack * share(node)), most_types };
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
        if let Some(&(_, score)) = proposal.balanced_scores.iter().find(|(_, score)| *score < BALANCED_SCORE) {
            return Err(Stay::NotWorthTheEvictions { score });
        }
        if let Some(stranded) = self.simulator.rehearse(state, set, &solver.new_nodes, &proposal.launches) {
            return Err(self.simulator.too_tight(&stranded));
        }
        Ok(Saving { proposal, after: solver.state, score: saving / evictions.powf(EVICTION_EXPONENT) })
    }

    /// The highest that any of the nodes' pools asks for.
    fn min_saving(&self, set: &[&Candidate], price: f64) -> Option<MinSaving> {
        let pools =
            set.iter().filter_map(|candidate| self.simulator.problem.inputs.cluster.pools.get(&candidate.claim.pool));
        let floors = pools.filter_map(|pool| pool.tuning.consolidate_min_saving);
        floors.max_by(|a, b| a.dollars(price).total_cmp(&b.dollars(price)))
    }

    fn worthwhile_while_young(&self, set: &[&Candidate]) -> f64 {
        let now = self.simulator.problem.inputs.now;
        let young = set.iter().filter(|candidate| now.duration_since(candidate.claim.created()) < YOUTH);
        let least = |totals: Totals| totals.price * SHARE_OF_POOL.min(SHARE_OF_MEAN_NODE / totals.nodes.max(1.0));
        young.map(|candidate| least(self.totals(&candidate.claim.pool))).fold(0.0, f64::max)
    }

    fn totals(&self, pool: &SmolStr) -> Totals {
        let inputs = self.simulator.problem.inputs;
        *self.pool_totals.borrow_mut().entry(pool.clone()).or_insert_with(|| {
            let mut totals = Totals::default();
            for claim in inputs.cluster.claims_in(pool).filter(|claim| inputs.cluster.node_of(claim).is_some()) {
                totals.nodes += 1.0;
                totals.price += inputs.catalog.price_of(claim).unwrap_or(0.0);
                totals.eviction_cost += eviction_cost(inputs.cluster, claim);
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
            let cost: f64 = own.map(|candidate| candidate.eviction_cost).sum();
            let score =
                if all.price > 0.0 { (share_saved * price / all.price) / (cost / all.eviction_cost) } else { 0.0 };
            (pool.clone(), score)
        };
        set.iter().map(|candidate| &candidate.claim.pool).sorted().dedup().filter(is_balanced).map(score).collect()
    }
}
