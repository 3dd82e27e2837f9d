//! NodeOverlay: corrections to the prices and capacity of instance types.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::schema::{self, rule};
use crate::{Quantities, RequirementSpec};

/// Which offerings to correct, and how.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.sh", version = "v1alpha1", kind = "NodeOverlay", plural = "nodeoverlays")]
#[kube(shortname = "overlays", category = "karpenter")]
#[kube(status = "NodeOverlayStatus", derive = "PartialEq", derive = "Default", schema = "disabled")]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule("!has(self.price) || !has(self.priceAdjustment)", "price and priceAdjustment cannot both be set"))]
pub struct NodeOverlaySpec {
    /// The offerings that it applies to. An empty list matches all.
    #[serde(default)]
    #[schemars(!default, schema_with = "schema::requirements::of_overlay")]
    pub requirements: Vec<RequirementSpec>,
    /// Where overlays overlap, the one of greatest weight wins. Absent counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10000))]
    pub weight: Option<i32>,
    /// The price to use instead, in dollars an hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[0-9]+(\.[0-9]+)?$"))]
    pub price: Option<String>,
    /// A signed change to the price: dollars an hour, such as +0.05, or a percentage, such as -30%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^([+-][0-9]*\.?[0-9]+|\+[0-9]*\.?[0-9]+%|-([0-9]{1,2}(\.[0-9]+)?|100)%)$"))]
    pub price_adjustment: Option<String>,
    /// Extended resources that nodes of these types will have.
    #[serde(default, skip_serializing_if = "Quantities::is_empty")]
    #[schemars(schema_with = "schema::quantities")]
    #[schemars(transform = rule(
        "!['cpu', 'memory', 'ephemeral-storage', 'pods'].exists(name, name in self)",
        "capacity cannot name cpu, memory, ephemeral-storage or pods"
    ))]
    pub capacity: Quantities,
}

/// Whether the overlay is in force.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOverlayStatus {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}
