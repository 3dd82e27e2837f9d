//! What a pod needs, and what a node has.

use joiner_api::resources::{CPU, NVIDIA_GPU, PODS};
use serde_json::{Value, json};

use crate::fixtures::*;

fn container(name: &str, cpu: &str) -> Value {
    json!({ "name": name, "resources": { "requests": { "cpu": cpu } } })
}

fn sidecar(cpu: &str) -> Value {
    json!({ "name": "sidecar", "restartPolicy": "Always", "resources": { "requests": { "cpu": cpu } } })
}

#[test]
fn a_pod_needs_the_peak_of_its_containers() {
    let cases = [
        (json!({ "containers": [container("a", "1"), container("b", "2")] }), 3000),
        (json!({ "initContainers": [container("init", "5")] }), 5000),
        (json!({ "initContainers": [sidecar("2")] }), 3000),
        (json!({ "initContainers": [sidecar("2"), container("init", "4")] }), 6000),
        (json!({ "initContainers": [container("init", "4"), sidecar("2")] }), 4000),
        (json!({ "resources": { "requests": { "cpu": "7" } } }), 7000),
        (json!({ "resources": { "requests": { "cpu": "7" } }, "overhead": { "cpu": "250m" } }), 7250),
    ];
    for (spec, millicores) in cases {
        let plan = cluster().with(pool("default")).with(pod("p").spec(spec.clone())).plan();
        let requests = &plan.order_for("p").claim.requests;
        assert_eq!((requests.get(CPU), requests.get(PODS)), (millicores, 1), "{spec}");
    }
}

fn resized(asks: &str, holds: &str) -> PodBuilder {
    pod("resized").cpu(asks).on("a").patch(json!({ "status": { "containerStatuses": [container("main", holds)] } }))
}

fn beside(neighbour: PodBuilder) -> Planned {
    cluster().with(pool("default")).with(node("a")).with(neighbour).with(pod("p").cpu("2")).plan()
}

#[test]
fn a_pod_being_resized_holds_the_larger_amount() {
    assert_eq!(beside(resized("1", "3")).fleet(), ["m.2"]);
    assert_eq!(beside(resized("3", "1")).fleet(), ["m.2"]);
}

#[test]
fn an_infeasible_resize_holds_nothing_extra_and_launches_nothing() {
    let refused = json!([{ "type": "PodResizePending", "status": "True", "reason": "Infeasible" }]);
    let plan = beside(resized("30", "1").patch(json!({ "status": { "conditions": refused } })));
    assert_eq!((plan.host_of("p"), plan.launches.len()), (Some("a"), 0));
}

#[test]
fn a_finished_pod_frees_its_room_and_a_terminating_one_does_not() {
    assert_eq!(beside(pod("old").cpu("4").on("a").phase("Succeeded")).host_of("p"), Some("a"));
    assert_eq!(beside(pod("old").cpu("4").on("a").terminating()).fleet(), ["m.2"]);
}

#[test]
fn a_node_overcommitted_in_any_resource_takes_no_pod() {
    assert_eq!(beside(pod("greedy").memory("17Gi").on("a")).fleet(), ["m.2"]);
}

#[test]
fn a_limit_stands_in_for_a_daemons_missing_request() {
    let limited = pod("agent").spec(json!({ "containers": [{ "resources": { "limits": { "cpu": "1" } } }] }));
    assert_eq!(cluster().with(pool("default")).with(daemon_set(limited)).with(pod("p")).plan().fleet(), ["m.2"]);
}

#[test]
fn pods_are_packed_into_what_is_allocatable() {
    let types = plain_types().into_iter().map(|kind| kind.overhead(CPU, 100));
    assert_eq!(cluster_selling(types).with(pool("default")).with(pod("p").cpu("2")).plan().fleet(), ["m.4"]);
}

#[test]
fn each_pod_takes_one_of_the_nodes_places() {
    let cluster = cluster_selling([instance_type("m.4", 4, 16, 0.2).resource(PODS, 3)]).with(pool("default"));
    assert_eq!(cluster.with(pod("p").cpu("0").replicas(7)).plan().launches.len(), 3);
}

#[test]
fn an_extended_resource_comes_only_from_types_that_have_it() {
    let cluster = cluster_selling(assorted_types()).with(pool("default"));
    let plan = cluster.with(pod("p").request(NVIDIA_GPU, "1").replicas(2)).plan();
    assert_eq!(plan.fleet(), ["g.8", "g.8"]);
    assert_eq!(plan.order_for("p-0").types(), ["g.8"]);
}

#[test]
fn a_pod_that_no_type_holds_hears_which_resource_is_short() {
    let pods = vec![pod("huge").cpu("33"), pod("odd").request("example.com/dongle", "1"), pod("vast").memory("8Ei")];
    let plan = cluster().with(pool("default")).with(pods).plan();
    plan.assert_refused("huge", &["default", "cpu"]);
    plan.assert_refused("odd", &["example.com/dongle"]);
    plan.assert_refused("vast", &["memory"]);
}
