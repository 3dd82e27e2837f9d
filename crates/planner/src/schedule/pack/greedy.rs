//! Buys nodes one at a time, each the most worth per dollar that holds the hardest pod left.

use super::fill::Pile;
use super::frontier::{Choice, Frontier};
use super::worth::Worth;
use super::{Load, Packer, Packing};
use crate::schedule::problem::{Flexibility, Remaining};
use crate::schedule::rules::{Amounts, amounts, fits};

/// How many offers are filled for one node, while effort lasts and after.
const TRIES: (usize, usize) = (40, 3);
/// How many piles a fill chooses from, likewise.
const SHORTLIST: (usize, usize) = (256, 32);
/// Once effort is short, the offers are ranked only for every so many nodes.
const RANK_EVERY: usize = 32;
/// How many of the offers are kept from one ranking to the next.
const FAVOURITES: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Style {
    /// The exponent by which large pods are favoured.
    pub size_bias: f32,
    /// Counts a node's cost in what it takes from the pool's limits, not in dollars.
    pub sparing: bool,
    /// Added to the price of each node.
    pub slot_price: f64,
}

struct Greedy<'p> {
    packer: &'p Packer<'p>,
    style: Style,
    worth: &'p Worth,
    /// Hardest first.
    piles: Vec<Pile>,
    /// The piles that are not empty.
    live: Vec<usize>,
    demand: Amounts,
    promise: Promise,
    /// By offer set: the choices that last ranked best.
    favourites: Vec<Vec<usize>>,
    packing: Packing,
}

impl Packer<'_> {
    pub(super) fn greedy(
        &self,
        counts: &[(usize, u32)],
        worth: &Worth,
        style: Style,
        remaining: &Remaining,
    ) -> Packing {
        let pile = |(&(group, left), (worth, extra)): (&(usize, u32), (f64, f64))| {
            let bias = (worth as f32).max(1e-20).powf(style.size_bias) * if extra > 0.0 { 2.0 } else { 1.0 };
            Pile { group, left, worth, extra, bias }
        };
        let mut piles: Vec<_> = counts.iter().zip(worth.of_groups(self, counts, remaining)).map(pile).collect();
        piles.sort_by(|a, b| (b.extra > 0.0).cmp(&(a.extra > 0.0)).then(b.worth.total_cmp(&a.worth)));
        let mut greedy = Greedy {
            packer: self,
            style,
            demand: worth.demand.clone(),
            worth,
            live: (0..piles.len()).collect(),
            piles,
            promise: Promise::new(&self.frontier),
            favourites: vec![Vec::new(); self.frontier.columns()],
            packing: Packing { loads: Vec::new(), left: Vec::new(), remaining: remaining.clone() },
        };
        greedy.run();
        greedy.packing
    }
}

impl Greedy<'_> {
    fn run(&mut self) {
        let pods: u64 = self.piles.iter().map(|pile| u64::from(pile.left)).sum();
        let (spent_before, mut packed) = (self.packer.spent.get(), 0);
        for turn in 0.. {
            let Some(&seed) = self.live.first() else { break };
            // The first nodes have a little effort in hand. The rest is earned as pods are packed.
            let hurried = self.packer.spent.get() - spent_before
                > self.packer.effort / 40 + self.packer.effort / 2 * packed / pods;
            match self.best_load(seed, turn, hurried) {
                Some((load, members)) => packed += self.buy(&load, &members),
                None => {
                    let count = std::mem::take(&mut self.piles[seed].left);
                    self.packing.left.push((self.piles[seed].group, count));
                    amounts::add(&mut self.demand, self.packer.groups[self.piles[seed].group].need, -i64::from(count));
                    self.live.remove(0);
                }
            }
        }
    }

    /// Buys the same node for as long as there are the same pods to put on it. Answers with how many pods that took.
    fn buy(&mut self, load: &Load, members: &[(usize, u32)]) -> u64 {
        let mut packed = 0;
        while members.iter().all(|&(pile, count)| self.piles[pile].left >= count)
            && self.packing.remaining.covers(&load.purchase, self.packer.pool)
        {
            for &(pile, count) in members {
                self.piles[pile].left -= count;
                packed += u64::from(count);
            }
            amounts::add(&mut self.demand, &load.used, -1);
            self.packing.remaining.take(&load.purchase);
            self.packing.loads.push(load.clone());
        }
        for &(pile, _) in members.iter().filter(|&&(pile, _)| self.piles[pile].left == 0) {
            self.live.remove(self.live.partition_point(|&other| other < pile));
        }
        packed
    }

    /// The node, and its members by pile.
    fn best_load(&mut self, seed: usize, turn: usize, hurried: bool) -> Option<(Load, Vec<(usize, u32)>)> {
        let (packer, group) = (self.packer, &self.packer.groups[self.piles[seed].group]);
        let (alone, flexibility) =
            packer.pool.cheapest_alone(&group.offer_set.offers, group.need, &self.packing.remaining)?;
        let exotic = packer.pool.sizes().exotic.contains(packer.pool.market.offers()[alone.rank].kind as usize);
        let (tries, width) = if hurried { (TRIES.1, SHORTLIST.1) } else { (TRIES.0, SHORTLIST.0) };
        let stride = self.live.len().div_ceil(width);
        let sample = self.live[1..].iter().copied().skip(turn % stride).step_by(stride);
        let shortlist: Vec<usize> = std::iter::once(seed).chain(sample).collect();
        let ranked = self.rank(seed, exotic, hurried, turn);

        // Pods of other offer sets can cost the node its flexibility. Then the seed's own kind is tried alone.
        let is_own = |&pile: &usize| packer.groups[self.piles[pile].group].column == group.column;
        let own: Vec<usize> = shortlist.iter().copied().filter(is_own).collect();
        let best = (self.search(&ranked, &shortlist, tries, &flexibility))
            .or_else(|| self.search(&ranked, &own, tries, &flexibility))
            .and_then(|members| Some((self.load_of(&members, &flexibility)?, members)));
        best.or_else(|| {
            let members = vec![(self.piles[seed].group, 1)];
            Some((Load { members, used: group.need.into(), flexibility, purchase: alone }, vec![(seed, 1)]))
        })
    }

    fn load_of(&self, members: &[(usize, u32)], flexibility: &Flexibility) -> Option<Load> {
        let members = members.iter().map(|&(pile, count)| (self.piles[pile].group, count)).collect();
        self.packer.load(members, flexibility.clone(), &self.packing.remaining)
    }

    fn cost(&self, choice: &Choice, cpu: i64) -> f64 {
        if !self.style.sparing {
            return choice.price_at(cpu) + self.style.slot_price;
        }
        let charge = self.packer.pool.sizes().charge(choice.offer.kind).iter().zip(&self.packing.remaining.headroom);
        charge.map(|(&charge, &left)| charge as f64 / left.max(1) as f64).fold(1e-9, f64::max)
    }

    /// The choices that hold the seed, each with the most worth per dollar that it could reach. The cheapest is first,
    /// and then the most promising.
    fn rank(&mut self, seed: usize, exotic: bool, hurried: bool, turn: usize) -> Vec<(usize, f64)> {
        let (packer, pile) = (self.packer, &self.piles[seed]);
        let (most, reuse) = if hurried { (FAVOURITES, !turn.is_multiple_of(RANK_EVERY)) } else { (4 * TRIES.0, false) };
        let (frontier, group, sizes) = (&packer.frontier, &packer.groups[pile.group], packer.pool.sizes());
        let limited = !packer.pool.limits.is_empty();
        let bound = |index: usize| {
            let choice = &frontier.choices[index];
            let room = sizes.room(choice.offer.kind);
            let holds = frontier.serves(choice, group.column)
                && fits(group.need, room)
                && (exotic || !choice.exotic || choice.reserved)
                && (!(limited || choice.reserved) || self.packing.remaining.has(packer.pool, &choice.offer));
            let at = |cpu| (self.worth.at_best(choice, cpu, room, &self.demand) + pile.extra) / self.cost(choice, cpu);
            holds.then(|| {
                (index, choice.corners(group.need[0], room[0].min(self.demand[0])).map(at).fold(0.0, f64::max))
            })
        };
        let Some(cheapest) = (0..frontier.choices.len()).find_map(bound) else { return Vec::new() };
        let favourites = &self.favourites[group.column];
        let mut ranked: Vec<_> = favourites.iter().filter(|_| reuse).filter_map(|&index| bound(index)).collect();
        let fresh = ranked.len() < TRIES.1;
        if fresh {
            packer.spend(3 * frontier.choices.len());
            ranked = (cheapest.0..frontier.choices.len()).filter_map(bound).collect();
        }
        let hope = |&(index, bound): &(usize, f64)| bound * self.promise.of(index, hurried);
        let order = |a: &(usize, f64), b: &(usize, f64)| hope(b).total_cmp(&hope(a)).then(a.0.cmp(&b.0));
        if ranked.len() > most {
            ranked.select_nth_unstable_by(most, order);
            ranked.truncate(most);
        }
        ranked.sort_unstable_by(order);
        if fresh {
            self.favourites[group.column] = ranked.iter().take(FAVOURITES).map(|&(index, _)| index).collect();
        }
        ranked.retain(|&(index, _)| index != cheapest.0);
        ranked.insert(0, cheapest);
        ranked
    }

    fn search(
        &mut self,
        ranked: &[(usize, f64)],
        shortlist: &[usize],
        mut tries: usize,
        flexibility: &Flexibility,
    ) -> Option<Vec<(usize, u32)>> {
        /// Efficiencies this close are equal, and the larger node wins.
        const TIE: f64 = 1e-4;
        let needs_flexibility = !flexibility.min_values.is_empty() || flexibility.spot_types > 1;
        let seed_cpu = self.packer.groups[self.piles[shortlist[0]].group].need[0];
        let (mut best, mut best_efficiency, mut best_worth) = (None, 0.0, 0.0);
        for &(index, bound) in ranked.iter().take(4 * tries) {
            if tries == 0 || bound < best_efficiency * (1.0 - TIE) {
                continue;
            }
            let choice = &self.packer.frontier.choices[index];
            let fills = choice.corners(seed_cpu, self.packer.pool.sizes().room(choice.offer.kind)[0]).map(|cpu| {
                let filled = self.packer.fill(choice, cpu, &self.piles, shortlist, &self.demand);
                (filled.worth / self.cost(choice, filled.cpu), filled)
            });
            let (efficiency, filled) = fills.max_by(|a, b| a.0.total_cmp(&b.0))?;
            let margin = if filled.worth > best_worth { -TIE } else { TIE };
            let better = best.is_none() || efficiency > best_efficiency * (1.0 + margin);
            if better && needs_flexibility && self.load_of(&filled.members, flexibility).is_none() {
                self.promise.learn(index, self.promise.of(index, false) / 2.0);
                continue;
            }
            self.promise.learn(index, (efficiency / bound).clamp(0.01, 1.0));
            tries -= 1;
            if better {
                (best, best_efficiency, best_worth) = (Some(filled.members), efficiency, filled.worth);
            }
        }
        best
    }
}

/// How near each offer's last fill came to its bound, which tells the search what to try first.
struct Promise {
    /// By choice.
    own: Vec<Option<f64>>,
    size_of: Vec<usize>,
    /// By size, where each is twice the price of the one before.
    of_size: Vec<f64>,
}

impl Promise {
    pub fn new(frontier: &Frontier) -> Self {
        let dearest = frontier.choices.last().map_or(1.0, |choice| choice.price);
        let size_of: Vec<_> = frontier.choices.iter().map(|choice| (dearest / choice.price).log2() as usize).collect();
        let sizes = size_of.iter().max().map_or(0, |smallest| smallest + 1);
        Self { own: vec![None; size_of.len()], size_of, of_size: vec![1.0; sizes] }
    }

    /// A `hurried` search cannot try every offer, so it judges an untried one by the others of its size.
    pub fn of(&self, choice: usize, hurried: bool) -> f64 {
        let of_size = self.of_size[self.size_of[choice]];
        match self.own[choice] {
            Some(own) if hurried => own.midpoint(of_size),
            Some(own) => own,
            None if hurried => of_size,
            None => 1.0,
        }
    }

    pub fn learn(&mut self, choice: usize, promise: f64) {
        self.own[choice] = Some(promise);
        let of_size = &mut self.of_size[self.size_of[choice]];
        *of_size = of_size.midpoint(promise);
    }
}
