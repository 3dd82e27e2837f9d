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
        let greedy = |size_bias, sparing| self.greedy(counts, &worth, Style { size_bias, sparing }, remaining);
        let better = |best: Packing, other: Packing| if other.beats(&best) { other } else { best };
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
        let rates = Worth::new(self, &members(&packing.loads)).rates;
        let efficiency = |load: &Load| dot(&rates, &load.used) / load.purchase.price.max(1e-9);
        for size in TAILS.into_iter().chain(TAILS) {
            if size >= packing.loads.len() || (size > 4 && !self.has_effort_left()) {
                continue;
            }
            packing.loads.sort_by(|a, b| efficiency(b).total_cmp(&efficiency(a)));
            let loads = packing.loads.split_off(packing.loads.len() - size);
            let mut refunded = packing.remaining.clone();
            loads.iter().for_each(|load| refunded.refund(&load.purchase));
            let again = self.best_of_styles(&members(&loads), &refunded);
            let before = Packing { loads, left: Vec::new(), remaining: packing.remaining };
            let tail = if again.beats(&before) { again } else { before };
            packing.loads.extend(tail.loads);
            packing.remaining = tail.remaining;
        }
        packing
    }
}

fn members(loads: &[Load]) -> Counts {
    let mut counts: BTreeMap<usize, u32> = BTreeMap::new();
    for &(group, count) in loads.iter().flat_map(|load| &load.members) {
        *counts.entry(group).or_default() += count;
    }
    counts.into_iter().collect()
}
