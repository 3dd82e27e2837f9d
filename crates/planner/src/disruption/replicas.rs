//! Static pools, which keep a fixed number of nodes whatever the pods need.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::resources;

use super::local::LocalVolumes;
use crate::Snapshot;
use crate::model::{Claim, Pool};

#[derive(Debug, Clone, PartialEq)]
pub enum Scaling {
    Steady,
    Create(usize),
    Delete(Vec<Arc<Claim>>),
}

/// What brings a static pool to its `replicas`. Budgets do not apply.
pub fn scale(cluster: &Snapshot, pool: &Pool, now: Timestamp) -> Scaling {
    let Some(wanted) = wanted(pool).filter(|_| !pool.is_deleting()) else { return Scaling::Steady };
    let mut claims: Vec<_> = counted(cluster, pool).collect();
    if claims.len() > wanted {
        let local = LocalVolumes::find(cluster);
        claims.sort_by(|a, b| {
            let (a, b) = (worth(cluster, &local, a, now), worth(cluster, &local, b, now));
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        return Scaling::Delete(claims[..claims.len() - wanted].iter().copied().cloned().collect());
    }
    match (wanted - claims.len()).min(headroom(cluster, pool)) {
        missing if missing > 0 && pool.is_ready() => Scaling::Create(missing),
        _ => Scaling::Steady,
    }
}

/// Whether `limits.nodes` leaves a complete static pool no room for a replacement. A node that may go all the same is
/// deleted with none to wait for, and [`scale`] then makes up for it.
pub fn terminates_first(pool: &Pool) -> bool {
    wanted(pool).is_some_and(|wanted| node_limit(pool) <= wanted)
}

/// How many nodes a pool that terminates first must have for none to count as unavailable. Zero for any other.
pub(super) fn owed(pool: &Pool) -> usize {
    if terminates_first(pool) { node_limit(pool) } else { 0 }
}

/// How many drifted nodes the pool has the means to replace now.
pub(super) fn spare(cluster: &Snapshot, pool: &Pool) -> usize {
    match wanted(pool).and_then(|wanted| wanted.checked_sub(counted(cluster, pool).count())) {
        _ if !pool.is_ready() || pool.is_deleting() => 0,
        // It is shrinking.
        None => 0,
        Some(_) if terminates_first(pool) => usize::MAX,
        // The nodes that it lacks come first.
        Some(missing) => headroom(cluster, pool).saturating_sub(missing),
    }
}

/// Whether the replacements that commands have yet to create would take the pool past `limits.nodes`.
pub(super) fn is_overbooked(cluster: &Snapshot, pool: &Pool) -> bool {
    booked(cluster, pool) > node_limit(pool)
}

fn wanted(pool: &Pool) -> Option<usize> {
    pool.object.spec.replicas.map(|replicas| usize::try_from(replicas).unwrap_or(0))
}

/// A node and the replacement that it is waiting for count as one.
fn counted<'a>(cluster: &'a Snapshot, pool: &Pool) -> impl Iterator<Item = &'a Arc<Claim>> {
    let is_understudy = |claim: &Claim| {
        let mut replaced = claim.replaces.iter().filter_map(|name| cluster.claims().get(name));
        replaced.any(|old| {
            !old.is_deleting() && old.leaving_by().is_some_and(|command| command.replacements.contains(&claim.name))
        })
    };
    cluster.claims_in(&pool.name).filter(move |claim| !claim.is_deleting() && !is_understudy(claim))
}

fn headroom(cluster: &Snapshot, pool: &Pool) -> usize {
    node_limit(pool).saturating_sub(booked(cluster, pool))
}

/// `limits.nodes` counts deleting claims too, and a replacement from when its command is recorded.
fn booked(cluster: &Snapshot, pool: &Pool) -> usize {
    let staying = cluster.claims_in(&pool.name).filter(|claim| !claim.is_deleting());
    let promised = staying.filter_map(|claim| claim.leaving_by()).flat_map(|command| &command.replacements);
    cluster.claims_in(&pool.name).count() + promised.filter(|name| !cluster.claims().contains_key(*name)).count()
}

fn node_limit(pool: &Pool) -> usize {
    pool.limits.stated(resources::NODES).map_or(usize::MAX, |limit| usize::try_from(limit).unwrap_or(0))
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Unlaunched,
    Empty,
    /// The replacement of a node that stays after all.
    CalledOff,
    Occupied,
    Protected,
    HoldsData,
}

/// The least is deleted first.
fn worth(cluster: &Snapshot, local: &LocalVolumes, claim: &Claim, now: Timestamp) -> (Tier, f64) {
    let node = cluster.node_of(claim);
    let pods = node.iter().flat_map(|node| cluster.pods_on(&node.name)).filter(|pod| pod.is_active());
    let tier = if !claim.is_launched() {
        Tier::Unlaunched
    } else if node.is_some_and(|node| local.on(node).is_some()) {
        Tier::HoldsData
    } else if node.is_some_and(|node| node.do_not_disrupt || cluster.holder(claim, node, now).is_some())
        || pods.clone().any(|pod| pod.is_protected(now) || pod.is_bare())
    {
        Tier::Protected
    } else if pods.clone().all(|pod| pod.class.is_tied_to_node()) {
        Tier::Empty
    } else if claim.replaces.iter().filter_map(|name| cluster.claims().get(name)).any(|old| !old.is_deleting()) {
        Tier::CalledOff
    } else {
        Tier::Occupied
    };
    let age = now.duration_since(claim.created()).as_secs_f64();
    let lifetime = claim.object.spec.expire_after.duration().filter(|lifetime| !lifetime.is_zero());
    let life_left = lifetime.map_or(1.0, |lifetime| (1.0 - age / lifetime.as_secs_f64()).clamp(0.0, 1.0));
    (tier, pods.map(|pod| cluster.eviction_weight(pod)).sum::<f64>() * life_left)
}
