//! One round for one EC2NodeClass: its finalizer, its hash and its status, or else its deletion.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use joiner_api::ec2_node_class::{CapacityReservation, Formulas, KubeletFault};
use joiner_api::labels::{NODE_CLASS_FINALIZER, annotations};
use joiner_api::{EC2NodeClass, conditions, hash};
use joiner_cloud::{Cloud, LookupError};
use joiner_cluster::{ApiError, Event, Object, Resource, Target, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::lifecycle::CLASS_STAMP;
use joiner_planner::model::{Claim, Pool};
use serde_json::json;
use tracing::error;

use super::class_news::{
    hold_young_images, report_bad_gpu_sharing, report_changes, report_ignored_kubelet_settings, report_refused_pools,
};
use super::class_status::class_status;
use super::reserved::relabel_all;
use crate::writes::{Failure, transitions};

/// The cloud caches its lookups, so a round costs a call only when one of them is due.
const WHEN_READY: Duration = Duration::from_secs(20);
const WHEN_WAITING: Duration = Duration::from_secs(5);

/// Answers with the time until the next round.
pub async fn tend(
    tenure: Tenure,
    cloud: Arc<dyn Cloud>,
    class: Arc<EC2NodeClass>,
    reserves: bool,
) -> Result<Duration, Failure> {
    if class.metadata.deletion_timestamp.is_some() {
        return release(&tenure, &*cloud, &class).await.map(|()| WHEN_WAITING);
    }
    // Kubelet settings that are refused must drift no node. Only the cloud can judge formulas.
    let is_plainly_sound = class.check_kubelet().is_ok() && Formulas::compile(&class.spec.kubelet, false).is_ok();
    let (kube, mut target) = (tenure.kube(), stamp(&tenure, &class, class.target(), is_plainly_sound).await?);
    // Resolving may create an instance profile.
    tenure.check()?;
    let pools = pools_of(&kube.snapshot(), &class);
    let requirements = pools.iter().map(|pool| pool.requirements.clone()).collect_vec();
    let mut findings = cloud.resolve_class(&class, &requirements).await;
    let is_refused =
        matches!(findings.validation, Err(LookupError::Invalid { reason, .. }) if KubeletFault::gives(reason));
    if !is_plainly_sound && !is_refused && class.check_kubelet().is_ok() {
        target = stamp(&tenure, &class, target, true).await?;
    }
    report_refused_pools(kube, &pools, &findings);
    report_ignored_kubelet_settings(kube, &class);
    report_bad_gpu_sharing(kube, &class);
    let soaking = hold_young_images(kube, &class, &mut findings);
    let (mut status, outage) = class_status(&class, findings, &soaking, reserves, kube.now());
    let before = class.status.clone().unwrap_or_default();
    // The nodes of a reservation that has ended become on-demand first. Otherwise they would count as drifted.
    let is_kept = |old: &CapacityReservation| status.capacity_reservations.iter().any(|new| new.id == old.id);
    if !before.capacity_reservations.iter().all(is_kept) && relabel_all(&tenure, &*cloud).await.is_err() {
        status.capacity_reservations.clone_from(&before.capacity_reservations);
    }
    if class.status.as_ref() != Some(&status) {
        let patch = json!({
            "subnets": status.subnets,
            "securityGroups": status.security_groups,
            "amis": status.amis,
            "capacityReservations": Some(&status.capacity_reservations).filter(|list| !list.is_empty()),
            "instanceProfile": status.instance_profile,
            "conditions": status.conditions,
        });
        let written = tenure.patch_status(target, patch).await?;
        transitions(kube, &written, &before.conditions, &status.conditions);
        report_changes(kube, &written, &before, &status);
    }
    match outage {
        Some(error) => Err(error.into()),
        None if conditions::is_true(&status.conditions, conditions::READY) => Ok(WHEN_READY),
        None => Ok(WHEN_WAITING),
    }
}

/// Claims of another hash version are restamped before the class is. One that cannot be holds up only the class's stamp.
async fn stamp(tenure: &Tenure, class: &EC2NodeClass, target: Target, with_hash: bool) -> Result<Target, ApiError> {
    let (hash, cluster) = (hash::class_stamp(class), tenure.kube().snapshot());
    let foreign = claims_of(&cluster, class)
        .filter(|claim| with_hash && CLASS_STAMP.is_foreign(claim) && claim.deletion().is_none());
    let restamp = async |claim: &Claim| {
        let patch = json!({ "metadata": { "annotations": CLASS_STAMP.restamp(claim, &class.metadata, &hash) } });
        let failure = tenure.patch(claim.target(), patch).await.err().map(Failure::from);
        if let Some(error) = failure.filter(|failure| !failure.is_routine()) {
            error!(%error, claim = %claim.name, "could not restamp nodeclaim");
        }
    };
    join_all(foreign.map(restamp)).await;
    let mut metadata = serde_json::Map::new();
    let stamp = CLASS_STAMP.for_owner(&class.metadata, &hash, claims_of(&tenure.kube().snapshot(), class));
    let mut stamp = stamp.filter(|_| with_hash).unwrap_or_default();
    if class.metadata.annotations.as_ref().is_none_or(|all| !all.contains_key(annotations::HASH_BASELINE)) {
        stamp.insert(annotations::HASH_BASELINE, hash::baseline(class));
    }
    if !stamp.is_empty() {
        metadata.insert("annotations".into(), json!(stamp));
    }
    if !finalizers(class).contains(&NODE_CLASS_FINALIZER) {
        metadata.insert("finalizers".into(), finalizers(class).chain([NODE_CLASS_FINALIZER]).collect());
    }
    if metadata.is_empty() { Ok(target) } else { tenure.patch(target, json!({ "metadata": metadata })).await }
}

async fn release(tenure: &Tenure, cloud: &dyn Cloud, class: &EC2NodeClass) -> Result<(), Failure> {
    let kube = tenure.kube();
    let is_in_use = || {
        let cluster = kube.snapshot();
        let users: Vec<_> = claims_of(&cluster, class).map(|claim| &claim.name).collect();
        if let Some(first) = users.first() {
            let message = format!("Waiting for {} NodeClaims to terminate, such as {first}", users.len());
            let event = Event::normal(class.target(), "WaitingOnNodeClaimTermination", message);
            kube.record(event.every(Duration::from_mins(10)));
        }
        !users.is_empty() || !kube.unreadable(Resource::Claims).is_empty()
    };
    if !finalizers(class).contains(&NODE_CLASS_FINALIZER) || is_in_use() {
        return Ok(());
    }
    kube.refresh_claims(None).await?;
    if is_in_use() || !tenure.is_valid() {
        return Ok(());
    }
    cloud.release_class(class).await?;
    let kept: Vec<_> = finalizers(class).filter(|name| *name != NODE_CLASS_FINALIZER).collect();
    tenure.patch(class.target(), json!({ "metadata": { "finalizers": kept } })).await?;
    kube.record(Event::normal(class.target(), "Finalized", format!("Finalized {NODE_CLASS_FINALIZER}")));
    Ok(())
}

fn pools_of(cluster: &Snapshot, class: &EC2NodeClass) -> Vec<Arc<Pool>> {
    let users = cluster.pools.values().filter(|pool| class.metadata.name.as_deref() == Some(pool.node_class()));
    users.cloned().collect()
}

fn claims_of<'a>(cluster: &'a Snapshot, class: &'a EC2NodeClass) -> impl Iterator<Item = &'a Claim> {
    cluster
        .claims()
        .values()
        .map(AsRef::as_ref)
        .filter(|claim: &&Claim| class.metadata.name.as_deref() == Some(claim.node_class()))
}

fn finalizers(class: &EC2NodeClass) -> impl Iterator<Item = &str> {
    class.metadata.finalizers.iter().flatten().map(String::as_str)
}
