//! A node to buy, and the NodeClaim that asks for it.

use std::fmt;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::labels::{self, annotations};
use joiner_api::{CapacityType, InstanceType, Labels, NodeClaim, Operator, Requirement, Requirements, Resources};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::amounts::{self, Amounts, fits};
use super::bin::Bin;
use super::listing::Listing;
use super::quote::{Stock, Values};
use super::supply::Supply;
use super::template;
use super::world::World;
use crate::catalog::Market;
use crate::model::{ClassId, Pod, PodClass, Pool, Seats};

/// Keeps a claim well within what etcd stores.
const MOST_TYPES: usize = 600;

#[derive(Clone)]
pub struct Launch {
    pub pool: Arc<Pool>,
    pub pods: Vec<Arc<Pod>>,
    /// Of the pods, and of the daemons that every listed type runs.
    pub requests: Resources,
    /// Dollars an hour, at its cheapest offering.
    pub price: f64,
    /// The annotation of the commitment that it is bought to fill.
    pub commitment: Option<SmolStr>,
    market: Arc<Market>,
    /// Cheapest first.
    types: Vec<u32>,
    capacity_types: SmallVec<[CapacityType; 4]>,
    /// What its pods add to the pool's requirements.
    narrowed: Arc<Requirements>,
    /// The `minValues` that are lower than the pool's.
    relaxed: Vec<(SmolStr, u32)>,
}

/// What a replacement must keep to, so that it is cheaper whichever type the cloud launches.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Terms {
    /// Also holds the claim to the capacity type that it was priced at.
    pub highest_price: Option<f64>,
    pub most_types: Option<usize>,
}

impl Launch {
    /// Takes from `stock` what its larger types add to the charge: at most an equal share of what is left.
    pub(super) fn new(
        world: &World,
        bin: &Bin,
        listing: &Listing,
        terms: &Terms,
        stock: &mut Stock,
        sharers: usize,
    ) -> Option<Self> {
        let supply = &world.supplies[bin.supply];
        let shapes = supply.shapes();
        let share = |(charge, left): (&i64, &i64)| charge + left.max(&0) / sharers as i64;
        let allowed: Amounts = bin.quote.charge.iter().zip(&stock.headroom).map(share).collect();
        let (mut types, limited) = (listing.types_holding(supply, &bin.load), !allowed.is_empty());
        if limited {
            types.retain(|&kind| fits(shapes.charge(kind), &allowed));
        }
        let relaxed = truncate(supply, bin, &mut types, terms.most_types.unwrap_or(MOST_TYPES))?;
        let price = listing.prices[*types.first()? as usize];
        let sells =
            |(_, sellers): &(&CapacityType, &FixedBitSet)| types.iter().any(|&kind| sellers.contains(kind as usize));
        let capacity_types = listing.sellers.iter().filter(sells).map(|(&capacity_type, _)| capacity_type).collect();
        if limited {
            let mut charge = bin.quote.charge.clone();
            types.iter().for_each(|&kind| amounts::raise(&mut charge, shapes.charge(kind)));
            amounts::add(&mut stock.headroom, &bin.quote.charge, 1);
            amounts::add(&mut stock.headroom, &charge, -1);
        }

        let pods: Vec<_> = bin.entries.iter().map(|&entry| world.entries[entry].pod.clone()).collect();
        let mut requests = least_overhead(supply, &types);
        pods.iter().for_each(|pod| requests.add(&pod.class.requests));
        let (pool, market, narrowed) = (supply.pool.clone(), supply.market.clone(), listing.narrowed.clone());
        let commitment = bin.commitment.map(|index| world.cover.commitments[index].annotation.clone());
        Some(Self { pool, pods, requests, price, commitment, market, types, capacity_types, narrowed, relaxed })
    }

    /// Cheapest first.
    pub fn instance_types(&self) -> impl Iterator<Item = &Arc<InstanceType>> {
        self.types.iter().map(|&kind| &self.market.types()[kind as usize])
    }

    /// The labels that its node has whichever offering is launched.
    pub(crate) fn settled_labels(&self) -> Labels {
        let requirements = self.requirements();
        requirements.iter().filter_map(|(key, wanted)| Some((key.clone(), wanted.single()?.clone()))).collect()
    }

    fn requirements(&self) -> Requirements {
        let mut all = self.pool.requirements.clone();
        // A pod may only shun a custom label that the pool lacks, and the claim must not invent a value for it.
        let is_given = |key: &str| labels::is_well_known(key) || self.pool.requirements.get(key).is_some();
        for (key, wanted) in self.narrowed.iter().filter(|(key, _)| is_given(key)) {
            all.add(key, wanted.clone());
        }
        let capacity_types = self.capacity_types.iter().map(|kind| kind.as_str());
        all.add(labels::CAPACITY_TYPE, Requirement::new(Operator::In, capacity_types));
        all.add(labels::INSTANCE_TYPE, Requirement::new(Operator::In, self.instance_types().map(|t| t.name.clone())));
        template::settle(&all, &self.relaxed)
    }

    pub fn to_claim(&self, name: &str) -> NodeClaim {
        let seats = |key: fn(&PodClass) -> ClassId| {
            let mut seats = Seats::new();
            self.pods.iter().for_each(|pod| *seats.entry(key(&pod.class)).or_default() += 1);
            serde_json::to_string(&seats).ok()
        };
        let kinds = || self.types.iter().map(|&kind| kind as usize);
        let priced = kinds().any(|kind| self.market.offers_of(kind).any(|offer| offer.price_overlaid));
        let enlarged = kinds().any(|kind| self.market.is_capacity_overlaid(kind));
        let annotations = [
            (annotations::MIN_VALUES_RELAXED, Some((!self.relaxed.is_empty()).to_string())),
            (annotations::PRICE_OVERLAY_APPLIED, priced.then(|| "true".into())),
            (annotations::CAPACITY_OVERLAY_APPLIED, enlarged.then(|| "true".into())),
            (annotations::POD_CLASSES, seats(|class| class.id)),
            (annotations::POD_KINS, seats(|class| class.kin)),
        ];
        let annotations = annotations.into_iter().filter_map(|(key, value)| Some((key.to_string(), value?)));
        let mut claim = template::claim(&self.pool, name, &self.requirements());
        claim.metadata.annotations.get_or_insert_default().extend(annotations);
        claim.spec.resources.requests = self.requests.clone().without_zeros().to_quantities();
        claim
    }
}

/// Keeps the cheapest types and those that `minValues` needs. Answers with the keys that are below the pool's wish.
fn truncate(supply: &Supply, bin: &Bin, types: &mut Vec<u32>, most: usize) -> Option<Vec<(SmolStr, u32)>> {
    if supply.min_values.is_empty() {
        types.truncate(most);
        return Some(Vec::new());
    }
    let wanted: Vec<_> = supply.min_values.iter().map(|&(_, wanted)| wanted).collect();
    let mut values = Values::new(supply);
    let needed: Vec<bool> = types.iter().map(|&kind| values.add(kind, &wanted)).collect();
    (bin.quote.reservation.is_some() || values.meet(&bin.variety.min_values)).then_some(())?;
    let mut spare = most.saturating_sub(needed.iter().filter(|&&needed| needed).count());
    let mut needed = needed.into_iter();
    types.retain(|_| needed.next() == Some(true) || spare.checked_sub(1).inspect(|&left| spare = left).is_some());
    let short = supply.min_values.iter().zip(values.counts()).filter(|((_, wanted), found)| found < wanted);
    Some(short.map(|((key, _), found)| (key.clone(), found)).collect())
}

fn least_overhead(supply: &Supply, types: &[u32]) -> Resources {
    let shapes = supply.shapes();
    let mut crews = FixedBitSet::with_capacity(shapes.crews.len());
    let kinds = types.iter().take(if shapes.crews.len() > 1 { usize::MAX } else { 1 });
    crews.extend(kinds.map(|&kind| shapes.crew_of[kind as usize]));
    let least = |a: Resources, b: Resources| a.iter().map(|(name, n)| (name.clone(), n.min(b.get(name)))).collect();
    crews.ones().map(|crew| shapes.crews[crew].1.clone()).reduce(least).unwrap_or_default()
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods: Vec<_> = self.pods.iter().map(|pod| pod.key.to_string()).collect();
        let types: Vec<_> = self.instance_types().take(5).map(|kind| &kind.name).collect();
        let mut fields = f.debug_struct("Launch");
        fields.field("pool", &self.pool.name).field("price", &self.price).field("cheapest_types", &types);
        fields.field("narrowed", &self.narrowed.to_specs()).field("pods", &pods).finish()
    }
}
