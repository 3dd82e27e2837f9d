//! What a node class can launch: instance types, and where and how each is sold.

mod extras;
mod quota;

use k8s_openapi::api::resource::v1::ResourceSliceSpec;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

pub use self::extras::{Credits, Extras};
pub use self::quota::SpentQuota;
use crate::ec2_node_class::CapacityReservation;
use crate::labels::{self, Labels};
use crate::resources::{self, Resources};

/// The driver of dynamic resource allocation that publishes Elastic Fabric Adapters.
pub const EFA_DRIVER: &str = "dra.net";
/// Starts an expected attribute whose value only the node will know. The rest tells which devices have it alike.
pub const UNKNOWN_VALUE: &str = "(unknown)";

/// In the order that a launch prefers them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    Reserved,
    Spot,
    OnDemand,
}

impl CapacityType {
    pub const ALL: [Self; 3] = [Self::Reserved, Self::Spot, Self::OnDemand];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Spot => "spot",
            Self::OnDemand => "on-demand",
        }
    }

    pub fn parse(label: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.as_str() == label)
    }
}

/// An instance type as one node class would launch it.
#[derive(Debug, Clone, PartialEq)]
pub struct InstanceType {
    pub name: SmolStr,
    /// The labels that every node of this type has, whatever its offering. Tenancy is chosen at launch.
    pub labels: Labels,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub offerings: Vec<Offering>,
    pub extras: Extras,
    /// The devices that its node is expected to publish, in one slice for each driver.
    pub slices: Vec<ResourceSliceSpec>,
}

impl InstanceType {
    /// The value of a label on a node of this type, bought through `offering`.
    pub fn label<'a>(&'a self, offering: &'a Offering, key: &str) -> Option<&'a str> {
        offering.label(key).or_else(|| self.labels.get(key).map(SmolStr::as_str))
    }

    /// Metal and accelerated types start slowly or are scarce, so they are launched only when nothing else will do.
    pub fn is_exotic(&self) -> bool {
        let accelerators = [resources::NVIDIA_GPU, resources::AMD_GPU, resources::HABANA_GAUDI, resources::NEURON];
        self.labels.get(labels::SIZE).is_some_and(|size| size.contains("metal"))
            || accelerators.iter().any(|name| self.capacity.get(name) > 0)
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Offering {
    pub zone: SmolStr,
    pub zone_id: SmolStr,
    pub capacity_type: CapacityType,
    /// The instance's list price, in dollars an hour. Zero when unknown, and then the offering is not available.
    pub price: f64,
    /// Whether the class could launch it. Passing shortages are tracked apart, as [`Shortage`]s.
    pub available: bool,
    /// The missing price is all that makes it unavailable, so an overlay that sets one makes it available.
    pub lacks_only_price: bool,
    /// Whether its node gets a public IPv4 address.
    pub public: bool,
    pub reservation: Option<Box<Reservation>>,
    /// Within a placement group that has partitions, counted from 1.
    pub partition: Option<SmolStr>,
}

impl Offering {
    /// The labels that vary between the offerings of one type.
    pub const KEYS: [&str; 7] = [
        labels::ZONE,
        labels::ZONE_ID,
        labels::CAPACITY_TYPE,
        labels::RESERVATION_ID,
        labels::RESERVATION_TYPE,
        labels::RESERVATION_INTERRUPTIBLE,
        labels::PLACEMENT_GROUP_PARTITION,
    ];

    /// Whether it is in a reservation that its owner can take back.
    pub fn is_lent(&self) -> bool {
        self.reservation.as_ref().is_some_and(|held| held.interruptible)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let reservation = self.reservation.as_deref();
        match key {
            labels::ZONE => Some(&self.zone),
            labels::ZONE_ID => Some(&self.zone_id),
            labels::CAPACITY_TYPE => Some(self.capacity_type.as_str()),
            labels::RESERVATION_ID => reservation.map(|r| r.id.as_str()),
            labels::RESERVATION_TYPE => reservation.map(|r| r.kind.as_str()),
            labels::RESERVATION_INTERRUPTIBLE => reservation.map(|r| if r.interruptible { "true" } else { "false" }),
            labels::PLACEMENT_GROUP_PARTITION => self.partition.as_deref(),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reservation {
    pub id: SmolStr,
    /// `default` or `capacity-block`.
    pub kind: SmolStr,
    pub interruptible: bool,
    /// How many more instances it holds.
    pub free: u32,
    /// The lack of a place is all that makes its offering unavailable.
    pub lacks_only_room: bool,
}

/// EC2 takes one kind in a request. They are in the order that a launch prefers them at one price.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ReservationKind {
    Ordinary,
    Block,
    Interruptible,
}

impl Reservation {
    pub fn sold_as(&self) -> ReservationKind {
        match (self.kind == CapacityReservation::BLOCK, self.interruptible) {
            (true, _) => ReservationKind::Block,
            (false, true) => ReservationKind::Interruptible,
            (false, false) => ReservationKind::Ordinary,
        }
    }
}

/// Offerings that the cloud has just refused or reclaimed. `None` stands for all.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shortage {
    pub capacity_type: Option<CapacityType>,
    pub instance_type: Option<SmolStr>,
    pub zone: Option<SmolStr>,
    /// Set when the cause belongs to one class, such as a subnet with no free address.
    pub node_class: Option<SmolStr>,
}

impl Shortage {
    pub fn covers(&self, node_class: &str, instance_type: &str, offering: &Offering) -> bool {
        self.capacity_type.is_none_or(|kind| kind == offering.capacity_type)
            && self.instance_type.as_ref().is_none_or(|name| name == instance_type)
            && self.zone.as_ref().is_none_or(|zone| *zone == offering.zone)
            && self.node_class.as_ref().is_none_or(|class| class == node_class)
    }
}

/// Offerings that keep failing for one pool, which may itself be the cause.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PoolShortage {
    pub pool: SmolStr,
    #[serde(flatten)]
    pub shortage: Shortage,
}
