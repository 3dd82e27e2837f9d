//! The kubelet settings of a node class. They serialize under the kubelet's own key names.
//!
//! The CRD takes anything here, so reading never fails. [`Kubelet::validate`] says what is wrong.

mod fields;
mod formula;
mod formulas;
mod validation;

use std::borrow::Cow;
use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::formula::Variables;
pub use self::formulas::{Computed, Formulas};

/// A kubelet does not start with one of these beside `reservedSystemCPUs`.
pub const RESERVED_CGROUPS: [&str; 2] = ["kubeReservedCgroup", "systemReservedCgroup"];

/// The named fields are those that every image family takes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", from = "Map<String, Value>")]
pub struct Kubelet {
    #[serde(rename = "clusterDNS", skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// A number, or a formula.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pods: Option<IntOrString>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods_per_core: Option<i32>,
    /// Quantities, or formulas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub system_reserved: BTreeMap<String, String>,
    /// Quantities, or formulas.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kube_reserved: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_hard: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_soft: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_soft_grace_period: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    pub image_gc_high_threshold_percent: Option<i32>,
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    pub image_gc_low_threshold_percent: Option<i32>,
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    /// Every other field, and any of the above that has the wrong type.
    #[serde(flatten)]
    pub others: Map<String, Value>,
}

/// Why no node can be launched with a class's kubelet settings.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", .faults.join("; "))]
pub struct KubeletFault {
    /// For the class's `ValidationSucceeded` condition.
    pub reason: &'static str,
    /// Each is led by its field.
    pub faults: Vec<String>,
}

impl KubeletFault {
    pub(crate) const UNSUPPORTED: &str = "UnsupportedKubeletConfiguration";

    /// Whether a condition with this reason comes of such a fault.
    pub fn gives(reason: &str) -> bool {
        reason.contains("Kubelet")
    }

    /// `field` is within `spec.kubelet`.
    fn new(reason: &'static str, field: &str, why: &str) -> Self {
        Self { reason, faults: vec![fault(field, why)] }
    }
}

fn fault(field: &str, why: &str) -> String {
    format!("spec.kubelet.{}: {why}", field.escape_debug())
}

impl From<Map<String, Value>> for Kubelet {
    fn from(mut all: Map<String, Value>) -> Self {
        fn take<T: DeserializeOwned + Default>(all: &mut Map<String, Value>, name: &str) -> T {
            let value = all.get(name).and_then(|value| T::deserialize(value).ok());
            value.inspect(|_| drop(all.remove(name))).unwrap_or_default()
        }
        all.retain(|_, value| !value.is_null());
        Self {
            cluster_dns: take(&mut all, "clusterDNS"),
            max_pods: take(&mut all, "maxPods"),
            pods_per_core: take(&mut all, "podsPerCore"),
            system_reserved: take(&mut all, "systemReserved"),
            kube_reserved: take(&mut all, "kubeReserved"),
            eviction_hard: take(&mut all, "evictionHard"),
            eviction_soft: take(&mut all, "evictionSoft"),
            eviction_soft_grace_period: take(&mut all, "evictionSoftGracePeriod"),
            eviction_max_pod_grace_period: take(&mut all, "evictionMaxPodGracePeriod"),
            image_gc_high_threshold_percent: take(&mut all, "imageGCHighThresholdPercent"),
            image_gc_low_threshold_percent: take(&mut all, "imageGCLowThresholdPercent"),
            cpu_cfs_quota: take(&mut all, "cpuCFSQuota"),
            others: all,
        }
    }
}

impl JsonSchema for Kubelet {
    fn schema_name() -> Cow<'static, str> {
        "Kubelet".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Fields of the kubelet's configuration. They go into the user data, and into the estimate \
                of what a node can hold. With the gate NodeClassCEL, maxPods and the values of kubeReserved and \
                systemReserved may be formulas. Mistakes show in the condition ValidationSucceeded.",
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
        })
    }
}

impl Kubelet {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Unless it is a formula.
    pub fn most_pods(&self) -> Option<i32> {
        if let Some(IntOrString::Int(pods)) = self.max_pods { Some(pods) } else { None }
    }

    /// Sets `maxPods`, unless it is set.
    pub fn limit_pods(&mut self, most: Option<i32>) {
        self.max_pods = self.max_pods.take().or(most.map(IntOrString::Int));
    }

    /// Without that, the Node has no `ephemeral-storage` to offer.
    pub fn isolates_storage(&self) -> bool {
        self.others.get("localStorageCapacityIsolation") != Some(&Value::Bool(false))
    }

    /// The CPUs of `reservedSystemCPUs`, by number. The kubelet keeps these in place of any other reservation of CPU.
    pub fn reserved_cpus(&self) -> Option<Vec<u16>> {
        cpu_list(self.others.get("reservedSystemCPUs")?.as_str()?).filter(|cpus| !cpus.is_empty())
    }
}

/// Reads a list such as `0-1,4`, and sorts it.
fn cpu_list(text: &str) -> Option<Vec<u16>> {
    /// The most that Linux supports.
    const MOST_CPUS: usize = 8192;
    // It is read for each instance type.
    (text.len() <= 1024).then_some(())?;
    let mut listed = vec![false; MOST_CPUS];
    for range in text.split(',').filter(|_| !text.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = first.parse().ok()?..=last.parse().ok()?;
        listed.get_mut(range).filter(|cpus| !cpus.is_empty())?.fill(true);
    }
    Some((0..).zip(listed).filter_map(|(cpu, is_listed)| is_listed.then_some(cpu)).collect())
}
