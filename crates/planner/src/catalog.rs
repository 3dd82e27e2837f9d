//! What each pool can buy, and at what price.

mod bill;
mod market;
mod overlay;
mod reclaims;
mod refused;
mod reserved;
mod sizes;
mod soak;
mod type_table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use bill::Bill;
use joiner_api::{CapacityType, Offering, Shortage, labels, resources};
pub use market::{Market, Offer};
pub(crate) use market::{cheapest_with_credits, retain};
pub use overlay::OverlayFault;
pub use reclaims::{Avoided, Reclaim, Reclaims};
pub use reserved::{Occupancy, Relabelling, Whereabouts, in_ending_blocks, may_need_relabelling, relabelling};
pub use sizes::{Sightings, Sizes, falls_short};
use smol_str::SmolStr;
pub use soak::{Soaking, soak};
pub use type_table::TypeTable;

use crate::Snapshot;

#[derive(Debug, Clone, Default)]
pub struct Catalog {
    /// By pool. Pools of one class that the same overlays reach share a market.
    markets: BTreeMap<SmolStr, Arc<Market>>,
    /// By overlay: the generation that was judged, and why it is not applied.
    pub overlay_verdicts: BTreeMap<SmolStr, (i64, Result<(), OverlayFault>)>,
    pub shortages: Shortages,
    pub reclaims: Reclaims,
    /// Their prices are estimates, and real ones are expected.
    pub late_prices: BTreeSet<CapacityType>,
    /// Pools that a member's Lease names as failing.
    pub failing_pools: BTreeSet<SmolStr>,
}

impl Catalog {
    /// `type_tables` holds the instance types of each node class. A pool whose class has none gets no market.
    pub fn new(cluster: &Snapshot, type_tables: &BTreeMap<SmolStr, Arc<TypeTable>>, apply_overlays: bool) -> Self {
        let overlays = cluster.overlays.values().filter(|_| apply_overlays);
        let stocked = cluster.pools.values().filter_map(|pool| Some((&**pool, type_tables.get(pool.node_class())?)));
        let (markets, overlay_verdicts) = overlay::apply(overlays, stocked);
        Self { markets, overlay_verdicts, ..Self::default() }
    }

    pub fn market(&self, pool: &str) -> Option<&Arc<Market>> {
        self.markets.get(pool)
    }

    /// As it will be once the claim has given up its place in a full reservation. `None` if it holds none that a pool
    /// could buy again.
    pub fn vacated_by(&self, claim: &crate::model::Claim) -> Option<Self> {
        let (id, kind) = claim.label(labels::RESERVATION_ID).zip(claim.label(labels::INSTANCE_TYPE))?;
        let vacate =
            |(pool, market): (&SmolStr, &Arc<Market>)| Some((pool.clone(), market.with_place_in(id, kind)?.into()));
        let vacated: Vec<_> = self.markets.iter().filter_map(vacate).collect();
        (!vacated.is_empty()).then(|| {
            let mut after = self.clone();
            after.markets.extend(vacated);
            after
        })
    }

    /// Whether the pool's nodes have lately failed to launch or join. It is then tried after all the others.
    pub fn is_failing(&self, cluster: &Snapshot, pool: &str, now: jiff::Timestamp) -> bool {
        cluster.setbacks(pool).is_failing(now) || self.failing_pools.contains(pool)
    }

    /// Whether the claim's Node offers less than its type still promises here.
    pub fn overrates(&self, cluster: &Snapshot, claim: &crate::model::Claim) -> bool {
        let kind = || {
            let market = self.market(&claim.pool)?;
            Some(&market.types()[market.find_type(claim.label(labels::INSTANCE_TYPE)?)?])
        };
        cluster.node_of(claim).zip(kind()).is_some_and(|(node, kind)| falls_short(node, kind))
    }

    /// A launched claim's whole bill, as its launch was priced: with the CPU credits of the requests that it was bought
    /// for. Where kube-scheduler then puts pods cannot raise it, so moves that each lower the sum cannot form a cycle.
    pub fn price_of(&self, claim: &crate::model::Claim) -> Option<f64> {
        self.bill_at(claim, claim.requests.get(resources::CPU)).map(Bill::total)
    }

    /// With the CPU credits of the pods that its Node has now.
    pub fn bill_of(&self, cluster: &Snapshot, claim: &crate::model::Claim) -> Option<Bill> {
        let tenants = cluster.node_of(claim).and_then(|node| cluster.tenants(&node.name));
        self.bill_at(claim, tenants.map_or(0, |tenants| tenants.requests.get(resources::CPU)))
    }

    /// Of its instance alone, after overlays.
    pub fn instance_price_of(&self, claim: &crate::model::Claim) -> Option<f64> {
        self.bill_at(claim, 0).map(|bill| bill.instance)
    }

    fn bill_at(&self, claim: &crate::model::Claim, millicores: i64) -> Option<Bill> {
        let market = self.market(&claim.pool)?;
        Some(market.bill(market.offer_for(&claim.labels)?, millicores))
    }
}

/// The shortages in force, by the instance type that they name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shortages {
    of_type: BTreeMap<SmolStr, Vec<Shortage>>,
    of_all_types: Vec<Shortage>,
    of_pools: BTreeMap<SmolStr, Shortages>,
}

impl Shortages {
    pub fn cover(&self, node_class: &str, instance_type: &str, offering: &Offering) -> bool {
        let mut relevant = self.of_type.get(instance_type).into_iter().flatten().chain(&self.of_all_types);
        relevant.any(|shortage| shortage.covers(node_class, instance_type, offering))
    }
}

impl FromIterator<Shortage> for Shortages {
    fn from_iter<I: IntoIterator<Item = Shortage>>(shortages: I) -> Self {
        let mut all = Self::default();
        shortages.into_iter().for_each(|shortage| all.add(None, shortage));
        all
    }
}
