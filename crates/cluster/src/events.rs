//! Kubernetes Events. They are advice, so repeats and floods are dropped rather than allowed to delay real work.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::api::Pace;
use crate::{Resource, Target};

const QUIET_BY_DEFAULT: Duration = Duration::from_mins(2);
const QUEUE_LENGTH: usize = 2000;
const PER_SECOND: u32 = 40;
const LONGEST_MESSAGE: usize = 4096;

#[derive(Debug, Clone)]
pub struct Event {
    pub(crate) about: Target,
    warning: bool,
    pub(crate) reason: SmolStr,
    message: String,
    key: SmolStr,
    quiet_for: Duration,
}

impl Event {
    pub fn normal(about: Target, reason: &str, message: impl Into<String>) -> Self {
        let (reason, message) = (reason.into(), message.into());
        Self { about, warning: false, reason, message, key: SmolStr::default(), quiet_for: QUIET_BY_DEFAULT }
    }

    pub fn warning(about: Target, reason: &str, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(about, reason, message) }
    }

    /// Tells that a condition has changed its status.
    pub fn transition(about: Target, kind: &str, [from, to]: [&str; 2], reason: &str, message: &str) -> Self {
        let detail = if message.is_empty() { String::new() } else { format!(", Message: {message}") };
        let text =
            format!("Status condition transitioned, Type: {kind}, Status: {from} -> {to}, Reason: {reason}{detail}");
        Self::normal(about, kind, text).keyed(to).every(Duration::from_secs(1))
    }

    /// How long the same reason for the same object is dropped. Two minutes otherwise.
    pub fn every(self, quiet_for: Duration) -> Self {
        Self { quiet_for, ..self }
    }

    /// Events with different keys do not count as repeats.
    pub fn keyed(self, key: impl Into<SmolStr>) -> Self {
        Self { key: key.into(), ..self }
    }

    pub(crate) fn namespace(&self) -> &str {
        if self.about.key.namespace.is_empty() { "default" } else { &self.about.key.namespace }
    }

    pub(crate) fn to_object(&self, time: Timestamp, suffix: u64) -> Value {
        let Target { resource, key, uid, .. } = &self.about;
        let stem = key.name[..key.name.floor_char_boundary(230)].trim_end_matches(['-', '.']);
        let time = format!("{time:.0}");
        json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": format!("{stem}.{suffix:016x}"), "namespace": self.namespace() },
            "involvedObject": {
                "apiVersion": resource.api_version(),
                "kind": resource.kind(),
                "namespace": key.namespace,
                "name": key.name,
                "uid": uid,
            },
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message[..self.message.floor_char_boundary(LONGEST_MESSAGE)],
            "source": { "component": "karpenter" },
            "reportingComponent": "karpenter",
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        })
    }
}

pub(crate) struct Recorder {
    state: Mutex<State>,
    queued: Notify,
    nominations: Pace,
    pace: Pace,
}

#[derive(Default)]
struct State {
    /// By the object's uid and name, the reason and the key.
    quiet_until: BTreeMap<[SmolStr; 4], Instant>,
    prune_at: usize,
    /// Pods have a queue of their own, served last, so that thousands of them cannot crowd out the rest.
    queues: [VecDeque<(Event, Timestamp)>; 2],
}

impl Default for Recorder {
    fn default() -> Self {
        let (nominations, pace) = (Pace::new(5, 10), Pace::new(PER_SECOND, 100));
        Self { state: Mutex::default(), queued: Notify::new(), nominations, pace }
    }
}

impl Recorder {
    pub fn record(&self, event: Event, time: Timestamp) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let identity = [&event.about.uid, &event.about.key.name, &event.reason, &event.key].map(SmolStr::clone);
        let queue = &mut state.queues[usize::from(event.about.resource == Resource::Pods)];
        let repeats = state.quiet_until.get(&identity).is_some_and(|until| now < *until);
        if repeats || queue.len() >= QUEUE_LENGTH || (event.reason == "Nominated" && !self.nominations.try_turn()) {
            return;
        }
        state.quiet_until.insert(identity, now + event.quiet_for);
        queue.push_back((event, time));
        if state.quiet_until.len() > state.prune_at {
            state.quiet_until.retain(|_, until| now < *until);
            state.prune_at = 2 * state.quiet_until.len() + 100;
        }
        self.queued.notify_one();
    }

    /// Waits for an event, and for its turn to be sent.
    pub async fn next(&self) -> (Event, Timestamp) {
        loop {
            let next = self.state.lock().queues.iter_mut().find_map(VecDeque::pop_front);
            if let Some(next) = next {
                self.pace.turn().await;
                return next;
            }
            self.queued.notified().await;
        }
    }
}
