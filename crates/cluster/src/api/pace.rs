//! A rate limit on tokio's clock, which a simulation can pause. `governor` sleeps on a timer thread of its own.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub(crate) struct Pace {
    interval: Duration,
    burst: Duration,
    /// When the requests so far would have finished at the steady rate.
    busy_until: Mutex<Instant>,
}

impl Pace {
    pub fn new(per_second: u32, burst: u32) -> Self {
        let interval = Duration::from_secs(1) / per_second.max(1);
        Self { interval, burst: interval * burst.max(1), busy_until: Mutex::new(Instant::now()) }
    }

    pub async fn turn(&self) {
        let wait = {
            let (mut busy_until, now) = (self.busy_until.lock(), Instant::now());
            *busy_until = now.max(*busy_until) + self.interval;
            (*busy_until - now).saturating_sub(self.burst)
        };
        if !wait.is_zero() {
            sleep(wait).await;
        }
    }

    /// Takes a turn only if one is free now.
    pub fn try_turn(&self) -> bool {
        let (mut busy_until, now) = (self.busy_until.lock(), Instant::now());
        let next = now.max(*busy_until) + self.interval;
        let free = next - now <= self.burst;
        if free {
            *busy_until = next;
        }
        free
    }
}
