//! What Joiner pays and whom it disturbs, on a real control plane with nodes and pods that take their time.
//!
//! Run `cargo build --release` first. docs/testing.md describes the workloads and the figures.

mod diary;
mod market;
mod objects;
mod stage;
mod workload;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use self::diary::Figures;
use self::market::Market;
use self::stage::Stage;
use self::workload::{TICK, times};

/// Longer than the slowest replacement takes to boot, so consolidation that is still at work shows within it.
const CALM: Duration = Duration::from_secs(75);

/// Joiner takes its settings, such as FEATURE_GATES, from this environment. JOINER_BIN names another binary.
#[derive(Parser)]
struct Options {
    #[arg(default_values = ["burst", "scale-down", "living"])]
    benchmarks: Vec<Benchmark>,
    /// Draws the workload and the boot times
    #[arg(long, env, default_value = "1")]
    seed: u64,
    /// Multiplies the number of pods
    #[arg(long, env, default_value = "1")]
    scale: f64,
    /// Cargo passes it
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Burst,
    ScaleDown,
    Living,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { benchmarks, seed, scale, .. } = Options::parse();
    ensure!(scale.is_finite() && scale > 0.0, "SCALE must be above 0, but is {scale}");
    let market = Arc::new(Market::general()?);
    for benchmark in benchmarks {
        let start = |consolidate_after| Stage::start(seed, market.clone(), consolidate_after);
        let (name, mut stage) = match benchmark {
            Benchmark::Burst => ("burst", start("Never").await?),
            Benchmark::ScaleDown => ("scale-down", start("Never").await?),
            Benchmark::Living => ("living", start("30s").await?),
        };
        let figures = match benchmark {
            Benchmark::Burst => burst(&mut stage, &market, seed, scale).await?,
            Benchmark::ScaleDown => scale_down(&mut stage, &market, seed, scale).await?,
            Benchmark::Living => living(&mut stage, &market, seed, scale).await?,
        };
        println!("{name}, seed {seed}, scale {scale}: {figures}");
        // Or the scene would print the end of the log.
        stage.scene.replicas.clear();
    }
    Ok(())
}

async fn burst(stage: &mut Stage, market: &Market, seed: u64, scale: f64) -> Result<String> {
    let services = workload::burst(seed, times(400, scale));
    let (floor, begun) = (market.floor(&services)?, Instant::now());
    stage.run(&services).await?;
    stage.settle(Duration::ZERO).await?;
    let diary = stage.diary();
    Ok(line(diary.cost(), floor, diary.figures(begun, Instant::now())))
}

async fn scale_down(stage: &mut Stage, market: &Market, seed: u64, scale: f64) -> Result<String> {
    let before = workload::burst(seed, times(1000, scale));
    let after = workload::shrunk(seed, &before);
    for services in [&before, &after] {
        stage.run(services).await?;
        stage.settle(Duration::ZERO).await?;
    }
    let (floor, begun) = (market.floor(&after)?, Instant::now());
    stage.scene.apply(objects::pool("0s")).await?;
    stage.settle(CALM).await?;
    let diary = stage.diary();
    let settled = diary.last_change().unwrap_or(begun).saturating_duration_since(begun).as_secs_f64();
    Ok(format!("{}, settled after {settled:.0} s", line(diary.cost(), floor, diary.figures(begun, Instant::now()))))
}

async fn living(stage: &mut Stage, market: &Market, seed: u64, scale: f64) -> Result<String> {
    let (dawn, ticks) = workload::day(seed, scale);
    let floor = ticks.iter().map(|tick| market.floor(tick)).sum::<Result<f64>>()? / ticks.len() as f64;
    stage.scene.apply_all(objects::budgets(&dawn)).await?;
    stage.run(&dawn).await?;
    stage.settle(Duration::ZERO).await?;
    let begun = Instant::now();
    for (count, tick) in (1..).zip(&ticks) {
        stage.run(tick).await?;
        stage.until("the tick has ended", |_| begun.elapsed().as_secs() >= u64::from(count * TICK)).await?;
    }
    let (diary, now) = (stage.diary(), Instant::now());
    Ok(line(diary.mean_cost(begun, now), floor, diary.figures(begun, now)))
}

fn line(cost: f64, floor: f64, Figures { evictions, evicted_twice, waited, slowest }: Figures) -> String {
    let (ratio, waited, slowest) = (cost / floor, waited.as_secs_f64(), slowest.as_secs_f64());
    format!(
        "cost {ratio:.3} times the floor (${cost:.2} over ${floor:.2} an hour), {evictions} evictions, \
         {evicted_twice} pods evicted twice or more, waited {waited:.0} s in all, slowest pod ran after {slowest:.0} s"
    )
}
