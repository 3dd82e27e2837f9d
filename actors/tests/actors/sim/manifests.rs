//! What a user would apply, with the defaults that the CRDs would fill in.

use std::sync::LazyLock;

use joiner_api::provisioning_request::ATOMIC_SCALE_UP;
use joiner_cloud::TypeFacts;
use joiner_cloud::bundled_types;
use serde_json::{Value, json};

/// Few, so that planning is cheap, but with sizes and prices to consolidate between.
pub static TYPES: LazyLock<Vec<TypeFacts>> = LazyLock::new(|| {
    let names = ["c6g.large", "c6g.2xlarge", "m5.large", "m5.xlarge"];
    bundled_types().into_iter().filter(|facts| names.contains(&facts.name.as_str())).collect()
});

pub fn node_class() -> Value {
    json!({
        "apiVersion": "karpenter.k8s.aws/v1",
        "kind": "EC2NodeClass",
        "metadata": {"name": "default"},
        "spec": {
            "role": "node",
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "subnetSelectorTerms": [{"tags": {"cluster": "sim"}}],
            "securityGroupSelectorTerms": [{"tags": {"cluster": "sim"}}],
        },
    })
}

/// On-demand, with no limit, and a budget of so many nodes.
pub fn pool(name: &str, budget: u32) -> Value {
    json!({
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodePool",
        "metadata": {"name": name},
        "spec": {
            "template": {"spec": {
                "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
                "requirements": [{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]}],
                "expireAfter": "720h",
            }},
            "disruption": {
                "consolidationPolicy": "WhenEmptyOrUnderutilized",
                "consolidateAfter": "0s",
                "budgets": [{"nodes": budget.to_string()}],
            },
        },
    })
}

pub fn pod(app: &str, millicores: u32) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "default", "generateName": format!("{app}-"), "labels": {"app": app}},
        "spec": {
            "terminationGracePeriodSeconds": 3,
            "containers": [{"name": "app", "resources": {"requests": {"cpu": format!("{millicores}m")}}}],
        },
        "status": {"phase": "Pending"},
    })
}

pub fn one_per_node(app: &str) -> Value {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
}

pub fn replica_set(app: &str, replicas: u32, pod: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": {"namespace": "default", "name": app},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": pod},
    })
}

pub fn daemon_set(app: &str, pod: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": "default", "name": app},
        "spec": {"selector": {"matchLabels": {"app": app}}, "template": pod},
    })
}

/// A Deployment of one replica, and its ReplicaSet.
pub fn single_deployment(app: &str, mut pod: Value) -> [Value; 2] {
    let mut deployment = replica_set(app, 1, pod.clone());
    deployment["kind"] = "Deployment".into();
    pod["metadata"]["labels"]["pod-template-hash"] = "1".into();
    let mut set = replica_set(app, 1, pod);
    set["spec"]["selector"]["matchLabels"]["pod-template-hash"] = "1".into();
    set["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": app, "uid": app}]);
    [deployment, set]
}

pub fn disruption_budget(app: &str) -> Value {
    json!({
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "default", "name": app},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}},
    })
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn pod_template(name: &str, pod: &Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"namespace": "default", "name": name},
        "template": {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]},
    })
}

/// An atomic ProvisioningRequest, for so many pods of each PodTemplate.
pub fn request(name: &str, sets: &[(String, u32)]) -> Value {
    let sets = sets.iter().map(|(name, count)| json!({"podTemplateRef": {"name": name}, "count": count}));
    json!({
        "apiVersion": "autoscaling.x-k8s.io/v1",
        "kind": "ProvisioningRequest",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"provisioningClassName": ATOMIC_SCALE_UP, "podSets": Value::from_iter(sets)},
    })
}

pub fn pod_group(name: &str, min_count: u32) -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1beta1",
        "kind": "PodGroup",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"schedulingPolicy": {"gang": {"minCount": min_count}}},
    })
}
