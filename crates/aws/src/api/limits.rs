//! AWS's default request limits, kept on this side so that calls queue in order rather than fail.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use governor::clock::Clock;
use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter};
use tokio::sync::Mutex;

type Bucket = RateLimiter<NotKeyed, InMemoryState, RuntimeClock, NoOpMiddleware<Instant>>;

#[derive(Default)]
pub(crate) struct Limits {
    replicas: AtomicU32,
    /// The lock is the queue: tokio's mutex serves its waiters in order.
    buckets: DashMap<&'static str, Arc<Mutex<Bucket>>>,
}

impl Limits {
    pub fn share(&self, replicas: u32) {
        if self.replicas.swap(replicas, Ordering::Relaxed).max(1) != replicas.max(1) {
            self.buckets.clear();
        }
    }

    pub async fn wait(&self, action: &'static str) {
        let Some(quota) = quota(action, self.replicas.load(Ordering::Relaxed).max(1)) else { return };
        let new = || Arc::new(Mutex::new(RateLimiter::direct_with_clock(quota, RuntimeClock)));
        let queue = self.buckets.entry(action).or_insert_with(new).clone();
        let bucket = queue.lock().await;
        while let Err(not_until) = bucket.check() {
            tokio::time::sleep_until(not_until.earliest_possible().into()).await;
        }
    }
}

fn quota(action: &str, replicas: u32) -> Option<Quota> {
    let (size, per_second) = match action {
        "GetQueueUrl" | "ReceiveMessage" | "DeleteMessageBatch" => return None,
        "CreateFleet" | "CreateLaunchTemplate" | "DeleteLaunchTemplate" | "RebootInstances" => (50, 5),
        "CreateTags" => (100, 10),
        "TerminateInstances" => (100, 5),
        "RunInstances" => (5, 2),
        "GetProducts" => (10, 5),
        // IAM publishes no figure, and throttles early.
        _ if action.contains("InstanceProfile") => (20, 10),
        _ => (100, 20),
    };
    let size = NonZeroU32::new(size / replicas).unwrap_or(NonZeroU32::MIN);
    Some(Quota::with_period(Duration::from_secs(replicas.into()) / per_second)?.allow_burst(size))
}

/// The clock that `sleep_until` follows.
struct RuntimeClock;

impl Clock for RuntimeClock {
    type Instant = Instant;

    fn now(&self) -> Instant {
        tokio::time::Instant::now().into_std()
    }
}
