//! Packs for when no hint tells kube-scheduler the plan.
//!
//! The scheduler deals each service's pods over all zones and nodes, whatever their shape. Small and odd nodes fill
//! early with the wrong pods, and a full zone strands the services that must spread. So each domain gets an even share
//! of the pods, on nodes of one size: those all get the same mix, and fill together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use smol_str::SmolStr;

use super::frontier::{Choice, Frontier};
use super::new_node::NewNode;
use super::{Item, Packed};
use crate::schedule::problem::{CompiledPool, Remaining, millionths};
use crate::schedule::rules::{Amounts, amounts, fits};

/// How many instance types are tried, cheapest fleet first.
const TRIES: usize = 8;

/// The same pods, each held to one domain. `None` if no required spread sends some of them to several.
pub(super) fn over_domains<'w>(pool: &CompiledPool, items: &[Item<'w>]) -> Option<Vec<Item<'w>>> {
    let keys = items.iter().filter_map(|item| Some(item.spread?.1)).counts();
    let (key, _) = keys.into_iter().max_by_key(|&(key, pods)| (pods, key))?;
    let spreading = items.iter().filter(|item| item.spread.is_some_and(|(_, own)| own == key));
    let domains: BTreeSet<&SmolStr> =
        spreading.filter_map(|item| item.offer_set.requirements.get(key)?.single()).collect();
    if domains.len() < 2 {
        return None;
    }
    let mut dealt = items.to_vec();
    // Dealt like cards, so that the domains get room of one shape.
    for (turn, item) in dealt.iter_mut().sorted_by_key(|item| Reverse(item.need)).enumerate() {
        let branches = item.offer_set.split(pool, key);
        let within = branches.iter().filter(|(value, _)| value.as_ref().is_some_and(|value| domains.contains(value)));
        if let choice @ 2.. = within.clone().count() {
            item.offer_set = { within }.nth(turn % choice)?.1.clone();
        }
    }
    Some(dealt)
}

/// The pods of an offer set that are all of one size are packed as usual. `None` if all are.
pub(super) fn on_equal_nodes<'w>(
    pool: &'w CompiledPool<'w>,
    items: &[Item<'w>],
    remaining: &Remaining,
) -> Option<Packed> {
    let mut by_offer_set: BTreeMap<u32, Vec<&Item>> = BTreeMap::new();
    for item in items.iter().sorted_by_key(|item| Reverse(item.need)) {
        by_offer_set.entry(item.offer_set.id).or_default().push(item);
    }
    let (mut remaining, mut new_nodes, mut rest) = (remaining.clone(), Vec::new(), Vec::new());
    for pods in by_offer_set.into_values() {
        if !pods.iter().map(|pod| pod.need).all_equal() {
            new_nodes.extend(equal_nodes(pool, &pods, &mut remaining)?);
        } else {
            rest.extend(pods.into_iter().cloned());
        }
    }
    if new_nodes.is_empty() {
        return None;
    } else if rest.is_empty() {
        return Some(Packed { new_nodes, left: Default::default(), remaining });
    }
    let mut packed = Packed::new(pool, &rest, &[], &remaining);
    packed.new_nodes.extend(new_nodes);
    Some(packed)
}

/// `pods` share an offer set, and the largest come first.
fn equal_nodes(pool: &CompiledPool, pods: &[&Item], remaining: &mut Remaining) -> Option<Vec<NewNode>> {
    let (offer_set, mix) = (&pods[0].offer_set, Mix::of(pods));
    let (flexibility, frontier) =
        (pool.flexibility(&offer_set.offers, &mix.largest, remaining), Frontier::of(pool, [offer_set].into_iter()));
    let room = |choice: &Choice| pool.sizes().room(choice.offer.kind);
    let is_usable = |choice: &&Choice| !choice.exotic && !choice.reserved && fits(&mix.largest, room(choice));
    let fleets = frontier.choices.iter().filter(is_usable).map(|choice| (choice, mix.nodes_of(room(choice))));
    let cheapest = fleets.sorted_by_key(|&(choice, nodes)| {
        (millionths(choice.price_at(mix.total[0] / nodes as i64) * nodes as f64), nodes)
    });
    let priced = |(choice, nodes)| {
        Some((choice, nodes, pool.cheapest(&offer_set.offers, room(choice), &flexibility, remaining)?))
    };
    let (new_nodes, left) = cheapest.filter_map(priced).take(TRIES).find_map(|(choice, nodes, purchase)| {
        let mut left = remaining.clone();
        for _ in 0..nodes {
            left.covers(&purchase, pool).then(|| left.take(&purchase))?;
        }
        let mut new_nodes = vec![NewNode::new(pool, purchase, flexibility.clone()); nodes];
        deal(pods, &mut new_nodes, room(choice)).then_some((new_nodes, left))
    })?;
    *remaining = left;
    Some(new_nodes)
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
fn deal(pods: &[&Item], new_nodes: &mut [NewNode], room: &[i64]) -> bool {
    let mut next = 0;
    for pod in pods {
        let holds = |&index: &usize| {
            let loads = new_nodes[index].load.iter().zip(pod.need).zip(room);
            new_nodes[index].host.room_for(pod.host) > 0 && { loads }.all(|((load, need), room)| load + need <= *room)
        };
        let Some(index) = (next..new_nodes.len()).chain(0..next).find(holds) else { return false };
        new_nodes[index].add(pod.entry, &pod.offer_set, pod.need, pod.host);
        next = index + 1;
    }
    // No claim may list a smaller type than the others get.
    let mut highest = Amounts::from_elem(0, room.len());
    new_nodes.iter().for_each(|node| amounts::raise(&mut highest, &node.load));
    new_nodes.iter_mut().for_each(|node| node.load.clone_from(&highest));
    new_nodes.iter().all(|node| !node.entries.is_empty())
}
