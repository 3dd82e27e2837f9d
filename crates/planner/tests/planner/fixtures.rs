//! Chainable builders for a cluster. Each writes the manifest that the API server would hold, and reads it as Joiner does.
//!
//! `cluster().with(pool("web")).with(node("a").in_pool("web")).with(pod("p").cpu("2").on("a"))`

mod node;
mod pod;
mod policy;
mod pool;
mod storage;
mod types;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::{InstanceType, Labels, Shortage};
use joiner_planner::catalog::Shelf;
use joiner_planner::model::{Claim, Key, Node, Pod};
use joiner_planner::{Catalog, Snapshot};
pub use node::{NodeBuilder, Stage, node, node_name};
pub use pod::{PodBuilder, daemon_set, pod, spread, term};
pub use policy::{OverlayBuilder, PdbBuilder, overlay, pdb};
pub use pool::{PoolBuilder, pool};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use storage::{ClassBuilder, VolumeBuilder, attach_limit, storage_class, volume};
pub use types::{TypeBuilder, ZONES, assorted_types, instance_type, plain_types};

/// Noon UTC on Wednesday 15 January 2025.
pub const NOW: Timestamp = Timestamp::constant(1_736_942_400, 0);
pub const NAMESPACE: &str = "default";
pub const GIB: i64 = 1 << 30;

pub fn ago(seconds: i64) -> Timestamp {
    NOW - SignedDuration::from_secs(seconds)
}

#[derive(Clone)]
pub struct Cluster {
    pub snapshot: Snapshot,
    /// What the node class `default` sells.
    pub shelf: Arc<Shelf>,
    pub shortages: Vec<Shortage>,
    pub failing_pools: Vec<&'static str>,
}

/// An empty cluster that can buy the [`plain_types`].
pub fn cluster() -> Cluster {
    cluster_selling(plain_types())
}

pub fn cluster_selling<T: Into<InstanceType>>(types: impl IntoIterator<Item = T>) -> Cluster {
    let shelf = Arc::new(Shelf::new(types.into_iter().map(Into::into).collect()));
    let empty = Cluster { snapshot: Snapshot::default(), shelf, shortages: Vec::new(), failing_pools: Vec::new() };
    empty.namespace(NAMESPACE, &[])
}

/// Something that a cluster can hold. Adding it again under the same name replaces it.
pub trait Part {
    fn add_to(self, cluster: &mut Cluster);
}

impl<P: Part> Part for Vec<P> {
    fn add_to(self, cluster: &mut Cluster) {
        for part in self {
            part.add_to(cluster);
        }
    }
}

impl Part for Shortage {
    fn add_to(self, cluster: &mut Cluster) {
        cluster.shortages.push(self);
    }
}

impl Cluster {
    /// A node takes its labels and taints from its pool, so add the pool first.
    pub fn with(mut self, part: impl Part) -> Self {
        self.add(part);
        self
    }

    pub fn add(&mut self, part: impl Part) {
        part.add_to(self);
    }

    pub fn namespace(mut self, name: &str, labels: &[(&str, &str)]) -> Self {
        let pairs = labels.iter().copied().chain([("kubernetes.io/metadata.name", name)]);
        let labels: Labels = pairs.map(|(key, value)| (key.into(), value.into())).collect();
        self.snapshot.namespaces.insert(name.into(), Arc::new(labels));
        self
    }

    pub fn catalog(&self) -> Catalog {
        let mut catalog = Catalog::new(&self.snapshot, &BTreeMap::from([("default".into(), self.shelf.clone())]), true);
        catalog.shortages = self.shortages.iter().cloned().collect();
        catalog.failing_pools = self.failing_pools.iter().map(|&pool| pool.into()).collect();
        catalog
    }

    pub fn claim(&self, name: &str) -> Arc<Claim> {
        self.snapshot.claims()[name].clone()
    }

    /// By the name given to [`node`].
    pub fn node(&self, name: &str) -> Arc<Node> {
        self.snapshot.nodes()[node_name(name).as_str()].clone()
    }

    pub fn pod(&self, name: &str) -> Arc<Pod> {
        self.snapshot.pods()[&Key::new(NAMESPACE, name)].clone()
    }
}

/// A node requirement, as pools, pods and overlays all spell it.
pub fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({ "key": key, "operator": operator, "values": values })
}

/// Reads `key=value:Effect` or `key:Effect`, as kubectl does.
fn taint(text: &str) -> Value {
    let (pair, effect) = text.split_once(':').expect("a taint has an effect");
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    json!({ "key": key, "value": value, "effect": effect })
}

fn condition(kind: &str, status: &str, since: Timestamp) -> Value {
    json!({ "type": kind, "status": status, "reason": kind, "message": "", "lastTransitionTime": since })
}

/// A JSON merge patch: objects merge, `null` removes, and all else replaces.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(fields) = patch else { return *target = patch };
    if !target.is_object() {
        *target = json!({});
    }
    for (key, value) in fields {
        match (value, target.as_object_mut()) {
            (Value::Null, Some(object)) => drop(object.remove(&key)),
            (value, _) => merge(&mut target[&key], value),
        }
    }
}

fn push(list: &mut Value, item: Value) {
    match list.as_array_mut() {
        Some(items) => items.push(item),
        None => *list = json!([item]),
    }
}

fn read<T: DeserializeOwned>(manifest: &Value) -> T {
    T::deserialize(manifest).unwrap_or_else(|error| panic!("{error} in {manifest}"))
}
