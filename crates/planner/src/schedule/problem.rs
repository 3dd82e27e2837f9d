//! The first stage: compiles all that stays the same throughout a plan, so that one problem serves many simulations.

mod class;
mod discounts;
mod node;
mod observed;
mod offers;
mod pods;
mod pool;
mod purchase;
mod shared_limits;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use joiner_api::{Effect, Requirements, Taint};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use self::class::Compiler;
pub(crate) use self::class::{CompiledClass, Level};
use self::discounts::Discounts;
pub(crate) use self::discounts::{Covered, Usage, covers};
pub use self::discounts::{committed_prices, paid_by};
pub(crate) use self::node::{ExistingNode, LeavingBy, Room};
pub(crate) use self::offers::{OfferSet, agree, check_template, narrow, permitted_offers, pool_label, shared_offers};
pub use self::pods::waiting_pods;
pub(crate) use self::pods::{commanded_pods, concerned_classes, displaced_pods};
pub(crate) use self::pool::{CompiledPool, TypeSizes, usable_pools};
pub(crate) use self::purchase::{Flexibility, Purchase, Remaining, SPOT_TYPES, Values};
use self::shared_limits::SharedLimits;
pub(crate) use self::shared_limits::millionths;
use super::Inputs;
use super::rules::{Axes, Daemon, Inventory, Needs, NeedsResolver, TopologyIndex};
use crate::model::{ClassId, Pod};

pub(crate) struct Problem<'a> {
    pub inputs: Inputs<'a>,
    /// The pods that may be placed. Everything else names one by its index here.
    pub entries: Vec<Entry>,
    pub nodes: Vec<ExistingNode<'a>>,
    pub(crate) classes: Vec<CompiledClass>,
    pub(crate) pools: Vec<CompiledPool<'a>>,
    pub(crate) axes: Rc<Axes>,
    pub(crate) topology: TopologyIndex,
    pub(crate) shared_limits: SharedLimits,
    pub(crate) discounts: Discounts,
    /// Set if a pod has a ResourceClaim.
    pub(crate) inventory: Option<Rc<Inventory<'a>>>,
    daemons: Rc<[Daemon]>,
    nodes_by_name: FxHashMap<&'a str, usize>,
    /// Most plans can use few of the nodes, so these are worked out only when asked for.
    rooms: Vec<OnceCell<Room>>,
    nodes_by_label: RefCell<FxHashMap<SmolStr, FxHashMap<SmolStr, Vec<usize>>>>,
}

pub(crate) struct Entry {
    pub pod: Arc<Pod>,
    pub class: usize,
}

impl<'a> Problem<'a> {
    pub(crate) fn new(inputs: Inputs<'a>, pods: Vec<Arc<Pod>>, leaving_by: &LeavingBy) -> Self {
        let cluster = inputs.cluster;
        let mut known: FxHashMap<(ClassId, Result<Needs, String>), usize> = FxHashMap::default();
        let mut kinds = Vec::new();
        let mut resolver = NeedsResolver::new(cluster, inputs.catalog, &pods, inputs.now);
        let entry = |pod: Arc<Pod>| {
            let class = *known.entry((pod.class.id, resolver.needs(&pod))).or_insert_with_key(|(_, needs)| {
                kinds.push((pod.class.clone(), needs.clone()));
                kinds.len() - 1
            });
            Entry { pod, class }
        };
        let entries = pods.into_iter().map(entry).collect();

        let needs = kinds.iter().filter_map(|(class, needs)| Some((&class.requests, needs.as_ref().ok()?)));
        let needs = needs.flat_map(|(requests, needs)| {
            std::iter::once(requests).chain(needs.device_amounts()).map(|wanted| (wanted, &needs.volumes.attachments))
        });
        let axes = Rc::new(Axes::new(needs, resolver.shared_ebs_volumes()));
        let topology = TopologyIndex::new(cluster, kinds.iter().map(|(class, _)| class));
        let daemons = Daemon::all(cluster);
        let mut shared_limits = SharedLimits::default();
        let inventory = resolver.inventory.map(Rc::new);
        let pools = CompiledPool::all(inputs, &axes, &daemons, &inventory, &mut shared_limits);
        let nodes = ExistingNode::all(cluster, inputs.now, leaving_by);

        let is_soft = |taint: &Taint| taint.effect == Effect::PreferNoSchedule;
        let mut compiler = Compiler {
            cluster,
            axes: &axes,
            pools: &pools,
            topology: &topology,
            ignore_preferences: inputs.options.ignore_preferences,
            soft_taints: pools.iter().flat_map(|pool| pool.model.taints()).any(is_soft)
                || nodes.iter().flat_map(|node| node.taints.iter()).any(is_soft),
            feasible_sets: FxHashMap::default(),
        };
        let classes = kinds.into_iter().map(|(class, needs)| compiler.compile(&class, needs)).collect();
        let nodes_by_name = nodes.iter().enumerate().map(|(index, node)| (node.name.as_str(), index)).collect();
        let (rooms, nodes_by_label) = (vec![OnceCell::new(); nodes.len()], RefCell::default());
        let discounts = Discounts::new(inputs);
        Self {
            inputs,
            entries,
            nodes,
            classes,
            pools,
            axes,
            topology,
            shared_limits,
            discounts,
            inventory,
            daemons,
            nodes_by_name,
            rooms,
            nodes_by_label,
        }
    }

    /// As the snapshot has it.
    pub(crate) fn room(&self, node: usize) -> &Room {
        let room = || self.nodes[node].room(self.inputs.cluster, &self.axes, &self.topology, &self.daemons);
        self.rooms[node].get_or_init(room)
    }

    /// The nodes that pass a test, in order. It implies the requirements, so an index on one of them can shorten the
    /// search.
    pub(crate) fn nodes_where(
        &self,
        requirements: &Requirements,
        passes: impl Fn(&ExistingNode) -> bool,
    ) -> Vec<usize> {
        let matches = |&node: &usize| passes(&self.nodes[node]);
        let Some((key, value)) = requirements.iter().find_map(|(key, wanted)| Some((key, wanted.single()?))) else {
            return (0..self.nodes.len()).filter(matches).collect();
        };
        let mut indexes = self.nodes_by_label.borrow_mut();
        let by_value = indexes.entry(key.clone()).or_insert_with(|| {
            let mut by_value: FxHashMap<SmolStr, Vec<usize>> = FxHashMap::default();
            for (index, value) in self.nodes.iter().enumerate().filter_map(|(i, node)| Some((i, node.label(key)?))) {
                by_value.entry(value.clone()).or_default().push(index);
            }
            by_value
        });
        by_value.get(value).into_iter().flatten().copied().filter(matches).collect()
    }

    pub fn node_named(&self, name: &str) -> Option<usize> {
        self.nodes_by_name.get(name).copied()
    }

    pub(crate) fn index_of_node(&self, node: &str) -> Option<usize> {
        let cluster = self.inputs.cluster;
        let node = cluster.nodes().get(node)?;
        self.node_named(cluster.claim_of(node).map_or(&node.name, |claim| &claim.name))
    }

    pub(crate) fn class_of(&self, entry: usize) -> &CompiledClass {
        &self.classes[self.entries[entry].class]
    }

    /// The pools whose own labels and taints suit the level, in order.
    pub(crate) fn pools_for<'s>(&'s self, level: &'s Level) -> impl Iterator<Item = &'s CompiledPool<'a>> {
        level.feasible.pools(self).iter().map(|&index| &self.pools[index])
    }

    pub(crate) fn pool_named(&self, name: &str) -> Option<&CompiledPool<'a>> {
        self.pools.iter().find(|pool| pool.model.name == name)
    }
}
