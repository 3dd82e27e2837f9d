//! The record that a gang carries: all that a successor needs to go on where a crash left off.
//!
//! Writing it is what commits a purchase. A gang's claim is launched only once the record names it, and is given back
//! when the record no longer does.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions::{self, Condition};
use joiner_api::provisioning_request::{CAPACITY_REVOKED, FAILED, PROVISIONED};
use joiner_api::{CapacityType, Shortage};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::model::ClassId;

/// For each kin, how many pods have room on each host. A host is a claim, or a Node that has none.
pub type GangSeats = BTreeMap<ClassId, BTreeMap<SmolStr, u32>>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Booking {
    /// Of the object that it was written on. Empty until it has been.
    pub uid: SmolStr,
    pub phase: GangPhase,
    pub seats: GangSeats,
    /// Set if all of its room was sought in one zone.
    pub zone: Option<SmolStr>,
    /// When it first had all of its room.
    pub provisioned: Option<Timestamp>,
    /// When it last got all the room that it lacked.
    pub ready: Option<Timestamp>,
    /// Its pods have come, or their time is up. From then on only pods that exist get room.
    pub is_spent: bool,
    /// Since when a gang that has run has had no pod.
    pub idle: Option<Timestamp>,
    pub search: Search,
    /// Searches in a row that came to nothing, and when the next begins.
    pub failures: u32,
    pub retry: Option<Timestamp>,
    pub shortfall: Option<Shortfall>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum GangPhase {
    /// Nothing is being bought for it.
    #[default]
    Waiting,
    /// Some of its nodes are launching or starting.
    Buying,
    Booked,
    /// It never had its room. This and the next are final, and only for requests.
    Failed,
    Revoked,
}

/// One try at all the zones and offerings.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    /// Since when the gang has lacked room. It outlasts the try.
    pub since: Option<Timestamp>,
    /// Since when it has had claims that are yet to launch.
    pub launching: Option<Timestamp>,
    /// The pools that it last had to wait for. It is not planned again while they launch for another gang.
    pub queued_for: BTreeSet<SmolStr>,
    /// No one zone would do.
    pub spans_zones: bool,
    pub refused: Vec<Refused>,
    /// What the last refusal said.
    pub answer: Option<Shortfall>,
    /// Purchases that had to be repeated because a node died, was slow to launch or did not hold its pods.
    pub losses: usize,
}

/// Offerings that could not supply this gang. They may well have enough for a smaller one, so nobody else hears of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused {
    pub pool: SmolStr,
    /// `None` is any, here and below.
    pub zone: Option<SmolStr>,
    pub capacity_type: Option<CapacityType>,
    pub types: Option<BTreeSet<SmolStr>>,
}

/// Why a gang lacks room.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub reason: Obstacle,
    pub message: String,
}

/// Each is the reason of a condition, under its own name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    InvalidRequest,
    PodTemplateNotFound,
    PodsFitNowhere,
    /// On the nodes that exist. Cluster Autoscaler's word.
    CapacityIsNotFound,
    LimitExceeded,
    InsufficientCapacity,
    LaunchFailed,
    NodesLost,
    PodsNotBound,
}

impl Booking {
    /// How long a request's room is kept for pods that have yet to come. It is Cluster Autoscaler's.
    pub const LASTS: SignedDuration = SignedDuration::from_mins(10);

    /// What another autoscaler has answered stands, or its request would be bought for again.
    pub(super) fn shown_by(shown: &[Condition]) -> Self {
        let is = |kind| conditions::is_true(shown, kind);
        let provisioned = conditions::get(shown, PROVISIONED).filter(|_| is(PROVISIONED));
        let provisioned = provisioned.map(|it| it.last_transition_time.0);
        let phase = match provisioned {
            _ if is(CAPACITY_REVOKED) => GangPhase::Revoked,
            _ if is(FAILED) => GangPhase::Failed,
            Some(_) => GangPhase::Booked,
            None => GangPhase::Waiting,
        };
        Self { phase, provisioned, is_spent: provisioned.is_some(), ..Self::default() }
    }

    pub fn is_final(&self) -> bool {
        self.phase >= GangPhase::Failed
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.provisioned.is_some_and(|since| now.duration_since(since) >= Self::LASTS)
    }

    pub fn hosts(&self) -> BTreeSet<&SmolStr> {
        self.seats.values().flat_map(BTreeMap::keys).collect()
    }
}

impl GangPhase {
    pub const ALL: [Self; 5] = [Self::Waiting, Self::Buying, Self::Booked, Self::Failed, Self::Revoked];

    pub fn label(self) -> &'static str {
        ["waiting", "buying", "booked", "failed", "revoked"][self as usize]
    }
}

impl Refused {
    pub(crate) fn shortages(&self) -> Vec<Shortage> {
        let of_type = |instance_type| Shortage {
            capacity_type: self.capacity_type,
            instance_type,
            zone: self.zone.clone(),
            node_class: None,
        };
        self.types
            .as_ref()
            .map_or_else(|| vec![of_type(None)], |all| all.iter().cloned().map(Some).map(of_type).collect())
    }
}

impl Obstacle {
    pub const ALL: [Self; 9] = [
        Self::InvalidRequest,
        Self::PodTemplateNotFound,
        Self::PodsFitNowhere,
        Self::CapacityIsNotFound,
        Self::LimitExceeded,
        Self::InsufficientCapacity,
        Self::LaunchFailed,
        Self::NodesLost,
        Self::PodsNotBound,
    ];

    pub fn because(self, message: impl Into<String>) -> Shortfall {
        Shortfall { reason: self, message: message.into() }
    }

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether it may end with no edit to the request or to a pool.
    pub fn may_pass(self) -> bool {
        !matches!(self, Self::InvalidRequest | Self::PodTemplateNotFound | Self::PodsFitNowhere)
    }
}
