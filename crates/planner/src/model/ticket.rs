//! The record that makes a launch happen once.
//!
//! A fleet request is sent only after each of its claims carries a ticket, and a claim keeps its ticket and its
//! finalizer until the outcome is known. So whoever finds every ticket of a launch may repeat the request, and whoever
//! finds only some knows that it was either never sent or answered a while ago.

use std::collections::{BTreeMap, BTreeSet};

use joiner_api::Resources;
use joiner_api::labels::annotations;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Claim;
use crate::Snapshot;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: SmolStr,
    pub count: u32,
    /// Which of the launch's instances, in order of id, is this claim's.
    pub ordinal: u32,
    /// Of the pool's owner. A successor rewrites it, which fences whatever its predecessor still has in flight.
    pub epoch: u32,
    /// The most that the instance can take of each resource that the pool limits.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub charge: BTreeMap<SmolStr, i64>,
}

impl Ticket {
    pub fn of(claim: &Claim) -> Option<Self> {
        serde_json::from_str(claim.annotation(annotations::LAUNCH)?).ok()
    }

    /// The ticket of a claim that does not know its instance yet.
    pub fn unresolved(claim: &Claim) -> Option<Self> {
        if claim.is_launched() { None } else { Self::of(claim) }
    }

    pub fn charge(&self) -> Resources {
        self.charge.iter().map(|(name, &amount)| (name.clone(), amount)).collect()
    }

    /// Whether every claim of this launch still carries its ticket.
    pub fn is_whole(&self, cluster: &Snapshot, pool: &str) -> bool {
        let held = cluster.claims_in(pool).filter_map(|claim| Self::of(claim)).filter(|other| other.id == self.id);
        held.map(|other| other.ordinal).collect::<BTreeSet<_>>().into_iter().eq(0..self.count)
    }
}

/// The launches whose instances may exist with no claim naming them yet.
pub fn unresolved_launches(cluster: &Snapshot) -> BTreeSet<SmolStr> {
    cluster.claims().values().filter_map(|claim| Ticket::unresolved(claim)).map(|ticket| ticket.id).collect()
}
