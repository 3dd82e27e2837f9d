//! Chooses the topology domains of a pod that needs a new node.
//!
//! A pod is pinned by every key that one of its rules reads or that it is counted by. Its claim inherits the pins, so
//! the counts hold for whichever offering the cloud launches.

use std::rc::Rc;

use joiner_api::{Requirement, Requirements};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::census::NodeFilter;
use super::job::{Job, Level};
use super::reach::Reach;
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

/// Counts a pinned pod. Its pool may still change, so only what the pod itself requires is taken as known.
pub(super) fn count(world: &World, state: &mut State, job: &Job, reach: &Reach, pins: &Pins) {
    for &counter in &job.traits.counted_in {
        let definition = &world.census.definitions[counter as usize];
        let Some((_, Some(domain))) = pins.iter().find(|(key, _)| *key == definition.key) else { continue };
        match &definition.filter {
            Some(filter) if never_passes(filter, &reach.requirements) => {}
            filter => {
                let certain = filter.as_ref().is_none_or(|filter| always_passes(filter, job, &reach.requirements));
                state.counts_mut(counter).add_pods(domain, 1, certain);
            }
        }
    }
}

fn always_passes(filter: &NodeFilter, job: &Job, required: &Requirements) -> bool {
    let implied =
        |(key, wanted): (&SmolStr, &Requirement)| required.get(key).is_some_and(|own| own.intersection(wanted) == *own);
    filter.terms.iter().any(|term| term.iter().all(implied))
        && filter.tolerations.as_ref().is_none_or(|theirs| job.class.tolerations.iter().all(|own| theirs.contains(own)))
}

fn never_passes(filter: &NodeFilter, required: &Requirements) -> bool {
    let excluded = |(key, wanted): (&SmolStr, &Requirement)| {
        required.get(key).is_some_and(|own| !own.intersection(wanted).is_satisfiable())
    };
    filter.terms.iter().all(|term| term.iter().any(excluded))
}
