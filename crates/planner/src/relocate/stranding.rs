//! Stops a cycle in which a move strands a pod, a node is bought for it, and the next move strands it again.
//!
//! A claim that is bought for the pods of a move counts the strandings that led to it. From the third, nodes that run
//! such pods are left alone, and for twice as long each time.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::NodeClaim;
use joiner_api::labels::annotations::STRANDED;

use crate::Snapshot;
use crate::backoff::Backoff;
use crate::model::{Claim, ClassId, Reason};
use crate::schedule::Launch;

/// A scale-up during a drain looks like a stranding, so the first two are forgiven.
const PAUSES: Backoff = Backoff { forgiven: 2, first: Duration::from_mins(30), longest: Duration::from_hours(16) };

/// For each kin that a consolidation is moving now, how many strandings came before.
pub struct Strandings(BTreeMap<ClassId, u32>);

impl Strandings {
    pub fn new(cluster: &Snapshot) -> Self {
        let (mut moving, mut marked) = (BTreeMap::new(), Vec::new());
        for claim in cluster.claims().values() {
            marked.extend(claim.strandings.map(|count| (claim, count)));
            let command = claim.leaving_by().filter(|command| command.reason == Reason::Underutilized);
            for step in command.iter().filter(|_| claim.is_deleting()).flat_map(|command| &command.moves) {
                let before: &mut u32 = moving.entry(step.kin(cluster)).or_default();
                *before = claim.strandings.unwrap_or(0).max(*before);
            }
        }
        if moving.is_empty() {
            return Self(moving);
        }
        let may_surge = may_surge(cluster);
        for (claim, count) in marked {
            for class in bought_for(cluster, claim, may_surge) {
                moving.entry(class).and_modify(|before| *before = count.max(*before));
            }
        }
        for pod in cluster.unbound_pods() {
            if let Some(&before) = pod.original().and_then(|key| moving.get(&cluster.pods().get(&key)?.class.kin)) {
                moving.insert(pod.class.kin, before);
            }
        }
        Self(moving)
    }

    /// The launch's claim, marked if it is bought for a pod that a move has stranded.
    pub fn claim_for(&self, launch: &Launch, name: &str) -> NodeClaim {
        let mut claim = launch.to_claim(name);
        if let Some(before) = launch.pods.iter().filter_map(|pod| self.0.get(&pod.class.kin)).max() {
            let count = before.saturating_add(1).to_string();
            claim.metadata.annotations.get_or_insert_default().insert(STRANDED.into(), count);
        }
        claim
    }
}

/// The kins that no consolidation may move, and until when.
pub(super) fn pauses(cluster: &Snapshot, now: Timestamp) -> BTreeMap<ClassId, Timestamp> {
    let (mut pauses, may_surge) = (BTreeMap::new(), may_surge(cluster));
    for claim in cluster.claims().values() {
        let pause = PAUSES.pause(claim.strandings.unwrap_or(0));
        let end = claim.created().checked_add(pause);
        let Some(end) = end.ok().filter(|&end| !pause.is_zero() && end > now) else { continue };
        for class in bought_for(cluster, claim, may_surge) {
            pauses.entry(class).and_modify(|known: &mut Timestamp| *known = end.max(*known)).or_insert(end);
        }
    }
    pauses
}

fn may_surge(cluster: &Snapshot) -> bool {
    cluster.pools.values().any(|pool| pool.tuning.evict_surge)
}

/// A stand-in changes its kin when it takes over. So where there may be stand-ins, a node's pods count too.
fn bought_for<'a>(cluster: &'a Snapshot, claim: &'a Claim, may_surge: bool) -> impl Iterator<Item = ClassId> {
    let pods = cluster.node_of(claim).filter(|_| may_surge).into_iter().flat_map(|node| cluster.pods_on(&node.name));
    cluster
        .seats(claim)
        .into_owned()
        .into_keys()
        .chain(pods.filter(|pod| pod.is_reschedulable()).map(|pod| pod.class.kin))
}
