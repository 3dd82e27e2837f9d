//! The election's promises under faults. [`World`] checks the safety rules after every step.

use std::time::Duration;

use itertools::Itertools;
use joiner_shard::Subject;
use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::world::{GOOD, Link, World};

const SECOND: Duration = Duration::from_secs(1);

/// `SHARD_SEEDS=10000` searches further.
fn seeds(usually: u64) -> std::ops::Range<u64> {
    0..std::env::var("SHARD_SEEDS").map_or(usually, |count| count.parse().unwrap())
}

fn settled(seed: u64, replicas: usize, pools: usize) -> World {
    let mut world = World::new(seed, replicas, pools);
    world.run(15 * SECOND);
    assert_shared_evenly(&world);
    world
}

fn is_all_owned(world: &World) -> bool {
    world.living().into_iter().flat_map(|process| world.owned(process)).sorted().eq(world.pools.iter().cloned())
}

fn assert_shared_evenly(world: &World) {
    let shares = world.living().into_iter().map(|process| world.owned(process)).collect_vec();
    assert!(is_all_owned(world), "{:?} are shared as {shares:?}", world.pools);
    let (least, most) = shares.iter().map(Vec::len).minmax().into_option().unwrap();
    assert!(most - least <= 1, "{shares:?}");
    assert_eq!(world.acting_for(&Subject::Duties).len(), 1);
}

fn inflict_a_fault(world: &mut World) {
    let Some(&process) = world.living().choose(&mut world.random) else { return };
    let (time, new_name) = (world.millis(0..20_000), format!("joiner-{}", world.processes.len()).into());
    match world.random.random_range(0..12) {
        0 => {
            world.crash(process);
            world.start(world.processes[process].name.clone());
        }
        1 => {
            world.crash(process);
            world.start(new_name);
        }
        2 => {
            world.leave(process);
            world.start(new_name);
        }
        3 => world.pause(process, time),
        4 => world.break_watch(process, time),
        5 => world.processes[process].hung = true,
        6 => world.processes[process].link.delay = 1..2 + time.as_millis() as u64 / 2,
        7 => world.processes[process].link.watch_delay = 1..2 + time.as_millis() as u64,
        8 => world.processes[process].link.loss = *[0.1, 0.3, 1.0].choose(&mut world.random).unwrap(),
        9 => {
            let pool = format!("pool-{}", world.random.random_range(0..3));
            world.toggle_pool(pool.into());
        }
        _ => heal(world, process),
    }
}

fn heal(world: &mut World, process: usize) {
    (world.processes[process].link, world.processes[process].hung) = (GOOD, false);
}

#[test]
fn no_two_replicas_act_for_a_pool_under_faults_and_afterwards_the_pools_are_shared_evenly() {
    // In the last, a replica learns that another has taken the duties from it.
    for seed in seeds(40).chain([176]) {
        let mut world = World::new(seed, 2 + seed as usize % 3, 6);
        for _ in 0..30 {
            let time = world.millis(0..5000);
            world.run(time);
            inflict_a_fault(&mut world);
        }
        world.living().into_iter().for_each(|process| heal(&mut world, process));
        // The last fault lasts up to 20 s, and an imbalance is borne for a minute.
        world.run(100 * SECOND);
        assert_shared_evenly(&world);
        assert_eq!(world.store.leases().count(), world.pools.len() + world.living().len() + 1, "a Lease was left");
    }
}

#[test]
fn a_dead_replicas_pools_are_taken_within_eleven_seconds_and_no_other_moves() {
    for seed in seeds(10) {
        let mut world = settled(seed, 3, 6);
        let begun = world.begun;
        world.crash(seed as usize % 3);
        world.run(11 * SECOND);
        assert_shared_evenly(&world);
        assert_eq!(world.begun, begun + 2);
    }
}

#[test]
fn a_replica_that_leaves_hands_over_within_a_second() {
    for seed in seeds(10) {
        let mut world = settled(seed, 3, 6);
        world.leave(seed as usize % 3);
        world.run(SECOND);
        assert_eq!(world.living().len(), 2);
        assert_shared_evenly(&world);
    }
}

#[test]
fn work_goes_on_while_each_request_takes_five_seconds() {
    for seed in seeds(5) {
        let mut world = settled(seed, 3, 6);
        let begun = world.begun;
        world.processes.iter_mut().for_each(|process| process.link = Link { delay: 2450..2550, ..GOOD });
        // The permit may break once, before the first patch is answered.
        world.run(15 * SECOND);
        for _ in 0..300 {
            world.run(SECOND / 10);
            assert!(is_all_owned(&world));
        }
        assert_eq!(world.begun, begun);
    }
}
