//! Adds pods to the nodes that a plan is already buying.

use std::rc::Rc;

use super::{Solver, Spot, wants_company};
use crate::schedule::bin::Bin;
use crate::schedule::job::Level;
use crate::schedule::pin::{self, Pins};
use crate::schedule::reach::Reach;
use crate::schedule::world::World;

impl<'w> Solver<'w> {
    /// Places pods one by one where the packer cannot: beside other pods, or on the last nodes that a limit allows.
    pub(super) fn join_bins(&mut self, entries: Vec<usize>) -> Vec<usize> {
        let (world, mut left) = (self.world, Vec::new());
        for entries in entries.chunk_by(|&a, &b| world.entries[a].job == world.entries[b].job) {
            let job = world.job_of(entries[0]);
            let mut place = |entry: usize| {
                job.levels.iter().any(|level| match level.rules.beside.is_empty() {
                    true => !wants_company(job) && is_limited(world, level) && self.try_bins(entry, level, true),
                    false => {
                        self.try_slots(entry, level, &mut 0)
                            || self.try_bins(entry, level, false)
                            || self.try_own_bin(entry, level)
                    }
                })
            };
            let placed = entries.iter().take_while(|&&entry| place(entry)).count();
            left.extend(&entries[placed..]);
        }
        left
    }

    fn try_bins(&mut self, entry: usize, level: &'w Level, only_limited: bool) -> bool {
        let (world, job) = (self.world, self.world.job_of(entry));
        for index in 0..self.bins.len() {
            let supply = &world.supplies[self.bins[index].supply];
            let bin = &self.bins[index];
            let welcome = bin.host.room_for(&level.rules.host) > 0 && self.state.has_company(&bin.host, &level.rules);
            if !welcome || (only_limited && supply.limits.is_empty()) {
                continue;
            }
            let Ok(reach) = self.reach(supply, level) else { continue };
            let mut stock = self.state.stock(supply);
            let quote = |reach: &Reach| bin.quote_with(supply, reach, &job.need, &stock);
            let pinned = self.pinner(supply, job, level).pin(&reach, &mut |reach| Some(quote(reach)?.price));
            let Some((quote, (reach, pins))) = pinned.and_then(|pinned| Some((quote(&pinned.0)?, pinned))) else {
                continue;
            };
            stock.refund(&bin.quote);
            stock.take(&quote);
            self.state.set_stock(supply, stock);
            self.bins[index].quote = quote;
            self.admit(index, entry, level, &reach, &pins);
            return true;
        }
        false
    }

    /// For the first of a set of pods that all want to share a host.
    fn try_own_bin(&mut self, entry: usize, level: &'w Level) -> bool {
        let (world, job) = (self.world, self.world.job_of(entry));
        if !self.state.has_company(&Default::default(), &level.rules) {
            return false;
        }
        for supply in &world.supplies {
            let Ok(reach) = self.reach(supply, level) else { continue };
            let mut stock = self.state.stock(supply);
            let quote = |reach: &Reach| supply.quote_alone(&reach.offers, &job.need, &stock);
            let pinned = self.pinner(supply, job, level).pin(&reach, &mut |reach| Some(quote(reach)?.0.price));
            let Some(((quote, variety), (reach, pins))) = pinned.and_then(|pinned| Some((quote(&pinned.0)?, pinned)))
            else {
                continue;
            };
            stock.take(&quote);
            self.state.set_stock(supply, stock);
            self.bins.push(Bin::new(supply, quote, variety));
            self.admit(self.bins.len() - 1, entry, level, &reach, &pins);
            return true;
        }
        false
    }

    fn admit(&mut self, bin: usize, entry: usize, level: &Level, reach: &Rc<Reach>, pins: &Pins) {
        let job = self.world.job_of(entry);
        self.bins[bin].add(entry, reach, &job.need, &level.rules.host);
        self.state.count_on_hosts(&level.rules.host, 1);
        pin::count(self.world, &mut self.state, &self.world.supplies[self.bins[bin].supply], job, reach, pins);
        self.placed.push((entry, Spot::New));
    }
}

fn is_limited(world: &World, level: &Level) -> bool {
    level.demand.supplies(world).iter().any(|&supply| !world.supplies[supply].limits.is_empty())
}
