//! The labels that every node of a type carries. A fact that EC2 does not give has no label.

use joiner_api::ec2_node_class::AmiFamily;
use joiner_api::labels::{self, Labels};
use smol_str::{SmolStr, ToSmolStr, format_smolstr};

use crate::facts::{Architecture, TypeFacts};

pub fn of(facts: &TypeFacts, family: AmiFamily, region: &SmolStr) -> Labels {
    let known = instance_facts(facts).into_iter().filter_map(|(fact, value)| Some((fact, value?)));
    let mut all: Labels =
        known.map(|(fact, value)| (format_smolstr!("{}{fact}", labels::INSTANCE_PREFIX), value)).collect();
    let mut set = |key: &'static str, value: &str| all.insert(SmolStr::new_static(key), value.into());
    set(labels::INSTANCE_TYPE, &facts.name);
    set(labels::ARCH, facts.architecture.as_str());
    set(labels::REGION, region);
    match windows_build(family) {
        None => set(labels::OS, "linux"),
        Some(build) if facts.architecture == Architecture::Amd64 => {
            set(labels::OS, "windows");
            set(labels::WINDOWS_BUILD, build)
        }
        Some(_) => None,
    };
    all
}

/// The value of `node.kubernetes.io/windows-build` on the family's nodes.
pub fn windows_build(family: AmiFamily) -> Option<&'static str> {
    match family {
        AmiFamily::Windows2019 => Some("10.0.17763"),
        AmiFamily::Windows2022 => Some("10.0.20348"),
        AmiFamily::Windows2025 => Some("10.0.26100"),
        AmiFamily::AL2 | AmiFamily::AL2023 | AmiFamily::Bottlerocket | AmiFamily::Custom => None,
    }
}

fn instance_facts(facts: &TypeFacts) -> [(&'static str, Option<SmolStr>); 21] {
    let number = |number: u32| number.to_smolstr();
    let (lineage, gpu, accelerator) = (facts.lineage(), &facts.gpu_name, &facts.accelerator_name);
    let clock_mhz = (facts.clock_ghz.unwrap_or(0.0) * 1000.0).round() as u32;
    [
        ("family", facts.size().map(|_| facts.family().into())),
        ("size", facts.size().map(SmolStr::from)),
        ("category", lineage.map(|lineage| lineage.category.into())),
        ("generation", lineage.map(|lineage| number(lineage.generation))),
        ("capability-flex", Some(facts.is_flex().to_smolstr())),
        ("cpu", Some(number(facts.vcpus))),
        ("memory", Some(number(facts.memory_mib))),
        ("cpu-manufacturer", facts.cpu_manufacturer.as_ref().map(slug)),
        ("cpu-sustained-clock-speed-mhz", Some(number(clock_mhz))),
        // Metal carries the label with an empty value.
        ("hypervisor", Some(facts.hypervisor.clone().unwrap_or_default())),
        ("encryption-in-transit-supported", Some(facts.encryption_in_transit.to_smolstr())),
        ("local-nvme", facts.local_storage_gb.filter(|_| facts.local_nvme).map(number)),
        ("ebs-bandwidth", facts.ebs_mbps.map(number)),
        ("network-bandwidth", facts.network_mbps.map(number)),
        ("gpu-name", gpu.as_ref().map(slug)),
        ("gpu-manufacturer", facts.gpu_manufacturer.as_ref().map(slug)),
        ("gpu-count", gpu.as_ref().map(|_| number(facts.gpu_count))),
        ("gpu-memory", gpu.as_ref().map(|_| number(facts.gpu_memory_mib))),
        ("accelerator-name", accelerator.as_ref().map(slug)),
        ("accelerator-manufacturer", facts.accelerator_manufacturer.as_ref().map(slug)),
        ("accelerator-count", accelerator.as_ref().map(|_| number(facts.accelerator_count))),
    ]
}

fn slug(name: &SmolStr) -> SmolStr {
    name.to_lowercase().replace(' ', "-").into()
}
