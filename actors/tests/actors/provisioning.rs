//! When the Provisioner plans, and what it says.

use serde_json::json;
use tokio::time::{Duration, sleep};

use crate::rig::pending_pod;
use crate::stage::{Stage, with_budget};

#[test]
fn pods_that_arrive_together_are_planned_together_and_once() {
    with_budget(0, async |stage| {
        for _ in 0..3 {
            stage.rig.create("pods", pending_pod("p0", 500));
            sleep(Duration::from_millis(700)).await;
            assert_eq!(stage.claims_created(), 0);
        }
        stage.until(120, "the pods run", Stage::all_run).await;
        assert_eq!(stage.claims_created(), 1);
    });
}

#[test]
fn the_pods_of_a_deleting_node_wait_for_no_batch() {
    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        // A used-up budget keeps the pod on its node, where only the deletion can have it planned.
        let mut pdb = crate::sim::manifests::disruption_budget("web");
        pdb["status"] = json!({"disruptionsAllowed": 0, "observedGeneration": 1});
        stage.rig.create("poddisruptionbudgets", pdb);
        stage.rig.delete("nodeclaims", &stage.claim_names()[0]);
        for _ in 0..25 {
            stage.rig.create("pods", pending_pod("nowhere", 100));
            sleep(Duration::from_millis(40)).await;
        }
        assert_eq!(stage.claims_created(), 2);
    });
}

#[test]
fn claims_that_keep_vanishing_are_retried_ever_more_slowly() {
    with_budget(0, async |stage| {
        stage.rig.create("pods", pending_pod("p0", 500));
        for _ in 0..12_000 {
            sleep(Duration::from_millis(5)).await;
            for claim in stage.list("nodeclaims").iter().filter(|claim| !claim.is_deleting()) {
                stage.rig.delete("nodeclaims", claim.name());
            }
        }
        assert!((5..20).contains(&stage.claims_created()), "{} claims in a minute", stage.claims_created());
    });
}

#[test]
fn a_pod_hears_why_it_waits_even_with_no_pool() {
    with_budget(0, async |stage| {
        stage.rig.create("pods", pending_pod("p0", 900_000));
        stage.until(5, "an event", |stage| stage.has_event("FailedScheduling", "NodePool p0")).await;
        stage.rig.delete("nodepools", "p0");
        stage.rig.create("pods", pending_pod("p0", 100));
        stage.until(5, "an event", |stage| stage.has_event("FailedScheduling", "no NodePool")).await;
    });
}

#[test]
fn removing_either_record_of_the_tags_has_the_instance_tagged_again() {
    use joiner_api::labels::annotations::{CLUSTER_NAME_TAGGED, TAGGED};

    with_budget(0, async |stage| {
        stage.deploy("web", 1).await;
        for key in [TAGGED, CLUSTER_NAME_TAGGED] {
            let is_recorded = |stage: &Stage| stage.list("nodeclaims")[0].annotation(key) == Some("true");
            stage.pass(70).await;
            assert!(is_recorded(stage));
            stage.patch("nodeclaims", &stage.list("nodeclaims")[0], json!({"metadata": {"annotations": {key: null}}}));
            assert!(!is_recorded(stage));
            stage.until(10, "the instance is tagged again", is_recorded).await;
        }
    });
}
