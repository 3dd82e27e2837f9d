//! All-or-nothing room for gangs.
//!
//! [`review`] compares a gang's record with the cluster, and answers with the next record and the claims to create
//! before it is written. Those claims wait until [`may_launch`], and are [`surplus`] once no record names them.

mod purchase;
mod review;
mod search;
mod seating;
mod status;

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::NodeClaim;
use joiner_api::labels::annotations;
use smol_str::SmolStr;

pub use self::review::review;
pub use self::status::{request_status, summary};
use crate::Snapshot;
use crate::model::{Booking, Claim, Gang, GangKey, GangPhase};
use crate::schedule::{Launch, Plan};

/// Why a surplus claim is deleted, as metrics and the history say it.
pub const GIVEN_BACK: &str = "gang_incomplete";

pub struct Review {
    pub booking: Booking,
    /// The room that is new in the record.
    pub plan: Plan,
    /// In step with the plan's launches.
    pub names: Vec<SmolStr>,
}

/// Those that Joiner serves, in the order in which they get their turns.
pub fn queue(cluster: &Snapshot) -> Vec<Arc<Gang>> {
    let served = cluster.gangs().values().filter(|gang| gang.is_served());
    served
        .sorted_by_key(|gang| {
            (gang.booking.phase != GangPhase::Buying, gang.booking.provisioned.is_none(), gang.created())
        })
        .cloned()
        .collect()
}

/// Its seats are in the gang's record, and not on the claim, where a pool's plan would fill them or hint pods to them.
pub fn claim_for(gang: &GangKey, launch: &Launch, name: &str) -> NodeClaim {
    let mut claim = launch.to_claim(name);
    let own = claim.metadata.annotations.get_or_insert_default();
    own.retain(|key, _| ![annotations::POD_CLASSES, annotations::POD_KINS].contains(&key.as_str()));
    own.insert(annotations::GANG.into(), gang.to_annotation());
    claim
}

/// Tells the claims that may be launched. A gang's go together, and only while all of its room is to be had.
pub fn may_launch(cluster: &Snapshot) -> impl Fn(&Claim) -> bool {
    let is_sound = |host: &&SmolStr| {
        cluster.is_staying(host) && cluster.claims().get(*host).is_none_or(|claim| !purchase::is_refused(claim))
    };
    let cleared = std::cell::OnceCell::new();
    move |claim| {
        let Some(key) = claim.gang.as_deref() else { return true };
        let cleared: &BTreeSet<_> = cleared.get_or_init(|| {
            let booked = cluster.gangs().values().map(|gang| (&gang.key, gang.booking.hosts()));
            let whole = booked.filter(|(_, hosts)| hosts.iter().all(is_sound));
            whole.flat_map(|(key, hosts)| hosts.into_iter().map(move |host| (key, host))).collect()
        });
        cleared.contains(&(key, &claim.name))
    }
}

/// The Nodes that a new record takes for lost only because the snapshot lacks them.
pub fn unseen_nodes(cluster: &Snapshot, old: &Booking, new: &Booking) -> Vec<SmolStr> {
    let dropped = (&old.hosts() - &new.hosts()).into_iter().filter_map(|host| cluster.claims().get(host));
    let unseen = dropped.filter(|claim| !claim.is_deleting() && cluster.node_of(claim).is_none());
    unseen.filter_map(|claim| claim.node_name().map(SmolStr::from)).collect()
}

pub fn surplus(cluster: &Snapshot, now: Timestamp) -> impl Iterator<Item = &Arc<Claim>> {
    cluster.claims().values().filter(move |claim| is_surplus(cluster, claim, now))
}

/// Whether it is to be given back at once. A node that its gang has had, or that pods use, is left to consolidation.
pub fn is_surplus(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
    let Some(key) = claim.gang.as_deref() else { return false };
    let is_in_use = || {
        let has_pods =
            |node| cluster.pods_on(node).iter().any(|pod| !pod.is_terminal() && !pod.class.is_tied_to_node());
        cluster.nodes_of(claim).any(|node| node.do_not_disrupt || has_pods(&node.name))
    };
    let is_part_of_a_failure = || {
        let gang = cluster.gangs().get(key).filter(|gang| gang.created() <= claim.created());
        gang.is_some_and(|gang| gang.booking.provisioned.is_none() && !gang.booking.uid.is_empty())
            && cluster.node_of(claim).is_some()
            && cluster.pauses.of(&claim.pool, now).is_none()
    };
    (!claim.is_deleting() && claim.leaving_by().is_none() && cluster.booker(&claim.name).is_none())
        && (!claim.is_initialized() || is_part_of_a_failure())
        && !is_in_use()
}
