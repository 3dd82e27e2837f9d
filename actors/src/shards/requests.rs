//! The election's requests and its watch. Those about Leases have a client of their own, and wait behind no write.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use actix::Recipient;
use futures::channel::mpsc;
use http::Method;
use joiner_cluster::watch::{Mirror, follow};
use joiner_cluster::{Api, ApiError, Kube, Resource, Target, Tenure};
use joiner_shard::lease::{self, Leases};
use joiner_shard::{Lease, Observation, PERMIT_LASTS, Reply, Request, Standing, Subject, Verb};
use serde_json::json;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::messages::AnyWaiting;
use crate::{Settings, Stock};

/// If the actors hang, this replica must still be able to resign, which waits for every request about a pool.
const ROUTER_ANSWERS: Duration = Duration::from_secs(1);

pub(crate) struct Requests {
    pub(super) kube: Kube,
    api: Api,
    pub(super) leases: Leases,
    /// The replica's name. `None` without an election.
    pub(super) candidate: Option<SmolStr>,
    pub(super) stock: Stock,
    router: Recipient<AnyWaiting>,
    /// The edition of the replica's facts that was last sent.
    published: Cell<u64>,
}

impl Requests {
    pub fn new(kube: Kube, api: Api, settings: &Settings, stock: Stock, router: Recipient<AnyWaiting>) -> Self {
        let leases = Leases { namespace: settings.namespace.clone(), duties: settings.duties_lease.clone() };
        let candidate = settings.leader_election.then(|| settings.replica_name.as_str().into());
        Self { kube, api, leases, candidate, stock, router, published: Cell::new(0) }
    }

    pub(super) async fn watch(
        self: Rc<Self>,
        standing: watch::Receiver<Standing>,
        events: mpsc::UnboundedSender<Observation>,
    ) {
        let feed = LeaseFeed { leases: self.leases.clone(), standing, events };
        follow(&self.api, self.kube.dice(), lease::collection(Some(&self.leases.namespace)), feed).await;
    }

    /// Whether the replica has learnt a fact that its member Lease does not say yet.
    pub(super) fn has_news(&self) -> bool {
        self.stock.read(|stock| stock.facts.edition) != self.published.get()
    }

    fn publish(&self) -> Option<String> {
        self.stock.read(|stock| {
            self.published.set(stock.facts.edition);
            stock.facts.publish()
        })
    }

    /// Answers with when the request was sent, too. `tenure` is the one to wind down.
    pub(super) async fn perform(
        &self,
        request: &Request,
        tenure: Option<Tenure>,
    ) -> Result<(Reply, Instant), ApiError> {
        let (Self { kube, api, leases, .. }, subject, facts) = (self, &request.subject, || self.publish());
        let collection = lease::collection(Some(&leases.namespace));
        let path = format!("{collection}/{}", leases.name(subject));
        let (method, path, body) = match &request.verb {
            Verb::Get => (Method::GET, path, None),
            Verb::Grant { old, to } => {
                let body = Some(leases.grant(subject, old.as_ref(), to, facts, kube.now()));
                if old.is_some() { (Method::PUT, path, body) } else { (Method::POST, collection, body) }
            }
            Verb::Touch if api.is_held(&Method::PATCH, &path) => {
                return Err(ApiError::Refused { code: 429, message: "the API server has asked to wait".into() });
            }
            Verb::Touch => (Method::PATCH, path, Some(lease::touch(facts(), kube.now()))),
            Verb::Delete(version) => {
                (Method::DELETE, path, Some(json!({ "preconditions": { "resourceVersion": version.to_string() } })))
            }
            _ => return self.besides_leases(request, tenure).await.map(|()| (Reply::Done, Instant::now())),
        };
        api.wait_out_hold(&method, &path).await;
        let sent = Instant::now();
        // A renewal that took longer than the permit lasts would give none.
        let text = api.send(method, &path, body.as_ref(), PERMIT_LASTS).await?;
        if matches!(request.verb, Verb::Delete(_)) {
            return Ok((Reply::Done, sent));
        }
        let lease = leases.read(&text).ok_or_else(|| ApiError::unknown("a Lease lacks its joiner.sh annotation"))?;
        Ok((Reply::Lease(lease), sent))
    }

    async fn besides_leases(&self, request: &Request, tenure: Option<Tenure>) -> Result<(), ApiError> {
        let kube = &self.kube;
        match (&request.verb, &request.subject, tenure) {
            (Verb::Wait(time), ..) => sleep(*time).await,
            (Verb::WindDown, _, Some(tenure)) => tenure.wind_down().await,
            (Verb::RefreshPool, Subject::Pool(pool), _) => {
                let any_waiting = self.router.send(AnyWaiting(pool.clone())).timeout(ROUTER_ANSWERS).await;
                // Its plans may have made claims in any pool.
                if any_waiting.map_err(|_| ApiError::unknown("the actors are too busy to take on a pool"))? {
                    kube.refresh_claims(None).await?;
                }
                kube.refresh_pool(pool).await?;
            }
            (Verb::ConfirmUnused, Subject::Pool(pool), _) => confirm_unused(kube, pool).await?,
            _ => unreachable!("the election does not ask for {request:?}"),
        }
        Ok(())
    }
}

async fn confirm_unused(kube: &Kube, pool: &str) -> Result<(), ApiError> {
    if !pool.is_empty() {
        match kube.refresh(Target::named(Resource::Pools, pool)).await {
            Ok(_) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    kube.refresh_claims(Some(pool)).await?;
    let cluster = kube.snapshot();
    let is_in_use = cluster.pools.contains_key(pool) || cluster.claims_in(pool).next().is_some();
    if is_in_use { Err(ApiError::Conflict("the pool is still in use".into())) } else { Ok(()) }
}

struct LeaseFeed {
    leases: Leases,
    standing: watch::Receiver<Standing>,
    events: mpsc::UnboundedSender<Observation>,
}

impl Mirror for LeaseFeed {
    type Item = Lease;
    /// Two renewals have been missed.
    const SUSPECT_AFTER: Duration = Duration::from_secs(5);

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
