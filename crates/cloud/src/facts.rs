//! What EC2 says about an instance type, before any node class shapes it.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// The parts of one DescribeInstanceTypes entry that Joiner uses, verbatim. Flat, so that it fits a CSV row.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TypeFacts {
    pub name: SmolStr,
    /// The first of `SupportedArchitectures` that is `x86_64` or `arm64`.
    pub architecture: Architecture,
    pub vcpus: u32,
    pub memory_mib: u32,
    pub cpu_manufacturer: Option<SmolStr>,
    pub clock_ghz: Option<f64>,
    /// `nitro` or `xen`. Metal has none.
    pub hypervisor: Option<SmolStr>,
    /// `SupportedFeatures` has `nested-virtualization`.
    pub nested_virtualization: bool,
    /// `NitroEnclavesSupport` is `supported`.
    pub enclaves: bool,
    /// From `SupportedUsageClasses`.
    pub on_demand: bool,
    pub spot: bool,
    /// `InstanceStorageInfo.TotalSizeInGB`.
    pub local_storage_gb: Option<u32>,
    /// There is instance storage, and its `NvmeSupport` is not `unsupported`.
    pub local_nvme: bool,
    /// `MaximumBandwidthInMbps`, only if `EbsOptimizedSupport` is `default`.
    pub ebs_mbps: Option<u32>,
    /// `BaselineBandwidthInGbps`, summed over the network cards, in Mbit/s.
    pub network_mbps: Option<u32>,
    pub encryption_in_transit: bool,
    /// `EnaSupport` is not `unsupported`.
    pub ena: bool,
    pub network_cards: u32,
    /// `MaximumNetworkInterfaces` of the default network card.
    pub interfaces: u32,
    pub ipv4_per_interface: u32,
    /// `EfaInfo.MaximumEfaInterfaces`.
    pub efa_interfaces: u32,
    /// From the sole entry of `GpuInfo.Gpus`.
    pub gpu_name: Option<SmolStr>,
    pub gpu_manufacturer: Option<SmolStr>,
    /// Zero on types that have a fraction of a GPU.
    pub gpu_count: u32,
    /// Of one GPU.
    pub gpu_memory_mib: u32,
    /// From the sole entry of `NeuronDevices` (its manufacturer is `AWS`), or else the sole inference accelerator.
    pub accelerator_name: Option<SmolStr>,
    pub accelerator_manufacturer: Option<SmolStr>,
    pub accelerator_count: u32,
    /// `CoreInfo.Count` of one Neuron device. Zero for any other accelerator.
    pub neuron_cores: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    #[default]
    Amd64,
    Arm64,
}

impl Architecture {
    /// Reads EC2's spelling.
    pub fn from_ec2(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::Amd64),
            "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// Kubernetes's spelling.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

/// What a family's name tells: `m6gd` is category `m`, generation `6`, with options `gd`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lineage<'a> {
    pub category: &'a str,
    pub generation: u32,
    pub options: &'a str,
}

impl TypeFacts {
    pub fn family(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |(family, _)| family)
    }

    pub fn size(&self) -> Option<&str> {
        self.name.split_once('.').map(|(_, size)| size)
    }

    pub(crate) fn is_flex(&self) -> bool {
        self.family().contains("-flex")
    }

    pub(crate) fn lineage(&self) -> Option<Lineage<'_>> {
        let (category, rest) = split_while(self.family(), |c| c.is_ascii_lowercase());
        // In `u-6tb1` the memory size comes before the generation.
        let rest = rest.strip_prefix('-').and_then(|sized| sized.split_once("tb")).map_or(rest, |(_, rest)| rest);
        let (digits, rest) = split_while(rest, |c| c.is_ascii_digit());
        let (options, _) = split_while(rest, |c| c != '-');
        (!category.is_empty()).then_some(Lineage { category, generation: digits.parse().ok()?, options })
    }
}

fn split_while(text: &str, keep: fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()))
}
