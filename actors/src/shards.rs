//! The Shards actor: steps the election, makes its requests, and starts and stops tenures as Leases come and go.

mod requests;

use std::collections::BTreeMap;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
use futures::channel::{mpsc, oneshot};
use joiner_shard::lease::{self, Leases};
use joiner_shard::{Action, Election, Health, Observation, Reply, Request, Standing, Subject, Verb, assignment};
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::{debug, error, info};

use self::requests::LeaseFeed;
use crate::ownership::{Ask, Source};
use crate::start::{Place, Role};
use crate::{ApiError, Changes, Epoch, Kind, Replica, Tenure, cluster};

const WEIGH_EVERY: Duration = Duration::from_secs(10);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
/// Lets the replies of a batch of requests share one tick.
const GATHER: Duration = Duration::from_millis(5);

pub(crate) fn start(replica: &Replica, life: &Tenure, workplace: Place, source: Source) {
    let settings = replica.settings();
    let leases = Leases { namespace: settings.namespace.clone(), duties: settings.duties_lease.clone() };
    let (events, watched) = mpsc::unbounded();
    if settings.leader_election {
        let feed = LeaseFeed { leases: leases.clone(), standing: source.standing.subscribe(), events };
        life.spawn(cluster::follow(replica.clone(), lease::collection(Some(&leases.namespace)), feed));
    }
    let name = settings.leader_election.then(|| settings.replica_name.as_str().into());
    life.start(Shards {
        replica: replica.clone(),
        workplace,
        leases,
        election: Election::new(name, replica.random(), Instant::now().into()),
        standing: source.standing,
        inputs: Some((source.asks, watched)),
        tenures: BTreeMap::new(),
        leaver: None,
        tick_queued: false,
        complained: None,
    });
}

struct Shards {
    replica: Replica,
    workplace: Place,
    leases: Leases,
    election: Election,
    standing: watch::Sender<Standing>,
    /// Until the actor has started.
    inputs: Option<(mpsc::UnboundedReceiver<Ask>, mpsc::UnboundedReceiver<Observation>)>,
    tenures: BTreeMap<Subject, Tenure>,
    leaver: Option<oneshot::Sender<()>>,
    tick_queued: bool,
    complained: Option<Instant>,
}

impl Actor for Shards {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if let Some((asks, watched)) = self.inputs.take() {
            ctx.add_stream(asks);
            ctx.add_stream(watched);
        }
        let kinds = [Kind::Pools, Kind::Claims, Kind::Sync, Kind::Catalog, Kind::Shortages];
        ctx.add_stream(self.replica.subscribe(kinds.map(Kind::any)));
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
        let cluster = self.replica.snapshot();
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

    /// Without an election there is no watch, and the actor goes on.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl StreamHandler<Ask> for Shards {
    fn handle(&mut self, ask: Ask, ctx: &mut Context<Self>) {
        match ask {
            Ask::FreshEpoch(_, reply) if !self.replica.settings().leader_election => drop(reply.send(None)),
            Ask::FreshEpoch(pool, reply) => self.perform(self.election.look_up(&pool), Some(reply), ctx),
            Ask::Leave(reply) => {
                self.leaver = Some(reply);
                self.observe(Observation::Leave, ctx);
            }
        }
    }
}

impl Shards {
    fn weigh(&mut self, ctx: &mut Context<Self>) {
        let cluster = self.replica.snapshot();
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
        let replica = &self.replica;
        let (ready, synced, has_news) = (replica.is_ready(), replica.is_synced(), replica.0.stock.has_news());
        self.step(Observation::Tick(Health { ready, synced, hung: replica.hung(), has_news }), ctx);
    }

    fn step(&mut self, observation: Observation, ctx: &mut Context<Self>) {
        let actions = self.election.step(observation, Instant::now().into());
        self.standing.send_replace(self.election.standing().clone());
        for action in actions {
            match action {
                Action::Request(request) => self.perform(request, None, ctx),
                Action::Begin(subject, epoch) => self.begin(subject, epoch),
                Action::End(subject) => self.close(&subject, "lost").iter().for_each(Tenure::end),
                Action::Heard { from, facts } => self.replica.0.stock.hear(&from.0, facts.as_deref()),
                Action::Members(count) => self.replica.cloud().share_limits(count as u32),
                Action::Joined(identity) => info!(%identity, "joined the replicas"),
                Action::Revoked(identity) => info!(%identity, "revoked a silent replica"),
                Action::Resigned(identity) => {
                    info!(%identity, "left the replicas");
                    self.tick_soon(ctx);
                }
                Action::Lapsed(identity) => {
                    error!(%identity, "lost the member lease, stopping all work until it is regained");
                    metrics::counter!("joiner_membership_lapses_total").increment(1);
                    self.replica.0.store.distrust();
                    self.tick_soon(ctx);
                }
                Action::Hung(thread) => {
                    error!(thread, "a thread hangs, giving up the pools");
                    self.replica.0.store.distrust();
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
        let (replica, leases) = (self.replica.clone(), self.leases.clone());
        let attempt = async move { (requests::perform(&replica, &leases, &request, tenure).await, request) };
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
        let (lease, verb) = (self.leases.name(&request.subject), &request.verb);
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
        let (role, pool) = match &subject {
            Subject::Member(_) => (Role::Member, SmolStr::default()),
            Subject::Duties => (Role::Duties, SmolStr::default()),
            Subject::Pool(pool) => (Role::Pool, pool.clone()),
        };
        announce(&subject, epoch, "acquired");
        let tenure = Tenure::new(&self.replica, pool, epoch);
        self.tenures.insert(subject, tenure.clone());
        self.workplace.run(move || role.start_actors(&tenure));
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
