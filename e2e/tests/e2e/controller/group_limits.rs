//! One limit holds for pools that different replicas own.

use std::collections::BTreeSet;

use anyhow::Result;
use joiner_api::tuning::{LIMIT_GROUP, LIMIT_GROUP_MAX};
use joiner_e2e::{Scene, holds_for, until};

use super::replicas::owners;
use super::{node_fillers, pool_of};

#[tokio::test]
async fn two_replicas_together_stay_within_the_limits_of_the_group_and_the_cluster() -> Result<()> {
    const POOLS: [&str; 2] = ["red", "green"];
    let pools = |max: &str| {
        let annotations = format!("{{{LIMIT_GROUP}: team, {LIMIT_GROUP_MAX}: '{max}'}}");
        POOLS.map(|name| pool_of(name, "m5.large").set("metadata.annotations", &annotations))
    };
    let mut scene = Scene::without_joiner().await?;
    for name in ["joiner-0", "joiner-1"] {
        scene.add_replica(name, &[("JOINER_LIMIT_CLUSTER_MAX", "nodes=5")]).await?;
    }
    // Each node costs $0.096 an hour.
    scene.apply_all(pools("dollars-per-hour=0.3")).await?;
    until("each replica owns a pool", async || Ok(owners(&scene).await?.values().collect::<BTreeSet<_>>().len() == 2))
        .await?;
    scene.apply_all(POOLS.map(|pool| node_fillers(pool, 4).in_pool(pool))).await?;

    for (nodes, reason) in [(3, LIMIT_GROUP_MAX), (5, "JOINER_LIMIT_CLUSTER_MAX")] {
        scene.fleet_when("the limit is reached", |fleet| fleet.running >= nodes).await?;
        holds_for(4, "no further node joins", async || Ok(scene.fleet().await?.nodes.len() == nodes)).await?;
        // A pod hears a new reason only every five minutes, so the second limit shows in the log first.
        let is_logged = async || Ok(scene.replicas.iter().any(|replica| replica.log_tail(60).contains(reason)));
        until("the log names the limit", is_logged).await?;
        scene.event("FailedScheduling", LIMIT_GROUP_MAX).await?;
        scene.apply_all(pools("dollars-per-hour=10")).await?;
    }
    Ok(())
}
