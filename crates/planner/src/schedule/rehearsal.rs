//! Plays kube-scheduler on a set of moves.
//!
//! A pod that is evicted is made again and bound within milliseconds, so no hint can reach it. The scheduler does not
//! pack: it prefers the node with the fewest pods of the same workload, and then the emptiest. A drain evicts the
//! largest pods first, and this tells which pods would then find no room.
//!
//! A node can be bought for most stranded pods, but not for one whose company has landed where it cannot follow. So
//! where that could happen, the pods are also played in other orders: their controllers race.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;
use joiner_api::{Labels, labels, resources};
use rustc_hash::FxHashMap;

use super::pack::NewNode;
use super::problem::{CompiledClass, Level, OfferSet, Problem};
use super::rules::{Amounts, HostCounts, amounts, fits};
use super::solve::{Solver, State, groups};
use crate::model::ClassId;

/// Of the scheduler's default profile.
const SPREAD_WEIGHT: f64 = 2.0;
const DEFAULT_SKEWS: f64 = 6.0;

/// With this many nodes that have room for any of the pods, and one for each, the order cannot matter.
const PLENTY: usize = 30;

/// At how many points along the pods another order starts, in each direction.
const STARTS: usize = 4;

pub(crate) struct Stranded {
    pub entry: usize,
    /// No node that could be bought afterwards would take it.
    pub for_good: bool,
}

/// CPU and memory, the resources that the scheduler scores by.
type Pair = [f64; 2];

/// A node that the pods may land on.
struct Host<'r> {
    size: Pair,
    free: Pair,
    place: Place<'r>,
    /// Of each class, how many pods it has.
    kin: FxHashMap<ClassId, usize>,
}

enum Place<'r> {
    Existing(usize),
    New { node: &'r NewNode, labels: &'r Labels, room: Amounts, counts: HostCounts },
}

/// `state` has lost the nodes that the entries leave, and `new` are the nodes bought for them, each with the labels
/// that it is sure to have.
pub(crate) fn rehearse(
    problem: &Problem,
    state: &State,
    mut entries: Vec<usize>,
    new: &[(&NewNode, Labels)],
) -> Option<Stranded> {
    entries.sort_by_key(|&entry| Reverse((&problem.class_of(entry).need[..2], problem.entries[entry].class)));
    let is_mixed = |group: &Vec<usize>| !group.iter().map(|&entry| problem.entries[entry].class).all_equal();
    let is_tied =
        |&entry: &usize| problem.class_of(entry).bare_levels().first().is_some_and(|l| !l.rules.beside.is_empty());
    let may_part = entries.iter().any(is_tied) || groups(problem, &entries).iter().any(is_mixed);
    let nodes = nodes_in_play(problem, state, &entries, may_part)?;
    if may_part && let Some(entry) = parted(problem, state, &nodes, &entries, new) {
        return Some(Stranded { entry, for_good: true });
    }
    play(problem, &mut state.clone(), &nodes, entries, new).first().map(|&entry| Stranded { entry, for_good: false })
}

/// A pod with required affinity that some order leaves without a place, even on a further node.
fn parted(
    problem: &Problem,
    state: &State,
    nodes: &[usize],
    entries: &[usize],
    new: &[(&NewNode, Labels)],
) -> Option<usize> {
    // A pod can be followed into any zone, so a node whose zone is open is taken to be where it is cheapest.
    let mut new = new.to_vec();
    for (node, own) in &mut new {
        let market = problem.pools[node.pool].market;
        own.entry(labels::ZONE.into())
            .or_insert_with(|| market.offering(&market.offers()[node.purchase.rank]).zone.clone());
    }
    // A follower waits for its company, and meanwhile the others take room.
    let is_follower = |entry: &usize| problem.class_of(*entry).sought.is_some();
    let (followers, others): (Vec<_>, Vec<_>) = entries.iter().copied().partition(is_follower);
    let reordered = |(start, backwards): (usize, bool)| {
        let turned = |mut part: Vec<usize>| {
            let by = part.len() * start / STARTS;
            part.rotate_left(by);
            if backwards {
                part.reverse();
            }
            part
        };
        [turned(others.clone()), turned(followers.clone())].concat()
    };
    let orders = itertools::iproduct!(0..STARTS, [false, true]).map(reordered);
    std::iter::once(entries.to_vec()).chain(orders).unique().find_map(|order| {
        let mut state = state.clone();
        let stranded = play(problem, &mut state, nodes, order, &new);
        Solver::new(problem, state).solve(stranded).into_iter().filter(is_follower).min()
    })
}

/// The nodes that may take one of the pods, unless there are so many that none can be stranded.
fn nodes_in_play(problem: &Problem, state: &State, entries: &[usize], may_part: bool) -> Option<Vec<usize>> {
    let needs = |axis: usize| entries.iter().map(move |&entry| problem.class_of(entry).need[axis]);
    let least = [0, 1].map(|axis| needs(axis).min().unwrap_or(0));
    let most = [0, 1].map(|axis| needs(axis).max().unwrap_or(0));
    let feasible_sets =
        entries.iter().flat_map(|&entry| problem.class_of(entry).bare_levels()).map(|level| &level.feasible);
    let feasible_sets = feasible_sets.unique_by(|feasible| Rc::as_ptr(feasible));
    let suited = feasible_sets.map(|feasible| feasible.nodes(problem).iter().copied()).kmerge().dedup();
    let holds = |node: usize, need: &[i64]| state.open.contains(node) && fits(need, &state.room(problem, node).free);
    let nodes: Vec<_> = suited.filter(|&node| holds(node, &least)).collect();
    let is_plenty = nodes.iter().filter(|&&node| holds(node, &most)).nth(entries.len().max(PLENTY)).is_some();
    (may_part || !is_plenty).then_some(nodes)
}

/// Answers with the entries that find no room.
fn play(
    problem: &Problem,
    state: &mut State,
    nodes: &[usize],
    mut entries: Vec<usize>,
    new: &[(&NewNode, Labels)],
) -> Vec<usize> {
    let existing = nodes.iter().map(|&node| Host::existing(problem, state, node));
    let mut hosts: Vec<_> = existing.chain(new.iter().map(|(node, labels)| Host::new(problem, node, labels))).collect();
    // The scheduler tries a pod again when another has been bound, which may have evened out its spread.
    loop {
        let waiting = entries.len();
        entries.retain(|&entry| !bind(problem, state, &mut hosts, entry));
        if entries.len() == waiting || entries.is_empty() {
            return entries;
        }
    }
}

fn bind(problem: &Problem, state: &mut State, hosts: &mut [Host], entry: usize) -> bool {
    let class = problem.class_of(entry);
    let need = [0, 1].map(|axis| class.need[axis] as f64);
    let mut ranked = Vec::with_capacity(hosts.len());
    let roomy = hosts.iter().enumerate().filter(|(_, host)| need[0] <= host.free[0] && need[1] <= host.free[1]);
    ranked.extend(roomy.map(|(index, host)| (index, host.kin(problem, class) as f64, host.appeal(need))));
    // Only a pod with no spread of its own gets the scheduler's default one.
    if class.model.spreads.is_empty() {
        let weight = (ranked.len() as f64 + 2.0).ln();
        let (most, all) = ranked.iter().fold((0.0f64, 0.0), |(most, all), &(_, kin, _)| (most.max(kin), all + kin));
        let scale = most * weight + DEFAULT_SKEWS + all / 2.0;
        ranked.iter_mut().for_each(|(_, kin, score)| *score -= SPREAD_WEIGHT * *kin * weight / scale);
    }
    ranked.sort_by(|a, b| b.2.total_cmp(&a.2));
    let Some(&(index, kin, _)) = ranked.iter().find(|&&(index, ..)| hosts[index].take(problem, state, entry)) else {
        return false;
    };
    hosts[index].kin.insert(class.model.id, kin as usize + 1);
    hosts[index].free = [0, 1].map(|axis| hosts[index].free[axis] - need[axis]);
    true
}

impl<'r> Host<'r> {
    fn existing(problem: &Problem, state: &State, node: usize) -> Self {
        let free = [0, 1].map(|axis| state.room(problem, node).free[axis] as f64);
        let model = problem.nodes[node].model;
        let size =
            [resources::CPU, resources::MEMORY].map(|name| model.map_or(0, |node| node.allocatable.get(name)) as f64);
        Self { size, free, place: Place::Existing(node), kin: FxHashMap::default() }
    }

    fn new(problem: &Problem, node: &'r NewNode, labels: &'r Labels) -> Self {
        let pool = &problem.pools[node.pool];
        let offer = &pool.market.offers()[node.purchase.rank];
        let (room, kind) = (pool.sizes().room(offer.kind), pool.market.instance_type(offer));
        let size = [resources::CPU, resources::MEMORY].map(|name| kind.allocatable.get(name) as f64);
        let place = Place::New { node, labels, room: room.into(), counts: HostCounts::default() };
        Self { size, free: [0, 1].map(|axis| room[axis] as f64), place, kin: FxHashMap::default() }
    }

    fn kin(&self, problem: &Problem, class: &CompiledClass) -> usize {
        let before = || match self.place {
            Place::Existing(node) => {
                let classes = &problem.nodes[node].tenants.active;
                classes[classes.partition_point(|&id| id < class.model.id)..]
                    .partition_point(|&id| id == class.model.id)
            }
            Place::New { .. } => 0,
        };
        self.kin.get(&class.model.id).copied().unwrap_or_else(before)
    }

    /// Highest for a node that the pod leaves empty and evenly used.
    fn appeal(&self, need: Pair) -> f64 {
        let [cpu, memory] =
            [0, 1].map(|axis| (self.free[axis] - need[axis]) / self.size[axis].max(self.free[axis]).max(1.0));
        (cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0
    }

    fn take(&mut self, problem: &Problem, state: &mut State, entry: usize) -> bool {
        let class = problem.class_of(entry);
        let (node, labels, room, counts) = match &mut self.place {
            Place::Existing(node) => return state.try_put(problem, entry, *node),
            Place::New { node, labels, room, counts } => (node, labels, room, counts),
        };
        let pool = &problem.pools[node.pool];
        let is_offered = |offer_set: Rc<OfferSet>| {
            offer_set.offers.contains(node.purchase.rank) && offer_set.choices.matches(labels)
        };
        let suits = |level: &&Level| level.feasible.offer_set(pool).is_ok_and(is_offered);
        let is_expected = || node.entries.iter().any(|&own| problem.entries[own].class == problem.entries[entry].class);
        let level = class.bare_levels().iter().find(suits).or_else(|| class.levels.last().filter(|_| is_expected()));
        let Some(level) = level else { return false };
        let taken = fits(&class.need, room)
            && counts.room_for(&level.rules.host) > 0
            && state.has_company(counts, &level.rules)
            && state.try_put_on_new(problem, entry, labels);
        if taken {
            amounts::add(room, &class.need, -1);
            counts.add(&level.rules.host, 1);
        }
        taken
    }
}
