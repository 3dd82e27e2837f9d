//! Plans again when a pod is left over that the choices made for others may have shut out.
//!
//! The usual order packs best, but it places a pod with no thought for those that must join it, and spends limits and
//! room on preferences. A second plan is kept only if it places more pods.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Solver;
use super::together::groups;
use crate::schedule::problem::Level;

impl Solver<'_> {
    pub(super) fn rounds_with_retries(&mut self, all: Vec<usize>) -> Vec<usize> {
        let problem = self.problem;
        if all.iter().map(|&entry| problem.class_of(entry)).all(|class| class.bare == 0 && class.sought.is_none()) {
            return self.rounds(all);
        }
        let mut start = self.clone();
        let mut left = self.rounds(all.clone());
        if left.is_empty() {
            return left;
        }
        let lonely: FxHashSet<_> = left.iter().filter(|&&entry| problem.class_of(entry).sought.is_some()).collect();
        let mut broken = groups(problem, &all);
        broken.retain(|group| group.iter().any(|entry| lonely.contains(&entry)));
        let rivals = start.rivals(&all, &left);
        for (regroups, relaxes) in [(true, false), (false, true), (true, true)] {
            if left.is_empty() || (regroups && broken.is_empty()) || (relaxes && rivals.is_empty()) {
                continue;
            }
            let mut again = start.clone();
            if relaxes {
                again.plain.clone_from(&rivals);
            }
            let rest = if regroups { again.place_groups(&broken, all.clone()) } else { all.clone() };
            let rest = again.rounds(rest);
            if rest.len() < left.len() {
                (*self, left) = (again, rest);
            }
        }
        left
    }

    /// The classes with preferences that may use a node or a pool in which a pod that is `left` has room so far.
    fn rivals(&mut self, all: &[usize], left: &[usize]) -> FxHashSet<usize> {
        let problem = self.problem;
        let classes =
            |entries: &[usize]| entries.iter().map(|&entry| problem.entries[entry].class).unique().collect_vec();
        let choosy = classes(all).into_iter().filter(|&class| problem.classes[class].bare > 0).collect_vec();
        let (mut nodes, mut pools) = (FxHashSet::default(), FxHashSet::default());
        for class in classes(left).into_iter().take_while(|_| !choosy.is_empty()).map(|class| &problem.classes[class]) {
            for level in class.bare_levels() {
                let has_room = |&node: &usize| {
                    self.state.open.contains(node) && self.state.has_room(problem, node, class, &level.rules)
                };
                nodes.extend(level.feasible.nodes(problem).iter().copied().find(has_room));
                for pool in problem.pools_for(level) {
                    let Ok(offer_set) = self.offer_set(pool, class, level) else { continue };
                    if pool.holding(&offer_set.offers, &class.need, &self.state.remaining(pool)).next().is_some() {
                        pools.insert(pool.index);
                    }
                }
            }
        }
        let contests = |level: &Level| {
            level.feasible.pools(problem).iter().any(|pool| pools.contains(pool))
                || nodes.iter().any(|&node| level.feasible.suits(problem, node))
        };
        choosy.into_iter().filter(|&class| problem.classes[class].bare_levels().iter().any(contests)).collect()
    }
}
