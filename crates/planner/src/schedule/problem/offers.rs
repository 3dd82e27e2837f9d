//! Applies a pod's node filter to existing nodes, to pools, and to each pool's offers, which are kept as a bitset.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use joiner_api::{Operator, Requirement, Requirements, labels};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::Problem;
use super::node::ExistingNode;
use super::pool::CompiledPool;
use crate::catalog::{Market, retain};
use crate::model::Pool;
use crate::schedule::refusal::PoolRefusal;
use crate::schedule::rules::{Mismatch, NodeFilter, is_port_taken};

const LONGEST_LABEL_VALUE: usize = 63;

pub(crate) struct OfferSet {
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

/// An offer set split by the value of one label.
pub(crate) type Branches = Rc<[(Option<SmolStr>, Rc<OfferSet>)]>;

impl OfferSet {
    pub(crate) fn new(pool: &CompiledPool, filter: &NodeFilter) -> Result<Rc<Self>, PoolRefusal> {
        let (model, market) = (pool.model, pool.market);
        check_template(model, market, filter).map_err(|mismatch| refusal(model, market, mismatch))?;
        if model.name.len() > LONGEST_LABEL_VALUE {
            return Err(PoolRefusal::NameTooLong);
        }
        let mut offers = narrow(model, market, pool.permitted(), filter)?;
        offers.intersect_with(pool.on_offer());
        if offers.is_clear() {
            return Err(PoolRefusal::SoldOut);
        }
        for port in &filter.host_ports {
            let sizes = pool.sizes();
            let taken: Vec<_> =
                sizes.daemon_groups.iter().map(|(daemon_group, _)| is_port_taken(port, daemon_group)).collect();
            retain(&mut offers, |rank| !taken[sizes.daemon_group_of[pool.market.offers()[rank].kind as usize]]);
            if offers.is_clear() {
                return Err(PoolRefusal::PortTaken(port.clone()));
            }
        }
        Ok(Self::of(pool, offers, filter.requirements.clone()))
    }

    fn of(pool: &CompiledPool, offers: FixedBitSet, requirements: Requirements) -> Rc<Self> {
        let mut choices = Requirements::default();
        for (key, wanted) in requirements.iter().filter(|(key, _)| !pool.market.decides(key)) {
            let own = own_label(pool.model, key);
            if own.listed().is_none_or(|values| values.len() > 1) {
                choices.add(key, own.intersection(wanted));
            }
        }
        Rc::new(Self { id: pool.next_offer_set_id(), offers, requirements, choices, branches: RefCell::default() })
    }

    pub(crate) fn split(&self, pool: &CompiledPool, key: &SmolStr) -> Branches {
        self.branches.borrow_mut().entry(key.clone()).or_insert_with(|| self.branch_out(pool, key)).clone()
    }

    pub(crate) fn pinned(&self, pool: &CompiledPool, key: &SmolStr, value: Option<&str>) -> Option<Rc<Self>> {
        let branches = self.split(pool, key);
        branches.iter().find(|(own, _)| own.as_deref() == value).map(|(_, offer_set)| offer_set.clone())
    }

    /// The part that is among `offers`, with further requirements. Equal names must mean equal arguments.
    pub(crate) fn within(
        &self,
        pool: &CompiledPool,
        name: &SmolStr,
        offers: &FixedBitSet,
        more: &Requirements,
    ) -> Option<Rc<Self>> {
        let part = || {
            let (offers, mut requirements) = (&self.offers & offers, self.requirements.clone());
            requirements.add_all(more);
            (!offers.is_clear()).then(|| (None, Self::of(pool, offers, requirements))).into_iter().collect()
        };
        let mut branches = self.branches.borrow_mut();
        branches.entry(name.clone()).or_insert_with(part).first().map(|(_, offer_set)| offer_set.clone())
    }

    fn branch_out(&self, pool: &CompiledPool, key: &SmolStr) -> Branches {
        let market = pool.market;
        let mut by_value: BTreeMap<Option<SmolStr>, FixedBitSet> = BTreeMap::new();
        if market.decides(key) {
            for rank in self.offers.ones() {
                let offer = &market.offers()[rank];
                let value = market.instance_type(offer).label(market.offering(offer), key).map(Into::into);
                by_value.entry(value).or_insert_with(|| FixedBitSet::with_capacity(self.offers.len())).insert(rank);
            }
        } else {
            let left = self.choices.get(key).cloned().unwrap_or_else(|| own_label(pool.model, key));
            let values = match left.listed() {
                Some(listed) if !listed.is_empty() => listed.iter().cloned().map(Some).collect(),
                _ => vec![left.some_value()],
            };
            by_value.extend(values.into_iter().map(|value| (value, self.offers.clone())));
        }
        let branch = |(value, offers): (Option<SmolStr>, FixedBitSet)| {
            let mut requirements = self.requirements.clone();
            requirements.add(key, Requirement::exactly(value.as_deref()));
            (value, Self::of(pool, offers, requirements))
        };
        by_value.into_iter().map(branch).collect()
    }
}

/// Adds a pod's label choices to a claim's, unless they contradict each other.
pub(crate) fn agree(choices: &mut Requirements, more: &Requirements) -> bool {
    let agrees = |(key, wanted): (&SmolStr, &Requirement)| {
        choices.get(key).is_none_or(|chosen| chosen.intersection(wanted).is_satisfiable())
    };
    let agreed = more.iter().all(agrees);
    if agreed {
        choices.add_all(more);
    }
    agreed
}

pub(crate) fn permitted_offers(pool: &Pool, market: &Market) -> FixedBitSet {
    let mut offers = FixedBitSet::with_capacity(market.offers().len());
    offers.insert_range(..);
    for (key, requirement) in pool.requirements.iter().filter(|(key, _)| market.decides(key)) {
        market.narrow(&mut offers, key, requirement);
    }
    offers
}

/// Judges the taints and labels that the pool gives. It needs no offers, so it turns most pools away cheaply.
pub(crate) fn check_template<'a>(pool: &'a Pool, market: &Market, filter: &'a NodeFilter) -> Result<(), Mismatch<'a>> {
    filter.check(pool.taints(), |key, wanted| {
        market.decides(key) || own_label(pool, key).intersection(wanted).is_satisfiable()
    })
}

/// The members of `offers` whose nodes can pass the filter. Never empty.
pub(crate) fn narrow(
    pool: &Pool,
    market: &Market,
    offers: &FixedBitSet,
    filter: &NodeFilter,
) -> Result<FixedBitSet, PoolRefusal> {
    if offers.is_clear() {
        return Err(PoolRefusal::NoTypes);
    }
    let refuse = |mismatch| refusal(pool, market, mismatch);
    check_template(pool, market, filter).map_err(refuse)?;
    let mut offers = offers.clone();
    let keeps_some = |key: &SmolStr, wanted: &Requirement| {
        if market.decides(key) {
            market.narrow(&mut offers, key, wanted);
        }
        !offers.is_clear()
    };
    filter.check([], keeps_some).map_err(refuse)?;
    Ok(offers)
}

fn refusal(pool: &Pool, market: &Market, mismatch: Mismatch) -> PoolRefusal {
    match mismatch {
        Mismatch::Taint(taint) => PoolRefusal::Taint(taint.clone()),
        Mismatch::Label(key, wanted) if market.decides(key) => {
            PoolRefusal::NoTypeMatches { key: key.clone(), wanted: wanted.clone().into() }
        }
        Mismatch::Label(key, wanted) => {
            let own = own_label(pool, key);
            PoolRefusal::Label {
                key: key.clone(),
                wanted: wanted.clone().into(),
                pool: own.some_value().map(|_| own.into()),
            }
        }
    }
}

/// What the pool alone says about a label's value, if anything.
pub(crate) fn pool_label(pool: &CompiledPool, key: &str) -> Option<Requirement> {
    if pool.market.decides(key) { pool.model.requirements.get(key).cloned() } else { Some(own_label(pool.model, key)) }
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

/// The offers that all the offer sets share, unless their pods need different labels.
pub(crate) fn shared_offers<'r>(offer_sets: impl IntoIterator<Item = &'r OfferSet>) -> Option<FixedBitSet> {
    let mut offer_sets = offer_sets.into_iter();
    let first = offer_sets.next()?;
    let (mut offers, mut choices) = (first.offers.clone(), first.choices.clone());
    for offer_set in offer_sets {
        offers.intersect_with(&offer_set.offers);
        agree(&mut choices, &offer_set.choices).then_some(())?;
    }
    Some(offers)
}

/// The nodes, pools and offers that pass one filter, each found when first asked for.
pub(crate) struct Feasible {
    pub filter: NodeFilter,
    nodes: OnceCell<Vec<usize>>,
    pools: OnceCell<Vec<usize>>,
    offer_sets: RefCell<FxHashMap<usize, Result<Rc<OfferSet>, PoolRefusal>>>,
}

impl Feasible {
    pub fn new(filter: NodeFilter) -> Self {
        Self { filter, nodes: OnceCell::new(), pools: OnceCell::new(), offer_sets: RefCell::default() }
    }

    /// The nodes whose labels and taints suit it, in order.
    pub fn nodes(&self, problem: &Problem) -> &[usize] {
        let passes = |node: &ExistingNode| self.filter.check_node(node.taints.iter(), |key| node.label(key)).is_ok();
        self.nodes.get_or_init(|| problem.nodes_where(&self.filter.requirements, passes))
    }

    pub fn suits(&self, problem: &Problem, node: usize) -> bool {
        self.nodes(problem).binary_search(&node).is_ok()
    }

    /// The pools whose own labels and taints suit it, in order.
    pub fn pools(&self, problem: &Problem) -> &[usize] {
        let suits = |pool: &&CompiledPool| {
            self.filter.requirements.allows(labels::NODE_POOL, Some(&pool.model.name))
                && check_template(pool.model, pool.market, &self.filter).is_ok()
        };
        self.pools.get_or_init(|| problem.pools.iter().filter(suits).map(|pool| pool.index).collect())
    }

    pub fn offer_set(&self, pool: &CompiledPool) -> Result<Rc<OfferSet>, PoolRefusal> {
        self.offer_sets.borrow_mut().entry(pool.index).or_insert_with(|| OfferSet::new(pool, &self.filter)).clone()
    }
}
