//! Prints how long it takes until 500 nodes that are warned at once have all started to drain, and what came first.
//!
//! Run `cargo build --release` first. The clock starts with the one write that orders the simulated cloud to warn them.

#[path = "../tests/e2e/controller/storm.rs"]
mod storm;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use joiner_e2e::{Scene, until};

const NODES: u32 = 500;

#[tokio::main]
async fn main() -> Result<()> {
    let mut scene = storm::spot_fleet(Scene::alone().await?, NODES).await?;
    let mut before = BTreeMap::new();
    // The launch leaves a backlog of writes and events, which is no part of the storm.
    until("Joiner is at rest", async || {
        tokio::time::sleep(Duration::from_secs(3)).await;
        let earlier = std::mem::replace(&mut before, counts(&scene).await?);
        Ok(before.values().sum::<f64>() - earlier.values().sum::<f64>() < 20.0)
    })
    .await?;

    let times = storm::warn_all(&scene).await?;
    let (tainted, last) = (Instant::now(), *times.last().context("there are no nodes")?);
    let after = counts(&scene).await?;
    println!("{} spot warnings: every node was draining after {last:.1?}", times.len());
    println!("  the first after {:.1?}, and half after {:.1?}", times[0], times[times.len() / 2]);
    println!("  by the time of the next scrape, {:.1?} later, Joiner had made:", tainted.elapsed());
    for (series, count) in &after {
        let made = count - before.get(series).unwrap_or(&0.0);
        if made > 0.0 {
            println!("  {made:6} {series}");
        }
    }
    until("every message is deleted", async || {
        Ok(counts(&scene).await?.get(DELETED).is_some_and(|deleted| *deleted >= NODES.into()))
    })
    .await?;
    println!("  every claim and message was deleted after {:.1?}", last + tainted.elapsed());
    scene.replicas.clear();
    Ok(())
}

const DELETED: &str = "karpenter_interruption_deleted_messages_total";

/// Joiner's requests to the API server, and the messages that it has deleted.
async fn counts(scene: &Scene) -> Result<BTreeMap<String, f64>> {
    let page = scene.replicas[0].metrics().await?;
    let wanted = page.lines().filter(|line| line.starts_with("client_go_request_total") || line.starts_with(DELETED));
    let samples = wanted.filter_map(|line| line.rsplit_once(' '));
    samples.map(|(series, count)| Ok((series.into(), count.parse()?))).collect()
}
