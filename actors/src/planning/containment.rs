//! Runs the planner so that a panic stops only the objects that cause it, and says which those are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::conditions::ConditionState;
use joiner_cluster::{Event, Kube, Object, Target};
use joiner_planner::catalog::{OverlayFault, TypeTable};
use joiner_planner::contain::{self, Culprit, Quarantine};
use joiner_planner::lifecycle::{Admitter, Intake};
use joiner_planner::model::{Claim, Pod, PodClass};
use joiner_planner::schedule::{self, Inputs, Plan, Refusal, Unplaced};
use joiner_planner::unwind::{self, Panic};
use joiner_planner::{Catalog, Snapshot};
use joiner_telemetry::reconciled;
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::error;

use super::Planner;

const REASON: &str = "PlanningFailed";
const REMIND_EVERY: Duration = Duration::from_mins(5);
/// The pods of a kin are alike, and thousands of events would crowd out all others.
const PODS_TOLD: usize = 10;

/// A recurring decision: what it is, and the pools that it is for.
pub(crate) type Job = (&'static str, Vec<SmolStr>);

pub(crate) struct Guarded<T> {
    /// The default if nothing could be decided.
    pub answer: T,
    /// No panic cost it anything.
    pub is_whole: bool,
}

impl Planner {
    /// Makes a decision that is made without whatever it panics on.
    pub fn guarded<T: Default, W: Fn(Inputs) -> T>(
        &self,
        job: Job,
        work: W,
    ) -> impl FnOnce(Inputs) -> Guarded<T> + use<T, W> {
        let planner = self.clone();
        move |inputs| {
            let (answer, quarantine) =
                planner.isolate(job, inputs.cluster, |cluster| work(Inputs { cluster, ..inputs }));
            Guarded { answer: answer.unwrap_or_default(), is_whole: quarantine.panic.is_none() }
        }
    }

    /// Plans the pods that are routed to the pool. Those that are left out for a panic are among the unplaced.
    pub fn plan(&self, pool: &SmolStr) -> impl FnOnce(Inputs) -> Guarded<Plan> + use<> {
        let (planner, pool) = (self.clone(), pool.clone());
        move |inputs| {
            let is_own = |class: &PodClass| planner.route(class).unwrap_or_default() == pool;
            let work = |cluster: &Snapshot| schedule::plan(Inputs { cluster, ..inputs }, &is_own);
            let (answer, quarantine) = planner.isolate(("provisioning", vec![pool.clone()]), inputs.cluster, work);
            let mut plan = answer.unwrap_or_default();
            if let Some(panic) = &quarantine.panic {
                let waits = |pod: &&Arc<Pod>| pod.is_pending() && is_own(&pod.class);
                let pods = quarantine.pods(inputs.cluster).into_iter().filter(waits).cloned();
                let refusal = Refusal::Ignored(format!("Joiner's planner fails on it: {panic}"));
                let groups = pods.into_group_map_by(|pod| pod.class.kin).into_iter().sorted_by_key(|(kin, _)| *kin);
                plan.unplaced.extend(groups.map(|(_, pods)| Unplaced { pods, refusal: refusal.clone() }));
            }
            Guarded { answer: plan, is_whole: quarantine.panic.is_none() }
        }
    }

    /// The catalog without the overlays or pools that it cannot be built with. Failing that, the last one.
    pub fn catalog(&self, cluster: &Snapshot, tables: &BTreeMap<SmolStr, Arc<TypeTable>>, overlaid: bool) -> Catalog {
        let began = Instant::now();
        let (answer, quarantine) =
            self.isolate(("pricing", Vec::new()), cluster, |it| Catalog::new(it, tables, overlaid));
        reconciled("catalog", began, quarantine.panic.is_none());
        let mut catalog = answer.unwrap_or_else(|| Catalog::clone(&self.0.stock.catalog()));
        for (culprit, panic) in quarantine.culprits.iter().cartesian_product(&quarantine.panic) {
            if let Culprit::Overlay((name, generation)) = culprit {
                let fault = OverlayFault::Invalid(format!("Joiner's planner fails on it: {panic}"));
                catalog.overlay_verdicts.entry(name.clone()).or_insert((generation.unwrap_or(0), Err(fault)));
            }
        }
        catalog
    }

    fn isolate<T>(&self, job: Job, cluster: &Snapshot, work: impl Fn(&Snapshot) -> T) -> (Option<T>, Quarantine) {
        let (all, now) = (&self.0.quarantines, self.0.kube.now());
        let known = all.get(&job).filter(|known| !known.is_over(now)).map(|known| known.clone()).unwrap_or_default();
        let mut quarantine = known.clone();
        let answer = quarantine.decide(cluster, now, work);
        let Some(panic) = &quarantine.panic else { return (answer, quarantine) };
        let (name, pools) = &job;
        if (&known.panic, &known.culprits) != (&quarantine.panic, &quarantine.culprits) {
            error!(job = name, error = %panic, left_out = ?quarantine.culprits, "the planner panicked");
        }
        let pool = |name: &SmolStr| Some(cluster.pools.get(name)?.target());
        let pods = quarantine.pods(cluster).into_iter().into_group_map_by(|pod| pod.class.kin);
        let targets = quarantine.culprits.iter().flat_map(|culprit| match culprit {
            Culprit::Pods(kin) => {
                let of_pod = |pod: &&Arc<Pod>| match pod.buffer() {
                    Some(buffer) => Some(cluster.buffers().get(&buffer)?.target()),
                    None => Some(pod.target()),
                };
                pods.get(kin).into_iter().flatten().take(PODS_TOLD).filter_map(of_pod).collect()
            }
            Culprit::Overlay((name, _)) => Vec::from_iter(cluster.overlays.get(name).map(|overlay| overlay.target())),
            Culprit::Pool((name, _)) => Vec::from_iter(pool(name)),
        });
        tell(&self.0.kube, name, targets.chain(pools.iter().filter(|_| answer.is_none()).filter_map(pool)), panic);
        all.retain(|_, other| !other.is_over(now));
        all.insert(job, quarantine.clone());
        (answer, quarantine)
    }
}

/// Admits the claims but for those that admission panics on. They say why they wait, until their launch times out.
pub(crate) fn admit(kube: &Kube, admitter: &Admitter, claims: &[Arc<Claim>]) -> Intake {
    let without = |culprits: &[Arc<Claim>]| {
        let others = claims.iter().filter(|claim| culprits.iter().all(|culprit| culprit.name != claim.name));
        unwind::call(|| admitter.admit(&others.cloned().collect_vec()))
    };
    without(&[]).unwrap_or_else(|panic| {
        let (mut intake, culprits) =
            contain::bisect(claims, without).unwrap_or_else(|| (Intake::default(), claims.to_vec()));
        failed(kube, "admission", culprits.iter().map(|claim| claim.target()), &panic);
        let verdict = ConditionState::unknown(REASON, panic.to_string());
        intake.unresolved.extend(culprits.into_iter().map(|claim| (claim, verdict.clone())));
        intake
    })
}

/// For a decision about one object, which gets the default if it panics.
pub(crate) fn alone<T: Default>(
    kube: &Kube,
    job: &'static str,
    about: Option<&impl Object>,
    work: impl FnOnce() -> T,
) -> T {
    let outcome = unwind::call(work);
    outcome.inspect_err(|panic| failed(kube, job, about.map(Object::target), panic)).unwrap_or_default()
}

fn failed(kube: &Kube, job: &'static str, about: impl IntoIterator<Item = Target>, panic: &Panic) {
    error!(job, error = %panic, "the planner panicked");
    reconciled(job, Instant::now(), false);
    tell(kube, job, about, panic);
}

fn tell(kube: &Kube, job: &'static str, about: impl IntoIterator<Item = Target>, panic: &Panic) {
    let message = format!("Left out of {job}, because Joiner's planner fails on it. Please report this bug: {panic}");
    for target in about {
        kube.record(Event::warning(target, REASON, &message).keyed(job).every(REMIND_EVERY));
    }
}
