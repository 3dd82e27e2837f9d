//! Fills what is left of the commitments before anything is bought at its own price.
//!
//! Some of the pods are packed on only the offers that a commitment covers, in any pool that suits them. The nodes that
//! add less to the bill than their pods would cost otherwise are kept, and the other pods are packed as usual.

use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use joiner_api::{CapacityType, Requirement, Requirements, labels};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::{QueuedPod, Solver};
use crate::model::Coverage;
use crate::schedule::pack::{self, Item, NewNode};
use crate::schedule::problem::{CompiledPool, Covered, OfferSet, Usage, covers, shared_offers};
use crate::schedule::rules::{Amounts, amounts};

/// The dearest node of each pass, as a multiple of what is left of a Savings Plan. The last may overflow it.
const CEILINGS: [f64; 4] = [1.0, 1.0, 1.0, 4.0];

/// The packer is given about this many times the pods that the commitment can hold, so that it has a choice.
const CHOICE: f64 = 2.0;

type Queues<'w> = BTreeMap<usize, Vec<QueuedPod<'w>>>;

/// The offers of one pool that a commitment could pay for.
struct CoveredOffers {
    /// Names this set of offers among the pool's.
    name: SmolStr,
    offers: FixedBitSet,
    requirements: Requirements,
    /// The most CPU and memory that what is left could buy.
    holds: [f64; 2],
}

impl<'w> Solver<'w> {
    /// Takes the pods that it buys nodes for out of `queues`.
    pub(super) fn fill_commitments(&mut self, queues: &mut Queues<'w>) {
        let (problem, mut usage) = (self.problem, self.usage());
        for (index, commitment) in problem.discounts.commitments.iter().enumerate() {
            let is_plan = matches!(commitment.coverage, Coverage::SavingsPlan { .. });
            for pool in &problem.pools {
                let mut fruitless = None;
                for &ceiling in &CEILINGS[..if is_plan { CEILINGS.len() } else { 1 }] {
                    let left = problem.discounts.left(&usage, index);
                    if queues.is_empty() || left < 1e-6 || fruitless == Some(ceiling) {
                        continue;
                    }
                    let covered = CoveredOffers::new(pool, index, &commitment.coverage, left * ceiling);
                    if !covered.is_some_and(|covered| self.fill(index, pool, &covered, queues, &mut usage)) {
                        fruitless = Some(ceiling);
                    }
                }
            }
        }
    }

    /// Answers whether it bought anything.
    fn fill(
        &mut self,
        commitment: usize,
        pool: &'w CompiledPool<'w>,
        covered: &CoveredOffers,
        queues: &mut Queues<'w>,
        usage: &mut Usage,
    ) -> bool {
        let (problem, discounts) = (self.problem, &self.problem.discounts);
        let mut remaining = self.state.remaining(pool);
        let (mut items, mut origins, mut total) = (Vec::new(), FxHashMap::default(), Amounts::from_elem(0, 2));
        // A pod that has no cheaper way to run gains most.
        let is_flexible = |(home, queued): &(usize, &QueuedPod)| {
            queued.offer_set.offers.minimum().map(|rank| problem.pools[*home].capacity_type(rank))
                != Some(CapacityType::OnDemand)
        };
        let all = queues.iter().flat_map(|(&home, queue)| queue.iter().map(move |queued| (home, queued)));
        for (home, queued) in all.clone().filter(|own| !is_flexible(own)).chain(all.filter(is_flexible)) {
            let need = &problem.class_of(queued.entry).need;
            let offer_set =
                if home == pool.index { Some(queued.offer_set.clone()) } else { self.offer_set_in(pool, home, queued) };
            let offer_set = offer_set
                .and_then(|offer_set| offer_set.within(pool, &covered.name, &covered.offers, &covered.requirements));
            let Some(offer_set) = offer_set.filter(|own| pool.holding(&own.offers, need, &remaining).next().is_some())
            else {
                continue;
            };
            items.push(Item::new(problem, queued.entry, offer_set, &queued.level.rules.host));
            origins.insert(queued.entry, (home, queued.offer_set.clone()));
            amounts::add(&mut total, need, 1);
            if total.iter().zip(covered.holds).any(|(&total, holds)| total as f64 > CHOICE * holds) {
                break;
            }
        }
        if items.is_empty() {
            return false;
        }
        let (new_nodes, _) = pack::pack(pool, &items, &mut remaining, pack::Style::Tight).unwrap_or_default();

        let priced =
            new_nodes.into_iter().map(|node| (self.price_otherwise(&node, &origins, usage), node)).collect_vec();
        let gain = |(otherwise, node): &(f64, NewNode)| otherwise.min(1e6) / node.purchase.price.max(1e-9);
        let mut served = FxHashSet::default();
        for (_, mut node) in priced.into_iter().sorted_by(|a, b| gain(b).total_cmp(&gain(a))) {
            let discounted = discounts.use_of_new_node(pool, &node);
            let is_cheaper = discounts.marginal(usage, node.purchase.price, discounted)
                < self.price_otherwise(&node, &origins, usage) + 1e-9;
            if discounts.left(usage, commitment) < 1e-6 || !is_cheaper {
                remaining.refund(&node.purchase);
                continue;
            }
            usage.add(discounted, 1);
            served.extend(node.entries.iter().copied());
            node.commitment = Some(commitment);
            self.state.count_on_hosts(&node.host, 1);
            self.new_nodes.push(node);
        }
        self.state.set_remaining(pool, remaining);
        queues.values_mut().for_each(|queue| queue.retain(|queued| !served.contains(&queued.entry)));
        queues.retain(|_, queue| !queue.is_empty());
        !served.is_empty()
    }

    /// What the new node's pods would add to the bill on one node of each pool that they were bound for.
    fn price_otherwise(
        &mut self,
        node: &NewNode,
        origins: &FxHashMap<usize, (usize, Rc<OfferSet>)>,
        usage: &Usage,
    ) -> f64 {
        let problem = self.problem;
        let by_home = node.entries.iter().copied().sorted_by_key(|entry| origins[entry].0).collect_vec();
        let price = |entries: &[usize]| {
            let (pool, mut load) = (&problem.pools[origins[&entries[0]].0], Amounts::from_elem(0, node.load.len()));
            entries.iter().for_each(|&entry| amounts::add(&mut load, &problem.class_of(entry).need, 1));
            let offers = shared_offers(entries.iter().map(|entry| &*origins[entry].1).dedup_by(|a, b| a.id == b.id))?;
            let (purchase, _) = pool.cheapest_alone(&offers, &load, &self.state.remaining(pool))?;
            let discounted = problem.discounts.use_of_rank(pool, purchase.rank, &pool.model.requirements);
            Some(problem.discounts.marginal(usage, purchase.price, discounted))
        };
        let prices = by_home.chunk_by(|a, b| origins[a].0 == origins[b].0).map(price);
        prices.sum::<Option<f64>>().unwrap_or(f64::INFINITY)
    }

    /// With the nodes that this solver buys.
    pub(super) fn usage(&self) -> Usage {
        let mut usage = self.state.usage.clone();
        self.count_new_nodes(&mut usage, 1);
        usage
    }

    fn count_new_nodes(&self, usage: &mut Usage, times: i64) {
        let problem = self.problem;
        self.new_nodes
            .iter()
            .for_each(|node| usage.add(problem.discounts.use_of_new_node(&problem.pools[node.pool], node), times));
    }

    /// For a solver that has solved, and that started from `earlier` less some nodes.
    pub fn covered_since(&self, earlier: &Usage) -> Covered {
        let discounts = &self.problem.discounts;
        if discounts.is_empty() {
            return Covered::default();
        }
        let mut bare = self.state.usage.clone();
        self.count_new_nodes(&mut bare, -1);
        let least = discounts.relief(&bare);
        Covered { removed: discounts.relief(earlier) - least, bought: discounts.relief(&self.state.usage) - least }
    }
}

impl CoveredOffers {
    /// `None` if the pool offers nothing that fits in what is left.
    fn new(pool: &CompiledPool, index: usize, coverage: &Coverage, left: f64) -> Option<Self> {
        let (market, mut requirements) = (pool.market, Requirements::default());
        requirements.add(labels::CAPACITY_TYPE, Requirement::exactly(Some(CapacityType::OnDemand.as_str())));
        if let Coverage::ReservedInstances { zone: Some(zone), .. } = coverage {
            requirements.add(labels::ZONE, Requirement::exactly(Some(zone)));
        }
        let (mut offers, mut holds) = (FixedBitSet::with_capacity(market.offers().len()), [0.0f64; 2]);
        for (rank, offer) in pool.on_offer().ones().map(|rank| (rank, &market.offers()[rank])) {
            let nodes = if matches!(coverage, Coverage::SavingsPlan { .. }) {
                left / offer.instance_price.max(1e-9)
            } else {
                left
            };
            let offering = market.offering(offer);
            if nodes >= 1.0 - 1e-6
                && offering.capacity_type == CapacityType::OnDemand
                && covers(coverage, market.instance_type(offer), Some(&offering.zone))
            {
                offers.insert(rank);
                let room = pool.sizes().room(offer.kind);
                holds = [0, 1].map(|axis| holds[axis].max(nodes * room[axis] as f64));
            }
        }
        // The sets of one commitment only grow with what is left, so their sizes tell them apart.
        let size = Some(offers.count_ones(..)).filter(|&size| size > 0)?;
        Some(Self { name: format_smolstr!("{size} offers of {index}"), offers, requirements, holds })
    }
}
