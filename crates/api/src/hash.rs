//! The hashes that show whether a claim was made from the pool's and the class's present settings.
//!
//! A change to what these functions return drifts every node in every cluster, unless [`VERSION`] changes with it.
//! Order never counts, and an empty value equals an absent one, so a new optional field changes no hash.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::duration::Span;
use crate::ec2_node_class::{EC2NodeClassSpec, Kubelet};
use crate::labels::annotations;
use crate::node_pool::NodePoolSpec;
use crate::{EC2NodeClass, Taint};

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
    hash_from(class, "")
}

/// The hash for a class and for the claims that are launched from it.
pub fn class_stamp(class: &EC2NodeClass) -> String {
    hash_from(&class.spec, &baseline(class))
}

/// What the later fields held when this class was first hashed with them. A release that knew none of them may have
/// stamped a class that had some, and only an edit may change that stamp.
pub fn baseline(class: &EC2NodeClass) -> String {
    match annotation(class, annotations::HASH_BASELINE) {
        Some(recorded) => recorded.into(),
        None if annotation(class, annotations::CLASS_HASH_VERSION) == Some(VERSION) => later_fields(&class.spec),
        None => String::new(),
    }
}

/// Whether a controller has accepted the class as it is now. Another controller's hash is taken on trust.
pub fn is_stamped(class: &EC2NodeClass) -> bool {
    let is_current = || annotation(class, annotations::CLASS_HASH) == Some(&class_stamp(class));
    annotation(class, annotations::CLASS_HASH_VERSION).is_some_and(|version| version != VERSION || is_current())
}

fn annotation<'a>(class: &'a EC2NodeClass, key: &str) -> Option<&'a str> {
    class.metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

/// The fields that Karpenter v1.15 added. Empty if the class has none.
fn later_fields(class: &EC2NodeClassSpec) -> String {
    if class.kubelet.others.is_empty() && class.enclave_options.is_none() {
        return String::new();
    }
    // Nothing is known of what the kubelet makes of these, so their order and their empty values count.
    let mut fields = json!([class.kubelet.others, class.enclave_options]);
    fields.sort_all_objects();
    digest(&fields.to_string().into())
}

fn hash_from(class: &EC2NodeClassSpec, baseline: &str) -> String {
    digest(&json!({
        "amiFamily": class.effective_family(),
        "placementGroupSelector": class.placement_group_selector,
        "role": class.role,
        "instanceProfile": class.instance_profile,
        "tags": class.tags,
        "userData": class.user_data.as_ref().filter(|text| !text.is_empty()),
        "kubelet": Kubelet { others: Default::default(), ..class.kubelet.clone() },
        "blockDeviceMappings": class.block_device_mappings,
        "instanceStorePolicy": class.instance_store_policy,
        "metadataOptions": class.metadata_options,
        "detailedMonitoring": class.detailed_monitoring.filter(|&on| on),
        "associatePublicIPAddress": class.associate_public_ip_address,
        "networkInterfaces": class.network_interfaces,
        "connectionTracking": class.connection_tracking,
        "cpuOptions": class.cpu_options,
        "laterFields": Some(later_fields(class)).filter(|fields| fields != baseline),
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
