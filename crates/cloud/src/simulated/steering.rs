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

/// What goes wrong with every launch of a pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defect {
    /// They end before they boot, as when their disks' key is unusable. The queue gets a notice.
    InstancesDie,
    /// The same, with no notice.
    InstancesDieSilently,
    /// The call is denied.
    LaunchesFail,
}

/// Written `POOL:DEFECT`. A `*` ends or replaces the pool's name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokenPool {
    pub pool: SmolStr,
    pub defect: Defect,
}

impl BrokenPool {
    pub(super) fn covers(&self, pool: &str) -> bool {
        matches(&self.pool, pool)
    }
}

impl FromStr for BrokenPool {
    type Err = BadSteering;

    fn from_str(text: &str) -> Result<Self, BadSteering> {
        let (pool, defect) = match text.split_once(':').filter(|(pool, _)| is_pattern(pool)) {
            Some((pool, "instances-die")) => (pool, Defect::InstancesDie),
            Some((pool, "instances-die-silently")) => (pool, Defect::InstancesDieSilently),
            Some((pool, "launches-fail")) => (pool, Defect::LaunchesFail),
            _ => {
                let expected = "one of POOL:instances-die, POOL:instances-die-silently, POOL:launches-fail";
                return Err(BadSteering::new(text, expected));
            }
        };
        Ok(Self { pool: pool.into(), defect })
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
        let sold = CapacityType::ALL.iter().any(|kind| matches(patterns[2], kind.as_str()));
        if parts.next().is_some() || !patterns.into_iter().all(is_pattern) || !sold {
            let expected = "of the form TYPE[:ZONE[:CAPACITY-TYPE]], such as c6g.* or m5.large:*:spot";
            return Err(BadSteering { text: text.into(), expected });
        }
        Ok(Self(patterns.map(SmolStr::from)))
    }
}

/// The most instances that can run at once in some offerings together, written `TYPE[:ZONE[:CAPACITY-TYPE]]=COUNT`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Supply {
    pub offerings: SoldOut,
    pub most: usize,
}

impl FromStr for Supply {
    type Err = BadSteering;

    fn from_str(text: &str) -> Result<Self, BadSteering> {
        let parts = text.split_once('=').and_then(|(offerings, most)| Some((offerings, most.parse().ok()?)));
        let expected = "of the form TYPE[:ZONE[:CAPACITY-TYPE]]=COUNT, such as g5.*:us-east-1a=15";
        let (offerings, most) = parts.ok_or_else(|| BadSteering::new(text, expected))?;
        Ok(Self { offerings: offerings.parse()?, most })
    }
}

fn is_pattern(text: &str) -> bool {
    !text.is_empty() && !text.trim_end_matches('*').contains('*')
}

fn matches(pattern: &str, value: &str) -> bool {
    if pattern.ends_with('*') { value.starts_with(pattern.trim_end_matches('*')) } else { pattern == value }
}
