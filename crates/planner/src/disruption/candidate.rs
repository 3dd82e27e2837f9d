//! What keeps a node that could otherwise leave.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::node_pool::ConsolidationPolicy;
use joiner_api::{conditions, labels};
use smol_str::SmolStr;

use super::Reason;
use super::timers::consolidate_after;
use crate::Snapshot;
use crate::model::{Claim, Key, Node, Pod};
use crate::schedule::{self, Inputs};

/// How long a new node is left to fill up. kube-scheduler retries a waiting pod within this time.
const SETTLING: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    #[error("it has no initialized Node")]
    Uninitialized,
    #[error("it is already leaving")]
    Leaving,
    #[error("its NodePool or that pool's instance types are not known")]
    UnknownPool,
    #[error("its instance type, zone or capacity type is not known")]
    UnknownOffering,
    #[error("it has not drifted")]
    NotDrifted,
    #[error("its NodePool is not consolidated")]
    NeverConsolidated,
    #[error("its NodePool's consolidateAfter has not passed since a pod came or went")]
    RecentlyActive,
    #[error("its NodePool consolidates only empty nodes")]
    OnlyWhenEmpty,
    #[error("it is not empty")]
    NotEmpty,
    #[error("it is empty")]
    Empty,
    #[error("the Node has the karpenter.sh/do-not-disrupt annotation")]
    NodeProtected,
    #[error("pod {pod} has the karpenter.sh/do-not-disrupt annotation")]
    PodProtected { pod: Key },
    #[error("Pdb prevents pod evictions (PodDisruptionBudget=[{pdb}])")]
    PdbExhausted { pdb: Key },
    #[error("pod {pod} matches more than one Pdb ({names}), so it cannot be evicted")]
    SeveralPdbs { pod: Key, names: String },
    #[error("it has just joined, and its pods may still be arriving")]
    Settling,
    #[error("it is nominated for pods that are waiting for a node")]
    Nominated,
    #[error("it is taking in the pods of {from}")]
    Receiving { from: SmolStr },
}

impl Blocker {
    /// Whether it passes by itself within moments, perhaps with no change to the node.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Settling | Self::Nominated | Self::Receiving { .. })
    }

    pub fn is_pdb(&self) -> bool {
        matches!(self, Self::PdbExhausted { .. } | Self::SeveralPdbs { .. })
    }
}

/// Judges many claims against one snapshot, and works out once what they have in common.
pub struct Screen<'a> {
    inputs: Inputs<'a>,
    receivers: OnceCell<BTreeMap<&'a str, &'a SmolStr>>,
    nominated: OnceCell<BTreeSet<SmolStr>>,
}

impl<'a> Screen<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        Self { inputs, receivers: OnceCell::new(), nominated: OnceCell::new() }
    }

    /// Whether a command may start on the claim, budgets aside.
    pub fn check(&self, claim: &Claim, reason: Reason) -> Result<(), Blocker> {
        let Inputs { cluster, catalog, now, .. } = self.inputs;
        let node = subject(cluster, claim, reason)?;
        if claim.leaving_by().is_some() || node.is_tainted_disrupted() {
            return Err(Blocker::Leaving);
        }
        let market = catalog.market(&claim.pool).ok_or(Blocker::UnknownPool)?;
        let known = claim.label(labels::INSTANCE_TYPE).and_then(|name| market.find_type(name)).is_some()
            && claim.label(labels::ZONE).and(claim.label(labels::CAPACITY_TYPE)).is_some();
        require(known || reason != Reason::Underutilized, Blocker::UnknownOffering)?;
        protections(cluster, claim, node, reason, now)?;
        let age = claim.true_since(conditions::INITIALIZED).map(|since| now.duration_since(since));
        require(reason == Reason::Drifted || age >= Some(SETTLING), Blocker::Settling)?;
        if let Some(&from) = self.receivers.get_or_init(|| receivers(cluster)).get(claim.name.as_str()) {
            return Err(Blocker::Receiving { from: from.clone() });
        }
        let nominated = self.nominated.get_or_init(|| nominated(self.inputs));
        require(!nominated.contains(&claim.name) && !nominated.contains(&node.name), Blocker::Nominated)
    }
}

/// Whether the reason applies to the claim at all. Cheap, unlike [`Screen::check`].
pub fn is_subject(cluster: &Snapshot, claim: &Claim, reason: Reason) -> bool {
    claim.leaving_by().is_none() && subject(cluster, claim, reason).is_ok()
}

/// Whether no pod on the node counts. A low enough deletion cost or priority makes a pod count for nothing.
pub fn is_empty(cluster: &Snapshot, node: &Node) -> bool {
    !cluster.pods_on(&node.name).iter().any(|pod| pod.is_reschedulable() && pod.eviction_cost() > 0.0)
}

pub(super) fn subject<'a>(cluster: &'a Snapshot, claim: &Claim, reason: Reason) -> Result<&'a Arc<Node>, Blocker> {
    let node = standing(cluster, claim, reason)?;
    if reason != Reason::Drifted {
        require(claim.is(conditions::CONSOLIDATABLE), Blocker::RecentlyActive)?;
        require(reason == Reason::Empty || !is_empty(cluster, node), Blocker::Empty)?;
    }
    Ok(node)
}

/// The part of being a subject that must hold until the claim is deleted.
pub(super) fn standing<'a>(cluster: &'a Snapshot, claim: &Claim, reason: Reason) -> Result<&'a Arc<Node>, Blocker> {
    let node = cluster.node_of(claim).filter(|_| claim.is_initialized()).ok_or(Blocker::Uninitialized)?;
    require(!claim.is_deleting() && node.deletion.is_none(), Blocker::Leaving)?;
    let pool = cluster.pools.get(&claim.pool).ok_or(Blocker::UnknownPool)?;
    let policy = pool.object.spec.disruption.consolidation_policy;
    match reason {
        Reason::Drifted => require(claim.is(conditions::DRIFTED), Blocker::NotDrifted),
        _ if consolidate_after(pool).is_none() => Err(Blocker::NeverConsolidated),
        Reason::Empty => require(is_empty(cluster, node), Blocker::NotEmpty),
        Reason::Underutilized => require(policy != ConsolidationPolicy::WhenEmpty, Blocker::OnlyWhenEmpty),
    }?;
    Ok(node)
}

pub(super) fn protections(
    cluster: &Snapshot,
    claim: &Claim,
    node: &Node,
    reason: Reason,
    now: Timestamp,
) -> Result<(), Blocker> {
    require(!node.do_not_disrupt, Blocker::NodeProtected)?;
    // The grace period is the owner's word that pods may delay a roll, but not stop it.
    if reason == Reason::Drifted && claim.object.spec.termination_grace_period.is_some() {
        return Ok(());
    }
    let mut pods = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active());
    if let Some(pod) = pods.clone().find(|pod| pod.is_protected(now)) {
        return Err(Blocker::PodProtected { pod: pod.key.clone() });
    }
    pods.try_for_each(|pod| if pod.is_drained(now) { evictable(cluster, pod) } else { Ok(()) })
}

fn evictable(cluster: &Snapshot, pod: &Pod) -> Result<(), Blocker> {
    let mut pdbs = cluster.pdbs_of(pod);
    match (pdbs.next(), pdbs.next()) {
        (Some(first), Some(second)) => {
            Err(Blocker::SeveralPdbs { pod: pod.key.clone(), names: format!("{}, {}", first.key, second.key) })
        }
        (Some(pdb), None) if pdb.allowed == 0 && !pdb.exempts(pod) => {
            Err(Blocker::PdbExhausted { pdb: pdb.key.clone() })
        }
        _ => Ok(()),
    }
}

/// Whether a command's node may yet send pods elsewhere. Terminating pods count: their successors may not exist yet.
pub(super) fn is_sending(cluster: &Snapshot, claim: &Claim) -> bool {
    let pods = cluster.node_of(claim).map_or(&[][..], |node| cluster.pods_on(&node.name));
    !claim.is_deleting() || pods.iter().any(|pod| !pod.is_terminal() && !pod.class.is_tied_to_node())
}

/// The hosts that commands count on, each with a claim whose pods it is to take.
fn receivers(cluster: &Snapshot) -> BTreeMap<&str, &SmolStr> {
    let mut receivers = BTreeMap::new();
    for claim in cluster.claims().values() {
        if let Some(command) = claim.leaving_by().filter(|_| is_sending(cluster, claim)) {
            let hosts = command.moves.iter().map(|step| &step.to).chain(&command.replacements);
            receivers.extend(hosts.map(|host| (host.as_str(), &claim.name)));
        }
    }
    receivers
}

/// The hosts that waiting pods are about to use. It is derived rather than remembered, so that it holds whichever
/// replica plans those pods, and straight after a restart.
fn nominated(inputs: Inputs) -> BTreeSet<SmolStr> {
    let held = inputs.cluster.unbound_pods().filter(|pod| pod.is_active()).filter_map(|pod| pod.nominated_node.clone());
    let mut hosts: BTreeSet<SmolStr> = held.collect();
    if !schedule::waiting_pods(inputs.cluster, inputs.now).is_empty() {
        hosts.extend(schedule::plan(inputs, &|_| true).placements.into_iter().map(|placement| placement.host));
    }
    hosts
}

fn require(holds: bool, otherwise: Blocker) -> Result<(), Blocker> {
    if holds { Ok(()) } else { Err(otherwise) }
}
