//! Nodes that hold the only place for their successor: those of a static pool at `limits.nodes`, and those in a full
//! capacity reservation. Their pods are down until it has started, so they go only on request.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::candidate::require;
use super::{Blocker, Reason, drift};
use crate::Snapshot;
use crate::model::{Action, Claim, Pool, guarded_evictions};
use crate::relocate::{self, Allowance, Proposal};
use crate::schedule::{Inputs, permitted_offers};

/// The pool's annotation turns on for one static pool what the gate does for all.
fn is_asked_for(cluster: &Snapshot, pool: &Pool, reason: Reason) -> bool {
    match reason.repairs() {
        true => cluster.gates.terminate_first_repair,
        false => cluster.gates.terminate_first_drift || (pool.is_static() && pool.tuning.drift_terminate_first),
    }
}

/// Its pods would race the daemon for the new node, which might then be just as full.
fn is_for_daemon_set(claim: &Claim, reason: Reason) -> bool {
    reason.rolls() && drift::is_for_daemon_set(claim)
}

/// Whether the node of a static pool that is at its limit may go.
pub(super) fn at_node_limit(inputs: Inputs, claim: &Claim, pool: &Pool, reason: Reason) -> Result<(), Blocker> {
    require(!is_for_daemon_set(claim, reason), Blocker::AtNodeLimitForDaemonSet)?;
    // `expireAfter` would soon terminate it first anyway, and its siblings with it.
    let is_doomed = reason.rolls() && drift::is_expiring(claim);
    let unasked = if reason.repairs() { Blocker::AtNodeLimitForRepair } else { Blocker::AtNodeLimit };
    require(is_doomed || is_asked_for(inputs.cluster, pool, reason), unasked)?;

    let can_launch = |catalog: &crate::Catalog| {
        let Some(market) = catalog.market(&pool.name) else { return false };
        permitted_offers(pool, market).ones().map(|rank| &market.offers()[rank]).any(|offer| {
            let (kind, offering) = (market.instance_type(offer), market.offering(offer));
            offer.available && !catalog.shortages.cover_in(&pool.name, pool.node_class(), &kind.name, offering)
        })
    };
    let in_its_place = || inputs.catalog.vacated_by(claim).is_some_and(|vacated| can_launch(&vacated));
    require(is_doomed || can_launch(inputs.catalog) || in_its_place(), Blocker::NothingToLaunch)
}

/// The claim's reservation, if the node may give up its place there.
pub(super) fn reservation<'c>(cluster: &Snapshot, claim: &'c Claim, reason: Reason) -> Option<&'c str> {
    let id = claim.label(joiner_api::labels::RESERVATION_ID)?;
    // Such a node hands the reservation's spare place on, so the next can wait for a replacement too.
    let is_handing_on = |other: &Arc<Claim>| {
        other.leaving_by().is_some_and(|command| !command.replacements.is_empty())
            && other.label(joiner_api::labels::RESERVATION_ID) == Some(id)
    };
    let is_allowed =
        is_asked_for(cluster, cluster.pools.get(&claim.pool)?, reason) && !is_for_daemon_set(claim, reason);
    (is_allowed && !cluster.claims_in(&claim.pool).any(is_handing_on)).then_some(id)
}

/// Of nodes whose pods have nowhere to go, the first whose own place in a reservation would be enough for them. Also
/// answers with those that have to stay all the same.
pub(super) fn in_reservation(
    inputs: Inputs,
    stuck: impl Iterator<Item = Arc<Claim>>,
    reason: Reason,
    allowance: &Allowance,
) -> (Option<Proposal>, Vec<(SmolStr, Blocker)>) {
    let (mut by_reservation, mut blocked) = (BTreeMap::<SmolStr, Vec<_>>::new(), Vec::new());
    for claim in stuck {
        let Some(id) = reservation(inputs.cluster, &claim, reason).map(SmolStr::from) else { continue };
        match can_drain(inputs, &claim, reason) {
            Ok(()) => by_reservation.entry(id).or_default().push(claim),
            Err(blocker) => blocked.push((claim.name.clone(), blocker)),
        }
    }
    let found = by_reservation.into_values().find_map(|claims| {
        let vacated = inputs.catalog.vacated_by(&claims[0])?;
        relocate::replace(Inputs { catalog: &vacated, ..inputs }, &claims, allowance).proposals.into_iter().next()
    });
    (found.map(|proposal| Proposal { action: Action::TerminateFirst, ..proposal }), blocked)
}

/// An evicted pod is not Ready again until the node has gone, so a PDB must let all go at once, or else a deadline.
pub(super) fn can_drain(Inputs { cluster, now, .. }: Inputs, claim: &Claim, reason: Reason) -> Result<(), Blocker> {
    let has_deadline = reason.repairs() || claim.object.spec.termination_grace_period.is_some();
    let mut evictions = guarded_evictions(cluster, claim, now).into_iter().filter(|_| !has_deadline);
    let short = evictions.find(|(pdb, count)| *count > cluster.pdbs[pdb].allowed);
    short.map_or(Ok(()), |(pdb, _)| Err(Blocker::PdbOutlastsNode { pdb }))
}
