//! Fills one node: again and again, the pod whose shape best matches the room that is left.

use smallvec::SmallVec;

use super::Packer;
use super::frontier::Choice;
use crate::schedule::problem::agree;
use crate::schedule::rules::{Amounts, amounts, fits};

/// The unpacked pods of one group.
pub(super) struct Pile {
    pub group: usize,
    pub left: u32,
    pub worth: f64,
    /// See `Worth::of_groups`.
    pub extra: f64,
    /// Breaks near ties in favour of large pods, which are harder to place later.
    pub bias: f32,
}

pub(super) struct Filled {
    /// By pile.
    pub members: Vec<(usize, u32)>,
    pub worth: f64,
    /// The millicores that they need.
    pub cpu: i64,
}

type Scales = SmallVec<[f32; 6]>;

/// The piles that may still join the node, laid out flat because this is the planner's innermost loop.
#[derive(Default)]
pub(super) struct Contenders {
    /// Each pile, and how many of its pods are still to be had.
    piles: Vec<(usize, u32)>,
    /// For each pile and axis: what a pod needs, and a weight that gives the score when multiplied by the free room.
    axes: Vec<(i64, f32)>,
}

impl Contenders {
    fn push(&mut self, index: usize, left: u32, need: &[i64], bias: f32, scales: &[f32]) {
        let shares = || need.iter().zip(scales).map(|(&amount, scale)| amount as f32 * scale);
        let factor = bias / shares().map(|share| share * share).sum::<f32>().sqrt().max(1e-20);
        self.piles.push((index, left));
        self.axes.extend(need.iter().zip(shares().zip(scales)).map(|(&n, (share, scale))| (n, share * scale * factor)));
    }

    fn remove(&mut self, position: usize, width: usize) {
        self.piles.swap_remove(position);
        let last = self.axes.len() - width;
        self.axes.copy_within(last.., position * width);
        self.axes.truncate(last);
    }

    /// Also drops those that no longer fit.
    fn best(&mut self, free: &[i64]) -> Option<usize> {
        let left: Scales = free.iter().map(|&amount| amount as f32).collect();
        let (mut best, mut best_score, mut position, width) = (None, f32::MIN, 0, free.len());
        while let Some(axes) = self.axes.get(position * width..(position + 1) * width) {
            let (mut fits, mut score) = (true, 0.0);
            for ((&(need, weight), free), left) in axes.iter().zip(free).zip(&left[..]) {
                fits &= need <= *free;
                score += weight * left;
            }
            if !fits {
                self.remove(position, width);
                continue;
            }
            if score > best_score {
                (best, best_score) = (Some(position), score);
            }
            position += 1;
        }
        best
    }
}

impl Packer<'_> {
    /// The first of `shortlist` is the seed, and must fit within `cpu`. `demand` is all that is left to pack.
    pub(super) fn fill(
        &self,
        choice: &Choice,
        cpu: i64,
        piles: &[Pile],
        shortlist: &[usize],
        demand: &[i64],
    ) -> Filled {
        let room = self.pool.sizes().room(choice.offer.kind);
        let scales = scales(room, demand);
        let seed = &self.groups[piles[shortlist[0]].group];
        let (mut free, mut host, mut choices) =
            (Amounts::from(room), seed.host.clone(), seed.offer_set.choices.clone());
        let free = &mut free[..];
        free[0] = cpu;
        amounts::add(free, seed.need, -1);
        let mut filled = Filled { members: Vec::with_capacity(16), worth: piles[shortlist[0]].worth, cpu };
        filled.members.push((shortlist[0], 1));

        // A fill ends with no contender left, so the buffers come back empty.
        let mut contenders = self.contenders.borrow_mut();
        for &index in shortlist {
            let (pile, group) = (&piles[index], &self.groups[piles[index].group]);
            let left = pile.left - u32::from(index == shortlist[0]);
            if left > 0
                && self.frontier.serves(choice, group.column)
                && fits(group.need, free)
                && host.room_for(group.host) > 0
            {
                contenders.push(index, left, group.need, pile.bias, &scales);
            }
        }
        self.spend(50 + 3 * shortlist.len());

        while let Some(position) = contenders.best(free) {
            self.spend(10 + contenders.piles.len());
            let (index, left) = contenders.piles[position];
            let group = &self.groups[piles[index].group];
            // A quarter at a time is quick, and leaves room to correct the shape.
            let count = left.min(host.room_for(group.host)).min(amounts::copies(group.need, free).div_ceil(4));
            if count == 0 || !agree(&mut choices, &group.offer_set.choices) {
                contenders.remove(position, free.len());
                continue;
            }
            amounts::add(free, group.need, -i64::from(count));
            host.add(group.host, count);
            filled.worth += piles[index].worth * f64::from(count);
            match filled.members.iter_mut().find(|(member, _)| *member == index) {
                Some((_, taken)) => *taken += count,
                None => filled.members.push((index, count)),
            }
            contenders.piles[position].1 -= count;
            if count == left {
                contenders.remove(position, free.len());
            }
        }
        filled.cpu -= free[0];
        filled
    }
}

/// Measures each resource as a share of the node, and fades out those that the demand will not exhaust.
fn scales(room: &[i64], demand: &[i64]) -> Scales {
    let pressure = |(&room, &demand): (&i64, &i64)| if room > 0 { demand as f32 / room as f32 } else { 0.0 };
    let highest = room.iter().zip(demand).map(pressure).fold(1e-20, f32::max);
    let scale = |pair: (&i64, &i64)| (2.0 * pressure(pair) / highest).min(1.0).powi(2) / (*pair.0).max(1) as f32;
    room.iter().zip(demand).map(scale).collect()
}
