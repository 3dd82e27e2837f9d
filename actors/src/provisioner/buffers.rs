//! Writes what each CapacityBuffer resolved to, and whether its room exists, into its status.
//!
//! Nothing reads the status back: every replica resolves the buffers for itself.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use joiner_api::capacity_buffer::CapacityBufferStatus;
use joiner_cluster::{Kind, Object, Tenure};
use joiner_planner::model::Buffer;
use joiner_planner::schedule;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::planning::Planner;
use crate::writes::Failure;

const PAUSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);

pub(crate) async fn report_buffers(tenure: Tenure, planner: Planner) {
    let kube = tenure.kube();
    let mut changes = kube.subscribe([Kind::Buffers, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Sync].map(Kind::any));
    while !matches!(timeout(RETRY, changes.next()).await, Ok(None)) {
        if kube.is_synced() && !kube.snapshot().buffers().is_empty() {
            let statuses = planner.guarded(("buffer status", Vec::new()), schedule::buffer_statuses);
            let statuses = planner.decide(statuses).await.answer;
            let changed = statuses.iter().filter(|(buffer, status)| buffer.object.status.as_ref() != Some(status));
            join_all(changed.map(|(buffer, status)| write(&tenure, buffer, status))).await;
        }
        sleep(PAUSE).await;
    }
}

async fn write(tenure: &Tenure, buffer: &Buffer, status: &CapacityBufferStatus) {
    // A merge patch removes a field only if it names it.
    let patch = json!({
        "podTemplateRef": status.pod_template_ref,
        "podTemplateGeneration": status.pod_template_generation,
        "replicas": status.replicas,
        "provisioningStrategy": status.provisioning_strategy,
        "conditions": status.conditions,
    });
    let failure = tenure.patch_status(buffer.target(), patch).await.err().map(Failure::from);
    if let Some(error) = failure.filter(|failure| !failure.is_routine()) {
        error!(%error, capacitybuffer = %buffer.key, "could not update capacitybuffer");
    }
}
