//! Which pods are there because Joiner evicted another. Kubernetes does not link the two, so this follows the watch.

use std::sync::Arc;
use std::time::Duration;

use imbl::OrdMap;
use jiff::{SignedDuration, Timestamp};

use super::Snapshot;
use crate::model::{Claim, ClassId, Key, Pod};

/// A StatefulSet makes the next pod only after the last has gone, and grace periods are seldom longer than this.
const SUCCESSOR_WITHIN: SignedDuration = SignedDuration::from_mins(15);

/// A pod that has stayed put for so long is in no loop of moves.
const IN_A_ROW_WITHIN: Duration = Duration::from_hours(16);

#[derive(Debug, Clone, Default)]
pub(super) struct Moves {
    /// By kin, oldest first: when a pod was evicted, and how many moves in a row that makes.
    vacancies: OrdMap<ClassId, Vec<(Timestamp, u32)>>,
    counts: OrdMap<Key, u32>,
}

impl Snapshot {
    pub(super) fn note_departure(&mut self, pod: &Pod, at: Option<Timestamp>) {
        let claim = self.host_of(pod).filter(|claim| claim.leaving_by().is_some());
        let Some(drained) = claim.and_then(|claim| claim.deletion()) else { return };
        if pod.is_active() && pod.is_reschedulable() {
            let at = at.map_or(drained, |at| at.max(drained));
            self.moves.evicted(pod.class.kin, at, self.moves_of(pod, at).saturating_add(1));
        }
    }

    pub(super) fn note_arrival(&mut self, pod: &Pod) {
        self.moves.forget(&pod.key);
        match pod.original().and_then(|key| self.pods.get(&key)) {
            Some(original) => self.moves.set(&pod.key, self.moves_of(original, pod.created).saturating_add(1)),
            None => self.moves.created(pod),
        }
    }

    /// For a model, whose pods move without a watch to show it.
    pub(crate) fn set_moves(&mut self, pod: &Key, count: u32) {
        self.moves.set(pod, count);
    }

    fn host_of(&self, pod: &Pod) -> Option<&Arc<Claim>> {
        self.claim_of(self.nodes.get(pod.node.as_ref()?)?)
    }

    /// How many of Joiner's moves in a row led to this pod. After a restart, that is known only of the pods that a move
    /// stranded, from the claim that was bought for them.
    pub fn moves_of(&self, pod: &Pod, now: Timestamp) -> u32 {
        let recorded = || {
            let claim = self.host_of(pod).filter(|claim| pod.created <= claim.created())?;
            claim.strandings.filter(|_| self.seats(claim).contains_key(&pod.class.kin))
        };
        let is_recent = now.duration_since(pod.created).unsigned_abs() <= IN_A_ROW_WITHIN;
        is_recent.then(|| self.moves.of(&pod.key).or_else(recorded)).flatten().unwrap_or(0)
    }
}

impl Moves {
    fn of(&self, pod: &Key) -> Option<u32> {
        self.counts.get(pod).copied()
    }

    fn set(&mut self, pod: &Key, count: u32) {
        self.counts.insert(pod.clone(), count);
    }

    pub fn forget(&mut self, pod: &Key) {
        self.counts.remove(pod);
    }

    fn evicted(&mut self, kin: ClassId, at: Timestamp, count: u32) {
        let is_over = |(_, times): &(&ClassId, &Vec<(Timestamp, u32)>)| {
            times.last().is_none_or(|&(last, _)| at.duration_since(last) > SUCCESSOR_WITHIN)
        };
        for (kin, _) in self.vacancies.clone().iter().filter(is_over) {
            self.vacancies.remove(kin);
        }
        self.vacancies.entry(kin).or_default().push((at, count));
    }

    /// Each eviction has one successor. Further pods of its kin are a scale-up.
    fn created(&mut self, pod: &Pod) {
        let Some(vacancies) = self.vacancies.get_mut(&pod.class.kin) else { return };
        vacancies.retain(|&(at, _)| pod.created.duration_since(at) <= SUCCESSOR_WITHIN);
        // The two times may come from the clocks of different API servers.
        if vacancies.first().is_some_and(|&(at, _)| at.duration_since(pod.created).as_secs() <= 2) {
            self.counts.insert(pod.key.clone(), vacancies.remove(0).1);
        }
    }
}
