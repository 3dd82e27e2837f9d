//! The events, logs and counters of voluntary disruption.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels::{self, annotations};
use joiner_cluster::{Event, Kube, Object};
use joiner_planner::disruption::{Blocker, Cancel, Evaluation, Queued, Reason, Why, members};
use joiner_planner::model::{Action, Claim, Command, Pod, Protection, diagnose};
use joiner_planner::relocate::{Proposal, Stay};
use joiner_telemetry::{consolidation_type, count_disrupted, decision, decision_labels};
use metrics::{Label, counter, histogram};
use smol_str::SmolStr;
use tracing::{debug, info};

use crate::writes::count_repaired;

const UNCONSOLIDATABLE_EVERY: Duration = Duration::from_mins(15);
const REBOOT: &str = "reboot";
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
                Blocker::Settling
                | Blocker::Leaving
                | Blocker::OtherZone { .. }
                | Blocker::BadNodesFirst { .. }
                | Blocker::Tolerated { .. }
                | Blocker::Rebooting,
            ) => {}
            Why::Blocked(Blocker::Epidemic { .. } | Blocker::Outage { .. }) => {
                let event = |about| Event::warning(about, "NodeRepairBlocked", &message).every(UNCONSOLIDATABLE_EVERY);
                kube.record_on_both(claim, event);
                cluster.pools.get(&claim.pool).into_iter().for_each(|pool| kube.record(event(pool.target())));
            }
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

/// Tells a pod when its `do-not-disrupt` annotation runs out, or that one of its annotations has no effect.
pub(crate) fn protection(kube: &Kube, pod: &Pod) {
    if let Some(value) = &pod.bad_cost {
        let message = format!("Ignoring {}: {value:?} is not a 32-bit integer", annotations::DISRUPTION_COST);
        kube.record(Event::warning(pod.target(), "InvalidAnnotation", message).every(PROTECTION_EVERY));
    }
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
        decision = decision_of(command),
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
    count_decision(labels_of(command), proposal.candidates.iter().map(|claim| &claim.pool).sorted().dedup());
    if command.action == Action::TerminateFirst {
        let is_static = cluster.pools.get(&command.pool).is_some_and(|pool| pool.is_static());
        counter!(
            "karpenter_voluntary_disruption_terminate_first_decisions_total",
            "nodepool" => command.pool.to_string(),
            "reason" => command.reason.method().label,
            "terminate_first_reason" => if is_static { "static-at-limit" } else { "no-reserved-capacity" },
        )
        .increment(1);
    }
}

pub(super) fn reboot_requested(kube: &Kube, reason: Reason, claim: &str, outcome: &Result<(), Cancel>) {
    let cluster = kube.snapshot();
    let Some(claim) = cluster.claims().get(claim) else { return };
    match (outcome, claim.reboot_condition()) {
        (Ok(()), Some(request)) => {
            let why = &request.message;
            info!(NodePool = %claim.pool, NodeClaim = %claim.name, decision = REBOOT, cause = why, "disrupting node(s)");
            kube.record_on_both(claim, |about| Event::normal(about, &request.reason, format!("Rebooting: {why}")));
            count_decision(decision_labels(reason, 1, REBOOT), [&claim.pool]);
        }
        (Err(cancel @ Cancel::Refused(_)), _) => {
            let message = format!("Not rebooting the node after all: {cancel}");
            kube.record_on_both(claim, |about| Event::warning(about, "DisruptionCancelled", &message));
        }
        _ => {}
    }
}

fn count_decision<'a>(labels: Vec<Label>, pools: impl IntoIterator<Item = &'a SmolStr>) {
    for pool in pools {
        let labels = [&labels[..], &[Label::new("nodepool", pool.to_string())]].concat();
        counter!("karpenter_voluntary_disruption_decisions_by_nodepool_total", labels).increment(1);
    }
    counter!("karpenter_voluntary_disruption_decisions_total", labels).increment(1);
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
    let cluster = kube.snapshot();
    count_disrupted(&cluster, claim, command.reason.method().label);
    let node = cluster.node_of(claim).filter(|_| command.reason.repairs());
    if let Some(diagnosis) = node.and_then(|node| diagnose(&cluster, claim, node, kube.now())) {
        count_repaired(claim, &diagnosis.ailment.condition.kind);
        let message = format!("Deleting NodeClaim {}: {}", claim.name, diagnosis.ailment);
        kube.record_on_both(claim, |about| Event::warning(about, "NodeRepair", &message));
    }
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
    decision_labels(command.reason, command.candidates, decision_of(command))
}

fn decision_of(command: &Command) -> &'static str {
    if command.action == Action::TerminateFirst {
        "terminate-first"
    } else {
        decision(!command.replacements.is_empty())
    }
}
