//! A usable pool, compiled: its offers, what each type has room for once the daemons run, and what its limits leave.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::instance_type::Credits;
use joiner_api::{Resources, labels, resources};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::observed::Observed;
use super::offers::{OfferSet, narrow, permitted_offers};
use super::shared_limits::{SharedLimits, millionths};
use crate::catalog::{Market, Offer, retain};
use crate::model::{Claim, ClassId, Pause, PodClass, Pool, Setbacks};
use crate::schedule::Inputs;
use crate::schedule::pack::Frontier;
use crate::schedule::rules::{Amounts, Axes, Daemon, Inventory, amounts, is_device_amount};
use crate::{Snapshot, limits};

pub(crate) struct CompiledPool<'a> {
    pub(crate) index: usize,
    pub(crate) model: &'a Arc<Pool>,
    pub(crate) market: &'a Arc<Market>,
    /// The resources that the pool limits, with their limits. Those that it shares with other pools come last.
    pub(crate) limits: Vec<(SmolStr, i64)>,
    /// For each shared limit, its line among the problem's.
    pub(crate) shared: Vec<usize>,
    /// The limits in dollars, which are charged by offer rather than by type.
    pub(crate) priced: Vec<usize>,
    /// The keys that the cloud decides and the pool wants several values of.
    pub(crate) min_values: Vec<(SmolStr, u32)>,
    pub(crate) inputs: Inputs<'a>,
    pub(crate) axes: Rc<Axes>,
    /// By the offer sets that each was made for.
    pub(crate) frontiers: RefCell<FxHashMap<Vec<u32>, Rc<Frontier>>>,
    daemons: Rc<[Daemon]>,
    inventory: Option<Rc<Inventory<'a>>>,
    setbacks: &'a Setbacks,
    pauses: RefCell<FxHashMap<ClassId, Option<Pause>>>,
    offer_sets_made: Cell<u32>,
    permitted: OnceCell<FixedBitSet>,
    on_offer: OnceCell<FixedBitSet>,
    sizes: OnceCell<TypeSizes>,
    headroom: OnceCell<Amounts>,
}

/// By instance type. A type that the pool does not permit has no room.
pub(crate) struct TypeSizes {
    axes: usize,
    rooms: Vec<i64>,
    limited: usize,
    charges: Vec<i64>,
    credits: Vec<Credits>,
    pub exotic: FixedBitSet,
    pub daemon_group_of: Vec<usize>,
    /// Each distinct set of daemons, and what it requests.
    pub daemon_groups: Vec<(Vec<Arc<PodClass>>, Resources)>,
}

/// Heaviest first, then by the name that sorts last.
pub(crate) fn usable_pools<'a>(
    cluster: &'a Snapshot,
    catalog: &'a crate::Catalog,
) -> Vec<(&'a Arc<Pool>, &'a Arc<Market>)> {
    let ready = cluster.pools.values().rev().filter(|pool| pool.is_ready() && !pool.is_static() && !pool.is_deleting());
    let stocked = ready.filter_map(|pool| Some((pool, catalog.market(&pool.name).filter(|m| !m.types().is_empty())?)));
    let mut pools: Vec<_> = stocked.collect();
    pools.sort_by_key(|(pool, _)| std::cmp::Reverse(pool.weight));
    pools
}

impl<'a> CompiledPool<'a> {
    /// In the order in which they are tried.
    pub(crate) fn all(
        inputs: Inputs<'a>,
        axes: &Rc<Axes>,
        daemons: &Rc<[Daemon]>,
        inventory: &Option<Rc<Inventory<'a>>>,
        shared_limits: &mut SharedLimits,
    ) -> Vec<Self> {
        let mut pools = usable_pools(inputs.cluster, inputs.catalog);
        pools.sort_by_key(|(pool, _)| inputs.catalog.is_failing(inputs.cluster, &pool.name, inputs.now));
        let compile = |(index, (pool, market)): (usize, (&'a Arc<Pool>, &'a Arc<Market>))| Self {
            index,
            model: pool,
            market,
            limits: pool.limits.iter().map(|(name, limit)| (name.clone(), limit)).collect(),
            shared: Vec::new(),
            priced: Vec::new(),
            min_values: (pool.requirements.iter().filter(|(key, _)| market.decides(key)))
                .filter_map(|(key, requirement)| Some((key.clone(), requirement.min_values?)))
                .collect(),
            inputs,
            axes: axes.clone(),
            frontiers: RefCell::default(),
            daemons: daemons.clone(),
            inventory: inventory.clone(),
            setbacks: inputs.cluster.setbacks(&pool.name),
            pauses: RefCell::default(),
            offer_sets_made: Cell::new(0),
            permitted: OnceCell::new(),
            on_offer: OnceCell::new(),
            sizes: OnceCell::new(),
            headroom: OnceCell::new(),
        };
        pools.into_iter().enumerate().map(compile).map(|pool| pool.under(shared_limits)).collect()
    }

    fn under(mut self, shared_limits: &mut SharedLimits) -> Self {
        self.shared = shared_limits.enrol(self.inputs, &self.model.name);
        for (resource, limit) in self.shared.iter().map(|&line| shared_limits.limit(line)) {
            self.priced.extend((resource == limits::DOLLARS).then_some(self.limits.len()));
            self.limits.push((resource, limit));
        }
        self
    }

    pub(crate) fn pause(&self, kin: ClassId) -> Option<Pause> {
        let Inputs { cluster, now, .. } = self.inputs;
        self.setbacks.braking(kin, now)?;
        let pause = || self.setbacks.pause(cluster, &self.model.name, kin, now);
        self.pauses.borrow_mut().entry(kin).or_insert_with(pause).clone()
    }

    pub(crate) fn spares(&self, kin: ClassId, offer_set: &OfferSet) -> bool {
        let is_spared = |zone: &SmolStr| self.setbacks.spares(kin, zone, self.inputs.now);
        offer_set.split(self, &labels::ZONE.into()).iter().all(|(zone, _)| zone.as_ref().is_some_and(is_spared))
    }

    /// Where the shared limits start.
    pub(crate) fn own_limits(&self) -> usize {
        self.limits.len() - self.shared.len()
    }

    /// What a node of this offer takes from each limit.
    pub(crate) fn charge_for(&self, offer: &Offer) -> Amounts {
        let mut charge: Amounts = self.sizes().charge(offer.kind).into();
        self.priced.iter().for_each(|&limit| charge[limit] = millionths(offer.instance_price));
        charge
    }

    pub(crate) fn next_offer_set_id(&self) -> u32 {
        self.offer_sets_made.replace(self.offer_sets_made.get() + 1)
    }

    /// The offers that meet the pool's requirements, whether or not they can be had now.
    pub(crate) fn permitted(&self) -> &FixedBitSet {
        self.permitted.get_or_init(|| permitted_offers(self.model, self.market))
    }

    pub(crate) fn on_offer(&self) -> &FixedBitSet {
        self.on_offer.get_or_init(|| {
            let (market, shortages) = (self.market, &self.inputs.catalog.shortages);
            // A claim for a reservation lists its one type.
            let needs_choice = !self.inputs.options.relax_min_values && self.min_values.iter().any(|&(_, n)| n > 1);
            let mut offers = self.permitted().clone();
            retain(&mut offers, |rank| {
                let offer = &market.offers()[rank];
                let (kind, offering) = (market.instance_type(offer), market.offering(offer));
                offer.available
                    && !(needs_choice && offering.reservation.is_some())
                    && !shortages.cover_in(&self.model.name, self.model.node_class(), &kind.name, offering)
            });
            offers
        })
    }

    pub(crate) fn sizes(&self) -> &TypeSizes {
        self.sizes.get_or_init(|| TypeSizes::new(self))
    }

    /// What a node of this capacity takes from each limit.
    fn charge(&self, capacity: &Resources) -> Amounts {
        self.limits.iter().map(|(name, _)| if name == resources::NODES { 1 } else { capacity.get(name) }).collect()
    }

    /// A claim that has yet to launch is charged the largest of its types.
    pub(crate) fn charge_of(&self, claim: &Claim) -> Amounts {
        let is_limited = self.own_limits() > 0;
        let mut charge =
            self.charge(if is_limited { limits::capacity(self.inputs.cluster, claim) } else { &claim.capacity });
        let listed = claim.requirements.get(labels::INSTANCE_TYPE).and_then(|types| types.listed());
        for kind in listed.into_iter().flatten().filter_map(|name| self.market.find_type(name)) {
            amounts::raise(&mut charge, &self.charge(&self.market.types()[kind].capacity));
        }
        charge
    }

    pub(crate) fn headroom(&self) -> Amounts {
        self.headroom.get_or_init(|| self.count_headroom()).clone()
    }

    /// A command's replacements take the place of its old nodes, so the two are charged the larger of their sums.
    fn count_headroom(&self) -> Amounts {
        let mut headroom: Amounts = self.limits.iter().map(|&(_, limit)| limit).collect();
        let mut commands: BTreeMap<&SmolStr, [Amounts; 2]> = BTreeMap::new();
        let claims = self.inputs.cluster.claims_in(&self.model.name).take_while(|_| self.own_limits() > 0);
        for claim in claims.filter(|claim| !claim.is_deleting()) {
            let Some(command) = &claim.command else {
                amounts::add(&mut headroom, &self.charge_of(claim), -1);
                continue;
            };
            let sides = commands
                .entry(&command.id)
                .or_insert_with(|| [0, 0].map(|none| Amounts::from_elem(none, self.limits.len())));
            amounts::add(&mut sides[usize::from(claim.leaving_by().is_some())], &self.charge_of(claim), 1);
        }
        for [mut new, old] in commands.into_values() {
            amounts::raise(&mut new, &old);
            amounts::add(&mut headroom, &new, -1);
        }
        headroom
    }

    /// The types on which the daemon might land.
    fn types_running(&self, daemon: &Daemon) -> FixedBitSet {
        let mut types = FixedBitSet::with_capacity(self.market.types().len());
        for filter in &daemon.filters {
            let Ok(offers) = narrow(self.model, self.market, self.permitted(), filter) else { continue };
            types.extend(offers.ones().map(|rank| self.market.offers()[rank].kind as usize));
        }
        types
    }
}

impl TypeSizes {
    fn new(pool: &CompiledPool) -> Self {
        let (types, axes, limited) = (pool.market.types(), pool.axes.count(), pool.limits.len());
        let mut sizes = Self {
            axes,
            rooms: vec![-1; types.len() * axes],
            limited,
            charges: vec![0; types.len() * limited],
            credits: vec![Credits::default(); types.len()],
            exotic: FixedBitSet::with_capacity(types.len()),
            daemon_group_of: vec![0; types.len()],
            daemon_groups: Vec::new(),
        };
        let mut permitted = FixedBitSet::with_capacity(types.len());
        permitted.extend(pool.permitted().ones().map(|rank| pool.market.offers()[rank].kind as usize));
        let observed = Observed::new(pool);
        let foreseen = pool.daemons.iter().map(|daemon| pool.types_running(daemon)).collect();
        let running = observed.daemons(pool, &pool.daemons, foreseen);
        // Slack is a guess, so the largest type keeps none: no pod is then left without a type on its account.
        let slack = pool.setbacks.slack(pool.inputs.now);
        let size = |&kind: &usize| [resources::CPU, resources::MEMORY].map(|name| types[kind].allocatable.get(name));
        let largest = permitted.ones().filter(|_| !slack.is_empty()).max_by_key(size);
        let mut known: FxHashMap<Vec<usize>, usize> = FxHashMap::default();
        for kind in permitted.ones() {
            let members = (0..running.len()).filter(|&daemon| running[daemon].1.contains(kind)).collect();
            let daemon_group = *known.entry(members).or_insert_with_key(|members| {
                let classes: Vec<_> = members.iter().map(|&daemon| running[daemon].0.clone()).collect();
                let mut requests = Resources::default();
                classes.iter().for_each(|class| requests.add(&class.requests));
                sizes.daemon_groups.push((classes, requests));
                sizes.daemon_groups.len() - 1
            });
            sizes.daemon_group_of[kind] = daemon_group;
            sizes.describe(pool, &observed, kind, Some(&slack).filter(|_| Some(kind) != largest));
        }
        sizes
    }

    fn describe(&mut self, pool: &CompiledPool, observed: &Observed, kind: usize, slack: Option<&Resources>) {
        let instance_type = &pool.market.types()[kind];
        let (allocatable, overhead) = (&instance_type.allocatable, &self.daemon_groups[self.daemon_group_of[kind]].1);
        if overhead.fits_in(allocatable) {
            // An ordinary pod may have taken that room by chance, so no type gives up more than a quarter.
            let spare = |name: &str| slack.map_or(0, |slack| slack.get(name).min(allocatable.get(name) / 4));
            let kept = |name: &str| overhead.get(name).saturating_add(spare(name));
            let left = |name: &str| match pool.inventory.as_ref().filter(|_| is_device_amount(name)) {
                Some(_) if observed.is_unpublished(name) => 0,
                Some(inventory) => inventory.room(pool.market.layout_of(kind), name),
                None => observed.allocatable(allocatable, name).saturating_sub(kept(name)),
            };
            let seen = |driver: &str| observed.attach_limit(pool.inputs.cluster, kind, driver);
            let room = pool.axes.amounts(left, |driver| pool.axes.volumes_to_pack(driver, seen(driver)));
            self.rooms[kind * self.axes..][..self.axes].copy_from_slice(&room);
        }
        self.charges[kind * self.limited..][..self.limited].copy_from_slice(&pool.charge(&instance_type.capacity));
        self.credits[kind] = instance_type.extras.credits.after(overhead.get(resources::CPU));
        self.exotic.set(kind, instance_type.is_exotic());
    }

    pub fn room(&self, kind: u32) -> &[i64] {
        &self.rooms[kind as usize * self.axes..][..self.axes]
    }

    /// For the pods that come on top of its daemons.
    pub fn credits(&self, kind: u32) -> Credits {
        self.credits[kind as usize]
    }

    pub fn charge(&self, kind: u32) -> &[i64] {
        &self.charges[kind as usize * self.limited..][..self.limited]
    }
}
