//! The Lifecycle actor: takes each claim of one pool from admission to the end of its instance.
//!
//! Claims proceed side by side, each with one step under way at most. What the actor remembers only saves calls: a
//! successor finds all that it needs on the claims.

mod caps;
mod evict;
pub(crate) mod fleet;
mod hints;
mod launch;
mod naming;
mod outcomes;
mod perform;
mod pool;
mod report;
mod surge;
mod track;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Recipient, StreamHandler, WrapFuture};
use joiner_api::conditions;
use joiner_cluster::{Changes, Kind, Kube, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::history::Change;
use joiner_planner::lifecycle::{self as decide, Cause, Fate, Next, Policy, Step};
use joiner_planner::model::{Claim, Node, initialization_timeout};
use joiner_telemetry::reconciled;
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::error;

use self::evict::Evictions;
pub(crate) use self::fleet::Launcher;
use self::hints::Hints;
pub(crate) use self::hints::OFF_WHEN_FORBIDDEN;
use self::launch::Launches;
use self::naming::Naming;
use self::outcomes::Deliveries;
use self::perform::perform;
use self::pool::PoolState;
use self::surge::Surges;
use self::track::Track;
use crate::messages::ReadEpoch;
use crate::planning::Planner;
use crate::writes::Failure;
use crate::{Settings, setbacks};

const TICK: Duration = Duration::from_secs(1);
/// A settled claim has no timer finer than its expiry and its repair.
const TICKS_BETWEEN_SWEEPS: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Those of the tenure's pool.
    Claims,
    /// For the duties holder, because a Node with no claim may have no pool, and so no other owner.
    Strays,
}

pub(crate) struct Lifecycle {
    kube: Kube,
    tenure: Tenure,
    launcher: Launcher,
    planner: Planner,
    shards: Recipient<ReadEpoch>,
    settings: Arc<Settings>,
    scope: Scope,
    tracks: BTreeMap<Name, Track>,
    /// Starting, rebooting or leaving, and so looked at on every tick.
    unsettled: BTreeSet<Name>,
    policy: Policy,
    ticks: u64,
    launches: Launches,
    evictions: Evictions,
    surges: Surges,
    hints: Hints,
    naming: Naming,
    deliveries: Deliveries,
    pool: PoolState,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Claim(SmolStr),
    Stray(SmolStr),
}

#[derive(Clone)]
enum Subject {
    Claim(Arc<Claim>),
    /// A Node that is being deleted and has no claim.
    Stray(Arc<Node>),
}

impl Subject {
    fn claim(&self) -> Option<&Arc<Claim>> {
        match self {
            Self::Claim(claim) => Some(claim),
            Self::Stray(_) => None,
        }
    }

    fn uid(&self) -> &str {
        match self {
            Self::Claim(claim) => claim.uid(),
            Self::Stray(node) => &node.uid,
        }
    }

    fn provider_id(&self) -> &str {
        match self {
            Self::Claim(claim) => &claim.provider_id,
            Self::Stray(node) => &node.provider_id,
        }
    }
}

impl Actor for Lifecycle {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(TICK, Self::tick);
        if self.scope == Scope::Strays {
            return;
        }
        let kinds = [Kind::Pools, Kind::NodeClasses, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Attachments];
        ctx.add_stream(self.kube.subscribe(kinds.map(|kind| kind.of(self.tenure.pool()))));
    }
}

impl StreamHandler<Changes> for Lifecycle {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        self.pool.is_stale |= changes.has(Kind::Claims) || changes.has(Kind::Nodes);
        if changes.has(Kind::Pools) || changes.has(Kind::NodeClasses) {
            self.tend_pool(ctx);
        }
        if changes.everything {
            self.sweep(ctx);
        }
        for name in changes.claims {
            self.examine(Name::Claim(name), ctx);
        }
    }
}

impl Lifecycle {
    pub fn new(
        scope: Scope,
        launcher: Launcher,
        planner: Planner,
        shards: Recipient<ReadEpoch>,
        settings: Arc<Settings>,
    ) -> Self {
        Self {
            kube: launcher.tenure.kube().clone(),
            tenure: launcher.tenure.clone(),
            launcher,
            planner,
            shards,
            settings,
            scope,
            tracks: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            policy: Policy::default(),
            ticks: 0,
            launches: Launches::default(),
            evictions: Evictions::default(),
            surges: Surges::default(),
            hints: Hints::default(),
            naming: Naming::default(),
            deliveries: Deliveries::default(),
            pool: PoolState::default(),
        }
    }

    fn tick(&mut self, ctx: &mut Context<Self>) {
        self.ticks += 1;
        if self.ticks.is_multiple_of(TICKS_BETWEEN_SWEEPS) {
            self.sweep(ctx);
        } else {
            for name in self.unsettled.clone() {
                self.examine(name, ctx);
            }
        }
        self.review_deliveries();
        if self.pool.is_stale && self.ticks.is_multiple_of(2) {
            self.tend_pool(ctx);
        }
    }

    fn sweep(&mut self, ctx: &mut Context<Self>) {
        let (cluster, pool) = (self.kube.snapshot(), self.tenure.pool().clone());
        self.policy = Policy {
            repair: self.settings.gates.legacy_repair.then(|| decide::may_repair(&cluster, &pool)),
            initialization_timeout: initialization_timeout(cluster.pools.get(&pool).map(AsRef::as_ref)).0,
            is_shrinking: cluster.claims_in(&pool).any(|claim| claim.is_deleting()),
        };
        self.pool.is_stale |= setbacks::amend(&self.kube, &pool, |all| all.forget(self.kube.now()));
        self.evictions.forget_departed(&cluster);
        self.surges.forget_departed(&cluster);
        let mut names: BTreeSet<_> = match self.scope {
            Scope::Claims => cluster.claims_in(&pool).map(|claim| Name::Claim(claim.name.clone())).collect(),
            Scope::Strays => decide::strays(&cluster).map(|node| Name::Stray(node.name.clone())).collect(),
        };
        names.extend(self.tracks.keys().cloned());
        for name in names {
            self.examine(name, ctx);
        }
    }

    fn find(&self, cluster: &Snapshot, name: &Name) -> Option<Subject> {
        match name {
            Name::Claim(name) => cluster
                .claims()
                .get(name)
                .filter(|claim| claim.pool == *self.tenure.pool())
                .cloned()
                .map(Subject::Claim),
            Name::Stray(name) => {
                cluster.nodes().get(name).filter(|node| decide::is_stray(cluster, node)).cloned().map(Subject::Stray)
            }
        }
    }

    /// Starts whatever is due for one claim. Calling it again changes nothing.
    fn examine(&mut self, name: Name, ctx: &mut Context<Self>) {
        let (cluster, now) = (self.kube.snapshot(), self.kube.now());
        let Some(subject) = self.find(&cluster, &name) else {
            self.tracks.remove(&name);
            self.unsettled.remove(&name);
            return;
        };
        let track = self.tracks.entry(name.clone()).or_insert_with(|| Track::new(subject.uid()));
        if track.uid != subject.uid() {
            *track = Track::new(subject.uid());
        }
        if track.is_launching {
            return;
        }
        if let Some(claim) = subject.claim() {
            let news = Change::shown_by(claim, now).filter(|change| track.chronicled < Some(*change));
            if news.is_some() {
                track.chronicled = news;
                report::chronicle(&self.kube, &cluster, &self.launcher.stock.catalog(), claim);
            }
            self.watch_outcome(&cluster, claim, ctx);
        }
        let track = &self.tracks[&name];
        let Next { step, mut removals, surges, holdup } = match &subject {
            Subject::Claim(claim) => decide::next(&cluster, claim, &track.facts, self.policy, now),
            Subject::Stray(node) => decide::next_for_stray(&cluster, node, track.facts.fate, now),
        };
        let is_idle = step.is_none() && !track.is_busy;
        let is_settled = |claim: &Arc<Claim>| claim.is_initialized() && !claim.is_deleting() && !claim.is_rebooting();
        if is_idle && subject.claim().is_some_and(is_settled) {
            self.unsettled.remove(&name);
        } else {
            self.unsettled.insert(name.clone());
        }
        if let Some(holdup) = holdup {
            report::holdup(&self.kube, &cluster, &subject, &holdup);
        }
        removals.extend(self.surge(&name, surges, ctx));
        self.remove_pods(&subject, removals, ctx);
        match (step, subject.claim()) {
            (Some(step), Some(claim)) if step.opens_node() && self.holds_back(claim, ctx) => {}
            (Some(step), _) => self.take(name, subject, step, ctx),
            (None, Some(claim)) if is_idle && !claim.is_launched() => self.want_launch(claim, ctx),
            (None, Some(claim)) if is_idle => self.want_name(claim, ctx),
            (None, _) => {}
        }
    }

    fn take(&mut self, name: Name, subject: Subject, step: Step, ctx: &mut Context<Self>) {
        // These rest on something being absent, which a view that has fallen behind cannot tell.
        let needs_full_view = match &step {
            Step::SetStatus(status) if conditions::is_false(&status.conditions, conditions::REGISTERED) => true,
            Step::Retire(_) | Step::Terminate | Step::Reboot { .. } | Step::ReleaseNode(_) => true,
            Step::SetStatus(_) => subject.claim().is_some_and(|claim| claim.is_initialized() && !claim.is_deleting()),
            _ => false,
        };
        if needs_full_view && !self.kube.is_synced() {
            return;
        }
        let Some(track) = self.tracks.get_mut(&name).filter(|track| track.may_take(&step)) else { return };
        if step == Step::Retire(Cause::Interrupted) && !track.has_waited_for_reader() {
            return;
        }
        track.is_busy = true;
        self.policy.is_shrinking |= matches!(step, Step::Retire(_));
        if let (Step::Retire(cause), Some(claim)) = (&step, subject.claim()) {
            self.foresee(claim, cause);
        }
        let work = perform(self.tenure.clone(), self.launcher.cloud.clone(), subject.clone(), step.clone());
        let (began, is_starting) = (Instant::now(), subject.claim().is_some_and(|claim| !claim.is_deleting()));
        ctx.spawn(work.into_actor(self).map(move |outcome, this, ctx| {
            let controller = if is_starting { "nodeclaim.lifecycle" } else { "node.termination" };
            reconciled(controller, began, outcome.as_ref().err().is_none_or(Failure::is_routine));
            this.taken(name, &subject, step, outcome, ctx);
        }));
    }

    fn taken(
        &mut self,
        name: Name,
        subject: &Subject,
        step: Step,
        outcome: Result<Option<Fate>, Failure>,
        ctx: &mut Context<Self>,
    ) {
        match &outcome {
            Ok(_) => {
                report::step(&self.kube, subject, &step);
                if let Some(claim) = subject.claim() {
                    self.weigh_step(claim, &step);
                }
            }
            Err(failure) if failure.is_routine() => {}
            Err(error) => error!(%error, pool = %self.tenure.pool(), subject = ?name, "Reconciler error"),
        }
        if let Some(track) = self.tracks.get_mut(&name).filter(|track| track.uid == subject.uid()) {
            let again_at = track.finish(step, &outcome);
            if outcome.is_err() {
                let name = name.clone();
                ctx.run_later(again_at - Instant::now(), move |this, ctx| this.examine(name, ctx));
            }
            let refusal = track.facts.refusal.clone().filter(|_| outcome.is_err());
            if let Some((claim, refusal)) = subject.claim().filter(|claim| !claim.is_launched()).zip(refusal) {
                self.launch_failed(claim, &format!("could not record the launch: {refusal}"));
            }
        }
        self.examine(name, ctx);
    }
}
