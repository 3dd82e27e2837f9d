//! Writes the catalog's verdict on each NodeOverlay into its status.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use joiner_api::NodeOverlay;
use joiner_api::conditions::{self, ConditionState};
use joiner_cluster::{Kind, Object, Tenure};
use serde_json::json;
use tokio::time::timeout;
use tracing::error;

use crate::Stock;
use crate::writes::Failure;

const RETRY: Duration = Duration::from_secs(5);

pub async fn report_verdicts(tenure: Tenure, stock: Stock) {
    let kube = tenure.kube();
    let mut changes = kube.subscribe([Kind::Overlays.any(), Kind::Catalog.any()]);
    while !matches!(timeout(RETRY, changes.next()).await, Ok(None)) {
        let (cluster, catalog) = (kube.snapshot(), stock.catalog());
        let judged = catalog.overlay_verdicts.iter().filter_map(|(name, (generation, verdict))| {
            let overlay =
                cluster.overlays.get(name).filter(|overlay| overlay.metadata.generation == Some(*generation))?;
            let verdict = verdict
                .as_ref()
                .map_or_else(|fault| ConditionState::no(fault.reason(), fault.to_string()), |()| ConditionState::yes());
            Some(write(&tenure, overlay, verdict))
        });
        join_all(judged).await;
    }
}

async fn write(tenure: &Tenure, overlay: &NodeOverlay, verdict: ConditionState) {
    let (metadata, now) = (&overlay.metadata, tenure.kube().now());
    let mut list = overlay.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    let changed = conditions::set(&mut list, conditions::VALIDATION_SUCCEEDED, verdict, metadata, now);
    if conditions::summarize(&mut list, &conditions::OVERLAY_PARTS, metadata, now) || changed {
        let failure =
            tenure.patch_status(overlay.target(), json!({ "conditions": list })).await.err().map(Failure::from);
        if let Some(error) = failure.filter(|failure| !failure.is_routine()) {
            error!(%error, nodeoverlay = metadata.name.as_deref(), "could not update nodeoverlay");
        }
    }
}
