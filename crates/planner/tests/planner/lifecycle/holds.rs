use joiner_api::labels::annotations;
use joiner_planner::model::{ENDS_AT, Hold, holds};
use joiner_planner::schedule::waiting_pods;

use super::*;

fn draining_for(seconds: i64) -> NodeBuilder {
    node("a").deleting().patch_claim(json!({ "metadata": { "deletionTimestamp": ago(seconds) } }))
}

fn web() -> Cluster {
    cluster().with(pool("default")).with(draining_for(30)).with(pod("web").on("a"))
}

/// A budget that wants so many of its three pods healthy, and has allowed no eviction for so many seconds.
fn shut(desired: u32, seconds: i64) -> PdbBuilder {
    let conditions = json!([{
        "type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": "",
        "lastTransitionTime": ago(seconds),
    }]);
    pdb("web", 0).patch(json!({ "status": { "desiredHealthy": desired, "expectedPods": 3, "conditions": conditions } }))
}

/// What holds the pod. Room is sought for it exactly when nothing does.
#[track_caller]
fn hold(cluster: &Cluster, name: &str) -> Option<Hold> {
    let all = holds(&cluster.snapshot, &cluster.node("a"), NOW);
    let found = all.into_iter().find(|(pod, _)| pod.key.name == name).map(|(_, hold)| hold);
    assert_eq!(waiting_pods(&cluster.snapshot, NOW).contains(&cluster.pod(name)), found.is_none());
    found
}

#[test]
fn a_pod_whose_budget_wants_every_pod_healthy_gets_no_room() {
    assert!(matches!(hold(&web().with(shut(3, 60)), "web"), Some(Hold::NoSlack(_))));
}

#[test]
fn a_pod_that_waits_its_turn_gets_room_but_not_behind_a_sibling_that_stays_unhealthy() {
    let is_held = |drain, budget| hold(&web().with(draining_for(drain)).with(shut(2, budget)), "web").is_some();
    assert_eq!([is_held(30, 60), is_held(30, 150)], [false, true], "shut before the drain");
    assert_eq!([is_held(900, 300), is_held(900, 700)], [false, true], "shut by the drain");
}

#[test]
fn a_pod_behind_a_held_one_gets_no_room() {
    let dns = pod("dns").on("a").spec(json!({ "priorityClassName": "system-cluster-critical" }));
    assert_eq!(hold(&web().with(dns.clone()), "dns"), None);
    let blocked = web().with(dns).with(pod("job").on("a").do_not_disrupt());
    assert_eq!(hold(&blocked, "dns"), Some(Hold::Behind(blocked.pod("job").key.clone())));
    assert_eq!(hold(&blocked, "web"), None);
}

#[test]
fn a_pod_that_cannot_be_evicted_or_does_not_stop_gets_no_room() {
    assert_eq!(hold(&web().with(draining_for(150)), "web"), Some(Hold::Refused));
    let overdue = json!({ "metadata": { "deletionTimestamp": ago(90) } });
    let stuck = web().with(pod("db-0").owned_by("StatefulSet", "db").on("a").patch(overdue));
    assert_eq!(hold(&stuck, "db-0"), Some(Hold::Lingering));
}

#[test]
fn a_protected_pod_gets_room_once_its_end_is_near() {
    let job = |node| web().with(node).with(pod("job").on("a").do_not_disrupt());
    let due_in =
        |seconds: i64| draining_for(30).annotate_claim(annotations::TERMINATION_TIMESTAMP, &ago(-seconds).to_string());
    assert_eq!(hold(&job(due_in(3600)), "job"), Some(Hold::Protected));
    assert_eq!(hold(&job(due_in(600)), "job"), None);
    let warned = job(draining_for(1).label(ENDS_AT, &ago(-120).as_second().to_string())).with(shut(3, 60));
    assert_eq!([hold(&warned, "job"), hold(&warned, "web")], [None, None]);

    // It started ten minutes ago.
    let lasting = |span| web().with(pod("job").on("a").annotate(annotations::DO_NOT_DISRUPT, span));
    assert_eq!(["1h", "15m"].map(|span| hold(&lasting(span), "job")), [Some(Hold::Protected), None]);
}
