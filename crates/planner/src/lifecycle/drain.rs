//! Which pods leave a terminating node next, and which volumes it must still let go of.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::resources::{CPU, MEMORY};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Key, Pod};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Drain {
    pub removals: Vec<Removal>,
    /// How many pods the node still waits for.
    pub awaited: usize,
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

/// Ordinary pods go first, then their daemons, then critical pods, then critical daemons.
///
/// Within a wave the largest come first, so that the scheduler places their successors before small ones split the room.
pub fn drain(cluster: &Snapshot, node: &str, deadline: Option<Timestamp>, now: Timestamp) -> Drain {
    let awaited: Vec<_> = cluster.pods_on(node).iter().filter(|pod| pod.is_drained(now)).collect();
    let wave = |pod: &Pod| (pod.class.critical, pod.class.is_daemon());
    let current = awaited.iter().map(|pod| wave(pod)).min();
    let removal = |pod: &&Arc<Pod>| {
        let may_evict = Some(wave(pod)) == current && pod.deletion.is_none() && !pod.is_protected(now);
        let means = deadline.and_then(|deadline| forced(pod, deadline, now)).or(may_evict.then_some(Means::Evict))?;
        Some(Removal { pod: Arc::clone(pod), means })
    };
    let mut removals: Vec<_> = awaited.iter().filter_map(removal).collect();
    removals.sort_by_key(|Removal { pod, .. }| Reverse([CPU, MEMORY].map(|name| pod.class.requests.get(name))));
    Drain { removals, awaited: awaited.len() }
}

/// A pod is deleted while it can still have its whole grace period before the deadline.
fn forced(pod: &Pod, deadline: Timestamp, now: Timestamp) -> Option<Means> {
    let left = deadline.duration_since(now);
    let is_due = match pod.deletion {
        None => left.as_secs() < pod.grace_period_seconds.max(0) || !left.is_positive(),
        // The margin covers the least grace and the API server's rounding, so that a pod is not deleted over and over.
        Some(end) => end.duration_since(deadline.max(now)) > SignedDuration::from_secs(2),
    };
    is_due.then(|| Means::Delete { grace_seconds: u32::try_from(left.as_secs().max(1)).unwrap_or(u32::MAX) })
}

/// The volumes still attached to a drained node, but for those of the pods that a drain leaves in place.
pub fn attached_volumes(cluster: &Snapshot, node: &str, now: Timestamp) -> Vec<SmolStr> {
    let storage = &cluster.storage;
    let staying = cluster.pods_on(node).iter().filter(|pod| !pod.is_drained(now) && !pod.is_terminal());
    let claims =
        staying.flat_map(|pod| pod.volume_claims.iter().map(|name| Key::new(pod.key.namespace.clone(), name.clone())));
    let kept: BTreeSet<_> = claims.filter_map(|key| storage.claims.get(&key)?.volume.as_ref()).collect();
    let attached = storage.attachments.values().filter(|attachment| attachment.node == node);
    attached
        .filter_map(|attachment| attachment.volume.as_ref())
        .filter(|volume| !kept.contains(volume))
        .cloned()
        .collect()
}
