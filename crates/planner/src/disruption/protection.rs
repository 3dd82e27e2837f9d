//! What people have put on a node and its pods to keep them where they are.

use jiff::Timestamp;

use super::{Blocker, Reason, drift, repair};
use crate::Snapshot;
use crate::model::{Claim, Node, Pod};

/// Every one of them, the firmest first.
pub(crate) fn protectors<'a>(
    cluster: &'a Snapshot,
    claim: &Claim,
    node: &Node,
    reason: Reason,
    now: Timestamp,
) -> impl Iterator<Item = Blocker> + use<'a> {
    let pods = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active());
    let unreadable = |pod: &Pod| Some(Blocker::PodUnreadable { pod: pod.key.clone(), field: pod.unreadable.clone()? });
    let firm = (node.do_not_disrupt && !reason.repairs()).then_some(Blocker::NodeProtected).into_iter();
    let gang = cluster.holder(claim, node, now).filter(|_| !reason.repairs());
    let firm = firm.chain(gang.map(|gang| Blocker::HeldByGang { gang: gang.clone() }));
    let firm = firm.chain(pods.clone().filter_map(move |pod| unreadable(pod)));
    let unless = |is_overridden: bool| if is_overridden { 0 } else { usize::MAX };
    let has_leave = has_leave(claim, reason);
    let bare = bare_pods(cluster, node).take(unless(has_leave || repair::reboots(cluster, claim, reason, now)));
    // A repair brings a grace period of its own. That is nobody's word that a pod may be lost for good.
    let pods = pods.take(unless(has_leave || reason.repairs()));
    let protected = pods.clone().filter(move |pod| pod.is_protected(now));
    firm.chain(protected.map(|pod| Blocker::PodProtected { pod: pod.key.clone() }))
        .chain(bare.map(|pod| Blocker::BarePod { pod: pod.key.clone() }))
        .chain(pods.filter(move |pod| pod.is_drained(now)).filter_map(|pod| guard(cluster, pod)))
}

/// Those that would be lost with the node. Kubernetes ends them once it has been down for longer than they tolerate.
pub(crate) fn bare_pods<'a>(cluster: &'a Snapshot, node: &Node) -> impl Iterator<Item = &'a Pod> + use<'a> {
    cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active() && pod.is_bare()).map(AsRef::as_ref)
}

pub(super) fn check(
    cluster: &Snapshot,
    claim: &Claim,
    node: &Node,
    reason: Reason,
    now: Timestamp,
) -> Result<(), Blocker> {
    protectors(cluster, claim, node, reason, now).next().map_or(Ok(()), Err)
}

/// A grace period is the owner's word that pods may delay a roll or a repair, but not stop it. It covers no roll of
/// Joiner's own idea.
fn has_leave(claim: &Claim, reason: Reason) -> bool {
    let is_asked_for = || !drift::is_expiring(claim) && !drift::is_for_daemon_set(claim);
    claim.object.spec.termination_grace_period.is_some() && (reason.repairs() || (reason.rolls() && is_asked_for()))
}

fn guard(cluster: &Snapshot, pod: &Pod) -> Option<Blocker> {
    let mut pdbs = cluster.pdbs_of(pod);
    match (pdbs.next()?, pdbs.next()) {
        (first, Some(second)) => {
            Some(Blocker::SeveralPdbs { pod: pod.key.clone(), names: format!("{}, {}", first.key, second.key) })
        }
        (pdb, None) => (pdb.allowed == 0 && !pdb.exempts(pod)).then(|| Blocker::PdbExhausted { pdb: pdb.key.clone() }),
    }
}
