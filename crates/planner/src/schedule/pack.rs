//! Packs one pool's pods into the cheapest nodes that a bounded effort finds.
//!
//! A linear program prices each resource, which gives every pod a worth in dollars. Nodes are then bought one at a
//! time: the hardest pod left is the seed, the promising offers are each filled around it, and the one that holds the
//! most worth per dollar wins. Last, the least efficient nodes are packed again.

mod bundle;
mod evenly;
mod fill;
mod frontier;
mod greedy;
mod improve;
mod new_node;
mod worth;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use self::bundle::Bundle;
pub(crate) use self::frontier::Frontier;
pub(crate) use self::new_node::NewNode;
use super::problem::{CompiledPool, Flexibility, OfferSet, Problem, Purchase, Remaining, shared_offers};
use super::rules::{Amounts, Counter, HostCounts, amounts};

#[derive(Clone)]
pub(crate) struct Item<'w> {
    pub entry: usize,
    pub offer_set: Rc<OfferSet>,
    pub need: &'w [i64],
    pub host: &'w HostCounts,
    /// The required spread, by any key but the hostname, that counts the pod itself, and that key.
    pub spread: Option<(Counter, &'w SmolStr)>,
}

impl<'w> Item<'w> {
    pub fn new(problem: &'w Problem, entry: usize, offer_set: Rc<OfferSet>, host: &'w HostCounts) -> Self {
        let class = problem.class_of(entry);
        let spread = class.own_spread().map(|counter| (counter, problem.topology.key(counter)));
        Self { entry, offer_set, need: &class.need, host, spread }
    }
}

/// Pods that pack alike, even if they are of several classes.
struct Group<'w> {
    offer_set: Rc<OfferSet>,
    /// Where the offer set is among the frontier's.
    column: usize,
    need: &'w [i64],
    host: &'w HostCounts,
}

/// How many pods of which groups.
type Counts = Vec<(usize, u32)>;

/// One node's pods, and its price.
#[derive(Clone)]
struct Load {
    members: Counts,
    used: Amounts,
    flexibility: Flexibility,
    purchase: Purchase,
}

#[derive(Clone)]
struct Packing {
    loads: Vec<Load>,
    left: Counts,
    /// With the loads bought.
    remaining: Remaining,
}

struct Packer<'w> {
    pool: &'w CompiledPool<'w>,
    groups: Vec<Group<'w>>,
    frontier: Rc<Frontier>,
    effort: u64,
    spent: Cell<u64>,
    contenders: RefCell<fill::Contenders>,
}

/// How much a packing allows for kube-scheduler choosing otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Style {
    #[default]
    Tight,
    /// The spread pods of each domain share so many nodes.
    Bundled(usize),
    /// Each domain of a spread gets an even share of the other pods too.
    Dealt,
    /// Likewise, and on nodes of one size.
    Even,
}

/// Answers with the nodes, which it takes from `remaining`, and the entries that this leaves no node for. `None` if
/// the style does not suit these pods.
pub(crate) fn pack<'w>(
    pool: &'w CompiledPool<'w>,
    items: &[Item<'w>],
    remaining: &mut Remaining,
    style: Style,
) -> Option<(Vec<NewNode>, FxHashSet<usize>)> {
    let packed = match style {
        Style::Tight => Packed::new(pool, items, &[], remaining),
        Style::Bundled(nodes) => Packed::new(pool, items, &bundle::gather(pool, items, remaining, nodes)?, remaining),
        Style::Dealt => Packed::new(pool, &evenly::over_domains(pool, items)?, &[], remaining),
        Style::Even => {
            evenly::on_equal_nodes(pool, evenly::over_domains(pool, items).as_deref().unwrap_or(items), remaining)?
        }
    };
    (style == Style::Tight || packed.left.is_empty()).then(|| {
        *remaining = packed.remaining;
        (packed.new_nodes, packed.left)
    })
}

struct Packed {
    new_nodes: Vec<NewNode>,
    left: FxHashSet<usize>,
    remaining: Remaining,
}

impl Packed {
    /// Each bundle is packed as if it were one pod.
    fn new<'w>(pool: &'w CompiledPool<'w>, items: &[Item<'w>], bundles: &'w [Bundle], remaining: &Remaining) -> Self {
        let group =
            |item: &Item<'w>, need| Group { offer_set: item.offer_set.clone(), column: 0, need, host: item.host };
        let mut groups: Vec<_> = bundles.iter().map(|bundle| group(&items[bundle.items[0]], &bundle.need)).collect();
        // By group, and reversed so that the oldest pods are dealt first.
        let mut members: Vec<_> = bundles.iter().map(|bundle| bundle.items.clone()).collect();
        let bundled: FxHashSet<_> = members.iter().flatten().copied().collect();
        let mut known = FxHashMap::default();
        for (index, item) in items.iter().enumerate().filter(|(index, _)| !bundled.contains(index)) {
            let own = *known.entry((item.offer_set.id, item.need, item.host)).or_insert_with(|| {
                groups.push(group(item, item.need));
                members.push(Vec::new());
                groups.len() - 1
            });
            members[own].push(index);
        }
        members.iter_mut().for_each(|members| members.reverse());
        let count = |group: usize| if group < bundles.len() { 1 } else { members[group].len() as u32 };
        let counts: Counts = (0..groups.len()).map(|group| (group, count(group))).collect();

        let frontier = Frontier::of(pool, groups.iter().map(|group| &group.offer_set));
        groups.iter_mut().for_each(|group| group.column = frontier.column(&group.offer_set));
        let effort = effort_for(items.len());
        let packer = Packer { pool, groups, frontier, effort, spent: Cell::new(0), contenders: RefCell::default() };
        let packing = packer.polish(packer.best_of_styles(&counts, remaining));
        let node = |load: Load| {
            let mut node = NewNode::new(pool, load.purchase, load.flexibility);
            for (group, count) in load.members {
                let kept = if group < bundles.len() { 0 } else { members[group].len() - count as usize };
                for item in members[group].drain(kept..).map(|index| &items[index]) {
                    node.add(item.entry, &item.offer_set, item.need, item.host);
                }
            }
            // With the spare room of its bundles.
            node.load = load.used;
            node
        };
        let new_nodes = packing.loads.into_iter().map(node).collect();
        let left = members.into_iter().flatten().map(|index| items[index].entry).collect();
        Self { new_nodes, left, remaining: packing.remaining }
    }
}

/// In steps of a few nanoseconds. A large problem gets a narrower search, and time only in proportion to its pods.
fn effort_for(pods: usize) -> u64 {
    1_500_000 + 100 * pods as u64
}

/// What the demand would cost if nodes and pods could be split at will, on any offer within these offer sets.
pub(crate) fn lower_bound<'r>(
    pool: &CompiledPool,
    offer_sets: impl Iterator<Item = &'r Rc<OfferSet>>,
    demand: &[i64],
) -> f64 {
    let frontier = Frontier::of(pool, offer_sets);
    worth::shares(demand, &frontier.choices.iter().collect::<Vec<_>>(), pool.sizes()).iter().sum()
}

impl Packer<'_> {
    fn spend(&self, steps: usize) {
        self.spent.set(self.spent.get() + steps as u64);
    }

    /// The cheapest single node for these pods, if they can share one.
    fn load(&self, members: Counts, flexibility: Flexibility, remaining: &Remaining) -> Option<Load> {
        let (mut used, mut host) = (Amounts::from_elem(0, self.pool.axes.count()), HostCounts::default());
        let mut offer_sets: Vec<&OfferSet> = Vec::new();
        for &(index, count) in &members {
            let group = &self.groups[index];
            (host.room_for(group.host) >= count).then_some(())?;
            host.add(group.host, count);
            amounts::add(&mut used, group.need, count.into());
            if offer_sets.iter().all(|known| known.id != group.offer_set.id) {
                offer_sets.push(&group.offer_set);
            }
        }
        self.spend(500);
        let purchase = self.pool.cheapest(&shared_offers(offer_sets)?, &used, &flexibility, remaining)?;
        Some(Load { members, used, flexibility, purchase })
    }
}

impl Packing {
    fn price(&self) -> f64 {
        self.loads.iter().map(|load| load.purchase.price).sum()
    }

    fn pods_left(&self) -> u32 {
        self.left.iter().map(|&(_, count)| count).sum()
    }

    /// More pods placed, or else cheaper, or else fewer nodes.
    fn beats(&self, other: &Self) -> bool {
        let (own, theirs) = (self.price(), other.price());
        match self.pods_left().cmp(&other.pods_left()) {
            std::cmp::Ordering::Equal if (own - theirs).abs() <= 1e-6 * theirs => self.loads.len() < other.loads.len(),
            std::cmp::Ordering::Equal => own < theirs,
            order => order.is_lt(),
        }
    }
}
