//! Replays a seeded week at true time scales on the planner, with models of kube-scheduler and of the cloud.
//!
//! `SEED` draws the week, and `PRICE` sets `joiner.sh/eviction-price`. `PLOT=FILE.svg` replays it at several prices, and
//! draws cost against evictions. `DELETION_COSTS=1` turns `PodDeletionCostManagement` on.
//! `FAST=1` replays one day of eight minutes instead, as the `cluster` benchmark does.

#[path = "../../tests/planner/fixtures/mod.rs"]
pub mod fixtures;

mod controller;
mod demand;
mod plot;
mod world;

use std::error::Error;

use joiner_planner::relocate::EVICTION_PRICE;

use self::demand::{Demand, Pace};
use self::world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PLOTTED_PRICES: [f64; 5] = [0.0, EVICTION_PRICE, 0.1, 0.5, 1000.0];

#[derive(Debug, Clone, Copy, Default)]
pub struct Figures {
    pub price: f64,
    /// Dollars paid, and those that no fleet could have done without.
    pub paid: f64,
    pub floor: f64,
    pub evictions: u32,
    pub evicted_again: u32,
    pub reclaimed: u32,
    pub waited: i64,
    pub nodes: u32,
    pub dawn: f64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let setting = |name| std::env::var(name).ok();
    let seed = setting("SEED").map_or(Ok(1), |text| text.parse())?;
    let price = setting("PRICE").map_or(Ok(EVICTION_PRICE), |text| text.parse())?;
    let pace = if setting("FAST").is_some() { Pace::FAST } else { Pace::WEEK };
    let prices = if setting("PLOT").is_some() { &PLOTTED_PRICES[..] } else { &[price] };
    let all: Vec<_> = prices.iter().map(|&price| replay(seed, pace, price)).collect();
    setting("PLOT").map_or(Ok(()), |path| plot::draw(&all, &path))
}

fn replay(seed: u64, pace: Pace, price: f64) -> Figures {
    let (mut demand, mut world) = (Demand::new(seed, pace), World::new(seed, pace, price));
    // The count starts once the pods of the first moment run.
    demand.reconcile(&mut world);
    while world.cluster.snapshot.unbound_count() > 0 {
        world.tick();
    }
    world.figures = Figures { price, dawn: world.cost() / demand.floor(&world), ..Figures::default() };
    let mut floor = 0.0;
    for second in (0..pace.length).step_by(pace.tick as usize) {
        demand.advance(second);
        demand.reconcile(&mut world);
        world.tick();
        if second % pace.floor_every == 0 {
            floor = demand.floor(&world);
        }
        world.figures.floor += floor * pace.tick as f64 / 3600.0;
    }
    let Figures { paid, floor, evictions, evicted_again, reclaimed, waited, nodes, dawn, .. } = world.figures;
    println!(
        "price=${price} cost_over_floor={:.3} evictions={evictions} evicted_again={evicted_again} \
         reclaimed_pods={reclaimed} waited_s={waited} nodes_bought={nodes} at_dawn={dawn:.3}",
        paid / floor
    );
    world.figures
}
