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

use super::{Solver, Ticket};
use crate::model::Coverage;
use crate::schedule::amounts::{self, Amounts};
use crate::schedule::bin::{Bin, shared_offers};
use crate::schedule::cover::{Covered, Usage, covers};
use crate::schedule::pack::{self, Item};
use crate::schedule::reach::Reach;
use crate::schedule::supply::Supply;

/// The dearest node of each pass, as a multiple of what is left of a Savings Plan. The last may overflow it.
const CEILINGS: [f64; 4] = [1.0, 1.0, 1.0, 4.0];

/// The packer is given about this many times the pods that the commitment can hold, so that it has a choice.
const CHOICE: f64 = 2.0;

type Tickets<'w> = BTreeMap<usize, Vec<Ticket<'w>>>;

/// The offers of one pool that a commitment could pay for.
struct Shelf {
    /// Names this set of offers among the pool's.
    name: SmolStr,
    offers: FixedBitSet,
    requirements: Requirements,
    /// The most CPU and memory that what is left could buy.
    holds: [f64; 2],
}

impl<'w> Solver<'w> {
    /// Takes the pods that it buys nodes for out of `tickets`.
    pub(super) fn fill_commitments(&mut self, tickets: &mut Tickets<'w>) {
        let (world, mut usage) = (self.world, self.usage());
        for (index, commitment) in world.cover.commitments.iter().enumerate() {
            let is_plan = matches!(commitment.coverage, Coverage::SavingsPlan { .. });
            for supply in &world.supplies {
                let mut fruitless = None;
                for &ceiling in &CEILINGS[..if is_plan { CEILINGS.len() } else { 1 }] {
                    let left = world.cover.left(&usage, index);
                    if tickets.is_empty() || left < 1e-6 || fruitless == Some(ceiling) {
                        continue;
                    }
                    let shelf = Shelf::new(supply, index, &commitment.coverage, left * ceiling);
                    if !shelf.is_some_and(|shelf| self.fill(index, supply, &shelf, tickets, &mut usage)) {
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
        supply: &'w Supply<'w>,
        shelf: &Shelf,
        tickets: &mut Tickets<'w>,
        usage: &mut Usage,
    ) -> bool {
        let (world, cover) = (self.world, &self.world.cover);
        let mut stock = self.state.stock(supply);
        let (mut items, mut origins, mut total) = (Vec::new(), FxHashMap::default(), Amounts::from_elem(0, 2));
        // A pod that has no cheaper way to run gains most.
        let is_flexible = |(home, ticket): &(usize, &Ticket)| {
            ticket.reach.offers.minimum().map(|rank| world.supplies[*home].capacity_type(rank))
                != Some(CapacityType::OnDemand)
        };
        let all = tickets.iter().flat_map(|(&home, queue)| queue.iter().map(move |ticket| (home, ticket)));
        for (home, ticket) in all.clone().filter(|own| !is_flexible(own)).chain(all.filter(is_flexible)) {
            let need = &world.job_of(ticket.entry).need;
            let reach =
                if home == supply.index { Some(ticket.reach.clone()) } else { self.reach_in(supply, home, ticket) };
            let reach = reach.and_then(|reach| reach.within(supply, &shelf.name, &shelf.offers, &shelf.requirements));
            let Some(reach) = reach.filter(|own| supply.holding(&own.offers, need, &stock).next().is_some()) else {
                continue;
            };
            items.push(Item::new(world, ticket.entry, reach, &ticket.level.rules.host));
            origins.insert(ticket.entry, (home, ticket.reach.clone()));
            amounts::add(&mut total, need, 1);
            if total.iter().zip(shelf.holds).any(|(&total, holds)| total as f64 > CHOICE * holds) {
                break;
            }
        }
        if items.is_empty() {
            return false;
        }
        let (bins, _) = pack::pack(supply, items.into_iter(), &mut stock, false);

        let priced = bins.into_iter().map(|bin| (self.price_otherwise(&bin, &origins, usage), bin)).collect_vec();
        let gain = |(otherwise, bin): &(f64, Bin)| otherwise.min(1e6) / bin.quote.price.max(1e-9);
        let mut served = FxHashSet::default();
        for (_, mut bin) in priced.into_iter().sorted_by(|a, b| gain(b).total_cmp(&gain(a))) {
            let node = cover.use_of_bin(supply, &bin);
            let is_cheaper =
                cover.marginal(usage, bin.quote.price, node) < self.price_otherwise(&bin, &origins, usage) + 1e-9;
            if cover.left(usage, commitment) < 1e-6 || !is_cheaper {
                stock.refund(&bin.quote);
                continue;
            }
            usage.add(node, 1);
            served.extend(bin.entries.iter().copied());
            bin.commitment = Some(commitment);
            self.state.count_on_hosts(&bin.host, 1);
            self.bins.push(bin);
        }
        self.state.set_stock(supply, stock);
        tickets.values_mut().for_each(|queue| queue.retain(|ticket| !served.contains(&ticket.entry)));
        tickets.retain(|_, queue| !queue.is_empty());
        !served.is_empty()
    }

    /// What the bin's pods would add to the bill on one node of each pool that they were bound for.
    fn price_otherwise(&mut self, bin: &Bin, origins: &FxHashMap<usize, (usize, Rc<Reach>)>, usage: &Usage) -> f64 {
        let world = self.world;
        let by_home = bin.entries.iter().copied().sorted_by_key(|entry| origins[entry].0).collect_vec();
        let price = |entries: &[usize]| {
            let (supply, mut load) = (&world.supplies[origins[&entries[0]].0], Amounts::from_elem(0, bin.load.len()));
            entries.iter().for_each(|&entry| amounts::add(&mut load, &world.job_of(entry).need, 1));
            let offers = shared_offers(entries.iter().map(|entry| &*origins[entry].1).dedup_by(|a, b| a.id == b.id))?;
            let (quote, _) = supply.quote_alone(&offers, &load, &self.state.stock(supply))?;
            let node = world.cover.use_of_rank(supply, quote.rank, &supply.pool.requirements);
            Some(world.cover.marginal(usage, quote.price, node))
        };
        let prices = by_home.chunk_by(|a, b| origins[a].0 == origins[b].0).map(price);
        prices.sum::<Option<f64>>().unwrap_or(f64::INFINITY)
    }

    /// With the nodes that this solver buys.
    pub(super) fn usage(&self) -> Usage {
        let mut usage = self.state.usage.clone();
        self.count_bins(&mut usage, 1);
        usage
    }

    fn count_bins(&self, usage: &mut Usage, times: i64) {
        let world = self.world;
        self.bins.iter().for_each(|bin| usage.add(world.cover.use_of_bin(&world.supplies[bin.supply], bin), times));
    }

    /// For a solver that has solved, and that started from `earlier` less some nodes.
    pub fn covered_since(&self, earlier: &Usage) -> Covered {
        let cover = &self.world.cover;
        if cover.is_empty() {
            return Covered::default();
        }
        let mut bare = self.state.usage.clone();
        self.count_bins(&mut bare, -1);
        let least = cover.relief(&bare);
        Covered { removed: cover.relief(earlier) - least, bought: cover.relief(&self.state.usage) - least }
    }
}

impl Shelf {
    /// `None` if the pool offers nothing that fits in what is left.
    fn new(supply: &Supply, index: usize, coverage: &Coverage, left: f64) -> Option<Self> {
        let (market, mut requirements) = (supply.market, Requirements::default());
        requirements.add(labels::CAPACITY_TYPE, Requirement::exactly(Some(CapacityType::OnDemand.as_str())));
        if let Coverage::ReservedInstances { zone: Some(zone), .. } = coverage {
            requirements.add(labels::ZONE, Requirement::exactly(Some(zone)));
        }
        let (mut offers, mut holds) = (FixedBitSet::with_capacity(market.offers().len()), [0.0f64; 2]);
        for (rank, offer) in supply.on_offer().ones().map(|rank| (rank, &market.offers()[rank])) {
            let nodes =
                if matches!(coverage, Coverage::SavingsPlan { .. }) { left / offer.price.max(1e-9) } else { left };
            if nodes < 1.0 - 1e-6 {
                break;
            }
            let offering = market.offering(offer);
            if offering.capacity_type == CapacityType::OnDemand
                && covers(coverage, market.instance_type(offer), Some(&offering.zone))
            {
                offers.insert(rank);
                let room = supply.shapes().room(offer.kind);
                holds = [0, 1].map(|axis| holds[axis].max(nodes * room[axis] as f64));
            }
        }
        Some(Self { name: format_smolstr!("{index} up to {}", offers.maximum()?), offers, requirements, holds })
    }
}
