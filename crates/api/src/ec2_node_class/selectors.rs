//! How a node class names the AWS resources that it uses. All the fields of one term must match.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;
use crate::schema::rule;

/// Selects subnets by id or by tags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubnetSelectorTerm {
    /// The subnet's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("subnet-[0-9a-z]+"))]
    pub id: Option<String>,
    /// Tags that must all match. The value * matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::selector_tags)]
    pub tags: BTreeMap<String, String>,
}

/// Selects security groups by id, by name or by tags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecurityGroupSelectorTerm {
    /// The group's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("sg-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The group's name, which is not its Name tag.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Tags that must all match. The value * matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::selector_tags)]
    pub tags: BTreeMap<String, String>,
}

/// Selects images by alias, by id, by SSM parameter, or by name and tags.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AmiSelectorTerm {
    /// A release of the images that EKS publishes, as family@version: al2023@latest or al2023@v20240807.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 30), transform = rules::alias)]
    pub alias: Option<String>,
    /// The image's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("ami-[0-9a-z]+"))]
    pub id: Option<String>,
    /// The image's name. It may hold wildcards.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The account that owns the image, or self, amazon or aws-marketplace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
    /// Tags that must all match. The value * matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::selector_tags)]
    pub tags: BTreeMap<String, String>,
    /// The name or ARN of an SSM parameter that holds the image's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ssm_parameter: Option<String>,
}

/// Selects capacity reservations by id, or by tags and match criteria.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityReservationSelectorTerm {
    /// The reservation's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^cr-[0-9a-z]+$"))]
    pub id: Option<String>,
    /// Tags that must all match. The value * matches any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::selector_tags)]
    pub tags: BTreeMap<String, String>,
    /// The account that owns the reservation.
    #[serde(rename = "ownerID", default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9]{12}$"))]
    pub owner_id: Option<String>,
    /// Whether any matching instance may use the reservation, or only one that names it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["open", "targeted"]))]
    pub instance_match_criteria: Option<String>,
}

/// The placement group to launch in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rule("has(self.name) != has(self.id)", "exactly one of name and id must be set"))]
pub struct PlacementGroupSelector {
    /// The group's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub name: Option<String>,
    /// The group's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^pg-[0-9a-z]+$"))]
    pub id: Option<String>,
}
