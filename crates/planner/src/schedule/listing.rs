//! The instance types that a claim may list, whatever its load. Many bins of a plan share one.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::{CapacityType, Requirement, Requirements, labels};

use super::bin::{Bin, shared_offers};
use super::supply::Supply;
use crate::catalog::retain;

pub(super) struct Listing {
    /// Cheapest first.
    pub types: Vec<u32>,
    /// By type, of its cheapest offer.
    pub prices: Vec<f64>,
    /// The types that are sold in each way.
    pub sellers: BTreeMap<CapacityType, FixedBitSet>,
    /// What the pods add to the pool's requirements.
    pub narrowed: Arc<Requirements>,
}

impl Listing {
    pub fn new(supply: &Supply, bin: &Bin, highest_price: Option<f64>) -> Option<Self> {
        let (market, count) = (supply.market, supply.market.types().len());
        let mut narrowed = Requirements::default();
        bin.reaches.iter().for_each(|reach| narrowed.add_all(&reach.requirements));
        if let Some(id) = &bin.quote.reservation {
            narrowed.add(labels::RESERVATION_ID, Requirement::exactly(Some(id)));
        }
        let (mut types, mut prices, mut sellers) = (Vec::new(), vec![f64::INFINITY; count], BTreeMap::new());
        for offer in offers_within(supply, bin, highest_price)?.ones().map(|rank| &market.offers()[rank]) {
            let (kind, capacity_type) = (offer.kind as usize, market.offering(offer).capacity_type);
            sellers.entry(capacity_type).or_insert_with(|| FixedBitSet::with_capacity(count)).insert(kind);
            if prices[kind].is_infinite() {
                prices[kind] = offer.price;
                types.push(offer.kind);
            }
        }
        Some(Self { types, prices, sellers, narrowed: Arc::new(narrowed) })
    }
}

/// The bin's offers, without the types that could launch above the highest price.
fn offers_within(supply: &Supply, bin: &Bin, highest_price: Option<f64>) -> Option<FixedBitSet> {
    let market = supply.market;
    let mut offers = shared_offers(bin.reaches.iter().map(Rc::as_ref))?;
    let priced_as = supply.capacity_type(bin.quote.rank);
    retain(&mut offers, |rank| {
        let offering = market.offering(&market.offers()[rank]);
        offering.reservation.as_ref().map(|reservation| &reservation.id) == bin.quote.reservation.as_ref()
            && (highest_price.is_none() || offering.capacity_type == priced_as)
    });
    if let Some(highest) = highest_price {
        let mut too_dear = FixedBitSet::with_capacity(market.types().len());
        let above = offers.ones().map(|rank| &market.offers()[rank]).filter(|offer| offer.price > highest);
        too_dear.extend(above.map(|offer| offer.kind as usize));
        retain(&mut offers, |rank| !too_dear.contains(market.offers()[rank].kind as usize));
    }
    Some(offers)
}
