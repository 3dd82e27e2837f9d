//! Cases in which a plan that ignored what kube-scheduler does meanwhile would strand a pod or buy without end.

use itertools::Itertools;
use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_planner::relocate::{self, Stay};
use joiner_planner::schedule::Options;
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

/// With 6 CPUs `used` on node c, the largest pod of node a goes there, where a tight plan wants the two others.
fn tight_around_a(used: &str, sizes: &[i64]) -> Cluster {
    let sized = |&cpus: &i64| instance_type(&format!("t.{cpus}"), cpus, 100, 0.1 * cpus as f64);
    let start = cluster_selling(sizes.iter().map(sized)).with(pool("default"));
    let nodes = ["a", "b", "c"].map(|name| node(name).of_type("t.10")).to_vec();
    let pods = [("p", "3", "a"), ("q", "2", "a"), ("r", "2", "a"), ("s", "7", "b"), ("t", used, "c")];
    start.with(nodes).with(pods.map(|(name, cpu, host)| pod(name).cpu(cpu).on(host)).to_vec())
}

fn emptying_a(used: &str, sizes: &[i64]) -> relocate::Outcome {
    let cluster = tight_around_a(used, sizes);
    cluster.relocate(relocate::consolidate, &[cluster.claim("a")], &cluster.allowing(1))
}

#[test]
fn a_move_that_would_strand_a_pod_is_made_onto_a_cheaper_node_instead() {
    let outcome = emptying_a("6", &[8, 10]);
    let [proposal] = &outcome.proposals[..] else { panic!("{outcome:?}") };
    assert_eq!(proposal.launches.iter().map(|launch| launch.pods.len()).collect_vec(), [3]);
    assert!(proposal.price_after < proposal.price_before);
    assert!(emptying_a("5", &[8, 10]).proposals[0].launches.is_empty(), "a move that holds buys nothing");
}

#[test]
fn a_move_is_not_made_when_the_scheduler_would_strand_a_pod() {
    let outcome = |used| emptying_a(used, &[10]);
    assert!(matches!(outcome("6").stays[..], [(_, Stay::TooTight { .. })]), "{:?}", outcome("6"));
    assert_eq!(outcome("5").proposals.len(), 1);
}

#[test]
fn a_scheduler_that_packs_follows_the_move_that_one_that_spreads_would_spoil() {
    let mut cluster = tight_around_a("6", &[10]);
    cluster.options = Options { most_allocated: true, ..Options::default() };
    assert_eq!(cluster.relocate(relocate::consolidate, &[cluster.claim("a")], &cluster.allowing(1)).proposals.len(), 1);
}

#[test]
fn without_hints_the_pods_that_may_go_anywhere_leave_each_zone_room_for_a_spread() {
    let service = |name: &str, cpu: &str| pod(name).cpu(cpu).memory("1Gi");
    let mut cluster = cluster().with(pool("default")).with(service("batch", "1").replicas(150));
    cluster.add(service("web", "500m").spread(spread(ZONE, "web")).replicas(60));
    cluster.snapshot.unhinted = true;
    let plan = cluster.plan();
    // On the tightest packing, the batch fills a zone and all but one pod of the spread wait.
    assert!(scheduler::stranded(&cluster, &plan) <= 6, "{:?}", plan.fleet());
    assert!(plan.price() <= 1.1 * plan.lower_bound);
}

#[test]
fn without_hints_or_spreads_the_cloud_still_chooses_the_zones() {
    let mut cluster = cluster().with(pool("default")).with(pod("batch").replicas(96));
    cluster.snapshot.unhinted = true;
    assert!(cluster.plan().orders.iter().all(|order| order.zones() == ZONES));
}

#[test]
fn without_hints_a_limit_still_holds_every_pod_that_a_tight_packing_would() {
    let sized = |cpus: usize| pod(&format!("app-{cpus}")).cpu(&cpus.to_string()).replicas(10);
    let mut cluster = cluster().with(pool("default").limit("cpu", "100")).with((1..=4).map(sized).collect::<Vec<_>>());
    cluster.snapshot.unhinted = true;
    assert_eq!(cluster.plan().left_out(), [""; 0]);
}
