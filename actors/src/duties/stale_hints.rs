//! Clears placement hints that the scheduler did not take, so that their pods are planned for again.
//!
//! It runs with the gate off too, since hints may be left from when it was on.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use joiner_cluster::{ApiError, Object, Tenure};
use joiner_planner::lifecycle::hint_lifetime;
use joiner_planner::model::Pod;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::lifecycle::OFF_WHEN_FORBIDDEN;

pub async fn clear(tenure: Tenure) {
    // By pod, node and lifetime: the clock starts afresh when the node becomes able to take the pod.
    let mut first_seen = BTreeMap::new();
    loop {
        sleep(Duration::from_secs(1)).await;
        if !tenure.kube().is_synced() {
            continue;
        }
        let (cluster, earlier, mut stale) = (tenure.kube().snapshot(), std::mem::take(&mut first_seen), Vec::new());
        for (pod, lifetime) in cluster.nominated_pods().filter_map(|pod| Some((pod, hint_lifetime(&cluster, pod)?))) {
            let hint = (pod.uid.clone(), pod.nominated_node.clone(), lifetime);
            let since = earlier.get(&hint).copied().unwrap_or_else(Instant::now);
            if since.elapsed() >= lifetime {
                stale.push(withdraw(&tenure, pod));
            }
            first_seen.insert(hint, since);
        }
        for error in join_all(stale).await.into_iter().filter_map(Result::err) {
            debug!(%error, "could not clear a placement hint");
            if error.code() == Some(403) {
                sleep(OFF_WHEN_FORBIDDEN).await;
                break;
            }
        }
    }
}

/// Reads the pod first, so that the write cannot erase a nomination that the scheduler has made since.
async fn withdraw(tenure: &Tenure, pod: &Pod) -> Result<(), ApiError> {
    let target = tenure.kube().refresh(pod.target()).await?;
    let is_unchanged = |latest: &Pod| latest.node.is_none() && latest.nominated_node == pod.nominated_node;
    if tenure.kube().snapshot().pods().get(&pod.key).is_some_and(|latest| is_unchanged(latest)) {
        tenure.patch_status(target, json!({ "nominatedNodeName": null })).await?;
    }
    Ok(())
}
