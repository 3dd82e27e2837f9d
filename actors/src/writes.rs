//! Writes that are seen through conflicts and lost replies.

mod common;

use std::sync::Arc;
use std::time::Duration;

use joiner_api::NodeClaim;
use joiner_api::conditions::{self, ConditionState};
use joiner_api::labels::{self, annotations};
use joiner_cluster::{ApiError, Event, Kube, Object, Resource, Target, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::backoff::Backoff;
use joiner_planner::model::{Claim, Fault, Miss};
use serde_json::{Value, json};
use smol_str::{SmolStr, format_smolstr};
use tracing::{debug, error, info};

pub(crate) use self::common::*;
use crate::setbacks;

const ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

pub(crate) enum Write {
    Patch(Target, Value),
    Status(Target, Value),
    Delete(Target),
}

impl Write {
    pub async fn send(self, tenure: &Tenure) -> Result<(), ApiError> {
        let (target, outcome) = match self {
            Self::Patch(target, patch) => (target.clone(), tenure.patch(target, patch).await.map(drop)),
            Self::Status(target, status) => (target.clone(), tenure.patch_status(target, status).await.map(drop)),
            Self::Delete(target) => (target.clone(), tenure.delete(target).await),
        };
        if matches!(outcome, Err(ApiError::Conflict(_) | ApiError::Unknown { .. })) {
            // The next attempt should not have to wait for the watch. If this fails too, it will.
            tenure.kube().refresh(target).await.ok();
        }
        outcome
    }
}

/// Makes the write that `wanted` finds for the claim, judging afresh after each conflict. `None` means that nothing
/// is, or is any longer, to be done. Answers whether a write was made.
pub(crate) async fn edit(
    tenure: &Tenure,
    claim: &str,
    wanted: impl Fn(&Snapshot, &Arc<Claim>) -> Option<Write>,
) -> Result<bool, ApiError> {
    let mut attempts = 0;
    loop {
        let cluster = tenure.kube().snapshot();
        let Some(write) = cluster.claims().get(claim).and_then(|claim| wanted(&cluster, claim)) else {
            return Ok(false);
        };
        drop(cluster);
        attempts += 1;
        match write.send(tenure).await {
            Ok(()) => return Ok(true),
            Err(ApiError::NotFound) => return Ok(false),
            Err(ApiError::Conflict(_) | ApiError::Unknown { .. }) if attempts < ATTEMPTS => {}
            Err(error) => return Err(error),
        }
    }
}

/// The claim's conditions with one set, or removed. `None` if they are so already.
pub(crate) fn with_condition(kube: &Kube, claim: &Claim, kind: &str, verdict: Option<ConditionState>) -> Option<Value> {
    let mut all = claim.conditions().to_vec();
    let changed = match verdict {
        Some(verdict) => conditions::set(&mut all, kind, verdict, &claim.object.metadata, kube.now()),
        None => conditions::remove(&mut all, kind),
    };
    changed.then(|| json!({ "conditions": all }))
}

/// Longer than a generated name, since a thousand may be drawn at once.
pub(crate) fn claim_name(kube: &Kube, pool: &str) -> SmolStr {
    format_smolstr!("{pool}-{}", kube.dice().name(8))
}

/// Creates a claim once, however many replies are lost. Answers whether it is now in the snapshot; until that is
/// known it does not return, so that nobody plans the same pods again meanwhile.
pub(crate) async fn create(tenure: &Tenure, mut claim: NodeClaim, reason: &str) -> bool {
    let planned_by = format!("{}/{}", tenure.pool(), tenure.epoch());
    claim.metadata.annotations.get_or_insert_default().insert(annotations::PLANNED_BY.into(), planned_by);
    let name = claim.metadata.name.as_deref().unwrap_or_default();
    let (mut attempts, mut may_exist) = (0, false);
    loop {
        let Err(failure) = tenure.create(&claim).await else { break };
        attempts += 1;
        may_exist |= matches!(failure, ApiError::Conflict(_) | ApiError::Unknown { .. });
        let is_transient = matches!(failure, ApiError::Unknown { .. } | ApiError::Refused { code: 429, .. });
        if !is_transient || attempts >= ATTEMPTS {
            let target = Target::named(Resource::Claims, name);
            match if may_exist { tenure.kube().refresh(target).await } else { Err(ApiError::NotFound) } {
                Ok(_) => break,
                Err(ApiError::NotFound) => {
                    refused(tenure, &claim, &failure).await;
                    return false;
                }
                Err(_) => {}
            }
        }
        tokio::time::sleep(tenure.kube().dice().jitter(Backoff::new(FIRST_RETRY, LONGEST_RETRY).doubled(attempts - 1)))
            .await;
    }
    created(&claim, reason);
    true
}

fn pool_of(claim: &NodeClaim) -> &str {
    claim.metadata.labels.as_ref().and_then(|all| all.get(labels::NODE_POOL)).map_or("", String::as_str)
}

async fn refused(tenure: &Tenure, claim: &NodeClaim, failure: &ApiError) {
    error!(NodePool = pool_of(claim), error = %failure, "failed creating nodeclaim");
    let (kube, cluster) = (tenure.kube(), tenure.kube().snapshot());
    let Some(pool) = cluster.pools.get(pool_of(claim)).filter(|_| *failure != ApiError::Deposed) else { return };
    let message = format!("Could not create a NodeClaim: {failure}");
    kube.record(Event::warning(pool.target(), "FailedCreate", &message));
    // A busy API server would turn away any pool's claim.
    let is_the_claims = matches!(failure.code(), Some(code) if code != 429 && code <= 500);
    let Some(claim) = Claim::new(claim.clone()).ok().filter(|_| is_the_claims) else { return };
    let miss =
        Miss { created: kube.now(), shown: kube.now(), ..Miss::of(&cluster, &claim, Fault::ClaimRefused, message) };
    if setbacks::record(kube, &pool.name, &miss)
        && let Err(error) = setbacks::save(tenure, &pool.name).await
    {
        debug!(%error, NodePool = %pool.name, "could not save setbacks");
    }
}

fn created(claim: &NodeClaim, reason: &str) {
    const TYPES_LOGGED: usize = 5;
    let types = claim.spec.requirements.iter().find(|requirement| requirement.key == labels::INSTANCE_TYPE);
    let types = types.map_or(&[][..], |requirement| &requirement.values);
    let (listed, others) = types.split_at(types.len().min(TYPES_LOGGED));
    let others = if others.is_empty() { String::new() } else { format!(" and {} other(s)", others.len()) };
    info!(
        controller = if reason == "provisioned" { "provisioner" } else { "disruption" },
        NodePool = pool_of(claim),
        NodeClaim = claim.metadata.name,
        requests = %json!(claim.spec.resources.requests),
        "instance-types" = listed.join(", ") + &others,
        "created nodeclaim"
    );
    let relaxed = claim.metadata.annotations.as_ref().and_then(|all| all.get(annotations::MIN_VALUES_RELAXED));
    ::metrics::counter!(
        "karpenter_nodeclaims_created_total",
        "reason" => reason.to_owned(),
        "nodepool" => pool_of(claim).to_owned(),
        "min_values_relaxed" => relaxed.is_some_and(|value| value == "true").to_string(),
    )
    .increment(1);
}
