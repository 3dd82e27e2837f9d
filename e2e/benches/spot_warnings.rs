//! Prints how long it takes until 500 nodes that are warned at once have all started to drain.
//!
//! Run `cargo build --release` first. The time includes the 500 writes that give the simulated cloud its orders.

#[path = "../tests/e2e/controller/storm.rs"]
mod storm;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut scene = storm::spot_fleet(500).await?;
    let (nodes, elapsed) = storm::warn_all(&scene).await?;
    scene.replicas.clear();
    println!("{nodes} spot warnings: every node was draining after {elapsed:.1?}");
    Ok(())
}
