//! A node to buy, and the NodeClaim that asks for it.

use std::collections::BTreeMap;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;
use joiner_api::labels::{self, annotations};
use joiner_api::{
    CapacityType, InstanceType, Labels, NodeClaim, Operator, Requirement, Requirements, Resources, resources,
};
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::template::{claim_with, settle_requirements};
use crate::catalog::{Market, retain};
use crate::model::{ClassId, Pod, PodClass, Pool, Seats};
use crate::schedule::pack::NewNode;
use crate::schedule::problem::{CompiledPool, Problem, Remaining, Values, shared_offers};
use crate::schedule::rules::{Amounts, amounts, counted_driver, fits};

/// Keeps a claim well within what etcd stores.
const MOST_TYPES: usize = 600;

#[derive(Clone)]
pub struct Launch {
    pub pool: Arc<Pool>,
    pub pods: Vec<Arc<Pod>>,
    /// For how many more it keeps room, which are only expected.
    pub headroom: usize,
    /// Of all those pods, and of the daemons that every listed type runs.
    pub requests: Resources,
    /// The whole bill in dollars an hour, at its cheapest offering and with the CPU credits of `requests`.
    pub price: f64,
    /// The annotation of the commitment that it is bought to fill.
    pub commitment: Option<SmolStr>,
    /// Those whose devices its pods are to use, in order.
    drivers: Vec<SmolStr>,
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
pub(crate) struct LaunchTerms {
    /// Also holds the claim to the capacity type that it was priced at.
    pub highest_price: Option<f64>,
    pub most_types: Option<usize>,
}

impl Launch {
    /// Takes from `remaining` what its larger types add to the charge: at most an equal share of what is left.
    pub(crate) fn new(
        problem: &Problem,
        node: &NewNode,
        listing: &Listing,
        terms: &LaunchTerms,
        remaining: &mut Remaining,
        sharers: usize,
    ) -> Option<Self> {
        let pool = &problem.pools[node.pool];
        let sizes = pool.sizes();
        let share = |(charge, left): (&i64, &i64)| charge + left.max(&0) / sharers as i64;
        let allowed: Amounts = node.purchase.charge.iter().zip(&remaining.headroom).map(share).collect();
        let (mut types, limited) = (listing.types_holding(pool, &node.load), !allowed.is_empty());
        if limited {
            types.retain(|&kind| fits(sizes.charge(kind), &allowed));
        }
        let mut pods: Vec<_> = node.entries.iter().map(|&entry| problem.entries[entry].pod.clone()).collect();
        let mut requests = Resources::default();
        pods.iter().for_each(|pod| requests.add(&pod.class.requests));
        let headroom = pods.extract_if(.., |pod| pod.is_expected()).count();
        let has_credits = listing.count_credits(pool, &mut types, requests.get(resources::CPU), terms.highest_price);
        let relaxed = truncate(pool, node, &mut types, terms.most_types.unwrap_or(MOST_TYPES))?;
        requests.add(&least_overhead(pool, &types));
        let whole_price = |&kind: &u32| {
            let credits = pool.market.types()[kind as usize].extras.credits;
            listing.prices[kind as usize] + credits.cost(requests.get(resources::CPU))
        };
        let price = types.iter().take(if has_credits { usize::MAX } else { 1 }).map(whole_price).reduce(f64::min)?;
        let sells =
            |(_, sellers): &(&CapacityType, &FixedBitSet)| types.iter().any(|&kind| sellers.contains(kind as usize));
        let capacity_types = listing.sellers.iter().filter(sells).map(|(&capacity_type, _)| capacity_type).collect();
        if limited {
            let mut charge = node.purchase.charge.clone();
            types.iter().for_each(|&kind| amounts::raise(&mut charge, sizes.charge(kind)));
            amounts::add(&mut remaining.headroom, &node.purchase.charge, 1);
            amounts::add(&mut remaining.headroom, &charge, -1);
        }

        let (pool, market, narrowed) = (pool.model.clone(), pool.market.clone(), listing.narrowed.clone());
        let commitment = node.commitment.map(|index| problem.discounts.commitments[index].annotation.clone());
        let devices = node.entries.iter().filter_map(|&entry| problem.class_of(entry).devices());
        let drivers = devices.flat_map(|devices| devices.amounts.iter().filter_map(|(name, _)| counted_driver(name)));
        Some(Self {
            drivers: drivers.sorted().dedup().map(Into::into).collect(),
            pool,
            pods,
            headroom,
            requests,
            price,
            commitment,
            market,
            types,
            capacity_types,
            narrowed,
            relaxed,
        })
    }

    /// Cheapest first.
    pub fn instance_types(&self) -> impl Iterator<Item = &Arc<InstanceType>> {
        self.types.iter().map(|&kind| &self.market.types()[kind as usize])
    }

    pub(crate) fn confine_to(&mut self, zone: &str) {
        Arc::make_mut(&mut self.narrowed).add(labels::ZONE, Requirement::exactly(Some(zone)));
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
        settle_requirements(&all, &self.relaxed)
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
            (annotations::DRA_DRIVERS, (!self.drivers.is_empty()).then(|| self.drivers.join(","))),
            (annotations::POD_CLASSES, seats(|class| class.id)),
            (annotations::POD_KINS, seats(|class| class.kin)),
        ];
        let annotations = annotations.into_iter().filter_map(|(key, value)| Some((key.to_string(), value?)));
        let mut claim = claim_with(&self.pool, name, &self.requirements());
        claim.metadata.annotations.get_or_insert_default().extend(annotations);
        claim.spec.resources.requests = self.requests.clone().without_zeros().to_quantities();
        claim
    }
}

/// Keeps the cheapest types and those that `minValues` needs. Answers with the keys that are below the pool's.
fn truncate(pool: &CompiledPool, node: &NewNode, types: &mut Vec<u32>, most: usize) -> Option<Vec<(SmolStr, u32)>> {
    if pool.min_values.is_empty() {
        types.truncate(most);
        return Some(Vec::new());
    }
    let wanted: Vec<_> = pool.min_values.iter().map(|&(_, wanted)| wanted).collect();
    let mut values = Values::new(pool);
    let needed: Vec<bool> = types.iter().map(|&kind| values.add(kind, &wanted)).collect();
    (node.purchase.reservation.is_some() || values.meet(&node.flexibility.min_values)).then_some(())?;
    let mut spare = most.saturating_sub(needed.iter().filter(|&&needed| needed).count());
    let mut needed = needed.into_iter();
    types.retain(|_| needed.next() == Some(true) || spare.checked_sub(1).inspect(|&left| spare = left).is_some());
    let short = pool.min_values.iter().zip(values.counts()).filter(|((_, wanted), found)| found < wanted);
    Some(short.map(|((key, _), found)| (key.clone(), found)).collect())
}

fn least_overhead(pool: &CompiledPool, types: &[u32]) -> Resources {
    let sizes = pool.sizes();
    let mut daemon_groups = FixedBitSet::with_capacity(sizes.daemon_groups.len());
    let kinds = types.iter().take(if sizes.daemon_groups.len() > 1 { usize::MAX } else { 1 });
    daemon_groups.extend(kinds.map(|&kind| sizes.daemon_group_of[kind as usize]));
    let least = |a: Resources, b: Resources| a.iter().map(|(name, n)| (name.clone(), n.min(b.get(name)))).collect();
    daemon_groups
        .ones()
        .map(|daemon_group| sizes.daemon_groups[daemon_group].1.clone())
        .reduce(least)
        .unwrap_or_default()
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

/// The instance types that a claim may list, whatever its load. Many new nodes of a plan share one.
pub(crate) struct Listing {
    /// Cheapest first.
    types: Vec<u32>,
    /// For each of those, on each axis: the least room that it or any dearer one has.
    floors: Vec<Amounts>,
    /// By type, of its cheapest offer and without credits.
    pub prices: Vec<f64>,
    /// The burstable types, each with the price of its dearest offer.
    burstable: BTreeMap<u32, f64>,
    /// The types that are sold in each way.
    pub sellers: BTreeMap<CapacityType, FixedBitSet>,
    /// What the pods add to the pool's requirements.
    pub narrowed: Arc<Requirements>,
}

impl Listing {
    pub fn new(pool: &CompiledPool, node: &NewNode, highest_price: Option<f64>) -> Option<Self> {
        let (market, count) = (pool.market, pool.market.types().len());
        let mut narrowed = Requirements::default();
        node.offer_sets.iter().for_each(|offer_set| narrowed.add_all(&offer_set.requirements));
        if let Some(id) = &node.purchase.reservation {
            narrowed.add(labels::RESERVATION_ID, Requirement::exactly(Some(id)));
        }
        let (mut types, mut prices, mut sellers) = (Vec::new(), vec![f64::INFINITY; count], BTreeMap::new());
        let (sizes, mut burstable) = (pool.sizes(), BTreeMap::new());
        for offer in offers_within(pool, node, highest_price)?.ones().map(|rank| &market.offers()[rank]) {
            let (kind, capacity_type) = (offer.kind as usize, market.offering(offer).capacity_type);
            sellers.entry(capacity_type).or_insert_with(|| FixedBitSet::with_capacity(count)).insert(kind);
            if sizes.credits(offer.kind).rate > 0.0 {
                burstable.insert(offer.kind, offer.price);
            }
            if prices[kind].is_infinite() {
                prices[kind] = offer.price;
                types.push(offer.kind);
            }
        }
        let mut least = Amounts::from_elem(i64::MAX, pool.axes.count());
        let lower = |&kind: &u32| {
            least.iter_mut().zip(sizes.room(kind)).for_each(|(least, &room)| *least = room.min(*least));
            Amounts::from_slice(&least)
        };
        let mut floors: Vec<_> = types.iter().rev().map(lower).collect();
        floors.reverse();
        Some(Self { types, floors, prices, burstable, sellers, narrowed: Arc::new(narrowed) })
    }

    /// Cheapest first. Beyond some price every type is large enough, and those need no look.
    pub fn types_holding(&self, pool: &CompiledPool, load: &[i64]) -> Vec<u32> {
        let (doubtful, ample) = self.types.split_at(self.floors.partition_point(|floor| !fits(load, floor)));
        let (sizes, mut types) = (pool.sizes(), Vec::with_capacity(self.types.len()));
        types.extend(doubtful.iter().filter(|&&kind| fits(load, sizes.room(kind))));
        types.extend_from_slice(ample);
        types
    }

    /// Orders `types` by their price with the credits that pods of this much CPU cost, and drops those that it lifts
    /// above the highest. Answers whether any could cost credits.
    fn count_credits(&self, pool: &CompiledPool, types: &mut Vec<u32>, cpu: i64, highest: Option<f64>) -> bool {
        let sizes = pool.sizes();
        let credits = |kind: u32| sizes.credits(kind).cost(cpu);
        if !self.burstable.keys().any(|&kind| cpu <= sizes.room(kind)[0] && credits(kind) > 0.0) {
            return false;
        }
        if let Some(highest) = highest {
            types.retain(|&kind| self.burstable.get(&kind).is_none_or(|dearest| dearest + credits(kind) <= highest));
        }
        let price = |kind: u32| self.prices[kind as usize] + credits(kind);
        types.sort_by(|&a, &b| price(a).total_cmp(&price(b)));
        true
    }
}

/// The new node's offers, without the types that could launch above the highest price.
fn offers_within(pool: &CompiledPool, node: &NewNode, highest_price: Option<f64>) -> Option<FixedBitSet> {
    let market = pool.market;
    let mut offers = shared_offers(node.offer_sets.iter().map(Rc::as_ref))?;
    let priced_as = pool.capacity_type(node.purchase.rank);
    retain(&mut offers, |rank| {
        let offering = market.offering(&market.offers()[rank]);
        offering.reservation.as_ref().map(|reservation| &reservation.id) == node.purchase.reservation.as_ref()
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
