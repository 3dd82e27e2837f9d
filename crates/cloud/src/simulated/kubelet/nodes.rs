//! Follows the Nodes, keeps their heartbeats, and acts on the `joiner.sh/simulate` annotation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use kube_runtime::watcher::Event;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::boot::{self, Starting};
use super::{CONCURRENCY, Machines, RETRY, settled, watch};
use crate::simulated::{SIMULATE_ANNOTATION, lock};

/// Half as often as a real kubelet, which is still twice within the node controller's shortest grace period.
const HEARTBEAT: Duration = Duration::from_secs(20);

struct Registered {
    uid: String,
    /// The node controller has given up on it, as it does while this process is down.
    presumed_lost: bool,
    next_heartbeat: Instant,
    /// The annotation's last value, so that each value is acted on once.
    order: Option<String>,
}

type Nodes = Mutex<BTreeMap<String, Registered>>;

pub async fn run(machines: &dyn Machines, client: &Client) {
    let (api, nodes, starting) = (Api::all(client.clone()), Nodes::default(), Starting::default());
    tokio::join!(
        boot::register(machines, &api, &starting),
        boot::turn_ready(machines, &api, &starting),
        boot::report_reboots(machines, &api),
        follow(machines, api.clone(), &nodes, &starting),
        keep_alive(machines, client, &nodes),
    );
}

async fn follow(machines: &dyn Machines, api: Api<Node>, nodes: &Nodes, starting: &Starting) {
    let mut events = std::pin::pin!(watch(api, ""));
    let mut listed = BTreeSet::new();
    while let Some(event) = events.next().await {
        match event {
            Event::Init => listed.clear(),
            Event::InitApply(node) => {
                listed.insert(node.name_any());
                observe(machines, &node, nodes, starting);
            }
            Event::InitDone => lock(nodes).retain(|name, _| listed.contains(name)),
            Event::Apply(node) => observe(machines, &node, nodes, starting),
            Event::Delete(node) => drop(lock(nodes).remove(&node.name_any())),
        }
    }
}

fn observe(machines: &dyn Machines, node: &Node, nodes: &Nodes, starting: &Starting) {
    machines.adopt(node);
    boot::observe(machines, node, starting);
    let name = node.name_any();
    let mut nodes = lock(nodes);
    let registered = nodes.entry(name.clone()).or_insert_with(|| Registered {
        uid: node.uid().unwrap_or_default(),
        presumed_lost: false,
        next_heartbeat: Instant::now(),
        order: None,
    });
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    registered.presumed_lost = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "Unknown");
    let order = node.annotations().get(SIMULATE_ANNOTATION);
    if order != registered.order.as_ref() {
        registered.order = order.cloned();
        match order.map(|order| order.parse()) {
            Some(Ok(mishap)) => {
                info!(node = name, mishap = order, "Simulating a mishap");
                machines.inflict(&name, mishap);
            }
            Some(Err(error)) => warn!(node = name, annotation = SIMULATE_ANNOTATION, %error, "Ignored an annotation"),
            None => {}
        }
    }
}

async fn keep_alive(machines: &dyn Machines, client: &Client, nodes: &Nodes) {
    loop {
        sleep(RETRY).await;
        let now = Instant::now();
        let is_due = |name: &str, node: &Registered| {
            (node.next_heartbeat <= now || node.presumed_lost) && machines.is_running(name)
        };
        let due: Vec<_> = lock(nodes)
            .iter()
            .filter(|(name, node)| is_due(name, node))
            .map(|(name, node)| (name.clone(), node.uid.clone(), node.presumed_lost))
            .collect();
        let beats = stream::iter(due).for_each_concurrent(CONCURRENCY, |(name, uid, presumed_lost)| async move {
            if presumed_lost {
                boot::report_ready(&Api::all(client.clone()), &name, machines.now()).await;
            }
            if renew_lease(machines, client, &name, &uid).await
                && let Some(node) = lock(nodes).get_mut(&name)
            {
                node.next_heartbeat = now + HEARTBEAT;
            }
        });
        beats.await;
    }
}

async fn renew_lease(machines: &dyn Machines, client: &Client, name: &str, uid: &str) -> bool {
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": MicroTime(machines.now())},
    });
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    settled(
        leases.patch(name, &PatchParams::apply("joiner-simulated-kubelet").force(), &Patch::Apply(lease)).await,
        name,
    )
}
