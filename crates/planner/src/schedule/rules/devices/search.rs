//! Finds devices for a pod's claims at one place, by a bounded depth-first search.

use std::collections::BTreeMap;

use imbl::OrdMap;
use joiner_api::Requirements;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::{Inventory, MOST_DEVICES, Unit};
use crate::model::Key;
use crate::model::device::{Access, Constraint, Counters, Request, look_up, qualified};

/// Counted in steps rather than time, so that equal inputs give equal plans.
const MOST_STEPS: u32 = 2_000;

/// Who holds which device.
#[derive(Clone, Default)]
pub(crate) struct Holdings {
    /// Each claim, and what it takes of each capacity of a shared device.
    holders: OrdMap<Slot, Vec<(Key, Vec<i64>)>>,
    /// The units of the claims that this plan has allocated.
    granted: OrdMap<Key, Vec<usize>>,
    /// The units of the claims that the snapshot shows as allocated.
    inherited: OrdMap<Key, Vec<usize>>,
    /// The site of each claim that has been promised devices which are not published yet.
    promised: OrdMap<Key, usize>,
}

/// A unit, after the site whose copy of it is meant if it is only foreseen.
type Slot = (Option<usize>, usize);

/// A node, or one that is yet to be bought.
#[derive(Clone, Copy)]
pub(crate) struct Place<'p> {
    /// Tells it from the others. A node of the problem has its index.
    pub site: usize,
    pub own: Own<'p>,
    /// Whether the node is sure to meet a term.
    pub meets: &'p dyn Fn(&Requirements) -> bool,
}

/// The devices that a node itself brings.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Own<'p> {
    /// Those that the Node of this name has published.
    Published(&'p SmolStr),
    /// These units.
    Foreseen(&'p [usize]),
    /// Its type is yet to be chosen, and will be one that has room for its pods' amounts.
    Chosen,
}

/// One device to be found.
struct Pick<'p> {
    claim: &'p Key,
    name: &'p SmolStr,
    request: &'p Request,
    constraints: &'p [Constraint],
    options: Vec<usize>,
    /// It is for the same request as the pick before it, so only later units are worth trying.
    repeats: bool,
    site: usize,
}

impl Holdings {
    /// Frees the devices that the snapshot shows the claim to have.
    pub(super) fn release(&mut self, claim: &Key) {
        for unit in self.inherited.remove(claim).into_iter().flatten() {
            self.holders.entry((None, unit)).or_default().retain(|(holder, _)| holder != claim);
        }
    }

    /// With the claims' devices still in use, and the claims free to be allocated once more.
    pub(super) fn unclaimed(mut self, claims: &[Key]) -> Self {
        claims.iter().for_each(|claim| drop(self.granted.remove(claim)));
        self
    }
}

impl Place<'_> {
    /// Any of the nodes that a plan is buying.
    pub const NEW: usize = usize::MAX;

    fn reaches(self, access: &Access) -> bool {
        access
            .terms
            .iter()
            .any(|(term, name)| name.as_ref().is_none_or(|name| self.own == Own::Published(name)) && (self.meets)(term))
    }
}

impl Inventory<'_> {
    /// As the snapshot has them.
    pub fn holdings(&self) -> Holdings {
        let named = self.units[..self.published]
            .iter()
            .map(|unit| (&unit.slice.driver, &unit.slice.pool.name, &unit.device.name));
        let (units, mut holdings): (FxHashMap<_, usize>, _) = (named.zip(0..).collect(), Holdings::default());
        for (key, claim) in &self.cluster.devices.claims {
            let grants = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
            for grant in grants.filter(|grant| !grant.admin_access) {
                let Some(&unit) = units.get(&(&grant.driver, &grant.pool, &grant.device)) else { continue };
                let consumed = |name| look_up(&grant.consumed_capacity, &grant.driver, qualified(&grant.driver, name));
                let capacities = self.units[unit].device.capacity.iter();
                let taken = capacities.map(|(name, whole)| consumed(name).unwrap_or(&whole.value).0).collect();
                holdings.holders.entry((None, unit)).or_default().push((key.clone(), taken));
                holdings.inherited.entry(key.clone()).or_default().push(unit);
            }
        }
        holdings
    }

    /// The holdings once a pod with these claims runs at the place, if it can.
    pub fn allocate(&self, before: &Holdings, claims: &[Key], place: Place) -> Option<Holdings> {
        let (mut holdings, mut picks) = (before.clone(), Vec::new());
        for key in claims {
            let claim = &self.claims[key];
            if let Some(units) = holdings.granted.get(key) {
                holdings.promised.get(key).is_none_or(|&site| site == place.site).then_some(())?;
                units.iter().all(|&unit| place.reaches(&self.units[unit].access)).then_some(())?;
            } else if let Some(kinds) = &claim.kinds {
                picks.extend(self.picks(key, kinds, place)?);
                if !matches!(place.own, Own::Published(_)) && self.needs_own_devices(key) {
                    holdings.promised.insert(key.clone(), place.site);
                    holdings.granted.insert(key.clone(), Vec::new());
                }
                holdings.release(key);
            } else {
                claim.held_to().is_none_or(|access| place.reaches(access)).then_some(())?;
            }
        }
        for pick in &mut picks {
            let options = std::mem::take(&mut pick.options).into_iter();
            pick.options = options.filter(|&unit| self.share(&holdings, pick, unit).is_some()).collect();
        }
        let is_short = |same: &[Pick]| same[0].options.len() < same.len();
        if picks.chunk_by(|_, next| next.repeats).any(is_short) {
            return None;
        }
        self.search(&holdings, &picks, &mut Vec::new(), &mut { MOST_STEPS })
    }

    fn picks<'p>(&'p self, claim: &'p Key, kinds: &[usize], place: Place) -> Option<Vec<Pick<'p>>> {
        let (wanted, mut picks) = (&self.claims[claim].object.spec.devices, Vec::new());
        let local = match place.own {
            Own::Published(node) => self.local.get(node).map_or(&[][..], Vec::as_slice),
            Own::Foreseen(units) => units,
            Own::Chosen => &[],
        };
        let within_reach = local.iter().chain(&self.remote).filter(|&&unit| place.reaches(&self.units[unit].access));
        for (named, &kind) in wanted.requests.iter().zip(kinds) {
            if place.own == Own::Chosen && self.kinds[kind].own_driver.is_some() {
                continue;
            }
            let mut options = Vec::new();
            for &unit in within_reach.clone() {
                // kube-scheduler gives up on a node when a selector fails on one of its devices.
                options.extend(self.selects(kind, unit)?.then_some(unit));
            }
            let (name, request, constraints) = (&named.name, self.kinds[kind].request, &wanted.constraints[..]);
            let pick =
                |options, repeats| Pick { claim, name, request, constraints, options, repeats, site: place.site };
            if options.is_empty() {
                return None;
            } else if request.allocation_mode == "All" {
                picks.extend(options.into_iter().map(|unit| pick(vec![unit], false)));
            } else {
                picks.extend((0..request.count.unwrap_or(1)).map(|index| pick(options.clone(), index > 0)));
            }
        }
        (picks.len() <= MOST_DEVICES).then_some(picks)
    }

    fn search(
        &self,
        holdings: &Holdings,
        picks: &[Pick],
        chosen: &mut Vec<usize>,
        steps: &mut u32,
    ) -> Option<Holdings> {
        let Some(pick) = picks.get(chosen.len()) else { return Some(holdings.clone()) };
        let after = chosen.last().copied().filter(|_| pick.repeats);
        for &unit in pick.options.iter().filter(|&&unit| after.is_none_or(|after| unit > after)) {
            *steps = steps.checked_sub(1)?;
            let agrees = picks
                .iter()
                .zip(chosen.iter().chain([&unit]))
                .all(|(other, &theirs)| other.claim != pick.claim || self.agree(pick, unit, other, theirs));
            let Some(taken) = self.share(holdings, pick, unit).filter(|_| agrees) else { continue };
            let mut next = holdings.clone();
            next.holders.entry(self.slot(pick, unit)).or_default().push((pick.claim.clone(), taken));
            next.granted.entry(pick.claim.clone()).or_default().push(unit);
            chosen.push(unit);
            if let Some(found) = self.search(&next, picks, chosen, steps) {
                return Some(found);
            }
            chosen.pop();
        }
        None
    }

    /// Whether two devices of one claim have, and have alike, each attribute that must match.
    fn agree(&self, pick: &Pick, unit: usize, other: &Pick, theirs: usize) -> bool {
        let binds = |rule: &&Constraint| {
            rule.requests.is_empty() || (rule.requests.contains(pick.name) && rule.requests.contains(other.name))
        };
        pick.constraints.iter().filter(binds).filter_map(|rule| rule.match_attribute.as_ref()).all(|name| {
            let [own, other] = [unit, theirs].map(|unit| {
                let Unit { slice, device, .. } = &self.units[unit];
                look_up(&device.attributes, &slice.driver, qualified(&slice.driver, name))
            });
            own.is_some() && own == other
        })
    }

    fn slot(&self, pick: &Pick, unit: usize) -> Slot {
        ((unit >= self.published).then_some(pick.site), unit)
    }

    /// What the pick would take of each of the unit's capacities, if that much is free.
    fn share(&self, holdings: &Holdings, pick: &Pick, unit: usize) -> Option<Vec<i64>> {
        let Unit { slice, device, .. } = &self.units[unit];
        let holders = holdings.holders.get(&self.slot(pick, unit)).map_or(&[][..], Vec::as_slice);
        if holders.is_empty() && !self.has_counters_for(holdings, unit) {
            return None;
        }
        if !device.allow_multiple_allocations {
            return holders.is_empty().then(Vec::new);
        }
        let take = |(index, (name, capacity)): (usize, (&SmolStr, &crate::model::device::Capacity))| {
            let wanted = look_up(&pick.request.capacity.requests, &slice.driver, qualified(&slice.driver, name));
            let taken = capacity.taken_by(wanted.copied())?;
            let total =
                holders.iter().filter_map(|(_, held)| held.get(index)).fold(taken, |sum, &n| sum.saturating_add(n));
            (total <= capacity.value.0).then_some(taken)
        };
        device.capacity.iter().enumerate().map(take).collect()
    }

    /// Partitions of one device draw on the same counters, so some cannot be in use together.
    fn has_counters_for(&self, holdings: &Holdings, unit: usize) -> bool {
        fn amounts(sets: &[Counters]) -> impl Iterator<Item = ((&SmolStr, &SmolStr), i64)> {
            sets.iter().flat_map(|set| set.counters.iter().map(|(name, own)| ((&set.name, name), own.value.0)))
        }
        let (own, pool) = (&self.units[unit].device.consumes_counters, &self.pools[self.units[unit].pool]);
        if own.is_empty() {
            return true;
        }
        let mut left: BTreeMap<_, _> = pool.slices.iter().flat_map(|slice| amounts(&slice.shared_counters)).collect();
        let in_use = holdings
            .holders
            .range((None, pool.units.start)..(None, pool.units.end))
            .filter(|(_, holders)| !holders.is_empty());
        for (counter, taken) in in_use.flat_map(|(&(_, other), _)| amounts(&self.units[other].device.consumes_counters))
        {
            left.entry(counter).and_modify(|left| *left = left.saturating_sub(taken));
        }
        amounts(own).all(|(counter, taken)| left.get(&counter).is_some_and(|&left| taken <= left))
    }
}
