//! Crashes lose nothing and launch nothing twice.

use std::collections::BTreeMap;

use anyhow::Result;
use joiner_api::NodeClaim;
use joiner_e2e::{Scene, holds_for, until};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::{node_fillers, node_names, pool_of};

#[tokio::test]
async fn a_restart_launches_nothing_twice() -> Result<()> {
    let mut scene = Scene::start(&[]).await?;
    scene.apply_all([pool_of("default", "m5.large"), node_fillers("web", 6)]).await?;
    // A simulated instance outlives the process only once it has a Node, so the crash comes no sooner.
    let starting = scene.fleet_when("the Nodes exist", |fleet| fleet.nodes.len() == 6).await?;
    scene.replicas.clear();

    scene.apply(node_fillers("web", 8)).await?;
    scene.add_replica("joiner-0", &[]).await?;
    let fleet = scene.settled().await?;
    assert_eq!((fleet.running, fleet.nodes.len()), (8, 8));
    assert!(node_names(&starting).is_subset(&node_names(&fleet)));
    holds_for(3, "there is a claim for each pod", async || Ok(scene.list::<NodeClaim>().await?.len() == 8)).await
}

/// The identity that holds each pool's Lease.
pub async fn owners(scene: &Scene) -> Result<BTreeMap<String, String>> {
    let owner = |lease: Lease| {
        let pool = lease.labels().get("joiner.sh/nodepool")?.clone();
        Some((pool, lease.spec?.holder_identity?))
    };
    Ok(scene.list::<Lease>().await?.into_iter().filter_map(owner).collect())
}

#[tokio::test]
async fn the_pools_of_a_killed_replica_go_to_the_other_two() -> Result<()> {
    const REPLICAS: [&str; 3] = ["joiner-0", "joiner-1", "joiner-2"];
    const POOLS: [&str; 3] = ["red", "green", "blue"];
    let workloads = |replicas| POOLS.map(|pool| node_fillers(pool, replicas).in_pool(pool));
    let mut scene = Scene::without_joiner().await?;
    for name in REPLICAS {
        scene.add_replica(name, &[]).await?;
    }
    scene.apply_all(POOLS.map(|name| pool_of(name, "m5.large"))).await?;
    until("each replica owns a pool", async || {
        let owners = owners(&scene).await?;
        Ok(REPLICAS.iter().all(|replica| owners.values().any(|owner| owner.starts_with(replica))))
    })
    .await?;
    scene.apply_all(workloads(1)).await?;
    let before = scene.settled().await?;

    // The first replica also holds the cluster-wide duties.
    drop(scene.replicas.remove(0));
    scene.apply_all(workloads(2)).await?;
    let after = scene.fleet_when("the new pods run", |fleet| fleet.is_settled() && fleet.running == 6).await?;
    assert_eq!(after.nodes.len(), 6);
    assert!(node_names(&before).is_subset(&node_names(&after)));
    assert!(owners(&scene).await?.values().all(|owner| !owner.starts_with(REPLICAS[0])));
    Ok(())
}
