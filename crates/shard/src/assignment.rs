//! Which replica should own which pool.
//!
//! Every replica runs this on its own view and acts only on its own part of the answer. Views that differ cost a move
//! or a short wait, never a second owner: that is the Leases' business.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use smol_str::SmolStr;

/// What an idle pool weighs, so that idle pools spread evenly too.
pub const POOL_LOAD: u64 = 100;
/// A node takes more work than a pod, which weighs one.
const NODE_LOAD: u64 = 10;
/// Replicas whose loads differ by at most this share of the mean are left alone.
const TOLERATED_GAP: f64 = 0.2;
/// A pool heavier than this share of the gap would only turn the imbalance around.
const HEAVIEST_MOVE: f64 = 0.8;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Shard {
    pub pool: SmolStr,
    pub load: u64,
    pub owner: Option<SmolStr>,
}

/// Every pool that needs an owner, with its load, from the pools' names and each claim's pool and number of pods. A
/// deleted pool needs one while a claim names it, and claims without a pool count as the pool with the empty name.
pub fn loads<'a>(
    pools: impl IntoIterator<Item = &'a SmolStr>,
    claims: impl IntoIterator<Item = (&'a SmolStr, usize)>,
) -> BTreeMap<SmolStr, u64> {
    let mut loads: BTreeMap<_, _> = pools.into_iter().map(|name| (name.clone(), POOL_LOAD)).collect();
    for (pool, pods) in claims {
        *loads.entry(pool.clone()).or_insert(POOL_LOAD) += NODE_LOAD + pods as u64;
    }
    loads
}

/// The owner of each pool. A pool stays where it is, unless its owner is not among `replicas` or moving it clearly
/// evens out the load. Applying the answer and asking again changes nothing.
pub fn assign(replicas: &BTreeSet<SmolStr>, shards: &[Shard]) -> BTreeMap<SmolStr, SmolStr> {
    let mut hands: Vec<_> = replicas.iter().map(|replica| Hand { replica, load: 0, shards: Vec::new() }).collect();
    let mut unowned = Vec::new();
    for shard in shards.iter().sorted_by_key(|shard| (Reverse(shard.load), &shard.pool)) {
        match hands.iter_mut().find(|hand| shard.owner.as_ref() == Some(hand.replica)) {
            Some(hand) => hand.take(shard),
            None => unowned.push(shard),
        }
    }
    for shard in unowned {
        hands.iter_mut().min_by_key(|hand| hand.load).into_iter().for_each(|lightest| lightest.take(shard));
    }
    // Each move lowers the sum of the squares of the loads, so this ends.
    while let Some((from, index, to)) = best_move(&hands) {
        let shard = hands[from].shards.remove(index);
        hands[from].load -= shard.load;
        hands[to].take(shard);
    }
    hands.iter().flat_map(|hand| hand.shards.iter().map(|shard| (shard.pool.clone(), hand.replica.clone()))).collect()
}

struct Hand<'a> {
    replica: &'a SmolStr,
    load: u64,
    shards: Vec<&'a Shard>,
}

impl<'a> Hand<'a> {
    fn take(&mut self, shard: &'a Shard) {
        self.load += shard.load;
        self.shards.push(shard);
    }
}

/// From the busiest replica that has a suitable pool to the idlest: the pool that comes closest to halving their gap.
fn best_move(hands: &[Hand]) -> Option<(usize, usize, usize)> {
    let to = hands.iter().position_min_by_key(|hand| hand.load)?;
    let mean = hands.iter().map(|hand| hand.load).sum::<u64>() as f64 / hands.len() as f64;
    hands.iter().enumerate().sorted_by_key(|(_, hand)| Reverse(hand.load)).find_map(|(from, hand)| {
        let gap = hand.load - hands[to].load;
        let helps = |shard: &Shard| shard.load > 0 && shard.load as f64 <= HEAVIEST_MOVE * gap as f64;
        let movable = hand.shards.iter().enumerate().filter(|(_, shard)| helps(shard));
        let (index, _) = movable.min_by_key(|(_, shard)| gap.abs_diff(2 * shard.load))?;
        (gap as f64 > TOLERATED_GAP * mean).then_some((from, index, to))
    })
}
