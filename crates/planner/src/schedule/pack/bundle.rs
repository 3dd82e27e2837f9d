//! Keeps together the pods that kube-scheduler will place as it likes.
//!
//! The scheduler counts the pods that are nominated for a node as if they ran there, so pods with a required spread
//! spoil each other's hints. They then take whatever room is not held, and it picks which domains get a service's odd
//! pods. One domain without room strands the rest of the service. So the spread pods of a domain share one node, where
//! any order fits, and it has room for an odd pod of each service.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Item;
use crate::schedule::problem::{CompiledPool, Remaining};
use crate::schedule::rules::{Amounts, Counter, HostCounts, amounts};

#[derive(Clone)]
pub(super) struct Bundle {
    /// Of one offer set.
    pub items: Vec<usize>,
    pub need: Amounts,
}

/// So many bundles for each domain, or none at all.
pub(super) fn gather(pool: &CompiledPool, items: &[Item], remaining: &Remaining, nodes: usize) -> Option<Vec<Bundle>> {
    let mut by_offer_set: BTreeMap<u32, BTreeMap<Counter, Vec<usize>>> = BTreeMap::new();
    let may_share = |item: &Item| *item.host == HostCounts::default();
    for (index, item) in items.iter().enumerate().filter(|(_, item)| may_share(item)) {
        let Some((spread, _)) = item.spread else { continue };
        by_offer_set.entry(item.offer_set.id).or_default().entry(spread).or_default().push(index);
    }
    let services = || by_offer_set.values().flatten();
    if by_offer_set.len() < 2 {
        return None;
    }
    let most = services().map(|(&spread, pods)| (spread, pods.len())).into_grouping_map().max();
    let mut bundles = Vec::new();
    for services in by_offer_set.values() {
        let odd = services.iter().filter(|(spread, pods)| pods.len() < most[spread]).map(|(_, pods)| (pods[0], false));
        let pods = services.values().flatten().map(|&index| (index, true)).chain(odd);
        let first = &items[services.values().flatten().next().copied().unwrap_or_default()];
        // Dealt like cards, so that the nodes have room of one shape.
        let mut dealt = vec![Bundle { items: Vec::new(), need: Amounts::from_elem(0, first.need.len()) }; nodes];
        for (turn, (index, is_real)) in pods.sorted_by_key(|&(index, _)| items[index].need).enumerate() {
            let bundle = &mut dealt[turn % nodes];
            bundle.items.extend(is_real.then_some(index));
            amounts::add(&mut bundle.need, items[index].need, 1);
        }
        // A bundle must not cost its node the choice of types that a single pod would have.
        let flexibility = pool.flexibility(&first.offer_set.offers, first.need, remaining);
        let is_held = |bundle: &Bundle| {
            let purchase = pool.cheapest_alone(&first.offer_set.offers, &bundle.need, remaining);
            !bundle.items.is_empty() && purchase.is_some_and(|(_, own)| own == flexibility)
        };
        if !dealt.iter().all(is_held) {
            return None;
        }
        bundles.append(&mut dealt);
    }
    Some(bundles)
}
