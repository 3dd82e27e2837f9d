//! How long the real nodes take to start and to drain. The model's take as long.

use std::collections::VecDeque;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions;

use crate::Snapshot;

/// Until a real node has shown better: about what AL2023 takes, and a pod's usual grace period.
const USUAL_START: SignedDuration = SignedDuration::from_secs(45);
const USUAL_DRAIN: SignedDuration = SignedDuration::from_secs(30);
/// Enough for a median that one stuck drain does not move.
const DRAINS_KEPT: usize = 25;

pub(super) struct Pace {
    pub start: SignedDuration,
    pub drain: SignedDuration,
    drains: VecDeque<SignedDuration>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { start: USUAL_START, drain: USUAL_DRAIN, drains: VecDeque::new() }
    }
}

impl Pace {
    pub fn learn(&mut self, before: &Snapshot, real: &Snapshot, now: Timestamp) {
        let claims = real.claims().values();
        let starts = claims.filter_map(|it| Some(it.true_since(conditions::INITIALIZED)?.duration_since(it.created())));
        self.start = median(starts).unwrap_or(self.start);
        for claim in before.claims().values().filter(|claim| claim.is_initialized() && !claim.is_vacated()) {
            let current = real.claims().get(&claim.name);
            if current.is_none_or(|current| current.is_vacated()) {
                let began = current.unwrap_or(claim).deletion().unwrap_or(now);
                self.drains.push_front(now.duration_since(began));
            }
        }
        self.drains.truncate(DRAINS_KEPT);
        self.drain = median(self.drains.iter().copied()).unwrap_or(self.drain);
    }
}

fn median(spans: impl Iterator<Item = SignedDuration>) -> Option<SignedDuration> {
    let spans = spans.sorted_unstable().collect_vec();
    spans.get(spans.len() / 2).map(|&span| span.clamp(SignedDuration::ZERO, SignedDuration::from_hours(1)))
}
