//! What to do next for one claim.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::conditions::{self, ConditionState};
use joiner_api::labels::{self, annotations};
use joiner_api::node_claim::NodeClaimStatus;
use joiner_api::{Labels, Taint};
use smol_str::SmolStr;

use super::restamp::Stamp;
use super::startup::{self, Machine};
use super::{Forwarding, RebootAnswer, Removal, reboot, repair, surge, termination};
use crate::model::{Claim, Node, Pod, Ticket, warned_at};
use crate::{Snapshot, limits};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Next {
    pub step: Option<Step>,
    /// Pods to remove meanwhile.
    pub removals: Vec<Removal>,
    /// Pods that get a stand-in before they are evicted.
    pub surges: Vec<(Arc<Pod>, surge::Stage)>,
    pub holdup: Option<Holdup>,
}

/// Why a node that should go is still there.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Holdup {
    Pods(usize),
    Volumes(Vec<SmolStr>),
    Surge(surge::Wait),
    Traffic(Forwarding),
    /// Those of other controllers, on its Node.
    Finalizers(Vec<SmolStr>),
    /// Too many other nodes are unhealthy for a repair.
    Epidemic,
}

/// One write to the API server, or one call to the cloud.
#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Amend(Amendment),
    SetStatus(NodeClaimStatus),
    Register(Registration),
    /// Lifts the cordon under which its daemons were bound.
    Uncordon(Arc<Node>),
    MarkInitialized(Arc<Node>),
    /// Gives back to the other pools of a cap the room of a launch that has no instance.
    WithdrawTicket,
    /// Deletes the claim.
    Retire(Cause),
    SetDeadline(Timestamp),
    /// Keeps new pods and load balancers away from the Node.
    Close(Arc<Node>),
    /// Makes the Node report room for no pod, which keeps off even those that tolerate every taint.
    Seal(Arc<Node>),
    /// Puts the taint of a reboot on, or takes it off.
    TaintRebooting(Arc<Node>, bool),
    Reboot {
        requested: Timestamp,
    },
    /// Removes the annotations of a reboot that is over.
    EndReboot,
    DeleteNode(Arc<Node>),
    /// Asks the cloud whether the instance still exists.
    Probe,
    Terminate,
    ReleaseNode(Arc<Node>),
    ReleaseClaim,
}

/// Additions to a claim's metadata.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Amendment {
    pub labels: Labels,
    pub annotations: BTreeMap<&'static str, String>,
    pub finalizer: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Registration {
    pub node: Arc<Node>,
    pub labels: Labels,
    /// All that the Node should have.
    pub taints: Vec<Taint>,
    /// It stays closed to all but daemons.
    pub cordon: bool,
}

/// Why a claim is deleted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Cause {
    InsufficientCapacity(String),
    OverLimit(String),
    ClassNotReady(String),
    Superseded,
    /// Its launches keep failing, and another pool may take its pods. With the last error.
    LaunchFailed(String),
    LaunchTimeout,
    /// Before its Node had initialized. With the cloud's reason.
    InstanceEnded(String),
    RegistrationTimeout,
    InitializationTimeout,
    /// Its Node took none of the pods that it was bought for, and has stayed empty.
    Unfit,
    Expired,
    /// With the Node's bad condition.
    Unhealthy(SmolStr),
    /// With why.
    RebootFailed(String),
    NodeDeleted,
    /// Its Node went without a drain, and has not come back.
    NodeNotFound,
    /// Its Node was tainted for an interruption, by a replica that may not live to delete the claim.
    Interrupted,
}

impl Cause {
    /// Every [`Self::label`].
    pub const LABELS: [&str; 15] = [
        "insufficient_capacity",
        "limit_exceeded",
        "nodeclass_not_ready",
        "superseded",
        "launch_failed",
        "instance_ended",
        "unfit",
        "launch_timeout",
        "registration_timeout",
        "initialization_timeout",
        "expired",
        "unhealthy",
        "deleted",
        "node_not_found",
        "interrupted",
    ];

    /// The `reason` label of metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::InsufficientCapacity(_) => "insufficient_capacity",
            Self::OverLimit(_) => "limit_exceeded",
            Self::ClassNotReady(_) => "nodeclass_not_ready",
            Self::Superseded => "superseded",
            Self::LaunchFailed(_) => "launch_failed",
            Self::InstanceEnded(_) => "instance_ended",
            Self::Unfit => "unfit",
            Self::LaunchTimeout => "launch_timeout",
            Self::RegistrationTimeout => "registration_timeout",
            Self::InitializationTimeout => "initialization_timeout",
            Self::Expired => "expired",
            Self::Unhealthy(_) | Self::RebootFailed(_) => "unhealthy",
            Self::NodeDeleted => "deleted",
            Self::NodeNotFound => "node_not_found",
            Self::Interrupted => "interrupted",
        }
    }
}

/// What the cloud and the API server have said about one claim, and the cluster does not show yet.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    pub launch: LaunchState,
    /// Why the last attempt to launch failed.
    pub failure: Option<ConditionState>,
    pub fate: Fate,
    /// Why the API server turned down the last amendment or registration, as an admission policy may do for ever.
    pub refusal: Option<String>,
    /// Why the claim is of no more use.
    pub doom: Option<Cause>,
    /// When nothing but its cordon was first seen to keep pods off its Node.
    pub clear_since: Option<Timestamp>,
    /// This owner saw the drain for a reboot end, so no other can have made the call.
    pub drained_for_reboot: bool,
    /// With when that reboot was requested.
    pub reboot: Option<(Timestamp, RebootAnswer)>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum LaunchState {
    /// An instance may exist if the claim has a ticket.
    #[default]
    Unknown,
    /// No instance exists, whatever ticket the claim has.
    Void,
    /// No instance exists, and none will be asked for.
    Refused(Cause),
    Won(Box<Machine>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Alive,
    Terminating,
    Gone,
}

/// What holds for all of a pool's claims.
#[derive(Debug, Clone, Copy, Default)]
pub struct Policy {
    /// `None` when the legacy repair is off. Otherwise whether few enough nodes are unhealthy for it.
    pub repair: Option<bool>,
    pub initialization_timeout: Option<Duration>,
    /// One of the pool's claims is being deleted.
    pub is_shrinking: bool,
}

pub fn next(cluster: &Snapshot, claim: &Claim, facts: &Facts, policy: Policy, now: Timestamp) -> Next {
    if let (false, LaunchState::Won(machine)) = (claim.is_launched(), &facts.launch) {
        return machine.record(claim, facts, now).into();
    }
    let node = cluster.node_of(claim);
    let ailment = node.filter(|_| policy.repair.is_some()).and_then(|node| repair::overdue_condition(node, now));
    let repair = ailment.filter(|_| policy.repair == Some(true));
    if claim.deletion().is_some() {
        return termination::next(cluster, claim, facts, repair.is_some(), now);
    }
    let cause = if node.is_some_and(|node| node.deletion.is_some()) {
        Some(Cause::NodeDeleted)
    } else if node.is_some_and(|node| warned_at(node).is_some()) {
        Some(Cause::Interrupted)
    } else if claim.object.spec.expire_after.after(claim.created()).is_some_and(|end| now >= end) {
        Some(Cause::Expired)
    } else {
        facts.doom.clone().filter(|_| !claim.is_initialized()).or_else(|| repair.cloned().map(Cause::Unhealthy))
    };
    let is_void = facts.launch == LaunchState::Void && Ticket::unresolved(claim).is_some();
    let withdrawal = (is_void && !limits::caps_of(cluster, &claim.pool).is_empty()).then_some(Step::WithdrawTicket);
    let step = cause.map(Step::Retire).or(withdrawal).or_else(|| upkeep(cluster, claim).map(Step::Amend));
    let rebooting = node.map(|node| reboot::next(cluster, claim, node, facts, now)).unwrap_or_default();
    Next {
        step: step.or(rebooting.step).or_else(|| startup::next(cluster, claim, facts, policy, now)),
        holdup: (ailment != repair).then_some(Holdup::Epidemic),
        ..rebooting
    }
}

/// Brings a launched claim that someone else made up to date. Ours are complete from their launch.
fn upkeep(cluster: &Snapshot, claim: &Claim) -> Option<Amendment> {
    let mut amendment = Amendment::default();
    if claim.is_launched() {
        amendment.finalizer = !has_finalizer(claim);
        if claim.label(labels::NODE_CLASS).is_none() {
            amendment.labels.insert(labels::NODE_CLASS.into(), claim.node_class().into());
        }
    }
    if let Some(pool) = cluster.pools.get(&claim.pool) {
        amendment.annotations = Stamp::restamp_for_pool(claim, pool);
    }
    (amendment != Amendment::default()).then_some(amendment)
}

impl Amendment {
    /// Marks a Node that took none of its pods, so that it does not stay for ever.
    pub fn unfit(why: &str) -> Self {
        Self { annotations: [(annotations::UNFIT, why.into())].into(), ..Self::default() }
    }

    /// Records that the instance has its name tags.
    pub fn tagged() -> Self {
        let keys = [annotations::TAGGED, annotations::CLUSTER_NAME_TAGGED];
        Self { annotations: keys.into_iter().map(|key| (key, "true".into())).collect(), ..Self::default() }
    }
}

impl Step {
    /// Whether pods may be bound to the Node from then on.
    pub fn opens_node(&self) -> bool {
        matches!(self, Self::Uncordon(_) | Self::Register(Registration { cordon: false, .. }))
    }
}

impl From<Step> for Next {
    fn from(step: Step) -> Self {
        Self { step: Some(step), ..Self::default() }
    }
}

pub(super) fn has_finalizer(claim: &Claim) -> bool {
    claim.object.metadata.finalizers.iter().flatten().any(|name| name == labels::TERMINATION_FINALIZER)
}

/// The claim's status with these verdicts. `None` when it says so already.
pub(super) fn status_with(
    claim: &Claim,
    verdicts: impl IntoIterator<Item = (&'static str, ConditionState)>,
    now: Timestamp,
) -> Option<NodeClaimStatus> {
    let (mut list, metadata) = (claim.conditions().to_vec(), &claim.object.metadata);
    let mut changed = false;
    for (kind, verdict) in verdicts {
        changed |= conditions::set(&mut list, kind, verdict, metadata, now);
    }
    if !changed {
        return None;
    }
    // Deletion raises the generation, which would otherwise turn `Ready` Unknown for no reason.
    if claim.deletion().is_none() {
        conditions::summarize(&mut list, &conditions::CLAIM_PARTS, metadata, now);
    }
    Some(NodeClaimStatus { conditions: list, ..claim.object.status.clone().unwrap_or_default() })
}
