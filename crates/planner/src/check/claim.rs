//! What a new claim owes to its pool and to the catalog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::labels::{self, annotations};
use joiner_api::{Resources, resources};
use smol_str::SmolStr;

use super::simulation::Simulation;
use super::site::Site;
use super::{Rule, Violation};
use crate::limits::{self, Cap};
use crate::model::{Claim, Phase, Pool};
use crate::schedule::{Inputs, Launch};

const MOST_TYPES: usize = 600;

pub(super) fn judge(inputs: Inputs, launch: &Launch, site: &Site) -> Vec<Violation> {
    let Some(claim) = &site.claim else { return Vec::new() };
    let usable = |pool: &&Arc<Pool>| pool.is_ready() && !pool.is_static() && !pool.is_deleting();
    let Some(pool) = inputs.cluster.pools.get(&claim.pool).filter(usable) else {
        return vec![Rule::Claim.broken(format!("{} is for {:?}, which is no usable pool", site.name, claim.pool))];
    };
    let faults = [listing(claim, site), template(pool, claim, site), requests(launch, claim)];
    let fault = |fault| Rule::Claim.broken(format!("{} {fault}", site.name));
    let mut violations: Vec<_> = faults.into_iter().flatten().map(fault).collect();
    violations.extend(min_values(inputs, pool, claim, site));
    let cheapest = site.purchases().iter().map(|purchase| purchase.price).reduce(f64::min);
    if let Some(cheapest) = cheapest.filter(|&cheapest| !same_price(cheapest, launch.price)) {
        violations.push(Rule::Price.broken(format!("{} costs ${cheapest}/h, not ${}/h", site.name, launch.price)));
    }
    violations
}

pub(super) fn same_price(a: f64, b: f64) -> bool {
    (a - b).abs() < 1e-9
}

fn listing(claim: &Claim, site: &Site) -> Option<String> {
    let listed = claim.requirements.get(labels::INSTANCE_TYPE).and_then(|types| types.listed());
    let Some(listed) = listed.filter(|listed| (1..=MOST_TYPES).contains(&listed.len())) else {
        return Some(format!("does not list between 1 and {MOST_TYPES} instance types"));
    };
    let on_sale: BTreeSet<_> = site.purchases().iter().map(|purchase| &purchase.kind.name).dedup().collect();
    let unsold = listed.iter().find(|name| !on_sale.contains(name))?;
    Some(format!("lists {unsold}, of which it permits no available offering"))
}

fn template(pool: &Pool, claim: &Claim, site: &Site) -> Option<String> {
    if claim.object.spec.taints != pool.object.spec.template.spec.taints {
        return Some("does not have its pool's taints".into());
    }
    if claim.requirements.get(labels::HOSTNAME).is_some() {
        return Some("asks for a hostname".into());
    }
    let stray = site.machines().find(|machine| !machine.meets(&pool.requirements))?;
    Some(format!("permits what its pool does not: {}", site.describe(stray)))
}

fn requests(launch: &Launch, claim: &Claim) -> Option<String> {
    let mut total = Resources::default();
    for pod in &launch.pods {
        total.add(&pod.class.requests);
    }
    if launch.pods.is_empty() && launch.headroom == 0 {
        return Some("is for no pod".into());
    }
    (!total.fits_in(&claim.requests)).then(|| format!("requests {}, and its pods {total}", claim.requests))
}

fn min_values(inputs: Inputs, pool: &Pool, claim: &Claim, site: &Site) -> Option<Violation> {
    let relaxed = inputs.options.relax_min_values && claim.annotation(annotations::MIN_VALUES_RELAXED) == Some("true");
    let demands = claim.requirements.iter().chain(pool.requirements.iter().filter(|_| !relaxed));
    // A claim settles the value of any other label.
    let market = inputs.catalog.market(&pool.name)?;
    demands.filter(|(key, _)| market.decides(key)).find_map(|(key, requirement)| {
        let least = requirement.min_values? as usize;
        let kinds = site.purchases().iter().map(|purchase| purchase.kind).dedup_by(|a, b| a.name == b.name);
        let values = kinds.flat_map(|kind| kind.offerings.iter().filter_map(|offering| kind.label(offering, key)));
        let found = values.collect::<BTreeSet<_>>().len();
        (found < least)
            .then(|| Rule::MinValues.broken(format!("{} has {found} values of {key}, not {least}", site.name)))
    })
}

/// No pool that gains a claim can pass a limit, whichever types are bought.
pub(super) fn limits(simulation: &Simulation, launched: &[Site]) -> Vec<Violation> {
    let pools: BTreeSet<_> = launched.iter().flat_map(|site| &site.claim).map(|claim| &claim.pool).collect();
    let limited = pools.into_iter().filter_map(|name| simulation.inputs.cluster.pools.get(name));
    let passed = |pool: &Arc<Pool>| {
        let (name, limit, most) = pool.limits.iter().find_map(|(name, limit)| {
            let most =
                simulation.sites.iter().map(|site| charge(simulation, site, pool, name)).fold(0, i64::saturating_add);
            (most > limit).then_some((name, limit, most))
        })?;
        Some(Rule::Limits.broken(format!("pool {} could reach {most} of {name}, over its limit of {limit}", pool.name)))
    };
    limited.filter_map(passed).collect()
}

/// Nor can a group, or the cluster. Only launches that add to a resource are to blame for it. Dollars are counted at the
/// cheapest offering, as admission narrows each claim to what is left.
pub(super) fn shared_limits(simulation: &Simulation, launched: &[Site]) -> Vec<Violation> {
    let Inputs { cluster, catalog, .. } = simulation.inputs;
    let pools = launched.iter().flat_map(|site| &site.claim).map(|claim| &claim.pool).unique();
    let caps = pools.flat_map(|pool| limits::caps_of(cluster, pool)).unique_by(|cap| cap.scope.clone());
    let passed = |cap: Cap| {
        let total = |sites: &[Site], resource: &str| -> i64 {
            let of_site = |site: &Site| {
                let claim = site.claim.as_ref().filter(|claim| cap.covers(cluster, &claim.pool))?;
                let pool = cluster.pools.get(&claim.pool)?;
                if resource != limits::DOLLARS {
                    return Some(charge(simulation, site, pool, resource));
                }
                let cheapest = site.purchases().iter().map(|purchase| purchase.instance_price).reduce(f64::min);
                let price = cheapest.or_else(|| catalog.instance_price_of(claim))?;
                Some(charge(simulation, site, pool, resources::NODES) * (price * 1e6).round() as i64)
            };
            sites.iter().filter_map(of_site).sum()
        };
        let is_passed =
            |&(name, limit): &(&SmolStr, i64)| total(launched, name) > 0 && total(&simulation.sites, name) > limit;
        let (name, _) = cap.max.iter().find(is_passed)?;
        Some(Rule::Limits.broken(cap.breach(name).to_string()))
    };
    caps.filter_map(passed).collect()
}

fn charge(simulation: &Simulation, site: &Site, pool: &Pool, resource: &str) -> i64 {
    let Some(claim) = site.claim.as_ref().filter(|claim| claim.pool == pool.name) else { return 0 };
    let committed = site.leaving && claim.command.as_ref().is_some_and(|command| command.phase == Phase::Committed);
    if committed || site.is_deleting() || simulation.removed.contains(&claim.name) {
        return 0;
    }
    if resource == resources::NODES {
        return 1;
    }
    let largest = site.purchases().iter().map(|purchase| purchase.kind.capacity.get(resource)).max();
    largest.unwrap_or_else(|| claim.capacity.get(resource))
}

/// Claims that can use nothing but some set of reservations do not outnumber its free places.
pub(super) fn reservations(launched: &[Site]) -> Vec<Violation> {
    let places = |site: &Site| -> Option<BTreeMap<SmolStr, u32>> {
        let reservations = site.purchases().iter().map(|purchase| purchase.offering.reservation.as_ref());
        reservations.map(|reservation| reservation.map(|held| (held.id.clone(), held.free))).collect()
    };
    let pinned: Vec<_> = launched.iter().filter_map(places).filter(|places| !places.is_empty()).collect();
    let crowded = |set: &BTreeMap<SmolStr, u32>| {
        let claims = pinned.iter().filter(|own| own.keys().all(|id| set.contains_key(id))).count();
        let (free, ids) = (set.values().map(|&free| free as usize).sum::<usize>(), set.keys().join(", "));
        (claims > free).then(|| Rule::Reservation.broken(format!("{claims} claims need the {free} places of {ids}")))
    };
    pinned.iter().unique().filter_map(crowded).collect()
}
