//! The simulated account's capacity reservations and placement groups.

use std::str::FromStr;

use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::CapacityReservation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use smol_str::{SmolStr, format_smolstr};

use super::BadSteering;
use crate::PlacementGroup;
use crate::stand_in::digest;

/// EC2's limit for a spread group.
const SPREAD_PER_ZONE: usize = 7;
const PARTITIONS: u32 = 3;

/// A capacity reservation, written `ID:TYPE:ZONE:COUNT`, and then perhaps `:interruptible` or `:block-until-TIME`.
#[derive(Debug, Clone, PartialEq)]
pub struct Booking {
    pub(super) listed: CapacityReservation,
    pub(super) count: u32,
}

impl Booking {
    pub(super) fn is_active(&self, now: Timestamp) -> bool {
        self.listed.end_time.as_ref().is_none_or(|end| now < end.0)
    }

    /// A term with no id selects them all.
    pub(super) fn is_selected_by(&self, class: &EC2NodeClass) -> bool {
        let mut terms = class.spec.capacity_reservation_selector_terms.iter();
        terms.any(|term| term.id.as_ref().is_none_or(|id| *id == self.listed.id))
    }
}

impl FromStr for Booking {
    type Err = BadSteering;

    fn from_str(text: &str) -> Result<Self, BadSteering> {
        let expected =
            "of the form ID:TYPE:ZONE:COUNT[:interruptible|:block-until-TIME], such as cr-1:m5.large:us-east-1a:2";
        parse(text).ok_or_else(|| BadSteering::new(text, expected))
    }
}

fn parse(text: &str) -> Option<Booking> {
    let mut parts = text.splitn(5, ':');
    let (id, instance_type, zone, count) = (parts.next()?, parts.next()?, parts.next()?, parts.next()?.parse().ok()?);
    id.strip_prefix("cr-")
        .filter(|rest| !rest.is_empty() && rest.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'z')))?;
    let (interruptible, end_time) = match parts.next() {
        None => (false, None),
        Some("interruptible") => (true, None),
        Some(other) => {
            // The API server keeps whole seconds.
            let end: Timestamp = other.strip_prefix("block-until-")?.parse().ok()?;
            (false, Some(Time(Timestamp::from_second(end.as_second()).ok()?)))
        }
    };
    let kind = if end_time.is_some() { CapacityReservation::BLOCK } else { CapacityReservation::DEFAULT };
    let listed = CapacityReservation {
        id: id.into(),
        availability_zone: zone.into(),
        instance_type: instance_type.into(),
        owner_id: "000000000000".into(),
        instance_match_criteria: "targeted".into(),
        reservation_type: kind.into(),
        end_time,
        interruptible,
        state: String::new(),
    };
    Some(Booking { listed, count })
}

/// Any selector finds a group. Its name tells its strategy.
pub fn placement_group(class: &EC2NodeClass) -> Option<PlacementGroup> {
    let selector = class.spec.placement_group_selector.as_ref()?;
    let name = selector.name.as_deref().unwrap_or_default();
    Some(PlacementGroup {
        id: selector.id.as_deref().map_or_else(|| format_smolstr!("pg-sim{:08x}", digest(name) >> 32), SmolStr::from),
        partitions: if name.starts_with("partition") { PARTITIONS } else { 0 },
        ..PlacementGroup::default()
    })
}

/// How many instances the class's group holds in one zone.
pub fn most_per_zone(class: &EC2NodeClass) -> Option<usize> {
    let name = class.spec.placement_group_selector.as_ref()?.name.as_ref()?;
    name.starts_with("spread").then_some(SPREAD_PER_ZONE)
}
