//! ProvisioningRequest: Cluster Autoscaler's way to ask for room for a group of pods, all or nothing.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::schema::{self, rule};

pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

/// On a pod: the request whose room it is to use. The second is the key in the API's proposal.
pub const CONSUMES: [&str; 2] = [
    "autoscaling.x-k8s.io/consume-provisioning-request",
    "cluster-autoscaler.kubernetes.io/consume-provisioning-request",
];

pub const ACCEPTED: &str = "Accepted";
pub const PROVISIONED: &str = "Provisioned";
pub const FAILED: &str = "Failed";
pub const BOOKING_EXPIRED: &str = "BookingExpired";
pub const CAPACITY_REVOKED: &str = "CapacityRevoked";

/// The pods to find room for, and how. It cannot be changed.
#[derive(CustomResource, Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "autoscaling.x-k8s.io", version = "v1", kind = "ProvisioningRequest", namespaced)]
#[kube(shortname = "provreq", shortname = "provreqs")]
#[kube(status = "ProvisioningRequestStatus", derive = "PartialEq", schema = "disabled")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule("self == oldSelf", "the spec cannot be changed"))]
pub struct ProvisioningRequestSpec {
    /// The groups of pods, all of which get room or none.
    #[schemars(length(min = 1, max = 32))]
    pub pod_sets: Vec<PodSet>,
    /// Who serves the request, and whether nodes are bought for it.
    #[schemars(length(min = 1, max = 253))]
    pub provisioning_class_name: String,
    /// Options of the class, such as ValidUntilSeconds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "texts::<100, 255>")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    pub pod_template_ref: Reference,
    /// How many such pods there will be.
    #[schemars(range(min = 1))]
    pub count: i32,
}

/// A PodTemplate in the request's namespace, which gives the pods their shape.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    /// The PodTemplate's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub name: String,
}

/// What has become of the request.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// Facts about the room, such as its zone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "texts::<64, 32768>")]
    pub provisioning_class_details: BTreeMap<String, String>,
}

fn texts<const MOST: u32, const LONGEST: u32>(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "object",
        "maxProperties": MOST,
        "additionalProperties": {"type": "string", "maxLength": LONGEST},
    })
}
