//! Many spot warnings at once. The benchmark `spot_warnings` uses this too.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use joiner_api::taints;
use joiner_e2e::manifests::{deployment, pool};
use joiner_e2e::{Scene, until};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

/// The instances end two minutes after their warnings, and a drain that starts then is no use.
const NOTICE: Duration = Duration::from_secs(110);

/// Starts spot nodes with a pod each.
pub async fn spot_fleet(nodes: u32) -> Result<Scene> {
    let scene = Scene::start(&[]).await?;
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

/// Warns every node, and answers with their number and the time until the last is tainted for its drain.
pub async fn warn_all(scene: &Scene) -> Result<(usize, Duration)> {
    let api = Api::<Node>::all(scene.client());
    let listed = api.list(&ListParams::default()).await?;
    let names: BTreeSet<_> = listed.iter().map(Node::name_any).collect();
    let mut untouched = names.clone();

    let started = Instant::now();
    let warning = Patch::Merge(json!({"metadata": {"annotations": {"joiner.sh/simulate": "spot-interruption"}}}));
    let warn = async |name: &String| api.patch_metadata(name, &PatchParams::default(), &warning).await.map(drop);
    let sending = async { anyhow::Ok(stream::iter(&names).map(warn).buffer_unordered(50).try_collect::<()>().await?) };
    let watching = watch_drains(&api, listed.metadata.resource_version.unwrap_or_default(), &mut untouched);
    let outcome = tokio::time::timeout(NOTICE, async { tokio::try_join!(sending, watching) }).await;
    outcome.with_context(|| format!("{} nodes have not started to drain", untouched.len()))??;
    Ok((names.len(), started.elapsed()))
}

async fn watch_drains(api: &Api<Node>, mut version: String, untouched: &mut BTreeSet<String>) -> Result<()> {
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
            if taints.any(|taint| taint.key == taints::DISRUPTED) {
                untouched.remove(&node.name_any());
            }
            if untouched.is_empty() {
                return Ok(());
            }
        }
    }
}
