//! Instances that no claim names, and claims whose instance is gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use smol_str::SmolStr;

use super::termination::{holds_finalizer, is_stray};
use crate::Snapshot;
use crate::model::{Claim, Node, Pod, unresolved_launches};

/// A kubelet that restarts, or loses its connection, is back within this time.
const HICCUP: SignedDuration = SignedDuration::from_mins(1);

/// One of the cluster's instances that is not shutting down.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listed {
    pub provider_id: SmolStr,
    pub launch_id: Option<SmolStr>,
    pub launched_at: Timestamp,
}

/// What to do about an instance that has no claim.
#[derive(Debug, Clone, PartialEq)]
pub enum Disposal {
    /// Delete its Node under our finalizer, which makes it a stray.
    Drain(Arc<Node>),
    /// With its provider id.
    End(SmolStr),
}

/// `cluster` must be newer than the listing. An orphan whose Node is being drained needs nothing for now.
pub fn orphans(cluster: &Snapshot, instances: &[Listed], now: Timestamp) -> Vec<Disposal> {
    let unresolved = unresolved_launches(cluster);
    let is_orphan = |instance: &&Listed| {
        // A younger instance may have a claim that does not name it yet.
        now.duration_since(instance.launched_at) > SignedDuration::from_secs(30)
            && cluster.claims_with(&instance.provider_id).next().is_none()
            && instance.launch_id.as_ref().is_none_or(|id| !unresolved.contains(id))
    };
    let dispose =
        |orphan: &Listed| match cluster.nodes_with(&orphan.provider_id).find(|node| needs_drain(cluster, node, now)) {
            Some(node) => node.deletion.is_none().then(|| Disposal::Drain(node.clone())),
            None => Some(Disposal::End(orphan.provider_id.clone())),
        };
    instances.iter().filter(is_orphan).filter_map(dispose).collect()
}

fn needs_drain(cluster: &Snapshot, node: &Node, now: Timestamp) -> bool {
    let is_alive = node.is_ready() || node.condition("Ready").is_some_and(|it| now.duration_since(it.since) < HICCUP);
    let is_workload = |pod: &Arc<Pod>| pod.is_drained(now) && !pod.class.is_daemon();
    let has_workload = cluster.pods_on(&node.name).iter().any(is_workload);
    // A Node that is being deleted takes no new finalizer. Without ours, its drain is over or was called off by hand.
    let can_drain = node.deletion.is_none() || is_stray(cluster, node);
    can_drain && ((node.is_ready() && holds_finalizer(node)) || (is_alive && has_workload))
}

/// `cluster` must be older than the listing. A Ready Node outweighs a listing that omits its instance.
pub fn lost_claims<'a>(cluster: &'a Snapshot, instances: &[Listed], now: Timestamp) -> Vec<&'a Arc<Claim>> {
    let alive: BTreeSet<_> = instances.iter().map(|instance| &instance.provider_id).collect();
    let is_lost = |claim: &&Arc<Claim>| {
        claim.is_launched()
            && !claim.is_deleting()
            && !alive.contains(&claim.provider_id)
            && should_be_visible(claim, now)
            && !cluster.nodes_of(claim).any(|node| node.is_ready())
    };
    cluster.claims().values().filter(is_lost).collect()
}

/// EC2 may deny knowing an instance for a while after its launch.
pub fn should_be_visible(claim: &Claim, now: Timestamp) -> bool {
    let launched = claim.true_since(conditions::LAUNCHED).unwrap_or(claim.created());
    claim.is(conditions::REGISTERED) || now.duration_since(launched) > SignedDuration::from_mins(2)
}
