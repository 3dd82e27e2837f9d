//! Keeps the NodePool's hash, status and setbacks current.

use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use joiner_api::labels::annotations::SETBACKS;
use joiner_api::node_pool::NodePoolStatus;
use joiner_cluster::{Event, Object, Tenure};
use joiner_planner::lifecycle::{self as decide, Outcomes, POOL_STAMP};
use joiner_planner::model::{INITIALIZATION_TIMEOUT, Pool, initialization_timeout};
use kube::ResourceExt;
use serde_json::{Value, json};
use tracing::error;

use super::Lifecycle;
use crate::setbacks;
use crate::writes::{Failure, transitions};

#[derive(Default)]
pub struct PoolState {
    /// Its status may be out of date.
    pub is_stale: bool,
    is_writing: bool,
    pub outcomes: Outcomes,
}

impl Lifecycle {
    pub(super) fn tend_pool(&mut self, ctx: &mut Context<Self>) {
        self.pool.is_stale = self.pool.is_writing;
        let cluster = self.kube.snapshot();
        let Some(pool) = cluster.pools.get(self.tenure.pool()).filter(|_| !self.pool.is_writing) else { return };
        if let (_, Some(error)) = initialization_timeout(Some(pool)) {
            let message = format!("Ignoring annotation {}: {error}", INITIALIZATION_TIMEOUT);
            self.kube.record(Event::warning(pool.target(), "InvalidAnnotation", message).keyed(error.0));
        }
        self.pool.outcomes.follow(&cluster, pool);
        let claims = cluster.claims_in(&pool.name).map(AsRef::as_ref);
        let stamp = POOL_STAMP.for_owner(&pool.object.metadata, &pool.hash, claims).map(|stamp| json!(stamp));
        let status = decide::pool_status(&cluster, pool, &self.pool.outcomes, self.kube.now());
        let status = Some(status).filter(|status| pool.object.status.as_ref() != Some(status));
        let has_setbacks = cluster.unsaved_setbacks.contains_key(&pool.name)
            || (cluster.setbacks(&pool.name).is_empty() && pool.object.annotations().contains_key(SETBACKS));
        if stamp.is_none() && status.is_none() && !has_setbacks {
            return;
        }
        self.pool.is_writing = true;
        ctx.spawn(write(self.tenure.clone(), pool.clone(), stamp, status).into_actor(self).map(
            |outcome, this, ctx| {
                this.pool.is_writing = false;
                match outcome {
                    Ok(()) => {}
                    Err(error) if error.is_routine() => {
                        ctx.run_later(Duration::from_millis(250), Self::tend_pool);
                    }
                    Err(error) => {
                        error!(%error, pool = %this.tenure.pool(), "could not update nodepool");
                        this.pool.is_stale = true;
                    }
                }
            },
        ));
    }
}

/// A refusal of one write does not hold up the other.
async fn write(
    tenure: Tenure,
    pool: Arc<Pool>,
    stamp: Option<Value>,
    status: Option<NodePoolStatus>,
) -> Result<(), Failure> {
    let written = write_status(tenure.clone(), pool.clone(), stamp, status).await;
    written.and(setbacks::save(&tenure, &pool.name).await.map_err(Failure::from))
}

async fn write_status(
    tenure: Tenure,
    pool: Arc<Pool>,
    stamp: Option<Value>,
    status: Option<NodePoolStatus>,
) -> Result<(), Failure> {
    let mut target = pool.target();
    if let Some(stamp) = stamp {
        target = tenure.patch(target, json!({ "metadata": { "annotations": stamp } })).await?;
    }
    let Some(status) = status else { return Ok(()) };
    let mut patch = json!(status);
    patch["nodeClassObservedGeneration"] = json!(status.node_class_observed_generation);
    let before = pool.object.status.iter().flat_map(|before| before.resources.keys());
    for gone in before.filter(|name| !status.resources.contains_key(*name)) {
        patch["resources"][gone] = Value::Null;
    }
    tenure.patch_status(target, patch).await?;
    let before = pool.object.status.as_ref().map_or(&[][..], |before| &before.conditions);
    transitions(tenure.kube(), &pool.target(), before, &status.conditions);
    Ok(())
}
