//! Cordons a new Node until its DaemonSets have their pods there, and until hints can be written for it.
//!
//! Pods that have been waiting reach a Node before its daemons exist, and a daemon of ordinary priority cannot preempt
//! them. The DaemonSet controller gives every one of its pods a toleration for the cordon.
//!
//! kube-scheduler drops a hint for a Node that is not Ready. Under the cordon it is Joiner that opens the Node, and so
//! can write the hints just before.

use jiff::{SignedDuration, Timestamp};
use joiner_api::{Labels, Taint, conditions};

use super::hints::is_contested;
use crate::Snapshot;
use crate::model::{Claim, DaemonSet, Node};

/// The DaemonSet controller creates twenty pods a second, for all of a burst's nodes together.
const PATIENCE: SignedDuration = SignedDuration::from_secs(30);
/// For a DaemonSet that has no pod anywhere, as admission may be refusing them all.
const PATIENCE_WITH_UNPROVEN: SignedDuration = SignedDuration::from_secs(10);
/// What makes the Node Ready, or lifts its startup taint, may be a pod that the cordon keeps out.
const LONGEST: SignedDuration = SignedDuration::from_mins(2);

/// The DaemonSets that belong on a Node with these labels, have no pod there, and could not make room for one.
fn awaited<'a>(
    cluster: &'a Snapshot,
    claim: &'a Claim,
    node: &'a Node,
    labels: &'a Labels,
) -> impl Iterator<Item = &'a DaemonSet> {
    cluster.daemon_sets.values().filter(move |set| {
        let daemon = crate::schedule::Daemon::of(cluster, set);
        let mut tenants = cluster.pods_on(&node.name).iter().map(|pod| &pod.class);
        let is_bound = tenants.any(|class| {
            class.namespace == set.key.namespace
                && class.owner.as_ref().is_some_and(|owner| owner.name == set.key.name)
                && class.is_daemon()
        });
        let label = |key: &str| labels.get(key).or_else(|| node.labels.get(key));
        !daemon.class.critical
            && !set.template.names_nodes
            && !is_bound
            && daemon.belongs(label, &claim.object.spec.taints)
    })
}

/// Whether the Node is cordoned as it registers. One that somebody else has cordoned stays theirs to open.
pub(super) fn is_due(cluster: &Snapshot, claim: &Claim, node: &Node, is_clear: bool) -> bool {
    let is_new = !claim.is(conditions::REGISTERED) && !node.unschedulable && !node.taints.iter().any(Taint::is_cordon);
    let awaits_hints = || !is_clear && !cluster.unhinted && claim.replaces.is_empty() && is_contested(cluster, claim);
    is_new && (awaited(cluster, claim, node, &claim.labels).next().is_some() || awaits_hints())
}

/// `clear_since` is when nothing but the cordon was first seen to keep pods off the Node.
pub(super) fn may_lift(
    cluster: &Snapshot,
    claim: &Claim,
    node: &Node,
    clear_since: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    let has_waited = |since: Option<Timestamp>, time| since.is_some_and(|since| now.duration_since(since) >= time);
    let patience =
        |set: &DaemonSet| if cluster.newest_daemon(set).is_some() { PATIENCE } else { PATIENCE_WITH_UNPROVEN };
    let mut awaited = awaited(cluster, claim, node, &node.labels);
    (clear_since.is_some() && awaited.all(|set| has_waited(clear_since, patience(set))))
        || has_waited(claim.true_since(conditions::REGISTERED), LONGEST)
}
