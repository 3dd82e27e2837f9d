//! Reads EC2's description of its instance types, and the zones that offer each.

use aws_sdk_ec2::types::{
    EbsOptimizedSupport, EnaSupport, EphemeralNvmeSupport, InstanceTypeInfo, InstanceTypeOffering, LocationType,
    NetworkInfo, NitroEnclavesSupport, UsageClassType,
};
use itertools::Itertools;
use joiner_cloud::{Architecture, CloudError, TypeFacts};
use smol_str::SmolStr;

use crate::api::{Api, filter, incomplete};

pub struct Offered {
    pub facts: TypeFacts,
    /// Sorted.
    pub zones: Vec<SmolStr>,
    /// Of the placement groups that can hold it. `None` when EC2 does not say.
    pub strategies: Option<Vec<SmolStr>>,
}

/// Sorted by name.
pub async fn fetch(api: &Api) -> Result<Vec<Offered>, CloudError> {
    let types = (api.ec2().describe_instance_types())
        .filters(filter("supported-virtualization-type", ["hvm"]))
        .filters(filter("processor-info.supported-architecture", ["x86_64", "arm64"]))
        .max_results(100);
    let types = api.pages("DescribeInstanceTypes", types.into_paginator().send(), |page| {
        Some(page.instance_types().iter().filter_map(described).collect())
    });
    let offers = api.ec2().describe_instance_type_offerings().location_type(LocationType::AvailabilityZone);
    let offers = api.pages("DescribeInstanceTypeOfferings", offers.max_results(1000).into_paginator().send(), |page| {
        Some(page.instance_type_offerings().iter().filter_map(type_and_zone).collect())
    });
    let (types, offers) = tokio::try_join!(types, offers)?;
    if types.is_empty() || offers.is_empty() {
        return Err(incomplete("DescribeInstanceTypes", "the region offers no instance type"));
    }
    let mut zones = offers.into_iter().sorted().dedup().into_group_map();
    let types = types
        .into_iter()
        .sorted_by(|a, b| a.facts.name.cmp(&b.facts.name))
        .dedup_by(|a, b| a.facts.name == b.facts.name);
    Ok(types.map(|it| Offered { zones: zones.remove(&it.facts.name).unwrap_or_default(), ..it }).collect())
}

fn type_and_zone(offer: &InstanceTypeOffering) -> Option<(SmolStr, SmolStr)> {
    Some((offer.instance_type()?.as_str().into(), offer.location()?.into()))
}

fn described(info: &InstanceTypeInfo) -> Option<Offered> {
    let supported = info.placement_group_info().map(|groups| groups.supported_strategies());
    let strategies = supported.map(|all| all.iter().map(|strategy| strategy.as_str().into()).collect());
    Some(Offered { facts: facts(info)?, zones: Vec::new(), strategies })
}

/// `None` for a type that lacks what every plan needs.
fn facts(info: &InstanceTypeInfo) -> Option<TypeFacts> {
    let processor = info.processor_info()?;
    let storage = info.instance_storage_info();
    let ebs = info.ebs_info().filter(|ebs| ebs.ebs_optimized_support() == Some(&EbsOptimizedSupport::Default));
    let gpu = info.gpu_info().and_then(|info| sole(info.gpus()));
    let mut facts = TypeFacts {
        name: info.instance_type()?.as_str().into(),
        architecture: processor.supported_architectures().iter().find_map(|it| Architecture::from_ec2(it.as_str()))?,
        vcpus: info.v_cpu_info()?.default_v_cpus()?.try_into().ok()?,
        memory_mib: info.memory_info()?.size_in_mib()?.try_into().ok()?,
        cpu_manufacturer: processor.manufacturer().map(SmolStr::from),
        clock_ghz: processor.sustained_clock_speed_in_ghz(),
        hypervisor: info.hypervisor().map(|hypervisor| hypervisor.as_str().into()),
        nested_virtualization: processor.supported_features().iter().any(|it| it.as_str() == "nested-virtualization"),
        enclaves: info.nitro_enclaves_support() == Some(&NitroEnclavesSupport::Supported),
        on_demand: info.supported_usage_classes().contains(&UsageClassType::OnDemand),
        spot: info.supported_usage_classes().contains(&UsageClassType::Spot),
        local_storage_gb: storage.and_then(|storage| storage.total_size_in_gb()?.try_into().ok()),
        local_nvme: storage.is_some_and(|storage| storage.nvme_support() != Some(&EphemeralNvmeSupport::Unsupported)),
        ebs_mbps: ebs.and_then(|ebs| ebs.ebs_optimized_info()?.maximum_bandwidth_in_mbps()?.try_into().ok()),
        gpu_name: gpu.and_then(|gpu| gpu.name()).map(SmolStr::from),
        gpu_manufacturer: gpu.and_then(|gpu| gpu.manufacturer()).map(SmolStr::from),
        gpu_count: count(gpu.and_then(|gpu| gpu.count())),
        gpu_memory_mib: count(gpu.and_then(|gpu| gpu.memory_info()?.size_in_mib())),
        ..network_facts(info.network_info()?)
    };
    add_accelerator(&mut facts, info);
    Some(facts)
}

fn network_facts(network: &NetworkInfo) -> TypeFacts {
    let cards = network.network_cards();
    let default_card = cards.iter().find(|card| card.network_card_index() == network.default_network_card_index());
    let interfaces = default_card.and_then(|card| card.maximum_network_interfaces());
    let gbps: Option<f64> = cards.iter().filter_map(|card| card.baseline_bandwidth_in_gbps()).sum1();
    // Each card of several may report what the whole instance has.
    let rated = network.network_performance().and_then(|text| text.strip_suffix(" Gigabit")?.parse::<f64>().ok());
    let gbps = gbps.map(|sum| rated.filter(|_| cards.len() > 1).map_or(sum, |rated| rated.min(sum)));
    TypeFacts {
        network_mbps: gbps.map(|gbps| (gbps * 1000.0).round() as u32),
        encryption_in_transit: network.encryption_in_transit_supported().unwrap_or(false),
        ena: network.ena_support() != Some(&EnaSupport::Unsupported),
        network_cards: count(network.maximum_network_cards()).max(1),
        interfaces: count(interfaces.or(network.maximum_network_interfaces())),
        ipv4_per_interface: count(network.ipv4_addresses_per_interface()),
        efa_interfaces: count(network.efa_info().and_then(|efa| efa.maximum_efa_interfaces())),
        ..TypeFacts::default()
    }
}

fn add_accelerator(facts: &mut TypeFacts, info: &InstanceTypeInfo) {
    if let Some(device) = info.neuron_info().and_then(|neuron| sole(neuron.neuron_devices())) {
        facts.accelerator_name = device.name().map(SmolStr::from);
        facts.accelerator_manufacturer = Some("AWS".into());
        facts.accelerator_count = count(device.count());
        facts.neuron_cores = count(device.core_info().and_then(|cores| cores.count()));
    } else if let Some(device) = info.inference_accelerator_info().and_then(|info| sole(info.accelerators())) {
        facts.accelerator_name = device.name().map(SmolStr::from);
        facts.accelerator_manufacturer = device.manufacturer().map(SmolStr::from);
        facts.accelerator_count = count(device.count());
    }
}

fn sole<T>(items: &[T]) -> Option<&T> {
    items.iter().exactly_one().ok()
}

fn count(number: Option<i32>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}
