//! A Node, managed or not.

use jiff::Timestamp;
use joiner_api::labels::{self, annotations};
use joiner_api::quantity::BadQuantity;
use joiner_api::{Labels, Resources, Taint, taints};
use smol_str::SmolStr;

use super::wire;

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: SmolStr,
    pub uid: SmolStr,
    pub resource_version: SmolStr,
    /// Empty until the cloud controller sets it.
    pub provider_id: SmolStr,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Vec<NodeCondition>,
    pub finalizers: Vec<SmolStr>,
    pub created: Timestamp,
    pub deletion: Option<Timestamp>,
    pub do_not_disrupt: bool,
    pub do_not_repair: bool,
    pub boot_id: SmolStr,
    pub unschedulable: bool,
    /// Its cordon is Joiner's, and lasts until its DaemonSets have their pods there.
    pub awaits_daemons: bool,
    /// Every plan asks this of every Node.
    pub labelled_initialized: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeCondition {
    pub kind: SmolStr,
    pub status: SmolStr,
    pub reason: SmolStr,
    pub since: Timestamp,
}

impl Node {
    pub fn new(node: wire::Node) -> Result<Self, BadQuantity> {
        let wire::Node { metadata, spec, status } = node;
        let created = metadata.creation_timestamp.unwrap_or_default();
        let read = |condition: wire::Condition| NodeCondition {
            kind: condition.kind,
            status: condition.status,
            reason: condition.reason,
            since: condition.last_transition_time.unwrap_or(created),
        };
        let says = |key| metadata.annotations.get(key).is_some_and(|value| value == "true");
        Ok(Self {
            do_not_disrupt: says(annotations::DO_NOT_DISRUPT),
            do_not_repair: says(annotations::DO_NOT_REPAIR),
            boot_id: status.node_info.boot_id,
            unschedulable: spec.unschedulable,
            awaits_daemons: metadata.annotations.contains_key(annotations::AWAITS_DAEMONS),
            labelled_initialized: metadata.labels.contains_key(labels::INITIALIZED),
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            provider_id: spec.provider_id,
            labels: metadata.labels,
            taints: spec.taints,
            capacity: Resources::parse(&status.capacity)?,
            allocatable: Resources::parse(&status.allocatable)?,
            conditions: status.conditions.into_iter().map(read).collect(),
            finalizers: metadata.finalizers,
            created,
            deletion: metadata.deletion_timestamp,
        })
    }

    pub fn condition(&self, kind: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready").is_some_and(|condition| condition.status == "True")
    }

    pub fn pool(&self) -> Option<&SmolStr> {
        self.labels.get(labels::NODE_POOL)
    }

    pub fn is_leaving_soon(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == taints::LEAVING_SOON)
    }

    pub fn is_tainted_rebooting(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == taints::REBOOTING)
    }

    pub fn is_tainted_disrupted(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == taints::DISRUPTED)
    }
}
