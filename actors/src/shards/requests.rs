//! The election's requests and its watch, on a client of their own, so that they wait behind no other write.

use std::time::Duration;

use futures::channel::mpsc;
use http::Method;
use joiner_shard::lease::{self, Leases};
use joiner_shard::{Lease, Observation, PERMIT_LASTS, Reply, Request, Standing, Subject, Verb};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::api::Api;
use crate::cluster::{self, Mirror};
use crate::{ApiError, Replica, Resource, Target, Tenure};

/// Answers with when the request was sent, too. `tenure` is the one to wind down.
pub(super) async fn perform(
    replica: &Replica,
    leases: &Leases,
    request: &Request,
    tenure: Option<Tenure>,
) -> Result<(Reply, Instant), ApiError> {
    let (api, subject, facts) = (&replica.0.lease_api, &request.subject, || replica.0.stock.publish());
    let collection = lease::collection(Some(&leases.namespace));
    let path = format!("{collection}/{}", leases.name(subject));
    let (method, path, body) = match &request.verb {
        Verb::Get => (Method::GET, path, None),
        Verb::Grant { old, to } => {
            let body = Some(leases.grant(subject, old.as_ref(), to, facts, replica.now()));
            if old.is_some() { (Method::PUT, path, body) } else { (Method::POST, collection, body) }
        }
        Verb::Touch if api.holds.end(&Method::PATCH, &path).is_some() => {
            return Err(ApiError::Refused { code: 429, message: "the API server has asked to wait".into() });
        }
        Verb::Touch => (Method::PATCH, path, Some(lease::touch(facts(), replica.now()))),
        Verb::Delete(version) => {
            (Method::DELETE, path, Some(json!({ "preconditions": { "resourceVersion": version.to_string() } })))
        }
        _ => return besides_leases(replica, request, tenure).await.map(|()| (Reply::Done, Instant::now())),
    };
    api.holds.wait(&method, &path).await;
    let sent = Instant::now();
    // A renewal that took longer than the permit lasts would give none.
    let text = api.send(method, &path, body.as_ref(), PERMIT_LASTS).await?;
    if matches!(request.verb, Verb::Delete(_)) {
        return Ok((Reply::Done, sent));
    }
    let lease = leases.read(&text).ok_or_else(|| ApiError::unknown("a Lease lacks its joiner.sh annotation"))?;
    Ok((Reply::Lease(lease), sent))
}

async fn besides_leases(replica: &Replica, request: &Request, tenure: Option<Tenure>) -> Result<(), ApiError> {
    match (&request.verb, &request.subject, tenure) {
        (Verb::Wait(time), ..) => sleep(*time).await,
        (Verb::WindDown, _, Some(tenure)) => tenure.wind_down().await,
        (Verb::RefreshPool, Subject::Pool(pool), _) => {
            // Its plans may have made claims in any pool.
            if !replica.waiting(pool).is_empty() {
                replica.refresh_claims(None).await?;
            }
            cluster::refresh_pool(replica, pool).await?;
        }
        (Verb::ConfirmUnused, Subject::Pool(pool), _) => confirm_unused(replica, pool).await?,
        _ => unreachable!("the election does not ask for {request:?}"),
    }
    Ok(())
}

async fn confirm_unused(replica: &Replica, pool: &str) -> Result<(), ApiError> {
    if !pool.is_empty() {
        match replica.refresh(Target::named(Resource::Pools, pool)).await {
            Ok(_) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    replica.refresh_claims(Some(pool)).await?;
    let cluster = replica.snapshot();
    let is_in_use = cluster.pools.contains_key(pool) || cluster.claims_in(pool).next().is_some();
    if is_in_use { Err(ApiError::Conflict("the pool is still in use".into())) } else { Ok(()) }
}

pub(super) struct LeaseFeed {
    pub leases: Leases,
    pub standing: watch::Receiver<Standing>,
    pub events: mpsc::UnboundedSender<Observation>,
}

impl Mirror for LeaseFeed {
    type Item = Lease;
    /// Two renewals have been missed.
    const SUSPECT_AFTER: Duration = Duration::from_secs(5);

    fn api(replica: &Replica) -> &Api {
        &replica.0.lease_api
    }

    fn is_behind(&self) -> bool {
        self.standing.borrow().is_watch_behind(Instant::now().into())
    }

    fn read(&self, object: &str) -> Option<Lease> {
        self.leases.read(object)
    }

    fn replace(&self, leases: Vec<Lease>, version: u64, asked: Instant) {
        _ = self.events.unbounded_send(Observation::Listed { leases, version, asked: asked.into() });
    }

    fn apply(&self, lease: Lease, deleted: bool) {
        _ = self.events.unbounded_send(Observation::Watched { lease, deleted });
    }
}
