//! Status conditions, kept the way Karpenter keeps them.

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

pub const READY: &str = "Ready";
pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";

pub const LAUNCHED: &str = "Launched";
pub const REGISTERED: &str = "Registered";
pub const INITIALIZED: &str = "Initialized";
pub const CONSOLIDATABLE: &str = "Consolidatable";
pub const DRIFTED: &str = "Drifted";
pub const DISRUPTION_REASON: &str = "DisruptionReason";
pub const CONSISTENT_STATE_FOUND: &str = "ConsistentStateFound";
pub const REBOOTING: &str = "Rebooting";
pub const DRAINED: &str = "Drained";
pub const VOLUMES_DETACHED: &str = "VolumesDetached";
pub const INSTANCE_TERMINATING: &str = "InstanceTerminating";

pub const NODE_CLASS_READY: &str = "NodeClassReady";
pub const NODE_REGISTRATION_HEALTHY: &str = "NodeRegistrationHealthy";
pub const ROLL_HALTED: &str = "RollHalted";

pub const AMIS_READY: &str = "AMIsReady";
pub const SUBNETS_READY: &str = "SubnetsReady";
pub const SECURITY_GROUPS_READY: &str = "SecurityGroupsReady";
pub const INSTANCE_PROFILE_READY: &str = "InstanceProfileReady";
pub const CAPACITY_RESERVATIONS_READY: &str = "CapacityReservationsReady";
pub const PLACEMENT_GROUP_READY: &str = "PlacementGroupReady";

pub const READY_FOR_PROVISIONING: &str = "ReadyForProvisioning";
pub const PROVISIONING: &str = "Provisioning";

/// What makes a NodeClaim `Ready`.
pub const CLAIM_PARTS: [&str; 3] = [LAUNCHED, REGISTERED, INITIALIZED];
/// What makes a NodePool `Ready`.
pub const POOL_PARTS: [&str; 2] = [VALIDATION_SUCCEEDED, NODE_CLASS_READY];
/// What makes a NodeOverlay `Ready`.
pub const OVERLAY_PARTS: [&str; 1] = [VALIDATION_SUCCEEDED];
/// What makes an EC2NodeClass `Ready`, with [`CAPACITY_RESERVATIONS_READY`] when reserved capacity is on.
pub const CLASS_PARTS: [&str; 6] = [
    AMIS_READY,
    SUBNETS_READY,
    SECURITY_GROUPS_READY,
    INSTANCE_PROFILE_READY,
    PLACEMENT_GROUP_READY,
    VALIDATION_SUCCEEDED,
];

/// The API server refuses the whole status if one message is longer.
pub(crate) const LONGEST_MESSAGE: usize = 32768;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    True,
    False,
    Unknown,
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        }
    }
}

/// What a condition should say.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConditionState {
    pub status: Status,
    /// Empty stands for the condition's type.
    pub reason: String,
    pub message: String,
}

impl ConditionState {
    /// True, with the condition's type as the reason.
    pub fn yes() -> Self {
        Self::new(Status::True, "", "")
    }

    pub fn no(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Status::False, reason, message)
    }

    pub fn unknown(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(Status::Unknown, reason, message)
    }

    pub fn new(status: Status, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), message: message.into() }
    }
}

pub fn get<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.type_ == kind)
}

pub fn is_true(conditions: &[Condition], kind: &str) -> bool {
    get(conditions, kind).is_some_and(|condition| condition.status == Status::True.as_str())
}

pub fn is_false(conditions: &[Condition], kind: &str) -> bool {
    get(conditions, kind).is_some_and(|condition| condition.status == Status::False.as_str())
}

/// Returns whether anything changed. The transition time moves only with the status.
pub fn set(
    conditions: &mut Vec<Condition>,
    kind: &str,
    state: ConditionState,
    owner: &ObjectMeta,
    now: Timestamp,
) -> bool {
    let ConditionState { status, reason, mut message } = state;
    message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
    let steady = get(conditions, kind).filter(|old| old.status == status.as_str());
    // The API server keeps whole seconds, and what is written should equal what is read back.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let new = Condition {
        type_: kind.into(),
        status: status.as_str().into(),
        reason: if reason.is_empty() { kind.into() } else { as_identifier(&reason) },
        message,
        observed_generation: owner.generation,
        last_transition_time: steady.map_or(Time(now), |old| old.last_transition_time.clone()),
    };
    match conditions.iter_mut().find(|old| old.type_ == kind) {
        Some(old) if *old == new => return false,
        Some(old) => *old = new,
        None => conditions.push(new),
    }
    true
}

/// Returns whether the condition was there.
pub fn remove(conditions: &mut Vec<Condition>, kind: &str) -> bool {
    let before = conditions.len();
    conditions.retain(|condition| condition.type_ != kind);
    conditions.len() < before
}

/// Adds each missing part as Unknown and derives `Ready` from the parts. Returns whether anything changed.
pub fn summarize(conditions: &mut Vec<Condition>, parts: &[&str], owner: &ObjectMeta, now: Timestamp) -> bool {
    let created = owner.creation_timestamp.as_ref().map_or(now, |time| time.0);
    let mut changed = false;
    for part in parts {
        if get(conditions, part).is_none() {
            let waiting = ConditionState::unknown("AwaitingReconciliation", "object is awaiting reconciliation");
            changed |= set(conditions, part, waiting, owner, created);
        }
    }
    let says = |part: &Condition, status: Status| {
        part.status == status.as_str() && part.observed_generation == owner.generation
    };
    let offenders: Vec<_> =
        parts.iter().filter_map(|part| get(conditions, part)).filter(|part| !says(part, Status::True)).collect();
    let message = offenders.iter().map(|part| format!("{}={}", part.type_, part.status)).collect::<Vec<_>>().join(", ");
    let ready = if offenders.is_empty() {
        ConditionState::yes()
    } else if offenders.iter().any(|part| says(part, Status::False)) {
        ConditionState::no("UnhealthyDependents", message)
    } else {
        ConditionState::unknown("ReconcilingDependents", message)
    };
    set(conditions, READY, ready, owner, now) | changed
}

/// Reasons may come from the cloud, as in `InvalidAMIID.NotFound`, and the schema admits only identifiers.
fn as_identifier(reason: &str) -> String {
    let letters = reason.chars().filter(char::is_ascii_alphanumeric).skip_while(char::is_ascii_digit);
    let identifier: String = letters.take(1024).collect();
    if identifier.is_empty() { "Unknown".into() } else { identifier }
}
