//! What tells one pod from the others of its class.

use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::annotations;
use joiner_api::quantity::BadQuantity;
use joiner_api::{Taint, duration};
use serde::Serialize;
use smol_str::{SmolStr, format_smolstr};

use super::buffer::BUFFER;
use super::{GangKey, PodClass, wire};

/// The phase of a pod that stands for the room of a CapacityBuffer or a ProvisioningRequest, and exists only in memory.
const VIRTUAL: &str = "Virtual";
/// The phase of a copy that stands for a plan's headroom, and never leaves that plan.
const EXPECTED: &str = "Expected";

/// How much of a bad value is kept to show.
const SHOWN: usize = 64;

/// The owners that make a pod again, whether or not the reference says `controller`.
const WORKLOADS: [&str; 6] = ["ReplicaSet", "StatefulSet", "DaemonSet", "Job", "ReplicationController", "Node"];

/// Names a namespaced object.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Key {
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Key {
    pub fn new(namespace: impl Into<SmolStr>, name: impl Into<SmolStr>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What the `karpenter.sh/do-not-disrupt` annotation says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    None,
    /// Counts as none.
    Invalid,
    Until(Timestamp),
    Always,
}

/// What a pod's surge annotation says.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Surge {
    #[default]
    None,
    Since(Timestamp),
    StandIn,
}

impl Surge {
    /// On the old pod, the time at which its surge began. On the new one, `stand-in` until it is handed over.
    pub const ANNOTATION: &str = "joiner.sh/surge";
    pub(crate) const STAND_IN: &str = "stand-in";

    pub fn new(annotation: Option<&str>) -> Self {
        match annotation {
            Some(Self::STAND_IN) => Self::StandIn,
            _ => annotation.and_then(|text| text.parse().ok()).map_or(Self::None, Self::Since),
        }
    }

    /// Whether a stand-in asks for room in this pod's place.
    pub fn has_begun(self) -> bool {
        matches!(self, Self::Since(_))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Pod {
    pub key: Key,
    pub uid: SmolStr,
    pub class: Arc<PodClass>,
    pub node: Option<SmolStr>,
    /// Where the scheduler is holding room for it.
    pub nominated_node: Option<SmolStr>,
    /// The one node that an unbound DaemonSet pod is for.
    pub destined_node: Option<SmolStr>,
    pub has_controller: bool,
    pub phase: SmolStr,
    /// The scheduler has tried, and found no node.
    pub unschedulable: bool,
    /// `None` until the pod has a `Ready` condition.
    pub ready: Option<bool>,
    /// How many seconds it took from its binding until it last became Ready, up to the most that this holds.
    pub startup: u16,
    pub created: Timestamp,
    pub bound_at: Option<Timestamp>,
    /// The deletion timestamp, which is when its grace period ends.
    pub deletion: Option<Timestamp>,
    pub grace_period_seconds: i64,
    pub protection: Protection,
    pub deletion_cost: i32,
    pub disruption_cost: Option<i32>,
    /// A disruption cost that is no 32-bit integer, and so counts as unset.
    pub bad_cost: Option<Arc<SmolStr>>,
    pub surge: Surge,
    /// The PersistentVolumeClaims that it mounts.
    pub volume_claims: Box<[SmolStr]>,
    /// Its ResourceClaims. One that has yet to be made from its template has the empty name.
    pub device_claims: Box<[SmolStr]>,
    /// A field that had to be left out. What the pod needs is then not known, so it is neither planned nor moved.
    pub unreadable: Option<Arc<str>>,
    /// The request that it consumes, or else its PodGroup.
    pub gang: Option<Arc<GangKey>>,
}

/// Lets two `Arc`s of one pod compare by address.
impl Eq for Pod {}

impl Pod {
    pub fn new(pod: wire::Pod) -> Result<Self, BadQuantity> {
        let class = Arc::new(PodClass::new(&pod)?);
        let gang = GangKey::of_pod(&pod).map(Arc::new);
        let wire::Pod { metadata, spec, status } = pod;
        let scheduled = status.condition("PodScheduled");
        let claim_of = |volume: &wire::PodVolume| match &volume.persistent_volume_claim {
            Some(reference) => Some(reference.claim_name.clone()),
            None => volume.ephemeral.map(|_| format_smolstr!("{}-{}", metadata.name, volume.name)),
        };
        let device_claim = |claim: &wire::PodResourceClaim| {
            let made = status.resource_claim_statuses.iter().find(|made| made.name == claim.name);
            let from_template = || made.map_or(Some(SmolStr::default()), |made| made.resource_claim_name.clone());
            claim.resource_claim_name.clone().or_else(from_template)
        };
        let annotation = |key| metadata.annotations.get(key).map(String::as_str);
        let controls = |owner: &wire::OwnerReference| owner.controller || WORKLOADS.contains(&owner.kind.as_str());
        // Kubernetes 1.37 says this of a PodGroup in a cluster that has no node.
        let fails_as_a_group =
            |it: &wire::Condition| it.reason == "SchedulerError" && !spec.scheduling_group.pod_group_name.is_empty();
        let ready = status.condition("Ready");
        let startup =
            ready.and_then(|ready| ready.last_transition_time).zip(scheduled.and_then(|it| it.last_transition_time));
        Ok(Self {
            startup: startup
                .map_or(0, |(at, bound)| at.duration_since(bound).as_secs().clamp(0, u16::MAX.into()) as u16),
            destined_node: named_node(&spec).filter(|_| class.is_daemon() && spec.node_name.is_empty()),
            has_controller: metadata.owner_references.iter().any(controls),
            class,
            volume_claims: spec.volumes.iter().filter_map(claim_of).collect(),
            device_claims: spec.resource_claims.iter().filter_map(device_claim).collect(),
            protection: Protection::new(annotation(annotations::DO_NOT_DISRUPT), status.start_time),
            surge: Surge::new(annotation(Surge::ANNOTATION)),
            deletion_cost: annotation(annotations::POD_DELETION_COST).and_then(|cost| cost.parse().ok()).unwrap_or(0),
            disruption_cost: annotation(annotations::DISRUPTION_COST).and_then(|cost| cost.parse().ok()),
            bad_cost: (annotation(annotations::DISRUPTION_COST).filter(|cost| cost.parse::<i32>().is_err()))
                .map(|cost| Arc::new(cost.chars().take(SHOWN).collect())),
            unschedulable: scheduled.is_some_and(|it| it.reason == "Unschedulable" || fails_as_a_group(it)),
            bound_at: scheduled.filter(|condition| condition.status == "True").and_then(|c| c.last_transition_time),
            ready: ready.map(|condition| condition.status == "True"),
            key: Key::new(metadata.namespace, metadata.name),
            uid: metadata.uid,
            node: Some(spec.node_name).filter(|name| !name.is_empty()),
            nominated_node: Some(status.nominated_node_name).filter(|name| !name.is_empty()),
            phase: status.phase,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deletion: metadata.deletion_timestamp,
            grace_period_seconds: spec.termination_grace_period_seconds.unwrap_or(30),
            unreadable: None,
            gang,
        })
    }

    /// One that only stands for room.
    pub(super) fn virtual_of(key: Key, class: &Arc<PodClass>) -> Self {
        Self {
            uid: format_smolstr!("{key}"),
            key,
            class: class.clone(),
            node: None,
            nominated_node: None,
            destined_node: None,
            has_controller: true,
            phase: VIRTUAL.into(),
            unschedulable: true,
            ready: None,
            startup: 0,
            // Where limits leave too little, older pods are served first.
            created: Timestamp::MAX,
            bound_at: None,
            deletion: None,
            grace_period_seconds: 0,
            protection: Protection::None,
            deletion_cost: 0,
            disruption_cost: None,
            bad_cost: None,
            surge: Default::default(),
            volume_claims: Box::default(),
            device_claims: class.uses_device_claims.then(SmolStr::default).into_iter().collect(),
            unreadable: None,
            gang: None,
        }
    }

    /// Such as `Deployment default/web`.
    pub fn workload(&self) -> String {
        self.class.workload().unwrap_or_else(|| format!("Pod {}", self.key))
    }

    /// Whether it only stands for the room that a CapacityBuffer or a ProvisioningRequest keeps.
    pub fn is_virtual(&self) -> bool {
        self.phase == VIRTUAL
    }

    /// One more like it, which may yet be created.
    pub(crate) fn expected(&self, index: usize) -> Self {
        Self { node: None, nominated_node: None, phase: EXPECTED.into(), ..self.numbered(index) }
    }

    /// A copy with a name of its own.
    pub(crate) fn numbered(&self, index: usize) -> Self {
        // No real pod has brackets in its name.
        Self {
            key: Key::new(self.key.namespace.clone(), format_smolstr!("{}[{index}]", self.key.name)),
            ..self.clone()
        }
    }

    pub(crate) fn is_expected(&self) -> bool {
        self.phase == EXPECTED
    }

    /// The CapacityBuffer of a virtual pod.
    pub fn buffer(&self) -> Option<Key> {
        let owner = self.class.owner.as_ref().filter(|owner| self.is_virtual() && owner.kind == BUFFER)?;
        Some(Key::new(self.key.namespace.clone(), owner.name.clone()))
    }

    /// The pod that a stand-in is to replace. It has none once it is handed over.
    pub(crate) fn original(&self) -> Option<Key> {
        let owner = self.class.owner.as_ref().filter(|owner| self.surge == Surge::StandIn && owner.kind == "Pod")?;
        Some(Key::new(self.key.namespace.clone(), owner.name.clone()))
    }

    pub fn is_terminal(&self) -> bool {
        self.phase == "Succeeded" || self.phase == "Failed"
    }

    /// Neither finished nor on its way out.
    pub fn is_active(&self) -> bool {
        !self.is_terminal() && self.deletion.is_none()
    }

    /// Whether it waits for a node that does not exist yet.
    pub fn is_pending(&self) -> bool {
        let waiting = self.unschedulable && self.node.is_none() && self.nominated_node.is_none();
        waiting && self.is_active() && !self.class.is_tied_to_node() && self.unreadable.is_none()
    }

    /// Whether it needs another place when its node goes. A StatefulSet makes the next pod only after this one is gone.
    pub fn is_reschedulable(&self) -> bool {
        let returns = self.deletion.is_some() && self.class.is_owned_by("StatefulSet");
        !self.class.is_tied_to_node() && !self.surge.has_begun() && (self.is_active() || returns)
    }

    /// Whether nothing would make it again. A stand-in is made again by the surge that it serves.
    pub fn is_bare(&self) -> bool {
        !self.has_controller && self.surge != Surge::StandIn
    }

    pub fn is_protected(&self, now: Timestamp) -> bool {
        match self.protection {
            Protection::None | Protection::Invalid => false,
            Protection::Until(end) => now < end,
            Protection::Always => true,
        }
    }

    /// Whether the taint of a drain would let its successor onto the same node.
    pub fn tolerates_drain(&self) -> bool {
        Taint::disrupted().is_tolerated_by(&self.class.tolerations)
    }

    /// Whether a drain evicts it, or waits for it. A DaemonSet's pod that tolerates the taint would only come straight back.
    pub fn is_drained(&self, now: Timestamp) -> bool {
        // A pod that is still there a minute after its grace period would hold the drain for ever.
        let stuck = self.deletion.is_some_and(|due| now.duration_since(due) > SignedDuration::from_mins(1));
        let stays = self.class.is_owned_by("Node") || (self.class.is_daemon() && self.tolerates_drain());
        !(self.is_terminal() || stuck || stays)
    }
}

/// The DaemonSet controller ties each pod to its node with a required term on `metadata.name`.
fn named_node(spec: &wire::PodSpec) -> Option<SmolStr> {
    let affinity = spec.affinity.as_ref()?.node_affinity.as_ref()?;
    let terms = &affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms;
    let field = terms.first()?.match_fields.iter().flatten().find(|field| field.operator == "In")?;
    field.values.as_ref()?.first().map(Into::into)
}

impl Protection {
    fn new(annotation: Option<&str>, started: Option<Timestamp>) -> Self {
        let Some(text) = annotation else { return Self::None };
        match duration::parse_go(text) {
            Ok(span) if span.is_positive() => {
                started.and_then(|started| started.checked_add(span).ok()).map_or(Self::Always, Self::Until)
            }
            _ if text == "true" => Self::Always,
            _ => Self::Invalid,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DaemonSet {
    pub key: Key,
    pub template: Arc<PodClass>,
}

impl DaemonSet {
    pub fn new(set: wire::DaemonSet) -> Result<Self, BadQuantity> {
        let (metadata, mut pod) = (set.metadata, set.spec.template);
        pod.metadata.namespace = metadata.namespace.clone();
        let owner =
            wire::OwnerReference { kind: "DaemonSet".into(), name: metadata.name.clone(), ..Default::default() };
        pod.metadata.owner_references = vec![owner];
        Ok(Self { key: Key::new(metadata.namespace, metadata.name), template: Arc::new(PodClass::new(&pod)?) })
    }
}
