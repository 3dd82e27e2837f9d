//! What a user can ask of the simulated cloud, and how it is spelled.

use std::str::FromStr;

use joiner_api::CapacityType;
use smol_str::SmolStr;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct BadSteering {
    text: String,
    expected: &'static str,
}

impl BadSteering {
    pub(super) fn new(text: &str, expected: &'static str) -> Self {
        Self { text: text.into(), expected }
    }
}

/// Something that befalls an instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mishap {
    /// A warning now, and the instance's end two minutes later.
    SpotInterruption,
    /// The same, from the owner of an interruptible reservation.
    ReservationInterruption,
    Rebalance,
    ScheduledChange,
    /// The instance's status check has been failing for five minutes.
    FailedHealthCheck,
    /// The instance ends at once.
    InstanceDies,
}

impl FromStr for Mishap {
    type Err = BadSteering;

    fn from_str(text: &str) -> Result<Self, BadSteering> {
        match text {
            "spot-interruption" => Ok(Self::SpotInterruption),
            "reservation-interruption" => Ok(Self::ReservationInterruption),
            "rebalance" => Ok(Self::Rebalance),
            "scheduled-change" => Ok(Self::ScheduledChange),
            "failed-health-check" => Ok(Self::FailedHealthCheck),
            "instance-dies" => Ok(Self::InstanceDies),
            _ => Err(BadSteering {
                text: text.into(),
                expected: "one of spot-interruption, reservation-interruption, rebalance, scheduled-change, \
                           failed-health-check, instance-dies",
            }),
        }
    }
}

/// Offerings that cannot be launched, written `TYPE[:ZONE[:CAPACITY-TYPE]]`. A `*` ends or replaces any part.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SoldOut([SmolStr; 3]);

impl SoldOut {
    pub(super) fn covers(&self, instance_type: &str, zone: &str, capacity_type: CapacityType) -> bool {
        self.0.iter().zip([instance_type, zone, capacity_type.as_str()]).all(|(pattern, value)| matches(pattern, value))
    }
}

impl FromStr for SoldOut {
    type Err = BadSteering;

    fn from_str(text: &str) -> Result<Self, BadSteering> {
        let mut parts = text.split(':');
        let patterns: [&str; 3] = std::array::from_fn(|_| parts.next().unwrap_or("*"));
        let well_formed = |pattern: &&str| !pattern.is_empty() && !pattern.trim_end_matches('*').contains('*');
        let sold = CapacityType::ALL.iter().any(|kind| matches(patterns[2], kind.as_str()));
        if parts.next().is_some() || !patterns.iter().all(well_formed) || !sold {
            let expected = "of the form TYPE[:ZONE[:CAPACITY-TYPE]], such as c6g.* or m5.large:*:spot";
            return Err(BadSteering { text: text.into(), expected });
        }
        Ok(Self(patterns.map(SmolStr::from)))
    }
}

fn matches(pattern: &str, value: &str) -> bool {
    if pattern.ends_with('*') { value.starts_with(pattern.trim_end_matches('*')) } else { pattern == value }
}
