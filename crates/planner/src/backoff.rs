//! A pause that doubles with each failure in a row.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    /// So many failures cost no pause.
    pub forgiven: u32,
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub fn pause(self, failures: u32) -> Duration {
        let doubled = |times| self.first.saturating_mul(2u32.saturating_pow(times)).min(self.longest);
        failures.checked_sub(self.forgiven + 1).map_or(Duration::ZERO, doubled)
    }
}
