//! What people have put on a node and its pods to keep them where they are.

use jiff::Timestamp;

use super::{Blocker, Reason, drift};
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
    let firm = firm.chain(pods.clone().filter_map(move |pod| unreadable(pod)));
    let pods = pods.take(if overrides_pods(claim, reason) { 0 } else { usize::MAX });
    let protected = pods.clone().filter(move |pod| pod.is_protected(now));
    firm.chain(protected.map(|pod| Blocker::PodProtected { pod: pod.key.clone() }))
        .chain(pods.clone().filter(|pod| pod.is_bare()).map(|pod| Blocker::BarePod { pod: pod.key.clone() }))
        .chain(pods.filter(move |pod| pod.is_drained(now)).filter_map(|pod| guard(cluster, pod)))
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

/// A grace period is the owner's word that pods may delay a roll, but not stop it. It covers no roll of Joiner's own idea.
/// A repair brings a grace period of its own.
fn overrides_pods(claim: &Claim, reason: Reason) -> bool {
    let is_asked_for = || !drift::is_expiring(claim) && !drift::is_for_daemon_set(claim);
    reason.repairs() || (reason.rolls() && claim.object.spec.termination_grace_period.is_some() && is_asked_for())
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
