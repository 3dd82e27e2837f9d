//! CapacityBuffers keep room for pods that do not exist yet.

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_planner::disruption::{self, Reason};
use joiner_planner::model::{Key, MOST_BUFFER_PODS, Phase};
use joiner_planner::schedule;
use serde_json::{Value, json};

use crate::fixtures::*;

/// With a buffer called `spare`.
fn keeping(replicas: u32, template: PodBuilder) -> Cluster {
    let spec = json!({ "podTemplateRef": { "name": "shape" }, "replicas": replicas });
    cluster().with(pool("default")).with(buffer("spare", spec)).with(workload("PodTemplate", "shape", 0, &template))
}

/// The reasons of `ReadyForProvisioning` and `Provisioning`, and the replicas.
fn status(cluster: &Cluster) -> (String, String, Option<i32>) {
    let (_, status) = schedule::buffer_statuses(cluster.inputs(&cluster.catalog())).remove(0);
    let reason = |kind| joiner_api::conditions::get(&status.conditions, kind).expect("the condition").reason.clone();
    (reason("ReadyForProvisioning"), reason("Provisioning"), status.replicas)
}

fn hosts(cluster: &Cluster) -> Vec<String> {
    schedule::buffer_hosts(cluster.inputs(&cluster.catalog())).into_keys().map(Into::into).collect()
}

#[test]
fn the_count_is_the_larger_of_replicas_and_percentage_within_the_limits() {
    let cases: [(Value, i32); 8] = [
        (json!({ "replicas": 2 }), 2),
        (json!({ "percentage": 25 }), 3),
        (json!({ "replicas": 2, "percentage": 50 }), 5),
        (json!({ "replicas": 9, "limits": { "cpu": "7" } }), 3),
        (json!({ "limits": { "cpu": "8", "nvidia.com/gpu": "1" } }), 4),
        (json!({ "limits": { "nvidia.com/gpu": "1" } }), 0),
        (json!({}), 0),
        (json!({ "replicas": i32::MAX }), MOST_BUFFER_PODS as i32),
    ];
    for (mut spec, count) in cases {
        spec["scalableRef"] = json!({ "apiGroup": "apps", "kind": "Deployment", "name": "web" });
        let shaped = cluster().with(workload("Deployment", "web", 10, &pod("web").cpu("2")));
        assert_eq!(status(&shaped.with(buffer("spare", spec.clone()))).2, Some(count), "{spec}");
    }
}

#[test]
fn a_buffer_says_why_it_has_no_pods_and_holds_up_no_other() {
    let cases = [
        (json!({ "podTemplateRef": { "name": "gone" }, "replicas": 1 }), "PodTemplateNotFound"),
        (json!({ "scalableRef": { "kind": "StatefulSet", "name": "shape" } }), "ScalableRefNotFound"),
        (json!({ "scalableRef": { "kind": "Job", "name": "shape" } }), "ResolutionFailed"),
        (json!({ "podTemplateRef": { "name": "shape" }, "limits": { "cpu": "lots" } }), "ResolutionFailed"),
    ];
    for (spec, reason) in cases {
        let cluster = keeping(2, pod("web")).with(buffer("broken", spec));
        assert_eq!(status(&cluster), (reason.into(), "NotReadyForProvisioning".into(), None));
        assert_eq!(cluster.plan().fleet(), ["m.2"]);
    }
}

#[test]
fn room_is_bought_once_and_again_when_real_pods_take_it() {
    let mut cluster = keeping(4, pod("web").mount("missing"));
    let plan = cluster.plan();
    assert_eq!(plan.fleet(), ["m.4"]);
    let claimed = cluster.clone().with_claims_of(&plan);
    assert!(claimed.plan().launches.is_empty());
    assert_eq!(status(&claimed).1, "RequiresNewCapacity");

    cluster.add(plan.orders[0].machine(0));
    assert!(cluster.plan().launches.is_empty());
    assert_eq!(status(&cluster), ("Resolved".into(), "FitsExistingCapacity".into(), Some(4)));

    cluster.add(pod("real").cpu("2").on("new-0"));
    assert_eq!(cluster.plan().fleet(), ["m.2"]);
    assert_eq!(status(&cluster).1, "RequiresNewCapacity");
}

#[test]
fn a_buffer_follows_its_template() {
    let mut cluster = keeping(2, pod("web")).with(workload("PodTemplate", "shape", 0, &pod("web").cpu("4")));
    assert_eq!(cluster.plan().fleet(), ["m.8"]);
    cluster.snapshot.remove_workload("PodTemplate", &Key::new(NAMESPACE, "shape"));
    assert!(cluster.plan().is_empty());
    assert_eq!(cluster.snapshot.pod_classes().count(), 0);
}

#[test]
fn buffers_that_different_replicas_plan_do_not_count_the_same_room() {
    let second = buffer("other", json!({ "podTemplateRef": { "name": "shape" }, "replicas": 4 }));
    let cluster = keeping(4, pod("web")).with(second).with(node("a").of_type("m.4"));
    let catalog = cluster.catalog();
    let bought = |name: &str| -> usize {
        let is_own = |class: &joiner_planner::model::PodClass| class.owner.as_ref().is_some_and(|own| own.name == name);
        schedule::plan(cluster.inputs(&catalog), &is_own).launches.iter().map(|launch| launch.pods.len()).sum()
    };
    assert_eq!(bought("spare") + bought("other"), 4);
}

#[test]
fn a_tight_packing_of_several_buffers_still_fits_once_its_nodes_are_old() {
    let mut cluster = cluster().with(pool("default").types(&["m.8"]));
    let shapes =
        [pod("a").cpu("5"), pod("b").cpu("3").spread(spread(ZONE, "b")), pod("c").cpu("2").apart(term(HOSTNAME, "c"))];
    for (name, template) in ["a", "b", "c"].into_iter().zip(shapes) {
        cluster.add(workload("PodTemplate", name, 0, &template));
        cluster.add(buffer(name, json!({ "podTemplateRef": { "name": name }, "replicas": 7 })));
    }
    for order in cluster.plan().orders {
        cluster.add(order.machine(0));
    }
    let plan = cluster.plan();
    assert_eq!((plan.launches.len(), plan.placements.len()), (0, 21));
}

#[test]
fn busy_nodes_hold_a_buffer_before_empty_ones() {
    let cluster = keeping(2, pod("web")).with(node("a")).with(node("b")).with(pod("real").on("b"));
    assert_eq!(hosts(&cluster), ["b"]);
}

#[test]
fn nothing_is_bought_for_a_buffer_whose_node_may_yet_stay() {
    let leaving = |phase| keeping(2, pod("web")).with(node("a").command(&command("c", phase, &[]))).plan();
    assert!(leaving(Phase::Tentative).launches.is_empty());
    assert_eq!(leaving(Phase::Committed).fleet(), ["m.2"]);
}

#[test]
fn an_empty_node_stays_while_it_holds_a_buffer() {
    let mut cluster = keeping(4, pod("web")).with(node("a").of_type("m.4")).with(node("b").of_type("m.4"));
    let round =
        |cluster: &Cluster| disruption::propose_for_pool(cluster.inputs(&cluster.catalog()), "default", Reason::Empty);
    let held = round(&cluster);
    assert_eq!(held.proposals.len(), 1);
    assert_eq!(held.stays[0].1.to_string(), "it keeps room for CapacityBuffer default/spare");
    cluster.snapshot.remove_buffer(&Key::new(NAMESPACE, "spare"));
    assert_eq!(round(&cluster).proposals.len(), 2);
}

#[test]
fn consolidation_keeps_the_room_of_a_buffer_and_no_more() {
    let replacement = |cluster: Cluster| {
        let catalog = cluster.catalog();
        let proposals =
            disruption::propose_for_pool(cluster.inputs(&catalog), "default", Reason::Underutilized).proposals;
        assert_accepted(&check_proposals(cluster.inputs(&catalog), &proposals));
        proposals.first().map(|proposal| cluster.orders(&proposal.launches)[0].cheapest().to_string())
    };
    let large =
        |replicas| keeping(replicas, pod("web")).with(node("a").of_type("m.8")).with(pdb("web", 0).forbidding_all());
    assert_eq!(replacement(large(7).with(pod("real").on("a"))), None);
    assert_eq!(replacement(large(3).with(pod("real").on("a"))).as_deref(), Some("m.4"));
    assert_eq!(replacement(large(2)).as_deref(), Some("m.2"));
}
