//! What changes as pods are placed. A clone shares all that it does not change, so a simulation starts from one.

mod extras;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use joiner_api::{Labels, Requirements, Resources, labels};
use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::pin::LaunchableDomains;
use crate::model::{ClassId, Key, Pod};
use crate::schedule::pack::NewNode;
use crate::schedule::problem::{CompiledClass, CompiledPool, ExistingNode, Level, Problem, Remaining, Room, Usage};
use crate::schedule::rules::{
    Amounts, Counter, DomainCounts, Holdings, HostCounts, Membership, TopologyRules, amounts, fits,
};

#[derive(Clone)]
pub(crate) struct State {
    /// The nodes that may take pods.
    pub open: FixedBitSet,
    /// The nodes that have been given one.
    pub promised: FixedBitSet,
    /// Of the promised nodes.
    rooms: FxHashMap<usize, Room>,
    /// By counter, for those by hostname: the count over all hosts.
    totals: Vec<i32>,
    /// By counter, for the others.
    counts: Vec<Rc<DomainCounts>>,
    spreads: Rc<[Spreads]>,
    /// By pool, once it differs from the snapshot's.
    headroom: BTreeMap<usize, Amounts>,
    /// By line of the problem's shared limits.
    shared_headroom: Vec<i64>,
    reserved: BTreeMap<SmolStr, u32>,
    /// Of the commitments. A solver adds its new nodes when it has finished.
    pub usage: Usage,
    /// The shared volumes that this plan attaches, by node.
    attached: BTreeSet<(usize, Key)>,
    holdings: Option<Holdings>,
}

/// Spreads that differ only in their selector, and so have the same domains.
struct Spreads {
    /// Never empty.
    counters: Vec<Counter>,
    /// A pool can launch into these, so they outlast any node.
    open: Vec<SmolStr>,
}

impl State {
    pub(crate) fn new(problem: &Problem) -> Self {
        let (cluster, nodes, counters) =
            (problem.inputs.cluster, problem.nodes.len(), problem.topology.definitions.len());
        let mut state = Self {
            open: FixedBitSet::with_capacity(nodes),
            promised: FixedBitSet::with_capacity(nodes),
            rooms: FxHashMap::default(),
            totals: vec![0; counters],
            counts: std::iter::repeat_n(Rc::default(), counters).collect(),
            spreads: Rc::default(),
            headroom: BTreeMap::new(),
            shared_headroom: problem.shared_limits.headroom(problem.inputs),
            reserved: BTreeMap::new(),
            usage: problem.discounts.unused(),
            attached: BTreeSet::new(),
            holdings: problem.inventory.as_ref().map(|inventory| inventory.holdings()),
        };
        state.find_domains(problem);
        let moving: FxHashSet<&Key> = problem
            .entries
            .iter()
            .map(|entry| &entry.pod)
            .filter(|pod| pod.node.is_some())
            .map(|pod| &pod.key)
            .collect();
        for (index, node) in problem.nodes.iter().enumerate() {
            state.open.set(index, !node.leaving && node.is_launched());
            let awaited = node.claim.and_then(|claim| claim.requirements.get(labels::RESERVATION_ID)?.single());
            if let Some(reservation) = awaited {
                *state.reserved.entry(reservation.clone()).or_default() += 1;
            }
            if let Some(claim) = node.claim.filter(|_| !problem.discounts.is_empty() && !node.leaving) {
                state.usage.add(problem.discounts.use_of_claim(problem.inputs, claim), 1);
            }
            if node.leaving {
                let stays =
                    |pod: &&Arc<Pod>| pod.is_active() && !pod.class.is_tied_to_node() && !moving.contains(&pod.key);
                state.count_tenants(problem, node, node.tenants.pods.iter().filter(stays).map(|pod| pod.class.id), 1);
            } else if !problem.topology.counts_nothing() {
                state.count_tenants(problem, node, node.tenants.active.iter().copied(), 1);
            }
        }
        let nominated = cluster.nominated_pods().filter(|pod| pod.is_active() && !pod.class.is_tied_to_node());
        let nominated = nominated.filter_map(|pod| Some((pod, problem.index_of_node(pod.nominated_node.as_ref()?)?)));
        let booked = cluster.booked_room(problem.inputs.now);
        let booked = booked.iter().filter_map(|(pod, host)| Some((pod, problem.node_named(host)?)));
        for (pod, index) in nominated.chain(booked) {
            let attachments = cluster.storage.needs(pod).map_or(Resources::default(), |needs| needs.attachments);
            let membership = problem.topology.membership(pod.class.id).cloned().unwrap_or_default();
            state.take_room(problem, index, &problem.axes.need(&pod.class.requests, &attachments), &membership.host);
            state.count_at(problem, &membership, &problem.nodes[index], 1);
        }
        state
    }

    fn find_domains(&mut self, problem: &Problem) {
        let (mut known, mut all) = (FxHashMap::default(), Vec::new());
        let launchable = LaunchableDomains::new(problem);
        for (definition, counter) in problem.topology.definitions.iter().zip(0..) {
            let Some(scope) = &definition.scope else { continue };
            let (domains, index) = known.entry((&definition.key, scope)).or_insert_with(|| {
                let mut domains = DomainCounts::default();
                let matching =
                    scope.terms.iter().map(|term| problem.nodes_where(term, |node| node.meets(term))).kmerge().dedup();
                let nodes = matching
                    .map(|node| &problem.nodes[node])
                    .filter(|node| !node.leaving && scope.tolerates(&node.taints));
                let open = launchable.domains(&definition.key, scope);
                for domain in nodes.filter_map(|node| node.label(&definition.key)).chain(&open) {
                    domains.add_source(domain, 1);
                }
                all.push(Spreads { counters: Vec::new(), open });
                (Rc::new(domains), all.len() - 1)
            });
            all[*index].counters.push(counter);
            self.counts[counter as usize] = domains.clone();
        }
        self.spreads = all.into();
    }

    fn count_tenants(
        &mut self,
        problem: &Problem,
        node: &ExistingNode,
        classes: impl Iterator<Item = ClassId>,
        sign: i32,
    ) {
        for (count, class) in classes.dedup_with_count() {
            if let Some(membership) = problem.topology.membership(class) {
                self.count_on_hosts(&membership.host, sign * count as i32);
                self.count_at(problem, membership, node, sign * count as i32);
            }
        }
    }

    pub(crate) fn room<'r>(&'r self, problem: &'r Problem, index: usize) -> &'r Room {
        if self.promised.contains(index) { &self.rooms[&index] } else { problem.room(index) }
    }

    fn take_room(&mut self, problem: &Problem, index: usize, need: &[i64], host: &HostCounts) {
        let room = self.rooms.entry(index).or_insert_with(|| problem.room(index).clone());
        room.free.iter_mut().zip(need).for_each(|(free, need)| *free = (*free - need).max(0));
        room.host.add(host, 1);
        self.count_on_hosts(host, 1);
        self.promised.insert(index);
    }

    pub(crate) fn count_on_hosts(&mut self, pod: &HostCounts, change: i32) {
        pod.counts().for_each(|(counter, count)| self.totals[counter as usize] += change * count as i32);
    }

    fn count_at(&mut self, problem: &Problem, membership: &Membership, node: &ExistingNode, change: i32) {
        self.count_among(problem, membership, &node.labels, &node.taints, node.is_launched(), change);
    }

    /// `complete` tells whether the labels are all that the node will have.
    fn count_among(
        &mut self,
        problem: &Problem,
        membership: &Membership,
        labels: &Labels,
        taints: &[joiner_api::Taint],
        complete: bool,
        change: i32,
    ) {
        for &counter in &membership.counted_in {
            let definition = &problem.topology.definitions[counter as usize];
            let passes = definition.scope.as_ref().is_none_or(|scope| scope.passes(labels, taints));
            if let Some(domain) = labels.get(&definition.key).filter(|_| passes || !complete) {
                self.counts_mut(counter).add_pods(domain, change, true);
            }
        }
    }

    pub(crate) fn counts(&self, counter: Counter) -> &DomainCounts {
        &self.counts[counter as usize]
    }

    pub(crate) fn counts_mut(&mut self, counter: Counter) -> &mut DomainCounts {
        Rc::make_mut(&mut self.counts[counter as usize])
    }

    pub(crate) fn has_room(
        &self,
        problem: &Problem,
        index: usize,
        class: &CompiledClass,
        rules: &TopologyRules,
    ) -> bool {
        let room = self.room(problem, index);
        fits(&class.own_need, &room.free)
            && room.host.room_for(&rules.host) > 0
            && class.extras.as_ref().is_none_or(|extras| self.extras_fit(problem, index, class, extras))
    }

    /// The part of [`Self::try_put`]'s verdict that no other placement can turn from no to yes.
    pub(crate) fn may_hold(&self, problem: &Problem, entry: usize, index: usize) -> bool {
        let class = problem.class_of(entry);
        let holds =
            |level: &Level| level.feasible.suits(problem, index) && self.has_room(problem, index, class, &level.rules);
        self.open.contains(index) && class.bare_levels().iter().any(holds)
    }

    /// Whether the pods that it must share a host with are there, or it is the first of them.
    pub(crate) fn has_company(&self, host: &HostCounts, rules: &TopologyRules) -> bool {
        let is_met = |&(counter, may_open): &(Counter, bool)| {
            host.count(counter) > 0 || (may_open && self.totals[counter as usize] == 0)
        };
        rules.beside.iter().all(is_met)
    }

    fn domains_allow<'l>(
        &self,
        problem: &Problem,
        rules: &TopologyRules,
        label: impl Fn(&str) -> Option<&'l SmolStr>,
    ) -> bool {
        rules.domains.iter().all(|rule| {
            let domain = label(problem.topology.key(rule.counter()));
            rule.allows(self.counts(rule.counter()), domain.map(SmolStr::as_str))
        })
    }

    /// The part of a node's verdict that other placements can turn from no to yes.
    pub(crate) fn topology_allows(&self, problem: &Problem, rules: &TopologyRules, index: usize) -> bool {
        self.has_company(&self.room(problem, index).host, rules)
            && self.domains_allow(problem, rules, |key| problem.nodes[index].label(key))
    }

    pub(crate) fn put(&mut self, problem: &Problem, entry: usize, rules: &TopologyRules, index: usize) {
        let class = problem.class_of(entry);
        self.take_room(problem, index, &class.own_need, &rules.host);
        if let Some(extras) = &class.extras {
            self.take_extras(problem, index, extras);
        }
        self.count_at(problem, &class.membership, &problem.nodes[index], 1);
    }

    /// Puts the pod on the node if its hard rules allow that.
    pub fn try_put(&mut self, problem: &Problem, entry: usize, index: usize) -> bool {
        let class = problem.class_of(entry);
        let allows = |level: &&Level| {
            self.open.contains(index)
                && self.has_room(problem, index, class, &level.rules)
                && level.feasible.suits(problem, index)
                && self.topology_allows(problem, &level.rules, index)
        };
        let level = class.bare_levels().iter().find(allows);
        level.inspect(|level| self.put(problem, entry, &level.rules, index)).is_some()
    }

    /// Counts the pod on a new node that was planned for it, if its hard rules still allow that node's domains.
    pub fn try_put_on_new(
        &mut self,
        problem: &Problem,
        entry: usize,
        settled: &Labels,
        bought: Option<&NewNode>,
    ) -> bool {
        let class = problem.class_of(entry);
        let may_meet = |term: &Requirements| {
            term.iter().all(|(key, wanted)| settled.get(key).is_none_or(|value| wanted.allows(Some(value))))
        };
        let allowed =
            class.bare_levels().iter().any(|level| self.domains_allow(problem, &level.rules, |key| settled.get(key)))
                && self.equip(problem, class, bought, &may_meet, true);
        if allowed {
            self.count_on_new(problem, class, settled);
        }
        allowed
    }

    pub(crate) fn count_on_new(&mut self, problem: &Problem, class: &CompiledClass, settled: &Labels) {
        self.count_on_hosts(&class.membership.host, 1);
        self.count_among(problem, &class.membership, settled, &[], false, 1);
    }

    /// Takes a node out of the cluster, with its pods and its share of the pool's limits.
    pub fn remove(&mut self, problem: &Problem, index: usize) {
        let node = &problem.nodes[index];
        self.open.remove(index);
        self.count_tenants(problem, node, node.tenants.active.iter().copied(), -1);
        let lingers = node.outlasts_its_first_eviction(problem.inputs.cluster);
        for spreads in self.spreads.clone().iter().filter(|_| !lingers) {
            let definition = &problem.topology.definitions[spreads.counters[0] as usize];
            let counts = || definition.scope.as_ref().is_some_and(|scope| scope.passes(&node.labels, &node.taints));
            if let Some(domain) = node.label(&definition.key).filter(|own| !spreads.open.contains(own) && counts()) {
                spreads.counters.iter().for_each(|&counter| self.counts_mut(counter).add_source(domain, -1));
            }
        }
        let Some(claim) = node.claim else { return };
        if let Some(pool) = problem.pool_named(&claim.pool) {
            let headroom = self.headroom.entry(pool.index).or_insert_with(|| pool.headroom());
            amounts::add(headroom, &pool.charge_of(claim), 1);
        }
        problem.shared_limits.credit(problem.inputs, claim, &mut self.shared_headroom);
        if !problem.discounts.is_empty() {
            self.usage.add(problem.discounts.use_of_claim(problem.inputs, claim), -1);
        }
    }

    pub(crate) fn remaining(&self, pool: &CompiledPool) -> Remaining {
        let mut headroom = self.headroom.get(&pool.index).cloned().unwrap_or_else(|| pool.headroom());
        // A shared limit that has been passed stops only the nodes that would add to it.
        for (left, &line) in headroom.iter_mut().rev().zip(pool.shared.iter().rev()) {
            *left = self.shared_headroom[line].max(0);
        }
        Remaining { headroom, reserved: self.reserved.clone() }
    }

    pub(crate) fn set_remaining(&mut self, pool: &CompiledPool, remaining: Remaining) {
        for (&left, &line) in remaining.headroom.iter().rev().zip(pool.shared.iter().rev()) {
            self.shared_headroom[line] = self.shared_headroom[line].min(0) + left;
        }
        self.headroom.insert(pool.index, remaining.headroom);
        self.reserved = remaining.reserved;
    }

    /// Forgets the headroom gained since `earlier`: a command that may yet fail frees nothing for the next.
    pub fn keep_within(&mut self, problem: &Problem, earlier: &Self) {
        self.shared_headroom.iter_mut().zip(&earlier.shared_headroom).for_each(|(now, before)| *now = *before.min(now));
        for (&index, headroom) in &mut self.headroom {
            let before = earlier.headroom.get(&index).cloned().unwrap_or_else(|| problem.pools[index].headroom());
            headroom.iter_mut().zip(before).for_each(|(now, before)| *now = before.min(*now));
        }
    }
}
