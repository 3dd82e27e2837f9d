//! Rolls across pools and replicas: waves, the health gate, the pause, load balancers and the history.

use std::sync::Arc;

use itertools::Itertools;
use joiner_cloud::simulated::kubelet::PODS_FAIL;
use joiner_cluster::history;
use joiner_planner::history::{Change, Entry, merged};
use serde_json::{Value, json};

use crate::sim::object::Object;
use crate::sim::{manifests, rolls};
use crate::stage::{Stage, with_budget};

/// Adds pools `p1` and so on, and gives each pool so many nodes with a pod of an app of its own.
async fn teams(stage: &mut Stage<'_>, pools: usize, nodes: u32) {
    for name in (0..pools).map(|index| format!("p{index}")) {
        if name != "p0" {
            stage.rig.create("nodepools", manifests::pool(&name, 1));
        }
        let mut pod = manifests::pod(&name, 1000);
        pod["spec"]["affinity"] = manifests::one_per_node(&name);
        pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": name});
        stage.rig.create("replicasets", manifests::replica_set(&name, nodes, pod));
    }
    stage.pass(1).await;
    stage.until(120, "the pods run", Stage::all_run).await;
    stage.pass(20).await;
}

fn relabel(stage: &Stage, pools: &[&str], labels: &Value) {
    for pool in stage.list("nodepools").iter().filter(|pool| pools.is_empty() || pools.contains(&pool.name())) {
        stage.patch("nodepools", pool, json!({"spec": {"template": {"metadata": {"labels": labels}}}}));
    }
}

fn unready(stage: &Stage) -> usize {
    stage.list("pods").iter().filter(|pod| !pod.is("Ready") && !pod.is_deleting()).count()
}

fn has_rolled(stage: &Stage) -> bool {
    stage.all_run() && stage.list("nodeclaims").iter().all(|claim| !claim.is("Drifted") && !claim.is_deleting())
}

fn halted(stage: &Stage) -> Vec<String> {
    stage.list("nodepools").iter().filter(|pool| pool.is("RollHalted")).map(|pool| pool.name().into()).collect()
}

/// Those that drift has tainted, and whose instances run.
fn leaving(stage: &Stage) -> usize {
    stage.tainted().iter().filter(|node| stage.rig.cloud.is_running(node.name())).count()
}

fn entries(stage: &Stage) -> Vec<Entry> {
    let read = |page: &Arc<Object>| history::read(&serde_json::from_value(page.value.clone()).unwrap()).unwrap();
    merged(stage.list("configmaps").iter().flat_map(read))
}

#[test]
fn three_replicas_fill_the_wave_and_never_exceed_it_though_one_is_killed() {
    with_budget(1, async |stage| {
        let _others = ["r1", "r2"].map(|name| stage.rig.start(name));
        teams(stage, 15, 1).await;
        relabel(stage, &[], &json!({"release": "2"}));
        let mut most = 0;
        for second in 0..300 {
            stage.pass(1).await;
            most = most.max(leaving(stage));
            if second == 20 {
                stage.restart();
            }
        }
        assert_eq!(most, 3);
        assert!(has_rolled(stage));
    });
}

#[test]
fn a_bad_edit_halts_every_pool_that_shares_it_until_it_is_undone() {
    with_budget(1, async |stage| {
        teams(stage, 3, 2).await;
        relabel(stage, &["p0", "p1"], &json!({PODS_FAIL: "true"}));
        stage.until(200, "the roll halts", |stage| halted(stage) == ["p0", "p1"]).await;
        stage.restart();
        relabel(stage, &["p2"], &json!({"release": "2"}));
        stage.throughout(600, "one pod is down, and one more may be moving", |stage| unready(stage) <= 2).await;
        assert_eq!((unready(stage), halted(stage).len()), (1, 2));
        assert!(stage.has_event("RollHalted", "is not Ready on the new node"));
        let other = stage.list("nodeclaims").into_iter().filter(|it| it.label("karpenter.sh/nodepool") == Some("p2"));
        assert_eq!(other.map(|claim| claim.label("release").is_some()).collect_vec(), [true, true]);

        relabel(stage, &["p0", "p1"], &json!({PODS_FAIL: null}));
        stage.until(90, "all is well again", |stage| has_rolled(stage) && halted(stage).is_empty()).await;
    });
}

#[test]
fn a_further_edit_that_is_also_bad_is_tried_on_the_bad_node_and_loses_no_other_pod() {
    with_budget(1, async |stage| {
        teams(stage, 1, 3).await;
        relabel(stage, &[], &json!({PODS_FAIL: "true"}));
        stage.until(200, "the roll halts", |stage| !halted(stage).is_empty()).await;
        relabel(stage, &[], &json!({"release": "3"}));
        stage.until(30, "it starts again", |stage| halted(stage).is_empty()).await;
        stage.throughout(400, "one pod at most is down", |stage| unready(stage) <= 1).await;
        assert_eq!(halted(stage), ["p0"]);
        relabel(stage, &[], &json!({PODS_FAIL: null}));
        stage.until(300, "the pool has rolled", has_rolled).await;
    });
}

#[test]
fn a_canary_ends_its_roll_before_the_others_begin() {
    with_budget(1, async |stage| {
        teams(stage, 2, 5).await;
        stage.patch(
            "nodepools",
            &stage.list("nodepools")[1],
            json!({"metadata": {"annotations": {"joiner.sh/roll-order": "1"}}}),
        );
        relabel(stage, &[], &json!({"release": "2"}));
        let old = |stage: &Stage, pool| {
            let is_old =
                |it: &&Arc<Object>| it.label("karpenter.sh/nodepool") == Some(pool) && it.label("release").is_none();
            stage.list("nodeclaims").iter().filter(is_old).filter(|claim| !claim.is_deleting()).count()
        };
        stage.throughout(400, "the canary goes first", |stage| old(stage, "p1") == 0 || old(stage, "p0") == 5).await;
        assert!(has_rolled(stage));
    });
}

#[test]
fn a_pause_undoes_commands_outlasts_a_restart_and_leaves_pods_their_nodes() {
    with_budget(1, async |stage| {
        teams(stage, 1, 2).await;
        let old = stage.claim_names();
        relabel(stage, &[], &json!({"release": "2"}));
        stage.until(10, "a taint", |stage| !stage.tainted().is_empty()).await;
        rolls::pause(&mut stage.rig.server.store(), None);
        stage.until(5, "it is undone", |stage| stage.tainted().is_empty()).await;
        assert!(stage.has_event("DisruptionCancelled", "paused"));
        stage.restart();
        stage.throughout(120, "nothing is disrupted", |stage| stage.tainted().is_empty()).await;
        stage.deploy("more", 4).await;
        assert!(old.iter().all(|name| stage.claim_names().contains(name)));
        assert!(stage.process.render_gauges().contains(r#"joiner_nodepool_paused{nodepool="p0"} 1"#));
        rolls::resume(&mut stage.rig.server.store());
        stage.until(15, "the roll goes on", |stage| !stage.tainted().is_empty()).await;
    });
}

#[test]
fn an_instance_outlives_its_drain_for_a_load_balancer_and_holds_no_place() {
    with_budget(1, async |stage| {
        let service = json!({"metadata": {"name": "edge", "namespace": "default"}, "spec": {"type": "LoadBalancer"}});
        stage.rig.create("services", service);
        teams(stage, 1, 3).await;
        relabel(stage, &[], &json!({"release": "2"}));
        stage.until(120, "all three are drained", |stage| leaving(stage) == 3).await;
        stage.throughout(80, "their instances run", |stage| leaving(stage) == 3).await;
        assert!(stage.has_event("AwaitingLoadBalancer", "Service default/edge"));
        stage.until(200, "they end", has_rolled).await;
    });
}

#[test]
fn the_history_has_each_change_once_though_the_replica_dies_as_a_drain_begins() {
    with_budget(1, async |stage| {
        teams(stage, 1, 1).await;
        let pod = stage.list("pods")[0].name().to_owned();
        relabel(stage, &[], &json!({"release": "2"}));
        stage.until(60, "the drain begins", |stage| stage.list("nodeclaims").iter().any(|it| it.is_deleting())).await;
        stage.restart();
        stage.until(120, "the pool has rolled", has_rolled).await;
        stage.pass(10).await;
        let all = entries(stage);
        let story = all.iter().map(|entry| (entry.change, entry.reason.as_str())).collect_vec();
        assert_eq!(story, [(Change::Came, "provisioned"), (Change::Came, "drifted"), (Change::Went, "drifted")]);
        assert_eq!(all[0].pods["ReplicaSet default/p0"].count, 1);
        assert_eq!(all[2].pods["ReplicaSet default/p0"].names, [pod]);
        assert!(all[2].detail.contains("template has changed") && all[2].hourly_cost > Some(0.0), "{:?}", all[2]);
    });
}

#[test]
fn the_history_keeps_to_its_pages_and_drops_the_oldest() {
    with_budget(1, async |stage| {
        // Ten of these fill the head.
        let entry = |index: usize| Entry {
            node_claim: format!("c{index:03}").into(),
            detail: "x".repeat(27_000),
            ..Entry::default()
        };
        (0..700).for_each(|index| stage.process.monitor.kube.chronicle(entry(index)));
        stage.pass(800).await;
        let kept = entries(stage);
        assert_eq!(stage.list("configmaps").len(), 65);
        assert_eq!((kept.len(), kept[0].node_claim.as_str(), kept[649].node_claim.as_str()), (650, "c050", "c699"));
    });
}
