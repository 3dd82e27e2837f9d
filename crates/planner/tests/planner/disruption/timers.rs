use std::sync::Arc;

use jiff::Timestamp;
use joiner_planner::disruption::timers::Activity;
use joiner_planner::model::Pod;
use serde_json::json;

use super::*;

fn last_event(seconds_ago: i64) -> Cluster {
    let node = node("a").patch_claim(json!({ "status": { "lastPodEventTime": ago(seconds_ago) } }));
    cluster().with(pool("default").consolidate_after("2m")).with(node).with(pod("web").on("a"))
}

fn pods(cluster: &Cluster) -> &[Arc<Pod>] {
    cluster.snapshot.pods_on("node-a")
}

fn ripe_at(activity: &Activity, cluster: &Cluster) -> Option<Timestamp> {
    activity.consolidatable_at(&cluster.claim("a"), &cluster.snapshot.pools["default"])
}

#[test]
fn a_restart_does_not_reset_the_timer() {
    let cluster = last_event(100);
    let activity = Activity::first_seen(pods(&cluster), NOW);
    assert_eq!(ripe_at(&activity, &cluster), Some(ago(-20)));
    assert_eq!(activity.unstored(&cluster.claim("a")), None);
}

#[test]
fn a_pod_that_was_bound_while_nobody_watched_counts_from_then() {
    let cluster = last_event(2000);
    assert_eq!(ripe_at(&Activity::first_seen(pods(&cluster), NOW), &cluster), Some(ago(600 - 120)));
}

#[test]
fn pods_that_come_finish_or_start_to_go_restart_the_timer_but_daemons_do_not() {
    let before = last_event(100);
    let changes = [
        (pod("more").on("a"), -120),
        (pod("web").on("a").phase("Succeeded"), -120),
        (pod("web").on("a").terminating(), -120),
        (pod("web").on("a").not_ready(), -20),
        (pod("agent").owned_by("DaemonSet", "agent").on("a"), -20),
    ];
    for (change, seconds_ago) in changes {
        let (mut activity, after) = (Activity::first_seen(pods(&before), ago(50)), before.clone().with(change));
        activity.observe(pods(&after), NOW);
        assert_eq!(ripe_at(&activity, &after), Some(ago(seconds_ago)));
    }
}

#[test]
fn an_event_soon_after_the_last_is_stored_late_rather_than_lost() {
    let cluster = last_event(4);
    let mut activity = Activity::first_seen(pods(&cluster), NOW);
    activity.observe(&[], NOW);
    assert_eq!(activity.unstored(&cluster.claim("a")), Some((NOW, ago(-6))));
}

#[test]
fn the_timer_never_runs_out_on_a_starting_node_or_an_exempt_pool() {
    let activity = Activity::first_seen(&[], NOW);
    let starting = last_event(500).with(node("a").stage(Stage::Registered));
    let never = last_event(500).with(pool("default").consolidate_after("Never"));
    for cluster in [starting, never, last_event(500).with(pool("default").replicas(1))] {
        assert_eq!(ripe_at(&activity, &cluster), None);
    }
}
