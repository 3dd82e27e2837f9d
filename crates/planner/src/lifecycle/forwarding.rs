//! Keeps a drained instance for as long as a load balancer may still send it traffic, which it forwards to other nodes.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::labels;

use crate::Snapshot;
use crate::disruption::replicas;
use crate::model::{Action, Node};

/// A network load balancer can send traffic for about this long after a target is deregistered.
const WAIT: Duration = Duration::from_secs(200);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Forwarding {
    balancer: String,
    until: Timestamp,
}

/// `deadline` is the drain's.
pub(super) fn forwarding(
    cluster: &Snapshot,
    node: &Node,
    deadline: Option<Timestamp>,
    now: Timestamp,
) -> Option<Forwarding> {
    let (claim, pool) = (cluster.claim_of(node), node.pool().and_then(|name| cluster.pools.get(name)));
    let was_never_target = claim.is_some_and(|claim| claim.label(labels::EXCLUDE_FROM_LOAD_BALANCERS).is_some());
    // Such a node's pods are down until the instance has ended.
    let is_awaited = pool.is_some_and(|pool| replicas::terminates_first(pool))
        || claim.and_then(|claim| claim.leaving_by()).is_some_and(|command| command.action == Action::TerminateFirst);
    if !node.is_ready() || was_never_target || is_awaited {
        return None;
    }
    // The Node is excluded just after the first of the two is deleted, and the other is deleted after that.
    let excluded = node.deletion.max(claim.and_then(|claim| claim.deletion()))?;
    let wait = pool.and_then(|pool| pool.tuning.load_balancer_wait).unwrap_or(WAIT);
    let until = excluded.saturating_add(wait).ok()?.min(deadline.unwrap_or(Timestamp::MAX));
    (now < until).then(|| cluster.balancers.targeting(&node.labels))?.map(|balancer| Forwarding { balancer, until })
}

impl fmt::Display for Forwarding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the instance stays until {:.0}, as {} may still send it traffic", self.until, self.balancer)
    }
}
