//! Writes what each CapacityBuffer resolved to, and whether its room exists, into its status.
//!
//! Nothing reads the status back: every replica resolves the buffers for itself.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use joiner_api::capacity_buffer::CapacityBufferStatus;
use joiner_planner::model::Buffer;
use joiner_planner::schedule;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tracing::error;

use crate::containment::guarded;
use crate::disruption::decide;
use crate::lifecycle::Failure;
use crate::{Kind, Object, Tenure};

const PAUSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);

pub(super) async fn report_status(tenure: Tenure) {
    let replica = tenure.replica();
    let mut changes =
        replica.subscribe([Kind::Buffers, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Sync].map(Kind::any));
    while !matches!(timeout(RETRY, changes.next()).await, Ok(None)) {
        if replica.is_synced() && !replica.snapshot().buffers().is_empty() {
            let statuses = guarded(replica, ("buffer status", Vec::new()), schedule::buffer_statuses);
            let statuses = decide(replica, statuses).await.answer;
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
