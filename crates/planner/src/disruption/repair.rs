//! When an unhealthy node may be repaired.

use jiff::{SignedDuration, Timestamp};

use super::budget::Usage;
use super::candidate::{self, require};
use super::{Blocker, Reason};
use crate::Snapshot;
use crate::model::reboot::is_returning;
use crate::model::{Claim, Cure, Diagnosis, Node, ailments, diagnose, epidemic, headcount, shuns_repair};

/// The agent that reported a fault starts after the kubelet, so its old report outlasts a reboot for a moment.
const AGENT_TAKES: SignedDuration = SignedDuration::from_mins(1);

/// What must hold from the choice of the node until its drain begins.
pub(super) fn is_due(cluster: &Snapshot, claim: &Claim, node: &Node, now: Timestamp) -> Result<(), Blocker> {
    let first = ailments(node).min_by_key(|ailment| ailment.due()).ok_or(Blocker::Healthy)?;
    let reported = claim.rebooted.and_then(|at| at.checked_add(AGENT_TAKES).ok());
    let until = first.due().max(reported.unwrap_or(Timestamp::MIN));
    require(until <= now, Blocker::Tolerated { condition: first.condition.kind.clone(), until })?;
    require(!is_returning(cluster, claim, node, now), Blocker::Rebooting)?;
    require(!shuns_repair(claim, node), Blocker::RepairRefused)
}

/// Fails while so many nodes are unhealthy that the fault is unlikely to be theirs.
pub(crate) fn breaker(cluster: &Snapshot, pool: &str) -> Result<(), Blocker> {
    // Every new Node is not Ready at first, so a repair's own replacement would stop it.
    let started = |pool: &str| {
        let claims = cluster.claims_in(pool).filter(|claim| claim.is_initialized());
        claims.filter_map(|claim| cluster.node_of(claim)).map(AsRef::as_ref)
    };
    if let Some((ill, nodes)) = epidemic(started(pool)) {
        return Err(Blocker::Epidemic { ill, nodes });
    }
    // Each small pool's fifth rounds up to a node, so the outage of a zone could pass them all.
    let open = cluster.pools.keys().filter(|pool| epidemic(started(pool)).is_none());
    let down: Vec<_> = open.flat_map(|pool| started(pool)).filter(|node| !node.is_ready()).collect();
    let is_starting = |node: &Node| cluster.claim_of(node).is_some_and(|claim| !claim.is_initialized());
    let all: Vec<_> = cluster.nodes().values().map(AsRef::as_ref).filter(|node| !is_starting(node)).collect();
    let (down, nodes) = (down.len(), headcount(&all, &down));
    require(down <= nodes.div_ceil(5), Blocker::Outage { down, nodes })
}

/// `None` unless the reason is repair, and that is due.
pub(super) fn diagnosis<'a>(
    cluster: &'a Snapshot,
    claim: &Claim,
    reason: Reason,
    now: Timestamp,
) -> Option<Diagnosis<'a>> {
    diagnose(cluster, claim, cluster.node_of(claim).filter(|_| reason.repairs())?, now)
}

/// Whether the node would keep its instance, and so its data and its place under every limit.
pub(super) fn reboots(cluster: &Snapshot, claim: &Claim, reason: Reason, now: Timestamp) -> bool {
    diagnosis(cluster, claim, reason, now).is_some_and(|diagnosis| diagnosis.cure == Cure::Reboot)
}

/// The last look at a reboot that has its permit.
pub fn may_reboot(cluster: &Snapshot, claim: &Claim, reason: Reason, now: Timestamp) -> bool {
    let has_room = || {
        let usage = Usage::of(cluster, &claim.pool, &Default::default());
        usage.room(cluster, &cluster.pools[&claim.pool], reason, now) > 0
    };
    claim.leaving_by().is_none()
        && candidate::standing(cluster, claim, reason).and_then(|node| is_due(cluster, claim, node, now)).is_ok()
        && breaker(cluster, &claim.pool).is_ok()
        && reboots(cluster, claim, reason, now)
        && has_room()
}
