//! The events, logs and counters of a node's life.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::conditions::{self, Condition};
use joiner_api::node_claim::NodeClaimStatus;
use joiner_api::{Labels, Resources, Taint, labels};
use joiner_cluster::{ApiError, Event, Kube, Object};
use joiner_planner::history::Entry;
use joiner_planner::lifecycle::{Cause, Holdup, Means, Step};
use joiner_planner::model::{Claim, Hold, Node, Pdb, Pod, Reason, deadline, holds, reboot};
use joiner_planner::{Catalog, Snapshot};
use metrics::{counter, histogram};
use tracing::{error, info};

use super::Subject;
use crate::writes::{count_repaired, transition};

pub fn attains(claim: &Claim, status: &NodeClaimStatus, condition: &str) -> bool {
    !claim.is(condition) && conditions::is_true(&status.conditions, condition)
}

/// After the step has succeeded.
pub(super) fn step(kube: &Kube, subject: &Subject, step: &Step) {
    match (step, subject.claim()) {
        (Step::Close(node), _) => info!(node = %node.name, "tainted node"),
        (Step::ReleaseNode(node), claim) => node_ended(node, claim.map(AsRef::as_ref), kube.now()),
        (Step::SetStatus(status), Some(claim)) => progress(kube, claim, status),
        (Step::Retire(cause), Some(claim)) => retired(kube, claim, cause),
        (Step::ReleaseClaim, Some(claim)) => claim_ended(kube, claim),
        (Step::SetDeadline(deadline), Some(claim)) => kube.record_on_both(claim, |about| {
            Event::warning(
                about,
                "TerminationGracePeriodExpiring",
                format!("All pods will be deleted by {deadline:.0}"),
            )
        }),
        (Step::Register(registration), Some(claim)) if !registration.node.taints.contains(&Taint::unregistered()) => {
            let message = "The Node joined without the karpenter.sh/unregistered taint, so pods may have landed early";
            kube.record(Event::warning(claim.target(), "UnregisteredTaintMissing", message));
        }
        _ => {}
    }
}

fn progress(kube: &Kube, claim: &Claim, status: &NodeClaimStatus) {
    let (nodeclaim, nodepool, node) =
        (&claim.name, label(&claim.labels, labels::NODE_POOL), status.node_name.as_deref());
    for new in status.conditions.iter().filter(|new| attains(claim, status, &new.type_)) {
        match new.type_.as_str() {
            conditions::LAUNCHED => info!(
                claim = %nodeclaim,
                pool = %nodepool,
                "provider-id" = status.provider_id.as_deref(),
                "instance-type" = claim.label(labels::INSTANCE_TYPE),
                zone = claim.label(labels::ZONE),
                "capacity-type" = claim.label(labels::CAPACITY_TYPE),
                allocatable = %Resources::parse(&status.allocatable).unwrap_or_default(),
                "launched nodeclaim"
            ),
            conditions::REGISTERED => {
                info!(claim = %nodeclaim, pool = %nodepool, node, "registered nodeclaim");
                let zone = label(&claim.labels, labels::ZONE);
                counter!("karpenter_nodes_created_total", "nodepool" => nodepool.clone(), "zone" => zone).increment(1);
                counter!("karpenter_nodes_created", "nodepool" => nodepool.clone()).increment(1);
            }
            conditions::INITIALIZED => info!(claim = %nodeclaim, pool = %nodepool, node, "initialized nodeclaim"),
            conditions::DRAINED => {
                counter!("karpenter_nodes_drained_total", "nodepool" => nodepool.clone()).increment(1)
            }
            _ => continue,
        }
        kube.record(transition(&claim.target(), "Unknown", new));
    }
    rebooted(kube, claim, status);
    let inconsistent = conditions::get(&status.conditions, conditions::CONSISTENT_STATE_FOUND);
    if let Some(found) = inconsistent.filter(|found| found.status == "False") {
        kube.record(Event::warning(claim.target(), "FailedConsistencyCheck", &found.message).keyed(&found.message));
    }
}

fn rebooted(kube: &Kube, claim: &Claim, status: &NodeClaimStatus) {
    let is_news = |new: &&Condition| claim.reboot_condition().is_some_and(|old| old.reason != new.reason);
    let Some(new) = conditions::get(&status.conditions, conditions::REBOOTING).filter(is_news) else { return };
    info!(claim = %claim.name, pool = %claim.pool, reason = new.reason, cause = new.message, "rebooting node");
    let event = if new.reason == reboot::FAILED { Event::warning } else { Event::normal };
    kube.record_on_both(claim, |about| event(about, &new.reason, new.message.clone()));

    let (requested, now) = (claim.true_since(conditions::REBOOTING), kube.now());
    let issued = claim.reboots(now).into_iter().find(|it| Some(it.requested) == requested).and_then(|it| it.issued);
    let seconds = |since: Option<Timestamp>| now.duration_since(since.unwrap_or(now)).as_secs_f64().max(0.0);
    let result = match new.reason.as_str() {
        reboot::SUCCEEDED => {
            histogram!("karpenter_nodes_reboot_recovery_duration_seconds").record(seconds(issued));
            "succeeded"
        }
        reboot::FAILED if issued.is_some() => "recovery_timeout",
        reboot::FAILED => "provider_error",
        _ => return,
    };
    counter!("karpenter_nodes_reboots_total", "result" => result).increment(1);
    histogram!("karpenter_nodes_reboot_duration_seconds", "result" => result).record(seconds(requested));
}

fn retired(kube: &Kube, claim: &Claim, cause: &Cause) {
    let (reason, why) = match cause {
        Cause::NodeDeleted => return,
        Cause::InsufficientCapacity(why) => ("InsufficientCapacityError", why.clone()),
        Cause::OverLimit(why) => ("LimitExceeded", why.clone()),
        Cause::ClassNotReady(why) => ("NodeClassNotReady", why.clone()),
        Cause::Superseded => ("Superseded", "the replica that planned it has lost its pool".into()),
        Cause::LaunchFailed(why) => ("LaunchFailed", format!("its pods go to another NodePool, after: {why}")),
        Cause::InstanceEnded(why) => ("InstanceEnded", format!("its instance ended as it started: {why}")),
        Cause::Unfit => ("NodeMissed", "its Node took none of the pods that it was bought for".into()),
        Cause::LaunchTimeout => ("LaunchTimeout", "it was not launched within 5 minutes".into()),
        Cause::RegistrationTimeout => ("RegistrationTimeout", "no Node registered within 15 minutes".into()),
        Cause::NodeNotFound => ("NodeNotFound", "its Node has been gone for 15 minutes".into()),
        Cause::Interrupted => ("TerminatingOnInterruption", "its instance is being interrupted".into()),
        Cause::InitializationTimeout => {
            let obstacle = conditions::get(claim.conditions(), conditions::INITIALIZED).map_or("", |c| &c.message);
            ("InitializationTimeout", format!("its Node did not initialize in time. {obstacle}"))
        }
        Cause::Expired => {
            ("Expired", format!("it is older than its expireAfter of {}", claim.object.spec.expire_after.as_str()))
        }
        Cause::RebootFailed(why) => ("NodeRepair", format!("its reboot failed: {why}")),
        Cause::Unhealthy(condition) => {
            count_repaired(claim, condition);
            ("NodeRepair", format!("condition {condition} of its Node has been bad for too long"))
        }
    };
    let (nodeclaim, nodepool) = (&claim.name, &claim.pool);
    match cause {
        Cause::InsufficientCapacity(_) | Cause::ClassNotReady(_) => {
            error!(claim = %nodeclaim, pool = %nodepool, error = %why, "failed launching nodeclaim");
        }
        Cause::Unhealthy(condition) => {
            info!(claim = %nodeclaim, pool = %nodepool, %condition, "deleting unhealthy node")
        }
        _ => info!(claim = %nodeclaim, pool = %nodepool, reason = cause.label(), cause = %why, "deleting nodeclaim"),
    }
    let message = format!("Deleting NodeClaim {nodeclaim}: {why}");
    kube.record_on_both(claim, |about| match cause {
        Cause::Expired | Cause::Superseded => Event::normal(about, reason, &message),
        _ => Event::warning(about, reason, &message),
    });
}

/// Tells the history that the claim has come or is going, and counts what that saves.
pub(super) fn chronicle(kube: &Kube, cluster: &Snapshot, catalog: &Catalog, claim: &Claim) {
    let Some(entry) = Entry::of(cluster, catalog, claim) else { return };
    // A drain that has begun was counted by the pool's last owner.
    let is_news = conditions::get(claim.conditions(), conditions::DRAINED).is_none();
    if let Some(saving) = entry.hourly_saving.filter(|_| is_news && entry.is_consolidation()) {
        counter!("joiner_consolidation_saved_microdollars_per_hour_total", "nodepool" => claim.pool.to_string())
            .increment((saving * 1e6) as u64);
    }
    kube.chronicle(entry);
}

fn node_ended(node: &Node, claim: Option<&Claim>, now: Timestamp) {
    info!(node = %node.name, "deleted node");
    let (pool, zone) = (label(&node.labels, labels::NODE_POOL), label(&node.labels, labels::ZONE));
    let noted = claim.and_then(|claim| claim.annotation(labels::annotations::DELETED_FOR).or(voluntary_reason(claim)));
    let reason = noted.unwrap_or("deleted").to_ascii_lowercase();
    counter!("karpenter_nodes_terminated_total", "nodepool" => pool.clone(), "zone" => zone).increment(1);
    counter!("karpenter_nodes_terminated", "nodepool" => pool.clone(), "reason" => reason).increment(1);
    observe("karpenter_nodes_termination_duration_seconds", &pool, node.deletion, now);
    observe("karpenter_nodes_lifetime_duration_seconds", &pool, Some(node.created), now);
}

fn claim_ended(kube: &Kube, claim: &Claim) {
    info!(claim = %claim.name, pool = %claim.pool, "deleted nodeclaim");
    kube.record(Event::normal(claim.target(), "Finalized", format!("Finalized {}", labels::TERMINATION_FINALIZER)));
    counter!(
        "karpenter_nodeclaims_terminated_total",
        "nodepool" => label(&claim.labels, labels::NODE_POOL),
        "capacity_type" => label(&claim.labels, labels::CAPACITY_TYPE),
        "zone" => label(&claim.labels, labels::ZONE),
    )
    .increment(1);
    let (asked, now) = (claim.true_since(conditions::INSTANCE_TERMINATING), kube.now());
    observe("karpenter_nodeclaims_termination_duration_seconds", &claim.pool, claim.deletion(), now);
    observe("karpenter_nodeclaims_instance_termination_duration_seconds", &claim.pool, asked, now);
}

pub(super) fn holdup(kube: &Kube, cluster: &Snapshot, subject: &Subject, holdup: &Holdup) {
    if let Some(claim) = subject.claim() {
        bad_deadline(kube, claim);
    }
    let Some(node) = cluster.nodes_with(subject.provider_id()).next() else { return };
    // Every drain waits for its pods at first, which is not worth a warning.
    let is_slow = node.deletion.is_some_and(|since| kube.now().duration_since(since).as_secs() >= 10);
    if subject.claim().is_none() {
        let message = "The Node has lost its NodeClaim. Its instance ends once it is drained";
        kube.record(Event::warning(node.target(), "NodeClaimLost", message).every(Duration::from_mins(15)));
    }
    if is_slow && matches!(holdup, Holdup::Pods(_)) {
        // A refusal has its own event, with the API server's words.
        if let Some((pod, hold)) = holds(cluster, node, kube.now()).iter().find(|(_, hold)| *hold != Hold::Refused) {
            let message = format!("Pod {} stays and gets no new node, because {hold}", pod.key);
            kube.record(Event::warning(node.target(), "DrainHeld", message));
        }
    }
    kube.record(match holdup {
        Holdup::Pods(_) if !is_slow => return,
        Holdup::Pods(count) => Event::warning(
            node.target(),
            "FailedDraining",
            format!("Failed to drain node, {count} pods are waiting to be evicted"),
        ),
        Holdup::Volumes(names) => {
            let message = format!("Awaiting the detachment of volumes {}", names.join(", "));
            Event::normal(node.target(), "AwaitingVolumeDetachment", message)
        }
        Holdup::Surge(wait) => Event::normal(node.target(), "AwaitingSurge", format!("The drain waits: {wait}")),
        Holdup::Traffic(wait) => Event::normal(node.target(), "AwaitingLoadBalancer", format!("Drained: {wait}")),
        Holdup::Finalizers(names) => {
            let message = format!("The NodeClaim stays while these finalizers hold its Node: {}", names.join(", "));
            Event::normal(node.target(), "AwaitingFinalizers", message)
        }
        Holdup::Epidemic => {
            let message = "Not repairing this node, because more than 20% of its pool or of the cluster is unhealthy";
            Event::warning(node.target(), "NodeRepairBlocked", message).every(Duration::from_mins(15))
        }
    });
}

/// People write this annotation by hand, to force a drain that is stuck.
fn bad_deadline(kube: &Kube, claim: &Claim) {
    let key = labels::annotations::TERMINATION_TIMESTAMP;
    if let Some(text) = claim.annotation(key).filter(|_| deadline(claim).is_none()) {
        let message = format!("Ignoring annotation {key}: {text:?} is not a time such as 2030-01-31T12:00:00Z");
        kube.record(Event::warning(claim.target(), "InvalidAnnotation", message).keyed(text));
    }
}

pub(super) fn removal(kube: &Kube, subject: &Subject, pod: &Pod, means: Means, outcome: &Result<(), ApiError>) {
    let voluntary = subject.claim().and_then(|claim| voluntary_reason(claim));
    let reason = voluntary.unwrap_or("Forceful Termination").to_owned();
    if let (Means::Evict, Some(code)) = (means, outcome.as_ref().map_or_else(ApiError::code, |()| Some(200))) {
        counter!("karpenter_pods_eviction_requests_total", "code" => code.to_string()).increment(1);
    }
    match (outcome, means, subject.claim()) {
        (Ok(()), Means::Evict, claim) => {
            kube.record(Event::normal(pod.target(), "Evicted", format!("Evicted pod: {reason}")));
            if let Some(claim) = claim.filter(|_| voluntary.and_then(Reason::named).is_some_and(Reason::saves)) {
                counter!("karpenter_consolidation_pods_evicted_total", "nodepool" => claim.pool.to_string())
                    .increment(1);
            }
            counter!("karpenter_pods_drained_total", "reason" => reason).increment(1);
        }
        (Ok(()), Means::Delete { grace_seconds }, _) => {
            let message = format!("Deleting the pod to meet its node's deadline, with {grace_seconds} s of grace");
            kube.record(Event::normal(pod.target(), "Disrupted", message));
            counter!("karpenter_pods_drained_total", "reason" => reason).increment(1);
        }
        (Err(error @ ApiError::Refused { code, .. }), _, claim) => {
            let cluster = kube.snapshot();
            let blame =
                |pdb: &Arc<Pdb>| format!("PodDisruptionBudget {} prevents the eviction of pod {}", pdb.key, pod.key);
            let event = |about| match cluster.pdbs_of(pod).next().filter(|_| *code == 429) {
                Some(pdb) => Event::normal(about, "DisruptionBlockedByPDB", blame(pdb)),
                None => Event::warning(about, "DrainHeld", format!("Pod {} cannot be removed: {error}", pod.key)),
            };
            let nodes = cluster.nodes_with(subject.provider_id()).map(|node| node.target());
            claim.map(|claim| claim.target()).into_iter().chain(nodes).for_each(|about| kube.record(event(about)));
        }
        _ => {}
    }
}

fn voluntary_reason(claim: &Claim) -> Option<&str> {
    let stated = conditions::get(claim.conditions(), conditions::DISRUPTION_REASON).map(|it| it.reason.as_str());
    stated.or(claim.is_rebooting().then_some(Reason::Unhealthy.method().name))
}

fn observe(name: &'static str, pool: &str, since: Option<Timestamp>, now: Timestamp) {
    if let Some(since) = since {
        histogram!(name, "nodepool" => pool.to_owned()).record(now.duration_since(since).as_secs_f64().max(0.0));
    }
}

fn label(labels: &Labels, key: &str) -> String {
    labels.get(key).map(ToString::to_string).unwrap_or_default()
}
