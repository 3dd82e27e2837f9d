//! The node, EC2 or the API server differs from the plan: Joiner learns, backs off, or turns to another pool.

use joiner_api::labels;
use joiner_cloud::simulated::{Defect, Mishap};
use joiner_planner::model::INITIALIZATION_TIMEOUT;
use serde_json::json;

use crate::rig::seconds;
use crate::sim::manifests;
use crate::sim::surprise::Cause;
use crate::sim::wire::Trap;
use crate::stage::{Stage, with_budget};

/// Each pod needs a node of its own, and fits a `large` only if that is as predicted.
fn ask_for(stage: &Stage, replicas: u32) {
    let mut pod = manifests::pod("web", 1800);
    pod["spec"]["affinity"] = manifests::one_per_node("web");
    stage.rig.create("replicasets", manifests::replica_set("web", replicas, pod));
}

fn launches(stage: &Stage) -> usize {
    stage.rig.cloud.instances().len()
}

fn running(stage: &Stage) -> usize {
    let pods = stage.list("pods");
    pods.iter().filter(|pod| pod.label("app") == Some("web") && pod.is("Ready") && !pod.is_deleting()).count()
}

fn is_learnt_from_one_round(cause: Cause) {
    with_budget(1, async |stage| {
        stage.surprise(&[cause]);
        ask_for(stage, 4);
        stage.throughout(120, "one round has missed at most", |stage| launches(stage) <= 2 * 4).await;
        assert_eq!(running(stage), 4);
    });
}

#[test]
fn smaller_nodes_are_learnt_from_one_round() {
    is_learnt_from_one_round(Cause::SmallerNodes);
}

#[test]
fn a_static_pod_is_learnt_from_one_round() {
    is_learnt_from_one_round(Cause::StaticPod);
}

#[test]
fn an_unforeseen_daemon_is_learnt_from_one_round() {
    is_learnt_from_one_round(Cause::Daemon);
}

#[test]
fn a_size_remembered_from_a_node_that_has_gone_refuses_no_other_planners_claim() {
    with_budget(1, async |stage| {
        let only = json!([{"key": labels::INSTANCE_TYPE, "operator": "In", "values": ["m5.large"]}]);
        stage.edit_pool(json!({"template": {"spec": {"requirements": only}}}));
        stage.surprise(&[Cause::SmallerNodes]);
        ask_for(stage, 1);
        stage.until(20, "a node joins", |stage| !stage.list("nodes").is_empty()).await;
        let first = stage.list("nodeclaims").remove(0);
        stage.until(300, "it is too small, and goes", |stage| stage.list("nodeclaims").is_empty()).await;
        stage.throughout(30, "its size is remembered", |stage| launches(stage) == 1).await;

        stage.surprise(&[]);
        let metadata = json!({"name": "theirs", "labels": {labels::NODE_POOL: first.label(labels::NODE_POOL)}});
        let (version, spec) = (&first["apiVersion"], &first["spec"]);
        let claim = json!({"apiVersion": version, "kind": "NodeClaim", "metadata": metadata, "spec": spec});
        stage.rig.create("nodeclaims", claim);
        stage.until(30, "the pod runs on it", |stage| running(stage) == 1).await;
        assert!(stage.claim_names().contains(&"theirs".to_owned()));
    });
}

fn launches_die_down(cause: Cause) {
    with_budget(1, async |stage| {
        stage.surprise(&[cause]);
        ask_for(stage, 3);
        // Pauses of 10, 20, 40, 80 and 160 s take over five minutes.
        stage.throughout(300, "two rounds and four single tries", |stage| launches(stage) <= 2 * 3 + 4).await;
        assert!(stage.has_event("NodeMissed", ""), "no pod is told that its node missed");

        let before = launches(stage);
        stage.restart();
        stage.throughout(150, "the new process keeps the pause", |stage| launches(stage) <= before + 1).await;

        stage.surprise(&[]);
        stage.until(400, "the pods run once the cause is gone", |stage| running(stage) == 3).await;
    });
}

#[test]
fn launches_die_down_while_new_nodes_are_tainted_even_across_a_restart() {
    launches_die_down(Cause::Taint);
}

#[test]
fn launches_die_down_while_the_scheduler_shuns_new_nodes_even_across_a_restart() {
    launches_die_down(Cause::Shunned);
}

/// Joiner is held up at this request as it removes an unfit node. Meanwhile the cause ends, and pods come.
async fn pods_come_as_an_unfit_node_goes(stage: &mut Stage<'_>, held_at: &'static str) -> String {
    stage.rig.annotate_pools(json!({ INITIALIZATION_TIMEOUT: "90s" }));
    stage.edit_pool(json!({"disruption": {"consolidateAfter": "Never"}}));
    stage.surprise(&[Cause::Shunned]);
    ask_for(stage, 1);
    stage.until(20, "a node joins", |stage| !stage.list("nodes").is_empty()).await;
    let first = stage.list("nodes").remove(0);
    stage.pass(30).await;
    stage.process.wire.faults().trap =
        Some(Trap { on: held_at, after_effect: false, freeze: seconds(8), fatal: false });
    stage.until(120, "its removal is held up", |stage| stage.process.wire.faults().trap.is_none()).await;

    stage.surprise(&[]);
    stage.rig.create("replicasets", manifests::replica_set("late", 4, manifests::pod("late", 1800)));
    first.name().into()
}

#[test]
fn no_pod_lands_on_an_unfit_node_while_its_deletion_is_delayed() {
    with_budget(1, async |stage| {
        let unfit = pods_come_as_an_unfit_node_goes(stage, "DELETE nodeclaims").await;
        let is_empty = |stage: &Stage| stage.list("pods").iter().all(|pod| pod.node_name() != unfit);
        stage.throughout(20, "it stays empty", is_empty).await;
        assert!(stage.list("nodes").iter().all(|node| node.name() != unfit));
    });
}

#[test]
fn an_unfit_node_stays_if_a_pod_lands_before_its_taint() {
    with_budget(1, async |stage| {
        let unfit = pods_come_as_an_unfit_node_goes(stage, "karpenter.sh/disrupted").await;
        stage.pass(60).await;
        assert!(stage.list("pods").iter().any(|pod| pod.node_name() == unfit && !pod.is_deleting()));
        assert!(stage.tainted().is_empty());
    });
}

fn pods_reach_the_second_pool(cause: Cause, reason: &str) {
    with_budget(0, async |stage| {
        stage.edit_pool(json!({"weight": 50}));
        stage.rig.create("nodepools", manifests::pool("p1", 0));
        stage.surprise(&[cause]);
        stage.pass(10).await;
        ask_for(stage, 3);
        stage.until(60, "the pods run in the second pool", |stage| running(stage) == 3).await;

        assert!(stage.list("nodes").iter().all(|node| node.label(labels::NODE_POOL) == Some("p1")));
        let events = stage.list("events");
        let mut messages = events.iter().filter_map(|event| event["message"].as_str());
        assert!(messages.any(|message| message.contains(reason)), "no event gives the reason, {reason}");
    });
}

#[test]
fn pods_leave_a_pool_whose_instances_die() {
    pods_reach_the_second_pool(Cause::Cloud(Defect::InstancesDie), "Client.InvalidKMSKey.InvalidState");
}

#[test]
fn pods_leave_a_pool_whose_instances_die_with_no_notice() {
    pods_reach_the_second_pool(Cause::Cloud(Defect::InstancesDieSilently), "Client.InvalidKMSKey.InvalidState");
}

#[test]
fn pods_leave_a_pool_whose_launches_fail() {
    pods_reach_the_second_pool(Cause::Cloud(Defect::LaunchesFail), "UnauthorizedOperation");
}

#[test]
fn pods_leave_a_pool_whose_claims_are_refused() {
    pods_reach_the_second_pool(Cause::RefusedClaims, "Unsupported value");
}

fn a_useless_replacement_is_not_drained_into(cause: Cause) {
    with_budget(1, async |stage| {
        let allow = |types: &[&str]| {
            let on_demand = json!({"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]});
            let types = json!({"key": labels::INSTANCE_TYPE, "operator": "In", "values": types});
            json!({"template": {"spec": {"requirements": [on_demand, types]}}})
        };
        stage.edit_pool(allow(&["m5.xlarge"]));
        stage.pass(5).await;
        ask_for(stage, 1);
        stage.until(60, "the pod runs", |stage| running(stage) == 1).await;

        stage.surprise(&[cause]);
        stage.edit_pool(allow(&["m5.xlarge", "c6g.large"]));
        stage.until(120, "a cheaper node is launched", |stage| launches(stage) > 1).await;
        stage.throughout(300, "the pod stays where it runs", |stage| running(stage) == 1).await;
        // Two that miss, and one after each of the four pauses that fit.
        assert!(launches(stage) <= 1 + 2 + 4, "{} launches", launches(stage));
    });
}

#[test]
fn consolidation_does_not_drain_into_a_replacement_that_is_too_small() {
    a_useless_replacement_is_not_drained_into(Cause::SmallerNodes);
}

#[test]
fn consolidation_does_not_drain_into_a_replacement_that_is_tainted() {
    a_useless_replacement_is_not_drained_into(Cause::Taint);
}

fn interrupted_nodes_get_one_replacement_each(cause: Cause) {
    with_budget(0, async |stage| {
        stage.surprise(&[cause]);
        ask_for(stage, 3);
        stage.until(60, "the pods run", |stage| running(stage) == 3).await;
        stage.pass(20).await;

        // The replacements are planned before the evictions land, and the successors appear while they are only claims.
        stage.rig.server.set_latency(seconds(1) / 2..=seconds(1) / 2);
        stage.process.wire.faults().fleet_time = Some(seconds(8));
        let old = stage.list("nodes");
        old.iter().for_each(|node| stage.rig.cloud.inflict(node.name(), Mishap::SpotInterruption));
        stage.pass(60).await;
        assert!(old.iter().all(|node| !stage.rig.cloud.is_running(node.name())));
        assert_eq!((running(stage), launches(stage)), (3, 2 * 3));
    });
}

#[test]
fn interrupted_nodes_get_one_replacement_each_when_binding_adds_labels() {
    interrupted_nodes_get_one_replacement_each(Cause::TopologyLabels);
}

#[test]
fn interrupted_nodes_get_one_replacement_each_when_running_pods_are_relabelled() {
    interrupted_nodes_get_one_replacement_each(Cause::Relabelling);
}
