//! Plays kube-scheduler on a set of moves.
//!
//! A pod that is evicted is made again and bound within milliseconds, so no hint can reach it. The scheduler does not
//! pack: it prefers the node with the fewest pods of the same workload, and then the emptiest. A drain evicts the
//! largest pods first, and this tells which pods would then find no room.
//!
//! A node can be bought for most stranded pods, but not for one whose company has landed where it cannot follow. So
//! where that could happen, the pods are also played in other orders: their controllers race.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;
use joiner_api::{Labels, labels, resources};
use rustc_hash::FxHashMap;

use super::amounts::{self, Amounts, fits};
use super::bin::Bin;
use super::groups::groups;
use super::job::{Job, Level};
use super::reach::Reach;
use super::solve::Solver;
use super::state::State;
use super::tally::Tally;
use super::world::World;
use crate::model::ClassId;

/// Of the scheduler's default profile.
const SPREAD_WEIGHT: f64 = 2.0;
const DEFAULT_SKEWS: f64 = 6.0;

/// With this many nodes that have room for any of the pods, and one for each, the order cannot matter.
const PLENTY: usize = 30;

/// At how many points along the pods another order starts, in each direction.
const STARTS: usize = 4;

pub(crate) struct Stranded {
    pub entry: usize,
    /// No node that could be bought afterwards would take it.
    pub for_good: bool,
}

/// CPU and memory, the resources that the scheduler scores by.
type Pair = [f64; 2];

/// A node that the pods may land on.
struct Host<'r> {
    size: Pair,
    free: Pair,
    place: Place<'r>,
    /// Of each class, how many pods it has.
    kin: FxHashMap<ClassId, usize>,
}

enum Place<'r> {
    Slot(usize),
    New { bin: &'r Bin, labels: &'r Labels, room: Amounts, tally: Tally },
}

/// `state` has lost the nodes that the entries leave, and `new` are the nodes bought for them, each with the labels
/// that it is sure to have.
pub(crate) fn rehearse(
    world: &World,
    state: &State,
    mut entries: Vec<usize>,
    new: &[(&Bin, Labels)],
) -> Option<Stranded> {
    entries.sort_by_key(|&entry| Reverse((&world.job_of(entry).need[..2], world.entries[entry].job)));
    let is_mixed = |group: &Vec<usize>| !group.iter().map(|&entry| world.entries[entry].job).all_equal();
    let is_tied =
        |&entry: &usize| world.job_of(entry).bare_levels().first().is_some_and(|l| !l.rules.beside.is_empty());
    let may_part = entries.iter().any(is_tied) || groups(world, &entries).iter().any(is_mixed);
    let slots = slots_in_play(world, state, &entries, may_part)?;
    if may_part && let Some(entry) = parted(world, state, &slots, &entries, new) {
        return Some(Stranded { entry, for_good: true });
    }
    play(world, &mut state.clone(), &slots, entries, new).first().map(|&entry| Stranded { entry, for_good: false })
}

/// A pod with required affinity that some order leaves without a place, even on a further node.
fn parted(world: &World, state: &State, slots: &[usize], entries: &[usize], new: &[(&Bin, Labels)]) -> Option<usize> {
    // A pod can be followed into any zone, so a node whose zone is open is taken to be where it is cheapest.
    let mut new = new.to_vec();
    for (bin, own) in &mut new {
        let market = world.supplies[bin.supply].market;
        own.entry(labels::ZONE.into())
            .or_insert_with(|| market.offering(&market.offers()[bin.quote.rank]).zone.clone());
    }
    // A follower waits for its company, and meanwhile the others take room.
    let is_follower = |entry: &usize| world.job_of(*entry).sought.is_some();
    let (followers, others): (Vec<_>, Vec<_>) = entries.iter().copied().partition(is_follower);
    let reordered = |(start, backwards): (usize, bool)| {
        let turned = |mut part: Vec<usize>| {
            let by = part.len() * start / STARTS;
            part.rotate_left(by);
            if backwards {
                part.reverse();
            }
            part
        };
        [turned(others.clone()), turned(followers.clone())].concat()
    };
    let orders = itertools::iproduct!(0..STARTS, [false, true]).map(reordered);
    std::iter::once(entries.to_vec()).chain(orders).unique().find_map(|order| {
        let mut state = state.clone();
        let stranded = play(world, &mut state, slots, order, &new);
        Solver::new(world, state).solve(stranded).into_iter().filter(is_follower).min()
    })
}

/// The nodes that may take one of the pods, unless there are so many that none can be stranded.
fn slots_in_play(world: &World, state: &State, entries: &[usize], may_part: bool) -> Option<Vec<usize>> {
    let needs = |axis: usize| entries.iter().map(move |&entry| world.job_of(entry).need[axis]);
    let least = [0, 1].map(|axis| needs(axis).min().unwrap_or(0));
    let most = [0, 1].map(|axis| needs(axis).max().unwrap_or(0));
    let demands = entries.iter().flat_map(|&entry| world.job_of(entry).bare_levels()).map(|level| &level.demand);
    let demands = demands.unique_by(|demand| Rc::as_ptr(demand));
    let suited = demands.map(|demand| demand.slots(world).iter().copied()).kmerge().dedup();
    let holds = |slot: usize, need: &[i64]| state.open.contains(slot) && fits(need, &state.room(world, slot).free);
    let slots: Vec<_> = suited.filter(|&slot| holds(slot, &least)).collect();
    let is_plenty = slots.iter().filter(|&&slot| holds(slot, &most)).nth(entries.len().max(PLENTY)).is_some();
    (may_part || !is_plenty).then_some(slots)
}

/// Answers with the entries that find no room.
fn play(
    world: &World,
    state: &mut State,
    slots: &[usize],
    mut entries: Vec<usize>,
    new: &[(&Bin, Labels)],
) -> Vec<usize> {
    let existing = slots.iter().map(|&slot| Host::of_slot(world, state, slot));
    let mut hosts: Vec<_> = existing.chain(new.iter().map(|(bin, labels)| Host::of_bin(world, bin, labels))).collect();
    // The scheduler tries a pod again when another has been bound, which may have evened out its spread.
    loop {
        let waiting = entries.len();
        entries.retain(|&entry| !bind(world, state, &mut hosts, entry));
        if entries.len() == waiting || entries.is_empty() {
            return entries;
        }
    }
}

fn bind(world: &World, state: &mut State, hosts: &mut [Host], entry: usize) -> bool {
    let job = world.job_of(entry);
    let need = [0, 1].map(|axis| job.need[axis] as f64);
    let mut ranked = Vec::with_capacity(hosts.len());
    let roomy = hosts.iter().enumerate().filter(|(_, host)| need[0] <= host.free[0] && need[1] <= host.free[1]);
    ranked.extend(roomy.map(|(index, host)| (index, host.kin(world, job) as f64, host.appeal(need))));
    // Only a pod with no spread of its own gets the scheduler's default one.
    if job.class.spreads.is_empty() {
        let weight = (ranked.len() as f64 + 2.0).ln();
        let (most, all) = ranked.iter().fold((0.0f64, 0.0), |(most, all), &(_, kin, _)| (most.max(kin), all + kin));
        let scale = most * weight + DEFAULT_SKEWS + all / 2.0;
        ranked.iter_mut().for_each(|(_, kin, score)| *score -= SPREAD_WEIGHT * *kin * weight / scale);
    }
    ranked.sort_by(|a, b| b.2.total_cmp(&a.2));
    let Some(&(index, kin, _)) = ranked.iter().find(|&&(index, ..)| hosts[index].take(world, state, entry)) else {
        return false;
    };
    hosts[index].kin.insert(job.class.id, kin as usize + 1);
    hosts[index].free = [0, 1].map(|axis| hosts[index].free[axis] - need[axis]);
    true
}

impl<'r> Host<'r> {
    fn of_slot(world: &World, state: &State, slot: usize) -> Self {
        let free = [0, 1].map(|axis| state.room(world, slot).free[axis] as f64);
        let node = world.slots[slot].node;
        let size =
            [resources::CPU, resources::MEMORY].map(|name| node.map_or(0, |node| node.allocatable.get(name)) as f64);
        Self { size, free, place: Place::Slot(slot), kin: FxHashMap::default() }
    }

    fn of_bin(world: &World, bin: &'r Bin, labels: &'r Labels) -> Self {
        let supply = &world.supplies[bin.supply];
        let offer = &supply.market.offers()[bin.quote.rank];
        let (room, kind) = (supply.shapes().room(offer.kind), supply.market.instance_type(offer));
        let size = [resources::CPU, resources::MEMORY].map(|name| kind.allocatable.get(name) as f64);
        let place = Place::New { bin, labels, room: room.into(), tally: Tally::default() };
        Self { size, free: [0, 1].map(|axis| room[axis] as f64), place, kin: FxHashMap::default() }
    }

    fn kin(&self, world: &World, job: &Job) -> usize {
        let before = || match self.place {
            Place::Slot(slot) => {
                let classes = &world.slots[slot].tenants.active;
                classes[classes.partition_point(|&id| id < job.class.id)..].partition_point(|&id| id == job.class.id)
            }
            Place::New { .. } => 0,
        };
        self.kin.get(&job.class.id).copied().unwrap_or_else(before)
    }

    /// Highest for a node that the pod leaves empty and evenly used.
    fn appeal(&self, need: Pair) -> f64 {
        let [cpu, memory] =
            [0, 1].map(|axis| (self.free[axis] - need[axis]) / self.size[axis].max(self.free[axis]).max(1.0));
        (cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0
    }

    fn take(&mut self, world: &World, state: &mut State, entry: usize) -> bool {
        let job = world.job_of(entry);
        let (bin, labels, room, tally) = match &mut self.place {
            Place::Slot(slot) => return state.try_put(world, entry, *slot),
            Place::New { bin, labels, room, tally } => (bin, labels, room, tally),
        };
        let supply = &world.supplies[bin.supply];
        let reaches = |reach: Rc<Reach>| reach.offers.contains(bin.quote.rank) && reach.choices.matches(labels);
        let suits = |level: &&Level| level.demand.reach(supply).is_ok_and(reaches);
        let is_expected = || bin.entries.iter().any(|&own| world.entries[own].job == world.entries[entry].job);
        let level = job.bare_levels().iter().find(suits).or_else(|| job.levels.last().filter(|_| is_expected()));
        let Some(level) = level else { return false };
        let taken = fits(&job.need, room)
            && tally.room_for(&level.rules.host) > 0
            && state.has_company(tally, &level.rules)
            && state.try_put_on_new(world, entry, labels);
        if taken {
            amounts::add(room, &job.need, -1);
            tally.add(&level.rules.host, 1);
        }
        taken
    }
}
