//! What it costs to buy one node that holds a given load, within the pool's limits and `minValues`.

use std::collections::{BTreeMap, BTreeSet};

use fixedbitset::FixedBitSet;
use joiner_api::{CapacityType, Offering, Resources, resources};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::pool::CompiledPool;
use super::shared_limits::{SharedLimits, millionths};
use crate::catalog::{Offer, cheapest_with_credits};
use crate::schedule::refusal::PoolRefusal;
use crate::schedule::rules::{Amounts, amounts, fits};

/// How many types a spot request should choose from, so that EC2 can avoid the ones that it is about to reclaim.
pub(crate) const SPOT_TYPES: u32 = 15;

/// What a pool may still buy.
#[derive(Debug, Clone)]
pub(crate) struct Remaining {
    pub headroom: Amounts,
    /// Instances spoken for, by reservation. All pools share it.
    pub reserved: BTreeMap<SmolStr, u32>,
}

/// How much choice a claim must leave to the cloud.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Flexibility {
    /// In step with the pool's `min_values`.
    pub min_values: SmallVec<[u32; 2]>,
    pub spot_types: u32,
}

#[derive(Debug, Clone)]
pub(crate) struct Purchase {
    /// The cheapest offer, as its rank in the market.
    pub rank: usize,
    /// The whole bill, with the CPU credits of its load.
    pub price: f64,
    /// The most that a launch takes from each limit, among the fewest types that meet `minValues`.
    pub charge: Amounts,
    pub reservation: Option<SmolStr>,
}

impl Remaining {
    pub fn take(&mut self, purchase: &Purchase) {
        amounts::add(&mut self.headroom, &purchase.charge, -1);
        if let Some(id) = &purchase.reservation {
            *self.reserved.entry(id.clone()).or_default() += 1;
        }
    }

    pub fn refund(&mut self, purchase: &Purchase) {
        amounts::add(&mut self.headroom, &purchase.charge, 1);
        if let Some(taken) = purchase.reservation.as_ref().and_then(|id| self.reserved.get_mut(id)) {
            *taken -= 1;
        }
    }

    pub fn covers(&self, purchase: &Purchase, pool: &CompiledPool) -> bool {
        fits(&purchase.charge, &self.headroom) && self.has(pool, &pool.market.offers()[purchase.rank])
    }

    /// How many more nodes the tightest limit on their number allows.
    pub fn slots(&self, pool: &CompiledPool) -> Option<i64> {
        let limits = pool.limits.iter().zip(&self.headroom);
        limits.filter(|((name, _), _)| name == resources::NODES).map(|(_, &left)| left).min()
    }

    pub(crate) fn has(&self, pool: &CompiledPool, offer: &Offer) -> bool {
        let reservation = pool.market.offering(offer).reservation.as_ref();
        fits(pool.sizes().charge(offer.kind), &self.headroom)
            && pool.priced.iter().all(|&limit| millionths(offer.instance_price) <= self.headroom[limit])
            && reservation.is_none_or(|r| self.reserved.get(&r.id).copied().unwrap_or(0) < r.free)
    }
}

/// The distinct values of each `minValues` key among some types.
pub(crate) struct Values<'s> {
    pool: &'s CompiledPool<'s>,
    seen: SmallVec<[BTreeSet<&'s str>; 2]>,
}

impl<'s> Values<'s> {
    pub fn new(pool: &'s CompiledPool<'s>) -> Self {
        Self { pool, seen: pool.min_values.iter().map(|_| BTreeSet::new()).collect() }
    }

    /// Answers whether the type adds a value that `wanted` still lacks.
    pub fn add(&mut self, kind: u32, wanted: &[u32]) -> bool {
        let instance_type = &self.pool.market.types()[kind as usize];
        let mut useful = false;
        for (((key, _), seen), &wanted) in self.pool.min_values.iter().zip(&mut self.seen).zip(wanted) {
            let before = seen.len();
            if before < wanted as usize {
                let offerings = if Offering::KEYS.contains(&key.as_str()) { usize::MAX } else { 1 };
                seen.extend(instance_type.offerings.iter().take(offerings).filter_map(|o| instance_type.label(o, key)));
                useful |= seen.len() > before;
            }
        }
        useful
    }

    pub fn counts(&self) -> impl Iterator<Item = u32> {
        self.seen.iter().map(|seen| seen.len() as u32)
    }

    pub fn meet(&self, wanted: &[u32]) -> bool {
        self.counts().zip(wanted).all(|(found, &wanted)| found >= wanted)
    }
}

impl CompiledPool<'_> {
    pub(crate) fn capacity_type(&self, rank: usize) -> CapacityType {
        self.market.offering(&self.market.offers()[rank]).capacity_type
    }

    /// The offers that hold the load and that are within what remains, in order of rank.
    pub(crate) fn holding<'s>(
        &'s self,
        offers: &'s FixedBitSet,
        load: &'s [i64],
        remaining: &'s Remaining,
    ) -> impl Iterator<Item = (usize, &'s Offer)> {
        let sizes = self.sizes();
        let ranked = offers.ones().map(|rank| (rank, &self.market.offers()[rank]));
        ranked.filter(move |(_, offer)| fits(load, sizes.room(offer.kind)) && remaining.has(self, offer))
    }

    /// Exotic types are launched only when no other will do, so their prices count only then.
    pub(crate) fn cheapest(
        &self,
        offers: &FixedBitSet,
        load: &[i64],
        flexibility: &Flexibility,
        remaining: &Remaining,
    ) -> Option<Purchase> {
        [false, true].into_iter().find_map(|exotic| self.cheapest_among(offers, load, flexibility, remaining, exotic))
    }

    fn cheapest_among(
        &self,
        offers: &FixedBitSet,
        load: &[i64],
        flexibility: &Flexibility,
        remaining: &Remaining,
        exotic: bool,
    ) -> Option<Purchase> {
        let sizes = self.sizes();
        let is_reserved = |offer: &Offer| self.market.offering(offer).reservation.is_some();
        let allowed = |offer: &Offer| exotic || !sizes.exotic.contains(offer.kind as usize) || is_reserved(offer);
        let allowed_holding = || self.holding(offers, load, remaining).filter(|(_, offer)| allowed(offer));
        let mut holding = allowed_holding().peekable();
        let credits = |offer: &Offer| sizes.credits(offer.kind).cost(load[0]);
        // Finding the first is most of the work, so it is repeated only where credits could change the answer.
        let (rank, price) = match *holding.peek()? {
            (rank, first) if credits(first) == 0.0 => (rank, first.price),
            _ => cheapest_with_credits(allowed_holding(), credits)?,
        };
        let cheapest = &self.market.offers()[rank];
        let offering = self.market.offering(cheapest);
        let reservation = offering.reservation.as_ref().map(|reservation| reservation.id.clone());
        let mut purchase = Purchase { rank, price, charge: self.charge_for(cheapest), reservation };
        let spot_types = if offering.capacity_type == CapacityType::Spot { flexibility.spot_types as usize } else { 0 };
        if purchase.reservation.is_some() || (flexibility.min_values.is_empty() && spot_types <= 1) {
            return Some(purchase);
        }
        let (mut values, mut kinds) = (Values::new(self), SmallVec::<[u32; 16]>::new());
        for (_, offer) in holding.filter(|(_, offer)| !is_reserved(offer)) {
            if values.add(offer.kind, &flexibility.min_values) {
                amounts::raise(&mut purchase.charge, sizes.charge(offer.kind));
            }
            if kinds.len() < spot_types && !kinds.contains(&offer.kind) {
                kinds.push(offer.kind);
            }
            if kinds.len() >= spot_types && values.meet(&flexibility.min_values) {
                return Some(purchase);
            }
        }
        None
    }

    /// What a claim must keep open, given its first pod.
    pub(crate) fn flexibility(&self, offers: &FixedBitSet, need: &[i64], remaining: &Remaining) -> Flexibility {
        let mut min_values: SmallVec<_> = self.min_values.iter().map(|&(_, wanted)| wanted).collect();
        if self.inputs.options.relax_min_values && !min_values.is_empty() {
            let found = self.values_holding(offers, need, remaining);
            min_values.iter_mut().zip(found).for_each(|(wanted, found)| *wanted = found.min(*wanted));
        }
        let mut holding = self.holding(offers, need, remaining).peekable();
        let mut kinds = SmallVec::<[u32; 16]>::new();
        if holding.peek().is_some_and(|&(rank, _)| self.capacity_type(rank) == CapacityType::Spot) {
            for (_, offer) in holding {
                kinds.extend(Some(offer.kind).filter(|kind| !kinds.contains(kind)));
                if kinds.len() == SPOT_TYPES as usize {
                    break;
                }
            }
        }
        Flexibility { min_values, spot_types: if kinds.len() == SPOT_TYPES as usize { SPOT_TYPES } else { 0 } }
    }

    fn values_holding(&self, offers: &FixedBitSet, need: &[i64], remaining: &Remaining) -> Vec<u32> {
        let wanted: Vec<_> = self.min_values.iter().map(|&(_, wanted)| wanted).collect();
        let mut values = Values::new(self);
        for (_, offer) in self.holding(offers, need, remaining) {
            values.add(offer.kind, &wanted);
        }
        values.counts().collect()
    }

    /// The purchase for a node that holds one pod.
    pub(crate) fn cheapest_alone(
        &self,
        offers: &FixedBitSet,
        need: &[i64],
        remaining: &Remaining,
    ) -> Option<(Purchase, Flexibility)> {
        let flexibility = self.flexibility(offers, need, remaining);
        Some((self.cheapest(offers, need, &flexibility, remaining)?, flexibility))
    }

    /// Why [`Self::cheapest_alone`] has no answer.
    pub(crate) fn why_not(
        &self,
        offers: &FixedBitSet,
        need: &[i64],
        requests: &Resources,
        remaining: &Remaining,
        shared_limits: &SharedLimits,
    ) -> PoolRefusal {
        let sizes = self.sizes();
        let kinds = || offers.ones().map(|rank| self.market.offers()[rank].kind);
        if !kinds().any(|kind| fits(need, sizes.room(kind))) {
            let is_short = |&axis: &usize| need[axis] > 0 && kinds().all(|kind| sizes.room(kind)[axis] < need[axis]);
            let short = (0..need.len()).filter(is_short).map(|axis| self.axes.name(axis)).collect();
            return PoolRefusal::TooLarge { requests: requests.clone(), short };
        }
        let found = self.values_holding(offers, need, remaining);
        let unmet = self.min_values.iter().zip(found).find(|((_, wanted), found)| found < wanted);
        if let Some(((key, wanted), found)) = unmet.filter(|_| self.holding(offers, need, remaining).next().is_some()) {
            return PoolRefusal::MinValues { key: key.clone(), wanted: *wanted, found };
        }
        let passed =
            |offer| self.charge_for(offer).iter().zip(&remaining.headroom).position(|(charge, left)| charge > left);
        let ranked = offers.ones().map(|rank| &self.market.offers()[rank]);
        match ranked.filter(|offer| fits(need, sizes.room(offer.kind))).find_map(passed) {
            Some(index) if index >= self.own_limits() => {
                PoolRefusal::SharedLimit(shared_limits.breach(self.shared[index - self.own_limits()]))
            }
            Some(index) => {
                let (name, limit) = &self.limits[index];
                PoolRefusal::Limit { resource: name.clone(), limit: resources::format_amount(name, *limit) }
            }
            None => PoolRefusal::SoldOut,
        }
    }
}
