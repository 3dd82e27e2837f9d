//! Which offerings one launch asks the cloud for.

use std::collections::BTreeSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use joiner_api::instance_type::{Reservation, ReservationKind};
use joiner_api::{CapacityType, InstanceType, Requirement, Requirements, Resources, labels, resources};
use smol_str::SmolStr;

use crate::catalog::{Avoided, Market, Offer, Reclaims, Shortages, retain};
use crate::limits::{Breach, footprint};
use crate::model::{Claim, Pool};
use crate::schedule::{Options, SPOT_TYPES};
use crate::{Catalog, Snapshot};

/// More would pass the size that EC2 allows a fleet request in regions with many zones.
const MOST_TYPES: usize = 60;

/// EC2 picks spot by spare capacity as well as price, so it may take any type that is listed. This multiple of the best
/// price leaves it other families of the same size, but not the next size up, which costs double.
const FAR_DEARER: f64 = 1.3;

#[derive(Debug, Clone, PartialEq)]
pub struct LaunchOptions {
    pub capacity_type: CapacityType,
    pub dedicated: bool,
    /// Set when the claim asks something of its partition. Otherwise the cloud spreads instances over them.
    pub partition: Option<SmolStr>,
    pub avoided: Avoided,
    /// The cloud must follow these prices and not its own: an overlay set one, or the rest of the bill reorders them.
    pub overlaid: bool,
    /// Of the dearest instance among the choices.
    highest_instance_price: f64,
    /// Cheapest first, and never empty.
    pub choices: Vec<Choice>,
}

#[derive(Debug, Clone)]
pub struct Choice {
    pub instance_type: Arc<InstanceType>,
    pub zone: SmolStr,
    /// The whole bill, with the CPU credits of the claim's requests.
    pub price: f64,
    pub reservation: Option<Reservation>,
}

impl PartialEq for Choice {
    fn eq(&self, other: &Self) -> bool {
        self.instance_type.name == other.instance_type.name
            && self.zone == other.zone
            && self.reservation == other.reservation
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum NoOptions {
    #[error("no instance type meets its requirements and holds its requests")]
    NothingFits,
    #[error("every offering that would do is sold out")]
    SoldOut,
    #[error("every instance type that would do passes the pool's limit on {0}")]
    OverLimit(SmolStr),
    #[error("{0}")]
    OverCap(Breach),
    #[error("too few values of {0} are on offer for its minValues")]
    TooFewValues(SmolStr),
}

/// What a claim can be launched as right now.
#[derive(Clone, Copy)]
pub struct Availability<'a> {
    pub market: &'a Market,
    pub shortages: &'a Shortages,
    /// Set when the pool steers away from them.
    pub reclaims: Option<&'a Reclaims>,
    pub relax_min_values: bool,
}

impl<'a> Availability<'a> {
    /// For the claims of a pool. `None` if it or its instance types are not known.
    pub fn of(cluster: &Snapshot, catalog: &'a Catalog, pool: &str, options: Options) -> Option<Self> {
        Some(Self::in_market(catalog.market(pool)?, Some(cluster.pools.get(pool)?), catalog, options.relax_min_values))
    }

    pub(super) fn in_market(
        market: &'a Market,
        pool: Option<&Arc<Pool>>,
        catalog: &'a Catalog,
        relax_min_values: bool,
    ) -> Self {
        let reclaims = pool.is_some_and(|pool| pool.tuning.spot_avoid_reclaimed).then_some(&catalog.reclaims);
        Self { market, shortages: &catalog.shortages, reclaims, relax_min_values }
    }

    /// `headroom` bounds the capacity of whichever type the cloud picks. A resource that it omits has no bound.
    pub fn options(&self, claim: &Claim, headroom: &Resources) -> Result<LaunchOptions, NoOptions> {
        let market = self.market;
        let suitable = self.suitable(claim);
        let mut offers = suitable.iter().collect_vec();
        if offers.is_empty() {
            return Err(NoOptions::NothingFits);
        }
        let name = |offer| &market.instance_type(offer).name;
        offers.retain(|offer| {
            !self.shortages.cover_in(&claim.pool, claim.node_class(), name(offer), market.offering(offer))
        });
        let cheapest = *offers.first().ok_or(NoOptions::SoldOut)?;
        let over = |offer: &Offer| {
            footprint(&market.instance_type(offer).capacity, offer.instance_price, headroom).over(headroom)
        };
        offers.retain(|offer| over(offer).is_none());
        if offers.is_empty() {
            return Err(NoOptions::OverLimit(over(cheapest).cloned().unwrap_or_default()));
        }
        let floors = self.floors(&claim.requirements);
        if floors.is_empty() {
            self.drop_poor_buys(&mut offers);
        }
        let sold_as = |offer: &Offer| market.offering(offer).capacity_type;
        let capacity_type = offers.iter().map(|offer| sold_as(offer)).min().ok_or(NoOptions::SoldOut)?;
        offers.sort_by_key(|offer| sold_as(offer) != capacity_type);
        let avoided = self.steer(&mut offers, &floors);
        let kinds = self.shortlist(&offers, &floors)?;
        offers.retain(|offer| sold_as(offer) == capacity_type && kinds.contains(&offer.kind));
        let partition = self.keep_one_partition(claim, &mut offers);
        if capacity_type == CapacityType::Reserved {
            self.keep_one_kind_of_reservation(&mut offers);
        }
        let choice = |offer: &&Offer| Choice {
            instance_type: market.instance_type(offer).clone(),
            zone: market.offering(offer).zone.clone(),
            price: offer.price,
            reservation: market.offering(offer).reservation.as_deref().cloned(),
        };
        // Priorities would make EC2 pick spot by capacity alone.
        let is_reordered =
            capacity_type == CapacityType::OnDemand && !offers.is_sorted_by_key(|offer| offer.instance_price);
        Ok(LaunchOptions {
            capacity_type,
            dedicated: is_dedicated(claim),
            partition,
            avoided,
            overlaid: is_reordered || offers.iter().any(|offer| offer.price_overlaid),
            highest_instance_price: offers.iter().map(|offer| offer.instance_price).fold(0.0, f64::max),
            choices: offers.iter().map(choice).collect(),
        })
    }

    /// Cheapest first, with the credits of the claim's requests in their prices.
    fn suitable(&self, claim: &Claim) -> Vec<Offer> {
        let (market, offers) = (self.market, self.market.offers());
        let holds: Vec<bool> = market.types().iter().map(|kind| claim.requests.fits_in(&kind.allocatable)).collect();
        let mut ranks = FixedBitSet::with_capacity(offers.len());
        ranks.insert_range(..);
        retain(&mut ranks, |rank| offers[rank].available && holds[offers[rank].kind as usize]);
        for (key, requirement) in claim.requirements.iter().filter(|(key, _)| market.decides(key)) {
            market.narrow(&mut ranks, key, requirement);
        }
        // A launch that was only half recorded has left these labels, and its Node will be given them.
        for key in [
            labels::INSTANCE_TYPE,
            labels::ZONE,
            labels::CAPACITY_TYPE,
            labels::RESERVATION_ID,
            labels::PLACEMENT_GROUP_PARTITION,
        ] {
            if let Some(value) = claim.label(key) {
                market.narrow(&mut ranks, key, &Requirement::exactly(Some(value)));
            }
        }
        let cpu = claim.requests.get(resources::CPU);
        let loaded = |rank: usize| Offer { price: market.bill(&offers[rank], cpu).total(), ..offers[rank] };
        let mut suitable = ranks.ones().map(loaded).collect_vec();
        suitable.sort_by(|a, b| a.price.total_cmp(&b.price));
        suitable
    }

    /// The `minValues` that the choice of types decides.
    fn floors<'r>(&self, requirements: &'r Requirements) -> Vec<(&'r SmolStr, usize)> {
        let decided = requirements.iter().filter(|(key, _)| self.market.decides(key));
        decided.filter_map(|(key, requirement)| Some((key, requirement.min_values? as usize))).collect()
    }

    /// The cloud weighs spot by spare capacity as well as price, and would happily pick either kind.
    fn drop_poor_buys(&self, offers: &mut Vec<&Offer>) {
        let market = self.market;
        let is_poor =
            |offer: &Offer| market.instance_type(offer).is_exotic() && market.offering(offer).reservation.is_none();
        if !offers.iter().all(|offer| is_poor(offer)) {
            offers.retain(|offer| !is_poor(offer));
        }
        let is = |offer: &Offer, kind| market.offering(offer).capacity_type == kind;
        if let Some(ceiling) = offers.iter().find(|offer| is(offer, CapacityType::OnDemand)).map(|offer| offer.price) {
            offers.retain(|offer| !is(offer, CapacityType::Spot) || offer.price <= ceiling);
        }
        // The cloud does not see credits, and would take these for the cheapest.
        if let Some(&best) = offers.iter().find(|offer| is(offer, CapacityType::Spot)) {
            let misleads = |it: &Offer| it.instance_price < best.instance_price && it.price > FAR_DEARER * best.price;
            offers.retain(|offer| !is(offer, CapacityType::Spot) || !misleads(offer));
        }
    }

    /// `offers` begin with those that will be bought. Nothing is left out if that would break `minValues`.
    fn steer(&self, offers: &mut Vec<&Offer>, floors: &[(&SmolStr, usize)]) -> Avoided {
        let Some(reclaims) = self.reclaims.filter(|reclaims| !reclaims.is_empty()) else { return Avoided::default() };
        let spot = offers.iter().take_while(|offer| self.market.offering(offer).capacity_type == CapacityType::Spot);
        let mut steered = spot.copied().collect_vec();
        let avoided = reclaims.steer(self.market, &mut steered);
        if steered.is_empty() || (Self { relax_min_values: false, ..*self }).shortlist(&steered, floors).is_err() {
            return Avoided::default();
        }
        *offers = steered;
        avoided
    }

    /// A type's offerings repeat for each partition. Claims that allow several are spread over them by name.
    fn keep_one_partition(&self, claim: &Claim, offers: &mut Vec<&Offer>) -> Option<SmolStr> {
        let partition = |offer: &Offer| self.market.offering(offer).partition.as_ref();
        let allowed = offers.iter().filter_map(|offer| partition(offer)).sorted().dedup().collect_vec();
        let chosen = allowed[claim.name.bytes().map(usize::from).sum::<usize>().checked_rem(allowed.len())?];
        offers.retain(|offer| partition(offer) == Some(chosen));
        let key = labels::PLACEMENT_GROUP_PARTITION;
        (claim.requirements.get(key).is_some() || claim.label(key).is_some()).then(|| chosen.clone())
    }

    /// A request holds one kind of reservation, one for each type and zone, and only one capacity block.
    fn keep_one_kind_of_reservation(&self, offers: &mut Vec<&Offer>) {
        let held = |offer: &Offer| self.market.offering(offer).reservation.as_deref();
        let kind = |offer: &Offer| held(offer).map(Reservation::sold_as);
        let free = |offer: &Offer| held(offer).map(|held| held.free);
        offers.sort_by(|a, b| a.price.total_cmp(&b.price).then(kind(a).cmp(&kind(b))).then(free(b).cmp(&free(a))));
        let best = offers.first().and_then(|offer| kind(offer));
        let mut places = BTreeSet::new();
        offers.retain(|offer| kind(offer) == best && places.insert((offer.kind, &self.market.offering(offer).zone)));
        if best == Some(ReservationKind::Block) {
            offers.truncate(1);
        }
    }

    /// The first types in order, with room kept for the later ones that `minValues` needs. Spot gets far dearer types
    /// only until it has enough to choose from.
    fn shortlist(&self, offers: &[&Offer], floors: &[(&SmolStr, usize)]) -> Result<BTreeSet<u32>, NoOptions> {
        let mut kinds: BTreeSet<u32> = offers.iter().take(1).map(|offer| offer.kind).collect();
        for &(key, floor) in floors {
            // As in a plan, a type has the values of all its offerings, even of those that are sold out.
            let values = offers.iter().unique_by(|offer| offer.kind).flat_map(|offer| {
                let kind = self.market.instance_type(offer);
                kind.offerings.iter().filter_map(move |offering| Some((kind.label(offering, key)?, offer.kind)))
            });
            let distinct = values.unique_by(|pair| pair.0);
            let needed: Vec<u32> = distinct.take(floor).map(|(_, kind)| kind).collect();
            let widened: BTreeSet<u32> = kinds.iter().chain(&needed).copied().collect();
            if (needed.len() < floor || widened.len() > MOST_TYPES) && !self.relax_min_values {
                return Err(NoOptions::TooFewValues(key.clone()));
            }
            if widened.len() <= MOST_TYPES {
                kinds = widened;
            }
        }
        let spot = offers.first().filter(|best| self.market.offering(best).capacity_type == CapacityType::Spot);
        for offer in offers {
            let is_far_dearer = spot.is_some_and(|best| offer.price > FAR_DEARER * best.price);
            if kinds.len() >= if is_far_dearer { SPOT_TYPES as usize } else { MOST_TYPES } {
                break;
            }
            kinds.insert(offer.kind);
        }
        Ok(kinds)
    }
}

impl LaunchOptions {
    /// Just the offering that a launched claim has, whether or not more of it can be had.
    pub fn as_launched(market: &Market, claim: &Claim) -> Option<Self> {
        let offer = market.offer_for(&claim.labels)?;
        let offering = market.offering(offer);
        let choice = Choice {
            instance_type: market.instance_type(offer).clone(),
            zone: offering.zone.clone(),
            price: offer.price,
            reservation: offering.reservation.as_deref().cloned(),
        };
        Some(Self {
            capacity_type: offering.capacity_type,
            dedicated: is_dedicated(claim),
            partition: None,
            avoided: Avoided::default(),
            overlaid: offer.price_overlaid,
            highest_instance_price: offer.instance_price,
            choices: vec![choice],
        })
    }

    /// The most that the launch can take of each resource in `limits`.
    pub fn charge(&self, limits: &Resources) -> Resources {
        let mut most = Resources::default();
        for choice in &self.choices {
            most.raise_to(&footprint(&choice.instance_type.capacity, self.highest_instance_price, limits));
        }
        most
    }
}

pub(super) fn is_dedicated(claim: &Claim) -> bool {
    match claim.label(labels::TENANCY) {
        Some(tenancy) => tenancy == "dedicated",
        None => {
            let allows = |tenancy| claim.requirements.allows(labels::TENANCY, Some(tenancy));
            allows("dedicated") && !allows("default")
        }
    }
}
