//! What a pod's resources are worth in dollars an hour.
//!
//! The rates are the duals of the linear program that buys fractions of nodes to cover the total demand. No node is
//! then worth more than its price, and one that the ideal fleet would use is worth exactly that when full.

use microlp::{ComparisonOp, OptimizationDirection, Problem};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Packer;
use super::frontier::Choice;
use crate::catalog::{Offer, cheapest_with_credits};
use crate::schedule::problem::{Remaining, TypeSizes};
use crate::schedule::rules::{Amounts, amounts};

pub(super) type Rates = SmallVec<[f64; 6]>;

/// A resource that is not scarce is still worth this share of the whole, so that no pod is worth nothing.
const LEAST_SHARE: f64 = 0.005;

pub(super) struct Worth {
    pub demand: Amounts,
    pub rates: Rates,
    /// By offer set: how much dearer its best offer is than the best of all.
    premiums: Vec<f64>,
    /// By audience: the highest premium of its offer sets.
    best_premiums: Vec<f64>,
    /// About how many nodes an ideal fleet has.
    ideal_nodes: f64,
}

pub(super) fn dot(rates: &[f64], amounts: &[i64]) -> f64 {
    rates.iter().zip(amounts).map(|(rate, &amount)| rate * amount as f64).sum()
}

impl Worth {
    pub fn new(packer: &Packer, counts: &[(usize, u32)]) -> Self {
        let (frontier, sizes) = (&packer.frontier, packer.pool.sizes());
        let mut demand = Amounts::from_elem(0, packer.pool.axes.count());
        counts.iter().for_each(|&(group, count)| amounts::add(&mut demand, packer.groups[group].need, count.into()));
        let paid: Vec<_> = frontier.choices.iter().filter(|choice| !choice.reserved).collect();
        let rough: Amounts = demand.iter().map(|&amount| rounded(amount)).collect();
        let mut known = frontier.rates.borrow_mut();
        let rates = known.entry(rough).or_insert_with_key(|rough| steady_rates(rough, &paid, sizes)).clone();
        packer.spend(frontier.choices.len() * 30 + 10_000);

        let mut worth = Self { demand, rates, premiums: Vec::new(), best_premiums: Vec::new(), ideal_nodes: 1.0 };
        let (mut best, mut best_of_all) = (vec![0.0f64; frontier.audiences.len()], 0.0);
        for choice in paid {
            let room = sizes.room(choice.offer.kind);
            for cpu in choice.corners(0, room[0].min(worth.demand[0])) {
                let held = worth.held(cpu, room, &worth.demand);
                let efficiency = held / choice.price_at(cpu);
                best[choice.audience] = best[choice.audience].max(efficiency);
                if efficiency > best_of_all {
                    (best_of_all, worth.ideal_nodes) = (efficiency, worth.total() / held);
                }
            }
        }
        let mut of_offer_set = vec![0.0f64; frontier.columns()];
        for (audience, best) in frontier.audiences.iter().zip(best) {
            audience.ones().for_each(|column| of_offer_set[column] = of_offer_set[column].max(best));
        }
        worth.premiums =
            of_offer_set.into_iter().map(|best| if best > 0.0 { best_of_all / best } else { 1.0 }).collect();
        let highest =
            |audience: &fixedbitset::FixedBitSet| audience.ones().map(|c| worth.premiums[c]).fold(1.0, f64::max);
        worth.best_premiums = frontier.audiences.iter().map(highest).collect();
        worth
    }

    /// About what an ideal fleet costs.
    pub fn total(&self) -> f64 {
        dot(&self.rates, &self.demand)
    }

    /// The most of `demand` that this room could be worth, with `cpu` of it in use.
    fn held(&self, cpu: i64, room: &[i64], demand: &[i64]) -> f64 {
        let others = self.rates.iter().zip(room.iter().zip(demand)).skip(1);
        others.fold(self.rates[0] * cpu as f64, |sum, (rate, (room, demand))| sum + rate * *room.min(demand) as f64)
    }

    pub fn at_best(&self, choice: &Choice, cpu: i64, room: &[i64], demand: &[i64]) -> f64 {
        self.held(cpu, room, demand) * self.best_premiums[choice.audience]
    }

    /// One pod of each group: its worth, and the part of that which is owed to its needing a host to itself.
    ///
    /// When such pods outnumber the nodes of an ideal fleet, each causes a node. Valuing it at the price of that node
    /// makes the packer fill small nodes around them, and not leave them to stand alone at the end.
    pub fn of_groups(&self, packer: &Packer, counts: &[(usize, u32)], remaining: &Remaining) -> Vec<(f64, f64)> {
        let mut hosts_needed: FxHashMap<u32, f64> = FxHashMap::default();
        for &(group, count) in counts {
            if let Some((counter, cap)) = packer.groups[group].host.tightest() {
                *hosts_needed.entry(counter).or_default() += f64::from(count) / f64::from(cap);
            }
        }
        let most = hosts_needed.values().copied().fold(0.0, f64::max);
        let mut alone = FxHashMap::default();
        let worth = |&(group, _): &(usize, u32)| {
            let group = &packer.groups[group];
            let plain = dot(&self.rates, group.need) * self.premiums[group.column];
            let causes_nodes = |&(counter, _): &(u32, u32)| hosts_needed[&counter] > (0.9 * most).max(self.ideal_nodes);
            let Some((_, cap)) = group.host.tightest().filter(causes_nodes) else { return (plain, 0.0) };
            let price = *alone.entry((group.column, group.need)).or_insert_with(|| {
                let holding = packer.pool.holding(&group.offer_set.offers, group.need, remaining);
                let credits = |offer: &Offer| packer.pool.sizes().credits(offer.kind).cost(group.need[0]);
                cheapest_with_credits(holding, credits).map_or(0.0, |(_, price)| price)
            });
            let extra = (price / f64::from(cap) - plain).max(0.0);
            (plain + extra, extra)
        };
        counts.iter().map(worth).collect()
    }
}

/// To two significant bits. A search packs many demands that are nearly alike, and they can share one program.
fn rounded(amount: i64) -> i64 {
    let dropped = amount.checked_ilog2().unwrap_or(0).saturating_sub(1);
    (amount >> dropped << dropped) + (1 << dropped >> 1)
}

/// When CPU and memory are about equally scarce, the program gives all the worth to one of them, and the other is then
/// wasted until it runs short. The mean of the answers for a little more of each is steadier, and still a bound.
fn steady_rates(demand: &[i64], choices: &[&Choice], sizes: &TypeSizes) -> Rates {
    let mut rates = Rates::from_elem(0.0, demand.len());
    for scarcer in [0, 1] {
        let mut demand = Amounts::from(demand);
        demand[scarcer] = demand[scarcer].saturating_add(demand[scarcer] / 5);
        let shares = shares(&demand, choices, sizes);
        let least = LEAST_SHARE * shares.iter().sum::<f64>().max(1e-12);
        for ((rate, share), &demand) in rates.iter_mut().zip(shares).zip(&demand).filter(|(_, demand)| **demand > 0) {
            *rate += share.max(least) / demand as f64 / 2.0;
        }
    }
    rates
}

/// The dollars that the whole demand for each resource is worth. No fleet of these choices costs less than their sum.
///
/// Few offers bind, so each is added to the program only once it would be worth more than its price.
pub(super) fn shares(demand: &[i64], choices: &[&Choice], sizes: &TypeSizes) -> Rates {
    let axes: Vec<usize> = (0..demand.len()).filter(|&axis| demand[axis] > 0).collect();
    let mut rows: Vec<Rates> = Vec::with_capacity(choices.len());
    for choice in choices {
        let room = sizes.room(choice.offer.kind);
        for cpu in choice.corners(0, room[0].min(demand[0])) {
            let share = |axis: usize| (if axis == 0 { cpu } else { room[axis] } as f64 / demand[axis] as f64).min(1.0);
            rows.push(axes.iter().map(|&axis| share(axis) / choice.price_at(cpu)).collect());
        }
    }
    let highest =
        |score: &dyn Fn(&Rates) -> f64| rows.iter().map(|row| (score(row), row)).max_by(|a, b| a.0.total_cmp(&b.0));
    let best_under = |shares: &[f64]| highest(&|row| row.iter().zip(shares).map(|(a, b)| a * b).sum());
    let mut binding: Vec<&Rates> = (0..axes.len()).filter_map(|axis| Some(highest(&|row| row[axis])?.1)).collect();
    let mut solved = vec![1.0; axes.len()];
    for _ in 0..8 * axes.len() {
        let Some(next) = solve(&binding, axes.len()) else { break };
        solved = next;
        match best_under(&solved) {
            Some((efficiency, row)) if efficiency > 1.0 + 1e-4 => binding.push(row),
            _ => break,
        }
    }
    let efficiency = best_under(&solved).map_or(1.0, |(efficiency, _)| efficiency).max(f64::MIN_POSITIVE);
    let mut shares = Rates::from_elem(0.0, demand.len());
    axes.iter().zip(solved).for_each(|(&axis, share)| shares[axis] = share / efficiency);
    shares
}

fn solve(rows: &[&Rates], axes: usize) -> Option<Vec<f64>> {
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    let shares: Vec<_> = (0..axes).map(|_| problem.add_var(1.0, (0.0, f64::INFINITY))).collect();
    for row in rows {
        problem.add_constraint(shares.iter().copied().zip(row.iter().copied()), ComparisonOp::Le, 1.0);
    }
    let solution = problem.solve().ok()?.into_solution().ok()?;
    Some(shares.into_iter().map(|share| solution.var_value(share)).collect())
}
