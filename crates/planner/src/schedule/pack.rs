//! Packs one pool's pods into the cheapest nodes that a bounded effort finds.
//!
//! A linear program prices each resource, which gives every pod a worth in dollars. Nodes are then bought one at a
//! time: the hardest pod left is the seed, the promising offers are each filled around it, and the one that holds the
//! most worth per dollar wins. Last, the least efficient nodes are packed again.

mod fill;
mod greedy;
mod improve;
mod menu;
mod worth;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

pub(super) use self::menu::Menu;
use super::amounts::{self, Amounts};
use super::bin::{Bin, shared_offers};
use super::quote::{Quote, Stock, Variety};
use super::reach::Reach;
use super::supply::Supply;
use super::tally::Tally;

/// In steps of a few nanoseconds. A large problem gets a narrower search rather than more time.
const EFFORT: u64 = 8_000_000;

pub(super) struct Item<'w> {
    pub entry: usize,
    pub reach: Rc<Reach>,
    pub need: &'w [i64],
    pub host: &'w Tally,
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
    spent: Cell<u64>,
    contenders: RefCell<fill::Contenders>,
}

/// Answers with the nodes, which it takes from `stock`, and the entries that the stock leaves no node for.
pub(super) fn pack<'w>(
    supply: &'w Supply<'w>,
    items: impl Iterator<Item = Item<'w>>,
    stock: &mut Stock,
) -> (Vec<Bin>, FxHashSet<usize>) {
    let (mut groups, mut entries) = (Vec::new(), Vec::<Vec<usize>>::new());
    let mut known = FxHashMap::default();
    for Item { entry, reach, need, host } in items {
        let group = *known.entry((reach.id, need, host)).or_insert_with(|| {
            groups.push(Group { reach, column: 0, need, host });
            entries.push(Vec::new());
            groups.len() - 1
        });
        entries[group].push(entry);
    }
    let menu = Menu::of(supply, groups.iter().map(|group| &group.reach));
    groups.iter_mut().for_each(|group| group.column = menu.column(&group.reach));
    let packer = Packer { supply, groups, menu, spent: Cell::new(0), contenders: RefCell::default() };

    let counts: Counts = entries.iter().map(|entries| entries.len() as u32).enumerate().collect();
    let packing = packer.polish(packer.best_of_styles(&counts, stock));
    *stock = packing.stock;
    // Reversed, so that the oldest pods are dealt first.
    entries.iter_mut().for_each(|entries| entries.reverse());
    let bin = |load: Load| {
        let mut bin = Bin::new(supply, load.quote, load.variety);
        for (index, count) in load.members {
            let (group, entries) = (&packer.groups[index], &mut entries[index]);
            for entry in entries.drain(entries.len() - count as usize..) {
                bin.add(entry, &group.reach, group.need, group.host);
            }
        }
        bin
    };
    let bins = packing.loads.into_iter().map(bin).collect();
    (bins, entries.into_iter().flatten().collect())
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
