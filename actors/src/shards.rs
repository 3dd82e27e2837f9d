//! The Shards actor: steps the election, makes its requests, and starts and stops tenures as Leases come and go.

mod requests;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorFutureExt, AsyncContext, Context, Handler, Recipient, ResponseFuture, StreamHandler, WrapFuture,
};
use futures::channel::{mpsc, oneshot};
use joiner_cloud::Cloud;
use joiner_cluster::{ApiError, Changes, Kind, Kube, Tenure};
use joiner_shard::{Action, Election, Epoch, Health, Observation, Reply, Request, Standing, Subject, Verb, assignment};
use joiner_telemetry::Vitals;
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{debug, error, info};

pub(crate) use self::requests::Requests;
use crate::Ownership;
use crate::messages::{Heard, Leave, ReadEpoch, Won};
use crate::monitor::is_ready;

const WEIGH_EVERY: Duration = Duration::from_secs(10);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
/// Lets the replies of a batch of requests share one tick.
const GATHER: Duration = Duration::from_millis(5);

pub(crate) struct Shards {
    kube: Kube,
    requests: Rc<Requests>,
    cloud: Arc<dyn Cloud>,
    vitals: Vitals,
    /// The fence of each tenure.
    ownership: Ownership,
    standing: watch::Sender<Standing>,
    supervisor: Recipient<Won>,
    catalog: Recipient<Heard>,
    election: Election,
    tenures: BTreeMap<Subject, Tenure>,
    leaver: Option<oneshot::Sender<()>>,
    tick_queued: bool,
    complained: Option<Instant>,
}

impl Actor for Shards {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if self.requests.candidate.is_some() {
            let (events, watched) = mpsc::unbounded();
            ctx.add_stream(watched);
            ctx.spawn(self.requests.clone().watch(self.standing.subscribe(), events).into_actor(self));
        }
        let kinds = [Kind::Pools, Kind::Claims, Kind::Sync, Kind::Catalog, Kind::Shortages];
        ctx.add_stream(self.kube.subscribe(kinds.map(Kind::any)));
        ctx.run_interval(joiner_shard::TICK_EVERY, Self::tick);
        ctx.run_interval(WEIGH_EVERY, Self::weigh);
    }
}

impl Drop for Shards {
    fn drop(&mut self) {
        self.tenures.values().for_each(Tenure::end);
    }
}

impl StreamHandler<Changes> for Shards {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.kube.snapshot();
        let came_or_went = |pool: &SmolStr| cluster.pools.contains_key(pool) != self.election.knows(pool);
        let mut claims = changes.claims.iter().filter_map(|name| cluster.claims().get(name));
        let pools_differ = changes.has(Kind::Sync)
            || changes.keys(Kind::Pools).any(came_or_went)
            || claims.any(|claim| !self.election.knows(&claim.pool));
        if pools_differ {
            self.weigh(ctx);
        }
        if pools_differ || changes.has(Kind::Catalog) || changes.has(Kind::Shortages) {
            self.tick_soon(ctx);
        }
    }
}

impl StreamHandler<Observation> for Shards {
    fn handle(&mut self, observation: Observation, ctx: &mut Context<Self>) {
        self.observe(observation, ctx);
    }
}

impl Handler<ReadEpoch> for Shards {
    type Result = ResponseFuture<Result<Option<Epoch>, oneshot::Canceled>>;

    fn handle(&mut self, ReadEpoch(pool): ReadEpoch, ctx: &mut Context<Self>) -> Self::Result {
        let (asker, answer) = oneshot::channel();
        match self.requests.candidate {
            Some(_) => self.perform(self.election.look_up(&pool), Some(asker), ctx),
            None => drop(asker.send(None)),
        }
        Box::pin(answer)
    }
}

impl Handler<Leave> for Shards {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: Leave, ctx: &mut Context<Self>) -> Self::Result {
        let (leaver, left) = oneshot::channel();
        self.leaver = Some(leaver);
        self.observe(Observation::Leave, ctx);
        Box::pin(async { left.await.unwrap_or_default() })
    }
}

impl Shards {
    pub fn new(
        requests: Requests,
        cloud: Arc<dyn Cloud>,
        vitals: Vitals,
        ownership: Ownership,
        standing: watch::Sender<Standing>,
        supervisor: Recipient<Won>,
        catalog: Recipient<Heard>,
    ) -> Self {
        Self {
            kube: requests.kube.clone(),
            election: Election::new(requests.candidate.clone(), requests.kube.dice().roll(), Instant::now().into()),
            requests: Rc::new(requests),
            cloud,
            vitals,
            ownership,
            standing,
            supervisor,
            catalog,
            tenures: BTreeMap::new(),
            leaver: None,
            tick_queued: false,
            complained: None,
        }
    }

    fn weigh(&mut self, ctx: &mut Context<Self>) {
        let cluster = self.kube.snapshot();
        let pods = |claim| cluster.node_of(claim).map_or(0, |node| cluster.pods_on(&node.name).len());
        let claims = cluster.claims().values().map(|claim| (&claim.pool, pods(claim)));
        self.step(Observation::Pools(assignment::loads(cluster.pools.keys(), claims)), ctx);
    }

    fn observe(&mut self, observation: Observation, ctx: &mut Context<Self>) {
        self.step(observation, ctx);
        self.tick_soon(ctx);
    }

    fn tick_soon(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.tick_queued, true) {
            ctx.run_later(GATHER, |this, ctx| {
                this.tick_queued = false;
                this.tick(ctx);
            });
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        let ready = is_ready(&self.kube, &self.requests.stock, &self.vitals);
        let (synced, has_news) = (self.kube.is_synced(), self.requests.has_news());
        self.step(Observation::Tick(Health { ready, synced, hung: self.vitals.hung(), has_news }), ctx);
    }

    fn step(&mut self, observation: Observation, ctx: &mut Context<Self>) {
        let actions = self.election.step(observation, Instant::now().into());
        self.standing.send_replace(self.election.standing().clone());
        for action in actions {
            match action {
                Action::Request(request) => self.perform(request, None, ctx),
                Action::Begin(subject, epoch) => self.begin(subject, epoch),
                Action::End(subject) => self.close(&subject, "lost").iter().for_each(Tenure::end),
                Action::Heard { from, facts } => self.catalog.do_send(Heard { origin: from.0, facts }),
                Action::Members(count) => self.cloud.share_limits(count as u32),
                Action::Joined(identity) => info!(%identity, "joined the replicas"),
                Action::Revoked(identity) => info!(%identity, "revoked a silent replica"),
                Action::Resigned(identity) => {
                    info!(%identity, "left the replicas");
                    self.tick_soon(ctx);
                }
                Action::Lapsed(identity) => {
                    error!(%identity, "lost the member lease, stopping all work until it is regained");
                    metrics::counter!("joiner_membership_lapses_total").increment(1);
                    self.kube.distrust();
                    self.tick_soon(ctx);
                }
                Action::Hung(thread) => {
                    error!(thread, "a thread hangs, giving up the pools");
                    self.kube.distrust();
                }
                Action::Stop => drop(self.leaver.take().map(|leaver| leaver.send(()))),
            }
        }
    }

    /// `asker` is another actor that waits for the Lease's epoch.
    fn perform(
        &mut self,
        request: Box<Request>,
        asker: Option<oneshot::Sender<Option<Epoch>>>,
        ctx: &mut Context<Self>,
    ) {
        let tenure = matches!(request.verb, Verb::WindDown).then(|| self.close(&request.subject, "released")).flatten();
        let requests = self.requests.clone();
        let attempt = async move { (requests.perform(&request, tenure).await, request) };
        ctx.spawn(attempt.into_actor(self).map(move |(outcome, request), this, ctx| {
            let failed = |error| (this.failed(&request, &error, asker.is_some()), Instant::now());
            let (reply, sent) = outcome.unwrap_or_else(failed);
            match (asker, &reply) {
                (Some(asker), Reply::Lease(lease)) => drop(asker.send(Some(lease.epoch))),
                (Some(asker), Reply::NotFound) => drop(asker.send(None)),
                _ => {}
            }
            this.observe(Observation::Answered { request, sent: sent.into(), reply }, ctx);
        }));
    }

    fn failed(&mut self, request: &Request, error: &ApiError, for_another: bool) -> Reply {
        let (lease, verb) = (self.requests.leases.name(&request.subject), &request.verb);
        let reply = match error {
            ApiError::NotFound if matches!(verb, Verb::Get | Verb::Delete(_)) => return Reply::NotFound,
            ApiError::NotFound => Reply::NotFound,
            ApiError::Conflict(_) => Reply::Conflict,
            _ => Reply::Failed,
        };
        let is_routine = for_another || matches!(reply, Reply::Conflict) || matches!(verb, Verb::Touch);
        if is_routine || self.complained.is_some_and(|at| at.elapsed() < COMPLAIN_EVERY) {
            debug!(%error, lease, "failed updating a lease");
        } else {
            self.complained = Some(Instant::now());
            error!(%error, lease, "failed updating a lease");
        }
        reply
    }

    fn begin(&mut self, subject: Subject, epoch: Epoch) {
        let pool = if let Subject::Pool(pool) = &subject { pool.clone() } else { SmolStr::default() };
        let (ownership, own) = (self.ownership.clone(), subject.clone());
        announce(&subject, epoch, "acquired");
        let tenure = Tenure::new(&self.kube, pool, epoch, move || ownership.holds(&own));
        self.tenures.insert(subject.clone(), tenure.clone());
        self.supervisor.do_send(Won(subject, tenure));
    }

    /// The tenure makes no new write from here on. The caller ends it.
    fn close(&mut self, subject: &Subject, how: &'static str) -> Option<Tenure> {
        let tenure = self.tenures.remove(subject)?;
        tenure.close();
        announce(subject, tenure.epoch(), how);
        Some(tenure)
    }
}

fn announce(subject: &Subject, epoch: Epoch, change: &'static str) {
    match subject {
        Subject::Member(_) => {}
        Subject::Duties => info!("{change} the duties"),
        Subject::Pool(pool) => {
            info!(%pool, epoch, "{change} nodepool");
            metrics::counter!("joiner_nodepool_handovers_total", "change" => change).increment(1);
        }
    }
}
