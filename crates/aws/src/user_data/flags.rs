//! The kubelet's settings as command line flags.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::Node;

pub fn node_labels(node: &Node) -> String {
    format!("--node-labels=\"{}\"", node.labels.iter().map(|(key, value)| format!("{key}={value}")).join(","))
}

pub fn all(node: &Node) -> String {
    let kubelet = &node.kubelet;
    let number = |flag: &str, value: Option<i32>| value.map(|value| format!("--{flag}={value}"));
    let map = |flag: &str, entries: &BTreeMap<String, String>, relation: char| {
        let pairs = entries.iter().map(|(key, value)| format!("{key}{relation}{value}")).join(",");
        (!entries.is_empty()).then(|| format!("--{flag}=\"{pairs}\""))
    };
    let flags = [
        Some(node_labels(node)),
        Some(format!("--register-with-taints=\"{}\"", node.taints.iter().join(","))),
        number("max-pods", kubelet.most_pods()),
        number("pods-per-core", kubelet.pods_per_core),
        map("system-reserved", &kubelet.system_reserved, '='),
        map("kube-reserved", &kubelet.kube_reserved, '='),
        map("eviction-hard", &kubelet.eviction_hard, '<'),
        map("eviction-soft", &kubelet.eviction_soft, '<'),
        map("eviction-soft-grace-period", &kubelet.eviction_soft_grace_period, '='),
        number("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period),
        number("image-gc-high-threshold", kubelet.image_gc_high_threshold_percent),
        number("image-gc-low-threshold", kubelet.image_gc_low_threshold_percent),
        kubelet.cpu_cfs_quota.map(|enforced| format!("--cpu-cfs-quota={enforced}")),
    ];
    flags.into_iter().flatten().join(" ")
}
