//! Plans again when a pod is left over that the choices made for others may have shut out.
//!
//! The usual order packs best, but it places a pod with no thought for those that must join it, and spends limits and
//! room on preferences. A second plan is kept only if it places more pods.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Solver;
use crate::schedule::groups::groups;
use crate::schedule::job::Level;

impl Solver<'_> {
    pub(super) fn rounds_with_retries(&mut self, all: Vec<usize>) -> Vec<usize> {
        let world = self.world;
        if all.iter().map(|&entry| world.job_of(entry)).all(|job| job.bare == 0 && job.sought.is_none()) {
            return self.rounds(all);
        }
        let mut start = self.clone();
        let mut left = self.rounds(all.clone());
        if left.is_empty() {
            return left;
        }
        let lonely: FxHashSet<_> = left.iter().filter(|&&entry| world.job_of(entry).sought.is_some()).collect();
        let mut broken = groups(world, &all);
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

    /// The jobs with preferences that may use a node or a pool in which a pod that is `left` has room so far.
    fn rivals(&mut self, all: &[usize], left: &[usize]) -> FxHashSet<usize> {
        let world = self.world;
        let jobs = |entries: &[usize]| entries.iter().map(|&entry| world.entries[entry].job).unique().collect_vec();
        let choosy = jobs(all).into_iter().filter(|&job| world.jobs[job].bare > 0).collect_vec();
        let (mut slots, mut supplies) = (FxHashSet::default(), FxHashSet::default());
        for job in jobs(left).into_iter().take_while(|_| !choosy.is_empty()).map(|job| &world.jobs[job]) {
            for level in job.bare_levels() {
                let has_room = |&slot: &usize| {
                    self.state.open.contains(slot) && self.state.has_room(world, slot, job, &level.rules)
                };
                slots.extend(level.demand.slots(world).iter().copied().find(has_room));
                for supply in level.demand.supplies(world).iter().map(|&index| &world.supplies[index]) {
                    let Ok(reach) = self.reach(supply, job, level) else { continue };
                    if supply.holding(&reach.offers, &job.need, &self.state.stock(supply)).next().is_some() {
                        supplies.insert(supply.index);
                    }
                }
            }
        }
        let contests = |level: &Level| {
            level.demand.supplies(world).iter().any(|supply| supplies.contains(supply))
                || slots.iter().any(|&slot| level.demand.suits(world, slot))
        };
        choosy.into_iter().filter(|&job| world.jobs[job].bare_levels().iter().any(contests)).collect()
    }
}
