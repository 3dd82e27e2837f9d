//! Packs one pool's pods into the cheapest nodes that a bounded effort finds.
//!
//! A linear program prices each resource, which gives every pod a worth in dollars. Nodes are then bought one at a
//! time: the hardest pod left is the seed, the promising offers are each filled around it, and the one that holds the
//! most worth per dollar wins. Last, the least efficient nodes are packed again.

mod evenly;
mod fill;
mod flock;
mod greedy;
mod improve;
mod menu;
mod promise;
mod worth;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use self::flock::Flock;
pub(super) use self::menu::Menu;
use super::amounts::{self, Amounts};
use super::bin::{Bin, shared_offers};
use super::quote::{Quote, Stock, Variety};
use super::reach::Reach;
use super::supply::Supply;
use super::tally::{Counter, Tally};
use super::world::World;

#[derive(Clone)]
pub(super) struct Item<'w> {
    pub entry: usize,
    pub reach: Rc<Reach>,
    pub need: &'w [i64],
    pub host: &'w Tally,
    /// The required spread, by any key but the hostname, that counts the pod itself, and that key.
    pub spread: Option<(Counter, &'w SmolStr)>,
}

impl<'w> Item<'w> {
    pub fn new(world: &'w World, entry: usize, reach: Rc<Reach>, host: &'w Tally) -> Self {
        let job = world.job_of(entry);
        let spread = job.own_spread().map(|counter| (counter, world.census.key(counter)));
        Self { entry, reach, need: &job.need, host, spread }
    }
}

/// Pods that pack alike, even if they are of several classes.
struct Group<'w> {
    reach: Rc<Reach>,
    /// Where the reach is among the menu's.
    column: usize,
    need: &'w [i64],
    host: &'w Tally,
}

/// How many pods of which groups.
type Counts = Vec<(usize, u32)>;

/// One node's pods, and its price.
#[derive(Clone)]
struct Load {
    members: Counts,
    used: Amounts,
    variety: Variety,
    quote: Quote,
}

#[derive(Clone)]
struct Packing {
    loads: Vec<Load>,
    left: Counts,
    /// With the loads bought.
    stock: Stock,
}

struct Packer<'w> {
    supply: &'w Supply<'w>,
    groups: Vec<Group<'w>>,
    menu: Rc<Menu>,
    effort: u64,
    spent: Cell<u64>,
    contenders: RefCell<fill::Contenders>,
}

/// Answers with the nodes, which it takes from `stock`, and the entries that the stock leaves no node for.
pub(super) fn pack<'w>(
    supply: &'w Supply<'w>,
    items: impl Iterator<Item = Item<'w>>,
    stock: &mut Stock,
    unhinted: bool,
) -> (Vec<Bin>, FxHashSet<usize>) {
    let items: Vec<_> = items.collect();
    let loose = Packed::new(supply, &items, &[], stock);
    let flocked = |nodes| {
        let flocks = flock::gather(supply, &items, stock, nodes);
        let packed = (!flocks.is_empty()).then(|| Packed::new(supply, &items, &flocks, stock));
        packed.filter(|packed| packed.may_replace(&loose, flock::PREMIUM))
    };
    let even = || evenly::pack(supply, &items, stock, &loose);
    let sturdier = || unhinted.then(even).flatten().or_else(|| (1..=flock::MOST_NODES).find_map(flocked));
    let packed = loose.left.is_empty().then(sturdier).flatten().unwrap_or(loose);
    *stock = packed.stock;
    (packed.bins, packed.left)
}

struct Packed {
    bins: Vec<Bin>,
    left: FxHashSet<usize>,
    stock: Stock,
    price: f64,
}

impl Packed {
    /// Each flock is packed as if it were one pod.
    fn new<'w>(supply: &'w Supply<'w>, items: &[Item<'w>], flocks: &'w [Flock], stock: &Stock) -> Self {
        let group = |item: &Item<'w>, need| Group { reach: item.reach.clone(), column: 0, need, host: item.host };
        let mut groups: Vec<_> = flocks.iter().map(|flock| group(&items[flock.items[0]], &flock.need)).collect();
        // By group, and reversed so that the oldest pods are dealt first.
        let mut members: Vec<_> = flocks.iter().map(|flock| flock.items.clone()).collect();
        let flocked: FxHashSet<_> = members.iter().flatten().copied().collect();
        let mut known = FxHashMap::default();
        for (index, item) in items.iter().enumerate().filter(|(index, _)| !flocked.contains(index)) {
            let own = *known.entry((item.reach.id, item.need, item.host)).or_insert_with(|| {
                groups.push(group(item, item.need));
                members.push(Vec::new());
                groups.len() - 1
            });
            members[own].push(index);
        }
        members.iter_mut().for_each(|members| members.reverse());
        let count = |group: usize| if group < flocks.len() { 1 } else { members[group].len() as u32 };
        let counts: Counts = (0..groups.len()).map(|group| (group, count(group))).collect();

        let menu = Menu::of(supply, groups.iter().map(|group| &group.reach));
        groups.iter_mut().for_each(|group| group.column = menu.column(&group.reach));
        let effort = effort_for(items.len());
        let packer = Packer { supply, groups, menu, effort, spent: Cell::new(0), contenders: RefCell::default() };
        let packing = packer.polish(packer.best_of_styles(&counts, stock));
        let price = packing.price();
        let bin = |load: Load| {
            let mut bin = Bin::new(supply, load.quote, load.variety);
            for (group, count) in load.members {
                let kept = if group < flocks.len() { 0 } else { members[group].len() - count as usize };
                for item in members[group].drain(kept..).map(|index| &items[index]) {
                    bin.add(item.entry, &item.reach, item.need, item.host);
                }
            }
            // With the spare room of its flocks.
            bin.load = load.used;
            bin
        };
        let bins = packing.loads.into_iter().map(bin).collect();
        let left = members.into_iter().flatten().map(|index| items[index].entry).collect();
        Self { bins, left, stock: packing.stock, price }
    }

    /// It must hold every pod, and leave the cloud as much choice.
    fn may_replace(&self, other: &Self, premium: f64) -> bool {
        self.left.is_empty() && self.price <= other.price * premium && self.least_variety() >= other.least_variety()
    }

    fn least_variety(&self) -> Option<(u32, u32)> {
        self.bins.iter().map(|bin| (bin.variety.min_values.iter().sum(), bin.variety.spot_types)).min()
    }
}

/// In steps of a few nanoseconds. A large problem gets a narrower search, and time only in proportion to its pods.
fn effort_for(pods: usize) -> u64 {
    1_500_000 + 100 * pods as u64
}

/// What the demand would cost if nodes and pods could be split at will, on any offer within these reaches.
pub(super) fn lower_bound<'r>(supply: &Supply, reaches: impl Iterator<Item = &'r Rc<Reach>>, demand: &[i64]) -> f64 {
    let menu = Menu::of(supply, reaches);
    worth::shares(demand, &menu.choices.iter().collect::<Vec<_>>(), supply.shapes()).iter().sum()
}

impl Packer<'_> {
    fn spend(&self, steps: usize) {
        self.spent.set(self.spent.get() + steps as u64);
    }

    /// The cheapest single node for these pods, if they can share one.
    fn load(&self, members: Counts, variety: Variety, stock: &Stock) -> Option<Load> {
        let (mut used, mut host) = (Amounts::from_elem(0, self.supply.axes.count()), Tally::default());
        let mut reaches: Vec<&Reach> = Vec::new();
        for &(index, count) in &members {
            let group = &self.groups[index];
            (host.room_for(group.host) >= count).then_some(())?;
            host.add(group.host, count);
            amounts::add(&mut used, group.need, count.into());
            if reaches.iter().all(|known| known.id != group.reach.id) {
                reaches.push(&group.reach);
            }
        }
        self.spend(500);
        let quote = self.supply.quote(&shared_offers(reaches)?, &used, &variety, stock)?;
        Some(Load { members, used, variety, quote })
    }
}

impl Packing {
    fn price(&self) -> f64 {
        self.loads.iter().map(|load| load.quote.price).sum()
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
