//! From the request for a reboot to the Node's return, or else to the claim's deletion. The timeouts are Karpenter's.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use joiner_api::Taint;
use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::duration::Span;
use joiner_api::labels::annotations::{DO_NOT_REPAIR, PRE_BOOT_ID, REBOOT_GRACE, REBOOTS};

use super::step::{Amendment, Cause, Facts, Next, Step, status_with};
use super::termination::SHORTEST_DRAIN;
use super::{Means, Removal};
use crate::Snapshot;
use crate::disruption::{LocalVolumes, bare_pods, breaker};
use crate::model::reboot::{CANCELLED, FAILED, ISSUED, Reboot, SUCCEEDED};
use crate::model::{Claim, Node, Pod, XID_GRACE, is_ailing, shuns_repair};

/// For how long after the drain a call that fails is tried again.
const CALL_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);
/// An owner that takes over late has yet to try at all.
const LEAST_TRIES: u32 = 5;
/// A drain that is this far past its deadline has had no owner.
const LATE: Duration = Duration::from_mins(1);
/// Kubernetes takes up to 50 seconds to miss a kubelet.
const GOING_DOWN: SignedDuration = SignedDuration::from_mins(1);
const RETURN_TIMEOUT: SignedDuration = SignedDuration::from_mins(20);

/// What the cloud said to the last call.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RebootAnswer {
    Accepted,
    Failed {
        error: String,
        tries: u32,
    },
    /// No retry would help.
    Refused(String),
}

/// Nothing, for a claim that no reboot has left a mark on.
pub(super) fn next(cluster: &Snapshot, claim: &Claim, node: &Arc<Node>, facts: &Facts, now: Timestamp) -> Next {
    let Some(requested) = claim.true_since(conditions::REBOOTING) else {
        return Next { step: wind_up(cluster, claim, node, now), ..Next::default() };
    };
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let say = |verdict| status_with(claim, [(conditions::REBOOTING, verdict)], now).map(Step::SetStatus);
    let fail = |why: String| say(ConditionState::no(FAILED, why));
    let recovered = || say(ConditionState::no(CANCELLED, "The Node has recovered"));
    let mut earlier = claim.reboots(now);
    let own = earlier.extract_if(.., |reboot| reboot.requested == requested).last();
    let own = own.unwrap_or(Reboot { requested, drained: None, issued: None });
    let record = |own| (REBOOTS, serde_json::json!([&earlier[..], &[own]].concat()).to_string());

    let Some(grace) = claim.reboot_grace() else {
        let of_claim = claim.object.spec.termination_grace_period.as_ref().and_then(Span::duration);
        let grace = Span::from_secs(of_claim.unwrap_or(XID_GRACE).min(XID_GRACE).as_secs());
        return note([(REBOOT_GRACE, grace.to_string())]).into();
    };
    let before = claim.annotation(PRE_BOOT_ID);
    let has_booted = before.is_some_and(|before| !node.boot_id.is_empty() && node.boot_id != before);
    let is_back = has_booted && node.is_ready();
    let answer = facts.reboot.as_ref().filter(|(of, _)| *of == requested).map(|(_, answer)| answer);
    let was_issued = has_booted
        || answer == Some(&RebootAnswer::Accepted)
        || claim.reboot_condition().is_some_and(|it| it.reason == ISSUED);

    let step = match (own.issued, own.drained.filter(|_| before.is_some())) {
        (Some(issued), _) if !is_back && now.duration_since(issued) >= RETURN_TIMEOUT => {
            fail(format!("The Node was not Ready with a new boot id within {RETURN_TIMEOUT:#}"))
        }
        // The taint was refused, or nobody was there to drain. If it is still due, it is requested afresh.
        (None, None) if !was_issued && now.duration_since(requested).unsigned_abs() >= grace + LATE => {
            say(ConditionState::no(CANCELLED, "It was not drained in time"))
        }
        _ if node.is_tainted_rebooting() == has_booted => Some(Step::TaintRebooting(node.clone(), !has_booted)),
        (Some(_), _) if is_back => say(ConditionState::no(SUCCEEDED, "The Node has booted again, and is Ready")),
        (Some(_), _) => say(ConditionState::new(Status::True, ISSUED, "The instance is rebooting")),
        (None, _) if was_issued => Some(note([record(Reboot { issued: Some(now), ..own })])),
        (None, _) if shuns_repair(claim, node) => {
            say(ConditionState::no(CANCELLED, format!("It has the {DO_NOT_REPAIR} annotation")))
        }
        (None, Some(drained)) => match answer {
            Some(RebootAnswer::Refused(error)) => fail(error.clone()),
            Some(RebootAnswer::Failed { error, tries })
                if *tries >= LEAST_TRIES && now.duration_since(drained) >= CALL_TIMEOUT =>
            {
                fail(error.clone())
            }
            None if !facts.drained_for_reboot && is_in_doubt(node, now.duration_since(drained)) => None,
            None if is_well(node) => recovered(),
            _ => Some(Step::Reboot { requested }),
        },
        (None, None) if is_well(node) => recovered(),
        (None, None) => {
            let (taken, awaited) = (now.duration_since(requested), awaited(cluster, node, now));
            let is_over = grace.is_zero() || requested.checked_add(grace).is_ok_and(|end| now >= end);
            if !is_over && (!awaited.is_empty() || taken < SHORTEST_DRAIN) {
                return Next { removals: evictions(&awaited, now), ..Next::default() };
            }
            Some(note([record(Reboot { drained: Some(now), ..own }), (PRE_BOOT_ID, node.boot_id.to_string())]))
        }
    };
    Next { step, ..Next::default() }
}

fn is_well(node: &Node) -> bool {
    node.is_ready() && !is_ailing(node)
}

/// An earlier owner may have died just after its call. A second would cut the boot short, so the first gets time to show.
fn is_in_doubt(node: &Node, since_drain: SignedDuration) -> bool {
    since_drain < if node.is_ready() { GOING_DOWN } else { CALL_TIMEOUT }
}

/// The annotations go last, as they keep the claim's place in the budgets. A node that is kept after a failure is
/// left to the next repair, which replaces it.
fn wind_up(cluster: &Snapshot, claim: &Claim, node: &Arc<Node>, now: Timestamp) -> Option<Step> {
    let failure = claim.reboot_condition().filter(|it| claim.is_rebooting() && it.reason == FAILED);
    let is_kept = || {
        is_well(node)
            || shuns_repair(claim, node)
            || cluster.pauses.of(&claim.pool, now).is_some()
            || breaker(cluster, &claim.pool).is_err()
            || LocalVolumes::find(cluster).on(node).is_some()
            || bare_pods(cluster, node).next().is_some()
    };
    match failure {
        Some(failure) if !is_kept() => Some(Step::Retire(Cause::RebootFailed(failure.message.clone()))),
        _ if node.is_tainted_rebooting() => Some(Step::TaintRebooting(node.clone(), false)),
        _ => [REBOOT_GRACE, PRE_BOOT_ID].iter().any(|key| claim.annotation(key).is_some()).then_some(Step::EndReboot),
    }
}

/// DaemonSets stay, as the Node needs them to come back. A pod that tolerates the taint would only return, and one
/// with no controller never would.
fn awaited<'a>(cluster: &'a Snapshot, node: &Node, now: Timestamp) -> Vec<&'a Arc<Pod>> {
    let stays = |pod: &Pod| {
        pod.class.is_tied_to_node() || pod.is_bare() || Taint::rebooting().is_tolerated_by(&pod.class.tolerations)
    };
    cluster.pods_on(&node.name).iter().filter(|pod| pod.is_drained(now) && !stays(pod)).collect()
}

/// Critical pods go last. None is ever deleted: what is left at the deadline restarts in place.
fn evictions(awaited: &[&Arc<Pod>], now: Timestamp) -> Vec<Removal> {
    let are_all_critical = awaited.iter().all(|pod| pod.class.critical);
    let due = awaited.iter().filter(|pod| pod.class.critical == are_all_critical && pod.deletion.is_none());
    due.filter(|pod| !pod.is_protected(now)).map(|pod| Removal { pod: Arc::clone(pod), means: Means::Evict }).collect()
}

fn note<const N: usize>(annotations: [(&'static str, String); N]) -> Step {
    Step::Amend(Amendment { annotations: annotations.into(), ..Amendment::default() })
}
