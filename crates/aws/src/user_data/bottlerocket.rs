//! Bottlerocket: the user's TOML settings, with the cluster's and the class's written over them.

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_api::EC2NodeClass;
use toml::{Table, Value};

use super::{Node, UserDataError};

/// The keys of `[settings.kubernetes]` that reach the node, by TOML type. Bottlerocket refuses to boot on a key that
/// it does not know, and Karpenter drops all others, so classes in use may hold such keys.
const KNOWN_KEYS: [(&str, &str); 5] = [
    (
        "string",
        "api-server cloud-provider cluster-certificate cluster-domain cluster-name container-log-max-size \
         container-log-monitor-interval cpu-manager-policy cpu-manager-reconcile-period hostname-override-source \
         memory-manager-policy shutdown-grace-period shutdown-grace-period-for-critical-pods topology-manager-policy \
         topology-manager-scope cluster-dns-ip image-gc-high-threshold-percent image-gc-low-threshold-percent",
    ),
    (
        "integer",
        "container-log-max-files container-log-max-workers event-burst event-qps eviction-max-pod-grace-period \
         ids-per-pod kube-api-burst kube-api-qps log-level max-pods pod-pids-limit registry-burst registry-qps \
         image-gc-high-threshold-percent image-gc-low-threshold-percent",
    ),
    (
        "boolean",
        "cpu-cfs-quota-enforced device-ownership-from-security-context seccomp-default server-tls-bootstrap \
         single-process-oom-kill",
    ),
    ("array", "allowed-unsafe-sysctls cluster-dns-ip cpu-manager-policy-options topology-manager-policy-options"),
    (
        "table",
        "credential-providers eviction-hard eviction-soft eviction-soft-grace-period kube-reserved node-labels \
         node-taints static-pods system-reserved topology-manager-policy-options",
    ),
];

/// From this release on, `apiclient` knows which directories belong on instance storage.
const BINDS_BY_DEFAULT: [u32; 3] = [1, 46, 0];

pub fn render(node: &Node) -> Result<String, UserDataError> {
    merge(node).map_err(|cause| UserDataError::Unparsable { format: "Bottlerocket TOML", cause })
}

fn merge(node: &Node) -> Result<String, String> {
    let text = node.own_text();
    let mut document: Table = text.parse().map_err(|error| locate(&error, text))?;
    document.retain(|key, _| key == "settings");
    let settings = table(&mut document, "settings")?;
    let kubernetes = table(settings, "kubernetes")?;
    keep_known(kubernetes)?;
    kubernetes.extend(generated(node));
    let labels = node.labels.iter().map(|(key, value)| (key.to_string(), Value::from(value.as_str())));
    table(kubernetes, "node-labels")?.extend(labels);
    if node.uses_raid0() {
        table(settings, "bootstrap-commands")?.insert("000-mount-instance-storage".into(), mount_storage(node.class));
    }
    toml::to_string(&document).map_err(|error| error.to_string())
}

/// Names the line but does not quote it, because it could hold a secret.
fn locate(error: &toml::de::Error, text: &str) -> String {
    let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
    format!("line {}: {}", before.matches('\n').count() + 1, error.message())
}

fn table<'a>(parent: &'a mut Table, key: &str) -> Result<&'a mut Table, String> {
    parent.entry(key).or_insert_with(|| Table::new().into()).as_table_mut().ok_or(format!("{key} must be a table"))
}

fn keep_known(kubernetes: &mut Table) -> Result<(), String> {
    for (key, value) in std::mem::take(kubernetes) {
        let known = KNOWN_KEYS.iter().filter(|(_, keys)| keys.split_whitespace().contains(&key.as_str()));
        let types = known.map(|&(name, _)| name).collect_vec();
        if types.is_empty() {
            tracing::warn!(?key, "Dropped an unknown key from Bottlerocket's settings.kubernetes");
        } else if types.contains(&value.type_str()) {
            kubernetes.insert(key, value);
        } else {
            return Err(format!("settings.kubernetes.{key} must be of type {}", types.join(" or ")));
        }
    }
    Ok(())
}

fn generated(node: &Node) -> Table {
    let kubelet = &node.kubelet;
    let map = |entries: &BTreeMap<String, String>| (!entries.is_empty()).then(|| Value::from(entries.clone()));
    let percent = |value: Option<i32>| value.map(|value| Value::from(value.to_string()));
    let taints = node.taints.iter().map(|it| (it.key.to_string(), format!("{}:{:?}", it.value, it.effect)));
    let settings = [
        ("cluster-name", Some(Value::from(node.cluster.name.as_str()))),
        ("api-server", Some(node.cluster.endpoint.as_str().into())),
        ("cluster-certificate", node.cluster.certificate_authority.as_deref().map(Value::from)),
        ("cluster-dns-ip", node.dns().map(Value::from)),
        ("max-pods", kubelet.most_pods().map(Value::from)),
        ("system-reserved", map(&kubelet.system_reserved)),
        ("kube-reserved", map(&kubelet.kube_reserved)),
        ("eviction-hard", map(&kubelet.eviction_hard)),
        ("eviction-soft", map(&kubelet.eviction_soft)),
        ("eviction-soft-grace-period", map(&kubelet.eviction_soft_grace_period)),
        ("eviction-max-pod-grace-period", kubelet.eviction_max_pod_grace_period.map(Value::from)),
        ("image-gc-high-threshold-percent", percent(kubelet.image_gc_high_threshold_percent)),
        ("image-gc-low-threshold-percent", percent(kubelet.image_gc_low_threshold_percent)),
        ("cpu-cfs-quota-enforced", kubelet.cpu_cfs_quota.map(Value::from)),
        ("node-taints", Some(BTreeMap::from_iter(taints.into_group_map()).into())),
    ];
    settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

fn mount_storage(class: &EC2NodeClass) -> Value {
    let mut bind = vec!["apiclient", "ephemeral-storage", "bind"];
    if !binds_by_default(class) {
        bind.extend(["--dirs", "/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]);
    }
    let commands = vec![vec!["apiclient", "ephemeral-storage", "init"], bind];
    let entries = [("commands", Value::from(commands)), ("mode", "always".into()), ("essential", true.into())];
    BTreeMap::from(entries).into()
}

/// A release that cannot be told counts as old.
fn binds_by_default(class: &EC2NodeClass) -> bool {
    let selected = class.spec.ami_selector_terms.iter().filter_map(|term| term.name.as_deref());
    let resolved = class.status.iter().flat_map(|status| &status.amis).map(|ami| ami.name.as_str());
    let names = selected.chain(resolved.filter(|name| name.contains("bottlerocket")));
    let found = match class.spec.alias() {
        Some((_, "latest")) => return true,
        Some((_, version)) => release(version.trim_start_matches('v')),
        None => names.flat_map(|name| name.split('-')).find_map(|word| release(word.strip_prefix('v')?)),
    };
    found.is_some_and(|release| release >= BINDS_BY_DEFAULT)
}

fn release(version: &str) -> Option<[u32; 3]> {
    version.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}
