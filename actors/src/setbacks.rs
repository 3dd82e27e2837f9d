//! Keeps each pool's [`Setbacks`]: in this replica's snapshot at once, and on the NodePool for the others.

use joiner_api::labels::annotations::SETBACKS;
use joiner_planner::model::{Miss, Setbacks};
use serde_json::json;
use tracing::warn;

use crate::{ApiError, Kind, Object, Replica, Tenure};

impl Replica {
    /// Answers whether anything changed, and so has to be [saved](save).
    pub(crate) fn amend_setbacks(&self, pool: &str, change: impl FnOnce(&mut Setbacks)) -> bool {
        let Some(amended) = self.snapshot().amended_setbacks(pool, self.now(), change) else { return false };
        self.0.store.set_unsaved_setbacks(pool, Some(amended));
        // Whoever has pods waiting plans again.
        self.0.hub.publish(Kind::Shortages);
        true
    }

    pub(crate) fn record_miss(&self, pool: &str, miss: &Miss) -> bool {
        let (mut is_news, cause) = (false, miss.fault.as_str());
        let is_changed = self.amend_setbacks(pool, |setbacks| is_news = setbacks.record(miss, self.now()));
        if is_news {
            warn!(NodePool = pool, cause, error = miss.message, "outcome differs from the plan");
            metrics::counter!("joiner_setbacks_total", "nodepool" => pool.to_owned(), "cause" => cause).increment(1);
        }
        is_changed
    }
}

/// Brings the pool's annotation up to date.
pub(crate) async fn save(tenure: &Tenure, pool: &str) -> Result<(), ApiError> {
    let (replica, cluster) = (tenure.replica(), tenure.replica().snapshot());
    let Some(object) = cluster.pools.get(pool) else { return Ok(()) };
    let setbacks = cluster.setbacks(pool);
    let wanted = (!setbacks.is_empty()).then(|| json!(setbacks).to_string());
    if wanted.as_ref() != object.object.metadata.annotations.as_ref().and_then(|all| all.get(SETBACKS)) {
        tenure.patch(object.target(), json!({ "metadata": { "annotations": { SETBACKS: wanted } } })).await?;
    }
    if replica.snapshot().unsaved_setbacks.get(pool).is_some_and(|now| cluster.unsaved_setbacks.get(pool) == Some(now))
    {
        replica.0.store.set_unsaved_setbacks(pool, None);
    }
    Ok(())
}
