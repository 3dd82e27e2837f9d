//! A model of how kube-scheduler chooses among the nodes that a pod may run on.
//!
//! It shuns a node that is leaving soon, prefers the host and the zone with the fewest pods of the same workload, and then
//! the emptiest, or with `MostAllocated` the fullest.

use std::rc::Rc;

use joiner_api::{Labels, Taint, labels, resources};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use crate::model::ClassId;
use crate::schedule::pack::NewNode;
use crate::schedule::problem::{CompiledClass, Level, OfferSet, Problem};
use crate::schedule::rules::{Amounts, HostCounts, amounts, fits};
use crate::schedule::solve::{Solver, State};

/// Of the scheduler's default profile.
const TAINT_WEIGHT: f64 = 3.0;
const SPREAD_WEIGHT: f64 = 2.0;
const DEFAULT_SKEWS: f64 = 6.0;
/// What a pod of the same workload in the zone counts for, among three zones: ln(3 + 2).
const IN_ZONE: f64 = 1.6;

/// In a large cluster the scheduler scores only some of the nodes, going on from where it stopped. This is the fewest.
const SCORED: usize = 100;

/// CPU and memory, the resources that the scheduler scores by.
type Pair = [f64; 2];

#[derive(Clone)]
pub(super) struct Scheduler<'r> {
    pub state: State,
    problem: &'r Problem<'r>,
    /// Those that exist come first.
    hosts: Vec<Host<'r>>,
    existing: usize,
    next: usize,
    /// Of each class that has been tried, how many pods the hosts of each zone have.
    by_zone: FxHashMap<ClassId, Vec<f64>>,
}

/// A node that the pods may land on.
#[derive(Clone)]
struct Host<'r> {
    size: Pair,
    free: Pair,
    is_leaving_soon: bool,
    zone: usize,
    place: Place<'r>,
    /// Of each class, how many pods it has.
    kin: FxHashMap<ClassId, usize>,
}

#[derive(Clone)]
enum Place<'r> {
    Existing(usize),
    New { node: &'r NewNode, labels: Rc<Labels>, room: Amounts, counts: HostCounts },
}

impl<'r> Scheduler<'r> {
    /// With these `nodes` of the problem, and the plan's new ones, still empty.
    pub fn new<'w: 'r>(plan: &'r Solver<'w>, state: State, nodes: &[usize]) -> Self {
        let (problem, mut known) = (plan.problem, FxHashMap::<_, Rc<Labels>>::default());
        let mut hosts: Vec<_> = nodes.iter().map(|&node| Host::existing(problem, &state, node)).collect();
        for node in &plan.new_nodes {
            let offer_sets: Vec<_> = node.offer_sets.iter().map(|offer_set| offer_set.id).collect();
            let labels = known.entry((node.pool, node.purchase.rank, offer_sets));
            hosts.push(Host::new(problem, node, labels.or_insert_with(|| likely_labels(problem, node).into()).clone()));
        }
        let mut zones = FxHashMap::default();
        for host in &mut hosts {
            let (name, count) = (host.label(problem, labels::ZONE).cloned(), zones.len());
            host.zone = *zones.entry(name).or_insert(count);
        }
        Self { state, problem, hosts, existing: nodes.len(), next: 0, by_zone: FxHashMap::default() }
    }

    /// Puts these of the new nodes' pods where they were planned.
    pub fn seat(&mut self, is_hinted: impl Fn(usize) -> bool) {
        for host in &mut self.hosts {
            let Place::New { node, labels, room, counts } = &mut host.place else { continue };
            for &entry in node.entries.iter().filter(|&&entry| is_hinted(entry)) {
                let class = self.problem.class_of(entry);
                amounts::add(room, &requested(class), -1);
                counts.add(&class.membership.host, 1);
                self.state.count_on_new(self.problem, class, labels);
            }
            host.free = [0, 1].map(|axis| room[axis] as f64);
        }
    }

    pub fn reverse_new_nodes(&mut self) {
        self.hosts[self.existing..].reverse();
    }

    /// Uses only the first `open` nodes. Answers with the entries that find no room.
    pub fn bind_all(&mut self, mut entries: Vec<usize>, open: usize) -> Vec<usize> {
        // The scheduler tries a pod again when another has been bound, which may have evened out its spread.
        loop {
            let (waiting, mut refused) = (entries.len(), FxHashSet::default());
            entries.retain(|&entry| {
                let class = self.problem.entries[entry].class;
                refused.contains(&class)
                    || (self.bind(entry, open.min(self.hosts.len())).is_none() && refused.insert(class))
            });
            if entries.len() == waiting || entries.is_empty() {
                return entries;
            }
        }
    }

    /// Answers with the place of the chosen node among the hosts.
    pub fn bind(&mut self, entry: usize, open: usize) -> Option<usize> {
        let (problem, class) = (self.problem, self.problem.class_of(entry));
        let need = [0, 1].map(|axis| class.own_need[axis] as f64);
        self.by_zone.entry(class.model.id).or_insert_with(|| {
            let mut counts = vec![0.0; self.hosts.iter().map(|host| host.zone + 1).max().unwrap_or(0)];
            self.hosts.iter().for_each(|host| counts[host.zone] += host.kin(problem, class) as f64);
            counts
        });
        let mut unseen = (self.next.min(open)..open).chain(0..self.next.min(open));
        loop {
            let has_room = |&index: &usize| [0, 1].iter().all(|&axis| need[axis] <= self.hosts[index].free[axis]);
            let some: Vec<_> = unseen.by_ref().filter(has_room).take(SCORED).collect();
            let last = *some.last()?;
            self.next = if some.len() == SCORED { last + 1 } else { self.next };
            let mut ranked = self.rank(some, class, need).into_iter();
            if let Some((index, kin, _)) =
                ranked.find(|&(index, ..)| self.hosts[index].take(problem, &mut self.state, entry))
            {
                let host = &mut self.hosts[index];
                host.kin.insert(class.model.id, kin as usize + 1);
                self.by_zone.entry(class.model.id).and_modify(|counts| counts[host.zone] += 1.0);
                host.free = [0, 1].map(|axis| host.free[axis] - need[axis]);
                return Some(index);
            }
        }
    }

    /// Best first, each with how many pods of the class it has and with its score.
    fn rank(&self, hosts: Vec<usize>, class: &CompiledClass, need: Pair) -> Vec<(usize, f64, f64)> {
        let packs = self.problem.inputs.options.most_allocated;
        let aversion = if Taint::leaving_soon().is_tolerated_by(&class.model.tolerations) { 0.0 } else { TAINT_WEIGHT };
        let rate = |index: usize| {
            let host = &self.hosts[index];
            let score = host.appeal(need, packs) - if host.is_leaving_soon { aversion } else { 0.0 };
            (index, host.kin(self.problem, class) as f64, score)
        };
        let mut ranked: Vec<_> = hosts.into_iter().map(rate).collect();
        // Only a pod with no spread of its own gets the scheduler's default one.
        if class.model.spreads.is_empty() {
            let (on_host, by_zone) = ((ranked.len() as f64 + 2.0).ln(), &self.by_zone[&class.model.id]);
            let crowding = |index: usize, kin: f64| kin * on_host + by_zone[self.hosts[index].zone] * IN_ZONE;
            let most = ranked.iter().map(|&(index, kin, _)| crowding(index, kin)).fold(0.0, f64::max) + DEFAULT_SKEWS;
            ranked.iter_mut().for_each(|(index, kin, score)| *score -= SPREAD_WEIGHT * crowding(*index, *kin) / most);
        }
        ranked.sort_by(|a, b| b.2.total_cmp(&a.2));
        ranked
    }
}

/// Of a new node, but without the room that a plan keeps for requests that the pod leaves out.
fn requested(class: &CompiledClass) -> Amounts {
    class.own_need[..2].iter().chain(&class.need[2..]).copied().collect()
}

/// Those that the node has if the cloud launches its cheapest offer.
fn likely_labels(problem: &Problem, node: &NewNode) -> Labels {
    let pool = &problem.pools[node.pool];
    let offer = &pool.market.offers()[node.purchase.rank];
    let (kind, offering) = (pool.market.instance_type(offer), pool.market.offering(offer));
    let mut all = kind.labels.clone();
    all.extend(
        joiner_api::Offering::KEYS.into_iter().filter_map(|key| Some((key.into(), offering.label(key)?.into()))),
    );
    all.insert(labels::NODE_POOL.into(), pool.model.name.clone());
    let mut requirements = pool.model.requirements.clone();
    node.offer_sets.iter().for_each(|offer_set| requirements.add_all(&offer_set.requirements));
    for (key, wanted) in requirements.iter().filter(|(key, _)| !pool.market.decides(key)) {
        all.extend(wanted.listed().and_then(|values| values.first()).map(|value| (key.clone(), value.clone())));
    }
    all
}

impl<'r> Host<'r> {
    fn existing(problem: &Problem, state: &State, node: usize) -> Self {
        let free = [0, 1].map(|axis| state.room(problem, node).free[axis] as f64);
        let (model, is_leaving_soon) = (problem.nodes[node].model, problem.nodes[node].is_leaving_soon());
        let size =
            [resources::CPU, resources::MEMORY].map(|name| model.map_or(0, |node| node.allocatable.get(name)) as f64);
        Self { size, free, is_leaving_soon, zone: 0, place: Place::Existing(node), kin: FxHashMap::default() }
    }

    fn new(problem: &Problem, node: &'r NewNode, labels: Rc<Labels>) -> Self {
        let pool = &problem.pools[node.pool];
        let offer = &pool.market.offers()[node.purchase.rank];
        let (room, kind) = (pool.sizes().room(offer.kind), pool.market.instance_type(offer));
        let size = [resources::CPU, resources::MEMORY].map(|name| kind.allocatable.get(name) as f64);
        let place = Place::New { node, labels, room: room.into(), counts: HostCounts::default() };
        Self {
            size,
            free: [0, 1].map(|axis| room[axis] as f64),
            is_leaving_soon: false,
            zone: 0,
            place,
            kin: FxHashMap::default(),
        }
    }

    fn label<'s>(&'s self, problem: &'s Problem, key: &str) -> Option<&'s SmolStr> {
        match &self.place {
            Place::Existing(node) => problem.nodes[*node].label(key),
            Place::New { labels, .. } => labels.get(key),
        }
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

    /// Highest for a node that the pod leaves evenly used and empty, or full if the scheduler `packs`.
    fn appeal(&self, need: Pair, packs: bool) -> f64 {
        let [cpu, memory] =
            [0, 1].map(|axis| (self.free[axis] - need[axis]) / self.size[axis].max(self.free[axis]).max(1.0));
        let emptiness = (cpu + memory) / 2.0;
        (if packs { 1.0 - emptiness } else { emptiness }) - (cpu - memory).abs() / 2.0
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
        let taken = fits(&requested(class), room)
            && counts.room_for(&level.rules.host) > 0
            && state.has_company(counts, &level.rules)
            && state.try_put_on_new(problem, entry, labels, Some(node));
        if taken {
            amounts::add(room, &requested(class), -1);
            counts.add(&level.rules.host, 1);
        }
        taken
    }
}
