//! Places the pods that must share a host or a wider domain as a group.
//!
//! Where the first of them goes decides for all. So that *leader* is tried in each place that differs, its followers
//! are placed after it by their own rules, and the trial that places most of them is kept. Preferences play no part.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::scan::Scan;
use super::{Layout, Solver, Spot};
use crate::schedule::job::{Job, Level};
use crate::schedule::reach::Reach;
use crate::schedule::supply::Supply;
use crate::schedule::topology::Rule;

/// How many leaders, nodes that exist, and domains of a pool are tried. A region has at most six zones.
const WIDTH: usize = 8;
/// So many pods of a job show whether a domain will do. The packer buys for the rest, and does it better.
const SAMPLE: usize = 8;
/// Each trial copies the solver. The groups that are left after so many wait for the next plan.
const MOST_TRIALS: usize = 2_000;

enum Place<'w> {
    Slot(usize),
    New(&'w Level, &'w Supply<'w>, Rc<Reach>),
}

impl<'w> Solver<'w> {
    /// Answers with the rest of `all`.
    pub(super) fn place_groups(&mut self, groups: &[Vec<usize>], mut all: Vec<usize>) -> Vec<usize> {
        let (before, mut trials) = (self.placed.len(), MOST_TRIALS);
        for group in groups {
            self.place_group(self.sorted(group.clone()), &mut trials);
        }
        let placed = self.placed_since(before);
        all.retain(|entry| !placed.contains(entry));
        all
    }

    /// Places all the pods, or none.
    pub(super) fn place_on_one_node(&mut self, entries: Vec<usize>) -> Vec<usize> {
        let (world, entries) = (self.world, self.sorted(entries));
        for &leader in entries.iter().unique_by(|&&entry| world.entries[entry].job).take(WIDTH) {
            for place in self.new_places(leader) {
                let Some(mut trial) = self.starting_with(leader, &place) else { continue };
                let joins = |solver: &mut Self, entry: usize| {
                    world.job_of(entry).bare_levels().iter().any(|level| solver.try_bins(entry, level, false))
                };
                if trial.follow(leader, &entries, joins) == entries.len() {
                    *self = trial;
                    return Vec::new();
                }
            }
        }
        entries
    }

    fn place_group(&mut self, mut waiting: Vec<usize>, trials: &mut usize) {
        let (world, mut served) = (self.world, FxHashSet::default());
        loop {
            let mut followers = Vec::new();
            for entries in waiting.chunk_by(|&a, &b| world.entries[a].job == world.entries[b].job) {
                let job = world.job_of(entries[0]);
                if job.sought.is_some() && !served.contains(&world.entries[entries[0]].job) {
                    followers.extend(entries.iter().copied().take(if is_easy(job) { SAMPLE } else { usize::MAX }));
                }
            }
            // Those that have only one host to go to come before those that might fill it.
            followers.sort_by_key(|&entry| !world.job_of(entry).needs_a_host());
            let Some(best) = self.best_trial(&waiting, &followers, trials) else { return };
            let placed = best.placed_since(self.placed.len());
            let easy = placed.iter().filter(|&&entry| is_easy(world.job_of(entry)));
            served.extend(easy.map(|&entry| world.entries[entry].job));
            waiting.retain(|entry| !placed.contains(entry));
            *self = best;
        }
    }

    /// Of equals the first: spare room, and then the pools in their order.
    fn best_trial(&mut self, waiting: &[usize], followers: &[usize], trials: &mut usize) -> Option<Self> {
        let world = self.world;
        let one_of_each =
            |entries: &[usize]| entries.iter().copied().unique_by(|&e| world.entries[e].job).collect_vec();
        let seekers = one_of_each(followers).into_iter().map(|entry| world.job_of(entry)).collect_vec();
        let is_sought = |&entry: &usize| seekers.iter().any(|job| job.seeks(world.job_of(entry)));
        let (mut best, mut most) = (None, 0);
        for leader in one_of_each(waiting).into_iter().filter(is_sought).take(WIDTH) {
            let mut places = self.spare_places(leader, &seekers);
            places.extend(self.new_places(leader));
            for place in places.into_iter().take(*trials) {
                *trials -= 1;
                let Some(mut trial) = self.starting_with(leader, &place) else { continue };
                let joins = |solver: &mut Self, entry: usize| {
                    let leads = seekers.iter().any(|job| job.needs_a_host() && job.seeks(world.job_of(entry)));
                    solver.try_anywhere(entry, leads && matches!(place, Place::New(..)))
                };
                let count = trial.follow(leader, followers, joins);
                if count == followers.len() {
                    return Some(trial);
                } else if count > most {
                    (best, most) = (Some(trial), count);
                }
            }
        }
        best
    }

    /// The nodes that suit most of the followers, and of those the emptiest.
    fn spare_places(&self, leader: usize, seekers: &[&Job]) -> Vec<Place<'w>> {
        let (world, state) = (self.world, &self.state);
        let levels = world.job_of(leader).bare_levels().iter().filter(|_| !self.buys_for_all);
        let allowed = levels.flat_map(|level| {
            let slots = level.demand.slots(world).iter().copied();
            slots.filter(move |&slot| {
                state.may_hold(world, leader, slot) && state.topology_allows(world, &level.rules, slot)
            })
        });
        let appeal = |&slot: &usize| {
            let suited = seekers.iter().filter(|job| job.bare_levels().iter().any(|own| own.demand.suits(world, slot)));
            Reverse((suited.count(), state.room(world, slot).free[0]))
        };
        allowed.unique().sorted_by_cached_key(appeal).take(WIDTH).map(Place::Slot).collect()
    }

    /// In each pool, each domain in which the leader would be counted, cheapest first.
    fn new_places(&mut self, leader: usize) -> Vec<Place<'w>> {
        let (world, job, mut places) = (self.world, self.world.job_of(leader), Vec::new());
        for level in job.bare_levels() {
            for supply in level.demand.supplies(world).iter().map(|&index| &world.supplies[index]) {
                let mut reaches = self.reach(supply, job, level).into_iter().collect_vec();
                for key in job.traits.counted_in.iter().map(|&counter| world.census.key(counter)).unique() {
                    let branches = reaches.iter().flat_map(|reach| reach.split(supply, key).to_vec());
                    reaches = branches.map(|(_, reach)| reach).take(WIDTH * WIDTH).collect();
                }
                let stock = self.state.stock(supply);
                let rank =
                    |reach: Rc<Reach>| Some((supply.quote_alone(&reach.offers, &job.need, &stock)?.0.rank, reach));
                let ranked = reaches.into_iter().filter_map(rank).sorted_by_key(|(rank, _)| *rank);
                places.extend(ranked.take(WIDTH).map(|(_, reach)| Place::New(level, supply, reach)));
            }
        }
        places
    }

    fn starting_with(&self, leader: usize, place: &Place<'w>) -> Option<Self> {
        let mut trial = self.clone();
        match *place {
            Place::Slot(slot) => {
                trial.placed.push((leader, Spot::Slot(slot)));
                trial.state.try_put(self.world, leader, slot)
            }
            Place::New(level, supply, ref reach) => trial.open_bin(leader, level, supply, reach),
        }
        .then_some(trial)
    }

    /// Answers with how many of the followers have a place, which the leader may be one of. One may open the way for
    /// another, so those that fail are tried again.
    fn follow(&mut self, leader: usize, followers: &[usize], joins: impl Fn(&mut Self, usize) -> bool) -> usize {
        let world = self.world;
        let mut left = followers.iter().copied().filter(|&entry| entry != leader).collect_vec();
        loop {
            let (before, mut failed) = (left.len(), FxHashSet::default());
            left.retain(|&entry| {
                let job = world.entries[entry].job;
                let stays = failed.contains(&job) || !joins(self, entry);
                failed.extend(stays.then_some(job));
                stays
            });
            if left.len() == before || left.is_empty() {
                return followers.len() - left.len();
            }
        }
    }

    /// A pod that others will join is better off on a node of its own, which can still grow.
    fn try_anywhere(&mut self, entry: usize, leads: bool) -> bool {
        let job = self.world.job_of(entry);
        job.bare_levels().iter().any(|level| {
            (leads && self.try_own_bin(entry, level))
                || (!self.buys_for_all && self.try_slots(entry, level, &mut Scan::default()))
                || ((job.needs_a_host() || self.layout != Layout::Apart) && self.try_bins(entry, level, false))
                || self.try_own_bin(entry, level)
        })
    }

    fn placed_since(&self, before: usize) -> FxHashSet<usize> {
        self.placed[before..].iter().map(|&(entry, _)| entry).collect()
    }
}

/// Whether one target in one domain serves any number of the job's pods.
fn is_easy(job: &Job) -> bool {
    let mut rules = job.bare_levels().iter().flat_map(|level| &level.rules.domains);
    !job.needs_a_host() && rules.all(|rule| matches!(rule, Rule::Near { .. }))
}
