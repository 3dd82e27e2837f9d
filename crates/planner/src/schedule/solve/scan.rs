//! Finds the first node that takes a pod, for one pod of a class after another.
//!
//! Room only shrinks, so a node that has none is passed for good. One that a topology rule refuses may be allowed
//! later. It waits in line with the other nodes of its domains, so that only the first of them is asked again.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::state::State;
use crate::schedule::problem::{CompiledClass, Level, Problem};

/// All that a topology rule reads of a node: its domains, and the node itself for affinity by hostname.
type Site<'w> = (SmallVec<[Option<&'w SmolStr>; 2]>, Option<usize>);

#[derive(Clone, Default)]
pub(super) struct Scan<'w> {
    /// How many of the level's nodes have been looked at.
    passed: usize,
    refused: FxHashMap<Site<'w>, VecDeque<usize>>,
}

impl<'w> Scan<'w> {
    pub fn first(
        &mut self,
        problem: &'w Problem,
        state: &State,
        class: &CompiledClass,
        level: &Level,
    ) -> Option<usize> {
        let has_room = |node: usize| state.open.contains(node) && state.has_room(problem, node, class, &level.rules);
        let is_allowed = |node: usize| state.topology_allows(problem, &level.rules, node);
        let head = |line: &mut VecDeque<usize>| {
            while line.pop_front_if(|&mut node| !has_room(node)).is_some() {}
            line.front().copied().filter(|&node| is_allowed(node))
        };
        if let Some(node) = self.refused.values_mut().filter_map(head).min() {
            return Some(node);
        }
        for &node in &level.feasible.nodes(problem)[self.passed..] {
            if has_room(node) {
                if is_allowed(node) {
                    return Some(node);
                }
                let rules = level.rules.domains.iter();
                let domains =
                    rules.map(|rule| problem.nodes[node].label(problem.topology.key(rule.counter()))).collect();
                let host = (!level.rules.beside.is_empty()).then_some(node);
                self.refused.entry((domains, host)).or_default().push_back(node);
            }
            self.passed += 1;
        }
        None
    }
}
