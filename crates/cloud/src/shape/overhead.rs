//! Predicts what the kubelet holds back from pods: its reservations and its eviction thresholds.

use joiner_api::ec2_node_class::{AmiFamily, Kubelet};
use joiner_api::quantity;
use joiner_api::resources::{self, Resources};

use super::capacity::{GIB, MIB, addressable_pods};
use crate::facts::TypeFacts;

/// For each band of millicores: where it starts and ends, and how many in 10,000 the images reserve.
const CPU_BANDS: [(i64, i64, i64); 4] = [(0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, i64::MAX, 25)];

/// A value that does not parse makes the class unready. Meanwhile the default stands.
pub fn allocatable(facts: &TypeFacts, family: AmiFamily, kubelet: &Kubelet, capacity: &Resources) -> Resources {
    // The Amazon Linux images size the reservation by the interfaces, whatever the kubelet's limit on pods.
    let pods = match family == AmiFamily::Bottlerocket || family.is_windows() {
        true => capacity.get(resources::PODS),
        false => addressable_pods(facts, 0),
    };
    let defaults = [
        (resources::CPU, reserved_cpu(capacity.get(resources::CPU)), None),
        (resources::MEMORY, (11 * pods + 255) * MIB, Some(("memory.available", "100Mi"))),
        (resources::EPHEMERAL_STORAGE, GIB, Some(("nodefs.available", "10%"))),
    ];
    let mut allocatable = capacity.clone();
    for (name, default_reserved, eviction) in defaults {
        let total = capacity.get(name);
        let amount = |text: Option<&String>| resources::parse_amount(name, text?).ok();
        let kube = amount(kubelet.kube_reserved.get(name)).unwrap_or(default_reserved);
        let system = amount(kubelet.system_reserved.get(name)).unwrap_or(0);
        let evicted = eviction.and_then(|(signal, default)| {
            let stated = kubelet.eviction_hard.get(signal);
            stated.and_then(|text| threshold(text, total)).or_else(|| threshold(default, total))
        });
        let held = kube.saturating_add(system).saturating_add(evicted.unwrap_or(0));
        allocatable.set(name, total.saturating_sub(held).clamp(0, total.max(0)));
    }
    if let Some(cpus) = kubelet.reserved_cpus() {
        allocatable.set(resources::CPU, (capacity.get(resources::CPU) - 1000 * cpus.len() as i64).max(0));
    }
    allocatable
}

fn reserved_cpu(millicores: i64) -> i64 {
    CPU_BANDS.iter().map(|&(start, end, share)| (millicores.clamp(start, end) - start) * share / 10_000).sum()
}

fn threshold(text: &str, total: i64) -> Option<i64> {
    let Some(percent) = text.strip_suffix('%') else { return quantity::parse_whole(text).ok() };
    match u128::try_from(quantity::parse_milli(percent).ok()?).ok()? {
        // The kubelet reads 100% as "no threshold".
        100_000 => Some(0),
        milli_percent => i64::try_from((u128::try_from(total).ok()? * milli_percent).div_ceil(100_000)).ok(),
    }
}
