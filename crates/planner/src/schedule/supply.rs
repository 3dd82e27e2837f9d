//! A usable pool, compiled: its offers, what each type has room for once the daemons run, and what its limits leave.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::{Effect, Requirements, Resources, Taint, labels, resources};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::Inputs;
use super::amounts::{self, Amounts, Axes};
use super::caps::{Caps, millionths};
use super::lessons::Lessons;
use super::pack::Menu;
use super::reach::{self, Reach};
use crate::catalog::{Market, Offer, retain};
use crate::model::{Claim, ClassId, DaemonSet, Pause, PodClass, Pool, Setbacks};
use crate::{Snapshot, limits};

/// A DaemonSet's next pod.
pub struct Daemon {
    pub class: Arc<PodClass>,
    pub(super) terms: Vec<Requirements>,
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
    setbacks: &'a Setbacks,
    pauses: RefCell<FxHashMap<ClassId, Option<Pause>>>,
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
    pub fn of(cluster: &Snapshot, set: &DaemonSet) -> Self {
        let class = cluster.newest_daemon(set).unwrap_or(&set.template).clone();
        Self { class, terms: set.template.node_terms.clone() }
    }

    pub fn all(cluster: &Snapshot) -> Rc<[Self]> {
        let all = cluster.daemon_sets.values().map(|set| Self::of(cluster, set));
        all.filter(|daemon| cluster.devices.enabled || !daemon.class.uses_device_claims).collect()
    }

    /// Whether it lands on a node with these labels and taints.
    pub fn belongs<'l>(&self, label: impl Fn(&str) -> Option<&'l SmolStr>, taints: &[Taint]) -> bool {
        let meets = |term: &Requirements| term.first_unmet(|key| label(key).map(SmolStr::as_str)).is_none();
        self.tolerates(taints) && self.terms.iter().any(meets)
    }

    fn tolerates(&self, taints: &[Taint]) -> bool {
        let mut hard = taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule && !taint.is_cordon());
        hard.all(|taint| taint.is_tolerated_by(&self.class.tolerations))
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
        pools.sort_by_key(|(pool, _)| inputs.catalog.is_failing(inputs.cluster, &pool.name, inputs.now));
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
            setbacks: inputs.cluster.setbacks(&pool.name),
            pauses: RefCell::default(),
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

    pub(super) fn pause(&self, kin: ClassId) -> Option<Pause> {
        let Inputs { cluster, now, .. } = self.inputs;
        self.setbacks.braking(kin, now)?;
        let pause = || self.setbacks.pause(cluster, &self.pool.name, kin, now);
        self.pauses.borrow_mut().entry(kin).or_insert_with(pause).clone()
    }

    pub(super) fn spares(&self, kin: ClassId, reach: &Reach) -> bool {
        let is_spared = |zone: &SmolStr| self.setbacks.spares(kin, zone, self.inputs.now);
        reach.split(self, &labels::ZONE.into()).iter().all(|(zone, _)| zone.as_ref().is_some_and(is_spared))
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
                    && !shortages.cover_in(&self.pool.name, self.pool.node_class(), &kind.name, offering)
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
        if daemon.tolerates(&self.pool.object.spec.template.spec.taints) {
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
        let lessons = Lessons::new(supply);
        let foreseen = supply.daemons.iter().map(|daemon| supply.types_running(daemon)).collect();
        let running = lessons.daemons(supply, &supply.daemons, foreseen);
        // Slack is a guess, so the largest type keeps none: no pod is then left without a type on its account.
        let slack = supply.setbacks.slack(supply.inputs.now);
        let size = |&kind: &usize| [resources::CPU, resources::MEMORY].map(|name| types[kind].allocatable.get(name));
        let largest = permitted.ones().filter(|_| !slack.is_empty()).max_by_key(size);
        let mut known: FxHashMap<Vec<usize>, usize> = FxHashMap::default();
        for kind in permitted.ones() {
            let members = (0..running.len()).filter(|&daemon| running[daemon].1.contains(kind)).collect();
            let crew = *known.entry(members).or_insert_with_key(|members| {
                let classes: Vec<_> = members.iter().map(|&daemon| running[daemon].0.clone()).collect();
                let mut requests = Resources::default();
                classes.iter().for_each(|class| requests.add(&class.requests));
                shapes.crews.push((classes, requests));
                shapes.crews.len() - 1
            });
            shapes.crew_of[kind] = crew;
            shapes.describe(supply, &lessons, kind, Some(&slack).filter(|_| Some(kind) != largest));
        }
        shapes
    }

    fn describe(&mut self, supply: &Supply, lessons: &Lessons, kind: usize, slack: Option<&Resources>) {
        let instance_type = &supply.market.types()[kind];
        let (allocatable, overhead) = (&instance_type.allocatable, &self.crews[self.crew_of[kind]].1);
        if overhead.fits_in(allocatable) {
            // An ordinary pod may have taken that room by chance, so no type gives up more than a quarter.
            let spare = |name: &str| slack.map_or(0, |slack| slack.get(name).min(allocatable.get(name) / 4));
            let kept = |name: &str| overhead.get(name).saturating_add(spare(name));
            let left = |name: &str| lessons.allocatable(allocatable, name).saturating_sub(kept(name));
            let seen = |driver: &str| lessons.attach_limit(supply.inputs.cluster, kind, driver);
            let room = supply.axes.amounts(left, |driver| supply.axes.volumes_to_pack(driver, seen(driver)));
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
