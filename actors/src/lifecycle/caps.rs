//! The check, between a launch's tickets and its call, that makes a limit hold across replicas.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use joiner_cluster::{ApiError, Kube, Object, Resource, Target, Tenure};
use joiner_planner::limits;
use joiner_planner::model::Claim;
use tokio::time::timeout;
use tracing::info;

use crate::Stock;

/// After this the watch is taken to have stalled, and the claims are listed.
const WATCH_LAG: Duration = Duration::from_secs(3);

/// Whether claims that have their tickets may be launched.
pub(super) async fn have_room(tenure: &Tenure, stock: &Stock, claims: &[Arc<Claim>]) -> Result<bool, ApiError> {
    let kube = tenure.kube();
    if limits::caps_of(&kube.snapshot(), tenure.pool()).is_empty() {
        return Ok(true);
    }
    catch_up(kube, claims).await?;
    let (cluster, launch) = (kube.snapshot(), claims.iter().map(|claim| &**claim).collect::<Vec<_>>());
    if let Some(breach) = limits::breach_by(&cluster, &stock.catalog(), &launch) {
        info!(pool = %tenure.pool(), nodeclaims = claims.len(), reason = %breach, "giving way to another launch");
        return Ok(false);
    }
    tenure.check().map(|()| true)
}

/// Brings into the snapshot every write to a claim that came before these tickets, and the pools of those claims.
async fn catch_up(kube: &Kube, claims: &[Arc<Claim>]) -> Result<(), ApiError> {
    let cluster = kube.snapshot();
    let written = claims.iter().filter_map(|claim| cluster.claims().get(&claim.name)).map(|claim| claim.target());
    if let Some(last) = written.max_by_key(|target| target.version)
        && timeout(WATCH_LAG, kube.watch_passed(&last)).await.is_err()
    {
        kube.refresh_claims(None).await?;
    }
    let cluster = kube.snapshot();
    let named = cluster.claims().values().filter(|claim| !claim.is_deleting()).map(|claim| &claim.pool);
    let unknown: BTreeSet<_> = named.filter(|pool| !pool.is_empty() && !cluster.pools.contains_key(*pool)).collect();
    for pool in unknown {
        match kube.refresh(Target::named(Resource::Pools, pool)).await {
            Ok(_) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
