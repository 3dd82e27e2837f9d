//! A type table as one pool sees it: overlays applied, and every offering ranked by price.
//!
//! Sets of offerings are bitsets over that ranking, so the cheapest member of any set is its first bit, unless its load
//! costs CPU credits.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::{InstanceType, Labels, Offering, Requirement, labels};
use smol_str::SmolStr;

use super::{Bill, TypeTable};
use crate::model::device::SliceSpec;

#[derive(Debug)]
pub struct Market {
    pub(super) type_table: Arc<TypeTable>,
    /// The type table's own types, but for those to which an overlay adds capacity.
    pub(super) types: Vec<Arc<InstanceType>>,
    offers: Vec<Offer>,
    /// From a row of the type table to its rank.
    ranks: Vec<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Offer {
    /// Dollars an hour for all that does not depend on the load: the instance, its disks and its address.
    pub price: f64,
    /// The instance's part of that, after overlays.
    pub instance_price: f64,
    /// An index into [`Market::types`].
    pub kind: u32,
    pub(crate) row: u32,
    pub available: bool,
    pub price_overlaid: bool,
}

impl Market {
    /// A market that no overlay reaches.
    pub fn at_list_price(types: Vec<InstanceType>) -> Self {
        let type_table = Arc::new(TypeTable::new(types));
        Self::new(type_table.clone(), type_table.types.clone(), Self::list_offers(&type_table))
    }

    /// The offers of a type table at list price, in its order of rows.
    pub(super) fn list_offers(type_table: &TypeTable) -> Vec<Offer> {
        let offerings =
            type_table.types.iter().zip(0..).flat_map(|(t, kind)| t.offerings.iter().map(move |o| (kind, o)));
        let offer = |((kind, offering), row): ((u32, &Offering), u32)| Offer {
            price: offering.price,
            instance_price: offering.price,
            kind,
            row,
            available: offering.available,
            price_overlaid: false,
        };
        offerings.zip(0..).map(offer).collect()
    }

    /// Adds the rest of the bill to each offer's `instance_price`.
    pub(super) fn new(type_table: Arc<TypeTable>, types: Vec<Arc<InstanceType>>, mut offers: Vec<Offer>) -> Self {
        let offering = |offer: &Offer| {
            let within = offer.row - type_table.first_row[offer.kind as usize];
            &types[offer.kind as usize].offerings[within as usize]
        };
        for offer in &mut offers {
            offer.price = fixed_bill(offer, &types[offer.kind as usize], offering(offer)).total();
        }
        // Where an overlay gives many types one price, the list price still tells the large from the small.
        let listed = |offer: &Offer| (offering(offer).price, offering(offer).is_lent());
        // At one price, a reservation that cannot be taken back comes first.
        let tie = |a: (f64, bool), b: (f64, bool)| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1));
        offers.sort_by(|a, b| a.price.total_cmp(&b.price).then_with(|| tie(listed(a), listed(b))));
        let mut ranks = vec![0; offers.len()];
        for (offer, rank) in offers.iter().zip(0..) {
            ranks[offer.row as usize] = rank;
        }
        Self { type_table, types, offers, ranks }
    }

    pub fn types(&self) -> &[Arc<InstanceType>] {
        &self.types
    }

    /// Cheapest first.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    pub fn instance_type(&self, offer: &Offer) -> &Arc<InstanceType> {
        &self.types[offer.kind as usize]
    }

    pub fn offering(&self, offer: &Offer) -> &Offering {
        let within = offer.row - self.type_table.first_row[offer.kind as usize];
        &self.instance_type(offer).offerings[within as usize]
    }

    /// For a node whose pods, daemons included, request this much CPU.
    pub fn bill(&self, offer: &Offer, millicores: i64) -> Bill {
        let kind = self.instance_type(offer);
        Bill { credits: kind.extras.credits.cost(millicores), ..fixed_bill(offer, kind, self.offering(offer)) }
    }

    pub fn find_type(&self, name: &str) -> Option<usize> {
        self.types.binary_search_by(|kind| kind.name.as_str().cmp(name)).ok()
    }

    pub fn offers_of(&self, kind: usize) -> impl Iterator<Item = &Offer> {
        let first = self.type_table.first_row[kind] as usize;
        self.ranks[first..][..self.types[kind].offerings.len()].iter().map(|&rank| &self.offers[rank as usize])
    }

    /// The offer, available or not, through which a node with these labels was bought.
    pub fn offer_for(&self, node: &Labels) -> Option<&Offer> {
        let kind = self.find_type(node.get(labels::INSTANCE_TYPE)?)?;
        let keys = [labels::ZONE, labels::CAPACITY_TYPE, labels::RESERVATION_ID];
        self.offers_of(kind)
            .find(|offer| keys.iter().all(|&key| self.offering(offer).label(key) == node.get(key).map(SmolStr::as_str)))
    }

    /// With one place free in a reservation of this type. `None` unless the lack of one is all that closes it.
    pub(super) fn with_place_in(&self, reservation: &str, instance_type: &str) -> Option<Self> {
        let kind = self.find_type(instance_type)?;
        let is_it = |offering: &Offering| {
            offering.reservation.as_ref().is_some_and(|held| held.id == reservation && held.lacks_only_room)
        };
        self.types[kind].offerings.iter().find(|offering| is_it(offering))?;
        let (mut types, mut offers) = (self.types.clone(), self.offers.clone());
        let offerings = Arc::make_mut(&mut types[kind]).offerings.iter_mut();
        for (offering, row) in offerings.zip(self.type_table.first_row[kind] as usize..).filter(|(it, _)| is_it(it)) {
            offering.reservation.iter_mut().for_each(|held| held.free = 1);
            (offering.available, offers[self.ranks[row] as usize].available) = (true, true);
        }
        Some(Self { type_table: self.type_table.clone(), types, offers, ranks: self.ranks.clone() })
    }

    pub fn is_capacity_overlaid(&self, kind: usize) -> bool {
        !Arc::ptr_eq(&self.types[kind], &self.type_table.types[kind])
    }

    /// Each distinct set of devices that one of its types is expected to publish.
    pub(crate) fn layouts(&self) -> &[Vec<SliceSpec>] {
        &self.type_table.layouts.distinct
    }

    /// One of those, or none.
    pub(crate) fn layout_of(&self, kind: usize) -> &[SliceSpec] {
        self.type_table.layouts.of_type.get(&kind).map_or(&[], |&index| &self.layouts()[index])
    }

    /// Whether the cloud, rather than the pool, decides this label.
    pub(crate) fn decides(&self, key: &str) -> bool {
        let from_pool = key == labels::NODE_POOL || key == labels::TENANCY;
        self.type_table.column(key).is_some() || (labels::is_well_known(key) && !from_pool)
    }

    /// Drops the offers whose label fails the requirement.
    pub(crate) fn narrow(&self, offers: &mut FixedBitSet, key: &str, requirement: &Requirement) {
        match self.type_table.column(key) {
            Some(column) => {
                let passes = column.verdicts(requirement);
                retain(offers, |rank| passes[usize::from(column.rows[self.offers[rank].row as usize])]);
            }
            None if requirement.allows(None) => {}
            None => offers.clear(),
        }
    }
}

fn fixed_bill(offer: &Offer, kind: &InstanceType, offering: &Offering) -> Bill {
    let address = if offering.public { kind.extras.address } else { 0.0 };
    Bill { instance: offer.instance_price, disks: kind.extras.disks, address, credits: 0.0 }
}

/// The rank and the whole price of the cheapest among offers that come in order of rank. Credits only add, so the
/// search ends at the first offer that costs as much without them.
pub(crate) fn cheapest_with_credits<'o>(
    ranked: impl Iterator<Item = (usize, &'o Offer)>,
    credits: impl Fn(&Offer) -> f64,
) -> Option<(usize, f64)> {
    let mut best: Option<(usize, f64)> = None;
    for (rank, offer) in ranked {
        let price = offer.price + credits(offer);
        if best.is_none_or(|(_, least)| price < least) {
            best = Some((rank, price));
        }
        if best.is_some_and(|(_, least)| least <= offer.price) {
            break;
        }
    }
    best
}

pub(crate) fn retain(set: &mut FixedBitSet, mut keep: impl FnMut(usize) -> bool) {
    for (index, block) in set.as_mut_slice().iter_mut().enumerate() {
        let mut rest = *block;
        while rest != 0 {
            let bit = rest.trailing_zeros() as usize;
            rest &= rest - 1;
            if !keep(index * usize::BITS as usize + bit) {
                *block &= !(1 << bit);
            }
        }
    }
}
