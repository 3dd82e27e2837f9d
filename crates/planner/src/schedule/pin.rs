//! Chooses the topology domains of a pod that needs a new node.
//!
//! A pod is pinned by every key that one of its rules reads or that it is counted by. Its claim inherits the pins, so
//! the counts hold for whichever offering the cloud launches.

use std::rc::Rc;

use joiner_api::Requirement;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::job::{Job, Level};
use super::reach::{self, Reach};
use super::state::State;
use super::supply::Supply;
use super::topology::Rule;
use super::world::World;

pub(super) type Pins = SmallVec<[(SmolStr, Option<SmolStr>); 1]>;

pub(super) struct Pinner<'s, 'w> {
    pub world: &'w World<'w>,
    pub state: &'s State,
    pub supply: &'w Supply<'w>,
    pub job: &'w Job,
    pub level: &'w Level,
}

impl Pinner<'_, '_> {
    /// The emptiest allowed domains, and the cheapest among those. `price` says what a node within a reach would cost.
    pub fn pin(&self, reach: &Rc<Reach>, price: &mut dyn FnMut(&Reach) -> Option<f64>) -> Option<(Rc<Reach>, Pins)> {
        price(reach)?;
        let mut keys: SmallVec<[&SmolStr; 2]> = self.counters().map(|counter| self.world.census.key(counter)).collect();
        keys.sort();
        keys.dedup();
        self.descend(reach, &keys, price)
    }

    fn descend(
        &self,
        reach: &Rc<Reach>,
        keys: &[&SmolStr],
        price: &mut dyn FnMut(&Reach) -> Option<f64>,
    ) -> Option<(Rc<Reach>, Pins)> {
        let Some((&key, further)) = keys.split_first() else { return Some((reach.clone(), Pins::new())) };
        let branches = reach.split(self.supply, key);
        let allowed = branches.iter().filter(|(value, _)| self.broken_rule(key, value.as_deref()).is_none());
        let mut rate =
            |branch: &(Option<SmolStr>, Rc<Reach>)| Some((self.crowd(key, branch.0.as_deref()), price(&branch.1)?));
        let mut rated: SmallVec<[_; 4]> = allowed.filter_map(|branch| Some((rate(branch)?, branch))).collect();
        rated.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        // The value of a label that the pool gives has no bearing on the further keys, so another would fare no better.
        rated.truncate(if self.supply.market.decides(key) { usize::MAX } else { 1 });
        rated.into_iter().find_map(|(_, (value, branch))| {
            let (reach, mut pins) = self.descend(branch, further, price)?;
            pins.push((key.clone(), value.clone()));
            Some((reach, pins))
        })
    }

    fn counters(&self) -> impl Iterator<Item = u32> {
        self.level.rules.domains.iter().map(|rule| rule.counter()).chain(self.job.traits.counted_in.iter().copied())
    }

    pub fn broken_rule(&self, key: &SmolStr, domain: Option<&str>) -> Option<Rule> {
        let mut rules = self.level.rules.domains.iter().copied();
        rules.find(|rule| {
            self.world.census.key(rule.counter()) == key && !rule.allows(self.state.counts(rule.counter()), domain)
        })
    }

    /// How many pods the spreads that concern this pod already count in the domain.
    fn crowd(&self, key: &SmolStr, domain: Option<&str>) -> i32 {
        let is_spread = |&counter: &u32| {
            let definition = &self.world.census.definitions[counter as usize];
            definition.filter.is_some() && definition.key == *key
        };
        self.counters().filter(is_spread).map(|counter| self.state.counts(counter).at_most(domain)).sum()
    }
}

/// For each counter of a job: `None` if a node within the reach is never counted, and else whether it always is.
pub(super) fn certainties(world: &World, supply: &Supply, job: &Job, reach: &Reach) -> SmallVec<[Option<bool>; 2]> {
    let possible = |key: &SmolStr| {
        let of_pool = reach::pool_label(supply, key);
        match (of_pool, reach.requirements.get(key)) {
            (Some(of_pool), Some(of_pod)) => Some(of_pool.intersection(of_pod)),
            (of_pool, of_pod) => of_pool.or(of_pod.cloned()),
        }
    };
    let implied =
        |(key, wanted): (&SmolStr, &Requirement)| possible(key).is_some_and(|own| own.intersection(wanted) == own);
    let excluded = |(key, wanted): (&SmolStr, &Requirement)| {
        possible(key).is_some_and(|own| !own.intersection(wanted).is_satisfiable())
    };
    let certainty = |&counter: &u32| {
        let Some(filter) = &world.census.definitions[counter as usize].filter else { return Some(true) };
        let may_pass = filter.tolerates(&supply.pool.object.spec.template.spec.taints)
            && !filter.terms.iter().all(|term| term.iter().any(excluded));
        may_pass.then(|| filter.terms.iter().any(|term| term.iter().all(implied)))
    };
    job.traits.counted_in.iter().map(certainty).collect()
}

pub(super) fn count(world: &World, state: &mut State, supply: &Supply, job: &Job, reach: &Reach, pins: &Pins) {
    for (&counter, certainty) in job.traits.counted_in.iter().zip(certainties(world, supply, job, reach)) {
        let domain =
            pins.iter().find(|(key, _)| key == world.census.key(counter)).and_then(|(_, value)| value.as_ref());
        if let Some((domain, certain)) = domain.zip(certainty) {
            state.counts_mut(counter).add_pods(domain, 1, certain);
        }
    }
}
