//! Keeps track of shared volumes and of devices as pods are placed. Most plans have neither, and never come here.

use joiner_api::Requirements;
use smallvec::SmallVec;

use super::State;
use crate::model::Key;
use crate::schedule::problem::{CompiledClass, Level, Problem};
use crate::schedule::rules::{Extras, Holdings, Place, UNLIMITED};

impl State {
    pub(super) fn extras_fit(&self, problem: &Problem, index: usize, class: &CompiledClass, extras: &Extras) -> bool {
        let (free, fresh) = (&self.room(problem, index).free, self.unattached(problem, index, extras));
        let count = |axis: usize| fresh.iter().filter(|&&(_, own)| own == axis).count() as i64;
        fresh.iter().all(|&(_, axis)| class.own_need[axis] + count(axis) <= free[axis])
            && (extras.claims.is_empty() || self.devices_on_node(problem, index, extras).is_some())
    }

    /// The node has been promised already.
    pub(super) fn take_extras(&mut self, problem: &Problem, index: usize, extras: &Extras) {
        for (claim, axis) in self.unattached(problem, index, extras) {
            self.attached.insert((index, claim.clone()));
            self.rooms.entry(index).and_modify(|room| room.free[axis] -= 1);
        }
        if let Some(holdings) = self.devices_on_node(problem, index, extras) {
            self.holdings = Some(holdings);
        }
    }

    /// The shared volumes that would take an attachment of the node, each with its driver's axis.
    fn unattached<'e>(&self, problem: &Problem, index: usize, extras: &'e Extras) -> SmallVec<[(&'e Key, usize); 2]> {
        let (free, tenants) = (&self.room(problem, index).free, &problem.nodes[index].tenants.pods);
        let is_attached = |claim: &Key| {
            let mut running = tenants.iter().filter(|pod| pod.key.namespace == claim.namespace && !pod.is_terminal());
            self.attached.contains(&(index, claim.clone()))
                || running.any(|pod| pod.volume_claims.contains(&claim.name))
        };
        let mounts = extras.mounts.iter().filter_map(|(claim, driver)| Some((claim, problem.axes.of_driver(driver)?)));
        mounts.filter(|&(claim, axis)| free[axis] < UNLIMITED / 2 && !is_attached(claim)).collect()
    }

    fn devices_on_node(&self, problem: &Problem, index: usize, extras: &Extras) -> Option<Holdings> {
        let node = &problem.nodes[index];
        let name = node.model.filter(|_| node.initialized).map(|node| &node.name);
        self.devices_at(problem, extras, Place { node: name, meets: &|term| node.is_sure_to_meet(term) })
    }

    fn devices_at(&self, problem: &Problem, extras: &Extras, place: Place) -> Option<Holdings> {
        problem.inventory.as_ref()?.allocate(self.holdings.as_ref()?, &extras.claims, place)
    }

    /// Whether a node that is bought for the level can reach devices for the class. With `take`, it is given them.
    pub(crate) fn equip_new(&mut self, problem: &Problem, class: &CompiledClass, level: &Level, take: bool) -> bool {
        let asked = &level.feasible.filter.requirements;
        let implied = |term: &Requirements| {
            term.iter().all(|(key, wanted)| asked.get(key).is_some_and(|own| own.intersection(wanted) == *own))
        };
        self.equip(problem, class, &implied, take)
    }

    pub(super) fn equip(
        &mut self,
        problem: &Problem,
        class: &CompiledClass,
        meets: &dyn Fn(&Requirements) -> bool,
        take: bool,
    ) -> bool {
        let Some(extras) = class.extras.as_ref().filter(|extras| !extras.claims.is_empty()) else { return true };
        let Some(holdings) = self.devices_at(problem, extras, Place { node: None, meets }) else { return false };
        if take {
            self.holdings = Some(holdings);
        }
        true
    }
}
