//! The room and the host ports that DaemonSets and other pods take.

use joiner_api::labels::{ARCH, INITIALIZED, INSTANCE_TYPE, REGISTERED, ZONE};
use serde_json::json;

use crate::fixtures::*;

fn fleet_beside(pool: PoolBuilder, daemon: PodBuilder) -> Vec<String> {
    let plan = cluster().with(pool).with(daemon_set(daemon)).with(pod("p").tolerate("x")).plan();
    plan.fleet().into_iter().map(Into::into).collect()
}

fn daemon_pod(name: &str) -> PodBuilder {
    pod("agent").named(name).owned_by("DaemonSet", "agent")
}

#[test]
fn a_daemon_takes_room_on_every_node() {
    let cluster = cluster().with(pool("default").types(&["m.4"])).with(daemon_set(pod("agent")));
    assert_eq!(cluster.with(pod("p").replicas(12)).plan().launches.len(), 4);
}

#[test]
fn only_daemons_that_would_run_there_take_room() {
    let tainted = || pool("default").taint("x:NoSchedule");
    let cases = [
        (tainted(), pod("agent"), "m.1"),
        (tainted(), pod("agent").tolerate("x"), "m.2"),
        (pool("default").taint("x:PreferNoSchedule"), pod("agent"), "m.2"),
        (pool("default").startup_taint("x:NoSchedule"), pod("agent"), "m.2"),
        (pool("default"), pod("agent").select("team", "x"), "m.1"),
        (pool("default").label("team", "x"), pod("agent").select("team", "x"), "m.2"),
        (pool("default"), pod("agent").select(ARCH, "arm64"), "m.1"),
        (pool("default"), pod("agent").require(ZONE, "In", &["z"]).require(ARCH, "In", &["amd64"]), "m.2"),
        (pool("default"), pod("agent").select(REGISTERED, "true").select(INITIALIZED, "true"), "m.2"),
        (pool("default"), pod("agent").prefer(1, ZONE, "z"), "m.2"),
        (pool("default"), pod("agent").spec(json!({ "resourceClaims": [{ "name": "gpu" }] })), "m.1"),
    ];
    for (index, (pool, daemon, expected)) in cases.into_iter().enumerate() {
        assert_eq!(fleet_beside(pool, daemon), [expected], "case {index}");
    }
}

#[test]
fn overhead_is_worked_out_for_each_type() {
    let cluster = cluster_selling(assorted_types()).with(pool("default").types(&["m.2", "a.2", "a.4"]));
    let plan = cluster.with(daemon_set(pod("agent").select(ARCH, "arm64"))).with(pod("p").cpu("2")).plan();
    assert_eq!(plan.order_for("p").types(), ["a.4", "m.2"]);
}

#[test]
fn a_daemon_of_one_zone_is_allowed_for_wherever_the_claim_could_land() {
    let cluster = cluster().with(pool("default")).with(daemon_set(pod("agent").select(ZONE, "a")));
    assert_eq!(cluster.clone().with(pod("p").select(ZONE, "a")).plan().fleet(), ["m.2"]);
    assert_eq!(cluster.with(pod("p")).plan().launches.len(), 1);
}

#[test]
fn a_daemon_that_selects_a_label_chosen_for_a_pod_takes_room() {
    let cluster = cluster().with(pool("default").require("team", "In", &["x", "y"]));
    let cluster = cluster.with(daemon_set(pod("agent").select("team", "y")));
    assert_eq!(cluster.with(pod("p").select("team", "y")).plan().fleet(), ["m.2"]);
}

#[test]
fn a_daemon_is_sized_by_its_newest_pod_and_placed_by_its_template() {
    let pinned = json!({ "matchFields": [expression("metadata.name", "In", &["node-a"])] });
    let injected = daemon_pod("agent-1").cpu("3").node_term(pinned).on("a");
    let cluster = cluster().with(pool("default")).with(node("a")).with(injected);
    let cluster = cluster.with(daemon_set(pod("agent").require(ZONE, "In", &["a", "b"])));
    assert_eq!(cluster.with(pod("p").select(ZONE, "b")).plan().fleet(), ["m.4"]);
}

#[test]
fn a_daemon_whose_newest_pod_is_gone_is_sized_by_the_next() {
    let newest = daemon_pod("agent-2").cpu("7").patch(json!({ "metadata": { "creationTimestamp": ago(60) } }));
    let cluster = cluster().with(pool("default")).with(node("a")).with(daemon_set(pod("agent")));
    let mut cluster = cluster.with(daemon_pod("agent-1").cpu("3").on("a")).with(newest.clone());
    cluster.add(pod("p").select(ZONE, "b"));
    assert_eq!(cluster.plan().fleet(), ["m.8"]);
    cluster.snapshot.remove_pod(&newest.build().key);
    assert_eq!(cluster.plan().fleet(), ["m.4"]);
}

#[test]
fn an_existing_node_holds_room_for_daemons_yet_to_come_and_no_more() {
    let cluster = cluster().with(pool("default")).with(node("a")).with(daemon_set(pod("agent")));
    assert_eq!(cluster.clone().with(pod("p").cpu("4")).plan().host_of("p"), None);
    assert_eq!(cluster.with(daemon_pod("agent-1").on("a")).with(pod("p").cpu("3")).plan().host_of("p"), Some("a"));
}

#[test]
fn host_ports_clash_by_number_protocol_and_address() {
    let port =
        |protocol, address| json!({ "containerPort": 1, "hostPort": 80, "protocol": protocol, "hostIP": address });
    let cases = [
        (port("TCP", ""), port("TCP", ""), 2),
        (port("TCP", ""), port("UDP", ""), 1),
        (port("TCP", "10.0.0.1"), port("TCP", "10.0.0.2"), 1),
        (port("TCP", "10.0.0.1"), port("TCP", "10.0.0.1"), 2),
        (port("TCP", "10.0.0.1"), port("TCP", "0.0.0.0"), 2),
        (port("TCP", "::"), port("TCP", "10.0.0.1"), 2),
    ];
    for (ours, theirs, nodes) in cases {
        let pods = vec![pod("p").cpu("100m").port(ours.clone()), pod("q").cpu("100m").port(theirs.clone())];
        assert_eq!(cluster().with(pool("default")).with(pods).plan().launches.len(), nodes, "{ours} {theirs}");
    }
}

#[test]
fn replicas_with_a_host_port_get_a_node_each() {
    let cluster = cluster().with(pool("default")).with(node("a")).with(pod("old").host_port(80).on("a"));
    assert_eq!(cluster.with(pod("p").cpu("100m").host_port(80).replicas(3)).plan().fleet(), ["m.1"; 3]);
}

#[test]
fn a_sidecar_holds_its_port() {
    let sidecar = json!({ "restartPolicy": "Always", "ports": [{ "containerPort": 1, "hostPort": 80 }] });
    let pods = pod("p").cpu("100m").spec(json!({ "initContainers": [sidecar] })).replicas(2);
    assert_eq!(cluster().with(pool("default")).with(pods).plan().launches.len(), 2);
}

#[test]
fn a_clash_with_a_daemon_rules_out_the_types_that_it_runs_on() {
    let daemon = pod("agent").cpu("0").host_port(80);
    let cluster = cluster().with(pool("default").types(&["m.1", "m.2"])).with(pod("p").host_port(80));
    let plan = cluster.clone().with(daemon_set(daemon.clone().select(INSTANCE_TYPE, "m.1"))).plan();
    assert_eq!(plan.order_for("p").types(), ["m.2"]);
    cluster.with(daemon_set(daemon)).plan().assert_refused("p", &["80"]);
}

#[test]
fn a_daemon_yet_to_come_holds_its_port_on_an_existing_node() {
    let cluster = cluster().with(pool("default")).with(node("a").label("edge", "yes"));
    let cluster = cluster.with(daemon_set(pod("agent").cpu("0").select("edge", "yes").host_port(80)));
    assert_eq!(cluster.with(pod("p").host_port(80)).plan().fleet(), ["m.1"]);
}
