//! Finds each pool's reason for refusing a pod, once the plan is complete.

use itertools::Itertools;
use joiner_api::labels;

use crate::schedule::problem::{CompiledClass, CompiledPool, Level, OfferSet};
use crate::schedule::refusal::{PoolRefusal, Refusal};
use crate::schedule::rules::is_device_amount;
use crate::schedule::solve::Solver;

/// An event is cut short.
const HOSTS_NAMED: usize = 3;

impl<'w> Solver<'w> {
    /// Why a class's pods have no place, judged without their preferences. Beyond `most` pools, those that the pods
    /// do not belong in are the first to be left out.
    pub fn explain(&mut self, class: usize, most: usize) -> Refusal {
        let (problem, class) = (self.problem, &self.problem.classes[class]);
        if let Some(why) = &class.ignored {
            return Refusal::Ignored(why.clone());
        }
        let hosts: Option<Vec<_>> =
            class.volume_terms.iter().map(|term| term.get(labels::HOSTNAME)?.listed()).collect();
        if let Some(hosts) = hosts.filter(|hosts| !hosts.is_empty() && !class.model.uses_device_claims) {
            let hosts = hosts.into_iter().flatten().unique().take(HOSTS_NAMED).join(" or ");
            return Refusal::Ignored(format!(
                "the volume of its PersistentVolumeClaim can be reached only from node {hosts}"
            ));
        }
        let Some(level) = class.levels.last().filter(|_| !problem.pools.is_empty()) else {
            return Refusal::NoUsablePool;
        };
        let suited = level.feasible.pools(problem);
        let others = (0..problem.pools.len()).filter(|index| suited.binary_search(index).is_err());
        let told = suited.iter().copied().chain(others).take(most).sorted().map(|index| &problem.pools[index]);
        let reason = |pool: &'w CompiledPool<'w>| (pool.model.name.clone(), self.explain_pool(pool, class, level));
        Refusal::Pools(told.map(reason).collect())
    }

    fn explain_pool(&mut self, pool: &'w CompiledPool<'w>, class: &'w CompiledClass, level: &'w Level) -> PoolRefusal {
        let offer_set = match self.offer_set(pool, class, level) {
            Ok(offer_set) => offer_set,
            Err(refusal) => return refusal,
        };
        let equipped = class.bare_levels().iter().any(|level| self.state.may_equip_new(self.problem, class, level));
        let claims = class.devices().into_iter().flat_map(|devices| &devices.claims);
        let lack_of_devices = PoolRefusal::Devices(claims.map(|claim| claim.name.clone()).collect());
        if !equipped {
            return lack_of_devices;
        }
        let remaining = self.state.remaining(pool);
        let mut price =
            |offer_set: &OfferSet| Some(pool.cheapest_alone(&offer_set.offers, &class.need, &remaining)?.0.price);
        if price(&offer_set).is_none() {
            let (requests, shared_limits) = (&class.model.requests, &self.problem.shared_limits);
            return match pool.why_not(&offer_set.offers, &class.need, requests, &remaining, shared_limits) {
                PoolRefusal::TooLarge { short, .. } if short.iter().any(|name| is_device_amount(name)) => {
                    lack_of_devices
                }
                refusal => refusal,
            };
        }
        let pinned = self.pinner(pool, class, level).pin(&offer_set, &mut price);
        let pinner = self.pinner(pool, class, level);
        if !level.rules.beside.is_empty() {
            return PoolRefusal::Topology { rule: "pod affinity", key: labels::HOSTNAME.into() };
        }
        let blame = level.rules.domains.iter().filter(|_| pinned.is_none()).find_map(|rule| {
            let key = self.problem.topology.key(rule.counter());
            let branches = offer_set.split(pool, key);
            let broken = branches.iter().find_map(|(value, _)| pinner.broken_rule(key, value.as_deref()))?;
            Some(PoolRefusal::Topology { rule: broken.name(), key: key.clone() })
        });
        blame.unwrap_or(PoolRefusal::Deferred)
    }
}
