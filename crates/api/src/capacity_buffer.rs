//! CapacityBuffer: spare room to keep for pods that do not exist yet.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Quantities;
use crate::conditions::Condition;
use crate::schema::{self, rule};

/// The shape of the spare pods, and how many to keep room for.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "autoscaling.x-k8s.io", version = "v1beta1", kind = "CapacityBuffer", namespaced)]
#[kube(shortname = "cb", category = "autoscaling")]
#[kube(status = "CapacityBufferStatus", derive = "PartialEq", schema = "disabled")]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule("!has(self.podTemplateRef) || !has(self.scalableRef)", "podTemplateRef and scalableRef cannot both be set"),
    transform = rule("!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)", "podTemplateRef needs replicas or limits")
)]
pub struct CapacityBufferSpec {
    /// How the room is kept. It is only copied to the status.
    #[serde(default = "active_capacity")]
    pub provisioning_strategy: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<PodTemplateRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scalable_ref: Option<ScalableRef>,
    /// How many pods to keep room for. With percentage, the larger count applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub replicas: Option<i32>,
    /// How many pods to keep room for, as a percentage of the replicas of scalableRef, rounded up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub percentage: Option<i32>,
    /// The most that the spare pods may request in all. Without a count, as many are kept as fit.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    pub limits: Quantities,
}

fn active_capacity() -> String {
    "buffer.x-k8s.io/active-capacity".into()
}

/// A PodTemplate in the buffer's namespace, which gives the spare pods their shape.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodTemplateRef {
    /// The PodTemplate's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// A workload in the buffer's namespace, which gives the spare pods their shape.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalableRef {
    /// The workload's API group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_group: Option<String>,
    /// Deployment, StatefulSet or ReplicaSet.
    #[schemars(length(min = 1))]
    pub kind: String,
    /// The workload's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

/// What the buffer resolved to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityBufferStatus {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<PodTemplateRef>,
    /// The generation of the PodTemplate that was read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_generation: Option<i64>,
    /// How many pods room is kept for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// The strategy in the spec.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioning_strategy: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
