//! All that stays the same throughout a plan, compiled once.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use joiner_api::{Effect, Requirements, Taint};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::Inputs;
use super::amounts::Axes;
use super::caps::Caps;
use super::census::Census;
use super::cover::Cover;
use super::devices::Inventory;
use super::extras::{Needs, Surveyor};
use super::job::{Compiler, Job};
use super::slot::{LeavingBy, Room, Slot};
use super::supply::{Daemon, Supply};
use crate::model::{ClassId, Pod};

pub(crate) struct World<'a> {
    pub inputs: Inputs<'a>,
    /// The pods that may be placed. Everything else names one by its index here.
    pub entries: Vec<Entry>,
    pub slots: Vec<Slot<'a>>,
    pub(super) jobs: Vec<Job>,
    pub(super) supplies: Vec<Supply<'a>>,
    pub(super) axes: Rc<Axes>,
    pub(super) census: Census,
    pub(super) caps: Caps,
    pub(super) cover: Cover,
    /// Set if a pod has a ResourceClaim.
    pub(super) inventory: Option<Inventory<'a>>,
    daemons: Rc<[Daemon]>,
    slots_by_name: FxHashMap<&'a str, usize>,
    /// Most plans can use few of the slots, so these are worked out only when asked for.
    rooms: Vec<OnceCell<Room>>,
    slots_by_label: RefCell<FxHashMap<SmolStr, FxHashMap<SmolStr, Vec<usize>>>>,
}

pub(crate) struct Entry {
    pub pod: Arc<Pod>,
    pub job: usize,
}

impl<'a> World<'a> {
    pub(super) fn new(inputs: Inputs<'a>, pods: Vec<Arc<Pod>>, leaving_by: &LeavingBy) -> Self {
        let cluster = inputs.cluster;
        let mut known: FxHashMap<(ClassId, Result<Needs, String>), usize> = FxHashMap::default();
        let mut kinds = Vec::new();
        let mut surveyor = Surveyor::new(cluster, &pods, inputs.now);
        let entry = |pod: Arc<Pod>| {
            let job = *known.entry((pod.class.id, surveyor.needs(&pod))).or_insert_with_key(|(_, needs)| {
                kinds.push((pod.class.clone(), needs.clone()));
                kinds.len() - 1
            });
            Entry { pod, job }
        };
        let entries = pods.into_iter().map(entry).collect();

        let needs = kinds.iter().filter_map(|(class, needs)| Some((&class.requests, needs.as_ref().ok()?)));
        let needs = needs.map(|(requests, needs)| (requests, &needs.volumes.attachments));
        let axes = Rc::new(Axes::new(needs, surveyor.shared_ebs_volumes()));
        let census = Census::new(cluster, kinds.iter().map(|(class, _)| class));
        let daemons = Daemon::all(cluster);
        let mut caps = Caps::default();
        let supplies = Supply::all(inputs, &axes, &daemons, &mut caps);
        let slots = Slot::all(cluster, inputs.now, leaving_by);

        let is_soft = |taint: &Taint| taint.effect == Effect::PreferNoSchedule;
        let mut compiler = Compiler {
            cluster,
            axes: &axes,
            census: &census,
            ignore_preferences: inputs.options.ignore_preferences,
            soft_taints: supplies.iter().flat_map(|supply| &supply.pool.object.spec.template.spec.taints).any(is_soft)
                || slots.iter().flat_map(|slot| slot.taints.iter()).any(is_soft),
            demands: FxHashMap::default(),
        };
        let jobs = kinds.into_iter().map(|(class, needs)| compiler.compile(&class, needs)).collect();
        let slots_by_name = slots.iter().enumerate().map(|(index, slot)| (slot.name.as_str(), index)).collect();
        let (rooms, slots_by_label) = (vec![OnceCell::new(); slots.len()], RefCell::default());
        let (cover, inventory) = (Cover::new(inputs), surveyor.inventory);
        Self {
            inputs,
            entries,
            slots,
            jobs,
            supplies,
            axes,
            census,
            caps,
            cover,
            inventory,
            daemons,
            slots_by_name,
            rooms,
            slots_by_label,
        }
    }

    /// As the snapshot has it.
    pub(super) fn room(&self, slot: usize) -> &Room {
        let room = || self.slots[slot].room(self.inputs.cluster, &self.axes, &self.census, &self.daemons);
        self.rooms[slot].get_or_init(room)
    }

    /// The slots whose labels meet the requirements, in order.
    pub(super) fn slots_matching(&self, requirements: &Requirements) -> Vec<usize> {
        let matches = |&slot: &usize| self.slots[slot].meets(requirements);
        let Some((key, value)) = requirements.iter().find_map(|(key, wanted)| Some((key, wanted.single()?))) else {
            return (0..self.slots.len()).filter(matches).collect();
        };
        let mut indexes = self.slots_by_label.borrow_mut();
        let by_value = indexes.entry(key.clone()).or_insert_with(|| {
            let mut by_value: FxHashMap<SmolStr, Vec<usize>> = FxHashMap::default();
            for (index, value) in self.slots.iter().enumerate().filter_map(|(i, slot)| Some((i, slot.label(key)?))) {
                by_value.entry(value.clone()).or_default().push(index);
            }
            by_value
        });
        let is_all = requirements.iter().nth(1).is_none();
        by_value.get(value).into_iter().flatten().copied().filter(|slot| is_all || matches(slot)).collect()
    }

    pub fn slot_named(&self, name: &str) -> Option<usize> {
        self.slots_by_name.get(name).copied()
    }

    pub(super) fn slot_of_node(&self, node: &str) -> Option<usize> {
        let cluster = self.inputs.cluster;
        let node = cluster.nodes().get(node)?;
        self.slot_named(cluster.claim_of(node).map_or(&node.name, |claim| &claim.name))
    }

    pub(super) fn job_of(&self, entry: usize) -> &Job {
        &self.jobs[self.entries[entry].job]
    }

    pub(super) fn supply_named(&self, pool: &str) -> Option<&Supply<'a>> {
        self.supplies.iter().find(|supply| supply.pool.name == pool)
    }
}
