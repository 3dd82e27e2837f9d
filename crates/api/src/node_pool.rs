//! NodePool: which nodes may be launched, and when they may be taken away.

mod disruption;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::disruption::{BadBudget, Budget, ConsolidationPolicy, Disruption, DisruptionReason};
use crate::conditions::Condition;
use crate::duration::Span;
pub use crate::node_claim::NodeClassRef;
use crate::node_claim::default_expiry;
use crate::schema::{self, rule};
use crate::{Quantities, RequirementSpec, Taint};

/// Which nodes the pool may launch, how many, and when they may be disrupted.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1", kind = "NodePool", category = "karpenter")]
#[kube(status = "NodePoolStatus", derive = "PartialEq", derive = "Default", schema = "disabled")]
#[kube(scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.nodes"))]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule("has(self.replicas) == has(oldSelf.replicas)", "replicas cannot be added to or removed from an existing NodePool"),
    transform = rule("!has(self.replicas) || !has(self.weight)", "weight cannot be set together with replicas"),
    transform = rule(
        "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
        "only limits.nodes can be set together with replicas"
    )
)]
pub struct NodePoolSpec {
    pub template: Template,
    #[serde(default)]
    #[schemars(extend("default" = {"consolidateAfter": "0s"}))]
    pub disruption: Disruption,
    /// The most capacity that the pool's nodes may have in all. The key `nodes` counts nodes.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub limits: Quantities,
    /// Pools of greater weight are tried first. Absent counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<i32>,
    /// Makes the pool static: it keeps this many nodes, whatever the pods need.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i64>,
}

/// What the pool's NodeClaims are made from.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    #[serde(default, skip_serializing_if = "TemplateMetadata::is_empty")]
    pub metadata: TemplateMetadata,
    pub spec: TemplateSpec,
}

/// What is copied to each NodeClaim and Node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateMetadata {
    /// Labels for each node. Pods may select on them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "schema::requirements::template_labels")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for each node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

impl TemplateMetadata {
    fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.annotations.is_empty()
    }
}

/// What each node must be.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    #[schemars(
        transform = rule("self.group == oldSelf.group", "nodeClassRef.group is immutable"),
        transform = rule("self.kind == oldSelf.kind", "nodeClassRef.kind is immutable")
    )]
    pub node_class_ref: NodeClassRef,
    /// The labels that a node may have. A pod's own requirements narrow them further.
    #[serde(default)]
    #[schemars(!default, schema_with = "schema::requirements::of_pool")]
    pub requirements: Vec<RequirementSpec>,
    /// Taints that each node keeps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub taints: Vec<Taint>,
    /// Taints that something else removes while a node starts. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::taints")]
    pub startup_taints: Vec<Taint>,
    /// How long a node may live, or Never.
    #[serde(default = "default_expiry")]
    #[schemars(schema_with = "schema::span_or_never")]
    pub expire_after: Span,
    /// How long a drain may take before the remaining pods are deleted. Unlimited if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::span")]
    pub termination_grace_period: Option<Span>,
}

impl Default for TemplateSpec {
    fn default() -> Self {
        Self {
            node_class_ref: NodeClassRef::default(),
            requirements: Vec::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            expire_after: default_expiry(),
            termination_grace_period: None,
        }
    }
}

/// What the pool has now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// The summed capacity of its nodes, without those that are leaving.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub resources: Quantities,
    /// How many nodes it has.
    #[serde(default)]
    pub nodes: i64,
    /// The generation of the node class that NodeRegistrationHealthy speaks of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_class_observed_generation: Option<i64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
