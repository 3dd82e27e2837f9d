//! Surges that cannot go the usual way.

use joiner_api::tuning::EVICT_SURGE;
use joiner_cloud::simulated::Mishap;
use serde_json::json;

use crate::rig::{Rig, with_pools};
use crate::sim::kubernetes::write;
use crate::sim::manifests;
use crate::sim::process::Process;

/// Answers with the replica, and the names of the Deployment's pod and of its node.
async fn serving(rig: &mut Rig) -> (Process, String, String) {
    rig.annotate_pools(json!({EVICT_SURGE: "true"}));
    let [deployment, set] = manifests::single_deployment("web", manifests::pod("web", 300));
    rig.create("deployments", deployment);
    rig.create("replicasets", set);
    let replica = rig.start("a");
    rig.run(30).await;
    let pod = rig.server.store().list("pods").remove(0);
    assert!(pod.is("Ready"));
    (replica, pod.name().into(), pod.node_name().into())
}

/// The kinds of the owners of the pods that are staying, with `old` for that pod.
fn pods(rig: &Rig, old: &str) -> Vec<String> {
    let live = rig.server.store().list("pods").into_iter().filter(|pod| !pod.is_deleting());
    let kind = |pod: &serde_json::Value| pod["metadata"]["ownerReferences"][0]["kind"].as_str().unwrap().to_owned();
    let mut all: Vec<_> = live.map(|pod| if pod.name() == old { "old".into() } else { kind(&pod) }).collect();
    all.sort();
    all
}

fn has_event(rig: &Rig, reason: &str) -> bool {
    rig.server.store().all("events").any(|event| event["reason"] == reason)
}

#[test]
fn a_stand_in_that_finds_no_node_is_given_up_after_twenty_minutes_whoever_owns_the_pool() {
    with_pools(1, async |rig| {
        let (first, pod, node) = serving(rig).await;
        rig.cloud.set_sold_out(vec!["*".parse().unwrap()]);
        rig.delete("nodes", &node);
        rig.run(300).await;
        drop(first);
        let _second = rig.start("b");
        rig.run(890).await;
        assert_eq!(pods(rig, &pod), ["Pod", "old"]);
        rig.run(20).await;
        assert_eq!(pods(rig, &pod), ["ReplicaSet"]);
        assert!(has_event(rig, "SurgeAbandoned"));
    });
}

#[test]
fn a_spot_warning_cuts_short_a_surge_that_is_under_way() {
    with_pools(1, async |rig| {
        let (_replica, pod, node) = serving(rig).await;
        rig.cloud.set_sold_out(vec!["*".parse().unwrap()]);
        rig.delete("nodes", &node);
        rig.run(10).await;
        rig.cloud.inflict(&node, Mishap::SpotInterruption);
        rig.run(90).await;
        assert_eq!(pods(rig, &pod), ["Pod", "old"]);
        rig.run(12).await;
        assert_eq!(pods(rig, &pod), ["ReplicaSet"]);
    });
}

#[test]
fn without_the_rights_a_pod_is_evicted_at_once() {
    with_pools(1, async |rig| {
        let (replica, pod, node) = serving(rig).await;
        replica.wire.faults().forbidden = Some("replicasets");
        rig.delete("nodes", &node);
        rig.run(3).await;
        assert_eq!(pods(rig, &pod), ["ReplicaSet"]);
        assert!(has_event(rig, "SurgeSkipped"));
    });
}

#[test]
fn a_bad_value_in_the_template_gets_an_event_and_the_surge() {
    with_pools(1, async |rig| {
        let (_replica, _, node) = serving(rig).await;
        let set = rig.server.store().list("replicasets").remove(0);
        let patch = json!({"spec": {"template": {"metadata": {"annotations": {EVICT_SURGE: "no"}}}}});
        write(&mut rig.server.store(), "replicasets", &set, patch);
        rig.delete("nodes", &node);
        rig.run(3).await;
        assert!(has_event(rig, "InvalidAnnotation") && has_event(rig, "SurgeStarted"));
    });
}

#[test]
fn a_ready_stand_in_takes_over_when_time_is_up_although_it_has_not_settled() {
    with_pools(1, async |rig| {
        let (_replica, pod, node) = serving(rig).await;
        let set = rig.server.store().list("replicasets").remove(0);
        write(&mut rig.server.store(), "replicasets", &set, json!({"spec": {"minReadySeconds": 1800}}));
        rig.delete("nodes", &node);
        rig.run(1190).await;
        assert_eq!(pods(rig, &pod), ["Pod", "old"]);
        rig.run(30).await;
        assert!(has_event(rig, "SurgeCompleted") && !has_event(rig, "SurgeAbandoned"));
    });
}
