//! The cluster at one moment, and which part of it a replica exports.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use joiner_planner::model::{Claim, Node};
use joiner_planner::{Catalog, Snapshot};
use smol_str::SmolStr;

pub struct Scope {
    pub cluster: Arc<Snapshot>,
    pub catalog: Arc<Catalog>,
    pub is_synced: bool,
    /// The replica's own, each with its epoch.
    pub pools: BTreeMap<SmolStr, u32>,
    pub duties: bool,
    pub now: Timestamp,
}

impl Scope {
    pub(crate) fn has_claim(&self, claim: &Claim) -> bool {
        self.pools.contains_key(&claim.pool)
    }

    pub(crate) fn has_node(&self, node: &Node) -> bool {
        self.cluster.claim_of(node).map_or(self.duties, |claim| self.has_claim(claim))
    }

    pub(crate) fn age(&self, since: Timestamp) -> f64 {
        seconds_between(since, self.now)
    }
}

pub(crate) fn seconds_between(start: Timestamp, end: Timestamp) -> f64 {
    end.duration_since(start).as_secs_f64().max(0.0)
}
