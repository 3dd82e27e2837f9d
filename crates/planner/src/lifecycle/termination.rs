//! From a claim's deletion to the end of its instance.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions::{self, ConditionState};
use joiner_api::labels;
use joiner_api::resources::PODS;
use smol_str::SmolStr;

use super::drain::{attached_volumes, drain};
use super::forwarding::forwarding;
use super::step::{Facts, Fate, Holdup, LaunchState, Next, Step, has_finalizer, status_with};
use super::surge;
use crate::Snapshot;
use crate::model::{Claim, Node, Ticket, deadline, due};

/// A pod that was bound just as the taint landed shows up within this time.
pub(super) const SHORTEST_DRAIN: SignedDuration = SignedDuration::from_secs(5);

pub(super) fn next(cluster: &Snapshot, claim: &Claim, facts: &Facts, forced: bool, now: Timestamp) -> Next {
    if !has_finalizer(claim) {
        return Next::default();
    }
    if !claim.is_launched() {
        let may_exist = facts.launch == LaunchState::Unknown && Ticket::of(claim).is_some();
        return Next { step: (!may_exist).then_some(Step::ReleaseClaim), ..Next::default() };
    }
    // The instance is another claim's as well, and stays for that one.
    if cluster.claims_with(&claim.provider_id).any(|other| other.deletion().is_none()) {
        return Step::ReleaseClaim.into();
    }
    let nodes: Vec<_> = cluster.nodes_of(claim).collect();
    if facts.fate == Fate::Gone {
        return bury(claim, &nodes, now);
    }
    if claim.is(conditions::INSTANCE_TERMINATING) {
        return Step::Terminate.into();
    }
    let joined = |node: &&Arc<Node>| claim.is(conditions::REGISTERED) || holds_finalizer(node);
    let nodes: Vec<_> = nodes.into_iter().filter(joined).collect();
    if facts.fate == Fate::Terminating {
        return terminating(cluster, claim, &nodes, now);
    }
    match nodes.iter().find_map(|node| close(node)) {
        Some(step) => step.into(),
        None if nodes.is_empty() => Step::Terminate.into(),
        None => evacuate(cluster, claim, &nodes, forced, now),
    }
}

fn evacuate(cluster: &Snapshot, claim: &Claim, nodes: &[&Arc<Node>], forced: bool, now: Timestamp) -> Next {
    let stamped = deadline(claim);
    let own = nodes.iter().filter_map(|node| due(cluster, node, now)).map(|due| due.at);
    let due = own.chain(stamped).chain(forced.then_some(now)).min();
    let mut next = vacate(cluster, nodes, due, now);
    let say =
        |verdicts: &[(&'static str, ConditionState)]| status_with(claim, verdicts.to_vec(), now).map(Step::SetStatus);
    let started = conditions::get(claim.conditions(), conditions::DRAINED);
    let is_young = started.is_none_or(|condition| {
        condition.status != "True" && now.duration_since(condition.last_transition_time.0) < SHORTEST_DRAIN
    });
    let draining = is_young || matches!(next.holdup, Some(Holdup::Pods(_)));
    let progress = match next.holdup {
        _ if draining => {
            say(&[(conditions::DRAINED, ConditionState::unknown("Draining", "Its pods are being evicted"))])
        }
        Some(Holdup::Traffic(_)) => {
            say(&[(conditions::DRAINED, ConditionState::yes()), (conditions::VOLUMES_DETACHED, ConditionState::yes())])
        }
        Some(_) => say(&[
            (conditions::DRAINED, ConditionState::yes()),
            (
                conditions::VOLUMES_DETACHED,
                ConditionState::unknown("AwaitingVolumeDetachment", "Volumes are still attached"),
            ),
        ]),
        None => None,
    };
    let finish = if draining || next.holdup.is_some() {
        nodes.iter().all(|node| !node.is_ready()).then_some(Step::Probe)
    } else {
        Some(Step::Terminate)
    };
    // Without our finalizer the Node would vanish at once, with its pods still running.
    let undeleted = nodes.iter().find(|node| node.deletion.is_none() && holds_finalizer(node));
    let stamp = due.filter(|_| due != stamped).map(Step::SetDeadline);
    let deletion = undeleted.map(|&node| Step::DeleteNode(node.clone()));
    next.step = stamp.or(progress).or(deletion).or(next.step.take()).or(finish);
    if let Some(wait) = nodes.first().and_then(|node| surge::divert(cluster, claim, node, &mut next, now)) {
        next.holdup = Some(Holdup::Surge(wait));
    }
    next
}

/// The pods to remove, the seal that some of them wait for, and what is still awaited.
fn vacate(cluster: &Snapshot, nodes: &[&Arc<Node>], deadline: Option<Timestamp>, now: Timestamp) -> Next {
    let (mut next, mut awaited) = (Next::default(), 0);
    for &node in nodes {
        let drain = drain(cluster, node, deadline, now);
        next.step = next.step.take().or_else(|| drain.needs_seal.then(|| Step::Seal(node.clone())));
        awaited += drain.awaited;
        next.removals.extend(drain.removals);
    }
    if awaited > 0 {
        next.holdup = Some(Holdup::Pods(awaited));
    } else if deadline.is_none_or(|deadline| now < deadline) {
        let volumes: Vec<_> = nodes.iter().flat_map(|node| attached_volumes(cluster, node, now)).collect();
        next.holdup = (!volumes.is_empty()).then_some(Holdup::Volumes(volumes));
        // A StatefulSet makes the successor only now, which would come back here and keep its volume attached.
        if next.holdup.is_some() && cluster.unbound_pods().any(|pod| pod.tolerates_drain() && !pod.class.is_daemon()) {
            next.step = nodes.iter().find(|node| node.allocatable.get(PODS) > 0).map(|&node| Step::Seal(node.clone()));
        }
        let traffic = || nodes.iter().find_map(|node| forwarding(cluster, node, deadline, now));
        next.holdup = next.holdup.or_else(|| traffic().map(Holdup::Traffic));
    }
    next
}

/// One write reports the end of the drain, the volumes and the call to the cloud.
fn terminating(cluster: &Snapshot, claim: &Claim, nodes: &[&Arc<Node>], now: Timestamp) -> Next {
    let mut verdicts = vec![(conditions::INSTANCE_TERMINATING, ConditionState::yes())];
    if conditions::get(claim.conditions(), conditions::DRAINED).is_some() {
        let volumes = if nodes.iter().all(|node| attached_volumes(cluster, node, now).is_empty()) {
            ConditionState::yes()
        } else {
            ConditionState::no("TerminationGracePeriodElapsed", "Volumes were still attached at the deadline")
        };
        verdicts.extend([(conditions::DRAINED, ConditionState::yes()), (conditions::VOLUMES_DETACHED, volumes)]);
    }
    Next { step: status_with(claim, verdicts, now).map(Step::SetStatus), ..Next::default() }
}

/// The instance is gone. The claim goes after its Node, which would otherwise be left with no owner.
fn bury(claim: &Claim, nodes: &[&Arc<Node>], now: Timestamp) -> Next {
    if let Some(step) = nodes.iter().copied().find_map(remove) {
        return step.into();
    }
    let finalizers: Vec<_> = nodes.iter().flat_map(|node| other_finalizers(node)).collect();
    if finalizers.is_empty() {
        return Step::ReleaseClaim.into();
    }
    // Without this the claim would count against its pool's budgets for as long as it waits.
    let status = status_with(claim, [(conditions::INSTANCE_TERMINATING, ConditionState::yes())], now);
    Next { step: status.map(Step::SetStatus), holdup: Some(Holdup::Finalizers(finalizers)), ..Next::default() }
}

pub fn other_finalizers(node: &Node) -> Vec<SmolStr> {
    node.finalizers.iter().filter(|name| *name != labels::TERMINATION_FINALIZER).cloned().collect()
}

/// Our Nodes that are being deleted and have no claim.
pub fn strays(cluster: &Snapshot) -> impl Iterator<Item = &Arc<Node>> {
    cluster.nodes().values().filter(|node| is_stray(cluster, node))
}

pub fn is_stray(cluster: &Snapshot, node: &Node) -> bool {
    let is_ours = || holds_finalizer(node) && node.labels.contains_key(labels::NODE_CLASS);
    node.deletion.is_some() && is_ours() && cluster.claim_of(node).is_none()
}

/// A stray is drained like any Node. Garbage collection ends its instance afterwards.
pub fn next_for_stray(cluster: &Snapshot, node: &Arc<Node>, fate: Fate, now: Timestamp) -> Next {
    if fate != Fate::Alive {
        return Step::ReleaseNode(node.clone()).into();
    }
    if let Some(step) = close(node) {
        return step.into();
    }
    let mut next = vacate(cluster, &[node], due(cluster, node, now).map(|due| due.at), now);
    let is_young = node.deletion.is_none_or(|since| now.duration_since(since) < SHORTEST_DRAIN);
    next.step = if is_young || next.holdup.is_some() {
        next.step.take().or((!node.is_ready()).then_some(Step::Probe))
    } else {
        Some(Step::ReleaseNode(node.clone()))
    };
    next
}

fn close(node: &Arc<Node>) -> Option<Step> {
    let is_closed = node.is_tainted_disrupted() && node.labels.contains_key(labels::EXCLUDE_FROM_LOAD_BALANCERS);
    (!is_closed).then(|| Step::Close(node.clone()))
}

fn remove(node: &Arc<Node>) -> Option<Step> {
    if node.deletion.is_none() {
        Some(Step::DeleteNode(node.clone()))
    } else {
        holds_finalizer(node).then(|| Step::ReleaseNode(node.clone()))
    }
}

pub(super) fn holds_finalizer(node: &Node) -> bool {
    node.finalizers.iter().any(|name| name == labels::TERMINATION_FINALIZER)
}
