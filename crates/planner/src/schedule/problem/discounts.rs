//! How much of the fleet the declared commitments pay for.
//!
//! A commitment is paid whether or not it is used, so an instance that it covers adds nothing to the bill, and one
//! beyond it adds its list price. Disks, addresses and CPU credits are paid either way. The bill is a function of the
//! fleet alone, so moves that each lower it cannot form a cycle.

use std::sync::Arc;

use joiner_api::{CapacityType, InstanceType, Requirements, labels, resources};
use smol_str::SmolStr;

use super::node::LeavingBy;
use super::pool::CompiledPool;
use crate::catalog::{Market, Offer, cheapest_with_credits};
use crate::model::{Claim, Commitment, Coverage, commitments};
use crate::schedule::Inputs;
use crate::schedule::output::Launch;
use crate::schedule::pack::NewNode;

/// The share of its price that a covered node is still taken to cost, by the commitment's breadth. Above zero, so that
/// covered nodes are kept full and make room for others. Rising, so that the commitments with fewest uses fill first.
const TOKEN_SHARES: [f64; 4] = [1e-5, 2e-5, 2e-4, 1e-3];

/// Whole numbers keep sums exact, whatever their order.
const UNITS_PER_DOLLAR: f64 = 1e9;

/// Empty when nothing is declared.
pub(crate) struct Discounts {
    /// Narrowest first.
    pub(crate) commitments: Vec<Commitment>,
    /// For each, the next that covers all that it does. What one cannot pay for passes to that.
    wider: Vec<Option<usize>>,
}

/// By commitment: the on-demand nodes for which it is the narrowest, and their price.
#[derive(Debug, Clone, Default)]
pub(crate) struct Usage(Vec<(i64, i64)>);

/// One on-demand node that some commitment could pay for.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Use {
    pub commitment: usize,
    /// Of its instance alone.
    price: f64,
}

/// What the commitments pay, in dollars an hour at list price, of the nodes that a move removes and of those it buys.
#[derive(Debug, Clone, Default)]
pub(crate) struct Covered {
    pub removed: f64,
    pub bought: f64,
}

/// The annotation of the narrowest commitment that could pay for the claim's node.
pub fn paid_by(inputs: Inputs, claim: &Claim) -> Option<SmolStr> {
    let discounts = Discounts::new(inputs);
    Some(discounts.commitments[discounts.use_of_claim(inputs, claim)?.commitment].annotation.clone())
}

/// What removing these claims takes off the bill as things stand now, and what the launches then add. `None` if no
/// commitment is declared. Other commands count as done, so that several together cannot leave a commitment unused.
pub fn committed_prices(
    inputs: Inputs,
    removed: &[Arc<Claim>],
    launches: &[Launch],
    leaving_by: &LeavingBy,
) -> Option<(f64, f64)> {
    let discounts = Some(Discounts::new(inputs)).filter(|discounts| !discounts.is_empty())?;
    let mut usage = discounts.unused();
    for claim in inputs.cluster.claims().values().filter(|claim| !claim.is_deleting() && leaving_by(claim).is_none()) {
        if removed.iter().all(|own| own.name != claim.name) {
            usage.add(discounts.use_of_claim(inputs, claim), 1);
        }
    }
    let added_by = |nodes: Vec<(f64, Option<Use>)>| {
        let mut after = usage.clone();
        nodes.iter().for_each(|&(_, node)| after.add(node, 1));
        nodes.iter().map(|(price, _)| price).sum::<f64>() - (discounts.relief(&after) - discounts.relief(&usage))
    };
    let old =
        |claim: &Arc<Claim>| (inputs.catalog.price_of(claim).unwrap_or(0.0), discounts.use_of_claim(inputs, claim));
    let new = |launch: &Launch| {
        (launch.price, Claim::new(launch.to_claim("")).ok().and_then(|claim| discounts.use_of_claim(inputs, &claim)))
    };
    Some((added_by(removed.iter().map(old).collect()), added_by(launches.iter().map(new).collect())))
}

impl Discounts {
    pub(crate) fn new(inputs: Inputs) -> Self {
        let commitments = commitments(inputs.cluster);
        let wider = |index: usize| {
            let own = &commitments[index].coverage;
            (index + 1..commitments.len()).find(|&later| contains(&commitments[later].coverage, own))
        };
        Self { wider: (0..commitments.len()).map(wider).collect(), commitments }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.commitments.is_empty()
    }

    pub(crate) fn unused(&self) -> Usage {
        Usage(vec![(0, 0); self.commitments.len()])
    }

    /// `requirements` hold a node that has not launched to its zone, if anything does.
    fn use_of(&self, market: &Market, offer: &Offer, requirements: Option<&Requirements>) -> Option<Use> {
        let (kind, offering) = (market.instance_type(offer), market.offering(offer));
        (offering.capacity_type == CapacityType::OnDemand).then_some(())?;
        let zone = requirements.map_or(Some(&offering.zone), |wanted| wanted.get(labels::ZONE)?.single());
        let commitment = self.commitments.iter().position(|own| covers(&own.coverage, kind, zone))?;
        Some(Use { commitment, price: offer.instance_price })
    }

    /// A claim that has not launched counts as the cheapest thing that it permits.
    pub(crate) fn use_of_claim(&self, inputs: Inputs, claim: &Claim) -> Option<Use> {
        let market = inputs.catalog.market(&claim.pool).filter(|_| !self.is_empty())?;
        if claim.is_launched() {
            return self.use_of(market, market.offer_for(&claim.labels)?, None);
        }
        let permits = |&(_, offer): &(usize, &Offer)| {
            let (kind, offering) = (market.instance_type(offer), market.offering(offer));
            let keys = [labels::CAPACITY_TYPE, labels::ZONE, labels::INSTANCE_TYPE];
            offer.available && keys.into_iter().all(|key| claim.requirements.allows(key, kind.label(offering, key)))
        };
        let credits = |offer: &Offer| market.bill(offer, claim.requests.get(resources::CPU)).credits;
        let (rank, _) = cheapest_with_credits(market.offers().iter().enumerate().filter(permits), credits)?;
        self.use_of(market, &market.offers()[rank], Some(&claim.requirements))
    }

    pub(crate) fn use_of_new_node(&self, pool: &CompiledPool, node: &NewNode) -> Option<Use> {
        let mut requirements = node.offer_sets.iter().map(|offer_set| &offer_set.requirements);
        let zonal = requirements.find(|own| own.get(labels::ZONE).is_some_and(|zones| zones.single().is_some()));
        self.use_of_rank(pool, node.purchase.rank, zonal.unwrap_or(&pool.model.requirements))
    }

    pub(crate) fn use_of_rank(&self, pool: &CompiledPool, rank: usize, requirements: &Requirements) -> Option<Use> {
        self.use_of(pool.market, &pool.market.offers()[rank], Some(requirements))
    }

    /// For each commitment, the list dollars that it pays for, and the instances or dollars that it has left.
    fn apply(&self, usage: &Usage) -> impl Iterator<Item = (f64, f64)> {
        let mut arriving: Vec<_> =
            usage.0.iter().map(|&(count, units)| (count as f64, units as f64 / UNITS_PER_DOLLAR)).collect();
        self.commitments.iter().zip(&self.wider).enumerate().map(move |(index, (commitment, wider))| {
            let (count, dollars) = arriving[index];
            let (size, used) = match commitment.coverage {
                Coverage::ReservedInstances { count: size, .. } => (f64::from(size), count),
                Coverage::SavingsPlan { dollars: size, .. } => (size, dollars),
            };
            let share = if used > size { size / used } else { 1.0 };
            if let Some(wider) = *wider {
                arriving[wider].0 += count * (1.0 - share);
                arriving[wider].1 += dollars * (1.0 - share);
            }
            (dollars * share, (size - used).max(0.0))
        })
    }

    /// In instances or in dollars an hour, as the commitment is.
    pub(crate) fn left(&self, usage: &Usage, commitment: usize) -> f64 {
        self.apply(usage).nth(commitment).map_or(0.0, |(_, left)| left)
    }

    /// The list dollars an hour that the commitments pay for.
    pub(crate) fn paid(&self, usage: &Usage) -> f64 {
        self.apply(usage).map(|(paid, _)| paid).sum()
    }

    /// How much less than its list price the fleet is taken to cost.
    pub(crate) fn relief(&self, usage: &Usage) -> f64 {
        let shares = self.commitments.iter().map(|commitment| 1.0 - TOKEN_SHARES[commitment.coverage.breadth()]);
        self.apply(usage).zip(shares).map(|((paid, _), share)| paid * share).sum()
    }

    /// What one more node at this list price adds to the bill.
    pub(crate) fn marginal(&self, usage: &Usage, price: f64, node: Option<Use>) -> f64 {
        let mut after = usage.clone();
        after.add(node, 1);
        price - (self.relief(&after) - self.relief(usage))
    }
}

impl Usage {
    pub(crate) fn add(&mut self, node: Option<Use>, times: i64) {
        if let Some(Use { commitment, price }) = node {
            let (count, units) = &mut self.0[commitment];
            *count += times;
            *units = units.saturating_add(times * (price * UNITS_PER_DOLLAR).round() as i64);
        }
    }
}

fn family(instance_type: &str) -> &str {
    instance_type.split_once('.').map_or(instance_type, |(family, _)| family)
}

/// `zone` is `None` for a node that could be in any.
pub(crate) fn covers(coverage: &Coverage, kind: &InstanceType, zone: Option<&SmolStr>) -> bool {
    match coverage {
        Coverage::ReservedInstances { instance_type, zone: own, .. } => {
            *instance_type == kind.name
                && own.as_ref().is_none_or(|own| zone == Some(own))
                && kind.labels.get(labels::OS).is_none_or(|os| os == "linux")
        }
        Coverage::SavingsPlan { family: own, .. } => own.as_ref().is_none_or(|own| own == family(&kind.name)),
    }
}

fn contains(wide: &Coverage, narrow: &Coverage) -> bool {
    use Coverage::{ReservedInstances, SavingsPlan};
    match (wide, narrow) {
        (SavingsPlan { family: None, .. }, _) => true,
        (SavingsPlan { family: wide, .. }, SavingsPlan { family: narrow, .. }) => wide == narrow,
        (SavingsPlan { family: Some(wide), .. }, ReservedInstances { instance_type, .. }) => {
            wide == family(instance_type)
        }
        (ReservedInstances { instance_type, zone, .. }, ReservedInstances { instance_type: own, zone: within, .. }) => {
            instance_type == own && (zone.is_none() || zone == within)
        }
        (ReservedInstances { .. }, SavingsPlan { .. }) => false,
    }
}
