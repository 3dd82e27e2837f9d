//! A pause that doubles with each failure in a row.
//!
//! It is a function of the count, where `backon`'s is an iterator, because counts are stored and outlive a process.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    /// So many failures cost no pause.
    pub forgiven: u32,
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// One that forgives nothing.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { forgiven: 0, first, longest }
    }

    pub fn pause(self, failures: u32) -> Duration {
        failures.checked_sub(self.forgiven + 1).map_or(Duration::ZERO, |times| self.doubled(times))
    }

    /// The first pause, doubled so many times.
    pub fn doubled(self, times: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(times)).min(self.longest)
    }
}
