//! A one-replica Deployment keeps a Ready pod while its node is drained.

use std::pin::pin;

use anyhow::{Context, Result, bail, ensure};
use futures::TryStreamExt;
use joiner_api::tuning::EVICT_SURGE;
use joiner_e2e::manifests::{Manifest, deployment, disruption_budget};
use joiner_e2e::{Scene, until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{WatchEvent, WatchParams};
use kube::{Api, Client, ResourceExt};

use super::{has_replaced, pool_of};

fn surging_pool() -> Manifest {
    pool_of("default", "m5.large").set("metadata.annotations", &format!("{{{EVICT_SURGE}: 'true'}}"))
}

/// Sees every version of the Deployment from now on, and ends only with an error.
async fn watch_ready(client: Client, start: &Deployment) -> Result<()> {
    let (api, only) = (Api::<Deployment>::default_namespaced(client), format!("metadata.name={}", start.name_any()));
    let mut events = pin!(api.watch(&WatchParams::default().fields(&only), &start.resource_version().unwrap()).await?);
    while let Some(event) = events.try_next().await? {
        if let WatchEvent::Modified(now) = event {
            ensure!(now.metadata.generation == start.metadata.generation, "the Deployment was changed");
            let status = now.status.unwrap_or_default();
            ensure!(
                status.ready_replicas >= Some(1) && status.available_replicas >= Some(1),
                "no pod is Ready: {status:?}"
            );
        }
    }
    bail!("the watch ended")
}

async fn pods_of(scene: &Scene, app: &str) -> Result<Vec<Pod>> {
    Ok(scene
        .list::<Pod>()
        .await?
        .into_iter()
        .filter(|pod| pod.labels().get("app").is_some_and(|it| it == app))
        .collect())
}

#[tokio::test]
async fn a_single_replica_is_never_without_a_ready_pod_even_across_a_crash() -> Result<()> {
    let mut scene = Scene::start(&[]).await?;
    let web = deployment("web", 1, "100m", "64Mi").set("spec.minReadySeconds", "4");
    let recreated = deployment("db", 1, "100m", "64Mi").set("spec.strategy", "{type: Recreate}");
    let budget = disruption_budget("web", 0).set("spec.maxUnavailable", "null").set("spec.minAvailable", "1");
    scene.apply_all([surging_pool(), web, budget, recreated]).await?;
    scene.kubectl("wait --for condition=Available --timeout 120s deployment/web deployment/db").await?;
    let (before, start) = (scene.settled().await?, scene.get::<Deployment>("web").await?);

    let client = scene.client();
    let drain = async {
        scene.kubectl("delete nodeclaims --all --wait=false").await?;
        scene.event("SurgeSkipped", "strategy allows no second pod").await?;
        // A simulated instance outlives the process only once it has a Node.
        let is_placed = |pod: &Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some());
        until("the stand-in has a node", async || {
            Ok(pods_of(&scene, "web").await?.iter().filter(|pod| is_placed(pod)).count() == 2)
        })
        .await?;
        scene.replicas.clear();
        scene.add_replica("joiner-0", &[]).await?;
        scene.fleet_when("the node is replaced", has_replaced(&before)).await
    };
    let after = tokio::select! {
        after = drain => after?,
        broken = watch_ready(client, &start) => return broken,
    };

    assert_eq!((after.nodes.len(), after.running), (1, 2));
    let pod = pods_of(&scene, "web").await?.pop().context("web has no pod")?;
    assert_eq!(pod.owner_references()[0].kind, "ReplicaSet");
    assert!(pod.annotations().is_empty() && pod.labels().contains_key("pod-template-hash"));
    Ok(())
}

#[tokio::test]
async fn a_refused_stand_in_holds_up_no_drain() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    scene.apply_all([surging_pool(), deployment("web", 1, "100m", "64Mi")]).await?;
    let before = scene.settled().await?;
    scene.kubectl("create quota full --hard pods=1").await?;
    scene.kubectl("wait --for jsonpath={.status.used.pods}=1 --timeout 120s quota/full").await?;

    scene.kubectl("delete nodeclaims --all --wait=false").await?;
    scene.event("SurgeSkipped", "exceeded quota").await?;
    scene.kubectl("delete quota full").await?;
    assert_eq!(scene.fleet_when("the node is replaced", has_replaced(&before)).await?.running, 1);
    Ok(())
}
