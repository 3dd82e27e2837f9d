//! Ways in which a node, EC2 or the API server differs from what Joiner planned, and how each is brought about.

use std::collections::BTreeSet;
use std::time::Duration;

use joiner_api::labels;
use joiner_cloud::simulated::{BrokenPool, Defect, SimulatedCloud};
use serde_json::{Value, json};

use super::kubernetes::{amount, write};
use super::manifests;
use super::object::{Object, items, merge, string};
use super::server::ApiServer;
use super::store::{Address, Store};

const QUARANTINE: &str = "example.com/quarantine";
/// Given to a Node as it joins, so no plan knows that the DaemonSet will select it.
const PROBED: &str = "example.com/probed";
const AGENT: &str = "agent";
/// What a reservation or an agent takes from a node. With it, a `large` no longer holds a pod of 1500m or two of 700m.
const BITE_MILLICORES: u32 = 700;
/// The slowest API server that Joiner is meant to work with.
const SLOWEST_REQUEST: Duration = Duration::from_secs(5);
/// Shorter than a move, so that a pod's labels change in the course of one.
const RELABEL_EVERY_SECONDS: i64 = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// New nodes have less allocatable CPU than predicted.
    SmallerNodes,
    StaticPod,
    Daemon,
    /// New nodes have a taint that their pool does not name.
    Taint,
    /// The scheduler refuses new nodes, and nothing shows why.
    Shunned,
    Cloud(Defect),
    RefusedClaims,
    /// So many spot instances may run.
    SpotQuota(usize),
    /// Binding copies the node's zone and region into the pod's labels, as from Kubernetes 1.35.
    TopologyLabels,
    Relabelling,
    SlowApi,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Surprise {
    pub cause: Cause,
    /// `None` is every pool. Quotas, labels and latency know no pool.
    pub pool: Option<&'static str>,
}

impl Surprise {
    pub fn covers(&self, pool: &str) -> bool {
        self.pool.is_none_or(|own| own == pool)
    }
}

/// Those that are in force.
#[derive(Default)]
pub struct Surprises {
    on: Vec<Surprise>,
    shunned: BTreeSet<String>,
}

impl Surprises {
    /// Taints and the scheduler's refusals end with their cause. A node keeps its size and its agents.
    pub fn set(&mut self, on: Vec<Surprise>, server: &ApiServer, cloud: &SimulatedCloud) {
        let (mut broken, mut refused, mut quota) = (Vec::new(), Vec::new(), None);
        for &Surprise { cause, pool } in &on {
            match cause {
                Cause::Cloud(defect) => broken.push(BrokenPool { pool: pool.unwrap_or("*").into(), defect }),
                Cause::RefusedClaims => refused.push(pool),
                Cause::SpotQuota(instances) => quota = Some(instances),
                _ => {}
            }
        }
        self.on = on;
        cloud.set_broken_pools(broken);
        cloud.set_spot_quota(quota);
        server.refuse_claims(refused);
        server.set_latency(Duration::ZERO..=if self.has(Cause::SlowApi) { SLOWEST_REQUEST } else { Duration::ZERO });

        let mut store = server.store();
        if self.has(Cause::Daemon) && store.all("daemonsets").next().is_none() {
            let mut pod = agent();
            pod["spec"]["nodeSelector"] = json!({PROBED: "true"});
            store.create("daemonsets", manifests::daemon_set(AGENT, pod)).expect("there is none");
        }
        if !self.has(Cause::Shunned) {
            self.shunned.clear();
        }
        for node in store.list("nodes").iter().filter(|node| node.taints().any(|key| key == QUARANTINE)) {
            if !self.has(Cause::Taint) {
                let kept: Vec<_> = items(&node["spec"]["taints"]).iter().filter(|it| it["key"] != QUARANTINE).collect();
                write(&mut store, "nodes", node, json!({"spec": {"taints": kept}}));
            }
        }
    }

    pub fn on(&self) -> &[Surprise] {
        &self.on
    }

    fn has(&self, cause: Cause) -> bool {
        self.on.iter().any(|surprise| surprise.cause == cause)
    }

    /// Creates the Node of an instance that has booted, and the pods that come with it.
    pub fn register(&mut self, store: &mut Store, mut node: Value) {
        let pool = string(&node["metadata"]["labels"][labels::NODE_POOL]).to_owned();
        let meets = |cause| self.on.iter().any(|surprise| surprise.cause == cause && surprise.covers(&pool));
        if meets(Cause::SmallerNodes) {
            // Not from the allocatable, which is the claim's, and so shrinks with what Joiner learns.
            let left = amount(&node["status"]["capacity"], "cpu") - 70 - i64::from(BITE_MILLICORES);
            node["status"]["allocatable"]["cpu"] = format!("{left}m").into();
        }
        if meets(Cause::Taint) {
            let taints = node["spec"]["taints"].as_array_mut().expect("it is unregistered");
            taints.push(json!({"key": QUARANTINE, "effect": "NoSchedule"}));
        }
        if meets(Cause::Daemon) {
            node["metadata"]["labels"][PROBED] = "true".into();
        }
        let node = store.create("nodes", node).expect("instance ids are unique");
        if meets(Cause::StaticPod) {
            let mut pod = agent();
            pod["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "1"});
            land(store, pod, &node, &node);
        }
        if meets(Cause::Daemon) {
            let set = store.get(&Address::new("daemonsets", "default", AGENT)).expect("it came with its cause");
            land(store, set["spec"]["template"].clone(), &node, &set);
        }
        if meets(Cause::Shunned) {
            self.shunned.insert(node.name().into());
        }
    }

    pub fn shuns(&self, node: &Object) -> bool {
        self.shunned.contains(node.name())
    }

    /// The patch that binds a pod.
    pub fn binding(&self, node: &Object) -> Value {
        let mut patch = json!({"spec": {"nodeName": node.name()}});
        if self.has(Cause::TopologyLabels) {
            patch["metadata"]["labels"] = json!({labels::ZONE: node.label(labels::ZONE), labels::REGION: "us-east-1"});
        }
        patch
    }

    pub fn relabel(&self, store: &mut Store) {
        if self.has(Cause::Relabelling) {
            let turn = (store.now().as_second() / RELABEL_EVERY_SECONDS).to_string();
            for pod in store.list("pods").iter().filter(|pod| pod.is("Ready") && pod.label("turn") != Some(&turn)) {
                write(store, "pods", pod, json!({"metadata": {"labels": {"turn": turn}}}));
            }
        }
    }
}

/// Whether the pod belongs to its node, so that nothing drains it and it does not keep the node from being empty.
pub fn is_agent(pod: &Object) -> bool {
    pod.label("app") == Some(AGENT)
}

/// Whether it has a taint that no plan knew of, or is smaller than its type.
pub fn is_marred(node: &Object) -> bool {
    let reserved = amount(&node["status"]["capacity"], "cpu") - amount(&node["status"]["allocatable"], "cpu");
    node.taints().any(|key| key == QUARANTINE) || reserved >= i64::from(BITE_MILLICORES)
}

fn agent() -> Value {
    let mut pod = manifests::pod(AGENT, BITE_MILLICORES);
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    pod
}

fn land(store: &mut Store, mut pod: Value, node: &Object, owner: &Object) {
    let (version, kind) = (&owner["apiVersion"], &owner["kind"]);
    let owner =
        json!({"apiVersion": version, "kind": kind, "name": owner.name(), "uid": owner.uid(), "controller": true});
    merge(&mut pod, &json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": node.name()}}));
    store.create("pods", pod).expect("its name is generated");
}
