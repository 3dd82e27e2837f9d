use joiner_api::labels::annotations::{DO_NOT_REPAIR, PRE_BOOT_ID, REBOOT_GRACE, REBOOTS};
use joiner_planner::lifecycle::{Cause, Means, RebootAnswer, Remedy, Suspect, triage};
use joiner_planner::model::{Paused, Pauses};

use super::*;

const TAINT: &str = "karpenter.sh/rebooting:NoSchedule";

/// Node `a`, whose `Rebooting` condition has had this status for so many seconds.
fn marked(status: &str, reason: &str, seconds: i64) -> NodeBuilder {
    let condition = |kind, status, reason| json!({"type": kind, "status": status, "reason": reason, "message": "why", "lastTransitionTime": ago(seconds)});
    let usual = ["Launched", "Registered", "Initialized"].map(|kind| condition(kind, "True", kind));
    let conditions = [&usual[..], &[condition("Rebooting", status, reason)]].concat();
    booted(node("a").fault("AcceleratedHardwareReady", "XID48", ago(3000)), "old")
        .patch_claim(json!({"status": {"conditions": conditions}}))
        .annotate_claim(REBOOT_GRACE, "300s")
}

fn booted(node: NodeBuilder, id: &str) -> NodeBuilder {
    node.patch_node(json!({"status": {"nodeInfo": {"bootID": id}}}))
}

fn well(node: NodeBuilder) -> NodeBuilder {
    node.patch_node(json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}))
}

/// Requested half an hour ago. The times are in seconds ago.
fn drained(reason: &str, drained: i64, issued: Option<i64>) -> NodeBuilder {
    let record = json!([{"requested": ago(1800), "drained": ago(drained), "issued": issued.map(ago)}]);
    marked("True", reason, 1800).annotate_claim(PRE_BOOT_ID, "old").annotate_claim(REBOOTS, &record.to_string())
}

fn after(node: NodeBuilder, answer: Option<RebootAnswer>) -> Option<Step> {
    let facts = Facts { reboot: answer.map(|answer| (ago(1800), answer)), ..Facts::default() };
    decide(&cluster().with(node), facts, Policy::default()).step
}

fn notes(step: &Option<Step>, key: &str) -> Option<String> {
    if let Some(Step::Amend(amendment)) = step { amendment.annotations.get(key).cloned() } else { None }
}

#[test]
fn the_drain_only_evicts_and_leaves_what_is_left_at_its_deadline() {
    let pods = vec![
        pod("web").on("a"),
        pod("bare").on("a").patch(json!({"metadata": {"ownerReferences": []}})),
        pod("job").do_not_disrupt().on("a"),
        pod("agent").owned_by("DaemonSet", "agent").on("a"),
    ];
    let at = |seconds| {
        let cluster = cluster().with(marked("True", "RebootRequested", seconds).taint(TAINT)).with(pods.clone());
        decide(&cluster, Facts::default(), Policy::default())
    };
    let (early, late) = (at(299), at(300));
    let removals: Vec<_> = early.removals.iter().map(|it| (it.pod.key.name.as_str(), it.means)).collect();
    assert_eq!((removals, notes(&early.step, PRE_BOOT_ID)), (vec![("web", Means::Evict)], None));
    assert_eq!((late.removals.len(), notes(&late.step, PRE_BOOT_ID)), (0, Some("old".into())));
}

#[test]
fn a_reboot_is_called_off_if_the_node_recovers_or_nobody_drained_it() {
    let draining = |seconds| marked("True", "RebootRequested", seconds).taint(TAINT);
    for node in [well(draining(2)), well(drained("RebootRequested", 60, None).taint(TAINT)), draining(360)] {
        assert_eq!(says(&after(node, None), "Rebooting"), "False RebootCancelled");
    }
}

#[test]
fn a_shorter_grace_period_of_the_claim_bounds_the_drain() {
    let fresh = node("a").claim_condition("Rebooting", "True", NOW);
    for (own, expected) in [(None, "300s"), (Some("1h"), "300s"), (Some("0s"), "0s")] {
        let node = fresh.clone().patch_claim(json!({"spec": {"terminationGracePeriod": own}}));
        assert_eq!(notes(&after(node, None), REBOOT_GRACE).unwrap(), expected);
    }
}

#[test]
fn a_new_boot_id_shows_a_new_owner_that_the_call_was_made() {
    assert!(!matches!(after(drained("RebootRequested", 59, None).taint(TAINT), None), Some(Step::Reboot { .. })));
    let waiting = drained("RebootRequested", 60, None);
    assert_eq!(after(waiting.clone().taint(TAINT), None), Some(Step::Reboot { requested: ago(1800) }));
    assert!(notes(&after(booted(waiting, "new"), None), REBOOTS).unwrap().contains("issued"));
}

#[test]
fn a_refusal_fails_the_reboot_at_once_and_other_errors_after_five_minutes() {
    let answered = |seconds, answer| after(drained("RebootRequested", seconds, None).taint(TAINT), Some(answer));
    assert_eq!(says(&answered(1, RebootAnswer::Refused("no".into())), "Rebooting"), "False RebootFailed");
    let busy = |tries| RebootAnswer::Failed { error: "busy".into(), tries };
    assert!([answered(299, busy(9)), answered(900, busy(1))].iter().all(|it| matches!(it, Some(Step::Reboot { .. }))));
    assert_eq!(says(&answered(300, busy(9)), "Rebooting"), "False RebootFailed");
}

#[test]
fn the_node_has_twenty_minutes_to_be_ready_with_a_new_boot_id() {
    let issued = |seconds| drained("RebootIssued", seconds, Some(seconds));
    assert_eq!(says(&after(issued(1199).taint(TAINT), None), "Rebooting"), "True RebootIssued");
    assert_eq!(says(&after(issued(1200).taint(TAINT), None), "Rebooting"), "False RebootFailed");
    let back = booted(issued(60), "new");
    assert!(matches!(after(back.clone().not_ready().taint(TAINT), None), Some(Step::TaintRebooting(_, false))));
    assert_eq!(says(&after(back.clone().not_ready(), None), "Rebooting"), "True RebootIssued");
    assert_eq!(says(&after(back, None), "Rebooting"), "False RebootSucceeded");
}

#[test]
fn a_node_whose_reboot_failed_is_deleted_unless_it_is_well_paused_opted_out_or_holds_a_bare_pod() {
    let failed = marked("False", "RebootFailed", 1);
    assert_eq!(after(failed.clone(), None), Some(Step::Retire(Cause::RebootFailed("why".into()))));
    let mut paused = cluster().with(failed.clone());
    paused.snapshot.pauses = Pauses { all: Some(Paused::default()), ..Pauses::default() }.into();
    assert_eq!([step(&paused), after(well(failed.clone()), None)], [Some(Step::EndReboot), Some(Step::EndReboot)]);
    let bare = pod("bare").on("a").patch(json!({"metadata": {"ownerReferences": []}}));
    assert_eq!(step(&cluster().with(failed.clone()).with(bare)), Some(Step::EndReboot));
    assert_eq!(after(failed.annotate_claim(DO_NOT_REPAIR, "true"), None), Some(Step::EndReboot));
    let spared = drained("RebootRequested", 1, None).taint(TAINT).annotate_claim(DO_NOT_REPAIR, "true");
    assert_eq!(says(&after(spared, None), "Rebooting"), "False RebootCancelled");
}

#[test]
fn an_instance_that_fails_its_checks_while_it_reboots_is_left_to_boot() {
    let cluster = cluster().with(drained("RebootIssued", 400, Some(400)).not_ready());
    let suspect = Suspect { claim: cluster.claim("a"), failing_since: Some(ago(300)) };
    assert_eq!(triage(&cluster.snapshot, &[suspect], NOW), [Remedy::Watch]);
}
