//! Places the pods that must share a host or a wider domain as a group.
//!
//! Where the first of them goes decides for all. So that *leader* is tried in each place that differs, its followers
//! are placed after it by their own rules, and the trial that places most of them is kept. Preferences play no part.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scan::Scan;
use super::{Assignment, Layout, Solver};
use crate::schedule::problem::{CompiledClass, CompiledPool, Level, OfferSet, Problem};
use crate::schedule::rules::DomainRule;

/// How many leaders, nodes that exist, and domains of a pool are tried. A region has at most six zones.
const WIDTH: usize = 8;
/// So many pods of a class show whether a domain will do. The packer buys for the rest, and does it better.
const SAMPLE: usize = 8;
/// Each trial copies the solver. The groups that are left after so many wait for the next plan.
const MOST_TRIALS: usize = 2_000;

enum Place<'w> {
    Existing(usize),
    New(&'w Level, &'w CompiledPool<'w>, Rc<OfferSet>),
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
        let (problem, entries) = (self.problem, self.sorted(entries));
        for &leader in entries.iter().unique_by(|&&entry| problem.entries[entry].class).take(WIDTH) {
            for place in self.new_places(leader) {
                let Some(mut trial) = self.starting_with(leader, &place) else { continue };
                let joins = |solver: &mut Self, entry: usize| {
                    problem.class_of(entry).bare_levels().iter().any(|level| solver.try_new_nodes(entry, level, false))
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
        let (problem, mut served) = (self.problem, FxHashSet::default());
        loop {
            let mut followers = Vec::new();
            for entries in waiting.chunk_by(|&a, &b| problem.entries[a].class == problem.entries[b].class) {
                let class = problem.class_of(entries[0]);
                if class.sought.is_some() && !served.contains(&problem.entries[entries[0]].class) {
                    followers.extend(entries.iter().copied().take(if is_easy(class) { SAMPLE } else { usize::MAX }));
                }
            }
            // Those that have only one host to go to come before those that might fill it.
            followers.sort_by_key(|&entry| !problem.class_of(entry).needs_a_host());
            let Some(best) = self.best_trial(&waiting, &followers, trials) else { return };
            let placed = best.placed_since(self.placed.len());
            let easy = placed.iter().filter(|&&entry| is_easy(problem.class_of(entry)));
            served.extend(easy.map(|&entry| problem.entries[entry].class));
            waiting.retain(|entry| !placed.contains(entry));
            *self = best;
        }
    }

    /// Of equals the first: spare room, and then the pools in their order.
    fn best_trial(&mut self, waiting: &[usize], followers: &[usize], trials: &mut usize) -> Option<Self> {
        let problem = self.problem;
        let one_of_each =
            |entries: &[usize]| entries.iter().copied().unique_by(|&e| problem.entries[e].class).collect_vec();
        let seekers = one_of_each(followers).into_iter().map(|entry| problem.class_of(entry)).collect_vec();
        let is_sought = |&entry: &usize| seekers.iter().any(|class| class.seeks(problem.class_of(entry)));
        let (mut best, mut most) = (None, 0);
        for leader in one_of_each(waiting).into_iter().filter(is_sought).take(WIDTH) {
            let mut places = self.spare_places(leader, &seekers);
            places.extend(self.new_places(leader));
            for place in places.into_iter().take(*trials) {
                *trials -= 1;
                let Some(mut trial) = self.starting_with(leader, &place) else { continue };
                let joins = |solver: &mut Self, entry: usize| {
                    let leads =
                        seekers.iter().any(|class| class.needs_a_host() && class.seeks(problem.class_of(entry)));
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
    fn spare_places(&self, leader: usize, seekers: &[&CompiledClass]) -> Vec<Place<'w>> {
        let (problem, state) = (self.problem, &self.state);
        let levels = problem.class_of(leader).bare_levels().iter().filter(|_| !self.slack.buys_for_all);
        let allowed = levels.flat_map(|level| {
            let nodes = level.feasible.nodes(problem).iter().copied();
            nodes.filter(move |&node| {
                state.may_hold(problem, leader, node) && state.topology_allows(problem, &level.rules, node)
            })
        });
        let appeal = |&node: &usize| {
            let suited =
                seekers.iter().filter(|class| class.bare_levels().iter().any(|own| own.feasible.suits(problem, node)));
            Reverse((suited.count(), state.room(problem, node).free[0]))
        };
        allowed.unique().sorted_by_cached_key(appeal).take(WIDTH).map(Place::Existing).collect()
    }

    /// In each pool, each domain in which the leader would be counted, cheapest first.
    fn new_places(&mut self, leader: usize) -> Vec<Place<'w>> {
        let (problem, class, mut places) = (self.problem, self.problem.class_of(leader), Vec::new());
        for level in class.bare_levels() {
            for pool in problem.pools_for(level) {
                let mut offer_sets = self.offer_set(pool, class, level).into_iter().collect_vec();
                for key in class.membership.counted_in.iter().map(|&counter| problem.topology.key(counter)).unique() {
                    let branches = offer_sets.iter().flat_map(|offer_set| offer_set.split(pool, key).to_vec());
                    offer_sets = branches.map(|(_, offer_set)| offer_set).take(WIDTH * WIDTH).collect();
                }
                let remaining = self.state.remaining(pool);
                let rank = |offer_set: Rc<OfferSet>| {
                    Some((pool.cheapest_alone(&offer_set.offers, &class.need, &remaining)?.0.rank, offer_set))
                };
                let ranked = offer_sets.into_iter().filter_map(rank).sorted_by_key(|(rank, _)| *rank);
                places.extend(ranked.take(WIDTH).map(|(_, offer_set)| Place::New(level, pool, offer_set)));
            }
        }
        places
    }

    fn starting_with(&self, leader: usize, place: &Place<'w>) -> Option<Self> {
        let mut trial = self.clone();
        match *place {
            Place::Existing(node) => {
                trial.placed.push((leader, Assignment::Existing(node)));
                trial.state.try_put(self.problem, leader, node)
            }
            Place::New(level, pool, ref offer_set) => trial.open_node(leader, level, pool, offer_set),
        }
        .then_some(trial)
    }

    /// Answers with how many of the followers have a place, which the leader may be one of. One may open the way for
    /// another, so those that fail are tried again.
    fn follow(&mut self, leader: usize, followers: &[usize], joins: impl Fn(&mut Self, usize) -> bool) -> usize {
        let problem = self.problem;
        let mut left = followers.iter().copied().filter(|&entry| entry != leader).collect_vec();
        loop {
            let (before, mut failed) = (left.len(), FxHashSet::default());
            left.retain(|&entry| {
                let class = problem.entries[entry].class;
                let stays = failed.contains(&class) || !joins(self, entry);
                failed.extend(stays.then_some(class));
                stays
            });
            if left.len() == before || left.is_empty() {
                return followers.len() - left.len();
            }
        }
    }

    /// A pod that others will join is better off on a node of its own, which can still grow.
    fn try_anywhere(&mut self, entry: usize, leads: bool) -> bool {
        let class = self.problem.class_of(entry);
        class.bare_levels().iter().any(|level| {
            (leads && self.try_own_node(entry, level))
                || (!self.slack.buys_for_all && self.try_existing_nodes(entry, level, &mut Scan::default()))
                || ((class.needs_a_host() || self.slack.layout != Layout::Apart)
                    && self.try_new_nodes(entry, level, false))
                || self.try_own_node(entry, level)
        })
    }

    fn placed_since(&self, before: usize) -> FxHashSet<usize> {
        self.placed[before..].iter().map(|&(entry, _)| entry).collect()
    }
}

/// Whether one target in one domain serves any number of the class's pods.
fn is_easy(class: &CompiledClass) -> bool {
    let mut rules = class.bare_levels().iter().flat_map(|level| &level.rules.domains);
    !class.needs_a_host() && rules.all(|rule| matches!(rule, DomainRule::Near { .. }))
}

/// The pods that required affinity ties to each other. In each group some pod seeks another, or its own kind.
/// Entries keep their order.
pub(crate) fn groups(problem: &Problem, entries: &[usize]) -> Vec<Vec<usize>> {
    if entries.iter().all(|&entry| problem.class_of(entry).sought.is_none()) {
        return Vec::new();
    }
    let classes = entries.iter().map(|&entry| problem.entries[entry].class).unique().collect_vec();
    let targets =
        classes.iter().flat_map(|&class| problem.classes[class].counters().map(move |counter| (counter, class)));
    let targets = targets.into_group_map();
    let seekers = classes.iter().filter_map(|&class| Some((problem.classes[class].sought?, class))).into_group_map();

    // Each class points to another of its group, and the least of them to itself.
    let mut links: FxHashMap<usize, usize> = FxHashMap::default();
    let root = |links: &FxHashMap<usize, usize>, mut class: usize| {
        while let Some(&next) = links.get(&class).filter(|&&next| next != class) {
            class = next;
        }
        class
    };
    for (counter, seekers) in seekers.iter().sorted() {
        let Some(targets) = targets.get(counter) else { continue };
        let roots = seekers.iter().chain(targets).map(|&class| root(&links, class)).sorted().collect_vec();
        links.extend(roots.iter().map(|&class| (class, roots[0])));
    }
    let mut groups: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for &entry in entries.iter().filter(|&&entry| links.contains_key(&problem.entries[entry].class)) {
        groups.entry(root(&links, problem.entries[entry].class)).or_default().push(entry);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// Whether some of the pods must share a host with others of them.
pub(crate) fn has_host_group(problem: &Problem, entries: &[usize]) -> bool {
    groups(problem, entries).iter().flatten().any(|&entry| problem.class_of(entry).needs_a_host())
}
