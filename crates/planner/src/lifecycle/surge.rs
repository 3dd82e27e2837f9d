//! Surge before evicting: the only pod of a Deployment leaves once another is Ready.
//!
//! The Deployment is never written to, so nothing that scales or syncs it has anything to undo. A *stand-in* is made
//! from the ReplicaSet's template, but without the hash label, so the ReplicaSet does not count it. Once it is Ready it
//! gets that label, and the old pod goes. Until then the old pod owns it, so Kubernetes removes it with that pod even
//! if Joiner never comes back.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use joiner_api::tuning::EVICT_SURGE;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{self, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use smol_str::format_smolstr;

use super::drain::Means;
use super::step::Next;
use crate::Snapshot;
use crate::model::{Claim, Key, Node, Pdb, Pod, Selector, Surge, warned_at};

const HASH: &str = "pod-template-hash";
/// The 15 minutes in which a node may register, and then a slow start, or another node if that one never came.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(20);
/// A spot warning gives two minutes. The rest is kept for the eviction and for the pods of later waves.
const AFTER_A_WARNING: SignedDuration = SignedDuration::from_secs(100);

/// What to do for a pod in place of evicting it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Make its stand-in, or evict it if its Deployment is [`Unfit`].
    Begin,
    /// Give the stand-in to the ReplicaSet.
    HandOver,
    /// Time is up. Hand the stand-in over or delete it, and evict the pod.
    GiveUp,
    /// The pod is itself a stand-in, and is of no more use here.
    Dismiss,
}

/// A pod that a drain keeps until its stand-in is Ready.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wait {
    pub pod: Key,
    pub stand_in: Key,
    pub until: Timestamp,
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pod, stand_in, until } = self;
        write!(f, "pod {pod} stays until its stand-in {} is Ready, or until {until:.0} ({EVICT_SURGE})", stand_in.name)
    }
}

/// Why a pod is evicted without a surge.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unfit {
    #[error("it is not the only replica of a Deployment")]
    NotAlone,
    #[error("it is not Ready")]
    NotReady,
    #[error("its template sets {EVICT_SURGE} to false")]
    OptedOut,
    #[error("its Deployment's strategy allows no second pod")]
    NoSecondPod,
    #[error("its template names a node")]
    Pinned,
    #[error("volume {0} cannot be mounted on two nodes")]
    Volume(String),
    #[error("the API server refused: {0}")]
    Refused(String),
}

/// The same on every replica, so that no pod gets two. A generated name ends in five characters, and this in six.
pub fn stand_in_of(pod: &Pod) -> Key {
    let set = pod.class.owner.as_ref().map_or("", |owner| &owner.name);
    let stem = set[..set.floor_char_boundary(56)].trim_end_matches('.');
    let digest = Sha256::digest(pod.uid.as_bytes());
    Key::new(pod.key.namespace.clone(), format_smolstr!("{stem}-{:02x}{:02x}{:02x}", digest[0], digest[1], digest[2]))
}

/// Takes out of a drain's evictions those that wait for a surge. Answers with one that does.
pub(super) fn divert(cluster: &Snapshot, claim: &Claim, node: &Node, next: &mut Next, now: Timestamp) -> Option<Wait> {
    let is_on = cluster.pools.get(&claim.pool).is_some_and(|pool| pool.tuning.evict_surge);
    let mut wait = None;
    next.removals.retain(|removal| {
        let pod = &removal.pod;
        if removal.means != Means::Evict || (!is_on && pod.surge == Surge::None) {
            return true;
        }
        let Some((stage, until)) = judge(cluster, node, pod, is_on, now) else { return true };
        if pod.surge.has_begun() && now < until {
            wait = Some(Wait { pod: pod.key.clone(), stand_in: stand_in_of(pod), until });
        }
        next.surges.extend(stage.map(|stage| (pod.clone(), stage)));
        false
    });
    wait
}

/// `None` to evict the pod. Otherwise what is due, and when the wait ends.
fn judge(
    cluster: &Snapshot,
    node: &Node,
    pod: &Pod,
    is_on: bool,
    now: Timestamp,
) -> Option<(Option<Stage>, Timestamp)> {
    let until = patience(node, pod, now);
    if let Some(original) = pod.original() {
        // Evicting it could race with its handover. Once that is done it is an ordinary pod, with a surge of its own.
        let is_needed = cluster.pods().get(&original).is_some_and(|original| original.is_active());
        return Some(((!is_needed || now >= until).then_some(Stage::Dismiss), until));
    }
    if !pod.class.is_owned_by("ReplicaSet") || !pod.class.labels.contains_key(HASH) {
        return None;
    }
    // A stand-in would count as healthy, and so open a budget that is meant to stay shut.
    let may_wait = is_on && now < until && !cluster.pdbs_of(pod).any(|pdb| pdb.forbids_all);
    let stage = match cluster.pods().get(&stand_in_of(pod)) {
        None if may_wait => Some(Stage::Begin),
        None => return None,
        Some(new) if new.surge != Surge::StandIn && (new.is_active() || !may_wait) => return None,
        // It took over and is leaving already. Its name is free for another once it has gone.
        Some(new) if new.surge != Surge::StandIn => None,
        Some(new) if !may_wait || new.is_terminal() => Some(Stage::GiveUp),
        Some(new) => may_hand_over(cluster, pod, new, now).then_some(Stage::HandOver),
    };
    Some((stage, until))
}

/// The node's own deadline needs no place here: near it, the drain deletes the pod rather than evicting it.
fn patience(node: &Node, pod: &Pod, now: Timestamp) -> Timestamp {
    let plus = |time: Timestamp, span| time.checked_add(span).unwrap_or(now);
    let since = match pod.surge {
        // No clock is that far ahead, so someone else wrote this.
        Surge::Since(since) if since.duration_since(now) > LONGEST_WAIT => return now,
        Surge::Since(since) => since,
        Surge::StandIn => pod.created,
        Surge::None => now,
    };
    let grace = SignedDuration::from_secs(pod.grace_period_seconds.clamp(0, AFTER_A_WARNING.as_secs()));
    let by_warning = warned_at(node).map(|warned| plus(warned, AFTER_A_WARNING - grace));
    plus(since, LONGEST_WAIT).min(by_warning.unwrap_or(Timestamp::MAX))
}

/// The ReplicaSet deletes the old pod without asking its protections, so they are asked here.
pub fn may_hand_over(cluster: &Snapshot, old: &Pod, new: &Pod, now: Timestamp) -> bool {
    let is_serving = new.surge == Surge::StandIn && new.is_active() && new.ready == Some(true);
    let has_room = |pdb: &Pdb| pdb.allowed as usize > rivals(cluster, old, &pdb.key, now) || old.ready != Some(true);
    let is_allowed = || cluster.pdbs_of(old).all(|pdb| !pdb.forbids_all && has_room(pdb));
    is_serving && old.is_active() && !old.is_protected(now) && is_allowed()
}

/// The other pods of the budget that drains want to evict. They go first, because a handover takes nothing from the
/// budget's allowance, which could then be spent twice.
fn rivals(cluster: &Snapshot, old: &Pod, pdb: &Key, now: Timestamp) -> usize {
    let draining = cluster.claims().values().filter(|claim| claim.is_deleting());
    let pods = draining.filter_map(|claim| cluster.node_of(claim)).flat_map(|node| cluster.pods_on(&node.name));
    pods.filter(|pod| pod.key != old.key && pod.surge == Surge::None && pod.ready == Some(true))
        .filter(|pod| pod.is_active() && pod.is_drained(now) && !pod.is_protected(now))
        .filter(|pod| cluster.pdbs_of(pod).any(|own| own.key == *pdb))
        .count()
}

/// Whether the set asks a pod to have been Ready for a while.
pub fn needs_to_settle(set: &ReplicaSet) -> bool {
    min_ready(set).is_positive()
}

/// Whether the set would count the pod as available.
pub fn is_available(pod: &v1::Pod, set: &ReplicaSet, now: Timestamp) -> bool {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.filter(|condition| condition.type_ == "Ready" && condition.status == "True");
    ready.flat_map(|ready| &ready.last_transition_time).any(|since| now.duration_since(since.0) >= min_ready(set))
}

fn min_ready(set: &ReplicaSet) -> SignedDuration {
    SignedDuration::from_secs(set.spec.min_ready_seconds.unwrap_or(0).into())
}

/// A pod can name any owner, but only the set's own pods have the labels that it selects.
pub fn check_owner(pod: &Pod, set: &ReplicaSet) -> Result<(), Unfit> {
    let selector = Selector::new(Some(&set.spec.selector));
    if selector.matches(&pod.class.labels) { Ok(()) } else { Err(Unfit::NotAlone) }
}

/// The Deployment to read, if the set is worth a closer look.
pub fn deployment_of(set: &ReplicaSet) -> Result<&str, Unfit> {
    let is_single = set.spec.replicas.unwrap_or(1) == 1;
    let owner = set.metadata.owner_references.iter().flatten().find(|owner| owner.kind == "Deployment");
    let owner = owner.filter(|_| is_single && set.metadata.deletion_timestamp.is_none());
    owner.map(|owner| owner.name.as_str()).ok_or(Unfit::NotAlone)
}

fn opt_out(set: &ReplicaSet) -> Option<&str> {
    set.spec.template.as_ref()?.metadata.as_ref()?.annotations.as_ref()?.get(EVICT_SURGE).map(String::as_str)
}

/// What the template says of surging, if that is neither `true` nor `false`.
pub fn bad_opt_out(set: &ReplicaSet) -> Option<&str> {
    opt_out(set).filter(|value| value.parse::<bool>().is_err())
}

/// Answers with the volume claims that both pods would mount. A rolling update shows that two may run at once.
pub fn check_workload<'a>(deployment: &Deployment, set: &'a ReplicaSet) -> Result<Vec<&'a str>, Unfit> {
    let template = set.spec.template.as_ref().ok_or(Unfit::NotAlone)?;
    let strategy = deployment.spec.strategy.clone().unwrap_or_default();
    let forbids_surge = match strategy.rolling_update.and_then(|update| update.max_surge) {
        Some(IntOrString::Int(count)) => count == 0,
        Some(IntOrString::String(share)) => share == "0%",
        None => false,
    };
    if deployment.spec.replicas.unwrap_or(1) != 1 {
        Err(Unfit::NotAlone)
    } else if opt_out(set) == Some("false") {
        Err(Unfit::OptedOut)
    } else if forbids_surge || strategy.type_.as_deref() == Some("Recreate") {
        Err(Unfit::NoSecondPod)
    } else if template.spec.iter().any(|spec| spec.node_name.as_ref().is_some_and(|name| !name.is_empty())) {
        Err(Unfit::Pinned)
    } else {
        let volumes = template.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
        Ok(volumes.filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.as_str())).collect())
    }
}

pub fn check_volume(volume: &PersistentVolumeClaim) -> Result<(), Unfit> {
    let mut modes = volume.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten());
    let is_shared = modes.any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany");
    if is_shared { Ok(()) } else { Err(Unfit::Volume(volume.metadata.name.clone().unwrap_or_default())) }
}

/// `template` is the ReplicaSet's, as the API server sent it, so that no field newer than Joiner is lost.
pub fn stand_in(old: &Pod, template: &Value) -> Value {
    let (key, metadata) = (stand_in_of(old), &template["metadata"]);
    let copy = |field: &str| metadata[field].as_object().cloned().unwrap_or_default();
    let (mut labels, mut annotations) = (copy("labels"), copy("annotations"));
    labels.remove(HASH);
    annotations.insert(Surge::ANNOTATION.into(), Surge::STAND_IN.into());
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": key.name,
            "namespace": key.namespace,
            "labels": labels,
            "annotations": annotations,
            "finalizers": metadata["finalizers"],
            "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": old.key.name, "uid": old.uid}],
        },
        "spec": template["spec"],
    })
}

/// The patch that makes a stand-in an ordinary pod of the set.
pub fn adoption(old: &Pod, set: &ReplicaSet) -> Value {
    let (name, uid) = (&set.metadata.name, &set.metadata.uid);
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true});
    let labels = json!({HASH: old.class.labels.get(HASH)});
    json!({"metadata": {"labels": labels, "annotations": {Surge::ANNOTATION: null}, "ownerReferences": [owner]}})
}
