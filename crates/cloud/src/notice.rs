//! Reads the EventBridge events that reach the interruption queue.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use smol_str::SmolStr;

pub(crate) const EC2: &str = "aws.ec2";
pub(crate) const HEALTH: &str = "aws.health";
pub(crate) const SPOT_WARNING: &str = "EC2 Spot Instance Interruption Warning";
pub(crate) const REBALANCE: &str = "EC2 Instance Rebalance Recommendation";
pub(crate) const STATE_CHANGE: &str = "EC2 Instance State-change Notification";
pub(crate) const HEALTH_EVENT: &str = "AWS Health Event";
pub(crate) const RESERVATION_WARNING: &str = "EC2 Capacity Reservation Instance Interruption Warning";

/// What EC2 gives a spot instance or one in an interruptible reservation. A system that is shutting down has about as long.
const TIME_LEFT: SignedDuration = SignedDuration::from_mins(2);

/// The instances named may belong to any cluster, or be long gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    /// EC2 reclaims the instance in two minutes.
    SpotWarning {
        instance_id: SmolStr,
    },
    /// The instance is at a raised risk of being reclaimed.
    Rebalance {
        instance_id: SmolStr,
    },
    /// AWS will reboot, stop or retire these instances.
    ScheduledChange {
        instance_ids: Vec<SmolStr>,
    },
    StateChange {
        instance_id: SmolStr,
        state: Halt,
    },
    /// The owner of an interruptible reservation is taking it back.
    ReservationInterruption {
        instance_id: SmolStr,
    },
    /// An event that asks nothing of Joiner, such as an instance that has started.
    Foreign,
    Malformed {
        cause: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// Stopping or stopped.
    Stopped,
    /// Shutting down or terminated.
    Terminated,
}

#[derive(Deserialize)]
struct Event {
    version: String,
    source: String,
    #[serde(rename = "detail-type")]
    detail_type: String,
    #[serde(default)]
    detail: Value,
}

impl Notice {
    pub fn parse(body: &str) -> Self {
        let event = serde_json::from_str(body).map_err(|error| format!("not an EventBridge event: {error}"));
        event.and_then(read).unwrap_or_else(|cause| Self::Malformed { cause })
    }

    /// When the instances are gone, if that is fixed. Scheduled maintenance has only an earliest time, which can be moved.
    pub fn ends_at(&self, issued_at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::SpotWarning { .. } | Self::ReservationInterruption { .. } | Self::StateChange { .. } => {
                issued_at.checked_add(TIME_LEFT).ok()
            }
            Self::Rebalance { .. } | Self::ScheduledChange { .. } | Self::Foreign | Self::Malformed { .. } => None,
        }
    }

    pub fn instance_ids(&self) -> &[SmolStr] {
        match self {
            Self::SpotWarning { instance_id }
            | Self::Rebalance { instance_id }
            | Self::StateChange { instance_id, .. }
            | Self::ReservationInterruption { instance_id } => std::slice::from_ref(instance_id),
            Self::ScheduledChange { instance_ids } => instance_ids,
            Self::Foreign | Self::Malformed { .. } => &[],
        }
    }
}

/// An event may reach the queue late. A time that would leave none at all is not believed, since that would cut every
/// pod's grace period short on an instance that is evidently still there.
pub fn issued_at(body: &str, queued_at: Timestamp) -> Timestamp {
    let stated = serde_json::from_str::<Value>(body).ok().and_then(|event| event["time"].as_str()?.parse().ok());
    let is_credible = |time: &Timestamp| *time < queued_at && queued_at.duration_since(*time) < TIME_LEFT;
    stated.filter(is_credible).unwrap_or(queued_at)
}

fn read(Event { version, source, detail_type, detail }: Event) -> Result<Notice, String> {
    let field = |key: &str| text(&detail[key]).ok_or_else(|| format!("{detail_type} has no detail.{key}"));
    let instance = || field("instance-id");
    Ok(match (version.as_str(), source.as_str(), detail_type.as_str()) {
        ("0", EC2, SPOT_WARNING) => Notice::SpotWarning { instance_id: instance()? },
        ("0", EC2, REBALANCE) => Notice::Rebalance { instance_id: instance()? },
        ("0", EC2, RESERVATION_WARNING) => Notice::ReservationInterruption { instance_id: instance()? },
        ("0", EC2, STATE_CHANGE) => match field("state")?.to_ascii_lowercase().as_str() {
            "stopping" | "stopped" => Notice::StateChange { instance_id: instance()?, state: Halt::Stopped },
            "shutting-down" | "terminated" => Notice::StateChange { instance_id: instance()?, state: Halt::Terminated },
            _ => Notice::Foreign,
        },
        ("0", HEALTH, HEALTH_EVENT)
            if detail["service"] == "EC2" && detail["eventTypeCategory"] == "scheduledChange" =>
        {
            let entities = detail["affectedEntities"].as_array().into_iter().flatten();
            Notice::ScheduledChange {
                instance_ids: entities.filter_map(|entity| text(&entity["entityValue"])).collect(),
            }
        }
        _ => Notice::Foreign,
    })
}

fn text(value: &Value) -> Option<SmolStr> {
    value.as_str().filter(|text| !text.is_empty()).map(SmolStr::from)
}
