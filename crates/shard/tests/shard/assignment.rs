use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use joiner_shard::assignment::{POOL_LOAD, Shard, assign, loads};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use smol_str::{SmolStr, format_smolstr};

fn replicas(count: usize) -> BTreeSet<SmolStr> {
    (0..count).map(|index| format_smolstr!("replica-{index}")).collect()
}

fn unowned(loads: impl IntoIterator<Item = u64>) -> Vec<Shard> {
    loads
        .into_iter()
        .zip(0..)
        .map(|(load, index)| Shard { pool: format_smolstr!("p{index}"), load, owner: None })
        .collect()
}

/// Applies the assignment, and answers with how many pools changed hands.
fn settle(count: usize, shards: &mut [Shard]) -> usize {
    let owners = assign(&replicas(count), shards);
    let moved = shards.iter_mut().map(|shard| shard.owner.replace(owners[&shard.pool].clone()) != shard.owner);
    moved.filter(|moved| *moved).count()
}

fn totals(shards: &[Shard]) -> Vec<u64> {
    let by_owner = shards.iter().map(|shard| (&shard.owner, shard.load)).into_grouping_map().sum();
    by_owner.into_values().sorted().collect()
}

#[test]
fn a_new_replica_takes_its_share_and_nothing_else_moves() {
    let mut shards = unowned([POOL_LOAD; 12]);
    settle(3, &mut shards);
    assert_eq!(totals(&shards), [4 * POOL_LOAD; 3]);
    assert_eq!(settle(4, &mut shards), 3);
    assert_eq!(totals(&shards), [3 * POOL_LOAD; 4]);
}

#[test]
fn only_the_pools_of_a_replica_that_left_move() {
    let mut shards = unowned([POOL_LOAD; 12]);
    settle(4, &mut shards);
    assert_eq!(settle(3, &mut shards), 3);
}

#[test]
fn spare_replicas_move_no_pool() {
    let mut shards = unowned([POOL_LOAD, 9000]);
    settle(2, &mut shards);
    assert_eq!(settle(5, &mut shards), 0);
}

#[test]
fn a_pool_that_grows_huge_stays_and_its_neighbours_leave() {
    let mut shards = unowned([POOL_LOAD; 6]);
    settle(2, &mut shards);
    shards[0].load = 50_000;
    assert_eq!(settle(2, &mut shards), 2);
    assert_eq!(totals(&shards), [5 * POOL_LOAD, 50_000]);
}

#[test]
fn a_small_difference_in_load_moves_nothing() {
    let mut shards = unowned([POOL_LOAD; 40]);
    settle(2, &mut shards);
    shards[0].load += 3 * POOL_LOAD;
    assert_eq!(settle(2, &mut shards), 0);
}

#[test]
fn without_replicas_no_pool_has_an_owner() {
    assert_eq!(assign(&replicas(0), &unowned([POOL_LOAD])), BTreeMap::new());
}

#[test]
fn uneven_pools_are_shared_evenly_as_replicas_join_and_then_stay_put() {
    for seed in 0..50 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut shards = unowned((0..200).map(|_| POOL_LOAD + random.random_range(0..12u64).pow(3)));
        let total: u64 = shards.iter().map(|shard| shard.load).sum();
        for count in 1..=8 {
            settle(count, &mut shards);
            let busiest = totals(&shards)[count - 1] as f64;
            assert!(busiest <= 1.2 * total as f64 / count as f64, "seed {seed}, {count} replicas");
            assert_eq!(settle(count, &mut shards), 0, "seed {seed}, {count} replicas");
        }
    }
}

#[test]
fn nodes_and_pods_add_load_and_a_claim_keeps_its_deleted_pool_owned() {
    let [idle, web, gone] = ["idle", "web", "gone"].map(SmolStr::from);
    let loads = loads([&idle, &web], [(&web, 1), (&gone, 0)]);
    assert_eq!(loads["idle"], POOL_LOAD);
    assert!(loads["idle"] < loads["gone"] && loads["gone"] < loads["web"], "{loads:?}");
}
