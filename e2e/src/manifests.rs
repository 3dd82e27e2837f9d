//! The least that is valid of each kind, for tests to add what matters to them.

use std::fmt;

use joiner_api::labels;
use serde_json::{Value, json};

/// Displays as JSON, which kubectl takes.
#[derive(Debug, Clone)]
pub struct Manifest(pub Value);

impl Manifest {
    /// Sets the field at a dotted path to some YAML, as in `set("spec.limits", "{cpu: 4}")`. A number in the path
    /// indexes a list, and `null` removes a field.
    pub fn set(mut self, path: &str, yaml: &str) -> Self {
        let field = path.split('.').fold(&mut self.0, |value, step| match step.parse::<usize>() {
            Ok(index) => &mut value[index],
            Err(_) => &mut value[step],
        });
        *field = serde_saphyr::from_str(yaml).unwrap_or_else(|error| panic!("{yaml:?} is not YAML: {error}"));
        self
    }

    /// Sends a workload's pods to one pool.
    pub fn in_pool(self, pool: &str) -> Self {
        self.set("spec.template.spec.nodeSelector", &format!("{{{}: {pool}}}", labels::NODE_POOL))
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub fn node_class(name: &str) -> Manifest {
    let discovery = json!([{"tags": {"karpenter.sh/discovery": "test"}}]);
    let spec = json!({
        "role": "nodes",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": discovery,
        "securityGroupSelectorTerms": discovery,
    });
    object("karpenter.k8s.aws/v1", "EC2NodeClass", name, spec)
}

/// Of the class `default`, with no requirements.
pub fn pool(name: &str) -> Manifest {
    object("karpenter.sh/v1", "NodePool", name, json!({"template": {"spec": claim_spec()}}))
}

/// Buys only these instance types and capacity types. Each list has commas between its items.
pub fn pool_buying(name: &str, instance_types: &str, capacity_types: &str) -> Manifest {
    let need = |key, values| format!("{{key: {key}, operator: In, values: [{values}]}}");
    let needs = [need(labels::INSTANCE_TYPE, instance_types), need(labels::CAPACITY_TYPE, capacity_types)];
    pool(name).set("spec.template.spec.requirements", &format!("[{}]", needs.join(", ")))
}

pub fn claim(name: &str) -> Manifest {
    object("karpenter.sh/v1", "NodeClaim", name, claim_spec())
}

pub fn overlay(name: &str) -> Manifest {
    object("karpenter.sh/v1alpha1", "NodeOverlay", name, json!({"requirements": []}))
}

pub fn buffer(name: &str) -> Manifest {
    object(
        "autoscaling.x-k8s.io/v1beta1",
        "CapacityBuffer",
        name,
        json!({"podTemplateRef": {"name": name}, "replicas": 1}),
    )
}

/// Its pods are labelled `app: NAME`.
pub fn deployment(name: &str, replicas: u32, cpu: &str, memory: &str) -> Manifest {
    let labels = json!({"app": name});
    let container = json!({"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}});
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": labels}, "template": template});
    object("apps/v1", "Deployment", name, spec)
}

/// Has the pods of a [`deployment`].
pub fn daemon_set(name: &str, cpu: &str, memory: &str) -> Manifest {
    let spec = &deployment(name, 1, cpu, memory).0["spec"];
    object("apps/v1", "DaemonSet", name, json!({"selector": spec["selector"], "template": spec["template"]}))
}

/// Its pods run side by side, and each finishes after this many seconds.
pub fn job(name: &str, pods: u32, cpu: &str, memory: &str, seconds: u32) -> Manifest {
    let template = &deployment(name, pods, cpu, memory).0["spec"]["template"];
    object("batch/v1", "Job", name, json!({"parallelism": pods, "completions": pods, "template": template}))
        .set("spec.template.spec.restartPolicy", "Never")
        .set("spec.template.spec.containers.0.command", &format!("[sleep, '{seconds}']"))
}

/// Guards the pods of the [`deployment`] of this name.
pub fn disruption_budget(name: &str, max_unavailable: u32) -> Manifest {
    let spec = json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": name}}});
    object("policy/v1", "PodDisruptionBudget", name, spec)
}

fn claim_spec() -> Value {
    json!({"nodeClassRef": joiner_api::NodeClassRef::ec2("default"), "requirements": []})
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Manifest {
    Manifest(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}))
}
