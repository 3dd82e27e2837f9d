//! Finds each pool's reason for refusing a pod, once the plan is complete.

use itertools::Itertools;
use joiner_api::labels;

use super::Solver;
use crate::schedule::job::{Job, Level};
use crate::schedule::reach::Reach;
use crate::schedule::refusal::{PoolRefusal, Refusal};
use crate::schedule::supply::Supply;

/// An event is cut short.
const HOSTS_NAMED: usize = 3;

impl<'w> Solver<'w> {
    /// Why a job's pods have no place, judged without their preferences. Beyond `most` pools, those that the pods
    /// do not belong in are the first to be left out.
    pub fn explain(&mut self, job: usize, most: usize) -> Refusal {
        let (world, job) = (self.world, &self.world.jobs[job]);
        if let Some(why) = &job.ignored {
            return Refusal::Ignored(why.clone());
        }
        let hosts: Option<Vec<_>> = job.volume_terms.iter().map(|term| term.get(labels::HOSTNAME)?.listed()).collect();
        if let Some(hosts) = hosts.filter(|hosts| !hosts.is_empty() && !job.class.uses_device_claims) {
            let hosts = hosts.into_iter().flatten().unique().take(HOSTS_NAMED).join(" or ");
            return Refusal::Ignored(format!(
                "the volume of its PersistentVolumeClaim can be reached only from node {hosts}"
            ));
        }
        let Some(level) = job.levels.last().filter(|_| !world.supplies.is_empty()) else {
            return Refusal::NoUsablePool;
        };
        let suited = level.demand.supplies(world);
        let others = (0..world.supplies.len()).filter(|index| suited.binary_search(index).is_err());
        let told = suited.iter().copied().chain(others).take(most).sorted().map(|index| &world.supplies[index]);
        let reason = |supply: &'w Supply<'w>| (supply.pool.name.clone(), self.explain_pool(supply, job, level));
        Refusal::Pools(told.map(reason).collect())
    }

    fn explain_pool(&mut self, supply: &'w Supply<'w>, job: &'w Job, level: &'w Level) -> PoolRefusal {
        let reach = match self.reach(supply, job, level) {
            Ok(reach) => reach,
            Err(refusal) => return refusal,
        };
        let equipped = job.bare_levels().iter().any(|level| self.state.equip_new(self.world, job, level, false));
        if let Some(extras) = job.extras.as_ref().filter(|_| !equipped) {
            return PoolRefusal::Devices(extras.claims.iter().map(|claim| claim.name.clone()).collect());
        }
        let stock = self.state.stock(supply);
        let mut price = |reach: &Reach| Some(supply.quote_alone(&reach.offers, &job.need, &stock)?.0.price);
        if price(&reach).is_none() {
            return supply.why_not(&reach.offers, &job.need, &job.class.requests, &stock, &self.world.caps);
        }
        let pinned = self.pinner(supply, job, level).pin(&reach, &mut price);
        let pinner = self.pinner(supply, job, level);
        if !level.rules.beside.is_empty() {
            return PoolRefusal::Topology { rule: "pod affinity", key: labels::HOSTNAME.into() };
        }
        let blame = level.rules.domains.iter().filter(|_| pinned.is_none()).find_map(|rule| {
            let key = self.world.census.key(rule.counter());
            let branches = reach.split(supply, key);
            let broken = branches.iter().find_map(|(value, _)| pinner.broken_rule(key, value.as_deref()))?;
            Some(PoolRefusal::Topology { rule: broken.name(), key: key.clone() })
        });
        blame.unwrap_or(PoolRefusal::Deferred)
    }
}
