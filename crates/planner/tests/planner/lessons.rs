//! What plans learn from the Nodes that exist.

use joiner_api::labels::ZONE;
use joiner_api::labels::annotations::{POD_CLASSES, POD_KINS};
use joiner_api::resources::NVIDIA_GPU;
use serde_json::json;

use crate::fixtures::*;

/// One full `m.4`, in a pool that has only it and `m.8`.
fn with_full(machine: NodeBuilder) -> Cluster {
    cluster().with(pool("default").types(&["m.4", "m.8"])).with(machine).with(pod("old").cpu("3").on("a"))
}

#[test]
fn a_daemon_that_lands_by_a_late_label_is_counted_on_types_not_yet_bought() {
    let agent = daemon_set(pod("agent").select("probed", "true"));
    let fleet = |machine| with_full(machine).with(agent.clone()).with(pod("web").cpu("4")).plan().fleet().join(",");
    assert_eq!([fleet(node("a")), fleet(node("a").label("probed", "true"))], ["m.4", "m.8"]);
    let large = with_full(node("a").label("probed", "true")).with(agent).with(pod("web").cpu("8"));
    large.plan().assert_refused("web", &["Insufficient cpu"]);
}

#[test]
fn a_static_pod_is_counted_as_a_daemon() {
    let proxy = pod("proxy").named("proxy-node-a").owned_by("Node", "node-a").on("a");
    assert_eq!(with_full(node("a")).with(proxy).with(pod("web").cpu("4")).plan().fleet(), ["m.8"]);
}

#[test]
fn a_daemon_that_only_an_accelerated_type_has_shown_is_not_counted_on_plain_ones() {
    let gpus = cluster_selling(assorted_types()).with(pool("default").types(&["g.8", "m.4", "m.8"]));
    let gpus = gpus.with(node("a").of_type("g.8").label("probed", "true")).with(pod("old").cpu("7").on("a"));
    let plan = gpus.with(daemon_set(pod("agent").select("probed", "true"))).with(pod("web").cpu("4")).plan();
    assert_eq!(plan.fleet(), ["m.4"]);
}

#[test]
fn an_attach_limit_is_carried_over_to_new_nodes() {
    let names = ["v", "w", "x", "y"];
    let stateful = with_full(node("a")).with(pod("more").on("a")).with(Vec::from(names.map(volume)));
    let stateful = stateful.with(Vec::from(names.map(|name| pod(name).mount(name))));
    assert_eq!(stateful.plan().launches.len(), 1);
    assert_eq!(stateful.with(attach_limit("a", 2)).plan().launches.len(), 2);
}

#[test]
fn a_resource_that_never_appears_sends_its_pods_to_another_pool() {
    let training = pod("training").request(NVIDIA_GPU, "1");
    let after = |age| {
        let silent = node("a").of_type("g.8").stage(Stage::Registered).created(ago(age));
        let silent = silent.patch_node(json!({ "status": { "allocatable": { NVIDIA_GPU: "0" } } }));
        let silent = silent.patch_claim(json!({ "spec": { "resources": { "requests": { NVIDIA_GPU: "1" } } } }));
        let pools = vec![pool("default").weight(10), pool("other")];
        cluster_selling(assorted_types()).with(pools).with(silent).with(training.clone()).plan()
    };
    assert_eq!(after(899).host_of("training"), Some("a"));
    assert_eq!(after(900).pool_of("training"), "other");
}

#[test]
fn a_pod_whose_new_node_is_smaller_than_the_catalog_says_is_not_planned_until_that_is_learnt() {
    let web = pod("web").cpu("4");
    let seats = json!({ String::from(web.build().class.id): 1 }).to_string();
    let short = node("a").created(ago(2)).annotate_claim(POD_CLASSES, &seats);
    let short = short.patch_node(json!({ "status": { "allocatable": { "cpu": "3900m" } } }));
    let mut cluster = cluster().with(pool("default")).with(short).with(web);
    let catalog = cluster.catalog();
    assert!(joiner_planner::schedule::plan(cluster.inputs(&catalog), &|_| true).launches.is_empty());

    let mut sightings = joiner_planner::catalog::Sightings::default();
    cluster.snapshot.node_classes.insert("default".into(), Default::default());
    sightings.learn(&cluster.snapshot);
    cluster.type_table = sightings.of("default").correct(&cluster.type_table).into();
    assert_eq!(cluster.plan().fleet(), ["m.8"]);
}

#[test]
fn a_successor_takes_the_seat_of_a_pod_that_binding_had_labelled() {
    let (web, running) = (pod("web").cpu("4"), pod("web").cpu("4").label(ZONE, "a").on("a"));
    let draining = cluster().with(pool("default")).with(node("a").deleting()).with(running);
    let first = draining.plan();
    let evicted = draining.with_claims_of(&first).with(web);
    assert_eq!((first.launches.len(), evicted.plan().launches.len()), (1, 0));
}

#[test]
fn a_claim_that_names_only_classes_still_seats_their_pods_and_those_of_their_kin() {
    let running = pod("web").cpu("4").label(ZONE, "a").on("a");
    let draining = cluster().with(pool("default")).with(node("a").deleting()).with(running.clone());
    let mut written = draining.plan().launches[0].to_claim("new");
    assert!(written.metadata.annotations.as_mut().unwrap().remove(POD_KINS).is_some());
    let mut cluster = draining.with(running.terminating()).with(pod("web").cpu("4").named("next"));
    cluster.snapshot.put_claim(joiner_planner::model::Claim::new(written).unwrap());
    assert_eq!(cluster.plan().host_of("next"), Some("new"));
}
