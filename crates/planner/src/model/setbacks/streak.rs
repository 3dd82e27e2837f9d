//! Counts failures in a row, and turns the count into a pause.

use std::fmt;
use std::ops::RangeBounds;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Fault, Miss};
use crate::backoff::Backoff;
use crate::model::Claim;

/// A refused request costs nothing, so it is soon tried again.
const REQUESTS: Backoff = Backoff { forgiven: 2, first: Duration::from_secs(4), longest: Duration::from_secs(30) };
/// The first miss usually teaches its own cure. The longest pause is what a cure that is no edit may have to wait.
pub(super) const MACHINES: Backoff =
    Backoff { forgiven: 1, first: Duration::from_secs(10), longest: Duration::from_mins(20) };
/// Outlasts the slowest round, which is a node that times out on initialization.
const MACHINES_REMEMBERED: Duration = Duration::from_hours(1);
/// Outlasts a claim's launch timeout, and the launches that follow a successful trial.
const OTHERS_REMEMBERED: Duration = Duration::from_mins(6);

impl Fault {
    fn backoff(self) -> Backoff {
        if self.wastes_a_machine() { MACHINES } else { REQUESTS }
    }
}

/// Rounds that have failed in a row. The claims of one plan are one round, however many they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    pub fault: Fault,
    /// Zero after a success, while what was learnt still steers launches.
    pub rounds: u32,
    /// When the last one was counted.
    pub at: Timestamp,
    /// Claims that were created from then on belong to the next round.
    pub next: Timestamp,
}

impl Streak {
    /// Whether it is past what is forgiven.
    pub fn brakes(&self) -> bool {
        self.rounds > self.fault.backoff().forgiven
    }

    pub fn until(&self) -> Timestamp {
        self.at.saturating_add(self.fault.backoff().pause(self.rounds)).unwrap_or(self.at)
    }

    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        let is_costly = self.rounds > 0 && self.fault.wastes_a_machine();
        let lasts = if is_costly { MACHINES_REMEMBERED } else { OTHERS_REMEMBERED };
        self.until().checked_add(lasts).is_ok_and(|end| now < end)
    }

    /// `None` if the miss belongs to a round that has been counted.
    pub(super) fn after(before: Option<&Self>, miss: &Miss, now: Timestamp) -> Option<Self> {
        let first = Self { fault: miss.fault, rounds: 1, at: now, next: miss.shown };
        let Some(before) = before else { return Some(first) };
        let is_retry = now >= before.until() && now.duration_since(before.at).as_secs() >= 1;
        let (fault, is_new) = match (before.fault.wastes_a_machine(), miss.fault.wastes_a_machine()) {
            (false, false) => (miss.fault, is_retry),
            (false, true) => return Some(first),
            (true, false) if before.rounds == 0 => return Some(first),
            // A refused request must not wipe out the count of wasted machines.
            (true, false) => (before.fault, is_retry && miss.created >= before.next),
            (true, true) => (miss.fault, miss.created >= before.next),
        };
        is_new.then(|| Self { fault, rounds: before.rounds.saturating_add(1), ..first })
    }

    pub(super) fn is_ended_by(&self, claim: &Claim, proven: &impl RangeBounds<Fault>) -> bool {
        let is_later = !self.fault.wastes_a_machine() || claim.created() >= self.next;
        self.rounds > 0 && proven.contains(&self.fault) && is_later
    }
}

/// Why a pool buys nothing for some pods now.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pause {
    pub rounds: u32,
    pub message: String,
    /// `None` while one node is on trial.
    pub until: Option<Timestamp>,
}

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tries in a row have failed, so it waits ", self.rounds)?;
        match self.until {
            Some(until) => write!(f, "until {until:.0}")?,
            None => f.write_str("for the one node that is on trial")?,
        }
        write!(f, ". Last: {}", self.message)
    }
}
