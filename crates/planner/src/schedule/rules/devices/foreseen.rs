//! Turns the devices that a type is expected to publish into amounts, so that pods are packed for them as for CPUs.
//!
//! A pod takes one of the copies of its claims that a node could hold, some of each driver's devices, and the capacity
//! of shared ones. For pods that ask alike, or for whole devices, that is exact. Other mixes may not fit after all. The
//! search finds that out when a move is rehearsed, and for waiting pods as soon as their node's type is known.

use std::cell::OnceCell;
use std::ops::Range;

use itertools::Itertools;
use joiner_api::Resources;
use smol_str::{SmolStr, format_smolstr};

use super::{Holdings, Inventory, Own, Place, Pool, Unit};
use crate::Catalog;
use crate::model::Key;
use crate::model::device::{Access, Capacity, SliceSpec, look_up, qualified};
use crate::schedule::rules::UNLIMITED;

/// A device that is shared without limit is taken to hold this many claims. Few nodes hold as many pods.
const MOST_COPIES: usize = 256;
/// No resource has these in its name.
const CLAIMS: &str = "@claims ";
const DEVICES: &str = "@devices ";
const CAPACITY: &str = "@capacity ";
/// A request for all of a driver's devices takes all of this, and any other a trifle, so the two share no node.
const ALL: &str = "@all ";
const WHOLE: i64 = 1 << 20;

/// The devices of one or more types.
pub(super) struct Layout<'a> {
    slices: &'a [SliceSpec],
    units: Range<usize>,
    room: OnceCell<Resources>,
}

/// What a pod's claims take of a new node, however many pods have such claims.
pub(super) struct Demand {
    /// Those of the first such pod.
    claims: Vec<Key>,
    need: Resources,
}

pub(crate) fn is_device_amount(name: &str) -> bool {
    name.starts_with('@')
}

/// The driver whose devices this amount counts.
pub(crate) fn counted_driver(name: &str) -> Option<&str> {
    name.strip_prefix(DEVICES)
}

fn devices_of(driver: &str) -> SmolStr {
    format_smolstr!("{DEVICES}{driver}")
}

/// The capacities of a shared device, each with its amount's name. Types differ in what a claim takes unless it says,
/// so each such default has an amount of its own.
fn capacities<'u>(unit: &Unit<'u>) -> impl Iterator<Item = (SmolStr, (&'u str, &'u str), &'u Capacity)> + use<'u> {
    let Unit { slice, device, .. } = *unit;
    device.capacity.iter().filter(|_| device.allow_multiple_allocations).map(|(name, capacity)| {
        let ((domain, name), default) = (qualified(&slice.driver, name), capacity.taken_by(None).unwrap_or(0));
        (format_smolstr!("{CAPACITY}{domain}/{name} {default}"), (domain, name), capacity)
    })
}

impl<'a> Inventory<'a> {
    pub(super) fn foresee(&mut self, catalog: &'a Catalog) {
        let markets = self.cluster.pools.keys().filter_map(|pool| catalog.market(pool));
        for slices in markets.flat_map(|market| market.layouts()) {
            if !self.layout_at.contains_key(&slices.as_ptr()) {
                let known = self.layouts.iter().position(|layout| layout.slices == slices);
                let index = known.unwrap_or_else(|| self.add_layout(slices));
                self.layout_at.insert(slices.as_ptr(), index);
            }
        }
    }

    fn add_layout(&mut self, slices: &'a [SliceSpec]) -> usize {
        let (first, pool) = (self.units.len(), self.pools.len());
        for slice in slices {
            let unit = |device| Unit { slice, device, access: Access::everywhere(), pool };
            self.units.extend(slice.devices.iter().map(unit));
        }
        self.pools.push(Pool { slices: slices.iter().collect(), units: first..self.units.len() });
        self.layouts.push(Layout { slices, units: first..self.units.len(), room: OnceCell::new() });
        self.layouts.len() - 1
    }

    fn layout(&self, slices: &[SliceSpec]) -> Option<&Layout<'a>> {
        Some(&self.layouts[*self.layout_at.get(&slices.as_ptr())?])
    }

    /// Those of a type's units that these drivers publish.
    pub fn units_among(&self, slices: &[SliceSpec], runs: impl Fn(&str) -> bool) -> Vec<usize> {
        let units = self.layout(slices).into_iter().flat_map(|layout| layout.units.clone());
        units.filter(|&unit| runs(&self.units[unit].slice.driver)).collect()
    }

    /// The driver whose devices a new node would bring for a request, unless the network has some.
    pub(super) fn own_driver(&self, kind: usize) -> Option<&'a SmolStr> {
        let is_selected = |unit: &usize| self.selects(kind, *unit) == Some(true);
        let unit = (self.published..self.units.len()).find(is_selected)?;
        (!self.remote.iter().any(is_selected)).then(|| &self.units[unit].slice.driver)
    }

    pub(super) fn needs_own_devices(&self, claim: &Key) -> bool {
        self.claims[claim].kinds.iter().flatten().any(|&kind| self.kinds[kind].own_driver.is_some())
    }

    /// What these claims take of a new node.
    pub(super) fn need_of(&mut self, claims: Vec<Key>) -> Resources {
        if claims.is_empty() {
            return Resources::default();
        }
        let spec = |key: &Key| &self.claims[key].object.spec;
        let is_alike = |demand: &&Demand| demand.claims.iter().map(spec).eq(claims.iter().map(spec));
        if let Some(known) = self.demands.iter().find(is_alike) {
            return known.need.clone();
        }
        let mut need = Resources::from_iter([(format_smolstr!("{CLAIMS}{}", self.demands.len()), 1)]);
        for kind in claims.iter().flat_map(|key| self.claims[key].kinds.iter().flatten()).map(|&it| &self.kinds[it]) {
            let (Some(driver), count) = (kind.own_driver, kind.request.count.unwrap_or(1) as i64) else { continue };
            let units = self.units[self.published..].iter().filter(|unit| unit.slice.driver == *driver);
            let shares = units.flat_map(capacities).unique_by(|it| it.0.clone()).map(|(amount, name, capacity)| {
                let taken = capacity.taken_by(look_up(&kind.request.capacity.requests, driver, name).copied());
                (amount, (taken.unwrap_or(0) / 1000).saturating_mul(count))
            });
            let all = (format_smolstr!("{ALL}{driver}"), if kind.request.allocation_mode == "All" { WHOLE } else { 1 });
            need.add(&shares.chain([(devices_of(driver), count), all]).collect());
        }
        self.demands.push(Demand { claims, need: need.clone() });
        need
    }

    /// How much of an amount a new node with these devices has. Every pod must have been enrolled.
    pub fn room(&self, slices: &[SliceSpec], name: &str) -> i64 {
        match self.layout(slices).map(|layout| layout.room.get_or_init(|| self.measure(layout)).get(name)) {
            Some(_) if name.starts_with(ALL) => WHOLE,
            // That of other types' devices.
            Some(0) if name.starts_with(CAPACITY) => UNLIMITED,
            room => room.unwrap_or(0),
        }
    }

    fn measure(&self, layout: &Layout) -> Resources {
        let mut room = Resources::default();
        for unit in &self.units[layout.units.clone()] {
            let capacities = capacities(unit).map(|(amount, _, own)| (amount, own.value.0 / 1000));
            room.add(&capacities.chain([(devices_of(&unit.slice.driver), 1)]).collect());
        }
        let units: Vec<_> = layout.units.clone().collect();
        let place = Place { site: Place::NEW, own: Own::Foreseen(&units), meets: &|_| true };
        for Demand { claims, need } in &self.demands {
            let again = |held: &Holdings| Some(self.allocate(held, claims, place)?.unclaimed(claims));
            let copies = std::iter::successors(again(&Holdings::default()), again).take(MOST_COPIES).count();
            // A shared device counts once for each claim that it can hold.
            let counts = need.iter().filter(|(name, _)| !name.starts_with(CAPACITY));
            room.raise_to(&counts.map(|(name, each)| (name.clone(), each * copies as i64)).collect());
        }
        room
    }
}
