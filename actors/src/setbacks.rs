//! Keeps each pool's [`Setbacks`]: in this replica's snapshot at once, and on the NodePool for the others.

use joiner_api::labels::annotations::SETBACKS;
use joiner_cluster::{ApiError, Kind, Kube, Object, Tenure};
use joiner_planner::model::{Miss, Setbacks};
use serde_json::json;
use tracing::warn;

/// Answers whether anything changed, and so has to be [saved](save).
pub(crate) fn amend(kube: &Kube, pool: &str, change: impl FnOnce(&mut Setbacks)) -> bool {
    let Some(amended) = kube.snapshot().amended_setbacks(pool, kube.now(), change) else { return false };
    kube.amend(|cluster| _ = cluster.unsaved_setbacks.insert(pool.into(), amended.into()));
    // Whoever has pods waiting plans again.
    kube.announce(Kind::Shortages);
    true
}

pub(crate) fn record(kube: &Kube, pool: &str, miss: &Miss) -> bool {
    let (mut is_news, cause) = (false, miss.fault.as_str());
    let is_changed = amend(kube, pool, |setbacks| is_news = setbacks.record(miss, kube.now()));
    if is_news {
        warn!(NodePool = pool, cause, error = miss.message, "outcome differs from the plan");
        metrics::counter!("joiner_setbacks_total", "nodepool" => pool.to_owned(), "cause" => cause).increment(1);
    }
    is_changed
}

/// Brings the pool's annotation up to date.
pub(crate) async fn save(tenure: &Tenure, pool: &str) -> Result<(), ApiError> {
    let (kube, cluster) = (tenure.kube(), tenure.kube().snapshot());
    let Some(object) = cluster.pools.get(pool) else { return Ok(()) };
    let setbacks = cluster.setbacks(pool);
    let wanted = (!setbacks.is_empty()).then(|| json!(setbacks).to_string());
    if wanted.as_ref() != object.object.metadata.annotations.as_ref().and_then(|all| all.get(SETBACKS)) {
        tenure.patch(object.target(), json!({ "metadata": { "annotations": { SETBACKS: wanted } } })).await?;
    }
    if kube.snapshot().unsaved_setbacks.get(pool).is_some_and(|now| cluster.unsaved_setbacks.get(pool) == Some(now)) {
        kube.amend(|cluster| _ = cluster.unsaved_setbacks.remove(pool));
    }
    Ok(())
}
