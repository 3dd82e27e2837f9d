//! Which pods need a place.

use std::sync::Arc;

use jiff::Timestamp;

use super::slot::LeavingBy;
use crate::Snapshot;
use crate::model::{Pod, is_held};

/// Pending pods, and the pods that must leave deleting nodes.
pub fn waiting_pods(cluster: &Snapshot, now: Timestamp) -> Vec<Arc<Pod>> {
    let of_claims = cluster.claims().values().filter(|claim| claim.is_deleting()).filter_map(|c| cluster.node_of(c));
    let unclaimed = cluster.nodes().values().filter(|node| node.deletion.is_some() && cluster.claim_of(node).is_none());
    let mut leaving: Vec<_> = of_claims.chain(unclaimed).map(|node| &node.name).collect();
    leaving.sort();
    leaving.dedup();
    let displaced = leaving.into_iter().flat_map(|node| displaced_pods(cluster, node, now));
    cluster.unbound_pods().filter(|pod| pod.is_pending()).chain(displaced).cloned().collect()
}

/// The pods that will need another place if the node goes.
pub(crate) fn displaced_pods<'a>(
    cluster: &'a Snapshot,
    node: &str,
    now: Timestamp,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    cluster.pods_on(node).iter().filter(move |pod| has_successor(pod) && !is_held(cluster, pod, now))
}

/// The pods of nodes that a command holds but has not deleted yet.
pub(super) fn commanded_pods(cluster: &Snapshot, leaving_by: &LeavingBy) -> Vec<Arc<Pod>> {
    let held = cluster.claims().values().filter(|claim| !claim.is_deleting() && leaving_by(claim).is_some());
    let tenants = held.filter_map(|claim| cluster.node_of(claim)).flat_map(|node| cluster.pods_on(&node.name));
    tenants.filter(|pod| has_successor(pod)).cloned().collect()
}

fn has_successor(pod: &Pod) -> bool {
    pod.is_reschedulable() && !pod.is_bare()
}
