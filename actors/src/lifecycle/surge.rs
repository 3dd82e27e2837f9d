//! Carries out the stages of a surge. Each reads its pods afresh, because a handover cannot be taken back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use joiner_api::labels::annotations::POD_DELETION_COST;
use joiner_api::tuning::EVICT_SURGE;
use joiner_cluster::{ApiError, Event, Kube, Object, Resource, Target, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::backoff::Backoff;
use joiner_planner::lifecycle::surge::{self, Stage, Unfit};
use joiner_planner::lifecycle::{Means, Removal};
use joiner_planner::model::{Key, Pod, Surge};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use metrics::counter;
use serde_json::{Value, json};
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::{debug, info};

use super::{Lifecycle, Name};

/// A surge that cannot even begin has no start to count its wait from. These tries take about two minutes.
const TRIES_TO_BEGIN: u32 = 30;
const TRIES_TO_GIVE_UP: u32 = 3;

/// By the pod's key and uid.
#[derive(Default)]
pub struct Surges(BTreeMap<(Key, SmolStr), Attempt>);

enum Attempt {
    Underway,
    Made {
        stage: Stage,
        tries: u32,
        again_at: Instant,
    },
    /// The pod is evicted like any other.
    Over,
}

#[derive(Debug, thiserror::Error)]
enum Snag {
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl Surges {
    pub fn forget_departed(&mut self, cluster: &Snapshot) {
        self.0.retain(|(key, uid), _| cluster.pods().get(key).is_some_and(|pod| pod.uid == *uid));
    }
}

impl Lifecycle {
    /// Answers with the evictions that no longer wait.
    pub(super) fn surge(&mut self, name: &Name, due: Vec<(Arc<Pod>, Stage)>, ctx: &mut Context<Self>) -> Vec<Removal> {
        let mut removals = Vec::new();
        for (pod, stage) in due {
            let id = (pod.key.clone(), pod.uid.clone());
            let tries = match self.surges.0.get(&id) {
                Some(Attempt::Over) => {
                    removals.push(Removal { pod, means: Means::Evict });
                    continue;
                }
                Some(Attempt::Underway) => continue,
                Some(Attempt::Made { stage: last, again_at, .. }) if *last == stage && Instant::now() < *again_at => {
                    continue;
                }
                Some(Attempt::Made { stage: last, tries, .. }) if *last == stage => tries + 1,
                _ => 1,
            };
            self.surges.0.insert(id.clone(), Attempt::Underway);
            let (name, work) = (name.clone(), take(self.tenure.clone(), pod.clone(), stage));
            ctx.spawn(work.into_actor(self).map(move |outcome, this, ctx| {
                let again_at =
                    Instant::now() + Backoff::new(Duration::from_millis(100), Duration::from_secs(5)).doubled(tries);
                let is_over = ends(&this.kube, &pod, stage, tries, outcome);
                this.surges
                    .0
                    .insert(id, if is_over { Attempt::Over } else { Attempt::Made { stage, tries, again_at } });
                this.examine(name, ctx);
            }));
        }
        removals
    }
}

fn ends(kube: &Kube, pod: &Pod, stage: Stage, tries: u32, outcome: Result<(), Snag>) -> bool {
    if let Err(error) = &outcome {
        debug!(%error, pod = %pod.key, ?stage, "surge did not go ahead");
    }
    let unfit = match (stage, outcome) {
        (Stage::GiveUp, outcome) => return outcome.is_ok() || tries >= TRIES_TO_GIVE_UP,
        (Stage::Begin, Err(Snag::Unfit(Unfit::NotAlone))) => return true,
        (Stage::Begin, Err(Snag::Unfit(unfit))) => unfit,
        (Stage::Begin, Err(Snag::Api(error @ ApiError::Refused { code, .. }))) if code != 429 => {
            Unfit::Refused(error.to_string())
        }
        (Stage::Begin, Err(Snag::Api(error))) if tries >= TRIES_TO_BEGIN && !pod.surge.has_begun() => {
            Unfit::Refused(error.to_string())
        }
        _ => return false,
    };
    counter!("joiner_surges_total", "outcome" => "skipped").increment(1);
    let message = format!("Evicting the pod without a stand-in ({EVICT_SURGE}): {unfit}");
    kube.record(Event::normal(pod.target(), "SurgeSkipped", message));
    true
}

async fn take(tenure: Tenure, pod: Arc<Pod>, stage: Stage) -> Result<(), Snag> {
    match stage {
        Stage::Begin => begin(&tenure, &pod).await,
        Stage::HandOver => hand_over(&tenure, &pod, stage).await.map(drop),
        Stage::Dismiss => dismiss(&tenure, &pod.key).await,
        Stage::GiveUp => {
            match hand_over(&tenure, &pod, stage).await {
                Ok(true) => return Ok(()),
                // A stand-in that may be serving is not deleted for an error that can pass.
                Err(
                    snag @ Snag::Api(
                        ApiError::Unknown { .. } | ApiError::Conflict(_) | ApiError::Refused { code: 429, .. },
                    ),
                ) => return Err(snag),
                _ => {}
            }
            let stand_in = surge::stand_in_of(&pod);
            dismiss(&tenure, &stand_in).await?;
            counter!("joiner_surges_total", "outcome" => "abandoned").increment(1);
            let message = format!("Evicting the pod, because {} could not take over in time", stand_in.name);
            tenure.kube().record(Event::warning(pod.target(), "SurgeAbandoned", message));
            Ok(())
        }
    }
}

async fn begin(tenure: &Tenure, pod: &Pod) -> Result<(), Snag> {
    let (kube, namespace) = (tenure.kube(), &pod.key.namespace);
    let (set, template) = read_set(kube, pod).await?;
    let path = format!("/apis/apps/v1/namespaces/{namespace}/deployments/{}", surge::deployment_of(&set)?);
    let deployment: Deployment = kube.fetch(&path).await?.ok_or(Unfit::NotAlone)?;
    if let Some(value) = surge::bad_opt_out(&set) {
        let message = format!("Ignoring {EVICT_SURGE} in the pod's template: {value:?} is neither true nor false");
        kube.record(Event::warning(pod.target(), "InvalidAnnotation", message));
    }
    for name in surge::check_workload(&deployment, &set)? {
        let path = format!("{}/{name}", Resource::VolumeClaims.path(namespace));
        surge::check_volume(&kube.fetch(&path).await?.ok_or_else(|| Unfit::Volume(name.into()))?)?;
    }
    let Some((old, target)) = fresh(kube, &pod.key).await?.filter(|(old, _)| old.uid == pod.uid && old.is_active())
    else {
        return Ok(());
    };
    if !old.surge.has_begun() {
        if old.ready != Some(true) {
            return Err(Unfit::NotReady.into());
        }
        // First, so that every stand-in has a start to count from, and room is not bought for both pods.
        tenure.patch(target, annotation(Surge::ANNOTATION, format!("{:.0}", kube.now()))).await?;
    }
    let stand_in = surge::stand_in_of(pod);
    match tenure.create_pod(namespace, &surge::stand_in(pod, &template)).await {
        Ok(()) => {}
        // A name that is taken is an earlier try. So is, rarely, a quota that changed under the request.
        Err(ApiError::Conflict(_)) => return fresh(kube, &stand_in).await.map(drop),
        Err(error) => return Err(error.into()),
    }
    info!(pod = %pod.key, stand_in = %stand_in.name, "started a stand-in");
    let message = format!("Started {} to take over before this pod is evicted ({EVICT_SURGE})", stand_in.name);
    kube.record(Event::normal(pod.target(), "SurgeStarted", message));
    Ok(())
}

/// Answers whether the stand-in is the ReplicaSet's now.
async fn hand_over(tenure: &Tenure, pod: &Pod, stage: Stage) -> Result<bool, Snag> {
    let kube = tenure.kube();
    let (set, _) = read_set(kube, pod).await?;
    let Some((new, new_target)) = fresh(kube, &surge::stand_in_of(pod)).await? else { return Ok(false) };
    let Some((old, old_target)) = fresh(kube, &pod.key).await? else { return Ok(false) };
    if new.surge != Surge::StandIn {
        return Ok(true);
    }
    if old.uid != pod.uid || !surge::may_hand_over(&kube.snapshot(), &old, &new, kube.now()) {
        return Ok(false);
    }
    // When time is up, a pod that has only just become Ready is better than none.
    if stage != Stage::GiveUp && surge::needs_to_settle(&set) {
        let whole = kube.fetch(&new_target.path()).await?;
        if !whole.is_some_and(|whole| surge::is_available(&whole, &set, kube.now())) {
            return Ok(false);
        }
    }
    // With one pod too many, the ReplicaSet would otherwise delete the younger.
    tenure.patch(old_target, annotation(POD_DELETION_COST, (-i32::MAX).to_string())).await?;
    tenure.patch(new_target, surge::adoption(&old, &set)).await?;
    info!(pod = %old.key, stand_in = %new.key.name, "a stand-in took over");
    counter!("joiner_surges_total", "outcome" => "completed").increment(1);
    kube.record(Event::normal(old.target(), "SurgeCompleted", format!("{} is Ready and takes over", new.key.name)));
    Ok(true)
}

/// The delete names the version that was read, so it cannot hit a pod that has been handed over since.
async fn dismiss(tenure: &Tenure, stand_in: &Key) -> Result<(), Snag> {
    let found = fresh(tenure.kube(), stand_in).await?;
    if let Some((_, target)) = found.filter(|(pod, _)| pod.surge == Surge::StandIn && pod.deletion.is_none()) {
        tenure.delete(target).await?;
    }
    Ok(())
}

/// The pod as it is now, and a target that names its version.
async fn fresh(kube: &Kube, key: &Key) -> Result<Option<(Arc<Pod>, Target)>, Snag> {
    let known = kube.snapshot().pods().get(key).map(|pod| pod.uid.clone());
    let target = Target { resource: Resource::Pods, key: key.clone(), uid: known.unwrap_or_default(), version: None };
    match kube.refresh(target).await {
        Ok(target) => Ok(kube.snapshot().pods().get(key).cloned().zip(Some(target))),
        Err(ApiError::NotFound) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The pod's ReplicaSet, and its template unparsed.
async fn read_set(kube: &Kube, pod: &Pod) -> Result<(ReplicaSet, Value), Snag> {
    let name = &pod.class.owner.as_ref().ok_or(Unfit::NotAlone)?.name;
    // An owner's name is not validated, and goes into a path.
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte)) {
        return Err(Unfit::NotAlone.into());
    }
    let path = format!("/apis/apps/v1/namespaces/{}/replicasets/{name}", pod.key.namespace);
    let set: Value = kube.fetch(&path).await?.ok_or(Unfit::NotAlone)?;
    let template = set["spec"]["template"].clone();
    let set = serde_json::from_value(set).map_err(ApiError::unknown)?;
    surge::check_owner(pod, &set)?;
    Ok((set, template))
}

fn annotation(key: &str, value: String) -> Value {
    json!({ "metadata": { "annotations": { key: value } } })
}
