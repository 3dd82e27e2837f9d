//! Many spot warnings at once. The benchmark `spot_warnings` uses this too.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use joiner_api::taints;
use joiner_e2e::manifests::{deployment, pool};
use joiner_e2e::{Scene, until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{ListParams, PostParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

/// The instances end two minutes after their warnings, and a drain that starts then is no use.
const NOTICE: Duration = Duration::from_secs(110);

/// Starts Joiner, and spot nodes with a pod each.
pub async fn spot_fleet(mut scene: Scene, nodes: u32) -> Result<Scene> {
    scene.add_replica("joiner-0", &[]).await?;
    let spot = "[{key: karpenter.sh/capacity-type, operator: In, values: [spot]}]";
    let pool =
        pool("spot").set("spec.template.spec.requirements", spot).set("spec.disruption", "{consolidateAfter: Never}");
    let port = "[{containerPort: 80, hostPort: 80}]";
    scene
        .apply_all([pool, deployment("web", nodes, "100m", "128Mi").set("spec.template.spec.containers.0.ports", port)])
        .await?;
    // Reading a whole fleet of this size four times a second would starve the controller.
    let status = async || anyhow::Ok(scene.get::<Deployment>("web").await?.status.unwrap_or_default());
    let mut ready = 0;
    while ready < nodes {
        let before = ready;
        until("more pods run", async || {
            ready = status().await?.ready_replicas.unwrap_or(0).unsigned_abs();
            Ok(ready > before)
        })
        .await?;
    }
    Ok(scene)
}

/// Warns every node with one order, and answers with the time after which each was tainted for its drain, in order.
pub async fn warn_all(scene: &Scene) -> Result<Vec<Duration>> {
    let api = Api::<Node>::all(scene.client());
    let listed = api.list(&ListParams::default()).await?;
    let mut untouched: BTreeSet<_> = listed.iter().map(Node::name_any).collect();
    let order = json!({"metadata": {"name": "joiner-simulated-cloud"}, "data": {"reclaim-spot": "now"}});
    let order: ConfigMap = serde_json::from_value(order)?;

    let (started, mut times) = (Instant::now(), Vec::new());
    Api::namespaced(scene.client(), "kube-system").create(&PostParams::default(), &order).await?;
    let watching = watch_drains(&api, listed.metadata.resource_version.unwrap_or_default(), |node| {
        times.extend(untouched.remove(node).then(|| started.elapsed()));
        untouched.is_empty()
    });
    let outcome = tokio::time::timeout(NOTICE, watching).await;
    outcome.with_context(|| format!("{} nodes have not started to drain", untouched.len()))??;
    Ok(times)
}

/// Names each tainted Node to `is_last`, until that answers true.
async fn watch_drains(api: &Api<Node>, mut version: String, mut is_last: impl FnMut(&str) -> bool) -> Result<()> {
    // The API server hangs up on a watcher that falls behind.
    loop {
        let mut events = pin!(api.watch(&WatchParams::default(), &version.clone()).await?);
        while let Some(event) = events.try_next().await? {
            let node = match event {
                WatchEvent::Added(node) | WatchEvent::Modified(node) | WatchEvent::Deleted(node) => node,
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => bail!("the watch of Nodes failed: {status:?}"),
            };
            version = node.resource_version().unwrap_or_default();
            let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
            if taints.any(|taint| taint.key == taints::DISRUPTED) && is_last(&node.name_any()) {
                return Ok(());
            }
        }
    }
}
