//! Improves on one greedy answer: other styles, and packing the least efficient nodes again.

use std::collections::BTreeMap;

use super::greedy::Style;
use super::worth::{Worth, dot};
use super::{Counts, Load, Packer, Packing};
use crate::schedule::problem::Remaining;

const SIZE_BIASES: [f32; 3] = [0.03, 0.12, 0.0];

/// How many of the least efficient nodes are packed again together, in turn.
const TAILS: [usize; 6] = [16, 8, 5, 4, 3, 2];

impl<'p> Packer<'p> {
    fn has_effort_left(&self) -> bool {
        self.spent.get() < self.effort
    }

    pub(super) fn best_of_styles(&'p self, counts: &[(usize, u32)], remaining: &Remaining) -> Packing {
        let worth = Worth::new(self, counts);
        self.best_at(slot_price(&worth, remaining.slots(self.pool)), counts, &worth, remaining)
    }

    fn best_at(&'p self, slot_price: f64, counts: &[(usize, u32)], worth: &Worth, remaining: &Remaining) -> Packing {
        let greedy =
            |size_bias, sparing| self.greedy(counts, worth, Style { size_bias, sparing, slot_price }, remaining);
        let better = |best: Packing, other: Packing| better(best, other, slot_price);
        let first = greedy(SIZE_BIASES[0], false);
        let varied = counts.len() > 1 && self.spent.get() < self.effort / 2;
        let others = SIZE_BIASES[1..].iter().filter(|_| varied).map(|&size_bias| greedy(size_bias, false));
        let best = others.chain(self.all_in_one(counts, remaining)).fold(first, better);
        if best.left.is_empty() || self.pool.limits.is_empty() {
            return best;
        }
        better(best, greedy(SIZE_BIASES[0], true))
    }

    fn all_in_one(&self, counts: &[(usize, u32)], remaining: &Remaining) -> Option<Packing> {
        let hardest = counts.iter().map(|&(group, _)| &self.groups[group]).max_by_key(|group| group.need)?;
        let flexibility = self.pool.flexibility(&hardest.offer_set.offers, hardest.need, remaining);
        let load = self.load(counts.to_vec(), flexibility, remaining)?;
        let mut remaining = remaining.clone();
        remaining.take(&load.purchase);
        Some(Packing { loads: vec![load], left: Vec::new(), remaining })
    }

    /// The last nodes of a greedy packing take what nothing else wanted, and are the ones to gain from another try.
    pub(super) fn polish(&'p self, mut packing: Packing) -> Packing {
        if packing.loads.len() < 3 {
            return packing;
        }
        let worth = Worth::new(self, &members(&packing.loads));
        let slots = packing.remaining.slots(self.pool).map(|left| left.saturating_add(packing.loads.len() as i64));
        let slot_price = slot_price(&worth, slots);
        let efficiency = |load: &Load| dot(&worth.rates, &load.used) / (load.purchase.price + slot_price).max(1e-9);
        for size in TAILS.into_iter().chain(TAILS) {
            if size >= packing.loads.len() || (size > 4 && !self.has_effort_left()) {
                continue;
            }
            packing.loads.sort_by(|a, b| efficiency(b).total_cmp(&efficiency(a)));
            let loads = packing.loads.split_off(packing.loads.len() - size);
            let mut refunded = packing.remaining.clone();
            loads.iter().for_each(|load| refunded.refund(&load.purchase));
            let counts = members(&loads);
            let again = self.best_at(slot_price, &counts, &Worth::new(self, &counts), &refunded);
            let before = Packing { loads, left: Vec::new(), remaining: packing.remaining };
            let tail = better(before, again, slot_price);
            packing.loads.extend(tail.loads);
            packing.remaining = tail.remaining;
        }
        packing
    }
}

/// What a node costs beyond its bill where a limit allows only `slots` more, since the next pods will need some too.
/// Taking them all counts as paying twice. So the price follows the workload's size, and fades under a loose limit.
fn slot_price(worth: &Worth, slots: Option<i64>) -> f64 {
    slots.map_or(0.0, |slots| worth.total() / slots.max(1) as f64)
}

/// `best` stays on a tie.
fn better(best: Packing, other: Packing, slot_price: f64) -> Packing {
    let cost = |packing: &Packing| packing.price() + slot_price * packing.loads.len() as f64;
    let slots_decide = slot_price > 0.0 && other.pods_left() == best.pods_left();
    let wins = if slots_decide { cost(&other) < cost(&best) } else { other.beats(&best) };
    if wins { other } else { best }
}

fn members(loads: &[Load]) -> Counts {
    let mut counts: BTreeMap<usize, u32> = BTreeMap::new();
    for &(group, count) in loads.iter().flat_map(|load| &load.members) {
        *counts.entry(group).or_default() += count;
    }
    counts.into_iter().collect()
}
