//! All that is particular to each disruption reason. Screening, budgets, commands, the actors, the metrics and the
//! command line read a reason's [`Method`], and name no reason themselves.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::conditions;
use joiner_api::node_pool::{ConsolidationPolicy, DisruptionReason};

use super::candidate::require;
use super::{Blocker, Reason, drift, is_empty};
use crate::Snapshot;
use crate::model::{Claim, Gates, Node, Pool, ailments, is_ailing};

pub struct Method {
    /// In conditions, events and the budgets' gauges. It is the variant's name, under which a command is stored.
    pub name: &'static str,
    /// In logs and the other metrics.
    pub label: &'static str,
    /// Which of a NodePool's budgets cap it. Their `reasons` are fixed by Karpenter's CRD.
    pub budget: DisruptionReason,
    pub motive: Motive,
    pub strategy: Strategy,
    /// Completes "the node …".
    pub finding: &'static str,
    /// Whether the node itself shows the reason. Explanations lead with the first that does.
    pub(super) shows: fn(&Snapshot, &Claim) -> bool,
    /// Picks the candidates, and must hold until the claim is deleted. It is asked often, so it has to be cheap.
    pub(super) applies: fn(&Snapshot, &Pool, &Claim, &Node) -> Result<(), Blocker>,
    /// Sorts the candidates that go first to the front.
    pub(super) prioritize: fn(&Snapshot, &mut [Arc<Claim>]),
}

/// Why nodes go, which sets when they may.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Motive {
    /// Waits for `consolidateAfter`, for the pool's minimum age and for a burst of changes to end. Spares static pools.
    Savings,
    /// Starts as soon as a budget allows. It rolls in the cluster's waves, behind the health gate.
    Upkeep,
    /// Goes ahead of the others, and keeps to the pool's budgets alone. Pods that would be made again can only delay it.
    Repair,
}

/// What becomes of the pods.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strategy {
    /// None of them counts, so nothing is bought.
    Delete,
    /// Each node's pods get room elsewhere, whatever that costs.
    Replace,
    /// They move if that is cheaper, from several nodes and pools at once.
    Repack,
}

const UNHEALTHY: Method = Method {
    name: "Unhealthy",
    label: "unhealthy",
    budget: DisruptionReason::Unhealthy,
    motive: Motive::Repair,
    strategy: Strategy::Replace,
    finding: "is unhealthy",
    shows: |cluster, claim| cluster.node_of(claim).is_some_and(|node| is_ailing(node)),
    applies: |cluster, _, _, node| {
        require(cluster.gates.repair, Blocker::RepairOff)?;
        require(is_ailing(node), Blocker::Healthy)
    },
    prioritize: |cluster, claims| {
        claims.sort_by_cached_key(|claim| cluster.nodes_of(claim).flat_map(|it| ailments(it)).map(|it| it.due()).min());
    },
};

const EMPTY: Method = Method {
    name: "Empty",
    label: "empty",
    budget: DisruptionReason::Empty,
    motive: Motive::Savings,
    strategy: Strategy::Delete,
    finding: "is empty",
    shows: |cluster, claim| cluster.node_of(claim).is_some_and(|node| is_empty(cluster, node)),
    applies: |cluster, _, _, node| require(is_empty(cluster, node), Blocker::NotEmpty),
    prioritize: |_, _| {},
};

const DRIFTED: Method = Method {
    name: "Drifted",
    label: "drifted",
    budget: DisruptionReason::Drifted,
    motive: Motive::Upkeep,
    strategy: Strategy::Replace,
    finding: "has drifted",
    shows: |_, claim| claim.is(conditions::DRIFTED),
    applies: |_, _, claim, _| require(claim.is(conditions::DRIFTED), Blocker::NotDrifted),
    prioritize: |cluster, claims| {
        claims.sort_by_cached_key(|claim| {
            let can_wait = !drift::is_advised(claim, &cluster.pools[&claim.pool]);
            let end = claim.object.spec.expire_after.after(claim.created()).filter(|_| drift::is_expiring(claim));
            let is_occupied = cluster.node_of(claim).is_some_and(|node| !is_empty(cluster, node));
            let mut pods = cluster.node_of(claim).into_iter().flat_map(|node| cluster.pods_on(&node.name));
            let is_sound = !pods.any(|pod| pod.is_reschedulable() && pod.ready == Some(false));
            (can_wait, end.unwrap_or(Timestamp::MAX), is_occupied, is_sound, claim.true_since(conditions::DRIFTED))
        });
    },
};

const UNDERUTILIZED: Method = Method {
    name: "Underutilized",
    label: "underutilized",
    budget: DisruptionReason::Underutilized,
    motive: Motive::Savings,
    strategy: Strategy::Repack,
    finding: "has a cheaper place for its pods",
    // Only a search can tell, so it is what remains when no other reason shows.
    shows: |_, _| true,
    applies: |_, pool, _, _| {
        let policy = pool.object.spec.disruption.consolidation_policy;
        require(policy != ConsolidationPolicy::WhenEmpty, Blocker::OnlyWhenEmpty)
    },
    prioritize: |_, _| {},
};

impl Reason {
    pub fn method(self) -> &'static Method {
        match self {
            Self::Unhealthy => &UNHEALTHY,
            Self::Empty => &EMPTY,
            Self::Drifted => &DRIFTED,
            Self::Underutilized => &UNDERUTILIZED,
        }
    }

    /// Those of [`Self::ALL`] that the gates leave on.
    pub fn all_on(gates: Gates) -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(move |reason| gates.repair || !reason.repairs())
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|reason| reason.method().name == name)
    }

    /// Whether it is a kind of consolidation.
    pub fn saves(self) -> bool {
        self.method().motive == Motive::Savings
    }

    pub fn rolls(self) -> bool {
        self.method().motive == Motive::Upkeep
    }

    pub fn repairs(self) -> bool {
        self.method().motive == Motive::Repair
    }

    /// Whether it stops for pods that have failed on new nodes. An empty node has none to move, and a broken one is no
    /// better a place for them.
    pub(super) fn heeds_the_health_gate(self) -> bool {
        self.strategy() != Strategy::Delete && !self.repairs()
    }

    pub fn strategy(self) -> Strategy {
        self.method().strategy
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.method().name)
    }
}
