//! Takes pods in order, and gives each a node that exists, or a pool and domains for the packer.
//!
//! A pinned pod is counted before it is packed, and later pods rely on that count. So if limits leave a pinned pod
//! unpacked, the round is undone and repeated with fewer.

mod committed;
mod peers;
mod pin;
mod retry;
mod scan;
mod seating;
mod singly;
mod state;
mod together;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{CapacityType, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use self::pin::{Pinner, Pins, certainties, count_pinned};
use self::scan::Scan;
pub(crate) use self::seating::{seat, seat_as_booked};
pub(crate) use self::state::State;
pub(crate) use self::together::{groups, has_host_group};
use super::pack::{self, Item, NewNode, Style};
use super::problem::{CompiledClass, CompiledPool, Level, OfferSet, Problem};
use super::refusal::PoolRefusal;
use crate::model::PodClass;

/// Bounds chains of affinity and repeated brushes with limits. What is left waits for the next plan.
const ROUNDS: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assignment {
    Existing(usize),
    /// In one of the solver's new nodes.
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

/// The ways in which a plan can leave room for kube-scheduler to choose otherwise.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Slack {
    pub style: Style,
    /// Counts on no node that exists.
    pub buys_for_all: bool,
    pub layout: Layout,
    /// Each new node is larger by this many times its pods, where the pool has such a node.
    pub spare: i64,
}

#[derive(Clone)]
pub(crate) struct Solver<'w> {
    pub(crate) problem: &'w Problem<'w>,
    pub state: State,
    /// In an order in which they could be bound.
    pub placed: Vec<(usize, Assignment)>,
    pub new_nodes: Vec<NewNode>,
    /// Buys nothing else, when set.
    pub only: Option<CapacityType>,
    pub slack: Slack,
    /// Some pool's pods have been packed in the slack's style. It may suit none.
    pub is_styled: bool,
    /// The classes whose preferences are given up from the start.
    plain: FxHashSet<usize>,
}

/// A pod that is bound for a new node.
struct QueuedPod<'w> {
    entry: usize,
    level: &'w Level,
    first_pool: usize,
    offer_set: Rc<OfferSet>,
    pins: Pins,
}

#[derive(Default)]
struct RoundState<'w> {
    queues: BTreeMap<usize, Vec<QueuedPod<'w>>>,
    left: Vec<usize>,
    /// By pool.
    pinned: BTreeMap<usize, usize>,
    prices: FxHashMap<(usize, u32, &'w [i64]), Option<f64>>,
}

enum Attempt {
    Placed,
    /// The pool's quota of pinned pods is spent.
    Later,
    Refused,
}

impl<'w> Solver<'w> {
    pub fn new(problem: &'w Problem<'w>, state: State) -> Self {
        Self {
            problem,
            state,
            placed: Vec::new(),
            new_nodes: Vec::new(),
            only: None,
            slack: Slack::default(),
            is_styled: false,
            plain: FxHashSet::default(),
        }
    }

    /// Answers with the entries that have no place.
    pub fn solve(&mut self, waiting: Vec<usize>) -> Vec<usize> {
        let left = match self.slack.layout {
            Layout::Packed => self.rounds_with_retries(waiting),
            Layout::Whole => self.place_on_one_node(waiting),
            Layout::Apart => {
                let rest = self.place_groups(&groups(self.problem, &waiting), waiting);
                self.rounds(rest)
            }
        };
        if self.slack.spare > 0 {
            self.enlarge_new_nodes();
        }
        if !self.problem.discounts.is_empty() {
            self.state.usage = self.usage();
        }
        left
    }

    fn levels(&self, entry: usize) -> &'w [Level] {
        let class = self.problem.class_of(entry);
        if self.plain.contains(&self.problem.entries[entry].class) { class.bare_levels() } else { &class.levels }
    }

    fn rounds(&mut self, mut waiting: Vec<usize>) -> Vec<usize> {
        for round in 0..ROUNDS {
            let before = self.placed.len();
            // Affinity by hostname can be met only once the other pods have their nodes.
            let is_early = |&entry: &usize| round == 0 && wants_company(self.levels(entry));
            let (early, due): (Vec<_>, Vec<_>) = waiting.into_iter().partition(is_early);
            waiting = self.round(self.sorted(due));
            waiting.extend(early);
            waiting = self.join_new_nodes(self.sorted(waiting));
            if waiting.is_empty() || (round > 0 && self.placed.len() == before) {
                break;
            }
        }
        waiting
    }

    /// Places what fits without buying anything.
    pub fn use_spare_room(&mut self, waiting: Vec<usize>) {
        let problem = self.problem;
        for (class, entries) in &self.sorted(waiting).into_iter().chunk_by(|&entry| problem.entries[entry].class) {
            let levels = problem.classes[class].bare_levels();
            let mut scans = vec![Scan::default(); levels.len()];
            for entry in entries {
                if !levels.iter().zip(&mut scans).any(|(level, scan)| self.try_existing_nodes(entry, level, scan)) {
                    break;
                }
            }
        }
    }

    /// Real pods first, and then large ones, as small ones fill the gaps. The rest of the key only makes the order repeatable.
    fn sorted(&self, mut entries: Vec<usize>) -> Vec<usize> {
        entries.sort_by_cached_key(|&index| {
            let (entry, class) = (&self.problem.entries[index], self.problem.class_of(index));
            let turn = (entry.pod.is_expected(), class.follows());
            (turn, Reverse((class.need[0], class.need[1])), entry.class, entry.pod.created, index)
        });
        entries
    }

    fn round(&mut self, entries: Vec<usize>) -> Vec<usize> {
        let mut quotas: BTreeMap<usize, usize> = BTreeMap::new();
        let (state, placed, new_nodes) = (self.state.clone(), self.placed.len(), self.new_nodes.len());
        loop {
            let mut round = self.assign(&entries, &quotas);
            let unpacked = self.pack(std::mem::take(&mut round.queues));
            let lost = unpacked.iter().filter(|queued| !queued.pins.is_empty()).counts_by(|queued| queued.first_pool);
            if lost.is_empty() {
                let unpacked: FxHashSet<_> = unpacked.iter().map(|queued| queued.entry).collect();
                self.placed.retain(|(entry, _)| !unpacked.contains(entry));
                round.left.extend(unpacked);
                return round.left;
            }
            for (pool, lost) in lost {
                let pinned = round.pinned[&pool];
                quotas.insert(pool, (pinned - lost).max(pinned / 2).min(pinned * 9 / 10));
            }
            self.state = state.clone();
            self.placed.truncate(placed);
            self.new_nodes.truncate(new_nodes);
        }
    }

    fn assign(&mut self, entries: &[usize], quotas: &BTreeMap<usize, usize>) -> RoundState<'w> {
        let (problem, mut round) = (self.problem, RoundState::default());
        for entries in entries.chunk_by(|&a, &b| problem.entries[a].class == problem.entries[b].class) {
            let levels = self.levels(entries[0]);
            let mut scans = vec![Scan::default(); levels.len()];
            let mut orders = vec![None; levels.len()];
            let mut place = |entry: usize| {
                let attempts = itertools::izip!(levels, &mut scans, &mut orders).map(|(level, scan, order)| {
                    if !self.slack.buys_for_all && self.try_existing_nodes(entry, level, scan) {
                        return Attempt::Placed;
                    }
                    let pools = order.get_or_insert_with(|| self.pools_by_price(entry, level, entries.len()));
                    self.try_pools(entry, level, pools, quotas, &mut round)
                });
                matches!({ attempts }.find(|attempt| !matches!(attempt, Attempt::Refused)), Some(Attempt::Placed))
            };
            // Nothing changes between a pod and the next of its class, so they all fail alike.
            let placed = entries.iter().take_while(|&&entry| place(entry)).count();
            round.left.extend(&entries[placed..]);
        }
        round
    }

    fn try_existing_nodes(&mut self, entry: usize, level: &Level, scan: &mut Scan<'w>) -> bool {
        let Some(node) = scan.first(self.problem, &self.state, self.problem.class_of(entry), level) else {
            return false;
        };
        self.state.put(self.problem, entry, &level.rules, node);
        self.placed.push((entry, Assignment::Existing(node)));
        true
    }

    pub(crate) fn offer_set(
        &self,
        pool: &CompiledPool,
        class: &CompiledClass,
        level: &Level,
    ) -> Result<Rc<OfferSet>, PoolRefusal> {
        let offer_set = level.feasible.offer_set(pool)?;
        if let Some(pause) = pool.pause(class.model.kin).filter(|_| !pool.spares(class.model.kin, &offer_set)) {
            return Err(PoolRefusal::BackingOff(pause));
        }
        // Daemons are bound first, so every node bought for a pod that shuns one would refuse it.
        let bars = |daemon: &Arc<PodClass>| {
            self.problem.topology.membership(daemon.id).is_some_and(|own| own.host.room_for(&level.rules.host) == 0)
        };
        if pool.sizes().daemon_groups.iter().all(|(daemon_group, _)| daemon_group.iter().any(bars)) {
            return Err(PoolRefusal::ShunsDaemon);
        }
        let Some(only) = self.only else { return Ok(offer_set) };
        offer_set.pinned(pool, &labels::CAPACITY_TYPE.into(), Some(only.as_str())).ok_or(PoolRefusal::SoldOut)
    }

    pub(crate) fn pinner(
        &self,
        pool: &'w CompiledPool<'w>,
        class: &'w CompiledClass,
        level: &'w Level,
    ) -> Pinner<'_, 'w> {
        Pinner { problem: self.problem, state: &self.state, pool, class, level }
    }

    fn try_pools(
        &mut self,
        entry: usize,
        level: &'w Level,
        pools: &[&'w CompiledPool<'w>],
        quotas: &BTreeMap<usize, usize>,
        round: &mut RoundState<'w>,
    ) -> Attempt {
        let (problem, class) = (self.problem, self.problem.class_of(entry));
        if class.extras.is_some() && !self.state.may_equip_new(problem, class, level) {
            return Attempt::Refused;
        }
        for &pool in pools.iter().filter(|_| level.rules.beside.is_empty()) {
            let Ok(offer_set) = self.offer_set(pool, class, level) else { continue };
            let remaining = self.state.remaining(pool);
            let mut price = |offer_set: &OfferSet| {
                let purchase = || {
                    pool.cheapest_alone(&offer_set.offers, &class.need, &remaining).map(|(purchase, _)| purchase.price)
                };
                *round.prices.entry((pool.index, offer_set.id, &class.need[..])).or_insert_with(purchase)
            };
            let Some((offer_set, pins)) = self.pinner(pool, class, level).pin(&offer_set, &mut price) else { continue };
            if !pins.is_empty() {
                let pinned = round.pinned.entry(pool.index).or_default();
                if quotas.get(&pool.index).is_some_and(|quota| *pinned >= *quota) {
                    return Attempt::Later;
                }
                *pinned += 1;
            }
            count_pinned(problem, &mut self.state, pool, class, &offer_set, &pins);
            if class.extras.is_some() {
                self.state.equip_new(problem, class, level, true);
            }
            self.placed.push((entry, Assignment::New));
            let queued = QueuedPod { entry, level, first_pool: pool.index, offer_set, pins };
            round.queues.entry(pool.index).or_default().push(queued);
            return Attempt::Placed;
        }
        Attempt::Refused
    }

    /// What one pool cannot take goes, with its pins, to the next where it would be counted the same.
    fn pack(&mut self, mut queues: BTreeMap<usize, Vec<QueuedPod<'w>>>) -> Vec<QueuedPod<'w>> {
        let (problem, mut unpacked) = (self.problem, Vec::new());
        if !problem.discounts.is_empty() {
            self.fill_commitments(&mut queues);
        }
        while let Some((index, queue)) = queues.pop_first() {
            let pool = &problem.pools[index];
            let item = |queued: &QueuedPod<'w>| {
                Item::new(problem, queued.entry, queued.offer_set.clone(), &queued.level.rules.host)
            };
            let mut remaining = self.state.remaining(pool);
            let items = queue.iter().map(item).collect_vec();
            let styled = pack::pack(pool, &items, &mut remaining, self.slack.style);
            self.is_styled |= styled.is_some();
            let (new_nodes, left) =
                styled.or_else(|| pack::pack(pool, &items, &mut remaining, Style::Tight)).unwrap_or_default();
            self.state.set_remaining(pool, remaining);
            for node in &new_nodes {
                self.state.count_on_hosts(&node.host, 1);
            }
            self.new_nodes.extend(new_nodes);
            for queued in queue.into_iter().filter(|queued| left.contains(&queued.entry)) {
                // A dearer pool of the same weight comes before any lighter one, and is asked in the next round.
                let is_open = |peer: &CompiledPool| self.has_offer(peer, &queued);
                let has_peer = problem.pools[..index].iter().filter(|other| peers::are(pool, other)).any(is_open);
                let mut later = problem.pools[index + 1..].iter().filter(|_| !has_peer);
                match later.find_map(|next| Some((next.index, self.offer_set_in(next, index, &queued)?))) {
                    Some((next, offer_set)) => queues.entry(next).or_default().push(QueuedPod { offer_set, ..queued }),
                    None => unpacked.push(queued),
                }
            }
        }
        unpacked
    }

    /// The pod's offer set in another pool than `home`, if it would be counted the same there.
    fn offer_set_in(&self, other: &CompiledPool, home: usize, queued: &QueuedPod) -> Option<Rc<OfferSet>> {
        let problem = self.problem;
        let repin = |offer_set: Rc<OfferSet>, (key, value): &(_, Option<_>)| {
            offer_set.pinned(other, key, value.as_ref().map(smol_str::SmolStr::as_str))
        };
        let class = problem.class_of(queued.entry);
        let offer_set = queued.pins.iter().try_fold(self.offer_set(other, class, queued.level).ok()?, repin)?;
        let at_home = certainties(problem, &problem.pools[home], class, &queued.offer_set);
        (certainties(problem, other, class, &offer_set) == at_home).then_some(offer_set)
    }
}

fn wants_company(levels: &[Level]) -> bool {
    levels.first().is_some_and(|level| !level.rules.beside.is_empty())
}
