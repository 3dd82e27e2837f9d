//! The offers worth trying. One is left out when another serves the same pods, costs no more and is no smaller.

use std::cell::RefCell;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use joiner_api::instance_type::Credits;
use rustc_hash::FxHashMap;

use super::worth::Rates;
use crate::catalog::Offer;
use crate::schedule::problem::{CompiledPool, OfferSet};
use crate::schedule::rules::{Amounts, fits};

pub(crate) struct Frontier {
    /// Cheapest first.
    pub(super) choices: Vec<Choice>,
    /// The distinct groups of offer sets that choices serve, by column.
    pub(super) audiences: Vec<FixedBitSet>,
    offer_set_ids: Vec<u32>,
    /// By demand.
    pub(super) rates: RefCell<FxHashMap<Amounts, Rates>>,
}

pub(super) struct Choice {
    pub offer: Offer,
    /// Without credits, and never zero.
    pub price: f64,
    pub credits: Credits,
    pub audience: usize,
    pub exotic: bool,
    pub reserved: bool,
}

impl Choice {
    pub fn price_at(&self, millicores: i64) -> f64 {
        self.price + self.credits.cost(millicores)
    }

    /// The CPU loads in a range at one of which a node holds the most per dollar: as much as it can, or as much as it
    /// can without credits. Between the two its price is a straight line.
    pub fn corners(&self, least: i64, most: i64) -> impl Iterator<Item = i64> + use<> {
        let free = self.credits.baseline.max(least);
        (self.credits.rate > 0.0 && free < most).then_some(free).into_iter().chain([most])
    }
}

impl Frontier {
    pub(super) fn of<'r>(pool: &CompiledPool, offer_sets: impl Iterator<Item = &'r Rc<OfferSet>>) -> Rc<Self> {
        let offer_sets: Vec<_> =
            offer_sets.sorted_by_key(|offer_set| offer_set.id).dedup_by(|a, b| a.id == b.id).collect();
        let ids = offer_sets.iter().map(|offer_set| offer_set.id).collect();
        let mut frontiers = pool.frontiers.borrow_mut();
        frontiers.entry(ids).or_insert_with_key(|ids| Rc::new(Self::new(pool, &offer_sets, ids.clone()))).clone()
    }

    fn new(pool: &CompiledPool, offer_sets: &[&Rc<OfferSet>], offer_set_ids: Vec<u32>) -> Self {
        let (market, sizes) = (pool.market, pool.sizes());
        let mut frontier =
            Self { choices: Vec::new(), audiences: Vec::new(), offer_set_ids, rates: RefCell::default() };
        let mut all = FixedBitSet::with_capacity(market.offers().len());
        offer_sets.iter().for_each(|offer_set| all.union_with(&offer_set.offers));
        let (mut known, mut fronts) = (FxHashMap::default(), Vec::<Vec<Offer>>::new());
        let mut served = FixedBitSet::with_capacity(offer_sets.len());
        for rank in all.ones() {
            let offer = market.offers()[rank];
            offer_sets
                .iter()
                .enumerate()
                .for_each(|(column, offer_set)| served.set(column, offer_set.offers.contains(rank)));
            let audience = known.get(&served).copied().unwrap_or_else(|| {
                known.insert(served.clone(), fronts.len());
                frontier.audiences.push(served.clone());
                fronts.push(Vec::new());
                fronts.len() - 1
            });
            let (room, charge) = (sizes.room(offer.kind), sizes.charge(offer.kind));
            let exotic = sizes.exotic.contains(offer.kind as usize);
            // A reservation runs out, so it stands in for nothing.
            let reserved = market.offering(&offer).reservation.is_some();
            let (price, credits) = (offer.price.max(1e-9), sizes.credits(offer.kind));
            let choice = Choice { offer, price, credits, audience, exotic, reserved };
            let dominates = |other: &Offer| {
                let is_no_dearer = |cpu| other.price + sizes.credits(other.kind).cost(cpu) <= choice.price_at(cpu);
                fits(room, sizes.room(other.kind))
                    && fits(sizes.charge(other.kind), charge)
                    && (exotic || !sizes.exotic.contains(other.kind as usize))
                    && choice.corners(0, room[0]).all(is_no_dearer)
            };
            if room[0] >= 0 && (reserved || !fronts[audience].iter().rev().any(dominates)) {
                fronts[audience].extend(Some(offer).filter(|_| !reserved));
                frontier.choices.push(choice);
            }
        }
        frontier
    }

    pub(super) fn column(&self, offer_set: &OfferSet) -> usize {
        self.offer_set_ids.partition_point(|&id| id < offer_set.id)
    }

    pub(super) fn columns(&self) -> usize {
        self.offer_set_ids.len()
    }

    pub(super) fn serves(&self, choice: &Choice, column: usize) -> bool {
        self.audiences[choice.audience].contains(column)
    }
}
