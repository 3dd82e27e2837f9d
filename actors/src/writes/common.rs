//! The writes that more than one actor makes.

use std::time::Duration;

use jiff::Timestamp;
use joiner_api::Taint;
use joiner_api::conditions::{self, Condition};
use joiner_api::labels::{self, TERMINATION_FINALIZER, annotations};
use joiner_cloud::{CloudError, RebootError};
use joiner_cluster::{ApiError, Event, Kube, Target, Tenure};
use joiner_planner::history::Entry;
use joiner_planner::lifecycle::Amendment;
use joiner_planner::model::{Claim, Node};
use joiner_telemetry::{count_disrupted, mode_of};
use metrics::counter;
use serde_json::{Value, json};
use tracing::debug;

use crate::spawn::Spawn;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Cloud(#[from] CloudError),
    #[error(transparent)]
    Reboot(#[from] RebootError),
}

impl Failure {
    /// Someone else wrote first, or the Lease is late. Looking again is all that it takes.
    pub fn is_routine(&self) -> bool {
        matches!(self, Self::Api(ApiError::Conflict(_) | ApiError::NotFound | ApiError::Deposed))
    }
}

/// Deletes a claim, and counts it under `reason`.
pub(crate) async fn retire(
    tenure: &Tenure,
    claim: &Claim,
    target: Target,
    reason: &'static str,
) -> Result<(), ApiError> {
    let (kube, before) = (tenure.kube(), tenure.kube().snapshot());
    tenure.delete(target.clone()).await?;
    count_disrupted(&before, claim, reason);
    Entry::went(&before, claim, reason, kube.now()).into_iter().for_each(|entry| kube.chronicle(entry));
    if claim.is(conditions::REGISTERED) {
        // Another replica may be the one that counts the Node's end. The note waits, to stay out of the drain's way.
        let writer = tenure.clone();
        tenure.spawn(async move {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let note = json!({ "metadata": { "annotations": { annotations::DELETED_FOR: reason } } });
            if let Err(error) = writer.patch(target.any_version(), note).await {
                debug!(%error, "could not note why a nodeclaim was deleted");
            }
        });
    }
    Ok(())
}

pub(crate) async fn set_deadline(tenure: &Tenure, claim: Target, deadline: Timestamp) -> Result<(), ApiError> {
    let patch =
        json!({ "metadata": { "annotations": { annotations::TERMINATION_TIMESTAMP: format!("{deadline:.0}") } } });
    tenure.patch(claim, patch).await.map(drop)
}

pub(crate) fn amending(claim: &Claim, amendment: &Amendment) -> Value {
    let mut metadata = json!({ "labels": amendment.labels, "annotations": amendment.annotations });
    if amendment.finalizer {
        metadata["finalizers"] = with_finalizer(claim.object.metadata.finalizers.iter().flatten());
    }
    json!({ "metadata": metadata })
}

pub(crate) fn with_finalizer(present: impl Iterator<Item = impl AsRef<str>>) -> Value {
    let others = present.filter(|name| name.as_ref() != TERMINATION_FINALIZER).map(|name| json!(name.as_ref()));
    others.chain([json!(TERMINATION_FINALIZER)]).collect()
}

pub(crate) fn closing(node: &Node) -> Value {
    let mut taints = node.taints.clone();
    if !node.is_tainted_disrupted() {
        taints.push(Taint::disrupted());
    }
    json!({ "metadata": { "labels": { labels::EXCLUDE_FROM_LOAD_BALANCERS: "karpenter" } }, "spec": { "taints": taints } })
}

/// An event for each condition that existed and has changed its status.
pub(crate) fn transitions(kube: &Kube, about: &Target, before: &[Condition], after: &[Condition]) {
    for new in after {
        if let Some(old) = conditions::get(before, &new.type_).filter(|old| old.status != new.status) {
            kube.record(transition(about, &old.status, new));
        }
    }
}

pub(crate) fn transition(about: &Target, from: &str, new: &Condition) -> Event {
    Event::transition(about.clone(), &new.type_, [from, &new.status], &new.reason, &new.message)
}

pub(crate) fn count_repaired(claim: &Claim, condition: &str) {
    let spell = |(index, letter): (usize, char)| {
        (index > 0 && letter.is_ascii_uppercase()).then_some('_').into_iter().chain([letter.to_ascii_lowercase()])
    };
    counter!(
        "karpenter_nodeclaims_unhealthy_disrupted_total",
        "condition" => condition.chars().enumerate().flat_map(spell).collect::<String>(),
        "nodepool" => claim.pool.to_string(),
        "capacity_type" => claim.label(labels::CAPACITY_TYPE).unwrap_or_default().to_owned(),
        "image_id" => claim.object.status.as_ref().and_then(|status| status.image_id.clone()).unwrap_or_default(),
        "termination_mode" => mode_of(claim),
    )
    .increment(1);
}
