//! Compares what became of each claim with what was expected, and tells the pool's setbacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use joiner_api::conditions::{self, ConditionState};
use joiner_cloud::instance_id;
use joiner_cluster::{Event, Object};
use joiner_planner::delivery::{Waiting, delivery};
use joiner_planner::disruption::COMMAND_TIMEOUT;
use joiner_planner::disruption::drift::drift_at_birth;
use joiner_planner::lifecycle::{self as decide, Amendment, Cause, LaunchState, Step};
use joiner_planner::model::{Claim, ClassId, Fault, Miss, Pod, Setbacks};
use joiner_planner::{Snapshot, schedule};
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::debug;

use super::{Lifecycle, Name, report};
use crate::setbacks;
use crate::spawn::Spawn;
use crate::writes::amending;

/// EC2 ends an instance that it cannot start within seconds, and only a queue would tell of it.
pub(super) const ASK_EVERY: Duration = Duration::from_secs(10);
/// Nodes that initialize together are compared in one pass over the waiting pods.
const GATHER: Duration = Duration::from_millis(100);
/// The others hear of it when they are next planned.
const PODS_TOLD: usize = 20;

#[derive(Default)]
pub struct Deliveries {
    /// Initialized claims whose seats have yet to be accounted for.
    open: BTreeSet<SmolStr>,
    /// Those of them that have missed, with the kins that they left waiting.
    missed: BTreeMap<SmolStr, BTreeSet<ClassId>>,
    /// Those too, and the others that have yet to outlive their youth.
    young: BTreeSet<SmolStr>,
    is_due: bool,
}

impl Lifecycle {
    pub(super) fn watch_outcome(&mut self, cluster: &Snapshot, claim: &Arc<Claim>, ctx: &mut Context<Self>) {
        let now = self.kube.now();
        if let Some(miss) = drift_at_birth(cluster, claim, now) {
            self.miss(&miss);
        }
        if claim.is_deleting() && self.deliveries.young.remove(&claim.name) {
            self.ask_cloud(claim.clone(), ctx);
        }
        let Some(track) = self.track(claim).filter(|track| !track.is_judged && claim.is_launched()) else { return };
        if claim.is_initialized() {
            track.is_judged = true;
            if claim.awaits_verdict(now) {
                self.deliveries.young.insert(claim.name.clone());
                self.deliveries.open.extend((!claim.seats.is_empty()).then(|| claim.name.clone()));
                if !std::mem::replace(&mut self.deliveries.is_due, true) {
                    ctx.run_later(GATHER, |this, _| this.review_deliveries());
                }
            }
            return;
        }
        let node = cluster.node_of(claim);
        if node.is_some_and(|node| node.awaits_daemons && decide::is_clear(claim, node)) {
            track.facts.clear_since.get_or_insert(now);
        }
        let is_silent = node.is_none_or(|node| !node.is_ready()) && Instant::now() >= track.ask_at;
        if (claim.is_deleting() && !track.is_busy) || (is_silent && !claim.is_deleting()) {
            // Once it is terminated, the cloud's reason is that Joiner asked for it.
            track.is_busy |= claim.is_deleting();
            track.ask_at = Instant::now() + ASK_EVERY;
            self.ask_cloud(claim.clone(), ctx);
        }
    }

    fn ask_cloud(&mut self, claim: Arc<Claim>, ctx: &mut Context<Self>) {
        let (cloud, provider_id) = (self.launcher.cloud.clone(), claim.provider_id.clone());
        let question = async move {
            let answer = cloud.end_reason(instance_id(&provider_id)?).await;
            answer.inspect_err(|error| debug!(%error, "could not ask about a starting instance")).ok()?
        };
        ctx.spawn(question.into_actor(self).map(move |reason, this, ctx| {
            let age = this.kube.now().duration_since(claim.created());
            let Some(track) = this.track(&claim) else { return };
            if claim.is_initialized() {
                let message =
                    |reason| format!("The instance of NodeClaim {} ended just after it joined: {reason}", claim.name);
                return reason.into_iter().for_each(|reason| this.wasted(&claim, Fault::DiedYoung, message(reason)));
            }
            track.is_busy &= !claim.is_deleting();
            // A command that is called off takes its young replacements back, and a static pool its surplus.
            let was_wanted = (claim.replaces.is_empty() && !claim.seats.is_empty()) || age >= COMMAND_TIMEOUT;
            match reason {
                _ if track.is_judged => {}
                Some(reason) => {
                    track.facts.doom = Some(Cause::InstanceEnded(reason.clone()));
                    let message = format!("The instance of NodeClaim {} ended as it started: {reason}", claim.name);
                    this.kube.record(Event::warning(claim.target(), "LaunchFailed", &message));
                    this.pool.outcomes.failed("InstanceEnded", &message);
                    this.wasted(&claim, Fault::NeverStarted, message);
                }
                None if claim.is_deleting() && was_wanted => {
                    let message = format!("NodeClaim {} was deleted before its Node had initialized", claim.name);
                    this.wasted(&claim, Fault::NeverStarted, message);
                }
                None => track.is_judged = claim.is_deleting(),
            }
            this.examine(Name::Claim(claim.name.clone()), ctx);
        }));
    }

    /// Before the claim goes, so that its pods are not planned again as if nothing had happened.
    pub(super) fn foresee(&mut self, claim: &Claim, cause: &Cause) {
        let awaited = |kind| conditions::get(claim.conditions(), kind).map_or("", |found| found.message.as_str());
        let (fault, what) = match cause {
            Cause::RegistrationTimeout => (Fault::NeverStarted, awaited(conditions::REGISTERED)),
            Cause::InitializationTimeout => (Fault::NeverStarted, awaited(conditions::INITIALIZED)),
            _ => return,
        };
        if self.track(claim).is_some_and(|track| !track.is_judged) {
            self.wasted(claim, fault, format!("NodeClaim {} timed out. {what}", claim.name));
        }
    }

    fn wasted(&mut self, claim: &Claim, fault: Fault, message: String) {
        self.track(claim).into_iter().for_each(|track| track.is_judged = true);
        let cluster = self.kube.snapshot();
        let miss = Miss::of(&cluster, claim, fault, message);
        self.miss(&miss);
        self.tell(cluster.unbound_pods().filter(|pod| miss.kins.contains(&pod.class.kin)), &miss);
    }

    /// Throttling is the account's trouble and no capacity the offering's, so neither counts against the pool.
    pub(super) fn weigh_launch(&mut self, claim: &Claim, state: &LaunchState, failure: Option<&ConditionState>) {
        let (cluster, now, pool) = (self.kube.snapshot(), self.kube.now(), self.tenure.pool().clone());
        if matches!(state, LaunchState::Won(_)) {
            self.pool.is_stale |=
                setbacks::amend(&self.kube, &pool, |all| all.pass(&cluster, claim, ..=Fault::LaunchFailed, now));
        } else if let Some(failure) = failure.filter(|failure| failure.reason != "RequestLimitExceeded") {
            self.launch_failed(claim, &failure.message);
        }
    }

    /// The claim gives its pods up once its launches keep failing, if another pool may take some.
    pub(super) fn launch_failed(&mut self, claim: &Claim, message: &str) {
        let miss = Miss::of(&self.kube.snapshot(), claim, Fault::LaunchFailed, message);
        self.miss(&miss);
        let (cluster, catalog, now) = (self.kube.snapshot(), self.launcher.stock.catalog(), self.kube.now());
        let mut classes = claim.seats.keys().filter_map(|&id| cluster.pod_class(id));
        let may_move = classes.any(|class| {
            cluster.setbacks(&claim.pool).braking(class.kin, now).is_some()
                && schedule::has_other_pool(&cluster, &catalog, class, &claim.pool, now)
        });
        if let Some(track) = self.track(claim).filter(|_| may_move) {
            track.facts.doom = Some(Cause::LaunchFailed(message.into()));
        }
    }

    /// After a step has succeeded.
    pub(super) fn weigh_step(&mut self, claim: &Claim, step: &Step) {
        let (outcomes, now) = (&mut self.pool.outcomes, self.kube.now());
        match step {
            Step::SetStatus(status) => {
                if report::attains(claim, status, conditions::REGISTERED) {
                    outcomes.succeeded();
                }
                if report::attains(claim, status, conditions::INITIALIZED) {
                    // Pods are content only once they are bound.
                    let (pool, no_pods) = (self.tenure.pool(), [ClassId::default()].into());
                    setbacks::amend(&self.kube, pool, |all| all.succeed(claim, &no_pods, ..=Fault::NeverStarted, now));
                }
            }
            Step::Retire(Cause::LaunchTimeout | Cause::LaunchFailed(_)) => {
                // Without the condition it only waited, for room under a limit or for Joiner itself.
                if let Some(launched) = conditions::get(claim.conditions(), conditions::LAUNCHED) {
                    outcomes.failed(&launched.reason, &launched.message);
                }
            }
            Step::Retire(Cause::RegistrationTimeout) => {
                outcomes.failed("RegistrationFailed", "Its nodes did not join in time");
            }
            _ => return,
        }
        self.pool.is_stale = true;
    }

    pub(super) fn review_deliveries(&mut self) {
        self.deliveries.is_due = false;
        let (cluster, now) = (self.kube.snapshot(), self.kube.now());
        let is_over = |name: &SmolStr| cluster.claims().get(name).is_none_or(|claim| !claim.is_young(now));
        let grown: Vec<_> = self.deliveries.young.extract_if(.., is_over).collect();
        self.deliveries.missed.retain(|name, _| !is_over(name));
        for claim in grown.iter().filter_map(|name| cluster.claims().get(name)).filter(|claim| !claim.is_deleting()) {
            if cluster.node_of(claim).is_some_and(|node| node.is_ready()) {
                let pass = |all: &mut Setbacks| all.pass(&cluster, claim, Fault::DiedYoung..=Fault::DiedYoung, now);
                self.pool.is_stale |= setbacks::amend(&self.kube, &claim.pool, pass);
            } else {
                self.wasted(
                    claim,
                    Fault::DiedYoung,
                    format!("The Node of NodeClaim {} did not stay Ready", claim.name),
                );
            }
        }
        if self.deliveries.open.is_empty() || !self.kube.is_synced() {
            return;
        }
        let waiting = Waiting::new(&cluster, now);
        for name in std::mem::take(&mut self.deliveries.open) {
            let Some(claim) = cluster.claims().get(&name).filter(|claim| claim.awaits_verdict(now)) else { continue };
            let delivery = delivery(&cluster, claim, &waiting, now);
            self.pool.is_stale |=
                setbacks::amend(&self.kube, &claim.pool, |all| all.succeed(claim, &delivery.met, ..=Fault::Unfit, now));
            if let Some(missed) = self.deliveries.missed.get(&name) {
                self.pool.is_stale |=
                    setbacks::amend(&self.kube, &claim.pool, |all| all.pardon(&(missed & &delivery.met)));
            } else if let Some((miss, pods)) = &delivery.miss {
                self.deliveries.missed.insert(name.clone(), miss.kins.clone());
                self.unfit(&cluster, claim, miss, pods);
            }
            let may_mend = self.deliveries.missed.get(&name).is_some_and(|missed| !missed.is_subset(&delivery.met));
            self.deliveries.open.extend((delivery.is_open || may_mend).then_some(name));
        }
    }

    fn unfit(&mut self, cluster: &Snapshot, claim: &Claim, miss: &Miss, pods: &[Arc<Pod>]) {
        self.miss(miss);
        self.tell(pods.iter(), miss);
        self.kube.record_on_both(claim, |about| Event::warning(about, "NodeMissed", &miss.message));
        let mut tenants = cluster.node_of(claim).into_iter().flat_map(|node| cluster.pods_on(&node.name));
        if tenants.all(|pod| pod.class.is_tied_to_node()) {
            let (tenure, target) = (self.tenure.clone(), claim.target().any_version());
            let mark = amending(claim, &Amendment::unfit(&miss.message));
            self.tenure.spawn(async move {
                if let Err(error) = tenure.patch(target, mark).await {
                    debug!(%error, "could not mark an unfit nodeclaim");
                }
            });
        }
    }

    fn miss(&mut self, miss: &Miss) {
        self.pool.is_stale |= setbacks::record(&self.kube, self.tenure.pool(), miss);
    }

    fn tell<'p>(&self, pods: impl Iterator<Item = &'p Arc<Pod>>, miss: &Miss) {
        for pod in pods.take(PODS_TOLD) {
            self.kube.record(Event::warning(pod.target(), "NodeMissed", &miss.message));
        }
    }
}
