//! The offers of one pool that a pod may run on, as a bitset.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use joiner_api::{Operator, Requirement, Requirements, labels};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::demand::Asks;
use super::refusal::PoolRefusal;
use super::supply::Supply;
use crate::catalog::{Market, retain};
use crate::model::Pool;

const LONGEST_LABEL_VALUE: usize = 63;

pub(crate) struct Reach {
    /// Unique within its pool.
    pub id: u32,
    /// Never empty, and all on offer.
    pub offers: FixedBitSet,
    /// What the pod adds to the pool's requirements.
    pub requirements: Requirements,
    /// The values that remain of the labels that the claim, not the cloud, will choose.
    pub choices: Requirements,
    branches: RefCell<FxHashMap<SmolStr, Branches>>,
}

/// A reach split by the value of one label.
pub(super) type Branches = Rc<[(Option<SmolStr>, Rc<Reach>)]>;

impl Reach {
    pub(super) fn new(supply: &Supply, asks: &Asks) -> Result<Rc<Self>, PoolRefusal> {
        if let Some(taint) = asks.untolerated(&supply.pool.object.spec.template.spec.taints) {
            return Err(PoolRefusal::Taint(taint.clone()));
        }
        check_own_labels(supply.pool, supply.market, &asks.requirements)?;
        if supply.pool.name.len() > LONGEST_LABEL_VALUE {
            return Err(PoolRefusal::NameTooLong);
        }
        let mut offers = narrow(supply.pool, supply.market, supply.permitted(), &asks.requirements)?;
        offers.intersect_with(supply.on_offer());
        if offers.is_clear() {
            return Err(PoolRefusal::SoldOut);
        }
        for port in &asks.host_ports {
            let shapes = supply.shapes();
            let listens = |class: &crate::model::PodClass| class.host_ports.iter().any(|own| own.clashes_with(port));
            let taken: Vec<_> = shapes.crews.iter().map(|(crew, _)| crew.iter().any(|class| listens(class))).collect();
            retain(&mut offers, |rank| !taken[shapes.crew_of[supply.market.offers()[rank].kind as usize]]);
            if offers.is_clear() {
                return Err(PoolRefusal::PortTaken(port.clone()));
            }
        }
        Ok(Self::of(supply, offers, asks.requirements.clone()))
    }

    fn of(supply: &Supply, offers: FixedBitSet, requirements: Requirements) -> Rc<Self> {
        let mut choices = Requirements::default();
        for (key, wanted) in requirements.iter().filter(|(key, _)| !supply.market.decides(key)) {
            let own = own_label(supply.pool, key);
            if own.listed().is_none_or(|values| values.len() > 1) {
                choices.add(key, own.intersection(wanted));
            }
        }
        Rc::new(Self { id: supply.next_reach_id(), offers, requirements, choices, branches: RefCell::default() })
    }

    pub(super) fn split(&self, supply: &Supply, key: &SmolStr) -> Branches {
        self.branches.borrow_mut().entry(key.clone()).or_insert_with(|| self.branch_out(supply, key)).clone()
    }

    pub(super) fn pinned(&self, supply: &Supply, key: &SmolStr, value: Option<&str>) -> Option<Rc<Self>> {
        let branches = self.split(supply, key);
        branches.iter().find(|(own, _)| own.as_deref() == value).map(|(_, reach)| reach.clone())
    }

    /// The part that is among `offers`, with further requirements. Equal names must mean equal arguments.
    pub(super) fn within(
        &self,
        supply: &Supply,
        name: &SmolStr,
        offers: &FixedBitSet,
        more: &Requirements,
    ) -> Option<Rc<Self>> {
        let part = || {
            let (offers, mut requirements) = (&self.offers & offers, self.requirements.clone());
            requirements.add_all(more);
            (!offers.is_clear()).then(|| (None, Self::of(supply, offers, requirements))).into_iter().collect()
        };
        self.branches.borrow_mut().entry(name.clone()).or_insert_with(part).first().map(|(_, reach)| reach.clone())
    }

    fn branch_out(&self, supply: &Supply, key: &SmolStr) -> Branches {
        let market = supply.market;
        let mut by_value: BTreeMap<Option<SmolStr>, FixedBitSet> = BTreeMap::new();
        if market.decides(key) {
            for rank in self.offers.ones() {
                let offer = &market.offers()[rank];
                let value = market.instance_type(offer).label(market.offering(offer), key).map(Into::into);
                by_value.entry(value).or_insert_with(|| FixedBitSet::with_capacity(self.offers.len())).insert(rank);
            }
        } else {
            let left = self.choices.get(key).cloned().unwrap_or_else(|| own_label(supply.pool, key));
            let values = match left.listed() {
                Some(listed) if !listed.is_empty() => listed.iter().cloned().map(Some).collect(),
                _ => vec![left.some_value()],
            };
            by_value.extend(values.into_iter().map(|value| (value, self.offers.clone())));
        }
        let branch = |(value, offers): (Option<SmolStr>, FixedBitSet)| {
            let mut requirements = self.requirements.clone();
            requirements.add(key, Requirement::exactly(value.as_deref()));
            (value, Self::of(supply, offers, requirements))
        };
        by_value.into_iter().map(branch).collect()
    }
}

/// Adds a pod's label choices to a claim's, unless they contradict each other.
pub(super) fn agree(choices: &mut Requirements, more: &Requirements) -> bool {
    let agrees = |(key, wanted): (&SmolStr, &Requirement)| {
        choices.get(key).is_none_or(|chosen| chosen.intersection(wanted).is_satisfiable())
    };
    let agreed = more.iter().all(agrees);
    if agreed {
        choices.add_all(more);
    }
    agreed
}

pub(super) fn permitted(pool: &Pool, market: &Market) -> FixedBitSet {
    let mut offers = FixedBitSet::with_capacity(market.offers().len());
    offers.insert_range(..);
    for (key, requirement) in pool.requirements.iter().filter(|(key, _)| market.decides(key)) {
        market.narrow(&mut offers, key, requirement);
    }
    offers
}

/// Needs no offers, so it turns most pools away cheaply.
pub(super) fn check_own_labels(pool: &Pool, market: &Market, wanted: &Requirements) -> Result<(), PoolRefusal> {
    for (key, requirement) in wanted.iter().filter(|(key, _)| !market.decides(key)) {
        let own = own_label(pool, key);
        if !own.intersection(requirement).is_satisfiable() {
            let pool = own.some_value().map(|_| own.into());
            return Err(PoolRefusal::Label { key: key.clone(), wanted: requirement.clone().into(), pool });
        }
    }
    Ok(())
}

/// The members of `offers` whose nodes can meet the requirements. Never empty.
pub(super) fn narrow(
    pool: &Pool,
    market: &Market,
    offers: &FixedBitSet,
    wanted: &Requirements,
) -> Result<FixedBitSet, PoolRefusal> {
    if offers.is_clear() {
        return Err(PoolRefusal::NoTypes);
    }
    check_own_labels(pool, market, wanted)?;
    let mut offers = offers.clone();
    for (key, requirement) in wanted.iter().filter(|(key, _)| market.decides(key)) {
        market.narrow(&mut offers, key, requirement);
        if offers.is_clear() {
            return Err(PoolRefusal::NoTypeMatches { key: key.clone(), wanted: requirement.clone().into() });
        }
    }
    Ok(offers)
}

/// What the pool alone says about a label's value, if anything.
pub(super) fn pool_label(supply: &Supply, key: &str) -> Option<Requirement> {
    if supply.market.decides(key) {
        supply.pool.requirements.get(key).cloned()
    } else {
        Some(own_label(supply.pool, key))
    }
}

/// The values that the pool's nodes can have of a label that the cloud does not decide.
fn own_label(pool: &Pool, key: &str) -> Requirement {
    let stated = pool.requirements.get(key);
    match key {
        labels::REGISTERED | labels::INITIALIZED => Requirement::exactly(Some("true")),
        // No selector can name a node that is yet to be made. The space keeps this from being a valid label value.
        labels::HOSTNAME => Requirement::exactly(Some("a new node")),
        labels::TENANCY => {
            let either = Requirement::new(Operator::In, ["default", "dedicated"]);
            stated.map_or(either.clone(), |stated| stated.intersection(&either))
        }
        _ => stated.cloned().unwrap_or_else(|| Requirement::exactly(None)),
    }
}
