//! Shadow mode: the model of Joiner's fleet, the bills, and the comparisons with Karpenter's nodes.

mod compare;
mod model;

use std::sync::Arc;

use joiner_api::EC2NodeClass;
use serde_json::json;

use crate::fixtures::*;

/// Ready, as Karpenter has resolved it.
fn class_with(image: &str) -> EC2NodeClass {
    let ready = json!({"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": NOW});
    serde_json::from_value(json!({
        "metadata": {"name": "default"},
        "spec": {"amiSelectorTerms": [{"alias": "al2023@latest"}]},
        "status": {"amis": [{"id": image, "requirements": []}], "conditions": [ready]},
    }))
    .unwrap()
}

fn set_class(cluster: &mut Cluster, class: EC2NodeClass) {
    cluster.snapshot.node_classes.insert("default".into(), Arc::new(class));
}

fn running(name: &str, image: &str) -> NodeBuilder {
    node(name).patch_claim(json!({"status": {"imageID": image}}))
}
