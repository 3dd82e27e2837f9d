//! Nodes that stay unhealthy are replaced, unless so many are that the fault is unlikely to be theirs.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Claim, Node, NodeCondition};

/// The condition for which a node is due for repair, if any.
pub fn overdue_condition(node: &Node, now: Timestamp) -> Option<&SmolStr> {
    let is_overdue = |c: &&NodeCondition| toleration(c).is_some_and(|limit| now.duration_since(c.since) >= limit);
    node.conditions.iter().find(is_overdue).map(|condition| &condition.kind)
}

/// Whether few enough of the pool's nodes look ill. Claims with no pool are judged against the whole cluster.
pub fn may_repair(cluster: &Snapshot, pool: &str) -> bool {
    let peers: Vec<_> = match pool {
        "" => cluster.nodes().values().collect(),
        _ => cluster.claims_in(pool).filter_map(|claim| cluster.node_of(claim)).collect(),
    };
    let ill = peers.iter().filter(|node| node.conditions.iter().any(|condition| toleration(condition).is_some()));
    ill.count() <= ceiling(peers.len())
}

/// How long a bad condition is borne. `None` when it is not bad.
fn toleration(condition: &NodeCondition) -> Option<SignedDuration> {
    match (condition.kind.as_str(), condition.status.as_str()) {
        ("AcceleratedHardwareReady", "False") => Some(SignedDuration::from_mins(10)),
        ("Ready", "False" | "Unknown")
        | ("StorageReady" | "NetworkingReady" | "KernelReady" | "ContainerRuntimeReady", "False") => {
            Some(SignedDuration::from_mins(30))
        }
        _ => None,
    }
}

/// A fifth, rounded up.
fn ceiling(nodes: usize) -> usize {
    nodes.div_ceil(5)
}

/// A claim whose instance the cloud reports as failing a status check, or as due for maintenance.
#[derive(Debug, Clone)]
pub struct Suspect {
    pub claim: Arc<Claim>,
    /// `None` for maintenance.
    pub failing_since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remedy {
    /// Drain it past budgets and annotations.
    Force,
    Drain,
    /// Too many of its pool's nodes are leaving already.
    Hold,
    /// The check may yet pass again, or the node is already draining as it should.
    Watch,
}

/// A remedy for each of one pool's suspects, in order.
///
/// At most a fifth of the pool leaves at a time. When more than that fail their checks the alarm may well be false, so
/// nothing is forced, and the next node goes only once the replacements are up.
pub fn triage(cluster: &Snapshot, pool: &str, suspects: &[Suspect], now: Timestamp) -> Vec<Remedy> {
    const GRACE: SignedDuration = SignedDuration::from_mins(2);
    // Counting a leaving node as well as its replacement would let each drain raise the ceiling for the next.
    let serving = cluster.claims_in(pool).filter(|claim| claim.is_initialized() && !claim.is_deleting());
    let most = ceiling(serving.count()).max(1);
    let widespread = suspects.iter().filter(|suspect| suspect.failing_since.is_some()).count() > most;
    let starting =
        cluster.claims_in(pool).filter(|claim| widespread && !claim.is_initialized() && !claim.is_deleting());
    let leaving = suspects.iter().filter(|suspect| suspect.claim.is_deleting());
    let mut room = most.saturating_sub(leaving.count() + starting.count());
    let remedy = |suspect: &Suspect| match suspect.failing_since {
        Some(since) if now.duration_since(since) < GRACE => Remedy::Watch,
        // A node that is down cannot wait behind those that are only due for maintenance.
        Some(_) if !widespread => Remedy::Force,
        _ if suspect.claim.is_deleting() => Remedy::Watch,
        _ if room == 0 => Remedy::Hold,
        _ => {
            room -= 1;
            Remedy::Drain
        }
    };
    suspects.iter().map(remedy).collect()
}
