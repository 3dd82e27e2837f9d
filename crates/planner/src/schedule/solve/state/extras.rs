//! Keeps track of shared volumes and of devices as pods are placed. Most plans have neither, and never come here.

use joiner_api::{Requirements, labels};
use smallvec::SmallVec;

use super::State;
use crate::model::Key;
use crate::schedule::pack::NewNode;
use crate::schedule::problem::{CompiledClass, Level, Problem};
use crate::schedule::rules::{Extras, Holdings, Own, Place, UNLIMITED};

impl State {
    pub(super) fn extras_fit(&self, problem: &Problem, index: usize, class: &CompiledClass, extras: &Extras) -> bool {
        let (free, fresh) = (&self.room(problem, index).free, self.unattached(problem, index, extras));
        let count = |axis: usize| fresh.iter().filter(|&&(_, own)| own == axis).count() as i64;
        fresh.iter().all(|&(_, axis)| class.own_need[axis] + count(axis) <= free[axis])
            && (extras.devices.claims.is_empty() || self.devices_on_node(problem, index, extras).is_some())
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
        let (node, inventory) = (&problem.nodes[index], problem.inventory.as_ref()?);
        // Only the drivers that a claim waits for are sure to publish.
        let foreseen = node.claim.filter(|_| node.is_trusted).and_then(|claim| {
            let market = problem.inputs.catalog.market(&claim.pool)?;
            let slices = market.layout_of(market.find_type(claim.label(labels::INSTANCE_TYPE)?)?);
            Some(inventory.units_among(slices, |driver| claim.device_drivers().any(|own| own == driver)))
        });
        let own = match node.model.filter(|_| node.initialized) {
            Some(model) => Own::Published(&model.name),
            None if node.is_launched() => Own::Foreseen(foreseen.as_deref().unwrap_or_default()),
            None => Own::Chosen,
        };
        let place = Place { site: index, own, meets: &|term| node.is_sure_to_meet(term) };
        inventory.allocate(self.holdings.as_ref()?, &extras.devices.claims, place)
    }

    /// Whether a node can be bought for the class at the level, as far as its devices go.
    pub(crate) fn may_equip_new(&mut self, problem: &Problem, class: &CompiledClass, level: &Level) -> bool {
        class.joined_claims().is_empty() && self.equip_new(problem, class, level, false)
    }

    /// Whether a node that is bought for the level can reach devices for the class. With `take`, it is given them.
    pub(crate) fn equip_new(&mut self, problem: &Problem, class: &CompiledClass, level: &Level, take: bool) -> bool {
        let asked = &level.feasible.filter.requirements;
        let implied = |term: &Requirements| {
            term.iter().all(|(key, wanted)| asked.get(key).is_some_and(|own| own.intersection(wanted) == *own))
        };
        self.equip(problem, class, None, &implied, take)
    }

    /// A node that is `bought` has the devices of its cheapest type.
    pub(super) fn equip(
        &mut self,
        problem: &Problem,
        class: &CompiledClass,
        bought: Option<&NewNode>,
        meets: &dyn Fn(&Requirements) -> bool,
        take: bool,
    ) -> bool {
        let Some((devices, inventory)) = class.devices().zip(problem.inventory.as_ref()) else { return true };
        let foreseen = bought.map(|node| {
            let market = problem.pools[node.pool].market;
            let slices = market.layout_of(market.offers()[node.purchase.rank].kind as usize);
            // No other new node has its first pod.
            (problem.nodes.len() + node.entries[0], inventory.units_among(slices, |_| true))
        });
        let (site, own) =
            foreseen.as_ref().map_or((Place::NEW, Own::Chosen), |(at, units)| (*at, Own::Foreseen(units)));
        let after = |before| inventory.allocate(before, &devices.claims, Place { site, own, meets });
        let Some(holdings) = self.holdings.as_ref().and_then(after) else { return false };
        if take {
            self.holdings = Some(holdings);
        }
        true
    }
}
