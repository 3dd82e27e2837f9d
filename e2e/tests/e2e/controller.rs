//! The built controller, on a real control plane and the simulated cloud.

mod capacity;
mod demand;
mod disruption;
mod fairness;
mod group_limits;
mod interruption;
mod options;
mod provisioning;
mod replicas;
mod storm;
mod surge;

use std::collections::BTreeSet;

use joiner_api::{NodeClaim, conditions};
use joiner_e2e::Fleet;
use joiner_e2e::manifests::{self, Manifest};

/// Buys only these types, on demand. It keeps its nodes unless a test says otherwise.
fn pool_of(name: &str, types: &str) -> Manifest {
    let requirements = format!(
        "[{{key: node.kubernetes.io/instance-type, operator: In, values: [{types}]}}, \
          {{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}}]"
    );
    let pool = manifests::pool(name).set("spec.template.spec.requirements", &requirements);
    pool.set("spec.disruption", "{consolidateAfter: Never}")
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

fn is_leaving(claim: &NodeClaim) -> bool {
    let list = claim.status.as_ref().map_or(&[][..], |status| &status.conditions);
    claim.metadata.deletion_timestamp.is_some() || conditions::is_true(list, conditions::DISRUPTION_REASON)
}

/// A drained node gives its place in the budget back once its instance is terminating.
fn uses_budget(claim: &NodeClaim) -> bool {
    let list = claim.status.as_ref().map_or(&[][..], |status| &status.conditions);
    is_leaving(claim) && !conditions::is_true(list, conditions::INSTANCE_TERMINATING)
}
