//! Amazon Linux 2023. On the node, nodeadm merges the NodeConfig parts, and later ones win.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use joiner_api::ec2_node_class::RESERVED_CGROUPS;
use serde::de::IgnoredAny;
use serde_json::json;
use serde_saphyr::DuplicateKeyPolicy;

use super::mime::{self, Part};
use super::{Node, UserDataError, flags};

const NODE_CONFIG: &str = "application/node.eks.aws";

pub fn render(node: &Node) -> Result<String, UserDataError> {
    let mut parts = mime::parts(node.own_text(), type_of)?;
    for part in parts.iter().filter(|part| part.media_type == NODE_CONFIG && !is_encoded(part)) {
        mappings(&part.body).map_err(|cause| UserDataError::Unparsable { format: "NodeConfig YAML", cause })?;
    }
    parts.push(Part::new(NODE_CONFIG, &node_config(node)));
    Ok(mime::join(&parts))
}

/// Whether a NodeConfig of the user's is one that only the node can read.
pub fn has_encoded_part(own_text: &str) -> bool {
    mime::parts(own_text, |_| None)
        .is_ok_and(|parts| parts.iter().any(|part| part.media_type == NODE_CONFIG && is_encoded(part)))
}

/// nodeadm undoes base64 and gzip by itself, with no header to say so.
fn is_encoded(part: &Part) -> bool {
    let packed: String = part.body.split_whitespace().collect();
    part.body.starts_with('\x1f') || (!packed.is_empty() && BASE64_STANDARD.decode(packed).is_ok())
}

fn type_of(text: &str) -> Option<&'static str> {
    let claims_node_config = text.lines().any(|line| line.starts_with("kind:") && line.contains("NodeConfig"));
    match mappings(text) {
        Ok(documents) if documents.is_empty() => None,
        Ok(documents) if documents.iter().any(|document| document.contains_key("apiVersion")) => Some(NODE_CONFIG),
        _ if text.starts_with("#cloud-config") => Some("text/cloud-config"),
        _ if text.trim_start().starts_with("#!") => Some(mime::SHELL),
        // A NodeConfig with a typing error is reported, rather than run as a script.
        _ if claims_node_config => Some(NODE_CONFIG),
        _ => Some(mime::SHELL),
    }
}

fn mappings(yaml: &str) -> Result<Vec<BTreeMap<String, IgnoredAny>>, String> {
    // An excerpt could put a secret into a condition.
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    serde_saphyr::from_multiple_with_options(yaml, options).map_err(|error| error.to_string())
}

/// Written as JSON, which is YAML too, and in which no value such as `no` or `1e3` can change its type.
fn node_config(node: &Node) -> String {
    let mut config = json!(node.kubelet);
    config["registerWithTaints"] = json!(node.taints);
    if node.kubelet.reserved_cpus().is_some() {
        // nodeadm sets both.
        RESERVED_CGROUPS.into_iter().for_each(|field| config[field] = json!(""));
    }
    let mut spec = json!({
        "cluster": { "name": node.cluster.name, "apiServerEndpoint": node.cluster.endpoint, "cidr": node.service_cidr },
        "kubelet": { "config": config, "flags": [flags::node_labels(node)] },
    });
    if let Some(authority) = &node.cluster.certificate_authority {
        spec["cluster"]["certificateAuthority"] = json!(authority);
    }
    if node.uses_raid0() {
        spec["instance"] = json!({ "localStorage": { "strategy": "RAID0" } });
    }
    format!("{}\n", json!({ "apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec }))
}
