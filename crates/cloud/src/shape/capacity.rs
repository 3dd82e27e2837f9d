//! Predicts the capacity that a type's kubelet and device plugins will report.

use joiner_api::ec2_node_class::{AmiFamily, BlockDeviceMapping, EC2NodeClassSpec, InstanceStorePolicy};
use joiner_api::quantity;
use joiner_api::resources::{self, Resources};

use super::{TypeSettings, is_efa_only};
use crate::facts::{Architecture, TypeFacts};

pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

const WINDOWS_ADDRESSES: &str = "vpc.amazonaws.com/PrivateIPv4Address";
const WINDOWS_PODS: i64 = 110;
/// Graviton's kernel sets this much aside for contiguous allocations.
const ARM_RESERVED_MIB: i64 = 64;

/// `max_pods` is the class's, once any formula has been computed.
pub fn of(facts: &TypeFacts, spec: &EC2NodeClassSpec, max_pods: Option<i32>, settings: &TypeSettings) -> Resources {
    let mut capacity = extended(facts, spec).without_zeros();
    capacity.set(resources::CPU, i64::from(facts.vcpus) * 1000);
    capacity.set(resources::MEMORY, memory(facts, settings.vm_memory_overhead));
    capacity.set(resources::PODS, pods(facts, spec, max_pods, settings.reserved_enis));
    capacity.set(resources::EPHEMERAL_STORAGE, if spec.kubelet.isolates_storage() { storage(facts, spec) } else { 0 });
    capacity
}

fn memory(facts: &TypeFacts, overhead: f64) -> i64 {
    let reserved = if facts.architecture == Architecture::Arm64 { ARM_RESERVED_MIB } else { 0 };
    let mib = (i64::from(facts.memory_mib) - reserved).max(0);
    (mib - (mib as f64 * overhead).ceil() as i64).max(0) * MIB
}

pub fn pods(facts: &TypeFacts, spec: &EC2NodeClassSpec, max_pods: Option<i32>, reserved_enis: u32) -> i64 {
    let (family, kubelet) = (spec.effective_family(), &spec.kubelet);
    let efa_only =
        spec.network_interfaces.iter().filter(|interface| interface.network_card_index == 0 && is_efa_only(interface));
    let pods = match max_pods {
        Some(max) => i64::from(max),
        None if family.is_windows() => WINDOWS_PODS,
        None => addressable_pods(facts, i64::from(reserved_enis) + efa_only.count() as i64),
    };
    match kubelet.pods_per_core {
        Some(per_core) if per_core > 0 && family != AmiFamily::Bottlerocket => {
            pods.min(i64::from(per_core) * i64::from(facts.vcpus))
        }
        _ => pods,
    }
}

/// Each interface keeps one address for itself. The CNI and kube-proxy use the host's network, hence two more.
pub fn addressable_pods(facts: &TypeFacts, unusable_interfaces: i64) -> i64 {
    match i64::from(facts.interfaces) - unusable_interfaces {
        ..=0 => 0,
        interfaces => interfaces * (i64::from(facts.ipv4_per_interface) - 1).max(0) + 2,
    }
}

fn storage(facts: &TypeFacts, spec: &EC2NodeClassSpec) -> i64 {
    if let (Some(InstanceStorePolicy::Raid0), Some(gb)) = (spec.instance_store_policy, facts.local_storage_gb) {
        return i64::from(gb) * 1_000_000_000;
    }
    let mappings = &spec.block_device_mappings;
    let size = |mapping: &BlockDeviceMapping| quantity::parse_whole(mapping.ebs.as_ref()?.volume_size.as_ref()?).ok();
    let named = |device| mappings.iter().find(|mapping| mapping.device_name.as_deref() == Some(device));
    let (pod_device, default_gib) = match spec.effective_family() {
        AmiFamily::AL2 | AmiFamily::AL2023 => (named("/dev/xvda"), 20),
        AmiFamily::Bottlerocket => (named("/dev/xvdb"), 20),
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => (named("/dev/sda1"), 50),
        AmiFamily::Custom => (mappings.last(), 20),
    };
    let root = mappings.iter().find(|mapping| mapping.root_volume);
    root.and_then(size).or_else(|| pod_device.and_then(size)).unwrap_or(default_gib * GIB)
}

fn extended(facts: &TypeFacts, spec: &EC2NodeClassSpec) -> Resources {
    let gpus = |maker| if facts.gpu_manufacturer.as_deref() == Some(maker) { facts.gpu_count } else { 0 };
    let neurons = if facts.neuron_cores > 0 { facts.accelerator_count } else { 0 };
    let efa = match spec.network_interfaces.as_slice() {
        [] => facts.efa_interfaces,
        listed => listed.iter().filter(|interface| is_efa_only(interface)).count() as u32,
    };
    let windows_addresses =
        if spec.effective_family().is_windows() { facts.ipv4_per_interface.saturating_sub(1) } else { 0 };
    [
        (resources::NVIDIA_GPU, gpus("NVIDIA")),
        (resources::AMD_GPU, gpus("AMD")),
        (resources::HABANA_GAUDI, gpus("Habana")),
        (resources::NEURON, neurons),
        (resources::NEURON_CORE, neurons.saturating_mul(facts.neuron_cores)),
        (resources::EFA, efa),
        (resources::POD_ENI, pod_enis(facts)),
        (WINDOWS_ADDRESSES, windows_addresses),
    ]
    .into_iter()
    .map(|(name, amount)| (name, i64::from(amount)))
    .collect()
}

/// No API gives the number of branch interfaces. Too high a guess buys nodes that cannot hold their pods, so this
/// takes the least that types of each size are known to have, and none where trunking is in doubt.
fn pod_enis(facts: &TypeFacts) -> u32 {
    let Some(lineage) = facts.lineage() else { return 0 };
    let mainstream = matches!(lineage.category, "c" | "m" | "r");
    let in_doubt = facts.hypervisor.as_deref() == Some("xen")
        || matches!(lineage.category, "t" | "hpc" | "u" | "trn")
        || (mainstream && facts.network_cards > 1)
        || (facts.hypervisor.is_none() && (lineage.generation < 4 || lineage.options.contains(['n', 'b'])));
    let (mainstream_least, least) = match facts.vcpus {
        _ if in_doubt => (0, 0),
        0..=1 => (3, 3),
        2..=3 => (8, if mainstream { 3 } else { 0 }),
        4..=7 => (18, 4),
        8..=11 => (38, 17),
        12..=15 => (34, 25),
        16..=63 => (50, 34),
        _ => (98, 62),
    };
    if mainstream && !facts.is_flex() { mainstream_least } else { least }
}
