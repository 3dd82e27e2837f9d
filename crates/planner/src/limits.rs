//! Limits that several pools share: those of a group, and that of the whole cluster.
//!
//! The pools may be on different replicas, and no replica sees another's launch coming. So each first writes on its
//! claims the most that they can take, then reads all claims up to that write, and launches only if [`breach_by`] finds
//! nothing. Of two launches that race, the later write sees the earlier one.

use std::collections::BTreeMap;
use std::fmt;

use joiner_api::tuning::{DOLLARS_PER_HOUR, GroupMax, LIMIT_GROUP_MAX};
use joiner_api::{Resources, labels, resources};
use serde::Serialize;
use smol_str::SmolStr;

use crate::model::{Claim, Pool, Ticket};
use crate::{Catalog, Snapshot};

/// Stands among the resources of a cap, in millionths of a dollar an hour. It counts instances alone.
pub const DOLLARS: &str = DOLLARS_PER_HOUR;
const MILLION: f64 = 1e6;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Scope {
    Group(SmolStr),
    Cluster,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cap {
    pub scope: Scope,
    /// Never empty. Where a group's pools disagree, the least that any states.
    pub max: Resources,
}

/// Why a cap allows no further node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Breach {
    pub scope: Scope,
    pub resource: SmolStr,
    pub limit: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "another node would pass the {} limit of {} of ", self.resource, self.limit)?;
        match &self.scope {
            Scope::Group(name) => write!(f, "group {name} ({LIMIT_GROUP_MAX})"),
            Scope::Cluster => f.write_str("the cluster (JOINER_LIMIT_CLUSTER_MAX)"),
        }
    }
}

/// With the dollars under [`DOLLARS`].
pub fn amounts(max: &GroupMax) -> Resources {
    let mut all = max.resources.clone();
    if let Some(dollars) = max.dollars_per_hour {
        all.set(DOLLARS, millionths(dollars));
    }
    all
}

/// The caps that a pool's launches must keep to.
pub fn caps_of(cluster: &Snapshot, pool: &str) -> Vec<Cap> {
    let groups = cluster.pools.get(pool).into_iter().flat_map(|pool| &pool.tuning.limit_groups);
    let of_groups = groups.map(|group| {
        let mut max = GroupMax::default();
        cluster.pools.values().filter_map(|pool| stated(pool, &group.name)).for_each(|own| max.tighten(own));
        Cap { scope: Scope::Group(group.name.clone()), max: amounts(&max) }
    });
    let of_cluster = Cap { scope: Scope::Cluster, max: cluster.cluster_max.clone() };
    of_groups.chain([of_cluster]).filter(|cap| !cap.max.is_empty()).collect()
}

/// The cap that these claims of one launch pass, once every launch that has a ticket takes the most that it can.
pub fn breach_by(cluster: &Snapshot, catalog: &Catalog, launch: &[&Claim]) -> Option<Breach> {
    caps_of(cluster, &launch.first()?.pool).into_iter().find_map(|cap| {
        let charges: BTreeMap<_, _> = cap
            .claims(cluster)
            .filter_map(|claim| Some((&claim.name, cap.taken_by(cluster, catalog, claim)?)))
            .collect();
        let mut left = cap.max.clone();
        charges.values().for_each(|charge| left.subtract(charge));
        launch.iter().find_map(|claim| {
            let (mut left, own) = (left.clone(), charges.get(&claim.name)?);
            claim.replaces.iter().filter_map(|name| charges.get(name)).for_each(|credit| left.add(credit));
            let (resource, _) = left.iter().find(|&(name, left)| left < 0 && own.get(name) > 0)?;
            Some(cap.breach(resource))
        })
    })
}

/// The cap that has no room for a second node like this one. Were it deleted, another pool could take its place.
/// `headrooms` keeps what is counted for the next claim of the same snapshot.
pub(crate) fn contested(
    cluster: &Snapshot,
    catalog: &Catalog,
    claim: &Claim,
    headrooms: &mut BTreeMap<Scope, Resources>,
) -> Option<Breach> {
    caps_of(cluster, &claim.pool).into_iter().find_map(|cap| {
        let left = headrooms.entry(cap.scope.clone()).or_insert_with(|| cap.headroom(cluster, catalog));
        let own = cap.charge_of(catalog, claim);
        let (resource, _) = own.iter().find(|&(name, taken)| taken > left.get(name).max(0))?;
        Some(cap.breach(resource))
    })
}

impl Cap {
    pub fn covers(&self, cluster: &Snapshot, pool: &str) -> bool {
        match &self.scope {
            Scope::Group(name) => cluster.pools.get(pool).is_some_and(|pool| stated(pool, name).is_some()),
            Scope::Cluster => true,
        }
    }

    /// What one node takes of each capped resource.
    pub fn charge(&self, capacity: &Resources, price: f64) -> Resources {
        footprint(capacity, price, &self.max)
    }

    /// A claim that has yet to be admitted is charged the most that any of its types takes.
    pub fn charge_of(&self, catalog: &Catalog, claim: &Claim) -> Resources {
        self.recorded(catalog, claim, &claim.capacity).unwrap_or_else(|| {
            let mut most = self.charge(&claim.requests, 0.0);
            let Some(market) = catalog.market(&claim.pool) else { return most };
            let listed = claim.requirements.get(labels::INSTANCE_TYPE).and_then(|types| types.listed());
            for kind in listed.into_iter().flatten().filter_map(|name| market.find_type(name)) {
                let allowed = market.offers_of(kind).filter(|offer| {
                    let sold_as = market.offering(offer).capacity_type.as_str();
                    claim.requirements.allows(labels::CAPACITY_TYPE, Some(sold_as))
                });
                let price = allowed.map(|offer| offer.instance_price).fold(0.0, f64::max);
                most.raise_to(&self.charge(&market.types()[kind].capacity, price));
            }
            most
        })
    }

    /// What is left for a plan, which may be negative. A command's replacements take the place of its old nodes, so the
    /// two are charged the larger of their sums.
    pub fn headroom(&self, cluster: &Snapshot, catalog: &Catalog) -> Resources {
        let mut left = self.max.clone();
        let mut commands: BTreeMap<&SmolStr, [Resources; 2]> = BTreeMap::new();
        for claim in self.claims(cluster) {
            let charge = self.taken_by(cluster, catalog, claim).unwrap_or_else(|| self.charge_of(catalog, claim));
            match &claim.command {
                Some(command) => {
                    commands.entry(&command.id).or_default()[usize::from(claim.leaving_by().is_some())].add(&charge);
                }
                None => left.subtract(&charge),
            }
        }
        for [mut new, old] in commands.into_values() {
            new.raise_to(&old);
            left.subtract(&new);
        }
        left
    }

    pub fn breach(&self, resource: &str) -> Breach {
        let limit = match self.max.get(resource) {
            amount if resource == DOLLARS => format!("${}", amount as f64 / MILLION),
            amount => resources::format_amount(resource, amount),
        };
        Breach { scope: self.scope.clone(), resource: resource.into(), limit }
    }

    /// As with a pool's own limits, a claim that is being deleted does not count.
    pub(crate) fn claims<'a>(&'a self, cluster: &'a Snapshot) -> impl Iterator<Item = &'a Claim> {
        let claims = cluster.claims().values().map(|claim| &**claim);
        claims.filter(move |claim| !claim.is_deleting() && self.covers(cluster, &claim.pool))
    }

    /// `None` for a claim that has neither an instance nor a ticket.
    pub(crate) fn taken_by(&self, cluster: &Snapshot, catalog: &Catalog, claim: &Claim) -> Option<Resources> {
        self.recorded(catalog, claim, capacity(cluster, claim))
    }

    fn recorded(&self, catalog: &Catalog, claim: &Claim, capacity: &Resources) -> Option<Resources> {
        let ticket = || Ticket::of(claim).map(|ticket| ticket.charge());
        let price_in = |charge: &Resources| charge.get(DOLLARS) as f64 / MILLION;
        if claim.is_launched() && !capacity.is_empty() {
            // The catalog may not list the offering, for instance while its node class is not ready.
            let price = |_| catalog.instance_price_of(claim).or_else(|| ticket().as_ref().map(price_in));
            return Some(self.charge(capacity, self.max.stated(DOLLARS).and_then(price).unwrap_or(0.0)));
        }
        // A ticket from before the cap names none of its resources.
        let mut most = ticket().or_else(|| claim.is_launched().then(Resources::default))?;
        most.raise_to(&claim.requests);
        Some(self.charge(&most, price_in(&most)))
    }
}

/// What one node takes of each resource in `limits`.
pub(crate) fn footprint(capacity: &Resources, price: f64, limits: &Resources) -> Resources {
    let taken = |name: &str| match name {
        resources::NODES => 1,
        DOLLARS => millionths(price),
        _ => capacity.get(name),
    };
    limits.iter().map(|(name, _)| (name.clone(), taken(name))).collect()
}

/// A Node reports its extended resources late, so the claim's estimate stands until it is initialized.
pub(crate) fn capacity<'a>(cluster: &'a Snapshot, claim: &'a Claim) -> &'a Resources {
    cluster.node_of(claim).filter(|_| claim.is_initialized()).map_or(&claim.capacity, |node| &node.capacity)
}

fn stated<'a>(pool: &'a Pool, group: &str) -> Option<&'a GroupMax> {
    pool.tuning.limit_groups.iter().find(|own| own.name == group).map(|own| &own.max)
}

fn millionths(dollars: f64) -> i64 {
    (dollars * MILLION).round() as i64
}
