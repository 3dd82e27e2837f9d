//! Starts the pods that are bound to running instances, finishes those that only sleep, and ends those that are being
//! deleted. No container runs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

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
    restart_policy: String,
    containers: Vec<Container>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
pub struct Container {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    start_time: Option<Time>,
    conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Start,
    Finish(Timestamp),
    End,
}

impl BoundPod {
    fn next_step(&self) -> Option<Step> {
        if self.metadata.deletion_timestamp.is_some() {
            // At zero only a finalizer still holds it.
            return (self.metadata.deletion_grace_period_seconds != Some(0)).then_some(Step::End);
        }
        if matches!(self.status.phase.as_str(), "Succeeded" | "Failed") {
            return None;
        }
        if !self.status.conditions.iter().any(|c| c.r#type == "Ready" && c.status == "True") {
            return Some(Step::Start);
        }
        Some(Step::Finish(self.status.start_time.as_ref()?.0 + self.spec.run_time()?))
    }
}

impl Spec {
    /// Known only if every container runs `sleep SECONDS`, and none is restarted after that.
    fn run_time(&self) -> Option<Duration> {
        let sleep = |container: &Container| match container.command.iter().chain(&container.args).collect::<Vec<_>>()[..]
        {
            [program, seconds] if program == "sleep" => seconds.parse::<u32>().ok(),
            _ => None,
        };
        let longest = self.containers.iter().try_fold(0, |longest, container| Some(sleep(container)?.max(longest)))?;
        (self.restart_policy != "Always").then(|| Duration::from_secs(longest.into()))
    }
}

struct Chore {
    pod: BoundPod,
    step: Step,
    due: Timestamp,
}

/// What the kubelets have yet to do, by the pod's uid.
type Chores = Mutex<BTreeMap<String, Arc<Chore>>>;

pub async fn run(machines: &dyn Machines, client: &Client) {
    let chores = Chores::default();
    tokio::join!(follow(machines, client, &chores), serve(machines, client, &chores));
}

async fn follow(machines: &dyn Machines, client: &Client, chores: &Chores) {
    let mut events = std::pin::pin!(watch(Api::<BoundPod>::all(client.clone()), "spec.nodeName!="));
    while let Some(event) = events.next().await {
        match event {
            Event::Init => lock(chores).clear(),
            Event::InitDone => {}
            Event::Apply(pod) | Event::InitApply(pod) => observe(machines, pod, chores),
            Event::Delete(pod) => drop(lock(chores).remove(&pod.uid().unwrap_or_default())),
        }
    }
}

fn observe(machines: &dyn Machines, pod: BoundPod, chores: &Chores) {
    let (uid, mut chores) = (pod.uid().unwrap_or_default(), lock(chores));
    let earlier = chores.remove(&uid);
    let Some(step) = pod.next_step() else { return };
    let due = match (step, earlier) {
        (Step::Finish(at), _) => at,
        // Another's write to the pod must not begin the wait anew.
        (_, Some(earlier)) if earlier.step == step => earlier.due,
        _ => machines.now() + machines.pace().pod(&uid),
    };
    chores.insert(uid, Arc::new(Chore { pod, step, due }));
}

async fn serve(machines: &dyn Machines, client: &Client, chores: &Chores) {
    loop {
        let now = machines.now();
        let is_due = |Chore { pod, step, due }: &Chore| {
            let node = &pod.spec.node_name;
            *due <= now && machines.is_running(node) && (*step != Step::Start || machines.starts_pods(node))
        };
        let due: Vec<_> = lock(chores).values().filter(|chore| is_due(chore)).cloned().collect();
        let mut writes = Vec::new();
        for chore in due {
            writes.push(tend(client, chore, chores, now));
        }
        let outcomes: Vec<bool> = stream::iter(writes).buffer_unordered(CONCURRENCY).collect().await;
        sleep(if outcomes.contains(&false) { RETRY } else { TICK }).await;
    }
}

async fn tend(client: &Client, chore: Arc<Chore>, chores: &Chores, now: Timestamp) -> bool {
    let pod = &chore.pod;
    let api = Api::<BoundPod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let (name, uid) = (pod.name_any(), pod.uid().unwrap_or_default());
    let status = match chore.step {
        Step::Start => Some(running_status(&pod.spec.containers, now)),
        Step::Finish(_) => Some(finished_status(&pod.spec.containers, now)),
        Step::End => None,
    };
    let done = if let Some(status) = status {
        let patch = json!({"metadata": {"resourceVersion": pod.metadata.resource_version}, "status": status});
        settled(api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(patch)).await, &name)
    } else {
        let this_pod = Preconditions { uid: Some(uid.clone()), resource_version: None };
        settled(api.delete(&name, &DeleteParams::default().grace_period(0).preconditions(this_pod)).await, &name)
    };
    let mut chores = lock(chores);
    if done && chores.get(&uid).is_some_and(|latest| Arc::ptr_eq(latest, &chore)) {
        chores.remove(&uid);
    }
    done
}

/// The status of a pod whose containers have all just started.
pub fn running_status(containers: &[Container], now: Timestamp) -> Value {
    let now = Time(now);
    let conditions = ["PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": now}));
    let container = |Container { name, image, .. }: &Container| {
        let state = json!({"running": {"startedAt": now}});
        json!({"name": name, "image": image, "imageID": "", "ready": true, "started": true, "restartCount": 0, "state": state})
    };
    let containers: Vec<_> = containers.iter().map(container).collect();
    json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": containers})
}

fn finished_status(containers: &[Container], now: Timestamp) -> Value {
    let now = Time(now);
    let conditions = ["ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "False", "reason": "PodCompleted", "lastTransitionTime": now}));
    let container = |Container { name, image, .. }: &Container| {
        let state = json!({"terminated": {"exitCode": 0, "reason": "Completed", "finishedAt": now}});
        json!({"name": name, "image": image, "imageID": "", "ready": false, "restartCount": 0, "state": state})
    };
    let containers: Vec<_> = containers.iter().map(container).collect();
    json!({"phase": "Succeeded", "conditions": conditions, "containerStatuses": containers})
}
