//! The built controller, on a real control plane and the simulated cloud.

mod capacity;
mod demand;
mod disruption;
mod fairness;
mod gangs;
mod group_limits;
mod interruption;
mod kubelet;
mod node_classes;
mod options;
mod provisioning;
mod replicas;
mod storm;
mod surge;

use std::collections::BTreeSet;

use anyhow::Result;
use joiner_api::{NodeClaim, conditions};
use joiner_e2e::manifests::{self, Manifest};
use joiner_e2e::{Fleet, Scene, holds_for, is_leaving, is_true};

/// Buys only these types, on demand. It keeps its nodes unless a test says otherwise.
fn pool_of(name: &str, types: &str) -> Manifest {
    manifests::pool_buying(name, types, "on-demand").set("spec.disruption", "{consolidateAfter: Never}")
}

/// Each pod takes a whole node of two CPUs.
fn node_fillers(name: &str, replicas: u32) -> Manifest {
    manifests::deployment(name, replicas, "1500m", "1Gi")
}

fn node_names(fleet: &Fleet) -> BTreeSet<String> {
    fleet.nodes.iter().map(|node| node.name.clone()).collect()
}

/// Whether the fleet has come to rest without any node of an earlier one.
fn has_replaced(earlier: &Fleet) -> impl Fn(&Fleet) -> bool {
    |fleet| fleet.is_settled() && node_names(fleet).is_disjoint(&node_names(earlier))
}

/// Orders for the simulated cloud, as YAML.
fn cloud_orders(data: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: joiner-simulated-cloud, namespace: kube-system}}, data: {data}}}"
    )
}

/// Fails if the fleet unsettles or changes within this many seconds.
async fn stays(scene: &Scene, fleet: &Fleet, seconds: u64) -> Result<()> {
    holds_for(seconds, "no node comes or goes", async || {
        let now = scene.fleet().await?;
        Ok(now.is_settled() && node_names(&now) == node_names(fleet))
    })
    .await
}

/// A drained node gives its place in the budget back once its instance is terminating.
fn uses_budget(claim: &NodeClaim) -> bool {
    is_leaving(claim) && !is_true(claim, conditions::INSTANCE_TERMINATING)
}
