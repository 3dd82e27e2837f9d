//! The nodes of a gang that has ended go as they came. They are empty, so in a budget they take one place.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::conditions;
use smol_str::SmolStr;

use super::{Blocker, Reason, Strategy, budget};
use crate::Snapshot;
use crate::model::{Claim, GangKey};
use crate::schedule::Inputs;

/// A command must taint all of its nodes within its time, and starts again if one of them gets a pod.
const MOST_IN_A_COMMAND: usize = 100;

/// The gang that a node was bought for, if it has no pod and no command has had to move any.
pub(super) fn gang_of<'c>(cluster: &Snapshot, claim: &'c Claim) -> Option<&'c GangKey> {
    let gang = claim.gang.as_deref()?;
    let mut pods = cluster.pods_on(&cluster.node_of(claim)?.name).iter();
    let is_idle = pods.all(|pod| pod.is_terminal() || pod.class.is_tied_to_node());
    (is_idle && claim.leaving_by().is_none_or(|command| command.reason.strategy() == Strategy::Delete)).then_some(gang)
}

/// How many places of a budget the claims take.
pub(super) fn places(cluster: &Snapshot, claims: &BTreeSet<SmolStr>) -> usize {
    claims
        .iter()
        .map(|name| cluster.claims().get(name).and_then(|it| gang_of(cluster, it)).ok_or(name))
        .unique()
        .count()
}

/// The candidates of one command each, in order. A limit of nodes per hour still counts every node.
pub(super) fn groups(Inputs { cluster, now, .. }: Inputs, candidates: Vec<Arc<Claim>>) -> Vec<Vec<Arc<Claim>>> {
    let (ganged, single): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|claim| gang_of(cluster, claim).is_some());
    let by_gang = ganged.into_iter().into_group_map_by(|claim| (claim.pool.clone(), claim.gang.clone()));
    let groups = by_gang.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).flat_map(|((pool, _), claims)| {
        let left = budget::left_this_hour(cluster, &cluster.pools[&pool], &BTreeSet::new(), now);
        claims[..claims.len().min(left)].chunks(MOST_IN_A_COMMAND).map(<[_]>::to_vec).collect_vec()
    });
    groups.chain(single.into_iter().map(|claim| vec![claim])).collect()
}

/// A node waits for those of its gang whose pods ended later. It does so for one `consolidateAfter` at most, because
/// short pods could keep another node from ever being ripe.
pub(super) fn is_in_step(cluster: &Snapshot, claim: &Claim, reason: Reason, now: Timestamp) -> Result<(), Blocker> {
    let waiting = || {
        let gang = claim.gang.as_deref().filter(|_| reason.strategy() == Strategy::Delete)?;
        let wait = cluster.pools.get(&claim.pool)?.consolidate_after()?;
        let until = claim.true_since(conditions::CONSOLIDATABLE)?.checked_add(wait).ok().filter(|&end| now < end)?;
        let is_behind = |other: &Arc<Claim>| {
            other.gang == claim.gang
                && (other.is_initialized() && !other.is_deleting() && !other.is(conditions::CONSOLIDATABLE))
                && gang_of(cluster, other).is_some()
        };
        cluster.claims_in(&claim.pool).any(is_behind).then(|| Blocker::GoesWithGang { gang: gang.clone(), until })
    };
    waiting().map_or(Ok(()), Err)
}
