//! How long machines and pods take. Every delay is drawn from a range that scales with the boot time.

use std::ops::Range;
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::stand_in::digest;

// In boot times. With one of 10 s, a node takes 15 to 50 s to be Ready, which is about what it takes on EC2.
const REGISTRATION: Range<f64> = 1.0..3.5;
const READINESS: Range<f64> = 0.5..1.5;
const POD: Range<f64> = 0.2..0.6;

/// The default has no delays.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    /// The least time from a launch until the kubelet registers.
    pub boot_time: Duration,
    pub seed: u64,
}

impl Pace {
    /// From the launch of the `nth` machine until it registers, and from then until it is Ready. They go by its place
    /// and not by its name, so that two runs with one seed boot alike.
    pub(super) fn boot(self, nth: u64) -> [Duration; 2] {
        [("registration", REGISTRATION), ("readiness", READINESS)]
            .map(|(step, range)| self.draw(&format!("{step} {nth}"), range))
    }

    pub(super) fn slowest_readiness(self) -> Duration {
        self.boot_time.mul_f64(READINESS.end)
    }

    /// How long a pod takes to start, and to end.
    pub(super) fn pod(self, uid: &str) -> Duration {
        self.draw(uid, POD)
    }

    fn draw(self, subject: &str, range: Range<f64>) -> Duration {
        self.boot_time.mul_f64(Xoshiro256PlusPlus::seed_from_u64(self.seed ^ digest(subject)).random_range(range))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boots_are_uneven_and_follow_from_the_seed() {
        let boots = |seed| -> Vec<_> {
            let pace = Pace { boot_time: Duration::from_secs(10), seed };
            (0..1000).map(|nth| pace.boot(nth).map(|delay| delay.as_secs())).collect()
        };
        let extremes = |step: usize| {
            let seconds = boots(1).into_iter().map(|boot| boot[step]);
            (seconds.clone().min(), seconds.max())
        };
        assert_eq!([extremes(0), extremes(1)], [(Some(10), Some(34)), (Some(5), Some(14))]);
        assert_eq!(boots(1), boots(1));
        assert_ne!(boots(1), boots(2));
    }
}
