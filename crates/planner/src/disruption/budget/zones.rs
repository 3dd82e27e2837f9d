//! The limit on how many of a pool's zones have nodes leaving at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::{conditions, labels};
use smol_str::SmolStr;

use super::is_counted;
use crate::Snapshot;
use crate::model::{Claim, Pool};

pub type Zones = BTreeSet<SmolStr>;

/// The zones in which a command, a reboot or a permit holds a node, until that node gives its place in the budget back.
pub fn busy(cluster: &Snapshot, pool: &str, permitted: &BTreeSet<SmolStr>) -> Zones {
    let claims = cluster.claims_in(pool).filter(|claim| is_counted(claim));
    let held =
        claims.filter(|claim| claim.leaving_by().is_some() || claim.is_rebooting() || permitted.contains(&claim.name));
    held.map(|claim| zone_of(claim)).collect()
}

/// Whether the pool keeps to its limit with these claims leaving, beside those that are.
pub fn allow(cluster: &Snapshot, pool: &Pool, permitted: &BTreeSet<SmolStr>) -> bool {
    pool.tuning.budget_zones_at_once.is_none_or(|most| busy(cluster, &pool.name, permitted).len() <= most)
}

/// The busy zones, if they are what the claim has to wait for.
pub(in crate::disruption) fn awaited<'a>(pool: &Pool, busy: &'a Zones, claim: &Claim) -> Option<&'a Zones> {
    let wanted = busy.len() + usize::from(!busy.contains(&zone_of(claim)));
    pool.tuning.budget_zones_at_once.filter(|most| wanted > *most).map(|_| busy)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Backlog {
    newest_drift: Option<Timestamp>,
    candidates: usize,
}

/// The sets of candidates to try in turn, each within every pool's limit. With no limits that is one set, of all.
///
/// First comes the zone whose newest drift is oldest, then the one with the fewest candidates. So a roll finishes the
/// zone that it has begun, and a zone in which nodes keep drifting cannot keep the turn.
pub(in crate::disruption) fn choices(cluster: &Snapshot, candidates: Vec<Arc<Claim>>) -> Vec<Vec<Arc<Claim>>> {
    let limit = |claim: &Claim| cluster.pools.get(&claim.pool)?.tuning.budget_zones_at_once;
    let mut backlogs: BTreeMap<(&SmolStr, usize), BTreeMap<SmolStr, Backlog>> = BTreeMap::new();
    for (claim, most) in candidates.iter().filter_map(|claim| Some((claim, limit(claim)?))) {
        let backlog = backlogs.entry((&claim.pool, most)).or_default().entry(zone_of(claim)).or_default();
        backlog.newest_drift = backlog.newest_drift.max(claim.true_since(conditions::DRIFTED));
        backlog.candidates += 1;
    }
    let mut turns: BTreeMap<(SmolStr, SmolStr), usize> = BTreeMap::new();
    for ((pool, most), zones) in backlogs {
        let busy = busy(cluster, pool, &BTreeSet::new());
        let idle = zones.into_iter().filter(|(zone, _)| !busy.contains(zone)).sorted_by_key(|(_, backlog)| *backlog);
        let at_once = most.saturating_sub(busy.len()).max(1);
        turns.extend(idle.enumerate().map(|(rank, (zone, _))| ((pool.clone(), zone), rank / at_once)));
    }
    let Some(&last) = turns.values().max() else { return vec![candidates] };
    let is_in = |claim: &Claim, turn| turns.get(&(claim.pool.clone(), zone_of(claim))).is_none_or(|own| *own == turn);
    (0..=last).map(|turn| candidates.iter().filter(|claim| is_in(claim, turn)).cloned().collect()).collect()
}

/// Claims without the label count as one zone.
fn zone_of(claim: &Claim) -> SmolStr {
    claim.labels.get(labels::ZONE).cloned().unwrap_or_default()
}
