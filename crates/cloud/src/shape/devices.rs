//! Predicts the ResourceSlices that the NVIDIA and EFA drivers publish on a type.
//!
//! EC2 tells how many devices there are. What the drivers call them, and how they are wired, is known only by family.
//! An attribute that is in doubt is left out, so that no node is bought for a claim that selects by it.

use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::GpuSharing;
use joiner_api::instance_type::{EFA_DRIVER, UNKNOWN_VALUE};
use k8s_openapi::api::resource::v1::ResourceSliceSpec;
use serde_json::{Value, json};

use super::TypeSettings;
use crate::facts::TypeFacts;

const GPU_DRIVER: &str = "gpu.nvidia.com";
const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

/// `efas` is how many adapters a launch of this class can attach.
pub fn of(facts: &TypeFacts, class: &EC2NodeClass, efas: u32, settings: &TypeSettings) -> Vec<ResourceSliceSpec> {
    let has_drivers = !class.ami_family().is_windows();
    let gpus = (has_drivers && settings.nvidia_devices).then(|| gpus(facts, class.gpu_sharing().unwrap_or_default()));
    // A class's own interfaces may be on any of the cards.
    let is_wired = class.spec.network_interfaces.is_empty();
    let efas = (has_drivers && settings.efa_devices).then(|| (0..efas).map(|at| efa(facts, at, is_wired)).collect());
    let slice = |(driver, devices): (&str, Option<Vec<Value>>)| {
        let pool = json!({"name": "foreseen", "generation": 0, "resourceSliceCount": 1});
        let slice = json!({"driver": driver, "pool": pool, "devices": devices.filter(|all| !all.is_empty())?});
        Some(serde_json::from_value(slice).expect("it has the fields of a slice"))
    };
    [(GPU_DRIVER, gpus.flatten()), (EFA_DRIVER, efas)].into_iter().filter_map(slice).collect()
}

/// The product, its architecture, its CUDA compute capability and its MiB. EC2 overstates the memory of some.
fn gpu_model(facts: &TypeFacts) -> Option<(&'static str, &'static str, &'static str, u32)> {
    let stated = facts.gpu_memory_mib;
    Some(match (facts.family(), facts.size()?) {
        ("g4dn", _) => ("Tesla T4", "Turing", "7.5.0", 15_360),
        ("g5", _) => ("NVIDIA A10G", "Ampere", "8.6.0", 23_028),
        ("g5g", _) => ("NVIDIA T4G", "Turing", "7.5.0", 15_360),
        ("g6" | "gr6", _) => ("NVIDIA L4", "Ada Lovelace", "8.9.0", 23_034),
        ("g6e", _) => ("NVIDIA L40S", "Ada Lovelace", "8.9.0", 46_068),
        ("g6f", "large" | "xlarge") => ("NVIDIA L4-3Q", "Ada Lovelace", "8.9.0", stated),
        ("g6f", "2xlarge") => ("NVIDIA L4-6Q", "Ada Lovelace", "8.9.0", stated),
        ("g6f" | "gr6f", "4xlarge") => ("NVIDIA L4-12Q", "Ada Lovelace", "8.9.0", stated),
        ("p3dn", _) => ("Tesla V100-SXM2-32GB", "Volta", "7.0.0", stated),
        ("p4d", _) => ("NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", stated),
        ("p4de", _) => ("NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", stated),
        ("p5", _) => ("NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81_152),
        ("p5e" | "p5en", _) => ("NVIDIA H200", "Hopper", "9.0.0", 140 * 1024),
        ("p6-b200", _) => ("NVIDIA B200", "Blackwell", "10.0.0", stated),
        ("p6-b300", _) => ("NVIDIA B300 SXM6 AC", "Blackwell", "10.3.0", stated),
        _ => return None,
    })
}

/// Over how many PCIe roots the GPUs and the adapters are dealt evenly. Elsewhere none is taken to share its root.
fn shared_roots(facts: &TypeFacts) -> Option<u32> {
    match (facts.family(), facts.size()?) {
        (_, "metal") => None,
        ("g4dn" | "g5" | "g5g" | "p3dn", _) => Some(1),
        ("p4d" | "p4de" | "p5en" | "p6-b200", _) => Some(4),
        ("p5" | "p5e" | "p6-b300", "48xlarge") => Some(8),
        _ => None,
    }
}

/// Of the device at this place among `count` of its kind.
fn root(roots: Option<u32>, kind: &str, at: u32, count: u32) -> Value {
    let name = roots.map_or_else(|| format!("{kind} {at}"), |roots| (at * roots / count).to_string());
    json!({"string": format!("{UNKNOWN_VALUE} {name}")})
}

fn gpus(facts: &TypeFacts, sharing: GpuSharing) -> Option<Vec<Value>> {
    let (product, architecture, capability, mib) = gpu_model(facts)?;
    // EC2 counts a fraction of a GPU as none.
    let (count, memory) = (facts.gpu_count.max(1), format!("{mib}Mi"));
    let divisible = |default: &str| json!({"value": memory, "requestPolicy": {"default": default}});
    let capacity = match sharing {
        GpuSharing::Disabled => json!({"memory": {"value": memory}}),
        GpuSharing::Memory => json!({"memory": divisible(&memory)}),
        GpuSharing::Unlimited => json!({"memory": divisible("0")}),
        GpuSharing::Shares(shares) => json!({
            "memory": divisible("0"),
            "shares": {"value": shares.to_string(), "requestPolicy": {"default": "1"}},
        }),
    };
    let gpu = |at: u32| {
        let mut attributes = json!({
            "type": {"string": "gpu"},
            "productName": {"string": product},
            "architecture": {"string": architecture},
            "cudaComputeCapability": {"version": capability},
            "driverVersion": {"string": UNKNOWN_VALUE},
            "cudaDriverVersion": {"string": UNKNOWN_VALUE},
            PCIE_ROOT: root(shared_roots(facts), "gpu", at, count),
        });
        // A virtual GPU's brand is that of its licence.
        let brand = if architecture == "Volta" { "Tesla" } else { "Nvidia" };
        attributes["brand"] = json!({"string": if facts.gpu_count == 0 { UNKNOWN_VALUE } else { brand }});
        let is_shared = sharing != GpuSharing::Disabled;
        json!({
            "name": format!("gpu-{at}"), "attributes": attributes, "capacity": capacity,
            "allowMultipleAllocations": is_shared,
        })
    };
    Some((0..count).map(gpu).collect())
}

fn efa(facts: &TypeFacts, at: u32, is_wired: bool) -> Value {
    let count = facts.efa_interfaces.max(1);
    let subsystem = match facts.family() {
        "g4dn" | "g5" | "p3dn" | "p4d" | "p4de" => "efa0",
        "g6" | "g6e" | "gr6" | "p5" | "p5e" => "efa1",
        "p5en" => "efa2",
        "p6-b200" | "p6-b300" => "efa3",
        _ => UNKNOWN_VALUE,
    };
    let mut attributes = json!({
        "pciDevice": {"string": "Elastic Fabric Adapter (EFA)"},
        "pciVendor": {"string": "Amazon.com, Inc."},
        "pciSubsystem": {"string": subsystem},
        "rdma": {"bool": true},
        PCIE_ROOT: root(shared_roots(facts).filter(|_| is_wired), "efa", at, count),
    });
    // The large GPU types have two sockets, and half of the adapters on each.
    if is_wired && count >= 4 && subsystem != UNKNOWN_VALUE {
        attributes["numaNode"] = json!({"int": at * 2 / count});
    }
    json!({"name": format!("efa-{at}"), "attributes": attributes})
}
