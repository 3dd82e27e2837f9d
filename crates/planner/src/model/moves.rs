//! Which pods are there because Joiner evicted another. Kubernetes does not link the two, so this follows the watch.

use std::time::Duration;

use imbl::OrdMap;
use jiff::{SignedDuration, Timestamp};

use super::{ClassId, Key, Pod};

/// A StatefulSet makes the next pod only after the last has gone, and grace periods are seldom longer than this.
const SUCCESSOR_WITHIN: SignedDuration = SignedDuration::from_mins(15);

/// A pod that has stayed put for so long is in no loop of moves.
pub(super) const IN_A_ROW_WITHIN: Duration = Duration::from_hours(16);

#[derive(Debug, Clone, Default)]
pub(super) struct Moves {
    /// By kin, oldest first: when a pod was evicted, and how many moves in a row that makes.
    vacancies: OrdMap<ClassId, Vec<(Timestamp, u32)>>,
    counts: OrdMap<Key, u32>,
}

impl Moves {
    pub fn of(&self, pod: &Key) -> Option<u32> {
        self.counts.get(pod).copied()
    }

    pub fn set(&mut self, pod: &Key, count: u32) {
        self.counts.insert(pod.clone(), count);
    }

    pub fn forget(&mut self, pod: &Key) {
        self.counts.remove(pod);
    }

    pub fn evicted(&mut self, kin: ClassId, at: Timestamp, count: u32) {
        let is_over = |(_, times): &(&ClassId, &Vec<(Timestamp, u32)>)| {
            times.last().is_none_or(|&(last, _)| at.duration_since(last) > SUCCESSOR_WITHIN)
        };
        for (kin, _) in self.vacancies.clone().iter().filter(is_over) {
            self.vacancies.remove(kin);
        }
        self.vacancies.entry(kin).or_default().push((at, count));
    }

    /// Each eviction has one successor. Further pods of its kin are a scale-up.
    pub fn created(&mut self, pod: &Pod) {
        let Some(vacancies) = self.vacancies.get_mut(&pod.class.kin) else { return };
        vacancies.retain(|&(at, _)| pod.created.duration_since(at) <= SUCCESSOR_WITHIN);
        // The two times may come from the clocks of different API servers.
        if vacancies.first().is_some_and(|&(at, _)| at.duration_since(pod.created).as_secs() <= 2) {
            self.counts.insert(pod.key.clone(), vacancies.remove(0).1);
        }
    }
}
