//! What evicting a node's pods costs, and for how long the saving that it buys can be counted on.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::NodeClaim;
use joiner_api::labels::annotations::STRANDED;

use crate::Snapshot;
use crate::backoff::Backoff;
use crate::model::Claim;
use crate::schedule::Launch;

/// In dollars, for an ordinary pod of a pool that states no price. The replay benchmark shows what others would do.
pub const EVICTION_PRICE: f64 = 0.025;

/// Each move in a row makes the next this many times as dear, so that any loop of moves dies down.
const AGAIN: f64 = 4.0;
const DEAR_FOR: Backoff = Backoff::new(Duration::from_mins(30), Duration::from_hours(16));

/// Demand follows the day, so no saving is counted on for more than a quarter of one.
pub(super) const LONGEST_SAVING: SignedDuration = SignedDuration::from_hours(6);
/// A node that has stood for a minute is expected to stand for two and a half hours. One that was bought a moment ago
/// tells more of a change that is under way than of what will last.
const STANDING: i32 = 150;

#[derive(Debug, Clone, Copy)]
pub(super) struct Evictions {
    /// As Karpenter weighs them: 1 for the node, and about 1 for each pod.
    pub weight: f64,
    /// In dollars.
    pub price: f64,
    /// The same, once no pod has been moved lately.
    pub usual_price: f64,
}

impl Evictions {
    pub fn of(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> Self {
        let each = cluster.pools.get(&claim.pool).and_then(|pool| pool.tuning.eviction_price).unwrap_or(EVICTION_PRICE);
        let mut all = Self { weight: 1.0, price: 0.0, usual_price: 0.0 };
        let pods = cluster.node_of(claim).map_or(&[][..], |node| cluster.pods_on(&node.name));
        for pod in pods.iter().filter(|pod| pod.is_reschedulable()) {
            let (weight, moves) = (cluster.eviction_weight(pod).max(0.0), cluster.moves_of(pod, now));
            all.weight += weight;
            all.usual_price += weight * each;
            all.price += weight * each;
            // This holds at any price and weight, as it is what ends a loop.
            if now.duration_since(pod.created).unsigned_abs() < DEAR_FOR.pause(moves) {
                all.price += (weight * each).max(EVICTION_PRICE) * (AGAIN.powi(moves.min(20) as i32) - 1.0);
            }
        }
        all
    }
}

/// How long a saving on this node will last, where its pool's pods are all made anew within `turnover`.
pub(super) fn lasting(claim: &Claim, turnover: Option<SignedDuration>, now: Timestamp) -> SignedDuration {
    let standing = now.duration_since(claim.created()).clamp(SignedDuration::ZERO, LONGEST_SAVING) * STANDING;
    standing.min(turnover.unwrap_or(LONGEST_SAVING)).min(LONGEST_SAVING)
}

/// The launch's claim. If it is bought for pods that a move has stranded, it keeps their count over a restart.
pub fn claim_for(cluster: &Snapshot, launch: &Launch, name: &str, now: Timestamp) -> NodeClaim {
    let mut claim = launch.to_claim(name);
    let waiting = launch.pods.iter().filter(|pod| pod.node.is_none());
    if let Some(moves) = waiting.map(|pod| cluster.moves_of(pod, now)).max().filter(|&moves| moves > 0) {
        claim.metadata.annotations.get_or_insert_default().insert(STRANDED.into(), moves.to_string());
    }
    claim
}
