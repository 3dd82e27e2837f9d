//! Adds pods to the nodes that a plan is already buying.

use std::rc::Rc;

use itertools::Itertools;

use super::scan::Scan;
use super::{Solver, Spot, wants_company};
use crate::schedule::amounts;
use crate::schedule::bin::{Bin, shared_offers};
use crate::schedule::job::Level;
use crate::schedule::pin::{self, Pins};
use crate::schedule::reach::Reach;
use crate::schedule::supply::Supply;
use crate::schedule::world::World;

impl<'w> Solver<'w> {
    /// Places pods one by one where the packer cannot: beside other pods, or on the last nodes that a limit allows.
    pub(super) fn join_bins(&mut self, entries: Vec<usize>) -> Vec<usize> {
        let (world, mut left) = (self.world, Vec::new());
        for entries in entries.chunk_by(|&a, &b| world.entries[a].job == world.entries[b].job) {
            let levels = self.levels(entries[0]);
            let mut place = |entry: usize| {
                levels.iter().any(|level| match level.rules.beside.is_empty() {
                    true => !wants_company(levels) && is_limited(world, level) && self.try_bins(entry, level, true),
                    false => {
                        self.try_slots(entry, level, &mut Scan::default())
                            || self.try_bins(entry, level, false)
                            || self.try_own_bin(entry, level)
                            || self.try_splitting(entry, level)
                    }
                })
            };
            let placed = entries.iter().take_while(|&&entry| place(entry)).count();
            left.extend(&entries[placed..]);
        }
        left
    }

    pub(super) fn try_bins(&mut self, entry: usize, level: &'w Level, only_limited: bool) -> bool {
        let (world, job) = (self.world, self.world.job_of(entry));
        self.state.equip_new(world, job, level, false)
            && (0..self.bins.len()).any(|index| self.try_bin(index, entry, level, only_limited))
    }

    fn try_bin(&mut self, index: usize, entry: usize, level: &'w Level, only_limited: bool) -> bool {
        let (world, job) = (self.world, self.world.job_of(entry));
        let supply = &world.supplies[self.bins[index].supply];
        let bin = &self.bins[index];
        let welcome = bin.host.room_for(&level.rules.host) > 0 && self.state.has_company(&bin.host, &level.rules);
        if !welcome || (only_limited && supply.limits.is_empty()) {
            return false;
        }
        let Ok(reach) = self.reach(supply, job, level) else { return false };
        let mut stock = self.state.stock(supply);
        let quote = |reach: &Reach| bin.quote_with(supply, reach, &job.need, &stock);
        let pinned = self.pinner(supply, job, level).pin(&reach, &mut |reach| Some(quote(reach)?.price));
        let Some((quote, (reach, pins))) = pinned.and_then(|pinned| Some((quote(&pinned.0)?, pinned))) else {
            return false;
        };
        stock.refund(&bin.quote);
        stock.take(&quote);
        self.state.set_stock(supply, stock);
        self.bins[index].quote = quote;
        self.admit(index, entry, level, &reach, &pins);
        true
    }

    /// Where no node with the company that a pod wants can grow, one of those pods moves with it to a node of their own.
    fn try_splitting(&mut self, entry: usize, level: &'w Level) -> bool {
        let world = self.world;
        if !self.state.equip_new(world, world.job_of(entry), level, false) {
            return false;
        }
        for index in 0..self.bins.len() {
            let bin = &self.bins[index];
            if bin.entries.len() < 2 || !self.state.has_company(&bin.host, &level.rules) {
                continue;
            }
            let has_followers = bin.entries.iter().any(|&own| wants_company(self.levels(own)));
            let jobs = bin.entries.iter().map(|&own| (world.entries[own].job, own)).sorted();
            let targets = jobs.dedup_by_with_count(|a, b| a.0 == b.0).filter(|&(count, (job, own))| {
                let job = &world.jobs[job];
                (count > 1 || !has_followers)
                    && !wants_company(self.levels(own))
                    && self.state.has_company(&job.traits.host, &level.rules)
            });
            let targets = targets.map(|(_, (_, target))| target).collect_vec();
            if targets.into_iter().any(|target| self.try_pairing(index, target, entry, level)) {
                return true;
            }
        }
        false
    }

    /// The new bin keeps all the reaches of the old, and so the domains in which `target` has been counted.
    fn try_pairing(&mut self, index: usize, target: usize, entry: usize, level: &'w Level) -> bool {
        let (world, old) = (self.world, self.bins[index].clone());
        let (supply, moved) = (&world.supplies[old.supply], world.job_of(target));
        let Some((offers, bare)) = shared_offers(old.reaches.iter().map(Rc::as_ref)).zip(moved.levels.last()) else {
            return false;
        };
        let (mut rest, mut stock) = (old.clone(), self.state.stock(supply));
        let unsplit = stock.clone();
        rest.entries.retain(|&own| own != target);
        rest.host.remove(&moved.traits.host);
        amounts::add(&mut rest.load, &moved.need, -1);
        stock.refund(&old.quote);
        rest.quote = supply.quote(&offers, &rest.load, &old.variety, &stock).unwrap_or_else(|| old.quote.clone());
        stock.take(&rest.quote);
        let Some(quote) = supply.quote(&offers, &moved.need, &old.variety, &stock) else { return false };
        stock.take(&quote);

        let mut pair = Bin { reaches: old.reaches.clone(), ..Bin::new(supply, quote, old.variety.clone()) };
        pair.add(target, &old.reaches[0], &moved.need, &bare.rules.host);
        self.bins.push(pair);
        self.state.set_stock(supply, stock);
        let joined = self.try_bin(self.bins.len() - 1, entry, level, false);
        if joined {
            self.bins[index] = rest;
        } else {
            self.bins.pop();
            self.state.set_stock(supply, unsplit);
        }
        joined
    }

    /// For the first of a set of pods that all want to share a host.
    pub(super) fn try_own_bin(&mut self, entry: usize, level: &'w Level) -> bool {
        let (world, job) = (self.world, self.world.job_of(entry));
        level
            .demand
            .supplies(world)
            .iter()
            .map(|&index| &world.supplies[index])
            .any(|supply| self.reach(supply, job, level).is_ok_and(|reach| self.open_bin(entry, level, supply, &reach)))
    }

    pub(super) fn open_bin(
        &mut self,
        entry: usize,
        level: &'w Level,
        supply: &'w Supply<'w>,
        reach: &Rc<Reach>,
    ) -> bool {
        let (world, job) = (self.world, self.world.job_of(entry));
        if !self.state.has_company(&Default::default(), &level.rules) || !self.state.equip_new(world, job, level, false)
        {
            return false;
        }
        let mut stock = self.state.stock(supply);
        let quote = |reach: &Reach| supply.quote_alone(&reach.offers, &job.need, &stock);
        let pinned = self.pinner(supply, job, level).pin(reach, &mut |reach| Some(quote(reach)?.0.price));
        let Some(((quote, mut variety), (reach, pins))) = pinned.and_then(|pinned| Some((quote(&pinned.0)?, pinned)))
        else {
            return false;
        };
        // The pods that join it have no other place, which matters more than a wide choice of spot types.
        variety.spot_types = 0;
        stock.take(&quote);
        self.state.set_stock(supply, stock);
        self.bins.push(Bin::new(supply, quote, variety));
        self.admit(self.bins.len() - 1, entry, level, &reach, &pins);
        true
    }

    /// In CPU and memory, by which kube-scheduler chooses.
    pub(super) fn enlarge_bins(&mut self) {
        for bin in self.bins.iter_mut().filter(|bin| bin.commitment.is_none()) {
            let (supply, more) = (&self.world.supplies[bin.supply], [0, 1].map(|axis| bin.load[axis] * self.spare));
            let mut stock = self.state.stock(supply);
            let Some(quote) = bin.quote_with(supply, &bin.reaches[0], &more, &stock) else { continue };
            stock.refund(&bin.quote);
            stock.take(&quote);
            self.state.set_stock(supply, stock);
            amounts::add(&mut bin.load, &more, 1);
            bin.quote = quote;
        }
    }

    fn admit(&mut self, bin: usize, entry: usize, level: &Level, reach: &Rc<Reach>, pins: &Pins) {
        let job = self.world.job_of(entry);
        self.bins[bin].add(entry, reach, &job.need, &level.rules.host);
        self.state.count_on_hosts(&level.rules.host, 1);
        pin::count(self.world, &mut self.state, &self.world.supplies[self.bins[bin].supply], job, reach, pins);
        self.state.equip_new(self.world, job, level, true);
        self.placed.push((entry, Spot::New));
    }
}

fn is_limited(world: &World, level: &Level) -> bool {
    level.demand.supplies(world).iter().any(|&supply| !world.supplies[supply].limits.is_empty())
}
