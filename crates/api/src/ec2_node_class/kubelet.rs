//! The kubelet settings of a node class. They serialize under the kubelet's own key names.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

/// Kubelet settings. They go into the user data, and into the estimate of what a node can hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = rules::kubelet)]
pub struct Kubelet {
    /// The addresses of the cluster's DNS service.
    #[serde(rename = "clusterDNS", default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// The most pods on a node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub max_pods: Option<i32>,
    /// The most pods for each CPU. It cannot raise maxPods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    /// Resources kept for the operating system.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::reserved")]
    pub system_reserved: BTreeMap<String, String>,
    /// Resources kept for the kubelet and the container runtime.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::reserved")]
    pub kube_reserved: BTreeMap<String, String>,
    /// For each signal, the quantity or percentage below which pods are evicted at once.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::thresholds")]
    pub eviction_hard: BTreeMap<String, String>,
    /// For each signal, the quantity or percentage below which pods are evicted after a grace period.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(schema_with = "rules::thresholds")]
    pub eviction_soft: BTreeMap<String, String>,
    /// For each signal of evictionSoft, its grace period.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::keyed_by_signal)]
    pub eviction_soft_grace_period: BTreeMap<String, String>,
    /// The most seconds that a pod gets to stop in a soft eviction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    /// The disk usage above which unused images are always removed.
    #[serde(rename = "imageGCHighThresholdPercent", default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// The disk usage below which unused images are never removed.
    #[serde(rename = "imageGCLowThresholdPercent", default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota", default, skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
}

impl Kubelet {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
