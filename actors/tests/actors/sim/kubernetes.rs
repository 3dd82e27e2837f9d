//! The rest of Kubernetes, in small: kubelets, the scheduler, and the controllers that Joiner relies on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::labels::annotations::POD_DELETION_COST;
use joiner_api::resources::parse_amount;
use joiner_api::taints::LEAVING_SOON;
use joiner_cloud::simulated::{SimulatedCloud, kubelet};
use serde_json::{Value, json};

use super::object::{Object, items, merge, string};
use super::store::{Address, Store};
use super::surprise::Surprises;

const NODE_GRACE: SignedDuration = SignedDuration::from_secs(40);
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";

#[derive(Default)]
pub struct Kubernetes {
    pub surprises: Surprises,
    /// When each dead instance's Node was first missed.
    silent_since: BTreeMap<String, Timestamp>,
}

impl Kubernetes {
    pub fn step(&mut self, store: &mut Store, cloud: &SimulatedCloud) {
        for node in cloud.take_booted() {
            self.surprises.register(store, json!(node));
        }
        self.miss_dead_nodes(store, cloud);
        collect_garbage(store);
        run_pods(store, cloud);
        keep_replicas(store);
        self.surprises.relabel(store);
        schedule(store, &self.surprises);
        update_budgets(store);
    }

    fn miss_dead_nodes(&mut self, store: &mut Store, cloud: &SimulatedCloud) {
        let now = store.now();
        for node in store.list("nodes").iter().filter(|node| !cloud.is_running(node.name()) && node.is("Ready")) {
            if now < *self.silent_since.entry(node.name().into()).or_insert(now) + NODE_GRACE {
                continue;
            }
            // As the cloud controller does. Nodes that Joiner has registered are left for Joiner to remove.
            if node.finalizers().next().is_none() {
                delete(store, "nodes", node, None);
                continue;
            }
            let mut taints = items(&node["spec"]["taints"]).to_vec();
            taints.push(json!({"key": UNREACHABLE, "effect": "NoSchedule"}));
            write(store, "nodes", node, json!({"spec": {"taints": taints}}));
            set_ready(store, "nodes", node, "Unknown");
            for pod in store.list("pods").iter().filter(|pod| pod.node_name() == node.name()) {
                set_ready(store, "pods", pod, "False");
            }
        }
    }
}

pub fn write(store: &mut Store, plural: &str, object: &Object, patch: Value) {
    store.patch(&Address::of(plural, object), &patch, patch.get("status").is_some()).expect("it was just listed");
}

pub fn delete(store: &mut Store, plural: &str, object: &Object, grace_seconds: Option<i64>) {
    let options = json!({"gracePeriodSeconds": grace_seconds});
    store.delete(&Address::of(plural, object), &options).expect("it was just listed");
}

fn set_ready(store: &mut Store, plural: &str, object: &Object, ready: &str) {
    let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": store.stamp(0)});
    write(store, plural, object, json!({"status": {"conditions": [condition]}}));
}

fn collect_garbage(store: &mut Store) {
    let owners = ["nodepools", "nodeclaims", "nodes", "replicasets", "daemonsets", "pods"];
    let owners: BTreeSet<_> =
        owners.into_iter().flat_map(|plural| store.all(plural)).map(|owner| owner.uid().to_owned()).collect();
    for plural in ["nodeclaims", "nodes", "pods"] {
        for object in store.list(plural) {
            let references = items(&object["metadata"]["ownerReferences"]);
            if !references.is_empty() && !references.iter().any(|owner| owners.contains(string(&owner["uid"]))) {
                delete(store, plural, &object, None);
            }
        }
    }
}

/// Unlike the simulated cloud's kubelet, which ends a pod at once, this lets it use up its grace period.
fn run_pods(store: &mut Store, cloud: &SimulatedCloud) {
    for pod in store.list("pods").iter().filter(|pod| !pod.node_name().is_empty()) {
        let has_kubelet = cloud.is_running(pod.node_name());
        let node = store.get(&Address::new("nodes", "", pod.node_name())).ok();
        let starts = node.as_ref().is_some_and(|node| node.label(kubelet::PODS_FAIL).is_none());
        if node.is_none() || (has_kubelet && pod.deletion().is_some_and(|deadline| deadline <= store.now())) {
            delete(store, "pods", pod, Some(0));
        } else if has_kubelet && starts && pod["status"]["phase"] == "Pending" {
            let containers: Vec<_> = serde_json::from_value(pod["spec"]["containers"].clone()).expect("a list");
            let status = kubelet::running_status(&containers, store.now());
            write(store, "pods", pod, json!({"status": status}));
        }
    }
}

fn live_pods(store: &Store, selector: &Object) -> Vec<Arc<Object>> {
    store.all("pods").filter(|pod| !pod.is_deleting() && selector.selects(pod)).cloned().collect()
}

fn keep_replicas(store: &mut Store) {
    for set in store.list("replicasets") {
        let (mut pods, wanted) = (live_pods(store, &set), set["spec"]["replicas"].as_u64().unwrap_or(0) as usize);
        // It keeps Ready pods, then those that cost more to delete, then the older.
        pods.sort_by_key(|pod| {
            let cost: i64 = pod.annotation(POD_DELETION_COST).map_or(0, |cost| cost.parse().expect("a number"));
            (!pod.is("Ready"), -cost, string(&pod["metadata"]["creationTimestamp"]).to_owned())
        });
        for pod in pods.iter().skip(wanted) {
            delete(store, "pods", pod, None);
        }
        for _ in pods.len()..wanted {
            let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": set.name(), "uid": set.uid(), "controller": true});
            let mut pod = set["spec"]["template"].clone();
            merge(&mut pod["metadata"], &json!({"ownerReferences": [owner]}));
            store.create("pods", pod).expect("its name is generated");
        }
    }
}

/// Honours nominations, and otherwise takes the emptiest node, as kube-scheduler does. No pod tolerates a taint.
fn schedule(store: &mut Store, surprises: &Surprises) {
    for pod in store.list("pods").iter().filter(|pod| pod.node_name().is_empty()) {
        let ranked = store.all("nodes").filter(|node| !surprises.shuns(node)).filter_map(|node| {
            let nominated = pod["status"]["nominatedNodeName"] == node.name();
            Some((nominated, cpu_left_with(store, node, pod)?, node.name(), node))
        });
        let best = ranked.max_by_key(|&(nominated, left, name, _)| (nominated, left, name));
        let best = best.filter(|_| has_quorum(store, surprises, pod));
        if let Some(binding) = best.map(|(.., node)| surprises.binding(node)) {
            write(store, "pods", pod, binding);
            write(store, "pods", pod, json!({"status": {"conditions": null, "nominatedNodeName": null}}));
        } else if pod["status"]["conditions"].is_null() {
            let refusal = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": store.stamp(0)});
            write(store, "pods", pod, json!({"status": {"conditions": [refusal]}}));
        }
    }
}

/// Whether enough pods of its group, if it has one, are bound or can be. They are all alike.
fn has_quorum(store: &Store, surprises: &Surprises, pod: &Object) -> bool {
    let Some(group) = group_of(store, pod) else { return pod["spec"]["schedulingGroup"].is_null() };
    let is_member = |it: &&Arc<Object>| it["spec"]["schedulingGroup"] == pod["spec"]["schedulingGroup"];
    let members = store.all("pods").filter(is_member).filter(|it| !it.is_deleting());
    let (waiting, bound): (Vec<_>, Vec<_>) = members.partition(|it| it.node_name().is_empty());
    let open = store.all("nodes").filter(|node| !surprises.shuns(node));
    let more = |left: i64| if pod["spec"]["affinity"].is_null() { (left / cpu_of(pod)) as usize } else { 0 };
    let seats: usize = open.filter_map(|node| cpu_left_with(store, node, pod)).map(|left| 1 + more(left)).sum();
    let min_count = group["spec"]["schedulingPolicy"]["gang"]["minCount"].as_u64().expect("a count");
    bound.len() + seats.min(waiting.len()) >= min_count as usize
}

pub fn group_of(store: &Store, pod: &Object) -> Option<Arc<Object>> {
    let name = pod["spec"]["schedulingGroup"]["podGroupName"].as_str()?;
    store.get(&Address::new("podgroups", pod.namespace(), name)).ok()
}

/// `None` when the pod does not fit. Pods ask for CPU alone, and the only anti-affinity is to their own app.
pub fn cpu_left_with(store: &Store, node: &Object, pod: &Object) -> Option<i64> {
    let is_closed = node.taints().any(|key| key != LEAVING_SOON) || node["spec"]["unschedulable"] == true;
    if is_closed || !node.has_labels(&pod["spec"]["nodeSelector"]) {
        return None;
    }
    let neighbours: Vec<&Object> =
        store.all("pods").filter(|other| other.node_name() == node.name()).map(|other| &**other).collect();
    let repelled =
        !pod["spec"]["affinity"].is_null() && neighbours.iter().any(|other| other.label("app") == pod.label("app"));
    let room = &node["status"]["allocatable"];
    let left = amount(room, "cpu") - neighbours.iter().chain([&pod]).map(|pod| cpu_of(pod)).sum::<i64>();
    (!repelled && left >= 0 && (neighbours.len() as i64) < amount(room, "pods")).then_some(left)
}

pub fn cpu_of(pod: &Value) -> i64 {
    amount(&pod["spec"]["containers"][0]["resources"]["requests"], "cpu")
}

pub fn amount(resources: &Value, name: &str) -> i64 {
    resources[name].as_str().map_or(0, |text| parse_amount(name, text).expect("a quantity"))
}

fn update_budgets(store: &mut Store) {
    for budget in store.list("poddisruptionbudgets") {
        let pods = live_pods(store, &budget);
        let unready = pods.iter().filter(|pod| !pod.is("Ready")).count() as i64;
        let allowed = (budget["spec"]["maxUnavailable"].as_i64().unwrap_or(0) - unready).max(0);
        if budget["status"]["disruptionsAllowed"] != allowed {
            let status = json!({"disruptionsAllowed": allowed, "observedGeneration": budget.generation()});
            write(store, "poddisruptionbudgets", &budget, json!({"status": status}));
        }
    }
}
