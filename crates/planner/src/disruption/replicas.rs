//! Static pools, which keep a fixed number of nodes whatever the pods need.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::resources;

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
        claims.sort_by(|a, b| {
            let (a, b) = (worth(cluster, a, now), worth(cluster, b, now));
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        return Scaling::Delete(claims[..claims.len() - wanted].iter().copied().cloned().collect());
    }
    match (wanted - claims.len()).min(headroom(cluster, pool)) {
        missing if missing > 0 && pool.is_ready() => Scaling::Create(missing),
        _ => Scaling::Steady,
    }
}

/// Whether a drifted node of the pool is deleted with no replacement to wait for. [`scale`] then makes up for it.
pub fn terminates_first(pool: &Pool) -> bool {
    pool.tuning.drift_terminate_first && is_at_limit(pool)
}

/// Whether `limits.nodes` leaves a complete static pool no room for a replacement.
pub(super) fn is_at_limit(pool: &Pool) -> bool {
    wanted(pool).is_some_and(|wanted| node_limit(pool) <= wanted)
}

/// How many nodes a pool that terminates first must have for none to count as unavailable. Zero for any other.
pub(super) fn owed(pool: &Pool) -> usize {
    if terminates_first(pool) { node_limit(pool) } else { 0 }
}

/// How many drifted nodes the pool has the means to replace now.
pub(super) fn spare(cluster: &Snapshot, pool: &Pool) -> usize {
    let is_shrinking = Some(counted(cluster, pool).count()) > wanted(pool);
    if is_shrinking || !pool.is_ready() || pool.is_deleting() {
        0
    } else if terminates_first(pool) {
        usize::MAX
    } else {
        headroom(cluster, pool)
    }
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

/// `limits.nodes` counts deleting claims too.
fn headroom(cluster: &Snapshot, pool: &Pool) -> usize {
    node_limit(pool).saturating_sub(cluster.claims_in(&pool.name).count())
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
}

/// The least is deleted first.
fn worth(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> (Tier, f64) {
    let node = cluster.node_of(claim);
    let pods = node.iter().flat_map(|node| cluster.pods_on(&node.name)).filter(|pod| pod.is_active());
    let tier = if !claim.is_launched() {
        Tier::Unlaunched
    } else if node.is_some_and(|node| node.do_not_disrupt) || pods.clone().any(|pod| pod.is_protected(now)) {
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
    (tier, pods.map(|pod| pod.eviction_cost()).sum::<f64>() * life_left)
}
