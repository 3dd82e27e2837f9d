//! Pods that something other than room keeps on a draining node. A node that was bought for one would stand idle.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::annotations::DO_NOT_DISRUPT;

use super::deadline::{drained_since, due};
use super::{Key, Node, Pod, Protection, Surge};
use crate::Snapshot;

/// Room is bought this long before a pod is sure to go. It covers a slow boot, and a slow start of the pod ahead in line.
const LEAD: SignedDuration = SignedDuration::from_mins(10);
/// What this drain did not cause, and has not passed in this time, is no mere turn to wait.
const PASSING: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    #[error("it has the {DO_NOT_DISRUPT} annotation")]
    Protected,
    #[error("the API server evicts no pod that has several PodDisruptionBudgets")]
    SeveralPdbs,
    #[error("PodDisruptionBudget {0} allows no eviction even when all of its pods are healthy")]
    NoSlack(Key),
    #[error("PodDisruptionBudget {pdb} has allowed no eviction since {since:.0}")]
    Shut { pdb: Key, since: Timestamp },
    #[error("its eviction keeps failing")]
    Refused,
    #[error("it has outlasted its grace period, and its successor waits for it to go")]
    Lingering,
    #[error("it leaves after pod {0}, which is held")]
    Behind(Key),
}

/// Those of the node's pods that would need room elsewhere, were they not held.
pub fn holds<'a>(cluster: &'a Snapshot, node: &Node, now: Timestamp) -> Vec<(&'a Arc<Pod>, Hold)> {
    let movable = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_reschedulable() && !pod.is_bare());
    movable.filter_map(|pod| Some((pod, hold(cluster, node, pod, now)?))).collect()
}

pub fn is_held(cluster: &Snapshot, pod: &Pod, now: Timestamp) -> bool {
    let node = pod.node.as_ref().and_then(|name| cluster.nodes().get(name));
    node.is_some_and(|node| hold(cluster, node, pod, now).is_some())
}

fn hold(cluster: &Snapshot, node: &Node, pod: &Pod, now: Timestamp) -> Option<Hold> {
    if !pod.is_active() {
        // A Node that is down takes such a pod along when it goes.
        let lingers = pod.deletion.is_some() && !pod.is_drained(now) && node.is_ready();
        return lingers.then_some(Hold::Lingering);
    }
    let since = drained_since(cluster, node);
    let outlasts_lead = |pod: &Pod| {
        let grace = SignedDuration::from_secs(pod.grace_period_seconds.max(0));
        due(cluster, node, now).is_none_or(|due| due.at.duration_since(now) > LEAD.saturating_add(grace))
    };
    let ahead = |pod: &Pod| {
        let turn = wave(pod, since);
        // Most pods are in the first wave, and every node is asked about in a search for savings.
        let pods = if turn == [false; 4] { &[][..] } else { cluster.pods_on(&node.name) };
        pods.iter().filter(move |other| wave(other, since) < turn && other.is_drained(now))
    };
    let own = |pod: &Pod| {
        let is_overdue = || {
            let is_free = !pod.is_protected(now) && cluster.pdbs_of(pod).all(|pdb| pdb.allowed > 0);
            is_free && pod.surge == Surge::None && ahead(pod).next().is_none()
        };
        let free_since = |since| cluster.pdbs_of(pod).filter_map(|pdb| pdb.open_since).fold(since, Timestamp::max);
        let is_refused = || since.is_some_and(|since| now.duration_since(free_since(since)) > PASSING) && is_overdue();
        let found = protection(cluster, pod, since.unwrap_or(now), now);
        found.or_else(|| is_refused().then_some(Hold::Refused)).filter(|_| outlasts_lead(pod))
    };
    own(pod).or_else(|| {
        let first = ahead(pod).find(|other| other.is_active() && own(other).is_some())?;
        outlasts_lead(pod).then(|| Hold::Behind(first.key.clone()))
    })
}

fn protection(cluster: &Snapshot, pod: &Pod, drained_since: Timestamp, now: Timestamp) -> Option<Hold> {
    let lapses = matches!(pod.protection, Protection::Until(end) if end.duration_since(now) <= LEAD);
    if pod.is_protected(now) && !lapses {
        return Some(Hold::Protected);
    }
    let mut budgets = cluster.pdbs_of(pod);
    let pdb = budgets.next()?;
    if budgets.next().is_some() {
        return Some(Hold::SeveralPdbs);
    }
    if pdb.exempts(pod) {
        return None;
    }
    if pdb.forbids_all || (pdb.has_no_slack && pdb.allowed == 0) {
        return Some(Hold::NoSlack(pdb.key.clone()));
    }
    let since = pdb.shut_since.filter(|_| pdb.allowed == 0)?;
    let patience = if since < drained_since { PASSING } else { LEAD };
    (now.duration_since(since) > patience).then(|| Hold::Shut { pdb: pdb.key.clone(), since })
}

/// Ordinary pods go first, then their daemons, then critical pods, then critical daemons. Pods that tolerate the taint
/// go last, and last of them those that came during the drain.
pub(crate) fn wave(pod: &Pod, drained_since: Option<Timestamp>) -> [bool; 4] {
    [pod.tolerates_drain(), is_latecomer(pod, drained_since), pod.class.critical, pod.class.is_daemon()]
}

pub(crate) fn is_latecomer(pod: &Pod, drained_since: Option<Timestamp>) -> bool {
    pod.tolerates_drain() && drained_since.is_some_and(|since| pod.bound_at.unwrap_or(pod.created) >= since)
}
