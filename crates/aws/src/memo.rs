//! Answers that are kept for a while, and fetched once however many callers want them at the same time.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use joiner_cloud::CloudError;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Long enough for the callers queued behind a failure to share it, rather than each fail in turn.
const FAILURE_KEPT: Duration = Duration::from_millis(500);

type Slot<V, E> = Arc<Mutex<Option<(Instant, Result<V, E>)>>>;

/// Each key has its own lock, so a slow answer holds up only those who wait for that answer.
pub(crate) struct Memo<K, V, E = CloudError> {
    kept: Duration,
    failure_kept: fn(&E) -> Option<Duration>,
    slots: DashMap<K, Slot<V, E>>,
}

impl<K: Hash + Eq, V: Clone, E: Clone> Memo<K, V, E> {
    pub fn new(kept: Duration) -> Self {
        Self { kept, failure_kept: |_| None, slots: DashMap::new() }
    }

    /// Keeps some failures for longer than a moment.
    pub fn keeping_failures(self, failure_kept: fn(&E) -> Option<Duration>) -> Self {
        Self { failure_kept, ..self }
    }

    /// `fetch` is run only if there is no fresh answer.
    pub async fn get(&self, key: K, fetch: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        if !self.slots.contains_key(&key) {
            self.drop_expired();
        }
        let slot = self.slots.entry(key).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((_, answer)) = slot.as_ref().filter(|(expiry, _)| Instant::now() < *expiry) {
            return answer.clone();
        }
        let asked = Instant::now();
        let answer = fetch.await;
        let expiry = match &answer {
            Ok(_) => asked + self.kept,
            Err(error) => Instant::now() + (self.failure_kept)(error).unwrap_or(FAILURE_KEPT),
        };
        *slot = Some((expiry, answer.clone()));
        answer
    }

    pub fn forget(&self, key: &K) {
        self.slots.remove(key);
    }

    fn drop_expired(&self) {
        let now = Instant::now();
        let fresh =
            |slot: &Slot<V, E>| slot.try_lock().is_ok_and(|held| held.as_ref().is_some_and(|(at, _)| now < *at));
        self.slots.retain(|_, slot| Arc::strong_count(slot) > 1 || fresh(slot));
    }
}

/// How long to keep an answer that is asked for once every `interval`, so that each round sees a new one.
pub(crate) fn just_under(interval: Duration) -> Duration {
    interval.saturating_sub(Duration::from_secs(10))
}
