//! The events, logs and counters of voluntary disruption.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels;
use joiner_cluster::{Event, Kube, Object};
use joiner_planner::disruption::{Blocker, Cancel, Evaluation, Queued, Reason, Why, members};
use joiner_planner::model::{Claim, Command, Pod, Protection};
use joiner_planner::relocate::{Proposal, Stay};
use joiner_telemetry::{consolidation_type, decision, decision_labels};
use metrics::{Label, counter, histogram};
use smol_str::SmolStr;
use tracing::{debug, info};

use crate::writes::count_disrupted;

const UNCONSOLIDATABLE_EVERY: Duration = Duration::from_mins(15);
const PROTECTION_EVERY: Duration = Duration::from_hours(1);

pub(super) fn evaluated(kube: &Kube, reason: Reason, evaluation: &Evaluation, took: Duration) {
    histogram!(
        "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
        "reason" => reason.method().label,
        "consolidation_type" => consolidation_type(reason, evaluation.eligible),
    )
    .record(took);
    let cluster = kube.snapshot();
    for (name, why) in &evaluation.stays {
        let Some(claim) = cluster.claims().get(name) else { continue };
        debug!(NodeClaim = %name, reason = reason.method().label, %why, "keeping node");
        let message = match why {
            // Dashboards search for these words.
            Why::NoMove(Stay::NothingCheaper { .. }) => format!("Can't replace with a cheaper node ({reason}): {why}"),
            _ => format!("Not disrupting ({reason}): {why}"),
        };
        if let Why::NoMove(Stay::NotWorthTheEvictions { score }) = why {
            count_balanced(&claim.pool, "rejected", *score);
        }
        match why {
            Why::Blocked(
                Blocker::Settling | Blocker::Leaving | Blocker::OtherZone { .. } | Blocker::BadNodesFirst { .. },
            ) => {}
            Why::Blocked(Blocker::UnderAge { .. } | Blocker::NeedsSuccessor) => {
                unconsolidatable(kube, claim, why, &message)
            }
            Why::Blocked(blocker) => {
                // Keyed, so that a passing cause does not silence the one that lasts.
                let key = if blocker.is_passing() { "passing" } else { why.label() };
                kube.record_on_both(claim, |about| Event::normal(about, "DisruptionBlocked", &message).keyed(key));
                if blocker.is_pdb() {
                    kube.record_on_both(claim, |about| Event::normal(about, "DisruptionBlockedByPDB", &message));
                }
            }
            Why::NoMove(_) if !reason.saves() => {
                kube.record_on_both(claim, |about| Event::normal(about, "DisruptionBlocked", &message));
            }
            Why::NoMove(_) => unconsolidatable(kube, claim, why, &message),
        }
    }
}

fn unconsolidatable(kube: &Kube, claim: &Claim, why: &Why, message: &str) {
    kube.record_on_both(claim, |about| {
        Event::normal(about, "Unconsolidatable", message).keyed(why.label()).every(UNCONSOLIDATABLE_EVERY)
    });
}

/// Tells a pod when its `do-not-disrupt` annotation runs out, or that it has no effect.
pub(crate) fn protection(kube: &Kube, pod: &Pod) {
    let event = match pod.protection {
        Protection::None | Protection::Always => return,
        Protection::Invalid => {
            let message = "Ignoring karpenter.sh/do-not-disrupt: it must be \"true\" or a positive duration";
            Event::warning(pod.target(), "InvalidDoNotDisruptAnnotation", message)
        }
        Protection::Until(end) if pod.is_protected(kube.now()) => {
            let message = format!("The pod is protected from disruption until {end:.0}");
            Event::normal(pod.target(), "DoNotDisruptUntil", message).keyed(end.to_string())
        }
        Protection::Until(_) => Event::normal(
            pod.target(),
            "DoNotDisruptGracePeriodElapsed",
            "The pod is no longer protected from disruption",
        ),
    };
    kube.record(event.every(PROTECTION_EVERY));
}

pub(super) fn found(kube: &Kube, command: &Command, proposal: &Proposal) {
    if command.reason.saves() {
        let message = format!("{}: {proposal}", command.reason);
        for claim in &proposal.candidates {
            kube.record_on_both(claim, |about| {
                Event::normal(about, "ConsolidationCandidate", &message).keyed(command.id.clone())
            });
        }
    }
}

pub(super) fn failed_validation(command: &Command) {
    let kind = consolidation_type(command.reason, command.candidates);
    counter!("karpenter_voluntary_disruption_failed_validations_total", "consolidation_type" => kind).increment(1);
}

pub(super) fn committed(kube: &Kube, command: &Command, proposal: &Proposal) {
    let cluster = kube.snapshot();
    let nodes = proposal.candidates.iter().filter_map(|claim| cluster.node_of(claim));
    let pods = nodes.flat_map(|node| cluster.pods_on(&node.name)).filter(|pod| pod.is_reschedulable()).count();
    let old = proposal
        .candidates
        .iter()
        .map(|claim| format!("{} ({})", claim.name, claim.label(labels::INSTANCE_TYPE).unwrap_or_default()));
    info!(
        NodePool = %command.pool,
        command = %command.id,
        reason = command.reason.method().label,
        decision = decision(!command.replacements.is_empty()),
        summary = %proposal,
        "disrupted-node-count" = command.candidates,
        "replacement-node-count" = command.replacements.len(),
        "pod-count" = pods,
        "disrupted-nodes" = old.format(", ").to_string(),
        "replacement-nodes" = command.replacements.join(", "),
        "disrupting node(s)"
    );
    for (pool, score) in &proposal.balanced_scores {
        count_balanced(pool, "approved", *score);
        let message = format!("The Balanced policy scores the move {score:.2}: {proposal}");
        let event = |about| Event::normal(about, "ConsolidationApproved", &message);
        match (&proposal.candidates[..], cluster.pools.get(pool)) {
            ([claim], _) => kube.record_on_both(claim, event),
            (_, Some(pool)) => kube.record(event(pool.target())),
            (_, None) => {}
        }
    }
    counter!("karpenter_voluntary_disruption_decisions_total", labels_of(command)).increment(1);
    for pool in proposal.candidates.iter().map(|claim| &claim.pool).sorted().dedup() {
        let mut labels = labels_of(command);
        labels.push(Label::new("nodepool", pool.to_string()));
        counter!("karpenter_voluntary_disruption_decisions_by_nodepool_total", labels).increment(1);
    }
}

pub(super) fn waiting(kube: &Kube, command: &Command, replacements: &[SmolStr]) {
    let cluster = kube.snapshot();
    for claim in replacements.iter().filter_map(|name| cluster.claims().get(name)) {
        let launching = format!("Launching NodeClaim: {}", command.reason);
        kube.record(Event::normal(claim.target(), "DisruptionLaunching", launching));
        let waiting = "Waiting on readiness to continue disruption";
        kube.record(Event::normal(claim.target(), "DisruptionWaitingReadiness", waiting));
    }
}

pub(super) fn queued(kube: &Kube, command: &Command, queued: &Queued) {
    let message = format!("Not draining yet ({}): {queued}", command.reason);
    for claim in members(&kube.snapshot(), &command.id) {
        kube.record_on_both(claim, |about| Event::normal(about, "DisruptionBlockedByPDB", &message).keyed("queued"));
    }
}

pub(super) fn deleted(kube: &Kube, command: &Command, claim: &Claim) {
    kube.record_on_both(claim, |about| {
        let message = format!("Disrupting {}: {}", about.resource.kind(), command.reason);
        Event::normal(about, "DisruptionTerminating", message)
    });
    count_disrupted(claim, command.reason.method().label);
}

pub(super) fn cancelled(kube: &Kube, command: &Command, claims: &[Arc<Claim>], cancel: &Cancel) {
    // Its nodes were never tainted.
    if *cancel == Cancel::WaveFull {
        return;
    }
    info!(NodePool = %command.pool, command = %command.id, reason = command.reason.method().label, cause = %cancel, "cancelled disruption");
    let message = format!("Keeping the node after all ({}): {cancel}", command.reason);
    let reason = if command.reason.saves() { "ConsolidationRejected" } else { "DisruptionCancelled" };
    for claim in claims.iter().filter(|claim| !claim.is_deleting()) {
        kube.record_on_both(claim, |about| {
            let event = if cancel.is_failure() { Event::warning } else { Event::normal };
            event(about, reason, message.clone()).keyed(command.id.clone())
        });
    }
    if cancel.is_failure() {
        counter!("karpenter_voluntary_disruption_queue_failures_total", labels_of(command)).increment(1);
    }
}

fn count_balanced(pool: &str, decision: &'static str, score: f64) {
    let labels = [("decision", decision.to_owned()), ("nodepool", pool.to_owned()), ("policy", "Balanced".into())];
    counter!("karpenter_consolidation_moves_total", &labels).increment(1);
    histogram!("karpenter_consolidation_score", &labels).record(score);
}

fn labels_of(command: &Command) -> Vec<Label> {
    decision_labels(command.reason, command.candidates, !command.replacements.is_empty())
}
