//! A usable pool, compiled: its offers, what each type has room for once the daemons run, and what its limits leave.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::{Effect, InstanceType, Requirements, Resources, labels, resources};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::Inputs;
use super::amounts::{self, Amounts, Axes};
use super::caps::{Caps, millionths};
use super::pack::Menu;
use super::reach;
use crate::catalog::{Market, Offer, retain};
use crate::model::{Claim, PodClass, Pool};
use crate::{Snapshot, limits};

/// A DaemonSet's next pod.
pub(crate) struct Daemon {
    pub class: Arc<PodClass>,
    pub terms: Vec<Requirements>,
}

pub(crate) struct Supply<'a> {
    pub(super) index: usize,
    pub(super) pool: &'a Arc<Pool>,
    pub(super) market: &'a Arc<Market>,
    /// The resources that the pool limits, with their limits. Those that it shares with other pools come last.
    pub(super) limits: Vec<(SmolStr, i64)>,
    /// For each shared limit, its line among the world's caps.
    pub(super) shared: Vec<usize>,
    /// The limits in dollars, which are charged by offer rather than by type.
    pub(super) priced: Vec<usize>,
    /// The keys that the cloud decides and the pool wants several values of.
    pub(super) min_values: Vec<(SmolStr, u32)>,
    pub(super) inputs: Inputs<'a>,
    pub(super) axes: Rc<Axes>,
    /// By the reaches that each was made for.
    pub(super) menus: RefCell<FxHashMap<Vec<u32>, Rc<Menu>>>,
    daemons: Rc<[Daemon]>,
    reaches_made: Cell<u32>,
    permitted: OnceCell<FixedBitSet>,
    on_offer: OnceCell<FixedBitSet>,
    shapes: OnceCell<Shapes>,
    headroom: OnceCell<Amounts>,
}

/// By instance type. A type that the pool does not permit has no room.
pub(super) struct Shapes {
    axes: usize,
    rooms: Vec<i64>,
    limited: usize,
    charges: Vec<i64>,
    pub exotic: FixedBitSet,
    pub crew_of: Vec<usize>,
    /// Each distinct set of daemons, and what it requests.
    pub crews: Vec<(Vec<Arc<PodClass>>, Resources)>,
}

impl Daemon {
    /// The newest pod shows what admission adds, but its node affinity names its own node.
    pub(super) fn all(cluster: &Snapshot) -> Rc<[Self]> {
        let model = |set| Self {
            class: cluster.newest_daemon(set).unwrap_or(&set.template).clone(),
            terms: set.template.node_terms.clone(),
        };
        cluster
            .daemon_sets
            .values()
            .map(model)
            .filter(|daemon| cluster.devices.enabled || !daemon.class.uses_device_claims)
            .collect()
    }
}

/// Heaviest first, then by the name that sorts last.
pub(super) fn usable_pools<'a>(
    cluster: &'a Snapshot,
    catalog: &'a crate::Catalog,
) -> Vec<(&'a Arc<Pool>, &'a Arc<Market>)> {
    let ready = cluster.pools.values().rev().filter(|pool| pool.is_ready() && !pool.is_static() && !pool.is_deleting());
    let stocked = ready.filter_map(|pool| Some((pool, catalog.market(&pool.name).filter(|m| !m.types().is_empty())?)));
    let mut pools: Vec<_> = stocked.collect();
    pools.sort_by_key(|(pool, _)| std::cmp::Reverse(pool.weight));
    pools
}

impl<'a> Supply<'a> {
    /// In the order in which they are tried.
    pub(super) fn all(inputs: Inputs<'a>, axes: &Rc<Axes>, daemons: &Rc<[Daemon]>, caps: &mut Caps) -> Vec<Self> {
        let mut pools = usable_pools(inputs.cluster, inputs.catalog);
        pools.sort_by_key(|(pool, _)| inputs.catalog.failing_pools.contains(&pool.name));
        let supply = |(index, (pool, market)): (usize, (&'a Arc<Pool>, &'a Arc<Market>))| Self {
            index,
            pool,
            market,
            limits: pool.limits.iter().map(|(name, limit)| (name.clone(), limit)).collect(),
            shared: Vec::new(),
            priced: Vec::new(),
            min_values: (pool.requirements.iter().filter(|(key, _)| market.decides(key)))
                .filter_map(|(key, requirement)| Some((key.clone(), requirement.min_values?)))
                .collect(),
            inputs,
            axes: axes.clone(),
            menus: RefCell::default(),
            daemons: daemons.clone(),
            reaches_made: Cell::new(0),
            permitted: OnceCell::new(),
            on_offer: OnceCell::new(),
            shapes: OnceCell::new(),
            headroom: OnceCell::new(),
        };
        pools.into_iter().enumerate().map(supply).map(|supply| supply.under(caps)).collect()
    }

    fn under(mut self, caps: &mut Caps) -> Self {
        self.shared = caps.enrol(self.inputs, &self.pool.name);
        for (resource, limit) in self.shared.iter().map(|&line| caps.limit(line)) {
            self.priced.extend((resource == limits::DOLLARS).then_some(self.limits.len()));
            self.limits.push((resource, limit));
        }
        self
    }

    /// Where the shared limits start.
    pub(super) fn own_limits(&self) -> usize {
        self.limits.len() - self.shared.len()
    }

    /// What a node of this offer takes from each limit.
    pub(super) fn charge_for(&self, offer: &Offer) -> Amounts {
        let mut charge: Amounts = self.shapes().charge(offer.kind).into();
        self.priced.iter().for_each(|&limit| charge[limit] = millionths(offer.price));
        charge
    }

    pub(super) fn next_reach_id(&self) -> u32 {
        self.reaches_made.replace(self.reaches_made.get() + 1)
    }

    /// The offers that meet the pool's requirements, whether or not they can be had now.
    pub(super) fn permitted(&self) -> &FixedBitSet {
        self.permitted.get_or_init(|| reach::permitted(self.pool, self.market))
    }

    pub(super) fn on_offer(&self) -> &FixedBitSet {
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
                    && !shortages.cover(self.pool.node_class(), &kind.name, offering)
            });
            offers
        })
    }

    pub(super) fn shapes(&self) -> &Shapes {
        self.shapes.get_or_init(|| Shapes::new(self))
    }

    /// What a node of this capacity takes from each limit.
    fn charge(&self, capacity: &Resources) -> Amounts {
        self.limits.iter().map(|(name, _)| if name == resources::NODES { 1 } else { capacity.get(name) }).collect()
    }

    /// A claim that has yet to launch is charged the largest of its types.
    pub(super) fn charge_of(&self, claim: &Claim) -> Amounts {
        let is_limited = self.own_limits() > 0;
        let mut charge =
            self.charge(if is_limited { limits::capacity(self.inputs.cluster, claim) } else { &claim.capacity });
        let listed = claim.requirements.get(labels::INSTANCE_TYPE).and_then(|types| types.listed());
        for kind in listed.into_iter().flatten().filter_map(|name| self.market.find_type(name)) {
            amounts::raise(&mut charge, &self.charge(&self.market.types()[kind].capacity));
        }
        charge
    }

    pub(super) fn headroom(&self) -> Amounts {
        self.headroom.get_or_init(|| self.count_headroom()).clone()
    }

    /// A command's replacements take the place of its old nodes, so the two are charged the larger of their sums.
    fn count_headroom(&self) -> Amounts {
        let mut headroom: Amounts = self.limits.iter().map(|&(_, limit)| limit).collect();
        let mut commands: BTreeMap<&SmolStr, [Amounts; 2]> = BTreeMap::new();
        let claims = self.inputs.cluster.claims_in(&self.pool.name).take_while(|_| self.own_limits() > 0);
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
        let taints = self.pool.object.spec.template.spec.taints.iter();
        let mut hard = taints.filter(|taint| taint.effect != Effect::PreferNoSchedule);
        if hard.all(|taint| taint.is_tolerated_by(&daemon.class.tolerations)) {
            for term in &daemon.terms {
                let Ok(offers) = reach::narrow(self.pool, self.market, self.permitted(), term) else { continue };
                types.extend(offers.ones().map(|rank| self.market.offers()[rank].kind as usize));
            }
        }
        types
    }
}

impl Shapes {
    fn new(supply: &Supply) -> Self {
        let (types, axes, limited) = (supply.market.types(), supply.axes.count(), supply.limits.len());
        let mut shapes = Self {
            axes,
            rooms: vec![-1; types.len() * axes],
            limited,
            charges: vec![0; types.len() * limited],
            exotic: FixedBitSet::with_capacity(types.len()),
            crew_of: vec![0; types.len()],
            crews: Vec::new(),
        };
        let mut permitted = FixedBitSet::with_capacity(types.len());
        permitted.extend(supply.permitted().ones().map(|rank| supply.market.offers()[rank].kind as usize));
        let running: Vec<_> = supply.daemons.iter().map(|daemon| supply.types_running(daemon)).collect();
        let mut known: FxHashMap<Vec<usize>, usize> = FxHashMap::default();
        for kind in permitted.ones() {
            let members = (0..running.len()).filter(|&daemon| running[daemon].contains(kind)).collect();
            let crew = *known.entry(members).or_insert_with_key(|members| {
                let classes: Vec<_> = members.iter().map(|&daemon| supply.daemons[daemon].class.clone()).collect();
                let mut requests = Resources::default();
                classes.iter().for_each(|class| requests.add(&class.requests));
                shapes.crews.push((classes, requests));
                shapes.crews.len() - 1
            });
            shapes.crew_of[kind] = crew;
            shapes.describe(supply, kind, &types[kind]);
        }
        shapes
    }

    fn describe(&mut self, supply: &Supply, kind: usize, instance_type: &InstanceType) {
        let (allocatable, overhead) = (&instance_type.allocatable, &self.crews[self.crew_of[kind]].1);
        if overhead.fits_in(allocatable) {
            let left = |name: &str| allocatable.get(name) - overhead.get(name);
            let room = supply.axes.amounts(left, |driver| supply.axes.volumes_to_pack(driver));
            self.rooms[kind * self.axes..][..self.axes].copy_from_slice(&room);
        }
        self.charges[kind * self.limited..][..self.limited].copy_from_slice(&supply.charge(&instance_type.capacity));
        self.exotic.set(kind, instance_type.is_exotic());
    }

    pub fn room(&self, kind: u32) -> &[i64] {
        &self.rooms[kind as usize * self.axes..][..self.axes]
    }

    pub fn charge(&self, kind: u32) -> &[i64] {
        &self.charges[kind as usize * self.limited..][..self.limited]
    }
}
