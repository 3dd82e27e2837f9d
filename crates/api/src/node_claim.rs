//! NodeClaim: the request for one node, and the record of its life.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::conditions::Condition;
use crate::duration::Span;
use crate::schema::{self, rule};
use crate::{Quantities, RequirementSpec, Taint, ec2_node_class, labels};

/// An annotation: as JSON, the requirements that some NodeClaim CRD of Karpenter 1.x would refuse in the spec.
pub const MORE_REQUIREMENTS: &str = "joiner.sh/requirements";

/// The most entries that the CRD takes in `spec.requirements`.
pub const MOST_REQUIREMENTS: usize = 100;

/// The well-known keys that the CRDs of Karpenter 1.0 refuse in a requirement. The last came in 1.11.
pub const LATER_KEYS: [&str; 8] = [
    "karpenter.k8s.aws/instance-cpu-sustained-clock-speed-mhz",
    labels::RESERVATION_ID,
    labels::RESERVATION_TYPE,
    "karpenter.k8s.aws/instance-capability-flex",
    labels::TENANCY,
    labels::RESERVATION_INTERRUPTIBLE,
    labels::PLACEMENT_GROUP_ID,
    labels::PLACEMENT_GROUP_PARTITION,
];

/// What the node must be. It cannot be changed.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodeClaim", category = "karpenter")]
#[kube(status = "NodeClaimStatus", derive = "PartialEq", derive = "Default", schema = "disabled")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule("self == oldSelf", "spec is immutable"))]
pub struct NodeClaimSpec {
    pub node_class_ref: NodeClassRef,
    /// The labels that the node may have.
    #[serde(default)]
    #[schemars(!default, schema_with = "schema::requirements::of_claim")]
    pub requirements: Vec<RequirementSpec>,
    #[serde(default, skip_serializing_if = "ClaimResources::is_empty")]
    pub resources: ClaimResources,
    /// Taints that the node keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something else removes while the node starts. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub startup_taints: Vec<Taint>,
    /// How long the node may live, or Never.
    #[serde(default = "default_expiry")]
    #[schemars(schema_with = "schema::span_or_never")]
    pub expire_after: Span,
    /// How long a drain may take before the remaining pods are deleted. Unlimited if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::span")]
    pub termination_grace_period: Option<Span>,
}

impl Default for NodeClaimSpec {
    fn default() -> Self {
        Self {
            node_class_ref: NodeClassRef::default(),
            requirements: Vec::new(),
            resources: ClaimResources::default(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            expire_after: default_expiry(),
            termination_grace_period: None,
        }
    }
}

impl NodeClaim {
    /// Those of [`MORE_REQUIREMENTS`], which hold as well as the spec's.
    pub fn more_requirements(&self) -> Vec<RequirementSpec> {
        let text = self.metadata.annotations.as_ref().and_then(|all| all.get(MORE_REQUIREMENTS));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

pub(crate) fn default_expiry() -> Span {
    Span::from_hours(720)
}

/// The node class that holds the cloud's settings for the node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClassRef {
    /// The class's API group: karpenter.k8s.aws.
    #[schemars(pattern("^[^/]*$"), transform = rule("self != ''", "group may not be empty"))]
    pub group: String,
    /// The class's kind: EC2NodeClass.
    #[schemars(transform = rule("self != ''", "kind may not be empty"))]
    pub kind: String,
    /// The class's name.
    #[schemars(transform = rule("self != ''", "name may not be empty"))]
    pub name: String,
}

impl NodeClassRef {
    pub fn ec2(name: impl Into<String>) -> Self {
        Self { group: ec2_node_class::GROUP.into(), kind: ec2_node_class::KIND.into(), name: name.into() }
    }

    /// Pools and claims of any other provider are left alone.
    pub fn is_ec2(&self) -> bool {
        self.group == ec2_node_class::GROUP && self.kind == ec2_node_class::KIND
    }
}

/// What the node must have room for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimResources {
    /// The sum of the requests of the pods that it was planned for, DaemonSets included.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub requests: Quantities,
}

impl ClaimResources {
    fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }
}

/// What has become of the claim.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimStatus {
    /// The name of the Node, once it has registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// The instance, as the Node's spec.providerID names it.
    #[serde(rename = "providerID", default, skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// The image that the instance runs.
    #[serde(rename = "imageID", default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The resources that the node is expected to have.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub capacity: Quantities,
    /// The part of its capacity that is expected to be left for pods.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub allocatable: Quantities,
    /// When a pod last came to the node or left it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub last_pod_event_time: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
