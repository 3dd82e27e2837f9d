//! A rig whose pods are scheduled and whose nodes boot.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::{Rig, with_pools};
use crate::sim::kubernetes::Kubernetes;
use crate::sim::manifests;
use crate::sim::object::Object;
use crate::sim::process::Process;
use crate::sim::store::Address;
use crate::sim::surprise::{Cause, Surprise};

const STEP: Duration = Duration::from_millis(250);

pub struct Stage<'a> {
    pub rig: &'a mut Rig,
    pub process: Process,
    kubernetes: Kubernetes,
}

/// One replica, and a pool `p0` that consolidates at once within a budget of so many nodes.
pub fn with_budget(budget: u32, test: impl AsyncFnOnce(&mut Stage)) {
    with_pools(0, async |rig| {
        rig.create("nodepools", manifests::pool("p0", budget));
        let process = rig.start("r0");
        let mut stage = Stage { rig, process, kubernetes: Kubernetes::default() };
        stage.until(30, "the pool is ready", |stage| stage.list("nodepools")[0].is("Ready")).await;
        test(&mut stage).await;
    });
}

impl Stage<'_> {
    pub fn list(&self, plural: &str) -> Vec<Arc<Object>> {
        self.rig.server.store().list(plural)
    }

    pub fn patch(&self, plural: &str, object: &Object, patch: Value) {
        self.rig.server.store().patch(&Address::of(plural, object), &patch, false).unwrap();
    }

    pub fn edit_pool(&self, spec: Value) {
        self.patch("nodepools", &self.list("nodepools")[0], json!({ "spec": spec }));
    }

    /// Runs pods of one CPU, each on a node of its own.
    pub async fn deploy(&mut self, app: &str, replicas: u32) {
        let mut pod = manifests::pod(app, 1000);
        pod["spec"]["affinity"] = manifests::one_per_node(app);
        self.rig.create("replicasets", manifests::replica_set(app, replicas, pod));
        self.pass(1).await;
        self.until(120, "the pods run", Stage::all_run).await;
    }

    pub fn all_run(&self) -> bool {
        self.list("pods").iter().all(|pod| pod.is("Ready") && !pod.is_deleting())
    }

    pub fn claim_names(&self) -> Vec<String> {
        self.list("nodeclaims").iter().map(|claim| claim.name().into()).collect()
    }

    pub fn claims_created(&self) -> usize {
        self.rig.writes("POST nodeclaims").values().sum()
    }

    pub fn tainted(&self) -> Vec<Arc<Object>> {
        let is_tainted = |node: &Arc<Object>| node.taints().any(|key| key == "karpenter.sh/disrupted");
        self.list("nodes").into_iter().filter(is_tainted).collect()
    }

    pub fn has_event(&self, reason: &str, text: &str) -> bool {
        let says = |event: &Object| event["message"].as_str().is_some_and(|message| message.contains(text));
        self.list("events").iter().any(|event| event["reason"] == reason && says(event))
    }

    /// Replaces the surprises that pool `p0` meets.
    pub fn surprise(&mut self, causes: &[Cause]) {
        let on = causes.iter().map(|&cause| Surprise { cause, pool: Some("p0") }).collect();
        self.kubernetes.surprises.set(on, &self.rig.server, &self.rig.cloud);
    }

    /// Kills the replica, and starts it again under its name.
    pub fn restart(&mut self) {
        self.process = self.rig.start("r0");
    }

    async fn step(&mut self) {
        self.kubernetes.step(&mut self.rig.server.store(), &self.rig.cloud);
        sleep(STEP).await;
    }

    pub async fn pass(&mut self, seconds: u32) {
        for _ in 0..seconds * 4 {
            self.step().await;
        }
    }

    /// Lets time pass, and checks after each step.
    pub async fn throughout(&mut self, seconds: u32, what: &str, holds: impl Fn(&Self) -> bool) {
        for step in 0..seconds * 4 {
            self.step().await;
            assert!(holds(self), "no longer so after {} s: {what}", step / 4);
        }
    }

    pub async fn until(&mut self, seconds: u32, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        for _ in 0..seconds * 4 {
            self.step().await;
            if holds(self) {
                return;
            }
        }
        panic!("not within {seconds} s: {what}");
    }
}
