//! Which pods leave a terminating node next, and which volumes it must still let go of.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::resources::{CPU, MEMORY, PODS};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Key, Node, Pod, drained_since, is_latecomer, wave};

/// A drain is looked at every second, and a deletion takes a moment to land.
const EARLY_SECONDS: i64 = 2;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Drain {
    pub removals: Vec<Removal>,
    /// How many pods the node still waits for.
    pub awaited: usize,
    /// No taint keeps the successor of a pod that is about to go off the Node, so it must be made to look full.
    pub needs_seal: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Removal {
    pub pod: Arc<Pod>,
    pub means: Means,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Means {
    Evict,
    /// Past budgets and annotations, because the node's deadline is near.
    Delete {
        grace_seconds: u32,
    },
}

/// Within a wave the largest come first, so that the scheduler places their successors before small ones split the room.
pub fn drain(cluster: &Snapshot, node: &Node, deadline: Option<Timestamp>, now: Timestamp) -> Drain {
    let (awaited, since) = (awaited(cluster, node, deadline, now), drained_since(cluster, node));
    let current = awaited.iter().map(|pod| wave(pod, since)).min();
    let is_open = node.allocatable.get(PODS) > 0;
    let surges = node.pool().and_then(|pool| cluster.pools.get(pool)).is_some_and(|pool| pool.tuning.evict_surge);
    let (mut removals, mut needs_seal) = (Vec::new(), false);
    for &pod in &awaited {
        let may_evict = Some(wave(pod, since)) == current && pod.deletion.is_none() && !pod.is_protected(now);
        let forced = deadline.and_then(|deadline| forced(pod, deadline, now));
        let would_return = is_open && pod.tolerates_drain();
        // The kubelet undoes a seal every ten seconds, so none is kept up for a pod that its budget holds.
        // A stand-in may open that budget.
        let has_turn = || surges || pod.ready != Some(true) || cluster.pdbs_of(pod).all(|pdb| pdb.allowed > 0);
        needs_seal |= would_return && (forced.is_some() || pod.deletion.is_some() || (may_evict && has_turn()));
        let means = forced.or((may_evict && !would_return).then_some(Means::Evict));
        removals.extend(means.map(|means| Removal { pod: Arc::clone(pod), means }));
    }
    removals.sort_by_key(|Removal { pod, .. }| Reverse([CPU, MEMORY].map(|name| pod.class.requests.get(name))));
    Drain { removals, awaited: awaited.len(), needs_seal }
}

/// A pod that has no other place can slip in between two seals, and so can each of its successors. When that has
/// happened twice running, only the end of the node stops it, so the drain waits for neither pod.
fn awaited<'a>(cluster: &'a Snapshot, node: &Node, deadline: Option<Timestamp>, now: Timestamp) -> Vec<&'a Arc<Pod>> {
    let since = drained_since(cluster, node);
    let drained = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_drained(now));
    let latecomers: Vec<_> = drained.clone().filter(|pod| is_latecomer(pod, since)).collect();
    let bounces = |pod: &Pod| latecomers.iter().any(|other| succeeds(pod, other) || succeeds(other, pod));
    let is_over = deadline.is_some_and(|deadline| now >= deadline);
    let is_given_up = |pod: &Pod| is_latecomer(pod, since) && (is_over || (!pod.is_protected(now) && bounces(pod)));
    drained.filter(|pod| !is_given_up(pod)).collect()
}

/// Whether `next` is like `previous`, and came once that had been told to stop.
fn succeeds(next: &Pod, previous: &Pod) -> bool {
    let came = next.bound_at.unwrap_or(next.created);
    let came_after = |end: Timestamp| end.duration_since(came).as_secs() <= previous.grace_period_seconds;
    next.uid != previous.uid && next.class.kin == previous.class.kin && previous.deletion.is_some_and(came_after)
}

/// A pod is deleted while it can still have its whole grace period before the deadline.
fn forced(pod: &Pod, deadline: Timestamp, now: Timestamp) -> Option<Means> {
    let (left, grace) = (deadline.duration_since(now).as_secs(), pod.grace_period_seconds.max(0));
    let is_due = match pod.deletion {
        None => left <= grace.saturating_add(EARLY_SECONDS),
        // The margin covers the least grace and the API server's rounding, so that a pod is not deleted over and over.
        Some(end) => end.duration_since(deadline.max(now)) > SignedDuration::from_secs(2),
    };
    is_due.then(|| Means::Delete { grace_seconds: u32::try_from(left.min(grace).max(1)).unwrap_or(u32::MAX) })
}

/// The volumes still attached to a drained node, but for those of the pods that a drain leaves in place.
pub fn attached_volumes(cluster: &Snapshot, node: &Node, now: Timestamp) -> Vec<SmolStr> {
    let (storage, awaited) = (&cluster.storage, awaited(cluster, node, None, now));
    let staying = cluster.pods_on(&node.name).iter().filter(|pod| !awaited.contains(pod) && !pod.is_terminal());
    let claims =
        staying.flat_map(|pod| pod.volume_claims.iter().map(|name| Key::new(pod.key.namespace.clone(), name.clone())));
    let kept: BTreeSet<_> = claims.filter_map(|key| storage.claims.get(&key)?.volume.as_ref()).collect();
    let attached = storage.attachments.values().filter(|attachment| attachment.node == node.name);
    attached
        .filter_map(|attachment| attachment.volume.as_ref())
        .filter(|volume| !kept.contains(volume))
        .cloned()
        .collect()
}
