//! Starts the pods that are bound to running instances, and ends those that are being deleted. No container runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, Resource, ResourceExt};
use kube_runtime::watcher::Event;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{CONCURRENCY, Machines, RETRY, TICK, settled, watch};
use crate::simulated::lock;

#[derive(Debug, Clone, Deserialize, Resource)]
#[resource(inherit = Pod)]
struct BoundPod {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<Container>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    name: String,
    image: String,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

impl BoundPod {
    fn needs_kubelet(&self) -> bool {
        if self.metadata.deletion_timestamp.is_some() {
            // At zero only a finalizer still holds it.
            return self.metadata.deletion_grace_period_seconds != Some(0);
        }
        let ready = self.status.conditions.iter().any(|c| c.r#type == "Ready" && c.status == "True");
        !ready && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

/// The pods that wait for their kubelet, by uid.
type Waiting = Mutex<BTreeMap<String, Arc<BoundPod>>>;

pub async fn run(machines: &dyn Machines, client: &Client) {
    let waiting = Waiting::default();
    tokio::join!(follow(client, &waiting), serve(machines, client, &waiting));
}

async fn follow(client: &Client, waiting: &Waiting) {
    let mut events = std::pin::pin!(watch(Api::<BoundPod>::all(client.clone()), "spec.nodeName!="));
    while let Some(event) = events.next().await {
        let mut waiting = lock(waiting);
        match event {
            Event::Init => waiting.clear(),
            Event::InitDone => {}
            Event::Apply(pod) | Event::InitApply(pod) if pod.needs_kubelet() => {
                waiting.insert(pod.uid().unwrap_or_default(), Arc::new(pod));
            }
            Event::Apply(pod) | Event::InitApply(pod) | Event::Delete(pod) => {
                waiting.remove(&pod.uid().unwrap_or_default());
            }
        }
    }
}

async fn serve(machines: &dyn Machines, client: &Client, waiting: &Waiting) {
    loop {
        let due: Vec<_> =
            lock(waiting).values().filter(|pod| machines.is_running(&pod.spec.node_name)).cloned().collect();
        let mut writes = Vec::new();
        for pod in due {
            writes.push(tend(client, pod, waiting, machines.now()));
        }
        let outcomes: Vec<bool> = stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
        sleep(if outcomes.contains(&false) { RETRY } else { TICK }).await;
    }
}

async fn tend(client: &Client, pod: Arc<BoundPod>, waiting: &Waiting, now: Timestamp) -> bool {
    let api = Api::<BoundPod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
    let done = if pod.metadata.deletion_timestamp.is_some() {
        let this_pod = Preconditions { uid: Some(uid.clone()), resource_version: None };
        settled(api.delete(&name, &DeleteParams::default().grace_period(0).preconditions(this_pod)).await, &name)
    } else {
        let status = running_status(&pod.spec.containers, now);
        let patch = json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status});
        settled(api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await, &name)
    };
    let mut waiting = lock(waiting);
    if done && waiting.get(&uid).is_some_and(|latest| Arc::ptr_eq(latest, &pod)) {
        waiting.remove(&uid);
    }
    done
}

/// The status of a pod whose containers have all just started.
pub fn running_status(containers: &[Container], now: Timestamp) -> Value {
    let now = Time(now);
    let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let container = |Container { name, image }: &Container| {
        let state = json!({"running": {"startedAt": now}});
        json!({"name": name, "image": image, "imageID": "", "ready": true, "started": true, "restartCount": 0, "state": state})
    };
    let containers: Vec<_> = containers.iter().map(container).collect();
    json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers})
}
