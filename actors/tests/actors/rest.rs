//! A pool at rest does no work, yet wakes for what only the clock changes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ::metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use serde_json::{Value, json};

use crate::rig::pending_pod;
use crate::sim::manifests;
use crate::sim::store::Address;
use crate::stage::{Stage, with_budget};

/// Counts the runs of the planner that this histogram times.
struct Searches(AtomicUsize, &'static str);

impl Recorder for Searches {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, _: &Key, _: &Metadata) -> Counter {
        Counter::noop()
    }

    fn register_gauge(&self, _: &Key, _: &Metadata) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata) -> Histogram {
        self.0.fetch_add(usize::from(key.name() == self.1), Ordering::Relaxed);
        Histogram::noop()
    }
}

fn annotate_pool(stage: &Stage, annotations: Value) {
    stage.patch("nodepools", &stage.list("nodepools")[0], json!({ "metadata": { "annotations": annotations } }));
}

#[test]
fn a_quiet_pool_searches_once_in_five_minutes() {
    let searches = Searches(0.into(), "karpenter_voluntary_disruption_decision_evaluation_duration_seconds");
    let _recording = ::metrics::set_default_local_recorder(&searches);
    with_budget(1, async |stage| {
        stage.deploy("web", 2).await;
        stage.pass(90).await;
        assert!(searches.0.swap(0, Ordering::Relaxed) > 0);
        stage.pass(600).await;
        let found = searches.0.load(Ordering::Relaxed);
        assert!(found <= 2, "{found} searches");
    });
}

#[test]
fn the_pods_that_are_left_are_planned_once_others_stop_leaving_but_a_new_pod_at_once() {
    let plans = Searches(0.into(), "karpenter_scheduler_scheduling_duration_seconds");
    let _recording = ::metrics::set_default_local_recorder(&plans);
    with_budget(1, async |stage| {
        (0..20).for_each(|index| stage.rig.create("pods", manifests::pod(&format!("giant-{index}"), 9_000_000)));
        stage.pass(5).await;
        assert!(plans.0.swap(0, Ordering::Relaxed) > 0);
        for (index, giant) in stage.list("pods").iter().enumerate() {
            stage.rig.server.store().delete(&Address::of("pods", giant), &json!({})).unwrap();
            if index == 12 {
                assert_eq!(plans.0.load(Ordering::Relaxed), 0);
                stage.rig.create("pods", pending_pod("p0", 1000));
            }
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
        assert_eq!(stage.claims_created(), 1);
    });
}

#[test]
fn a_node_expires_gently_on_time() {
    with_budget(1, async |stage| {
        annotate_pool(stage, json!({"joiner.sh/expire-after": "100s", "joiner.sh/expire-jitter": "0s"}));
        stage.rig.create("replicasets", manifests::replica_set("web", 1, manifests::pod("web", 1000)));
        stage.until(30, "a claim", |stage| stage.claims_created() == 1).await;
        stage.pass(98).await;
        assert!(!stage.list("nodeclaims")[0].is("Drifted"));
        stage.until(8, "a replacement", |stage| stage.claims_created() == 2).await;
    });
}

#[test]
fn an_empty_node_goes_as_soon_as_it_is_of_age() {
    with_budget(1, async |stage| {
        annotate_pool(stage, json!({"joiner.sh/consolidate-min-age": "150s"}));
        stage.rig.create("pods", manifests::pod("job", 1000));
        stage.until(30, "a claim", |stage| stage.claims_created() == 1).await;
        stage.pass(60).await;
        assert!(stage.all_run());
        let job = stage.list("pods").remove(0);
        stage.rig.server.store().delete(&Address::of("pods", &job), &json!({})).unwrap();
        stage.pass(88).await;
        assert!(stage.tainted().is_empty() && stage.claim_names().len() == 1);
        stage.until(25, "a taint", |stage| !stage.tainted().is_empty()).await;
    });
}

#[test]
fn a_roll_goes_on_when_the_hour_has_room_again_whoever_runs_it() {
    with_budget(2, async |stage| {
        stage.deploy("web", 2).await;
        annotate_pool(stage, json!({"joiner.sh/budget-nodes-per-hour": "1"}));
        stage.edit_pool(json!({"template": {"metadata": {"labels": {"release": "2"}}}}));
        stage.pass(120).await;
        stage.restart();
        stage.pass(3480).await;
        assert_eq!((stage.claims_created(), stage.claim_names().len()), (3, 2));
        stage.until(150, "the second replacement", |stage| stage.claims_created() == 4).await;
    });
}
