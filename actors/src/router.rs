//! The Router actor: routes waiting pods once for the whole replica, so that a new pod wakes one Provisioner, not all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use joiner_cluster::{Changes, Kind, Kube};
use joiner_planner::model::{ClassId, Pod};
use joiner_planner::schedule;
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::Stock;
use crate::messages::{AnyWaiting, Enrol, Waiting};
use crate::passes::{Alarm, Passes, rest};
use crate::planning::Planner;

/// Lets the changes of a burst gather.
const PAUSE: Duration = Duration::from_millis(50);
/// Each pass visits every unbound pod, so a backlog lengthens the pause, but never past half of a batch's idle time.
const PAUSE_PER_POD: Duration = Duration::from_micros(200);
/// Pools that are edited without a break do not keep pods waiting for the next catalog longer than this.
const HELD_AT_MOST: Duration = Duration::from_secs(3);
/// Time and budgets decide which pods of a draining node need room, and neither is announced.
const DRAINS_REVIEWED: Duration = Duration::from_secs(5);
const ROUTING: [Kind; 6] =
    [Kind::Unbound, Kind::Buffers, Kind::Pools, Kind::NodeClasses, Kind::Catalog, Kind::Constraints];

/// Waiting pods, by pool. Those that no pool can plan are under the empty name.
type Queues = BTreeMap<SmolStr, Vec<Arc<Pod>>>;

pub(crate) struct Router {
    kube: Kube,
    planner: Planner,
    stock: Stock,
    longest_pause: Duration,
    queues: Queues,
    enrolled: Vec<Enrol>,
    is_outdated: bool,
    /// Since when the queues have been kept back for a catalog.
    held_since: Option<Instant>,
    not_before: Instant,
    alarm: Alarm,
}

impl Router {
    pub fn new(kube: Kube, planner: Planner, stock: Stock, batch_idle: Duration) -> Self {
        let (queues, enrolled, is_outdated, held_since, alarm) = Default::default();
        let (longest_pause, not_before) = (batch_idle / 2, Instant::now());
        Self { kube, planner, stock, longest_pause, queues, enrolled, is_outdated, held_since, not_before, alarm }
    }

    /// Answers with the longest that the next pass may wait.
    fn routed(&mut self, queues: Queues) -> Duration {
        // A pool that has just turned ready would be planned with what its class offered before, which is nothing.
        let is_building = self.stock.read(|stock| stock.is_building);
        if is_building && self.held_since.get_or_insert_with(Instant::now).elapsed() < HELD_AT_MOST {
            self.is_outdated = true;
            return HELD_AT_MOST;
        }
        self.held_since = None;
        let before = std::mem::replace(&mut self.queues, queues);
        self.enrolled.retain(|it| it.provisioner.connected());
        let is_changed = |it: &&Enrol| !demand(&before, &it.pool).eq(demand(&self.queues, &it.pool));
        self.enrolled.iter().filter(is_changed).for_each(|it| self.tell(it));
        let backlog = PAUSE_PER_POD.saturating_mul(self.kube.snapshot().unbound_count().try_into().unwrap_or(u32::MAX));
        self.not_before = Instant::now() + backlog.min(self.longest_pause).max(PAUSE);
        DRAINS_REVIEWED
    }

    fn tell(&self, Enrol { pool, provisioner }: &Enrol) {
        provisioner.do_send(Waiting(self.queues.get(pool).cloned().unwrap_or_default()));
    }
}

impl Actor for Router {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let kinds = ROUTING.into_iter().chain([Kind::Claims, Kind::Nodes, Kind::Pods]);
        ctx.add_stream(self.kube.subscribe(kinds.map(Kind::any)));
    }
}

impl Handler<Enrol> for Router {
    type Result = ();

    fn handle(&mut self, enrolment: Enrol, _: &mut Context<Self>) {
        self.tell(&enrolment);
        self.enrolled.push(enrolment);
    }
}

impl Handler<AnyWaiting> for Router {
    type Result = bool;

    fn handle(&mut self, AnyWaiting(pool): AnyWaiting, _: &mut Context<Self>) -> bool {
        self.queues.get(&pool).is_some_and(|pods| pods.iter().any(|pod| !pod.is_virtual()))
    }
}

impl StreamHandler<Changes> for Router {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.kube.snapshot();
        let node_leaves = |name| cluster.nodes().get(name).is_none_or(|node| node.deletion.is_some());
        let claim_leaves = |name| cluster.claims().get(name).is_none_or(|claim| claim.is_deleting());
        let leaving = changes.claims.iter().any(claim_leaves) || changes.keys(Kind::Nodes).any(node_leaves);
        if leaving || ROUTING.into_iter().any(|kind| changes.has(kind)) {
            self.is_outdated = true;
            self.wake(Duration::ZERO, ctx);
        }
    }
}

impl Passes for Router {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        if Instant::now() < self.not_before {
            return rest(self.not_before - Instant::now());
        }
        let drains = || self.kube.snapshot().nodes().values().any(|node| node.deletion.is_some());
        if !std::mem::take(&mut self.is_outdated) && !drains() {
            return rest(DRAINS_REVIEWED);
        }
        let (kube, planner, threads) = (self.kube.clone(), self.planner.clone(), self.planner.clone());
        let routing = async move { threads.compute(move || queues(&kube, &planner)).await };
        Box::pin(routing.into_actor(self).map(|queues, this, _| this.routed(queues)))
    }
}

fn demand<'a>(queues: &'a Queues, pool: &str) -> impl Iterator<Item = (&'a SmolStr, ClassId)> {
    queues.get(pool).into_iter().flatten().map(|pod| (&pod.uid, pod.class.id))
}

fn queues(kube: &Kube, planner: &Planner) -> Queues {
    let (mut queues, mut routes) = (Queues::new(), BTreeMap::new());
    let cluster = kube.snapshot();
    for pod in schedule::waiting_pods(&cluster, kube.now()).into_iter().chain(cluster.buffer_pods().cloned()) {
        let pool = routes.entry(pod.class.id).or_insert_with(|| planner.route(&pod.class).unwrap_or_default());
        queues.entry(pool.clone()).or_default().push(pod);
    }
    queues
}
