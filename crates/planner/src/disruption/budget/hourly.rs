//! The limit on nodes per hour.
//!
//! A node that is gone leaves no trace, so each is booked in an annotation of its pool before it is deleted. That write
//! is conditional on the pool's version, so the limit holds across restarts, owners and stale views.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::annotations;
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Claim, Pool};

const HOUR: SignedDuration = SignedDuration::from_hours(1);
/// A booking names a time this far ahead, by which the deletion has happened.
const LEAD: SignedDuration = SignedDuration::from_secs(40);
/// With less time left than a request may take, it is made again.
const LEAST_LEAD: SignedDuration = SignedDuration::from_secs(20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Booking {
    /// The claims may be deleted now.
    Made,
    /// This must first be written to the pool's [`annotations::RECENT_DISRUPTIONS`].
    Needed(String),
    Refused,
}

/// What stands between some of the pool's claims and their deletion.
pub fn book(pool: &Pool, claims: &[SmolStr], now: Timestamp) -> Booking {
    let Some(most) = pool.tuning.budget_nodes_per_hour else { return Booking::Made };
    let mut booked = recent(pool, now);
    if claims.iter().all(|claim| booked.get(claim).is_some_and(|by| by.duration_since(now) >= LEAST_LEAD)) {
        return Booking::Made;
    }
    let by = Timestamp::from_second((now + LEAD).as_second()).unwrap_or(now);
    booked.extend(claims.iter().map(|claim| (claim.clone(), by)));
    if booked.len() > most { Booking::Refused } else { Booking::Needed(serde_json::json!(booked).to_string()) }
}

/// How many nodes have left within the hour, or are about to.
pub(super) fn used(cluster: &Snapshot, pool: &Pool, permitted: &BTreeSet<SmolStr>, now: Timestamp) -> usize {
    let booked = recent(pool, now);
    let is_promised =
        |claim: &&Arc<Claim>| !claim.is_deleting() && (claim.leaving_by().is_some() || permitted.contains(&claim.name));
    let promised = cluster.claims_in(&pool.name).filter(is_promised);
    promised.filter(|claim| !booked.contains_key(&claim.name)).count() + booked.len()
}

/// When the hour has room again, if the nodes that are gone fill it.
pub(super) fn full_until(pool: &Pool, now: Timestamp) -> Option<Timestamp> {
    let most = pool.tuning.budget_nodes_per_hour?;
    let mut times: Vec<_> = recent(pool, now).into_values().collect();
    times.sort();
    times.get(times.len().checked_sub(most)?)?.checked_add(HOUR).ok()
}

/// A record that a person has damaged reads as empty.
fn recent(pool: &Pool, now: Timestamp) -> BTreeMap<SmolStr, Timestamp> {
    let text = pool.object.metadata.annotations.as_ref().and_then(|all| all.get(annotations::RECENT_DISRUPTIONS));
    let mut booked: BTreeMap<_, Timestamp> = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    booked.retain(|_, by| now.duration_since(*by) < HOUR);
    booked
}
