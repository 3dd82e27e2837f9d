//! The `consolidateAfter` timer. It runs from times that are stored in the cluster, so a restart does not reset it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;
use rustc_hash::FxHasher;

use crate::model::{Claim, Pod, Pool};

/// A busy node's `lastPodEventTime` is written no more often than this.
const WRITE_INTERVAL: SignedDuration = SignedDuration::from_secs(10);

/// What one controller has seen of the comings and goings on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    occupants: u64,
    last_event: Option<Timestamp>,
}

impl Activity {
    /// The pods found at the first look are no event, but their own timestamps tell what happened unobserved.
    pub fn first_seen(pods: &[Arc<Pod>], now: Timestamp) -> Self {
        let left = |pod: &Pod| pod.deletion?.checked_sub(SignedDuration::from_secs(pod.grace_period_seconds)).ok();
        let events = workloads(pods).flat_map(|pod| [pod.bound_at, left(pod)]).flatten();
        Self { occupants: occupants(pods), last_event: events.max().map(|time| time.min(now)) }
    }

    pub fn observe(&mut self, pods: &[Arc<Pod>], now: Timestamp) {
        let occupants = occupants(pods);
        if occupants != self.occupants {
            // The API keeps whole seconds, and what is stored must not look older than what was seen.
            *self = Self { occupants, last_event: Timestamp::from_second(now.as_second()).ok() };
        }
    }

    /// The `lastPodEventTime` that is yet to be stored, and the earliest time to write it.
    pub fn unstored(&self, claim: &Claim) -> Option<(Timestamp, Timestamp)> {
        let stored = stored_event(claim);
        let event = self.last_event.filter(|event| Some(event.as_second()) > stored.map(Timestamp::as_second))?;
        Some((event, stored.and_then(|stored| stored.checked_add(WRITE_INTERVAL).ok()).unwrap_or(event)))
    }

    /// When the claim turns `Consolidatable` if nothing more happens. `None` is never.
    pub fn consolidatable_at(&self, claim: &Claim, pool: &Pool) -> Option<Timestamp> {
        let initialized = claim.true_since(conditions::INITIALIZED)?;
        let wait = pool.consolidate_after()?;
        if wait.is_zero() {
            // No skew between the clocks that stamped the events can then hold it back.
            return Some(Timestamp::MIN);
        }
        self.last_event.max(stored_event(claim)).unwrap_or(initialized).max(initialized).checked_add(wait).ok()
    }
}

fn stored_event(claim: &Claim) -> Option<Timestamp> {
    claim.object.status.as_ref()?.last_pod_event_time.as_ref().map(|time| time.0)
}

fn workloads(pods: &[Arc<Pod>]) -> impl Iterator<Item = &Arc<Pod>> {
    pods.iter().filter(|pod| !pod.class.is_daemon())
}

fn occupants(pods: &[Arc<Pod>]) -> u64 {
    let mut hasher = FxHasher::default();
    workloads(pods).filter(|pod| pod.is_active()).for_each(|pod| (&pod.key, &pod.uid).hash(&mut hasher));
    hasher.finish()
}
