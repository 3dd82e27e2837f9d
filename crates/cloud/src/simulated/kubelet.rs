//! Stands in for the kubelets of the simulated instances, and takes the user's orders from the cluster.
//!
//! It never deletes a Node, and it does nothing for an instance that has stopped: what follows is up to the
//! controller and to Kubernetes, as on EC2.
//!
//! Tests that have instances of their own use it too: through [`Machines`], or else its pure parts.

mod boot;
mod nodes;
mod orders;
mod pace;
mod pods;

use std::fmt::Debug;
use std::time::Duration;

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use joiner_api::NodeClaim;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};
use kube_runtime::{WatchStreamExt, watcher};
use serde::de::DeserializeOwned;
use smol_str::SmolStr;
use tracing::warn;

use self::orders::{follow_orders, obey};
pub use self::pace::Pace;
pub use self::pods::{Container, running_status};
pub use super::machine::healthy_conditions;
use super::{CONFIG_MAP, Mishap, SimulatedCloud, lock, machine};

/// No pod starts on a Node that has this label, as if its image were bad.
pub const PODS_FAIL: &str = "joiner.sh/simulated-pods-fail";

/// How often each loop looks for work.
const TICK: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(1);
/// Writes in flight for each loop.
const CONCURRENCY: usize = 32;

/// What the kubelets run on. Each machine is known by the name of its Node.
pub trait Machines: Sync {
    /// The Nodes of those that have booted since the last call.
    fn take_booted(&self) -> Vec<Node>;

    /// The names of those that have come back from a reboot since the last call.
    fn take_rebooted(&self) -> Vec<SmolStr> {
        Vec::new()
    }

    fn is_running(&self, node: &str) -> bool;

    fn now(&self) -> Timestamp;

    fn pace(&self) -> Pace {
        Pace::default()
    }

    /// Whether pods become Ready on it.
    fn starts_pods(&self, _node: &str) -> bool {
        true
    }

    /// Hears of every Node, whoever registered it.
    fn adopt(&self, _node: &Node) {}

    /// Hears what a Node's annotation asks for.
    fn inflict(&self, _node: &str, _mishap: Mishap) {}
}

impl Machines for SimulatedCloud {
    fn take_booted(&self) -> Vec<Node> {
        self.take_booted()
    }

    fn take_rebooted(&self) -> Vec<SmolStr> {
        self.take_rebooted()
    }

    fn is_running(&self, node: &str) -> bool {
        self.is_running(node)
    }

    fn starts_pods(&self, node: &str) -> bool {
        !lock(&self.shared.failing_nodes).contains(node)
    }

    fn now(&self) -> Timestamp {
        self.now()
    }

    fn pace(&self) -> Pace {
        *lock(&self.shared.pace)
    }

    fn adopt(&self, node: &Node) {
        if node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(PODS_FAIL)) {
            lock(&self.shared.failing_nodes).extend(node.metadata.name.clone());
        }
        self.adopt(node);
    }

    fn inflict(&self, node: &str, mishap: Mishap) {
        self.inflict(node, mishap);
    }
}

/// Registers the machines' Nodes, keeps their heartbeats, and starts and ends their pods. It never returns.
pub async fn run(machines: &dyn Machines, client: &Client) {
    tokio::join!(nodes::run(machines, client), pods::run(machines, client));
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "{kind} {name} is a real EC2 instance ({provider_id}): \
         the simulated cloud would take it for lost and remove it, so use a cluster that has none"
    )]
    RealInstance { kind: &'static str, name: String, provider_id: String },
    #[error("the simulated cloud cannot read the cluster's {what}")]
    Unreadable { what: &'static str, source: Box<kube::Error> },
}

/// Rebuilds the account from the cluster, and returns the kubelets' work, which never ends. Call it before the
/// controller starts, or the controller finds no instance behind the Nodes of an earlier run.
pub async fn start(
    cloud: &SimulatedCloud,
    client: Client,
    namespace: &str,
) -> Result<impl Future<Output = ()> + Send + use<>, StartError> {
    let unreadable = |what| move |source| StartError::Unreadable { what, source: Box::new(source) };
    let all = ListParams::default();
    for node in Api::<Node>::all(client.clone()).list(&all).await.map_err(unreadable("Nodes"))? {
        refuse_real("Node", &node, node.spec.as_ref().and_then(|spec| spec.provider_id.as_deref()))?;
        cloud.adopt(&node);
    }
    let claims = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<NodeClaim>(&()));
    for claim in claims.list(&all).await.map_err(unreadable("NodeClaims"))? {
        refuse_real("NodeClaim", &claim, claim.data["status"]["providerID"].as_str())?;
    }
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    obey(cloud, maps.get_opt(CONFIG_MAP).await.map_err(unreadable("ConfigMaps"))?.as_ref());
    let cloud = cloud.clone();
    Ok(async move {
        tokio::join!(run(&cloud, &client), follow_orders(&cloud, maps));
    })
}

fn refuse_real(kind: &'static str, object: &impl ResourceExt, provider_id: Option<&str>) -> Result<(), StartError> {
    let simulated = |id: &str| crate::instance_id(id).is_some_and(|id| id.starts_with(machine::ID_PREFIX));
    match provider_id.filter(|id| id.starts_with("aws://") && !simulated(id)) {
        Some(real) => Err(StartError::RealInstance { kind, name: object.name_any(), provider_id: real.into() }),
        None => Ok(()),
    }
}

/// A watch that logs its failures and carries on.
fn watch<K>(api: Api<K>, fields: &str) -> impl Stream<Item = watcher::Event<K>> + Send + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default();
    let config = if fields.is_empty() { config } else { config.fields(fields) };
    watcher(api, config).default_backoff().filter_map(|event| {
        std::future::ready(event.inspect_err(|error| warn!(%error, "A watch of the simulated cloud failed")).ok())
    })
}

/// Whether a write needs no retry: it worked, or its object has changed or gone and the watch will tell.
fn settled<T>(outcome: kube::Result<T>, object: &str) -> bool {
    match outcome {
        Ok(_) => true,
        Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => true,
        Err(error) => {
            warn!(object, %error, "A simulated kubelet could not write");
            false
        }
    }
}
