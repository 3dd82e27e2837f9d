//! Takes pods in order, and gives each a node that exists, or a pool and domains for the packer.
//!
//! A pinned pod is counted before it is packed, and later pods rely on that count. So if limits leave a pinned pod
//! unpacked, the round is undone and repeated with fewer.

mod committed;
mod explain;
mod finish;
mod retry;
mod scan;
mod singly;
mod together;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{CapacityType, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use self::scan::Scan;
use super::bin::Bin;
use super::groups::groups;
use super::job::{Job, Level};
use super::pack::{self, Item};
use super::pin::{self, Pinner, Pins};
use super::reach::Reach;
use super::refusal::PoolRefusal;
use super::state::State;
use super::supply::Supply;
use super::world::World;
use crate::model::PodClass;

/// Bounds chains of affinity and repeated brushes with limits. What is left waits for the next plan.
const ROUNDS: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spot {
    Slot(usize),
    /// In one of the solver's bins.
    New,
}

/// How the pods are dealt over new nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Layout {
    #[default]
    Packed,
    /// All on one.
    Whole,
    /// One for each pod that others must join.
    Apart,
}

#[derive(Clone)]
pub(crate) struct Solver<'w> {
    world: &'w World<'w>,
    pub state: State,
    /// In an order in which they could be bound.
    pub placed: Vec<(usize, Spot)>,
    pub bins: Vec<Bin>,
    /// Buys nothing else, when set.
    pub only: Option<CapacityType>,
    /// Packs for pods that the scheduler places as it likes.
    pub unhinted: bool,
    /// Counts on no node that exists, which leaves their room as slack.
    pub buys_for_all: bool,
    pub layout: Layout,
    /// Each new node is larger by this many times its pods, where the pool has such a node.
    pub spare: i64,
    /// The jobs whose preferences are given up from the start.
    plain: FxHashSet<usize>,
}

/// A pod that is bound for a new node.
struct Ticket<'w> {
    entry: usize,
    level: &'w Level,
    first_supply: usize,
    reach: Rc<Reach>,
    pins: Pins,
}

#[derive(Default)]
struct Round<'w> {
    tickets: BTreeMap<usize, Vec<Ticket<'w>>>,
    left: Vec<usize>,
    /// By pool.
    pinned: BTreeMap<usize, usize>,
    prices: FxHashMap<(usize, u32, &'w [i64]), Option<f64>>,
}

enum Verdict {
    Placed,
    /// The pool's quota of pinned pods is spent.
    Later,
    Refused,
}

impl<'w> Solver<'w> {
    pub fn new(world: &'w World<'w>, state: State) -> Self {
        Self {
            world,
            state,
            placed: Vec::new(),
            bins: Vec::new(),
            only: None,
            unhinted: false,
            buys_for_all: false,
            layout: Layout::Packed,
            spare: 0,
            plain: FxHashSet::default(),
        }
    }

    /// Answers with the entries that have no place.
    pub fn solve(&mut self, waiting: Vec<usize>) -> Vec<usize> {
        let left = match self.layout {
            Layout::Packed => self.rounds_with_retries(waiting),
            Layout::Whole => self.place_on_one_node(waiting),
            Layout::Apart => {
                let rest = self.place_groups(&groups(self.world, &waiting), waiting);
                self.rounds(rest)
            }
        };
        if self.spare > 0 {
            self.enlarge_bins();
        }
        if !self.world.cover.is_empty() {
            self.state.usage = self.usage();
        }
        left
    }

    fn levels(&self, entry: usize) -> &'w [Level] {
        let job = self.world.job_of(entry);
        if self.plain.contains(&self.world.entries[entry].job) { job.bare_levels() } else { &job.levels }
    }

    fn rounds(&mut self, mut waiting: Vec<usize>) -> Vec<usize> {
        for round in 0..ROUNDS {
            let before = self.placed.len();
            // Affinity by hostname can be met only once the other pods have their nodes.
            let is_early = |&entry: &usize| round == 0 && wants_company(self.levels(entry));
            let (early, due): (Vec<_>, Vec<_>) = waiting.into_iter().partition(is_early);
            waiting = self.round(self.sorted(due));
            waiting.extend(early);
            waiting = self.join_bins(self.sorted(waiting));
            if waiting.is_empty() || (round > 0 && self.placed.len() == before) {
                break;
            }
        }
        waiting
    }

    /// Places what fits without buying anything.
    pub fn use_spare_room(&mut self, waiting: Vec<usize>) {
        let world = self.world;
        for (job, entries) in &self.sorted(waiting).into_iter().chunk_by(|&entry| world.entries[entry].job) {
            let levels = world.jobs[job].bare_levels();
            let mut scans = vec![Scan::default(); levels.len()];
            for entry in entries {
                if !levels.iter().zip(&mut scans).any(|(level, scan)| self.try_slots(entry, level, scan)) {
                    break;
                }
            }
        }
    }

    /// Large pods first, as small ones fill the gaps. The rest of the key only makes the order repeatable.
    fn sorted(&self, mut entries: Vec<usize>) -> Vec<usize> {
        entries.sort_by_cached_key(|&index| {
            let (entry, job) = (&self.world.entries[index], self.world.job_of(index));
            (job.follows(), Reverse((job.need[0], job.need[1])), entry.job, entry.pod.created, index)
        });
        entries
    }

    fn round(&mut self, entries: Vec<usize>) -> Vec<usize> {
        let mut quotas: BTreeMap<usize, usize> = BTreeMap::new();
        let (state, placed, bins) = (self.state.clone(), self.placed.len(), self.bins.len());
        loop {
            let mut round = self.assign(&entries, &quotas);
            let unpacked = self.pack(std::mem::take(&mut round.tickets));
            let lost = unpacked.iter().filter(|ticket| !ticket.pins.is_empty()).counts_by(|ticket| ticket.first_supply);
            if lost.is_empty() {
                let unpacked: FxHashSet<_> = unpacked.iter().map(|ticket| ticket.entry).collect();
                self.placed.retain(|(entry, _)| !unpacked.contains(entry));
                round.left.extend(unpacked);
                return round.left;
            }
            for (supply, lost) in lost {
                let pinned = round.pinned[&supply];
                quotas.insert(supply, (pinned - lost).max(pinned / 2).min(pinned * 9 / 10));
            }
            self.state = state.clone();
            self.placed.truncate(placed);
            self.bins.truncate(bins);
        }
    }

    fn assign(&mut self, entries: &[usize], quotas: &BTreeMap<usize, usize>) -> Round<'w> {
        let (world, mut round) = (self.world, Round::default());
        for entries in entries.chunk_by(|&a, &b| world.entries[a].job == world.entries[b].job) {
            let levels = self.levels(entries[0]);
            let mut scans = vec![Scan::default(); levels.len()];
            let mut place = |entry: usize| {
                let verdicts = levels.iter().zip(&mut scans).map(|(level, scan)| {
                    if !self.buys_for_all && self.try_slots(entry, level, scan) {
                        return Verdict::Placed;
                    }
                    self.try_pools(entry, level, quotas, &mut round)
                });
                matches!({ verdicts }.find(|verdict| !matches!(verdict, Verdict::Refused)), Some(Verdict::Placed))
            };
            // Nothing changes between a pod and the next of its job, so they all fail alike.
            let placed = entries.iter().take_while(|&&entry| place(entry)).count();
            round.left.extend(&entries[placed..]);
        }
        round
    }

    fn try_slots(&mut self, entry: usize, level: &Level, scan: &mut Scan<'w>) -> bool {
        let Some(slot) = scan.first(self.world, &self.state, self.world.job_of(entry), level) else { return false };
        self.state.put(self.world, entry, &level.rules, slot);
        self.placed.push((entry, Spot::Slot(slot)));
        true
    }

    fn reach(&self, supply: &Supply, job: &Job, level: &Level) -> Result<Rc<Reach>, PoolRefusal> {
        let reach = level.demand.reach(supply)?;
        if let Some(pause) = supply.pause(job.class.kin).filter(|_| !supply.spares(job.class.kin, &reach)) {
            return Err(PoolRefusal::BackingOff(pause));
        }
        // Daemons are bound first, so every node bought for a pod that shuns one would refuse it.
        let bars = |daemon: &Arc<PodClass>| {
            self.world.census.traits(daemon.id).is_some_and(|own| own.host.room_for(&level.rules.host) == 0)
        };
        if supply.shapes().crews.iter().all(|(crew, _)| crew.iter().any(bars)) {
            return Err(PoolRefusal::ShunsDaemon);
        }
        let Some(only) = self.only else { return Ok(reach) };
        reach.pinned(supply, &labels::CAPACITY_TYPE.into(), Some(only.as_str())).ok_or(PoolRefusal::SoldOut)
    }

    fn pinner(&self, supply: &'w Supply<'w>, job: &'w Job, level: &'w Level) -> Pinner<'_, 'w> {
        Pinner { world: self.world, state: &self.state, supply, job, level }
    }

    fn try_pools(
        &mut self,
        entry: usize,
        level: &'w Level,
        quotas: &BTreeMap<usize, usize>,
        round: &mut Round<'w>,
    ) -> Verdict {
        let (world, job) = (self.world, self.world.job_of(entry));
        if job.extras.is_some() && !self.state.equip_new(world, job, level, false) {
            return Verdict::Refused;
        }
        let supplies = level.demand.supplies(world).iter().filter(|_| level.rules.beside.is_empty());
        for supply in supplies.map(|&index| &world.supplies[index]) {
            let Ok(reach) = self.reach(supply, job, level) else { continue };
            let stock = self.state.stock(supply);
            let mut price = |reach: &Reach| {
                let quote = || supply.quote_alone(&reach.offers, &job.need, &stock).map(|(quote, _)| quote.price);
                *round.prices.entry((supply.index, reach.id, &job.need[..])).or_insert_with(quote)
            };
            let Some((reach, pins)) = self.pinner(supply, job, level).pin(&reach, &mut price) else { continue };
            if !pins.is_empty() {
                let pinned = round.pinned.entry(supply.index).or_default();
                if quotas.get(&supply.index).is_some_and(|quota| *pinned >= *quota) {
                    return Verdict::Later;
                }
                *pinned += 1;
            }
            pin::count(world, &mut self.state, supply, job, &reach, &pins);
            if job.extras.is_some() {
                self.state.equip_new(world, job, level, true);
            }
            self.placed.push((entry, Spot::New));
            let ticket = Ticket { entry, level, first_supply: supply.index, reach, pins };
            round.tickets.entry(supply.index).or_default().push(ticket);
            return Verdict::Placed;
        }
        Verdict::Refused
    }

    /// What one pool cannot take goes, with its pins, to the next where it would be counted the same.
    fn pack(&mut self, mut tickets: BTreeMap<usize, Vec<Ticket<'w>>>) -> Vec<Ticket<'w>> {
        let (world, mut unpacked) = (self.world, Vec::new());
        if !world.cover.is_empty() {
            self.fill_commitments(&mut tickets);
        }
        while let Some((index, queue)) = tickets.pop_first() {
            let supply = &world.supplies[index];
            let item =
                |ticket: &Ticket<'w>| Item::new(world, ticket.entry, ticket.reach.clone(), &ticket.level.rules.host);
            let mut stock = self.state.stock(supply);
            let (bins, left) = pack::pack(supply, queue.iter().map(item), &mut stock, self.unhinted);
            self.state.set_stock(supply, stock);
            for bin in &bins {
                self.state.count_on_hosts(&bin.host, 1);
            }
            self.bins.extend(bins);
            for ticket in queue.into_iter().filter(|ticket| left.contains(&ticket.entry)) {
                let mut later = world.supplies[index + 1..].iter();
                match later.find_map(|next| Some((next.index, self.reach_in(next, index, &ticket)?))) {
                    Some((next, reach)) => tickets.entry(next).or_default().push(Ticket { reach, ..ticket }),
                    None => unpacked.push(ticket),
                }
            }
        }
        unpacked
    }

    /// The ticket's reach in another pool than `home`, if it would be counted the same there.
    fn reach_in(&self, other: &Supply, home: usize, ticket: &Ticket) -> Option<Rc<Reach>> {
        let world = self.world;
        let repin = |reach: Rc<Reach>, (key, value): &(_, Option<_>)| {
            reach.pinned(other, key, value.as_ref().map(smol_str::SmolStr::as_str))
        };
        let job = world.job_of(ticket.entry);
        let reach = ticket.pins.iter().try_fold(self.reach(other, job, ticket.level).ok()?, repin)?;
        let at_home = pin::certainties(world, &world.supplies[home], job, &ticket.reach);
        (pin::certainties(world, other, job, &reach) == at_home).then_some(reach)
    }
}

fn wants_company(levels: &[Level]) -> bool {
    levels.first().is_some_and(|level| !level.rules.beside.is_empty())
}
