//! The hashes that show whether a claim was made from the pool's and the class's present settings.
//!
//! A change to what these functions return drifts every node in every cluster, unless [`VERSION`] changes with it.
//! Order never counts, and an empty value equals an absent one, so a new optional field changes no hash.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Taint;
use crate::duration::Span;
use crate::ec2_node_class::EC2NodeClassSpec;
use crate::node_pool::NodePoolSpec;

/// Never one of Karpenter's versions: each controller restamps, rather than replaces, the claims of another version.
pub const VERSION: &str = "joiner-1";

/// Covers the template, but for its requirements.
pub fn pool_hash(pool: &NodePoolSpec) -> String {
    let (metadata, spec) = (&pool.template.metadata, &pool.template.spec);
    let seconds = |span: &Span| span.duration().map(|length| length.as_secs());
    let taints = |taints: &[Taint]| taints.iter().map(Taint::to_string).collect::<Vec<_>>();
    digest(&json!({
        "labels": metadata.labels,
        "annotations": metadata.annotations,
        "taints": taints(&spec.taints),
        "startupTaints": taints(&spec.startup_taints),
        "nodeClassRef": spec.node_class_ref,
        "expireAfter": seconds(&spec.expire_after),
        "terminationGracePeriod": spec.termination_grace_period.as_ref().and_then(seconds),
    }))
}

/// Covers what is fixed at launch. Subnets, groups, images and reservations drift by what they resolve to instead.
pub fn class_hash(class: &EC2NodeClassSpec) -> String {
    digest(&json!({
        "amiFamily": class.effective_family(),
        "placementGroupSelector": class.placement_group_selector,
        "role": class.role,
        "instanceProfile": class.instance_profile,
        "tags": class.tags,
        "userData": class.user_data.as_ref().filter(|text| !text.is_empty()),
        "kubelet": class.kubelet,
        "blockDeviceMappings": class.block_device_mappings,
        "instanceStorePolicy": class.instance_store_policy,
        "metadataOptions": class.metadata_options,
        "detailedMonitoring": class.detailed_monitoring.filter(|&on| on),
        "associatePublicIPAddress": class.associate_public_ip_address,
        "networkInterfaces": class.network_interfaces,
        "connectionTracking": class.connection_tracking,
        "cpuOptions": class.cpu_options,
        "context": class.context.as_ref().filter(|text| !text.is_empty()),
    }))
}

fn digest(value: &Value) -> String {
    let sum = Sha256::digest(canonical(value).unwrap_or_default());
    sum.iter().take(8).fold(0u64, |number, &byte| number << 8 | u64::from(byte)).to_string()
}

/// Sorted JSON without nulls, empty lists or empty maps.
fn canonical(value: &Value) -> Option<String> {
    let entry = |(key, value): (&String, &Value)| Some(format!("{}:{}", json!(key), canonical(value)?));
    let (open, mut parts, close): (_, Vec<_>, _) = match value {
        Value::Null => return None,
        Value::Array(items) => ('[', items.iter().filter_map(canonical).collect(), ']'),
        Value::Object(entries) => ('{', entries.iter().filter_map(entry).collect(), '}'),
        scalar => return Some(scalar.to_string()),
    };
    parts.sort();
    (!parts.is_empty()).then(|| format!("{open}{}{close}", parts.join(",")))
}
