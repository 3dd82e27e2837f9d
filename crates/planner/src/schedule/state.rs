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

use super::amounts::{self, Amounts, fits};
use super::census::Traits;
use super::cover::Usage;
use super::devices::{Holdings, Inventory};
use super::domains::Prospects;
use super::job::{Job, Level, Rules};
use super::quote::Stock;
use super::slot::{Room, Slot};
use super::supply::Supply;
use super::tally::{Counter, Tally};
use super::topology::Counts;
use super::world::World;
use crate::model::{ClassId, Key, Pod};

#[derive(Clone)]
pub(crate) struct State {
    /// The slots that may take pods.
    pub open: FixedBitSet,
    /// The slots that have been given one.
    pub promised: FixedBitSet,
    /// Of the promised slots.
    rooms: FxHashMap<usize, Room>,
    /// By counter, for those by hostname: the count over all hosts.
    totals: Vec<i32>,
    /// By counter, for the others.
    counts: Vec<Rc<Counts>>,
    spreads: Rc<[Spreads]>,
    /// By pool, once it differs from the snapshot's.
    headroom: BTreeMap<usize, Amounts>,
    /// By line of the world's caps.
    shared_headroom: Vec<i64>,
    reserved: BTreeMap<SmolStr, u32>,
    /// Of the commitments. A solver adds its new nodes when it has finished.
    pub usage: Usage,
    /// The shared volumes that this plan attaches, by slot.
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
    pub(super) fn new(world: &World) -> Self {
        let (cluster, slots, counters) = (world.inputs.cluster, world.slots.len(), world.census.definitions.len());
        let mut state = Self {
            open: FixedBitSet::with_capacity(slots),
            promised: FixedBitSet::with_capacity(slots),
            rooms: FxHashMap::default(),
            totals: vec![0; counters],
            counts: std::iter::repeat_n(Rc::default(), counters).collect(),
            spreads: Rc::default(),
            headroom: BTreeMap::new(),
            shared_headroom: world.caps.headroom(world.inputs),
            reserved: BTreeMap::new(),
            usage: world.cover.unused(),
            attached: BTreeSet::new(),
            holdings: world.inventory.as_ref().map(Inventory::holdings),
        };
        state.find_domains(world);
        let moving: FxHashSet<&Key> =
            world.entries.iter().map(|entry| &entry.pod).filter(|pod| pod.node.is_some()).map(|pod| &pod.key).collect();
        for (index, slot) in world.slots.iter().enumerate() {
            state.open.set(index, !slot.leaving && slot.is_launched());
            let awaited = slot.claim.and_then(|claim| claim.requirements.get(labels::RESERVATION_ID)?.single());
            if let Some(reservation) = awaited {
                *state.reserved.entry(reservation.clone()).or_default() += 1;
            }
            if let Some(claim) = slot.claim.filter(|_| !world.cover.is_empty() && !slot.leaving) {
                state.usage.add(world.cover.use_of_claim(world.inputs, claim), 1);
            }
            if slot.leaving {
                let stays =
                    |pod: &&Arc<Pod>| pod.is_active() && !pod.class.is_tied_to_node() && !moving.contains(&pod.key);
                state.count_tenants(world, slot, slot.tenants.pods.iter().filter(stays).map(|pod| pod.class.id), 1);
            } else if !world.census.counts_nothing() {
                state.count_tenants(world, slot, slot.tenants.active.iter().copied(), 1);
            }
        }
        for pod in cluster.nominated_pods().filter(|pod| pod.is_active() && !pod.class.is_tied_to_node()) {
            let Some(index) = pod.nominated_node.as_ref().and_then(|node| world.slot_of_node(node)) else { continue };
            let attachments = cluster.storage.needs(pod).map_or(Resources::default(), |needs| needs.attachments);
            let traits = world.census.traits(pod.class.id).cloned().unwrap_or_default();
            state.take_room(world, index, &world.axes.need(&pod.class.requests, &attachments), &traits.host);
            state.count_at(world, &traits, &world.slots[index], 1);
        }
        state
    }

    fn find_domains(&mut self, world: &World) {
        let (mut known, mut all) = (FxHashMap::default(), Vec::new());
        let prospects = Prospects::new(world);
        for (definition, counter) in world.census.definitions.iter().zip(0..) {
            let Some(filter) = &definition.filter else { continue };
            let (domains, index) = known.entry((&definition.key, filter)).or_insert_with(|| {
                let mut domains = Counts::default();
                let matching = filter.terms.iter().map(|term| world.slots_matching(term)).kmerge().dedup();
                let nodes = matching
                    .map(|slot| &world.slots[slot])
                    .filter(|slot| !slot.leaving && filter.tolerates(&slot.taints));
                let open = prospects.domains(&definition.key, filter);
                for domain in nodes.filter_map(|slot| slot.label(&definition.key)).chain(&open) {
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

    fn count_tenants(&mut self, world: &World, slot: &Slot, classes: impl Iterator<Item = ClassId>, sign: i32) {
        for (count, class) in classes.dedup_with_count() {
            if let Some(traits) = world.census.traits(class) {
                self.count_on_hosts(&traits.host, sign * count as i32);
                self.count_at(world, traits, slot, sign * count as i32);
            }
        }
    }

    pub(super) fn room<'r>(&'r self, world: &'r World, index: usize) -> &'r Room {
        if self.promised.contains(index) { &self.rooms[&index] } else { world.room(index) }
    }

    fn take_room(&mut self, world: &World, index: usize, need: &[i64], host: &Tally) {
        let room = self.rooms.entry(index).or_insert_with(|| world.room(index).clone());
        room.free.iter_mut().zip(need).for_each(|(free, need)| *free = (*free - need).max(0));
        room.host.add(host, 1);
        self.count_on_hosts(host, 1);
        self.promised.insert(index);
    }

    pub(super) fn count_on_hosts(&mut self, pod: &Tally, change: i32) {
        pod.counts().for_each(|(counter, count)| self.totals[counter as usize] += change * count as i32);
    }

    fn count_at(&mut self, world: &World, traits: &Traits, slot: &Slot, change: i32) {
        self.count_among(world, traits, &slot.labels, &slot.taints, slot.is_launched(), change);
    }

    /// `complete` tells whether the labels are all that the node will have.
    fn count_among(
        &mut self,
        world: &World,
        traits: &Traits,
        labels: &Labels,
        taints: &[joiner_api::Taint],
        complete: bool,
        change: i32,
    ) {
        for &counter in &traits.counted_in {
            let definition = &world.census.definitions[counter as usize];
            let passes = definition.filter.as_ref().is_none_or(|filter| filter.passes(labels, taints));
            if let Some(domain) = labels.get(&definition.key).filter(|_| passes || !complete) {
                self.counts_mut(counter).add_pods(domain, change, true);
            }
        }
    }

    pub(super) fn counts(&self, counter: Counter) -> &Counts {
        &self.counts[counter as usize]
    }

    pub(super) fn counts_mut(&mut self, counter: Counter) -> &mut Counts {
        Rc::make_mut(&mut self.counts[counter as usize])
    }

    pub(super) fn has_room(&self, world: &World, index: usize, job: &Job, rules: &Rules) -> bool {
        let room = self.room(world, index);
        fits(&job.own_need, &room.free)
            && room.host.room_for(&rules.host) > 0
            && job.extras.as_ref().is_none_or(|extras| self.extras_fit(world, index, job, extras))
    }

    /// The part of [`Self::try_put`]'s verdict that no other placement can turn from no to yes.
    pub(super) fn may_hold(&self, world: &World, entry: usize, index: usize) -> bool {
        let job = world.job_of(entry);
        let holds = |level: &Level| level.demand.suits(world, index) && self.has_room(world, index, job, &level.rules);
        self.open.contains(index) && job.bare_levels().iter().any(holds)
    }

    /// Whether the pods that it must share a host with are there, or it is the first of them.
    pub(super) fn has_company(&self, host: &Tally, rules: &Rules) -> bool {
        let is_met = |&(counter, may_open): &(Counter, bool)| {
            host.count(counter) > 0 || (may_open && self.totals[counter as usize] == 0)
        };
        rules.beside.iter().all(is_met)
    }

    fn domains_allow<'l>(&self, world: &World, rules: &Rules, label: impl Fn(&str) -> Option<&'l SmolStr>) -> bool {
        rules.domains.iter().all(|rule| {
            let domain = label(world.census.key(rule.counter()));
            rule.allows(self.counts(rule.counter()), domain.map(SmolStr::as_str))
        })
    }

    /// The part of a slot's verdict that other placements can turn from no to yes.
    pub(super) fn topology_allows(&self, world: &World, rules: &Rules, index: usize) -> bool {
        self.has_company(&self.room(world, index).host, rules)
            && self.domains_allow(world, rules, |key| world.slots[index].label(key))
    }

    pub(super) fn put(&mut self, world: &World, entry: usize, rules: &Rules, index: usize) {
        let job = world.job_of(entry);
        self.take_room(world, index, &job.own_need, &rules.host);
        if let Some(extras) = &job.extras {
            self.take_extras(world, index, extras);
        }
        self.count_at(world, &job.traits, &world.slots[index], 1);
    }

    /// Puts the pod on the slot if its hard rules allow that.
    pub fn try_put(&mut self, world: &World, entry: usize, index: usize) -> bool {
        let job = world.job_of(entry);
        let allows = |level: &&Level| {
            self.open.contains(index)
                && self.has_room(world, index, job, &level.rules)
                && level.demand.suits(world, index)
                && self.topology_allows(world, &level.rules, index)
        };
        let level = job.bare_levels().iter().find(allows);
        level.inspect(|level| self.put(world, entry, &level.rules, index)).is_some()
    }

    /// Counts the pod on a new node that was planned for it, if its hard rules still allow that node's domains.
    pub fn try_put_on_new(&mut self, world: &World, entry: usize, settled: &Labels) -> bool {
        let job = world.job_of(entry);
        let may_meet = |term: &Requirements| {
            term.iter().all(|(key, wanted)| settled.get(key).is_none_or(|value| wanted.allows(Some(value))))
        };
        let allowed =
            job.bare_levels().iter().any(|level| self.domains_allow(world, &level.rules, |key| settled.get(key)))
                && self.equip(world, job, &may_meet, true);
        if allowed {
            self.count_on_hosts(&job.traits.host, 1);
            self.count_among(world, &job.traits, settled, &[], false, 1);
        }
        allowed
    }

    /// Takes a node out of the cluster, with its pods and its share of the pool's limits.
    pub fn remove(&mut self, world: &World, index: usize) {
        let slot = &world.slots[index];
        self.open.remove(index);
        self.count_tenants(world, slot, slot.tenants.active.iter().copied(), -1);
        let lingers = slot.outlasts_its_first_eviction(world.inputs.cluster);
        for spreads in self.spreads.clone().iter().filter(|_| !lingers) {
            let definition = &world.census.definitions[spreads.counters[0] as usize];
            let counts = || definition.filter.as_ref().is_some_and(|filter| filter.passes(&slot.labels, &slot.taints));
            if let Some(domain) = slot.label(&definition.key).filter(|own| !spreads.open.contains(own) && counts()) {
                spreads.counters.iter().for_each(|&counter| self.counts_mut(counter).add_source(domain, -1));
            }
        }
        let Some(claim) = slot.claim else { return };
        if let Some(supply) = world.supply_named(&claim.pool) {
            let headroom = self.headroom.entry(supply.index).or_insert_with(|| supply.headroom());
            amounts::add(headroom, &supply.charge_of(claim), 1);
        }
        world.caps.credit(world.inputs, claim, &mut self.shared_headroom);
        if !world.cover.is_empty() {
            self.usage.add(world.cover.use_of_claim(world.inputs, claim), -1);
        }
    }

    pub(super) fn stock(&mut self, supply: &Supply) -> Stock {
        let mut headroom = self.headroom.entry(supply.index).or_insert_with(|| supply.headroom()).clone();
        // A shared limit that has been passed stops only the nodes that would add to it.
        for (left, &line) in headroom.iter_mut().rev().zip(supply.shared.iter().rev()) {
            *left = self.shared_headroom[line].max(0);
        }
        Stock { headroom, reserved: self.reserved.clone() }
    }

    pub(super) fn set_stock(&mut self, supply: &Supply, stock: Stock) {
        for (&left, &line) in stock.headroom.iter().rev().zip(supply.shared.iter().rev()) {
            self.shared_headroom[line] = self.shared_headroom[line].min(0) + left;
        }
        self.headroom.insert(supply.index, stock.headroom);
        self.reserved = stock.reserved;
    }

    /// Forgets the headroom gained since `earlier`: a command that may yet fail frees nothing for the next.
    pub fn keep_within(&mut self, world: &World, earlier: &Self) {
        self.shared_headroom.iter_mut().zip(&earlier.shared_headroom).for_each(|(now, before)| *now = *before.min(now));
        for (&index, headroom) in &mut self.headroom {
            let before = earlier.headroom.get(&index).cloned().unwrap_or_else(|| world.supplies[index].headroom());
            headroom.iter_mut().zip(before).for_each(|(now, before)| *now = before.min(*now));
        }
    }
}
