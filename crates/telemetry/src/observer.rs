//! Feeds the counters and histograms that come from comparing one snapshot with the next.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_cluster::{Changes, Event, Kind};
use joiner_planner::Snapshot;
use joiner_planner::model::Pod;
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::pods::{Decision, Decisions, Timer};
use crate::tallies::Tallies;
use crate::{Scope, conditions};

/// What a scrape needs that the snapshot does not say. Cheap to clone.
#[derive(Clone, Default)]
pub struct History {
    pub(crate) last_consolidation: Option<Instant>,
    pub(crate) unsynced_since: Option<Instant>,
    pub(crate) decisions: Decisions,
    pub(crate) transitions: Tallies,
}

#[derive(Default)]
pub struct Observer {
    before: Arc<Snapshot>,
    timer: Timer,
    pub history: History,
}

impl Observer {
    /// Answers with events for the conditions of which nobody else tells.
    pub fn observe(&mut self, scope: &Scope, changes: &Changes) -> Vec<Event> {
        let before = std::mem::replace(&mut self.before, scope.cluster.clone());
        remember(&mut self.history, &before, scope, changes);
        self.timer.observe(&before, &mut self.history.decisions, scope);
        count_unpriced(&before, scope, changes);
        let events = conditions::observe(&before, scope, changes, &mut self.history.transitions);
        self.history.transitions.forget_departed(&scope.cluster);
        events
    }

    /// A plan considered these pods, and did or did not find them a place.
    pub fn planned(&mut self, pods: &[Arc<Pod>], placed: bool, now: Timestamp) {
        for pod in pods.iter().filter(|pod| pod.node.is_none()) {
            // A backlog is planned again and again, and a write would copy part of the shared map each time.
            let known = self.history.decisions.get(&pod.key).filter(|known| known.uid == pod.uid);
            if known.is_none_or(|known| placed && known.placed.is_none()) {
                let (judged, placed) = (known.map_or(now, |known| known.judged), placed.then_some(now));
                self.history.decisions.insert(pod.key.clone(), Decision { uid: pod.uid.clone(), judged, placed });
            }
        }
    }
}

fn remember(history: &mut History, before: &Snapshot, scope: &Scope, changes: &Changes) {
    let is_consolidated = |name: &SmolStr| {
        let (old, new) = (before.claims().get(name), scope.cluster.claims().get(name));
        let went = old.is_some_and(|old| !old.is_deleting()) && new.is_none_or(|new| new.is_deleting());
        let command = new.or(old).and_then(|claim| claim.command.as_ref());
        went && command.is_some_and(|it| it.reason.saves() && !it.replacements.contains(name))
    };
    history.unsynced_since = (!scope.is_synced).then(|| history.unsynced_since.unwrap_or_else(Instant::now));
    if history.last_consolidation.is_none() || changes.keys(Kind::Claims).any(is_consolidated) {
        history.last_consolidation = Some(Instant::now());
    }
}

/// A node that is launched at no known price is missing from its pool's cost.
fn count_unpriced(before: &Snapshot, scope: &Scope, changes: &Changes) {
    let was_unlaunched = |name: &&SmolStr| before.claims().get(*name).is_some_and(|old| !old.is_launched());
    for claim in changes.keys(Kind::Claims).filter(was_unlaunched).filter_map(|name| scope.cluster.claims().get(name)) {
        if claim.is_launched() && scope.has_claim(claim) && scope.catalog.price_of(claim).is_none() {
            metrics::counter!("karpenter_nodepools_cost_tracker_errors_total", "nodepool" => claim.pool.to_string())
                .increment(1);
        }
    }
}
