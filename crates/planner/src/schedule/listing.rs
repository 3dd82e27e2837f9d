//! The instance types that a claim may list, whatever its load. Many bins of a plan share one.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::{CapacityType, Requirement, Requirements, labels};

use super::amounts::{Amounts, fits};
use super::bin::{Bin, shared_offers};
use super::supply::Supply;
use crate::catalog::retain;

pub(super) struct Listing {
    /// Cheapest first.
    types: Vec<u32>,
    /// For each of those, on each axis: the least room that it or any dearer one has.
    floors: Vec<Amounts>,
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
        let (shapes, mut least) = (supply.shapes(), Amounts::from_elem(i64::MAX, supply.axes.count()));
        let lower = |&kind: &u32| {
            least.iter_mut().zip(shapes.room(kind)).for_each(|(least, &room)| *least = room.min(*least));
            Amounts::from_slice(&least)
        };
        let mut floors: Vec<_> = types.iter().rev().map(lower).collect();
        floors.reverse();
        Some(Self { types, floors, prices, sellers, narrowed: Arc::new(narrowed) })
    }

    /// Cheapest first. Beyond some price every type is large enough, and those need no look.
    pub fn types_holding(&self, supply: &Supply, load: &[i64]) -> Vec<u32> {
        let (doubtful, ample) = self.types.split_at(self.floors.partition_point(|floor| !fits(load, floor)));
        let (shapes, mut types) = (supply.shapes(), Vec::with_capacity(self.types.len()));
        types.extend(doubtful.iter().filter(|&&kind| fits(load, shapes.room(kind))));
        types.extend_from_slice(ample);
        types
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
