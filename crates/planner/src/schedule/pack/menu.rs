//! The offers worth trying. One is left out when another serves the same pods, costs no more and is no smaller.

use std::cell::RefCell;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::worth::Rates;
use crate::catalog::Offer;
use crate::schedule::amounts::{Amounts, fits};
use crate::schedule::reach::Reach;
use crate::schedule::supply::Supply;

pub(crate) struct Menu {
    /// Cheapest first.
    pub(super) choices: Vec<Choice>,
    /// The distinct sets of reaches that choices serve, by column.
    pub(super) audiences: Vec<FixedBitSet>,
    reach_ids: Vec<u32>,
    /// By demand.
    pub(super) rates: RefCell<FxHashMap<Amounts, Rates>>,
}

pub(super) struct Choice {
    pub offer: Offer,
    /// Never zero.
    pub price: f64,
    pub audience: usize,
    pub exotic: bool,
    pub reserved: bool,
}

impl Menu {
    pub(super) fn of<'r>(supply: &Supply, reaches: impl Iterator<Item = &'r Rc<Reach>>) -> Rc<Self> {
        let reaches: Vec<_> = reaches.sorted_by_key(|reach| reach.id).dedup_by(|a, b| a.id == b.id).collect();
        let ids = reaches.iter().map(|reach| reach.id).collect();
        let mut menus = supply.menus.borrow_mut();
        menus.entry(ids).or_insert_with_key(|ids| Rc::new(Self::new(supply, &reaches, ids.clone()))).clone()
    }

    fn new(supply: &Supply, reaches: &[&Rc<Reach>], reach_ids: Vec<u32>) -> Self {
        let (market, shapes) = (supply.market, supply.shapes());
        let mut menu = Self { choices: Vec::new(), audiences: Vec::new(), reach_ids, rates: RefCell::default() };
        let mut all = FixedBitSet::with_capacity(market.offers().len());
        reaches.iter().for_each(|reach| all.union_with(&reach.offers));
        let (mut known, mut fronts) = (FxHashMap::default(), Vec::<Vec<u32>>::new());
        let mut served = FixedBitSet::with_capacity(reaches.len());
        for rank in all.ones() {
            let offer = market.offers()[rank];
            reaches.iter().enumerate().for_each(|(column, reach)| served.set(column, reach.offers.contains(rank)));
            let audience = known.get(&served).copied().unwrap_or_else(|| {
                known.insert(served.clone(), fronts.len());
                menu.audiences.push(served.clone());
                fronts.push(Vec::new());
                fronts.len() - 1
            });
            let (room, charge) = (shapes.room(offer.kind), shapes.charge(offer.kind));
            let exotic = shapes.exotic.contains(offer.kind as usize);
            let dominates = |&other: &u32| {
                fits(room, shapes.room(other))
                    && fits(shapes.charge(other), charge)
                    && (exotic || !shapes.exotic.contains(other as usize))
            };
            // A reservation runs out, so it stands in for nothing.
            let reserved = market.offering(&offer).reservation.is_some();
            if room[0] >= 0 && (reserved || !fronts[audience].iter().rev().any(dominates)) {
                fronts[audience].extend(Some(offer.kind).filter(|_| !reserved));
                menu.choices.push(Choice { offer, price: offer.price.max(1e-9), audience, exotic, reserved });
            }
        }
        menu
    }

    pub(super) fn column(&self, reach: &Reach) -> usize {
        self.reach_ids.partition_point(|&id| id < reach.id)
    }

    pub(super) fn columns(&self) -> usize {
        self.reach_ids.len()
    }

    pub(super) fn serves(&self, choice: &Choice, column: usize) -> bool {
        self.audiences[choice.audience].contains(column)
    }
}
