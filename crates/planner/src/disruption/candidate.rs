//! What keeps a node that could otherwise leave.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::tuning::{BUDGET_ZONES_AT_ONCE, CONSOLIDATE_MIN_AGE, DRIFT_TERMINATE_FIRST};
use joiner_api::{Resources, conditions, labels};
use smol_str::SmolStr;

use super::budget::zones::{self, Zones};
use super::local::LocalVolumes;
use super::turn::Queue;
use super::{Reason, Strategy, protection, repair, replicas, terminate_first, together};
use crate::Snapshot;
use crate::limits::{self, Breach};
use crate::model::{Claim, GangKey, Key, Node, Pod, Protection, guarded_evictions, holds, is_held};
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
    #[error("the feature gate NodeRepair is off")]
    RepairOff,
    #[error("it is healthy")]
    Healthy,
    #[error("its condition {condition} has until {until:.0} to pass")]
    Tolerated { condition: SmolStr, until: Timestamp },
    #[error("it has the karpenter.sh/do-not-repair annotation")]
    RepairRefused,
    #[error("{ill} of its NodePool's {nodes} nodes are unhealthy, and repair stops above 20%")]
    Epidemic { ill: usize, nodes: usize },
    #[error("{down} of the cluster's {nodes} nodes are not Ready, and repair stops above 20%")]
    Outage { down: usize, nodes: usize },
    #[error("it is being rebooted")]
    Rebooting,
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
    #[error("it holds the local volume of PersistentVolumeClaim {claim}, whose data would be lost")]
    LocalVolume { claim: Key },
    #[error("pod {pod} has no controller, so nothing would make it again")]
    BarePod { pod: Key },
    #[error("the {field} of pod {pod} cannot be read, so it is not known where else the pod could run")]
    PodUnreadable { pod: Key, field: Arc<str> },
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
    #[error("{CONSOLIDATE_MIN_AGE} keeps it until {until:.0}")]
    UnderAge { until: Timestamp },
    #[error("{BUDGET_ZONES_AT_ONCE} has it wait for the nodes that are leaving {zones}")]
    OtherZone { zones: String },
    #[error("limits.nodes leaves no room for a replacement: raise it, or set {DRIFT_TERMINATE_FIRST}")]
    AtNodeLimit,
    #[error("limits.nodes leaves no room for a replacement, and {DRIFT_TERMINATE_FIRST} is not used for a DaemonSet")]
    AtNodeLimitForDaemonSet,
    #[error("limits.nodes leaves no room for a replacement: raise it, or turn on the gate TerminateFirstRepair")]
    AtNodeLimitForRepair,
    #[error("it would have to go first, and its NodePool can launch nothing in its place")]
    NothingToLaunch,
    #[error("it would have to go first, and PodDisruptionBudget {pdb} does not let all of its pods be down at once")]
    PdbOutlastsNode { pdb: Key },
    #[error("its successor might find no room: {breach}")]
    AtSharedLimit { breach: Breach },
    #[error("its pods weigh nothing, but they fit on no other node")]
    NeedsSuccessor,
    #[error("node {node} goes first, as pods have failed on it")]
    BadNodesFirst { node: SmolStr },
    #[error("it keeps room for CapacityBuffer {buffer}")]
    HoldsBuffer { buffer: Key },
    #[error("it is held for {gang}, whose pods need all of their nodes at once")]
    HeldByGang { gang: GangKey },
    #[error("it goes together with the other nodes of {gang}, which wait for consolidateAfter")]
    GoesWithGang { gang: GangKey, until: Timestamp },
}

impl Blocker {
    /// Whether it passes by itself within moments, perhaps with no change to the node.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Settling | Self::Nominated | Self::Receiving { .. })
    }

    pub fn is_pdb(&self) -> bool {
        matches!(self, Self::PdbExhausted { .. } | Self::SeveralPdbs { .. } | Self::PdbOutlastsNode { .. })
    }

    /// When it ends with no change to the cluster, if it does and that is known.
    pub fn ends(&self, cluster: &Snapshot) -> Option<Timestamp> {
        match self {
            Self::UnderAge { until } | Self::Tolerated { until, .. } | Self::GoesWithGang { until, .. } => Some(*until),
            Self::PodProtected { pod } => match cluster.pods().get(pod)?.protection {
                Protection::Until(end) => Some(end),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Judges many claims against one snapshot, and works out once what they have in common.
pub struct Screen<'a> {
    inputs: Inputs<'a>,
    receivers: OnceCell<BTreeMap<&'a str, &'a SmolStr>>,
    nominated: OnceCell<BTreeSet<SmolStr>>,
    buffered: OnceCell<BTreeMap<SmolStr, Key>>,
    local: OnceCell<LocalVolumes<'a>>,
    /// The budgets of the pods that are held on draining nodes.
    clogged: OnceCell<BTreeSet<&'a Key>>,
    busy_zones: RefCell<BTreeMap<SmolStr, Zones>>,
    breakers: RefCell<BTreeMap<SmolStr, Result<(), Blocker>>>,
    headrooms: RefCell<BTreeMap<limits::Scope, Resources>>,
}

impl<'a> Screen<'a> {
    pub fn new(inputs: Inputs<'a>) -> Self {
        Self {
            inputs,
            receivers: OnceCell::new(),
            nominated: OnceCell::new(),
            buffered: OnceCell::new(),
            local: OnceCell::new(),
            clogged: OnceCell::new(),
            busy_zones: RefCell::default(),
            breakers: RefCell::default(),
            headrooms: RefCell::default(),
        }
    }

    /// Whether a command may start on the claim, budgets aside.
    pub fn check(&self, claim: &Claim, reason: Reason) -> Result<(), Blocker> {
        let node = subject(self.inputs.cluster, claim, reason)?;
        Self::RULES.iter().try_for_each(|rule| rule(self, claim, node, reason))
    }

    /// All that [`Screen::check`] would find, one after another. An error is why the reason does not apply at all.
    pub(super) fn blockers(&self, claim: &Claim, reason: Reason) -> Result<Vec<Blocker>, Blocker> {
        let node = standing(self.inputs.cluster, claim, reason)?;
        has_pods_to_move(self.inputs.cluster, node, reason)?;
        let rules = Self::RULES.iter().map(|rule| rule(self, claim, node, reason));
        Ok([is_ripe(claim, reason)].into_iter().chain(rules).filter_map(Result::err).collect())
    }

    /// The dearest to check comes last.
    const RULES: [Rule<Self>; 13] = [
        Self::is_known,
        Self::is_due_for_repair,
        Self::loses_no_data,
        |screen, claim, node, reason| protection::check(screen.inputs.cluster, claim, node, reason, screen.inputs.now),
        |screen, claim, _, reason| is_of_age(screen.inputs.cluster, claim, reason, screen.inputs.now),
        Self::has_settled,
        |screen, claim, _, reason| together::is_in_step(screen.inputs.cluster, claim, reason, screen.inputs.now),
        Self::follows_bad_nodes,
        Self::is_replaceable,
        Self::is_in_turn,
        Self::would_get_a_turn,
        Self::holds_no_buffer,
        Self::is_unawaited,
    ];

    fn is_known(&self, claim: &Claim, node: &Node, reason: Reason) -> Result<(), Blocker> {
        require(claim.leaving_by().is_none() && !node.is_tainted_disrupted(), Blocker::Leaving)?;
        let market = self.inputs.catalog.market(&claim.pool).ok_or(Blocker::UnknownPool)?;
        let known = claim.label(labels::INSTANCE_TYPE).and_then(|name| market.find_type(name)).is_some()
            && claim.label(labels::ZONE).and(claim.label(labels::CAPACITY_TYPE)).is_some();
        require(known || reason.strategy() != Strategy::Repack, Blocker::UnknownOffering)
    }

    fn is_due_for_repair(&self, claim: &Claim, node: &Node, reason: Reason) -> Result<(), Blocker> {
        let Inputs { cluster, now, .. } = self.inputs;
        if !reason.repairs() {
            return Ok(());
        }
        repair::is_due(cluster, claim, node, now)?;
        let mut by_pool = self.breakers.borrow_mut();
        by_pool.entry(claim.pool.clone()).or_insert_with(|| repair::breaker(cluster, &claim.pool)).clone()
    }

    fn loses_no_data(&self, claim: &Claim, node: &Node, reason: Reason) -> Result<(), Blocker> {
        let Inputs { cluster, now, .. } = self.inputs;
        if repair::reboots(cluster, claim, reason, now) {
            return Ok(());
        }
        holds_no_data(self.local.get_or_init(|| LocalVolumes::find(cluster)), node)
    }

    fn has_settled(&self, claim: &Claim, _: &Node, reason: Reason) -> Result<(), Blocker> {
        let age = claim.true_since(conditions::INITIALIZED).map(|since| self.inputs.now.duration_since(since));
        require(!reason.saves() || age >= Some(SETTLING), Blocker::Settling)
    }

    fn follows_bad_nodes(&self, claim: &Claim, _: &Node, reason: Reason) -> Result<(), Blocker> {
        let cluster = self.inputs.cluster;
        let bad = &cluster.pools[&claim.pool].roll.bad;
        let first = bad.first().filter(|_| reason.heeds_the_health_gate() && !bad.contains(&claim.name));
        first.map_or(Ok(()), |name| Err(Blocker::BadNodesFirst { node: cluster.host_name(name) }))
    }

    /// A replacement would stand idle while its command queued behind a pod that does not leave.
    fn would_get_a_turn(&self, claim: &Claim, node: &Node, reason: Reason) -> Result<(), Blocker> {
        let Inputs { cluster, now, .. } = self.inputs;
        let clogged = self.clogged.get_or_init(|| {
            let draining = cluster.nodes().values().filter(|node| node.deletion.is_some());
            let held = draining.flat_map(|node| holds(cluster, node, now));
            held.flat_map(|(pod, _)| cluster.pdbs_of(pod)).map(|pdb| &pdb.key).collect()
        });
        if clogged.is_empty() || reason.repairs() || node.deletion.is_some() {
            return Ok(());
        }
        let mut needed = guarded_evictions(cluster, claim, now);
        needed.retain(|pdb, _| clogged.contains(pdb));
        let queue = Queue::unmarked(cluster, node, &needed, now);
        queue.behind_held().map_or(Ok(()), |pdb| Err(Blocker::PdbExhausted { pdb }))
    }

    fn is_replaceable(&self, claim: &Claim, _: &Node, reason: Reason) -> Result<(), Blocker> {
        let Inputs { cluster, catalog, now, .. } = self.inputs;
        let pool = cluster.pools.get(&claim.pool).filter(|_| !repair::reboots(cluster, claim, reason, now));
        let Some(pool) = pool.filter(|pool| replicas::terminates_first(pool)) else { return Ok(()) };
        terminate_first::at_node_limit(self.inputs, claim, pool, reason)?;
        let breach = limits::contested(cluster, catalog, claim, &mut self.headrooms.borrow_mut());
        breach.map_or(Ok(()), |breach| Err(Blocker::AtSharedLimit { breach }))
    }

    fn is_in_turn(&self, claim: &Claim, _: &Node, _: Reason) -> Result<(), Blocker> {
        let cluster = self.inputs.cluster;
        let pool = cluster.pools.get(&claim.pool).filter(|pool| pool.tuning.budget_zones_at_once.is_some());
        let Some(pool) = pool else { return Ok(()) };
        let mut by_pool = self.busy_zones.borrow_mut();
        let busy =
            by_pool.entry(pool.name.clone()).or_insert_with(|| zones::busy(cluster, &pool.name, &BTreeSet::new()));
        zones::awaited(pool, busy, claim)
            .map_or(Ok(()), |busy| Err(Blocker::OtherZone { zones: busy.iter().join(", ") }))
    }

    /// For the other reasons, a buffer's pods are moved like any others.
    fn holds_no_buffer(&self, claim: &Claim, _: &Node, reason: Reason) -> Result<(), Blocker> {
        let hosts = (reason.strategy() == Strategy::Delete)
            .then(|| self.buffered.get_or_init(|| schedule::buffer_hosts(self.inputs)));
        let buffer = hosts.and_then(|hosts| hosts.get(&claim.name));
        buffer.map_or(Ok(()), |buffer| Err(Blocker::HoldsBuffer { buffer: buffer.clone() }))
    }

    fn is_unawaited(&self, claim: &Claim, node: &Node, _: Reason) -> Result<(), Blocker> {
        let receivers = self.receivers.get_or_init(|| receivers(self.inputs.cluster, self.inputs.now));
        if let Some(&from) = receivers.get(claim.name.as_str()) {
            return Err(Blocker::Receiving { from: from.clone() });
        }
        self.is_unnominated(claim, node)
    }

    pub(super) fn is_unnominated(&self, claim: &Claim, node: &Node) -> Result<(), Blocker> {
        let nominated = self.nominated.get_or_init(|| nominated(self.inputs));
        require(!nominated.contains(&claim.name) && !nominated.contains(&node.name), Blocker::Nominated)
    }
}

type Rule<S> = fn(&S, &Claim, &Node, Reason) -> Result<(), Blocker>;

/// Whether the reason applies to the claim at all. Cheap, unlike [`Screen::check`].
pub fn is_subject(cluster: &Snapshot, claim: &Claim, reason: Reason) -> bool {
    claim.leaving_by().is_none() && subject(cluster, claim, reason).is_ok()
}

/// Whether no pod on the node counts. A low enough deletion cost or priority makes a pod count for nothing.
pub fn is_empty(cluster: &Snapshot, node: &Node) -> bool {
    !cluster.pods_on(&node.name).iter().any(|pod| pod.is_reschedulable() && cluster.eviction_weight(pod) > 0.0)
}

pub(super) fn subject<'a>(cluster: &'a Snapshot, claim: &Claim, reason: Reason) -> Result<&'a Arc<Node>, Blocker> {
    let node = standing(cluster, claim, reason)?;
    is_ripe(claim, reason)?;
    has_pods_to_move(cluster, node, reason)?;
    Ok(node)
}

fn is_ripe(claim: &Claim, reason: Reason) -> Result<(), Blocker> {
    require(!reason.saves() || claim.is(conditions::CONSOLIDATABLE), Blocker::RecentlyActive)
}

/// Pods that weigh nothing leave a node empty, yet they too may run for less on a smaller one.
fn has_pods_to_move(cluster: &Snapshot, node: &Node, reason: Reason) -> Result<(), Blocker> {
    let has_pods = || cluster.pods_on(&node.name).iter().any(|pod| pod.is_reschedulable());
    // Which nodes hold buffer pods is known only to an evaluation, which binds them first.
    let may_hold_buffer = || cluster.buffer_pods().next().is_some();
    require(reason.strategy() != Strategy::Repack || has_pods() || may_hold_buffer(), Blocker::Empty)
}

pub(crate) fn is_of_age(cluster: &Snapshot, claim: &Claim, reason: Reason, now: Timestamp) -> Result<(), Blocker> {
    let least = cluster.pools.get(&claim.pool).and_then(|pool| pool.tuning.consolidate_min_age);
    let Some(least) = least.filter(|_| reason.saves()) else { return Ok(()) };
    let until = claim.created().checked_add(least).unwrap_or(Timestamp::MAX);
    require(until <= now, Blocker::UnderAge { until })
}

/// The part of being a subject that must hold until the claim is deleted.
pub(super) fn standing<'a>(cluster: &'a Snapshot, claim: &Claim, reason: Reason) -> Result<&'a Arc<Node>, Blocker> {
    let node = cluster.node_of(claim).filter(|_| claim.is_initialized()).ok_or(Blocker::Uninitialized)?;
    require(!claim.is_deleting() && node.deletion.is_none(), Blocker::Leaving)?;
    require(!claim.is_rebooting(), Blocker::Rebooting)?;
    let pool = cluster.pools.get(&claim.pool).ok_or(Blocker::UnknownPool)?;
    require(!reason.saves() || pool.consolidate_after().is_some(), Blocker::NeverConsolidated)?;
    (reason.method().applies)(cluster, pool, claim, node)?;
    Ok(node)
}

pub(super) fn holds_no_data(local: &LocalVolumes, node: &Node) -> Result<(), Blocker> {
    local.on(node).map_or(Ok(()), |claim| Err(Blocker::LocalVolume { claim }))
}

/// Whether a command's node may yet send pods elsewhere. Terminating pods count: their successors may not exist yet.
pub(super) fn is_sending(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
    let pods = cluster.node_of(claim).map_or(&[][..], |node| cluster.pods_on(&node.name));
    let may_come = |pod: &Arc<Pod>| !pod.is_terminal() && !pod.class.is_tied_to_node() && !is_held(cluster, pod, now);
    !claim.is_deleting() || pods.iter().any(may_come)
}

/// The hosts that commands count on, each with a claim whose pods it is to take.
fn receivers(cluster: &Snapshot, now: Timestamp) -> BTreeMap<&str, &SmolStr> {
    let mut receivers = BTreeMap::new();
    for claim in cluster.claims().values() {
        if let Some(command) = claim.leaving_by().filter(|_| is_sending(cluster, claim, now)) {
            let hosts = command.moves.iter().map(|step| &step.to).chain(&command.replacements);
            receivers.extend(hosts.map(|host| (host.as_str(), &claim.name)));
        }
    }
    receivers
}

/// The hosts that waiting pods are about to use. It is derived rather than remembered, so that it holds whichever
/// replica plans those pods, and straight after a restart.
fn nominated(inputs: Inputs) -> BTreeSet<SmolStr> {
    let held =
        inputs.cluster.nominated_pods().filter(|pod| pod.is_active()).filter_map(|pod| pod.nominated_node.clone());
    let mut hosts: BTreeSet<SmolStr> = held.collect();
    if !schedule::waiting_pods(inputs.cluster, inputs.now).is_empty() {
        let placements = schedule::plan(inputs, &|_| true).placements.into_iter();
        hosts.extend(placements.filter(|placement| !placement.pod.is_virtual()).map(|placement| placement.host));
    }
    hosts
}

pub(super) fn require(holds: bool, otherwise: Blocker) -> Result<(), Blocker> {
    if holds { Ok(()) } else { Err(otherwise) }
}
