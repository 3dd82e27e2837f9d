//! The domains that a spread counts although they may have no Node yet.
//!
//! kube-scheduler counts only Nodes. So a pool adds a domain only if this plan could buy a node there, for any of its
//! pods, or a claim that is yet to launch could land there.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use itertools::Itertools;
use joiner_api::Toleration;
use smol_str::SmolStr;

use super::amounts::{Amounts, UNLIMITED};
use super::census::NodeFilter;
use super::demand::Asks;
use super::job::Level;
use super::quote::Stock;
use super::reach::Reach;
use super::supply::Supply;
use super::world::World;

pub(super) struct Prospects<'w> {
    world: &'w World<'w>,
    /// Each job, and whether its pods leave a node, which may give back what that took of a limit.
    buyers: OnceCell<Vec<(usize, bool)>>,
}

impl<'w> Prospects<'w> {
    pub fn new(world: &'w World<'w>) -> Self {
        Self { world, buyers: OnceCell::new() }
    }

    /// Of the nodes that would pass the filter.
    pub fn domains(&self, key: &SmolStr, filter: &NodeFilter) -> Vec<SmolStr> {
        let mut domains = BTreeSet::new();
        let tolerated = |supply: &&Supply| filter.tolerates(&supply.pool.object.spec.template.spec.taints);
        for (supply, term) in itertools::iproduct!(self.world.supplies.iter().filter(tolerated), &filter.terms) {
            let asks = Asks {
                requirements: term.clone(),
                tolerations: vec![Toleration { operator: "Exists".into(), ..Default::default() }],
                tolerates_prefer_no_schedule: true,
                daemon_tolerations: None,
                host_ports: Vec::new(),
            };
            let Ok(reach) = Reach::new(supply, &asks) else { continue };
            for domain in reach.split(supply, key).iter().filter_map(|(value, _)| value.as_ref()) {
                if !domains.contains(domain) && self.may_launch(supply, key, domain) {
                    domains.insert(domain.clone());
                }
            }
        }
        domains.into_iter().collect()
    }

    fn may_launch(&self, supply: &Supply, key: &SmolStr, domain: &str) -> bool {
        let world = self.world;
        let buyers = || world.entries.iter().map(|entry| (entry.job, entry.pod.node.is_some())).unique().collect();
        let buys = |&(job, frees_room): &(usize, bool)| {
            let job = &world.jobs[job];
            let holds = |level: &Level| {
                level.demand.supplies(world).binary_search(&supply.index).ok()?;
                let reach = level.demand.reach(supply).ok()?.pinned(supply, key, Some(domain))?;
                let headroom =
                    if frees_room { Amounts::from_elem(UNLIMITED, supply.limits.len()) } else { supply.headroom() };
                let stock = Stock { headroom, reserved: Default::default() };
                supply.holding(&reach.offers, &job.need, &stock).next().map(drop)
            };
            job.bare_levels().iter().find_map(holds).is_some() && supply.pause(job.class.kin).is_none()
        };
        let mut unlaunched = world.inputs.cluster.claims_in(&supply.pool.name).filter(|claim| !claim.is_launched());
        self.buyers.get_or_init(buyers).iter().any(buys)
            || unlaunched.any(|claim| claim.requirements.allows(key, Some(domain)))
    }
}
