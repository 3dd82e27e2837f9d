//! What a kubelet, or the image that starts it, would refuse or pass over in silence.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Kubelet, KubeletFault, RESERVED_CGROUPS, cpu_list, fault, fields};
use crate::duration::parse_go;
use crate::ec2_node_class::AmiFamily;
use crate::{quantity, resources};

const SIGNALS: [&str; 6] = [
    "memory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "pid.available",
];
const RESERVABLE: [&str; 4] = [resources::CPU, resources::MEMORY, resources::EPHEMERAL_STORAGE, "pid"];

const INVALID: &str = "InvalidKubeletConfiguration";
/// Twice what user data holds, which leaves room for formulas. The settings are copied for each instance type.
const MOST_BYTES: usize = 32 << 10;

impl Kubelet {
    pub fn check_size(&self) -> Result<(), KubeletFault> {
        let faults = vec![format!("spec.kubelet: must not be over {MOST_BYTES} bytes")];
        if json!(self).to_string().len() > MOST_BYTES { Err(KubeletFault { reason: INVALID, faults }) } else { Ok(()) }
    }

    /// Judges all but the formulas.
    pub fn validate(&self, family: AmiFamily) -> Result<(), KubeletFault> {
        self.check_size()?;
        let verdict = |reason, faults: Vec<String>| {
            if faults.is_empty() { Ok(()) } else { Err(KubeletFault { reason, faults }) }
        };
        verdict(INVALID, self.mistakes())?;
        verdict(KubeletFault::UNSUPPORTED, self.unsupported(family))
    }

    fn mistakes(&self) -> Vec<String> {
        let mut faults = Vec::new();
        fields::check(&self.others, &mut faults);
        self.check_maps(&mut faults);
        let is_negative = |count: Option<i32>| count.is_some_and(i32::is_negative);
        let (high, low) = (self.image_gc_high_threshold_percent, self.image_gc_low_threshold_percent);
        let is_no_percentage = |number: Option<i32>| number.is_some_and(|number| !(0..=100).contains(&number));
        let cpus = self.others.get("reservedSystemCPUs").and_then(|list| list.as_str());
        let differs = |field: &str, from: Value| self.others.get(field).is_some_and(|value| *value != from);
        let has_cgroup = RESERVED_CGROUPS.iter().any(|field| differs(field, json!("")));
        let rules = [
            (is_negative(self.most_pods()), "maxPods", "must not be negative"),
            (is_negative(self.pods_per_core), "podsPerCore", "must not be negative"),
            (is_no_percentage(high), "imageGCHighThresholdPercent", "must be from 0 to 100"),
            (is_no_percentage(low), "imageGCLowThresholdPercent", "must be from 0 to 100"),
            (
                high.zip(low).is_some_and(|(high, low)| high <= low),
                "imageGCHighThresholdPercent",
                "must be greater than imageGCLowThresholdPercent",
            ),
            (cpus.is_some_and(|list| cpu_list(list).is_none()), "reservedSystemCPUs", "must be a list such as 0-1,4"),
            (self.others.contains_key("registerWithTaints"), "registerWithTaints", "set the taints in the NodePool"),
            (has_cgroup && self.reserved_cpus().is_some(), "reservedSystemCPUs", "rules out a reserved cgroup"),
            (differs("registerNode", json!(true)), "registerNode", "must be true, or no node joins"),
            (differs("providerID", json!("")), "providerID", "cannot be the same for all nodes"),
            (differs("kind", json!("KubeletConfiguration")), "kind", "must be KubeletConfiguration"),
            (
                differs("apiVersion", json!("kubelet.config.k8s.io/v1beta1")),
                "apiVersion",
                "must be kubelet.config.k8s.io/v1beta1",
            ),
        ];
        faults.extend(rules.into_iter().filter(|rule| rule.0).map(|(_, field, why)| fault(field, why)));
        faults
    }

    fn check_maps(&self, faults: &mut Vec<String>) {
        let reclaim = self.others.get("evictionMinimumReclaim").and_then(|map| BTreeMap::deserialize(map).ok());
        let mut each = |name, map: &BTreeMap<String, String>, keys: &[&str], is_valid: fn(&str) -> bool, what| {
            for (key, value) in map {
                let why = match keys.contains(&key.as_str()) {
                    true if is_valid(value) => continue,
                    true => format!("{value:?} is not {what}"),
                    false => format!("the valid keys are {}", keys.join(", ")),
                };
                faults.push(fault(&format!("{name}.{key}"), &why));
            }
        };
        // What is no quantity is a formula.
        let is_reservation = |text: &str| !quantity::parse_milli(text).is_ok_and(i64::is_negative);
        for (name, map) in [("kubeReserved", &self.kube_reserved), ("systemReserved", &self.system_reserved)] {
            each(name, map, &RESERVABLE, is_reservation, "0 or more");
        }
        let (soft, grace) = (&self.eviction_soft, &self.eviction_soft_grace_period);
        let reclaim = reclaim.unwrap_or_default();
        for (name, map) in
            [("evictionHard", &self.eviction_hard), ("evictionSoft", soft), ("evictionMinimumReclaim", &reclaim)]
        {
            each(name, map, &SIGNALS, is_threshold, "a quantity, or a percentage up to 100%");
        }
        let is_period = |text: &str| parse_go(text).is_ok_and(|period| !period.is_negative());
        each("evictionSoftGracePeriod", grace, &SIGNALS, is_period, "a duration such as 1m30s");
        let (soft, grace) = (("evictionSoft", soft), ("evictionSoftGracePeriod", grace));
        for ((name, one), (other_name, other)) in [(soft, grace), (grace, soft)] {
            let lone = one.keys().filter(|signal| !other.contains_key(*signal));
            faults.extend(lone.map(|key| fault(&format!("{name}.{key}"), &format!("must also be in {other_name}"))));
        }
    }

    /// Only AL2023 takes a whole configuration. What a custom image takes is not known.
    fn unsupported(&self, family: AmiFamily) -> Vec<String> {
        if matches!(family, AmiFamily::AL2023 | AmiFamily::Custom) {
            return Vec::new();
        }
        let per_core = self.pods_per_core.filter(|_| family == AmiFamily::Bottlerocket).map(|_| "podsPerCore");
        let dropped = self.others.keys().map(String::as_str).chain(per_core);
        let addresses =
            (self.cluster_dns.len() > 1).then(|| fault("clusterDNS", &format!("{family} takes one address")));
        dropped.map(|field| fault(field, &format!("{family} cannot apply it"))).chain(addresses).collect()
    }
}

fn is_threshold(text: &str) -> bool {
    match text.strip_suffix('%') {
        Some(percent) => percent.parse::<f64>().is_ok_and(|percent| (0.0..=100.0).contains(&percent)),
        None => quantity::parse_milli(text).is_ok_and(|amount| amount >= 0),
    }
}
