//! The few fields of the most numerous objects that Joiner reads. Everything else is skipped unparsed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joiner_api::{Labels, Taint, Toleration};
use k8s_openapi::api::core::v1::{Affinity, TopologySpreadConstraint};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use smol_str::SmolStr;

pub type Quantities = BTreeMap<String, Quantity>;

macro_rules! slim {
    ($(pub struct $name:ident { $($fields:tt)* })*) => {$(
        #[derive(Debug, Clone, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($fields)* }
    )*};
}

slim! {
    pub struct Metadata {
        pub name: SmolStr,
        pub namespace: SmolStr,
        pub uid: SmolStr,
        pub resource_version: SmolStr,
        pub generation: Option<i64>,
        pub creation_timestamp: Option<Timestamp>,
        pub deletion_timestamp: Option<Timestamp>,
        pub deletion_grace_period_seconds: Option<i64>,
        pub labels: Labels,
        pub annotations: BTreeMap<SmolStr, String>,
        pub finalizers: Vec<SmolStr>,
        pub owner_references: Vec<OwnerReference>,
    }

    pub struct OwnerReference {
        pub api_version: SmolStr,
        pub kind: SmolStr,
        pub name: SmolStr,
        pub uid: SmolStr,
        pub controller: bool,
    }

    pub struct Condition {
        #[serde(rename = "type")]
        pub kind: SmolStr,
        pub status: SmolStr,
        pub reason: SmolStr,
        pub last_transition_time: Option<Timestamp>,
    }

    pub struct Pod {
        pub metadata: Metadata,
        pub spec: PodSpec,
        pub status: PodStatus,
    }

    pub struct PodSpec {
        pub node_name: SmolStr,
        pub node_selector: Labels,
        pub affinity: Option<Affinity>,
        pub tolerations: Vec<Toleration>,
        pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
        pub containers: Vec<Container>,
        pub init_containers: Vec<Container>,
        pub resources: ContainerResources,
        pub overhead: Quantities,
        pub volumes: Vec<PodVolume>,
        pub resource_claims: Vec<PodResourceClaim>,
        pub host_network: bool,
        pub priority: i32,
        pub priority_class_name: SmolStr,
        pub termination_grace_period_seconds: Option<i64>,
        pub scheduling_group: SchedulingGroup,
    }

    pub struct SchedulingGroup {
        pub pod_group_name: SmolStr,
    }

    pub struct PodGroup {
        pub metadata: ObjectMeta,
        pub spec: PodGroupSpec,
    }

    pub struct PodGroupSpec {
        pub scheduling_policy: SchedulingPolicy,
        pub scheduling_constraints: SchedulingConstraints,
    }

    pub struct SchedulingPolicy {
        pub gang: Option<GangPolicy>,
    }

    pub struct GangPolicy {
        pub min_count: usize,
    }

    pub struct SchedulingConstraints {
        pub topology: Vec<serde::de::IgnoredAny>,
    }

    // As the spec has it, and as the status has it once a claim is made from a template.
    pub struct PodResourceClaim {
        pub name: SmolStr,
        pub resource_claim_name: Option<SmolStr>,
    }

    pub struct Container {
        pub name: SmolStr,
        pub resources: ContainerResources,
        pub restart_policy: SmolStr,
        pub ports: Vec<Port>,
    }

    pub struct ContainerResources {
        pub requests: Quantities,
        pub limits: Quantities,
    }

    pub struct Port {
        pub container_port: u16,
        pub host_port: u16,
        #[serde(rename = "hostIP")]
        pub host_ip: SmolStr,
        pub protocol: SmolStr,
    }

    pub struct PodVolume {
        pub name: SmolStr,
        pub persistent_volume_claim: Option<ClaimReference>,
        pub ephemeral: Option<serde::de::IgnoredAny>,
    }

    pub struct ClaimReference {
        pub claim_name: SmolStr,
    }

    pub struct PodStatus {
        pub phase: SmolStr,
        pub nominated_node_name: SmolStr,
        pub start_time: Option<Timestamp>,
        pub conditions: Vec<Condition>,
        pub container_statuses: Vec<ContainerStatus>,
        pub init_container_statuses: Vec<ContainerStatus>,
        pub resource_claim_statuses: Vec<PodResourceClaim>,
    }

    pub struct ContainerStatus {
        pub name: SmolStr,
        pub resources: Option<ContainerResources>,
        pub allocated_resources: Quantities,
    }

    pub struct DaemonSet {
        pub metadata: Metadata,
        pub spec: DaemonSetSpec,
    }

    pub struct DaemonSetSpec {
        pub template: Pod,
    }

    // A PodTemplate has its template at the top, and the others in their spec.
    pub struct Workload {
        pub metadata: Metadata,
        pub spec: WorkloadSpec,
        pub template: Pod,
    }

    pub struct WorkloadSpec {
        pub replicas: Option<u32>,
        pub selector: WorkloadSelector,
        pub template: Pod,
    }

    pub struct WorkloadSelector {
        pub match_labels: Labels,
    }

    pub struct Node {
        pub metadata: Metadata,
        pub spec: NodeSpec,
        pub status: NodeStatus,
    }

    pub struct NodeSpec {
        #[serde(rename = "providerID")]
        pub provider_id: SmolStr,
        pub taints: Vec<Taint>,
        pub unschedulable: bool,
    }

    pub struct NodeStatus {
        pub capacity: Quantities,
        pub allocatable: Quantities,
        pub conditions: Vec<Condition>,
        pub node_info: NodeInfo,
    }

    pub struct NodeInfo {
        #[serde(rename = "bootID")]
        pub boot_id: SmolStr,
    }
}

impl PodStatus {
    pub(super) fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}
