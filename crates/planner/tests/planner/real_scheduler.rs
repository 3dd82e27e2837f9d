//! Cases in which a plan that ignored what kube-scheduler does meanwhile would strand a pod or buy without end.

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_planner::relocate;
use serde_json::json;

use crate::fixtures::*;

#[test]
fn an_unready_pod_that_its_pdb_lets_go_still_needs_a_place() {
    let lenient = json!({ "spec": { "unhealthyPodEvictionPolicy": "AlwaysAllow" } });
    let cluster = cluster().with(pool("default")).with(node("a").deleting()).with(pod("web").on("a").not_ready());
    assert_eq!(cluster.with(pdb("web", 0).forbidding_all().patch(lenient)).plan().launches.len(), 1);
}

#[test]
fn a_zones_last_node_stays_when_its_drain_would_wait_on_the_spread() {
    let web = |zone: &str| pod("web").named(zone).spread(spread(ZONE, "web")).on(zone).replicas(2);
    let start = cluster().with(pool("default").zones(&["b", "c"]));
    let cluster = ZONES.into_iter().fold(start, |cluster, zone| cluster.with(node(zone).zone(zone)).with(web(zone)));
    let replaced = |cluster: Cluster| {
        cluster.relocate(relocate::replace, &[cluster.claim("a")], &cluster.allowing(1)).proposals.len()
    };
    assert_eq!(replaced(cluster.clone().with(pdb("web", 2))), 1);
    assert_eq!(replaced(cluster.with(pdb("web", 1))), 0);
}

#[test]
fn no_node_is_bought_for_a_pod_that_shuns_a_daemon_of_every_node() {
    let agent = || pod("agent").cpu("100m").owned_by("DaemonSet", "agent");
    let cluster = cluster().with(pool("default")).with(node("a")).with(daemon_set(agent())).with(agent().on("a"));
    cluster.with(pod("p").apart(term(HOSTNAME, "agent"))).plan().assert_refused("p", &["DaemonSet"]);
}

#[test]
fn a_terminating_pod_keeps_its_host_port() {
    let cluster = cluster().with(pool("default")).with(node("a")).with(pod("old").host_port(80).on("a").terminating());
    assert_eq!(cluster.with(pod("new").host_port(80)).plan().launches.len(), 1);
}

#[test]
fn only_its_replacements_get_the_room_of_a_node_that_is_being_replaced() {
    let leaving = node("a").command(&command("c", joiner_planner::model::Phase::Committed, &[]));
    let cluster = cluster().with(pool("default").limit("nodes", "1")).with(leaving).with(pod("p"));
    cluster.plan().assert_refused("p", &["nodes limit"]);
}

#[test]
fn a_small_node_bought_for_a_leftover_pod_is_not_tidied_away_at_once() {
    let proposals = |age: i64| {
        let mut cluster = cluster().with(pool("default"));
        for name in ["a", "b", "c", "d"] {
            cluster = cluster.with(node(name).of_type("m.32")).with(pod(name).cpu("31").on(name));
        }
        let leftover = node("small").of_type("m.1").created(ago(age));
        cluster.with(leftover).with(pod("late").on("small")).consolidate().proposals.len()
    };
    assert_eq!((proposals(60), proposals(7200)), (0, 1));
}
