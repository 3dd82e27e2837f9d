//! Fills one node: again and again, the pod whose shape best matches the room that is left.

use smallvec::SmallVec;

use super::Packer;
use super::menu::Choice;
use crate::schedule::amounts::{self, Amounts, fits};
use crate::schedule::reach;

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
}

type Direction = SmallVec<[f32; 6]>;

struct Contender {
    pile: usize,
    taken: u32,
    /// Dotted with the free room, it gives the score.
    direction: Direction,
}

impl Packer<'_> {
    /// The first of `shortlist` is the seed, and must fit. `demand` is all that is left to pack.
    pub(super) fn fill(&self, choice: &Choice, piles: &[Pile], shortlist: &[usize], demand: &[i64]) -> Filled {
        let room = self.supply.shapes().room(choice.offer.kind);
        let scales = scales(room, demand);
        let seed = &self.groups[piles[shortlist[0]].group];
        let (mut free, mut host, mut choices) = (Amounts::from(room), seed.host.clone(), seed.reach.choices.clone());
        amounts::add(&mut free, seed.need, -1);
        let mut filled = Filled { members: vec![(shortlist[0], 1)], worth: piles[shortlist[0]].worth };

        let contender = |&index: &usize| {
            let (pile, taken) = (&piles[index], u32::from(index == shortlist[0]));
            let group = &self.groups[pile.group];
            (pile.left > taken && fits(group.need, &free) && self.menu.serves(choice, group.column)).then(|| {
                let mut direction: Direction = group.need.iter().zip(&scales).map(|(&n, s)| n as f32 * s).collect();
                let factor = pile.bias / direction.iter().map(|x| x * x).sum::<f32>().sqrt().max(1e-20);
                direction.iter_mut().zip(&scales).for_each(|(x, scale)| *x *= factor * scale);
                Contender { pile: index, taken, direction }
            })
        };
        let mut contenders: Vec<Contender> = shortlist.iter().filter_map(contender).collect();
        self.spend(3 * shortlist.len());

        while !contenders.is_empty() {
            self.spend(contenders.len());
            let left: Direction = free.iter().map(|&amount| amount as f32).collect();
            let (mut best, mut best_score) = (0, f32::MIN);
            for (index, contender) in contenders.iter().enumerate() {
                let score: f32 = contender.direction.iter().zip(&left).map(|(a, b)| a * b).sum();
                if score > best_score {
                    (best, best_score) = (index, score);
                }
            }
            let contender = &mut contenders[best];
            let (pile, group) = (&piles[contender.pile], &self.groups[piles[contender.pile].group]);
            let fitting = amounts::copies(group.need, &free);
            // A quarter at a time is quick, and leaves room to correct the shape.
            let count = (pile.left - contender.taken).min(host.room_for(group.host)).min(fitting.div_ceil(4));
            if count == 0 || !reach::agree(&mut choices, &group.reach.choices) {
                contenders.swap_remove(best);
                continue;
            }
            amounts::add(&mut free, group.need, -i64::from(count));
            host.add(group.host, count);
            contender.taken += count;
            filled.worth += pile.worth * f64::from(count);
            match filled.members.iter_mut().find(|(index, _)| *index == contender.pile) {
                Some((_, taken)) => *taken += count,
                None => filled.members.push((contender.pile, count)),
            }
            contenders.retain(|c| c.taken < piles[c.pile].left && fits(self.groups[piles[c.pile].group].need, &free));
        }
        filled
    }
}

/// Measures each resource as a share of the node, and fades out those that the demand will not exhaust.
fn scales(room: &[i64], demand: &[i64]) -> Direction {
    let pressure = |(&room, &demand): (&i64, &i64)| if room > 0 { demand as f32 / room as f32 } else { 0.0 };
    let highest = room.iter().zip(demand).map(pressure).fold(1e-20, f32::max);
    let scale = |pair: (&i64, &i64)| (2.0 * pressure(pair) / highest).min(1.0).powi(2) / (*pair.0).max(1) as f32;
    room.iter().zip(demand).map(scale).collect()
}
