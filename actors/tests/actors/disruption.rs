//! Commands from their first mark to their last, across restarts and failures.

use serde_json::{Value, json};

use crate::sim::{kubernetes, manifests};
use crate::stage::{Stage, with_budget};

fn new_release() -> Value {
    json!({"template": {"metadata": {"labels": {"release": "2"}}}})
}

fn is_unmarked(stage: &Stage) -> bool {
    let claims = stage.list("nodeclaims");
    stage.tainted().is_empty()
        && claims.iter().all(|claim| claim.annotation("joiner.sh/command").is_none() && !claim.is("DisruptionReason"))
}

#[test]
fn a_committed_command_carries_on_after_a_restart() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        let old = stage.claim_names().remove(0);
        stage.edit_pool(new_release());
        // A new owner drops a claim whose launch has not begun, and plans again.
        let launched = |stage: &Stage| stage.list("nodeclaims").iter().filter(|claim| claim.is("Launched")).count();
        stage.until(10, "a replacement is launched", |stage| launched(stage) == 2).await;
        stage.restart();
        stage.until(120, "the old node is gone", |stage| !stage.claim_names().contains(&old)).await;
        stage.until(30, "no mark is left", |stage| is_unmarked(stage) && stage.all_run()).await;
        assert_eq!(stage.claims_created(), 2);
    });
}

#[test]
fn a_tentative_command_is_undone_after_a_restart() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        stage.edit_pool(new_release());
        stage.until(10, "a taint", |stage| !stage.tainted().is_empty()).await;
        stage.restart();
        stage.until(30, "no mark is left", is_unmarked).await;
        assert_eq!(stage.claims_created(), 1);
    });
}

#[test]
fn a_protected_pod_that_lands_with_the_taint_keeps_its_node() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        stage.edit_pool(new_release());
        stage.until(10, "a taint", |stage| !stage.tainted().is_empty()).await;
        let mut job = manifests::pod("job", 100);
        job["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
        job["spec"]["nodeName"] = stage.tainted()[0].name().into();
        stage.rig.create("pods", job);
        stage.pass(60).await;
        assert!(is_unmarked(stage) && stage.has_event("DisruptionCancelled", "default/job-"));
        assert_eq!(stage.claims_created(), 1);
    });
}

#[test]
fn a_pool_whose_replacements_fail_keeps_its_node_and_backs_off() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        let (old, pod) = (stage.claim_names().remove(0), stage.list("pods").remove(0));
        stage.edit_pool(new_release());
        for _ in 0..300 {
            stage.pass(1).await;
            for claim in stage.list("nodeclaims").iter().filter(|claim| claim.name() != old && !claim.is_deleting()) {
                stage.rig.delete("nodeclaims", claim.name());
            }
        }
        assert!(is_unmarked(stage));
        assert_eq!(stage.list("pods")[0].uid(), pod.uid());
        assert_eq!(stage.claims_created() - 1, 6, "after pauses of 5, 10, 20, 40 and 80 seconds");
    });
}

#[test]
fn an_empty_node_leaves_during_a_roll_that_could_use_the_whole_budget() {
    with_budget(1, async |stage| {
        stage.deploy("web", 8).await;
        let old = stage.claim_names();
        stage.edit_pool(new_release());
        // Its node is not drifted, and is then closed to other pods, so only emptiness can remove it.
        let mut job = manifests::pod("job", 7000);
        job["metadata"]["name"] = "job".into();
        stage.rig.create("pods", job);
        let job = |stage: &Stage| stage.list("pods").into_iter().find(|pod| pod.name() == "job").unwrap();
        stage.until(120, "the job runs", |stage| job(stage).is("Ready")).await;
        let (node, nodes) = (job(stage).node_name().to_owned(), stage.list("nodes"));
        let cordon = json!({"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}});
        stage.patch("nodes", nodes.iter().find(|found| found.name() == node).unwrap(), cordon);
        let finished = job(stage);
        kubernetes::delete(&mut stage.rig.server.store(), "pods", &finished, Some(0));
        stage.until(300, "its node is gone", |stage| stage.list("nodes").iter().all(|left| left.name() != node)).await;
        assert!(stage.claim_names().iter().filter(|name| old.contains(name)).count() > 2, "the roll is not over");
    });
}

#[test]
fn a_stray_taint_is_removed_and_others_are_kept() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        let taints = ["karpenter.sh/disrupted", "monitoring"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
        stage.patch("nodes", &stage.list("nodes")[0], json!({"spec": {"taints": taints}}));
        stage.until(5, "no mark is left", is_unmarked).await;
        assert_eq!(stage.list("nodes")[0].taints().collect::<Vec<_>>(), ["monitoring"]);
    });
}

#[test]
fn a_restart_does_not_reset_consolidate_after() {
    with_budget(1, async |stage| {
        stage.edit_pool(json!({"disruption": {"consolidateAfter": "2m"}}));
        stage.deploy("web", 1).await;
        stage.pass(60).await;
        stage.patch("replicasets", &stage.list("replicasets")[0], json!({"spec": {"replicas": 0}}));
        stage.pass(80).await;
        stage.restart();
        stage.pass(35).await;
        assert!(is_unmarked(stage));
        stage.until(15, "the empty node leaves", |stage| !stage.tainted().is_empty()).await;
    });
}

#[test]
fn a_node_whose_deletion_a_policy_refuses_is_given_back() {
    with_budget(1, async |stage| {
        stage.edit_pool(json!({"disruption": {"consolidateAfter": "Never"}}));
        stage.deploy("web", 1).await;
        stage.process.wire.faults().undeletable = Some("nodeclaims");
        stage.edit_pool(new_release());
        stage.until(10, "a replacement", |stage| stage.claims_created() == 2).await;
        stage.until(720, "the taint comes off", |stage| stage.tainted().is_empty()).await;
        stage.until(10, "an event", |stage| stage.has_event("DisruptionCancelled", "a policy denies")).await;
    });
}

#[test]
fn undoing_a_command_leaves_an_interrupted_node_tainted() {
    with_budget(1, async |stage| {
        stage.deploy("web", 1).await;
        stage.edit_pool(new_release());
        stage.until(10, "a taint", |stage| !stage.tainted().is_empty()).await;
        stage.patch("nodes", &stage.tainted()[0], json!({"metadata": {"labels": {"joiner.sh/interrupted": "1"}}}));
        stage.edit_pool(json!({"disruption": {"budgets": [{"nodes": "0"}]}}));
        stage.pass(15).await;
        assert!(stage.has_event("DisruptionCancelled", "has closed"));
        assert_eq!(stage.tainted().len(), 1);
    });
}

#[test]
fn a_deadline_that_cannot_be_read_forces_nothing_and_is_reported() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        let annotation = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
        let (claim, pod) = (stage.list("nodeclaims").remove(0), stage.list("pods").remove(0));
        stage.patch("pods", &pod, annotation("karpenter.sh/do-not-disrupt", "true"));
        stage.patch("nodeclaims", &claim, annotation("karpenter.sh/nodeclaim-termination-timestamp", "now"));
        stage.pass(2).await;
        stage.rig.delete("nodeclaims", claim.name());
        stage.pass(20).await;
        assert!(stage.has_event("InvalidAnnotation", "\"now\" is not a time") && stage.all_run());
        assert_eq!(stage.list("pods")[0].uid(), pod.uid());
    });
}

#[test]
fn nodes_that_were_bought_together_are_replaced_one_by_one_before_they_expire() {
    with_budget(1, async |stage| {
        stage.edit_pool(json!({"template": {"spec": {"expireAfter": "20m"}}}));
        stage.deploy("web", 4).await;
        let old = stage.claim_names();
        stage.throughout(480, "no node is replaced early", |stage| stage.claims_created() == 4).await;
        let has_rolled = |stage: &Stage| {
            assert!(stage.list("pods").iter().filter(|pod| pod.is("Ready") && !pod.is_deleting()).count() >= 3);
            stage.claim_names().iter().all(|name| !old.contains(name))
        };
        stage.until(640, "all are replaced", has_rolled).await;
    });
}

#[test]
fn a_roll_drains_one_node_at_a_time_for_a_pdb_that_allows_one() {
    with_budget(3, async |stage| {
        stage.rig.create("poddisruptionbudgets", manifests::disruption_budget("web"));
        stage.deploy("web", 3).await;
        let old = stage.claim_names();
        stage.edit_pool(new_release());
        let has_rolled = |stage: &Stage| {
            let claims = stage.list("nodeclaims");
            let staying: Vec<_> = claims.iter().filter(|claim| !claim.is_deleting()).collect();
            let is_reachable = |node: &str| staying.iter().any(|claim| claim["status"]["nodeName"] == node);
            let pods = stage.list("pods");
            let serving =
                pods.iter().filter(|pod| pod.is("Ready") && !pod.is_deleting() && is_reachable(pod.node_name()));
            assert!(serving.count() >= 2);
            claims.iter().all(|claim| !old.iter().any(|name| name == claim.name()))
        };
        stage.until(400, "all are replaced", has_rolled).await;
        assert!(stage.has_event("DisruptionBlockedByPDB", "Not draining yet"));
        assert_eq!(stage.claims_created(), 6);
    });
}

#[test]
fn the_time_from_which_daemons_count_is_set_once_for_a_pool_that_lacks_it() {
    const SINCE: &str = "joiner.sh/daemons-since";
    with_budget(1, async |stage| {
        let since = |stage: &Stage| stage.list("nodepools")[0].annotation(SINCE).map(str::to_owned);
        stage.patch("nodepools", &stage.list("nodepools")[0], json!({"metadata": {"annotations": {SINCE: null}}}));
        stage.until(10, "it is set", |stage| since(stage).is_some()).await;
        let first = since(stage);
        stage.restart();
        stage.pass(60).await;
        assert_eq!(since(stage), first);
    });
}
