//! Plans the waiting pods that are routed to one pool, and creates the claims that they need.
//!
//! A plan starts only when every claim of the one before is in the snapshot or is known not to exist. The claims say
//! which pods they are for, so nothing else has to be remembered for no pod to be planned twice.

mod buffers;
mod commitments;
mod report;
mod scaler;

use std::collections::BTreeSet;
use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use joiner_cluster::{Changes, Kind, Tenure};
use joiner_planner::backoff::Backoff;
use joiner_planner::relocate::claim_for;
use joiner_planner::schedule::Launch;
use joiner_telemetry::reconciled;
use smol_str::SmolStr;
use tokio::time::Instant;

pub(crate) use self::buffers::report_buffers;
pub(crate) use self::commitments::report_bad_commitments;
pub(crate) use self::report::Reporter;
pub(crate) use self::scaler::Scaler;
use crate::messages::{Enrol, Waiting};
use crate::passes::{Alarm, Passes, Window, rest, until};
use crate::planning::{Guarded, Planner};
use crate::{Settings, writes};

/// Lets the nodes that one event takes away be planned for together.
const AT_ONCE: Duration = Duration::from_millis(100);
const SOON: Duration = Duration::from_secs(1);
/// Lets a rollout take its part of a buffer before that is filled again.
const REFILL: Duration = Duration::from_secs(2);
const WHILE_WAITING: Duration = Duration::from_secs(10);
const AT_REST: Duration = Duration::from_mins(5);

pub(crate) struct Provisioner {
    tenure: Tenure,
    planner: Planner,
    router: Recipient<Enrol>,
    reporter: Reporter,
    batch: Window,
    /// Open while the scheduler binds the pods that have waited. Those that it strands are then planned together.
    binding: Window,
    /// Pods of a deleting node wait for no batch: it may have two minutes to live.
    urgent: bool,
    /// The uids of the pods.
    waiting: BTreeSet<SmolStr>,
    last: LastPlan,
    /// Plans in a row that lost a claim before it launched.
    setbacks: u32,
    /// Changes in the rest of the cluster, which are heard only while pods wait.
    surroundings: Option<SpawnHandle>,
    /// Pods being bound, which is heard only while a buffer's room could be taken by them.
    arrivals: Option<SpawnHandle>,
    alarm: Alarm,
}

#[derive(Default)]
struct LastPlan {
    /// The claims that the plan counts on.
    hosts: BTreeSet<SmolStr>,
    /// Those of them that had not launched.
    unlaunched: BTreeSet<SmolStr>,
    /// Until the first pause ends that holds some of its pods back.
    resumes_in: Option<Duration>,
}

impl Provisioner {
    pub fn new(
        tenure: &Tenure,
        planner: Planner,
        router: Recipient<Enrol>,
        reporter: Reporter,
        settings: &Settings,
    ) -> Self {
        Self {
            tenure: tenure.clone(),
            planner,
            router,
            reporter,
            batch: Window::new(settings.batch_idle, settings.batch_max),
            binding: Window::new(SOON, settings.batch_max),
            urgent: false,
            waiting: BTreeSet::new(),
            last: LastPlan::default(),
            setbacks: 0,
            surroundings: None,
            arrivals: None,
            alarm: Alarm::default(),
        }
    }

    /// Grows while claims keep being refused, whether by the API server, a limit or the cloud.
    fn pause(&self) -> Duration {
        Backoff::new(AT_ONCE, WHILE_WAITING).doubled(self.setbacks)
    }

    fn has_lost<'a>(&self, claims: impl IntoIterator<Item = &'a SmolStr>) -> bool {
        let cluster = self.tenure.kube().snapshot();
        claims.into_iter().any(|name| cluster.claims().get(name).is_none_or(|claim| claim.is_deleting()))
    }
}

impl Handler<Waiting> for Provisioner {
    type Result = ();

    fn handle(&mut self, Waiting(pods): Waiting, ctx: &mut Context<Self>) {
        self.reporter.queued(&pods);
        let known = std::mem::replace(&mut self.waiting, pods.iter().map(|pod| pod.uid.clone()).collect());
        let mut newcomers = pods.iter().filter(|pod| !known.contains(&pod.uid));
        let wait = if newcomers.clone().any(|pod| pod.node.is_some()) {
            self.urgent = true;
            AT_ONCE
        } else if newcomers.next().is_some() {
            self.batch.extend()
        } else {
            // The scheduler may have given away the room that the others were to have.
            self.pause().max(self.binding.extend())
        };
        self.wake(wait, ctx);

        if !pods.is_empty() && self.surroundings.is_none() {
            let topics = [Kind::Claims, Kind::Catalog, Kind::Shortages, Kind::Pools].map(Kind::any);
            self.surroundings = Some(ctx.add_stream(self.tenure.kube().subscribe(topics)));
        } else if let Some(stream) = self.surroundings.take_if(|_| pods.is_empty()) {
            ctx.cancel_future(stream);
        }
        let keeps_room = pods.last().is_some_and(|pod| pod.is_virtual());
        if keeps_room && self.arrivals.is_none() {
            let topics = [Kind::Pods, Kind::Nodes, Kind::Buffers].map(Kind::any);
            self.arrivals = Some(ctx.add_stream(self.tenure.kube().subscribe(topics)));
        } else if let Some(stream) = self.arrivals.take_if(|_| !keeps_room) {
            ctx.cancel_future(stream);
        }
    }
}

impl Actor for Provisioner {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.router.do_send(Enrol { pool: self.tenure.pool().clone(), provisioner: ctx.address().recipient() });
    }
}

impl StreamHandler<Changes> for Provisioner {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let hosts: Vec<_> = self.last.hosts.intersection(&changes.claims).collect();
        let own_pool = changes.keys(Kind::Pools).any(|pool| pool == self.tenure.pool());
        if self.has_lost(hosts.iter().copied()) {
            self.wake(self.pause(), ctx);
        } else if !hosts.is_empty() || own_pool || changes.has(Kind::Catalog) || changes.has(Kind::Shortages) {
            self.wake(self.pause().max(SOON), ctx);
        } else if [Kind::Pods, Kind::Nodes, Kind::Buffers].into_iter().any(|kind| changes.has(kind)) {
            self.wake(self.pause().max(REFILL), ctx);
        }
    }
}

impl Passes for Provisioner {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let is_urgent = std::mem::take(&mut self.urgent);
        if let Some(left) = self.batch.remaining().filter(|_| !is_urgent) {
            return rest(left);
        }
        let has_news = is_urgent || self.batch.is_used() || self.has_lost(&self.last.hosts);
        if let Some(left) = self.binding.remaining().filter(|_| !has_news && !self.waiting.is_empty()) {
            return rest(left);
        }
        self.batch.close();
        self.binding.close();
        if self.waiting.is_empty() {
            (self.last, self.setbacks) = Default::default();
            self.reporter.unplaced(&[]);
            return rest(AT_REST);
        }
        if !self.tenure.kube().is_synced() {
            return rest(SOON);
        }
        if self.has_lost(&self.last.unlaunched) {
            self.setbacks = self.setbacks.saturating_add(1);
        } else if self.last.unlaunched.is_empty() {
            self.setbacks = 0;
        }
        let provisioning = provision(self.tenure.clone(), self.planner.clone(), self.reporter.clone());
        Box::pin(provisioning.into_actor(self).map(|planned, this, _| {
            this.last = planned;
            if this.has_lost(&this.last.hosts) {
                this.pause()
            } else {
                WHILE_WAITING.min(this.last.resumes_in.unwrap_or(Duration::MAX)).max(SOON)
            }
        }))
    }
}

async fn provision(tenure: Tenure, planner: Planner, reporter: Reporter) -> LastPlan {
    let (kube, began) = (tenure.kube(), Instant::now());
    let Guarded { answer: plan, is_whole } = planner.decide(planner.plan(tenure.pool())).await;
    reporter.planned(&plan, began.elapsed());

    let cluster = kube.snapshot();
    let hosts = plan.placements.iter().filter_map(|placement| cluster.claims().get(&placement.host));
    let mut planned = LastPlan {
        hosts: hosts.clone().map(|claim| claim.name.clone()).collect(),
        unlaunched: hosts.filter(|claim| !claim.is_launched()).map(|claim| claim.name.clone()).collect(),
        resumes_in: plan.resumes().map(|time| until(time, kube.now())),
    };
    let succeeded = std::cell::Cell::new(is_whole);
    let launch = async |launch: &Launch| {
        let name = writes::claim_name(kube, &launch.pool.name);
        if writes::create(&tenure, claim_for(&cluster, launch, &name, kube.now()), "provisioned").await {
            report::launching(kube, launch, &name);
        } else {
            succeeded.set(false);
        }
        name
    };
    for name in join_all(plan.launches.iter().map(launch)).await {
        planned.hosts.insert(name.clone());
        planned.unlaunched.insert(name);
    }
    reconciled("provisioner", began, succeeded.get());
    planned
}
