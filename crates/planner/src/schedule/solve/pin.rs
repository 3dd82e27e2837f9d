//! Chooses the topology domains of a pod that needs a new node.
//!
//! A pod is pinned by every key that one of its rules reads or that it is counted by. Its claim inherits the pins, so
//! the counts hold for whichever offering the cloud launches.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::Itertools;
use joiner_api::{Requirement, Toleration};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::state::State;
use crate::schedule::problem::{CompiledClass, CompiledPool, Level, OfferSet, Problem, Remaining, pool_label};
use crate::schedule::rules::{Amounts, DomainRule, NodeFilter, SpreadScope, UNLIMITED};

pub(crate) type Pins = SmallVec<[(SmolStr, Option<SmolStr>); 1]>;

pub(crate) struct Pinner<'s, 'w> {
    pub problem: &'w Problem<'w>,
    pub state: &'s State,
    pub pool: &'w CompiledPool<'w>,
    pub class: &'w CompiledClass,
    pub level: &'w Level,
}

impl Pinner<'_, '_> {
    /// The emptiest allowed domains, and the cheapest among those. `price` is that of a node within an offer set.
    pub fn pin(
        &self,
        offer_set: &Rc<OfferSet>,
        price: &mut dyn FnMut(&OfferSet) -> Option<f64>,
    ) -> Option<(Rc<OfferSet>, Pins)> {
        price(offer_set)?;
        let mut keys: SmallVec<[&SmolStr; 2]> =
            self.counters().map(|counter| self.problem.topology.key(counter)).collect();
        keys.sort();
        keys.dedup();
        self.descend(offer_set, &keys, price)
    }

    fn descend(
        &self,
        offer_set: &Rc<OfferSet>,
        keys: &[&SmolStr],
        price: &mut dyn FnMut(&OfferSet) -> Option<f64>,
    ) -> Option<(Rc<OfferSet>, Pins)> {
        let Some((&key, further)) = keys.split_first() else { return Some((offer_set.clone(), Pins::new())) };
        let branches = offer_set.split(self.pool, key);
        let allowed = branches.iter().filter(|(value, _)| self.broken_rule(key, value.as_deref()).is_none());
        let mut rate =
            |branch: &(Option<SmolStr>, Rc<OfferSet>)| Some((self.crowd(key, branch.0.as_deref()), price(&branch.1)?));
        let mut rated: SmallVec<[_; 4]> = allowed.filter_map(|branch| Some((rate(branch)?, branch))).collect();
        rated.sort_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        // The value of a label that the pool gives has no bearing on the further keys, so another would fare no better.
        rated.truncate(if self.pool.market.decides(key) { usize::MAX } else { 1 });
        rated.into_iter().find_map(|(_, (value, branch))| {
            let (offer_set, mut pins) = self.descend(branch, further, price)?;
            pins.push((key.clone(), value.clone()));
            Some((offer_set, pins))
        })
    }

    fn counters(&self) -> impl Iterator<Item = u32> {
        let read = self.level.rules.domains.iter().map(|rule| rule.counter());
        read.chain(self.class.membership.counted_in.iter().copied())
    }

    pub fn broken_rule(&self, key: &SmolStr, domain: Option<&str>) -> Option<DomainRule> {
        let mut rules = self.level.rules.domains.iter().copied();
        rules.find(|rule| {
            self.problem.topology.key(rule.counter()) == key && !rule.allows(self.state.counts(rule.counter()), domain)
        })
    }

    /// How many pods the spreads that concern this pod already count in the domain.
    fn crowd(&self, key: &SmolStr, domain: Option<&str>) -> i32 {
        let is_spread = |&counter: &u32| {
            let definition = &self.problem.topology.definitions[counter as usize];
            definition.scope.is_some() && definition.key == *key
        };
        self.counters().filter(is_spread).map(|counter| self.state.counts(counter).at_most(domain)).sum()
    }
}

/// For each counter of a class: `None` if a node within the offer set is never counted, and else whether it always is.
pub(crate) fn certainties(
    problem: &Problem,
    pool: &CompiledPool,
    class: &CompiledClass,
    offer_set: &OfferSet,
) -> SmallVec<[Option<bool>; 2]> {
    let possible = |key: &SmolStr| {
        let of_pool = pool_label(pool, key);
        match (of_pool, offer_set.requirements.get(key)) {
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
        let Some(scope) = &problem.topology.definitions[counter as usize].scope else { return Some(true) };
        let may_pass =
            scope.tolerates(pool.model.taints()) && !scope.terms.iter().all(|term| term.iter().any(excluded));
        may_pass.then(|| scope.terms.iter().any(|term| term.iter().all(implied)))
    };
    class.membership.counted_in.iter().map(certainty).collect()
}

pub(crate) fn count_pinned(
    problem: &Problem,
    state: &mut State,
    pool: &CompiledPool,
    class: &CompiledClass,
    offer_set: &OfferSet,
    pins: &Pins,
) {
    for (&counter, certainty) in class.membership.counted_in.iter().zip(certainties(problem, pool, class, offer_set)) {
        let domain =
            pins.iter().find(|(key, _)| key == problem.topology.key(counter)).and_then(|(_, value)| value.as_ref());
        if let Some((domain, certain)) = domain.zip(certainty) {
            state.counts_mut(counter).add_pods(domain, 1, certain);
        }
    }
}

/// The domains that a spread counts although they may have no Node yet.
///
/// kube-scheduler counts only Nodes. So a pool adds a domain only if this plan could buy a node there, for any of its
/// pods, or a claim that is yet to launch could land there.
pub(crate) struct LaunchableDomains<'w> {
    problem: &'w Problem<'w>,
    /// Each class, and whether its pods leave a node, which may give back what that took of a limit.
    buyers: OnceCell<Vec<(usize, bool)>>,
}

impl<'w> LaunchableDomains<'w> {
    pub fn new(problem: &'w Problem<'w>) -> Self {
        Self { problem, buyers: OnceCell::new() }
    }

    /// Of the nodes that are within the scope.
    pub fn domains(&self, key: &SmolStr, scope: &SpreadScope) -> Vec<SmolStr> {
        let mut domains = BTreeSet::new();
        let tolerated = |pool: &&CompiledPool| scope.tolerates(pool.model.taints());
        for (pool, term) in itertools::iproduct!(self.problem.pools.iter().filter(tolerated), &scope.terms) {
            let tolerations = vec![Toleration { operator: "Exists".into(), ..Default::default() }];
            let filter = NodeFilter { requirements: term.clone(), tolerations, ..NodeFilter::default() };
            let Ok(offer_set) = OfferSet::new(pool, &filter) else { continue };
            for domain in offer_set.split(pool, key).iter().filter_map(|(value, _)| value.as_ref()) {
                if !domains.contains(domain) && self.may_launch(pool, key, domain) {
                    domains.insert(domain.clone());
                }
            }
        }
        domains.into_iter().collect()
    }

    fn may_launch(&self, pool: &CompiledPool, key: &SmolStr, domain: &str) -> bool {
        let problem = self.problem;
        let buyers = || problem.entries.iter().map(|entry| (entry.class, entry.pod.node.is_some())).unique().collect();
        let buys = |&(class, frees_room): &(usize, bool)| {
            let class = &problem.classes[class];
            let holds = |level: &Level| {
                level.feasible.pools(problem).binary_search(&pool.index).ok()?;
                let offer_set = level.feasible.offer_set(pool).ok()?.pinned(pool, key, Some(domain))?;
                let headroom =
                    if frees_room { Amounts::from_elem(UNLIMITED, pool.limits.len()) } else { pool.headroom() };
                let remaining = Remaining { headroom, reserved: Default::default() };
                pool.holding(&offer_set.offers, &class.need, &remaining).next().map(drop)
            };
            class.bare_levels().iter().find_map(holds).is_some() && pool.pause(class.model.kin).is_none()
        };
        let mut unlaunched = problem.inputs.cluster.claims_in(&pool.model.name).filter(|claim| !claim.is_launched());
        self.buyers.get_or_init(buyers).iter().any(buys)
            || unlaunched.any(|claim| claim.requirements.allows(key, Some(domain)))
    }
}
