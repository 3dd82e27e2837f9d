//! What a node class's selectors resolved to.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::{RequirementSpec, schema};

/// The AWS resources that the class resolved to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EC2NodeClassStatus {
    /// The subnets, with the most free addresses first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub subnets: Vec<Subnet>,
    /// The security groups.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<SecurityGroup>,
    /// The images, newest first. An instance type uses the first whose requirements it meets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub amis: Vec<Ami>,
    /// The capacity reservations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capacity_reservations: Vec<CapacityReservation>,
    /// The name of the instance profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    #[serde(rename = "zoneID", default, skip_serializing_if = "String::is_empty")]
    pub zone_id: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecurityGroup {
    pub id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ami {
    pub id: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    /// The instance types that it suits.
    #[serde(default)]
    #[schemars(!default, schema_with = "schema::requirements::of_image")]
    pub requirements: Vec<RequirementSpec>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityReservation {
    #[schemars(pattern("^cr-[0-9a-z]+$"))]
    pub id: String,
    pub availability_zone: String,
    pub instance_type: String,
    #[serde(rename = "ownerID")]
    #[schemars(pattern("^[0-9]{12}$"))]
    pub owner_id: String,
    #[schemars(extend("enum" = ["open", "targeted"]))]
    pub instance_match_criteria: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::time")]
    pub end_time: Option<Time>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("enum" = ["default", "capacity-block"], "default" = "default"))]
    pub reservation_type: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interruptible: bool,
    /// A capacity block is expiring in its last 40 minutes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("enum" = ["active", "expiring"], "default" = "active"))]
    pub state: String,
}

impl CapacityReservation {
    pub const DEFAULT: &str = "default";
    pub const BLOCK: &str = "capacity-block";
    const EXPIRING: &str = "expiring";
    /// EC2 starts to terminate a block's instances 30 minutes before its end. This leaves ten for draining.
    const BLOCK_NOTICE: SignedDuration = SignedDuration::from_mins(40);

    pub fn is_expiring(&self) -> bool {
        self.state == Self::EXPIRING
    }

    /// Whether it is a capacity block whose instances must be drained by now.
    pub fn is_ending(&self, now: Timestamp) -> bool {
        self.reservation_type == Self::BLOCK
            && self.end_time.as_ref().is_some_and(|end| now.duration_until(end.0) <= Self::BLOCK_NOTICE)
    }

    /// With the state that it has at `now`. `None` once it is over.
    pub fn at(self, now: Timestamp) -> Option<Self> {
        let state = if self.is_ending(now) { Self::EXPIRING } else { "active" };
        self.end_time.as_ref().is_none_or(|end| now < end.0).then(|| Self { state: state.into(), ..self })
    }
}
