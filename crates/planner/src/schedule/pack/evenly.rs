//! Packs for when no hint tells kube-scheduler the plan.
//!
//! The scheduler deals each service's pods over all zones and nodes, whatever their shape. Small and odd nodes fill
//! early with the wrong pods, and a full zone strands the services that must spread. So each domain gets an even share of
//! the pods, on nodes of one size: those all get the same mix, and fill together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use smol_str::SmolStr;

use super::menu::Choice;
use super::{Item, Menu, Packed, flock};
use crate::schedule::amounts::{self, Amounts, fits};
use crate::schedule::bin::Bin;
use crate::schedule::caps::millionths;
use crate::schedule::quote::Stock;
use crate::schedule::supply::Supply;

/// The most that this may multiply the price by. Stranded pods cost more, and wait for a second launch.
const PREMIUM: f64 = 1.11;

/// With fewer pods, or fewer sizes of pod, the scheduler can do little harm.
const FEWEST_PODS: usize = 24;
const FEWEST_SIZES: usize = 4;

/// How many instance types are tried, cheapest fleet first.
const TRIES: usize = 8;

/// `None` if `tight` is as sturdy, or far cheaper.
pub(super) fn pack<'w>(supply: &'w Supply<'w>, items: &[Item<'w>], stock: &Stock, tight: &Packed) -> Option<Packed> {
    let dealt = over_domains(supply, items);
    let is_affordable = |packed: &Packed| packed.may_replace(tight, PREMIUM);
    let uniform = on_equal_nodes(supply, dealt.as_deref().unwrap_or(items), stock).filter(is_affordable);
    uniform.or_else(|| Some(Packed::new(supply, &dealt?, &[], stock)).filter(is_affordable))
}

/// The same pods, each held to one domain. `None` if too few of them have a required spread.
fn over_domains<'w>(supply: &Supply, items: &[Item<'w>]) -> Option<Vec<Item<'w>>> {
    let keys = items.iter().filter_map(|item| Some(item.spread?.1)).counts();
    let (key, spread) = keys.into_iter().max_by_key(|&(key, pods)| (pods, key))?;
    let spreading = items.iter().filter(|item| item.spread.is_some_and(|(_, own)| own == key));
    let domains: BTreeSet<&SmolStr> = spreading.filter_map(|item| item.reach.requirements.get(key)?.single()).collect();
    if domains.len() < 2 || !flock::are_many(spread, items.len()) {
        return None;
    }
    let mut dealt = items.to_vec();
    // Dealt like cards, so that the domains get room of one shape.
    for (turn, item) in dealt.iter_mut().sorted_by_key(|item| Reverse(item.need)).enumerate() {
        let branches = item.reach.split(supply, key);
        let within = branches.iter().filter(|(value, _)| value.as_ref().is_some_and(|value| domains.contains(value)));
        if let choice @ 2.. = within.clone().count() {
            item.reach = { within }.nth(turn % choice)?.1.clone();
        }
    }
    Some(dealt)
}

/// The pods of a reach that are too few or too alike are packed as usual. `None` if all are.
fn on_equal_nodes<'w>(supply: &'w Supply<'w>, items: &[Item<'w>], stock: &Stock) -> Option<Packed> {
    let mut by_reach: BTreeMap<u32, Vec<&Item>> = BTreeMap::new();
    for item in items.iter().sorted_by_key(|item| Reverse(item.need)) {
        by_reach.entry(item.reach.id).or_default().push(item);
    }
    let (mut stock, mut bins, mut rest) = (stock.clone(), Vec::new(), Vec::new());
    for pods in by_reach.into_values() {
        if pods.len() >= FEWEST_PODS && pods.iter().map(|pod| pod.need).dedup().count() >= FEWEST_SIZES {
            bins.extend(equal_nodes(supply, &pods, &mut stock)?);
        } else {
            rest.extend(pods.into_iter().cloned());
        }
    }
    let price = bins.iter().map(|bin| bin.quote.price).sum1::<f64>()?;
    let mut packed = Packed { bins, left: Default::default(), stock, price };
    if !rest.is_empty() {
        let rest = Packed::new(supply, &rest, &[], &packed.stock);
        packed.bins.extend(rest.bins);
        packed = Packed { bins: packed.bins, price: price + rest.price, ..rest };
    }
    Some(packed)
}

/// `pods` share a reach, and the largest come first.
fn equal_nodes(supply: &Supply, pods: &[&Item], stock: &mut Stock) -> Option<Vec<Bin>> {
    let (reach, mix) = (&pods[0].reach, Mix::of(pods));
    let (variety, menu) = (supply.variety(&reach.offers, &mix.largest, stock), Menu::of(supply, [reach].into_iter()));
    let room = |choice: &Choice| supply.shapes().room(choice.offer.kind);
    let is_usable = |choice: &&Choice| !choice.exotic && !choice.reserved && fits(&mix.largest, room(choice));
    let fleets = menu.choices.iter().filter(is_usable).map(|choice| (choice, mix.nodes_of(room(choice))));
    let cheapest = fleets.sorted_by_key(|&(choice, nodes)| (millionths(choice.price * nodes as f64), nodes));
    let quoted = |(choice, nodes)| Some((choice, nodes, supply.quote(&reach.offers, room(choice), &variety, stock)?));
    let (bins, left) = cheapest.filter_map(quoted).take(TRIES).find_map(|(choice, nodes, quote)| {
        let mut left = stock.clone();
        for _ in 0..nodes {
            left.covers(&quote, supply).then(|| left.take(&quote))?;
        }
        let mut bins = vec![Bin::new(supply, quote, variety.clone()); nodes];
        deal(pods, &mut bins, room(choice)).then_some((bins, left))
    })?;
    *stock = left;
    Some(bins)
}

/// What some pods need together.
struct Mix {
    total: Amounts,
    largest: Amounts,
    /// What a full node has left on average: half of the pod that is likeliest to be the one too many.
    slack: Amounts,
    /// That the rules within a host allow.
    fewest_nodes: usize,
}

impl Mix {
    fn of(pods: &[&Item]) -> Self {
        let axes = 0..pods[0].need.len();
        let needs = |axis: usize| pods.iter().map(move |pod| pod.need[axis]);
        let total: Amounts = axes.clone().map(|axis| needs(axis).fold(0, i64::saturating_add)).collect();
        let squares = |axis| needs(axis).map(|need| (need as f64).powi(2)).sum::<f64>();
        let loners = pods.iter().filter_map(|pod| pod.host.tightest()).counts();
        let hosts = loners.into_iter().map(|((_, cap), pods)| pods.div_ceil(cap.max(1) as usize));
        Self {
            largest: axes.clone().map(|axis| needs(axis).fold(0, i64::max)).collect(),
            slack: axes.map(|axis| (squares(axis) / total[axis].max(1) as f64 / 2.0) as i64).collect(),
            fewest_nodes: hosts.fold(1, usize::max),
            total,
        }
    }

    fn nodes_of(&self, room: &[i64]) -> usize {
        let on_axis = |axis: usize| self.total[axis] as f64 / (room[axis] - self.slack[axis]).max(1) as f64;
        self.fewest_nodes.max((0..room.len()).map(on_axis).fold(0.0, f64::max).ceil() as usize)
    }
}

/// Gives each pod to the next node that has room. Answers whether every pod has a node, and every node a pod.
fn deal(pods: &[&Item], bins: &mut [Bin], room: &[i64]) -> bool {
    let mut next = 0;
    for pod in pods {
        let holds = |&index: &usize| {
            let loads = bins[index].load.iter().zip(pod.need).zip(room);
            bins[index].host.room_for(pod.host) > 0 && { loads }.all(|((load, need), room)| load + need <= *room)
        };
        let Some(index) = (next..bins.len()).chain(0..next).find(holds) else { return false };
        bins[index].add(pod.entry, &pod.reach, pod.need, pod.host);
        next = index + 1;
    }
    // No claim may list a smaller type than the others get.
    let mut highest = Amounts::from_elem(0, room.len());
    bins.iter().for_each(|bin| amounts::raise(&mut highest, &bin.load));
    bins.iter_mut().for_each(|bin| bin.load.clone_from(&highest));
    bins.iter().all(|bin| !bin.entries.is_empty())
}
