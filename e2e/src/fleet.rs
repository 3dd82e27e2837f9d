//! The nodes and pods of a cluster at one moment.

use anyhow::Result;
use joiner_api::{NodeClaim, conditions, labels};
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

use crate::Cluster;

/// The simulated cloud writes each Node's list price here, in dollars an hour.
const PRICE: &str = "joiner.sh/simulated-price";

#[derive(Debug, Clone)]
pub struct Fleet {
    pub nodes: Vec<FleetNode>,
    pub claims: Vec<NodeClaim>,
    /// Pods that run, or have run to their end.
    pub running: usize,
    /// Pods that exist and have yet to run.
    pub waiting: Vec<Pod>,
    /// Workloads, as `Kind/name`, that have more or fewer pods than they ask for.
    pub scaling: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FleetNode {
    pub name: String,
    pub pool: String,
    pub instance_type: String,
    pub capacity_type: String,
    pub zone: String,
    pub price: f64,
    /// The names of the pods that run on it.
    pub pods: Vec<String>,
}

impl Fleet {
    pub async fn read(cluster: &Cluster) -> Result<Self> {
        // Workloads are read first, so that the pods they count are in the list below.
        let scaling = scaling_workloads(cluster).await?;
        let pods = cluster.list::<Pod>().await?.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let (running, waiting): (Vec<_>, Vec<_>) = pods.partition(has_run);
        let nodes = cluster.list::<Node>().await?.iter().map(|node| FleetNode::new(node, &running)).collect();
        Ok(Self { nodes, claims: cluster.list().await?, running: running.len(), waiting, scaling })
    }

    pub fn hourly_cost(&self) -> f64 {
        self.nodes.iter().fold(0.0, |sum, node| sum + node.price)
    }

    pub fn all_pods_run(&self) -> bool {
        self.waiting.is_empty() && self.scaling.is_empty()
    }

    /// Whether all pods run, and no node is on its way in or out.
    pub fn is_settled(&self) -> bool {
        let is_steady = |claim| is_true(claim, conditions::INITIALIZED) && !is_leaving(claim);
        self.all_pods_run() && self.claims.len() == self.nodes.len() && self.claims.iter().all(is_steady)
    }

    /// The instance type of each node, sorted.
    pub fn types(&self) -> Vec<&str> {
        let mut types: Vec<_> = self.nodes.iter().map(|node| node.instance_type.as_str()).collect();
        types.sort_unstable();
        types
    }
}

impl FleetNode {
    fn new(node: &Node, running: &[Pod]) -> Self {
        let label = |key| node.labels().get(key).cloned().unwrap_or_default();
        let is_here = |pod: &&Pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name == node.metadata.name);
        Self {
            name: node.name_any(),
            pool: label(labels::NODE_POOL),
            instance_type: label(labels::INSTANCE_TYPE),
            capacity_type: label(labels::CAPACITY_TYPE),
            zone: label(labels::ZONE),
            price: node.annotations().get(PRICE).and_then(|price| price.parse().ok()).unwrap_or(0.0),
            pods: running.iter().filter(is_here).map(Pod::name_any).collect(),
        }
    }
}

pub fn is_true(claim: &NodeClaim, condition: &str) -> bool {
    claim.status.as_ref().is_some_and(|status| conditions::is_true(&status.conditions, condition))
}

pub fn is_leaving(claim: &NodeClaim) -> bool {
    claim.metadata.deletion_timestamp.is_some() || is_true(claim, conditions::DISRUPTION_REASON)
}

fn has_run(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Running" | "Succeeded"))
}

async fn scaling_workloads(cluster: &Cluster) -> Result<Vec<String>> {
    let mut scaling = Vec::new();
    let mut compare = |name: String, wanted: Option<i32>, found: Option<i32>| {
        scaling.extend((wanted.unwrap_or(1) != found.unwrap_or(0)).then_some(name));
    };
    for it in cluster.list::<Deployment>().await? {
        compare(format!("Deployment/{}", it.name_any()), it.spec.replicas, it.status.and_then(|s| s.replicas));
    }
    for it in cluster.list::<ReplicaSet>().await? {
        compare(format!("ReplicaSet/{}", it.name_any()), it.spec.replicas, it.status.map(|s| s.replicas));
    }
    for it in cluster.list::<StatefulSet>().await? {
        compare(format!("StatefulSet/{}", it.name_any()), it.spec.replicas, it.status.map(|s| s.replicas));
    }
    let is_started = |job: &Job| job.status.as_ref().is_some_and(|s| s.active.is_some() || s.conditions.is_some());
    let jobs = cluster.list::<Job>().await?;
    scaling.extend(jobs.iter().filter(|job| !is_started(job)).map(|job| format!("Job/{}", job.name_any())));
    Ok(scaling)
}
