//! When a drain stops respecting budgets and annotations.

use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::{self, annotations};

use super::warning::ends_at;
use super::{Claim, Node, diagnose, reboot, shuns_repair};
use crate::Snapshot;

/// EC2's clock is not ours, and a kubelet takes a moment to hear of a deletion.
const MARGIN: SignedDuration = SignedDuration::from_secs(5);
/// EC2 starts to terminate the instances of a capacity block this long before it ends.
const BLOCK_CLEARED: SignedDuration = SignedDuration::from_mins(30);

/// The time by which a node's pods must have stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Due {
    pub at: Timestamp,
    /// When EC2 takes the instance, if that is the reason.
    pub ends_at: Option<Timestamp>,
}

impl fmt::Display for Due {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "its pods are deleted by {:.0}", self.at)?;
        self.ends_at.map_or(Ok(()), |end| write!(f, ", because EC2 takes the instance at {end:.0}"))
    }
}

/// The deadline that is written on the claim.
pub fn deadline(claim: &Claim) -> Option<Timestamp> {
    claim.annotation(annotations::TERMINATION_TIMESTAMP)?.parse().ok()
}

/// The earliest of a node's deadlines. A drain that has not begun is taken to begin now.
pub fn due(cluster: &Snapshot, node: &Node, now: Timestamp) -> Option<Due> {
    let claim = cluster.claim_of(node);
    let grace = match claim {
        Some(claim) => claim.object.spec.termination_grace_period.as_ref(),
        None => {
            let pool = node.pool().and_then(|name| cluster.pools.get(name));
            pool.and_then(|pool| pool.object.spec.template.spec.termination_grace_period.as_ref())
        }
    };
    let by_grace = || {
        let of_repair = claim.and_then(|claim| repair_grace(cluster, claim, node, now));
        let shortest = grace.and_then(|grace| grace.duration()).into_iter().chain(of_repair).min()?;
        drained_since(cluster, node).unwrap_or(now).checked_add(shortest).ok()
    };
    let own = claim.and_then(|claim| deadline(claim)).or_else(by_grace).map(|at| Due { at, ends_at: None });
    let ends = [ends_at(node), block_cleared_at(cluster, node, now)].into_iter().flatten();
    let imposed = ends.filter_map(|end| Some(Due { at: end.checked_sub(MARGIN).ok()?, ends_at: Some(end) }));
    imposed.chain(own).min_by_key(|due| due.at)
}

/// A repair that is only due counts too, so that its plan has room for the pods that would otherwise be held.
fn repair_grace(cluster: &Snapshot, claim: &Claim, node: &Node, now: Timestamp) -> Option<Duration> {
    if let Some(command) = claim.leaving_by() {
        command.grace_seconds.map(Duration::from_secs)
    } else if drained_since(cluster, node).is_some() {
        claim.reboot_ended(reboot::FAILED).and_then(|_| claim.reboot_grace())
    } else if cluster.gates.repair && !shuns_repair(claim, node) {
        diagnose(cluster, claim, node, now).map(|diagnosis| diagnosis.grace)
    } else {
        None
    }
}

pub(crate) fn drained_since(cluster: &Snapshot, node: &Node) -> Option<Timestamp> {
    cluster.claim_of(node).and_then(|claim| claim.deletion()).or(node.deletion)
}

/// Only once the end is near, because a block can be extended.
fn block_cleared_at(cluster: &Snapshot, node: &Node, now: Timestamp) -> Option<Timestamp> {
    let id = node.labels.get(labels::RESERVATION_ID)?;
    let statuses = cluster.node_classes.values().flat_map(|class| &class.status);
    let mut reservations = statuses.flat_map(|status| &status.capacity_reservations);
    let block = reservations.find(|held| held.id.as_str() == id.as_str() && held.is_ending(now))?;
    block.end_time.as_ref()?.0.checked_sub(BLOCK_CLEARED).ok()
}
