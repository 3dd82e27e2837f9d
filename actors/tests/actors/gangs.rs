//! ProvisioningRequests through crashes, handovers and scarcity.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use ::metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use itertools::{Itertools, iproduct};
use joiner_api::labels::{INSTANCE_TYPE, annotations};
use joiner_api::provisioning_request::{CONSUMES, FAILED, PROVISIONED};
use joiner_cloud::InstanceState;
use serde_json::{Value, json};

use crate::rig::seconds;
use crate::sim::kubernetes::write;
use crate::sim::manifests;
use crate::sim::object::Object;
use crate::sim::store::Address;
use crate::sim::wire::Trap;
use crate::stage::{Stage, with_budget};

/// Takes a whole m5.xlarge.
fn worker() -> Value {
    let mut pod = manifests::pod("worker", 3500);
    pod["spec"]["nodeSelector"] = json!({INSTANCE_TYPE: "m5.xlarge"});
    pod
}

fn ask(stage: &Stage, name: &str, workers: u32) {
    stage.rig.create("podtemplates", manifests::pod_template(name, &worker()));
    stage.rig.create("provisioningrequests", manifests::request(name, &[(name.into(), workers)]));
}

fn withdraw(stage: &Stage, name: &str) {
    stage.rig.server.store().delete(&Address::new("provisioningrequests", "default", name), &json!({})).unwrap();
}

/// So many m5.xlarge can run, in all zones together.
fn supply(stage: &Stage, count: u32) {
    stage.rig.cloud.set_supplies(vec![format!("m5.xlarge={count}").parse().unwrap()]);
}

fn those(stage: &Stage, condition: &str) -> Vec<String> {
    stage.list("provisioningrequests").iter().filter(|it| it.is(condition)).map(|it| it.name().into()).collect()
}

/// The instances that were ever launched, those that run, and the claims.
fn bought(stage: &Stage) -> [usize; 3] {
    let all = stage.rig.cloud.instances();
    [all.len(), all.iter().filter(|it| it.state == InstanceState::Running).count(), stage.claim_names().len()]
}

/// Stops the replica at the next such request. It is killed and started again, or else it stays frozen until another
/// has taken over, and then wakes beside that one.
async fn interrupt(stage: &mut Stage<'_>, on: &'static str, after_effect: bool, fatal: bool) {
    let freeze = seconds(if fatal { 2 } else { 40 });
    stage.process.wire.faults().trap = Some(Trap { on, after_effect, freeze, fatal });
    stage.until(60, on, |stage| stage.process.wire.frozen_until().is_some()).await;
    if fatal {
        return stage.restart();
    }
    let heir = stage.rig.start("heir");
    let _sleeper = std::mem::replace(&mut stage.process, heir);
    stage.pass(60).await;
}

#[test]
fn a_crash_or_a_handover_at_any_step_of_a_purchase_buys_nothing_twice() {
    let steps = ["POST nodeclaims", r#"\"Buying\""#, annotations::LAUNCH, "CreateFleet", r#"\"Booked\""#];
    for (step, after_effect, fatal) in iproduct!(steps, [false, true], [false, true]) {
        println!("at {step}, after its effect: {after_effect}, fatal: {fatal}");
        with_budget(1, async |stage| {
            ask(stage, "train", 4);
            interrupt(stage, step, after_effect, fatal).await;
            stage.until(120, "it is provisioned", |stage| those(stage, PROVISIONED) == ["train"]).await;
            stage.pass(20).await;
            assert_eq!(bought(stage), [4; 3]);
        });
    }
}

#[test]
fn a_crash_or_a_handover_while_a_part_goes_back_leaks_nothing() {
    let steps = [r#"\"refused\":[{"#, "DELETE nodeclaims", "TerminateInstances", r#"\"Failed\""#];
    for (step, after_effect, fatal) in iproduct!(steps, [false, true], [false, true]) {
        println!("at {step}, after its effect: {after_effect}, fatal: {fatal}");
        with_budget(0, async |stage| {
            // The driver's node is a launch of its own, which succeeds.
            let mut driver = manifests::pod("driver", 1500);
            driver["spec"]["nodeSelector"] = json!({INSTANCE_TYPE: "m5.large"});
            supply(stage, 3);
            stage.rig.create("podtemplates", manifests::pod_template("driver", &driver));
            stage.rig.create("podtemplates", manifests::pod_template("worker", &worker()));
            let sets = [("driver".into(), 1), ("worker".into(), 4)];
            stage.rig.create("provisioningrequests", manifests::request("train", &sets));
            interrupt(stage, step, after_effect, fatal).await;
            stage.until(180, "it fails", |stage| those(stage, FAILED) == ["train"]).await;
            stage.until(60, "all has gone back", |stage| bought(stage)[1..] == [0, 0]).await;
            assert!(bought(stage)[0] > 0 && those(stage, PROVISIONED).is_empty());
        });
    }
}

#[test]
fn a_request_whose_node_is_lost_before_it_is_told_waits_for_the_replacement() {
    with_budget(0, async |stage| {
        ask(stage, "train", 2);
        interrupt(stage, r#"\"Booked\""#, true, true).await;
        stage.rig.delete("nodeclaims", &stage.claim_names()[0]);
        stage.until(120, "it is provisioned", |stage| those(stage, PROVISIONED) == ["train"]).await;
        let is_ready = |claim: &&Arc<Object>| claim.is("Initialized") && !claim.is_deleting();
        assert_eq!(stage.list("nodeclaims").iter().filter(is_ready).count(), 2);
    });
}

#[test]
fn nodes_that_a_stalled_watch_hides_are_not_bought_again() {
    with_budget(0, async |stage| {
        ask(stage, "train", 2);
        stage.until(10, "they are launched", |stage| bought(stage) == [2; 3]).await;
        // As when another replica owns the pool, and sees the Nodes.
        stage.process.wire.stall_watch("nodes", seconds(90));
        stage.pass(5).await;
        for claim in stage.list("nodeclaims") {
            let mut store = stage.rig.server.store();
            let done = |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": store.stamp(0)});
            let conditions = ["Launched", "Registered", "Initialized"].map(done);
            let status = json!({"status": {"nodeName": claim.instance_id(), "conditions": conditions}});
            write(&mut store, "nodeclaims", &claim, status);
        }
        stage.throughout(80, "nothing more is bought", |stage| bought(stage) == [2; 3]).await;
    });
}

#[test]
fn of_two_requests_with_supply_for_one_the_older_gets_it_and_then_the_other() {
    with_budget(1, async |stage| {
        supply(stage, 6);
        // Launches take long enough to overlap.
        stage.process.wire.faults().fleet_time = Some(seconds(3));
        ["first", "second"].into_iter().for_each(|name| ask(stage, name, 4));
        let answers = |stage: &Stage| [PROVISIONED, FAILED].map(|condition| those(stage, condition).join(" "));
        stage.until(120, "both are answered", |stage| answers(stage) == ["first", "second"]).await;
        assert_eq!(bought(stage)[..2], [4, 4]);

        ["first", "second"].into_iter().for_each(|name| withdraw(stage, name));
        ask(stage, "again", 4);
        stage.until(120, "the other has its turn", |stage| answers(stage) == ["again", ""]).await;
    });
}

#[test]
fn too_few_for_a_gang_are_still_on_offer_to_other_pods() {
    with_budget(1, async |stage| {
        supply(stage, 3);
        ask(stage, "train", 4);
        stage.until(60, "it fails", |stage| those(stage, FAILED) == ["train"]).await;
        stage.rig.create("replicasets", manifests::replica_set("worker", 3, worker()));
        // An offering that had sold out would be left alone for three minutes.
        stage.until(30, "the pods run", Stage::all_run).await;
        assert_eq!(bought(stage)[..2], [3, 3]);
    });
}

#[test]
fn a_gangs_nodes_outlast_a_roll_and_then_go_together() {
    with_budget(1, async |stage| {
        ask(stage, "train", 4);
        stage.until(60, "it is provisioned", |stage| those(stage, PROVISIONED) == ["train"]).await;
        stage.edit_pool(json!({"template": {"metadata": {"labels": {"revision": "2"}}}}));
        let is_untouched = |stage: &Stage| bought(stage) == [4; 3] && stage.tainted().is_empty();
        stage.throughout(60, "the booked nodes stay", is_untouched).await;
        let mut pod = worker();
        pod["metadata"]["annotations"] = json!({CONSUMES[0]: "train"});
        stage.rig.create("replicasets", manifests::replica_set("worker", 4, pod));
        stage.throughout(60, "the nodes of its pods stay", is_untouched).await;
        assert!(stage.all_run() && stage.list("nodeclaims").iter().all(|claim| claim.is("Drifted")));

        stage.patch("replicasets", &stage.list("replicasets")[0], json!({"spec": {"replicas": 0}}));
        stage.until(120, "the nodes go", |stage| bought(stage) == [4, 0, 0]).await;
    });
}

/// Keeps counters, and counts the samples of histograms.
#[derive(Default)]
struct Tally(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

struct Samples(Arc<AtomicU64>);

impl HistogramFn for Samples {
    fn record(&self, _: f64) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

impl Tally {
    /// A series goes by its name and its labels' values.
    fn series(&self, key: &Key) -> Arc<AtomicU64> {
        let name = [key.name()].into_iter().chain(key.labels().map(|label| label.value())).join(" ");
        self.0.lock().unwrap().entry(name).or_default().clone()
    }

    fn read(&self, series: &str) -> Option<u64> {
        self.0.lock().unwrap().get(series).map(|count| count.load(Ordering::Relaxed))
    }
}

impl Recorder for Tally {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, _: &Key, _: &Metadata) -> Gauge {
        Gauge::noop()
    }

    fn register_histogram(&self, key: &Key, _: &Metadata) -> Histogram {
        Histogram::from_arc(Arc::new(Samples(self.series(key))))
    }
}

#[test]
fn each_outcome_is_counted_once() {
    let tally = Tally::default();
    let _recording = ::metrics::set_default_local_recorder(&tally);
    with_budget(0, async |stage| {
        supply(stage, 3);
        ask(stage, "fits", 2);
        ask(stage, "scarce", 4);
        stage.rig.create("provisioningrequests", manifests::request("typo", &[("absent".into(), 1)]));
        stage.pass(90).await;
        let failures = |reason| tally.read(&format!("joiner_gang_failures_total ProvisioningRequest {reason}"));
        assert_eq!(["InsufficientCapacity", "PodTemplateNotFound", "NodesLost"].map(failures), [1, 1, 0].map(Some));
        assert_eq!(tally.read("joiner_gang_provisioning_duration_seconds ProvisioningRequest"), Some(1));
        let page = stage.process.render_gauges();
        let gauges = page.lines().filter(|line| line.starts_with("joiner_gangs{") && !line.ends_with(" 0"));
        let expected = [
            r#"joiner_gangs{kind="ProvisioningRequest",phase="booked"} 1"#,
            r#"joiner_gangs{kind="ProvisioningRequest",phase="failed"} 2"#,
        ];
        assert_eq!(gauges.collect_vec(), expected);
    });
}
