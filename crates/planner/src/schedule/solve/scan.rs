//! Finds the first slot that takes a pod, for one pod of a job after another.
//!
//! Room only shrinks, so a slot that has none is passed for good. One that a topology rule refuses may be allowed later.
//! It waits in line with the other slots of its domains, so that only the first of them is asked again.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::schedule::job::{Job, Level};
use crate::schedule::state::State;
use crate::schedule::world::World;

/// All that a topology rule reads of a slot: its domains, and the slot itself for affinity by hostname.
type Site<'w> = (SmallVec<[Option<&'w SmolStr>; 2]>, Option<usize>);

#[derive(Clone, Default)]
pub(super) struct Scan<'w> {
    /// How many of the level's slots have been looked at.
    passed: usize,
    refused: FxHashMap<Site<'w>, VecDeque<usize>>,
}

impl<'w> Scan<'w> {
    pub fn first(&mut self, world: &'w World, state: &State, job: &Job, level: &Level) -> Option<usize> {
        let has_room = |slot: usize| state.open.contains(slot) && state.has_room(world, slot, job, &level.rules);
        let is_allowed = |slot: usize| state.topology_allows(world, &level.rules, slot);
        let head = |line: &mut VecDeque<usize>| {
            while line.pop_front_if(|&mut slot| !has_room(slot)).is_some() {}
            line.front().copied().filter(|&slot| is_allowed(slot))
        };
        if let Some(slot) = self.refused.values_mut().filter_map(head).min() {
            return Some(slot);
        }
        for &slot in &level.demand.slots(world)[self.passed..] {
            if has_room(slot) {
                if is_allowed(slot) {
                    return Some(slot);
                }
                let rules = level.rules.domains.iter();
                let domains = rules.map(|rule| world.slots[slot].label(world.census.key(rule.counter()))).collect();
                let host = (!level.rules.beside.is_empty()).then_some(slot);
                self.refused.entry((domains, host)).or_default().push_back(slot);
            }
            self.passed += 1;
        }
        None
    }
}
