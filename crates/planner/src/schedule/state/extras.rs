//! Keeps track of shared volumes and of devices as pods are placed. Most plans have neither, and never come here.

use joiner_api::Requirements;
use smallvec::SmallVec;

use super::State;
use crate::model::Key;
use crate::schedule::amounts::UNLIMITED;
use crate::schedule::devices::{Holdings, Place};
use crate::schedule::extras::Extras;
use crate::schedule::job::{Job, Level};
use crate::schedule::world::World;

impl State {
    pub(super) fn extras_fit(&self, world: &World, index: usize, job: &Job, extras: &Extras) -> bool {
        let (free, fresh) = (&self.room(world, index).free, self.unattached(world, index, extras));
        let count = |axis: usize| fresh.iter().filter(|&&(_, own)| own == axis).count() as i64;
        fresh.iter().all(|&(_, axis)| job.own_need[axis] + count(axis) <= free[axis])
            && (extras.claims.is_empty() || self.devices_on_slot(world, index, extras).is_some())
    }

    /// The slot has been promised already.
    pub(super) fn take_extras(&mut self, world: &World, index: usize, extras: &Extras) {
        for (claim, axis) in self.unattached(world, index, extras) {
            self.attached.insert((index, claim.clone()));
            self.rooms.entry(index).and_modify(|room| room.free[axis] -= 1);
        }
        if let Some(holdings) = self.devices_on_slot(world, index, extras) {
            self.holdings = Some(holdings);
        }
    }

    /// The shared volumes that would take an attachment of the slot, each with its driver's axis.
    fn unattached<'e>(&self, world: &World, index: usize, extras: &'e Extras) -> SmallVec<[(&'e Key, usize); 2]> {
        let (free, tenants) = (&self.room(world, index).free, &world.slots[index].tenants.pods);
        let is_attached = |claim: &Key| {
            let mut running = tenants.iter().filter(|pod| pod.key.namespace == claim.namespace && !pod.is_terminal());
            self.attached.contains(&(index, claim.clone()))
                || running.any(|pod| pod.volume_claims.contains(&claim.name))
        };
        let mounts = extras.mounts.iter().filter_map(|(claim, driver)| Some((claim, world.axes.of_driver(driver)?)));
        mounts.filter(|&(claim, axis)| free[axis] < UNLIMITED / 2 && !is_attached(claim)).collect()
    }

    fn devices_on_slot(&self, world: &World, index: usize, extras: &Extras) -> Option<Holdings> {
        let slot = &world.slots[index];
        let node = slot.node.filter(|_| slot.initialized).map(|node| &node.name);
        self.devices_at(world, extras, Place { node, meets: &|term| slot.is_sure_to_meet(term) })
    }

    fn devices_at(&self, world: &World, extras: &Extras, place: Place) -> Option<Holdings> {
        world.inventory.as_ref()?.allocate(self.holdings.as_ref()?, &extras.claims, place)
    }

    /// Whether a node that is bought for the level can reach devices for the job. With `take`, it is given them.
    pub(in crate::schedule) fn equip_new(&mut self, world: &World, job: &Job, level: &Level, take: bool) -> bool {
        let asked = &level.demand.asks.requirements;
        let implied = |term: &Requirements| {
            term.iter().all(|(key, wanted)| asked.get(key).is_some_and(|own| own.intersection(wanted) == *own))
        };
        self.equip(world, job, &implied, take)
    }

    pub(super) fn equip(
        &mut self,
        world: &World,
        job: &Job,
        meets: &dyn Fn(&Requirements) -> bool,
        take: bool,
    ) -> bool {
        let Some(extras) = job.extras.as_ref().filter(|extras| !extras.claims.is_empty()) else { return true };
        let Some(holdings) = self.devices_at(world, extras, Place { node: None, meets }) else { return false };
        if take {
            self.holdings = Some(holdings);
        }
        true
    }
}
