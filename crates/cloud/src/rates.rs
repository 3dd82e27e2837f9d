//! A small model of EC2's on-demand Linux prices in us-east-1, for when no real price is to be had.
//!
//! It is good for ranking types, not for billing: a rate for each vCPU by how much memory comes with it, scaled by
//! the processor, plus local disks and accelerators.

use crate::facts::{Architecture, Lineage, TypeFacts};

/// About what China's regions charge in yuan for what costs a dollar in us-east-1.
const YUAN_PER_DOLLAR: f64 = 7.5;

/// The currency that AWS quotes the region's prices in.
pub fn currency(region: &str) -> &'static str {
    if region.starts_with("cn-") { "CNY" } else { "USD" }
}

/// The estimate in the region's currency, so that it compares with the real spot prices there.
pub fn estimate_price_in(facts: &TypeFacts, region: &str) -> f64 {
    estimate_price(facts) * per_dollar(region)
}

/// In the region's currency.
pub(crate) fn per_dollar(region: &str) -> f64 {
    if currency(region) == "CNY" { YUAN_PER_DOLLAR } else { 1.0 }
}

/// The estimated on-demand price, in dollars an hour.
pub fn estimate_price(facts: &TypeFacts) -> f64 {
    let lineage = facts.lineage().unwrap_or(Lineage { category: "", generation: 0, options: "" });
    let (vcpus, gib) = (f64::from(facts.vcpus.max(1)), f64::from(facts.memory_mib) / 1024.0);
    let compute = match lineage.category {
        // Burstable types are sold by their memory.
        "t" => 0.0104 * gib,
        _ => vcpus * vcpu_rate(gib / vcpus),
    };
    let disks = f64::from(facts.local_storage_gb.unwrap_or(0)) * disk_rate(lineage.category);
    let dollars = compute * processor_factor(facts, lineage) * option_factor(facts, lineage) + disks + devices(facts);
    (dollars * 1e4).round().max(1.0) / 1e4
}

fn vcpu_rate(gib_per_vcpu: f64) -> f64 {
    match gib_per_vcpu {
        ..=4.0 => 0.037 + 0.00275 * gib_per_vcpu,
        ..=8.0 => 0.033 + 0.00375 * gib_per_vcpu,
        _ => (0.0063 * gib_per_vcpu).max(0.063),
    }
}

fn processor_factor(facts: &TypeFacts, lineage: Lineage) -> f64 {
    // Only these categories number their generations in step.
    let generation = if matches!(lineage.category, "c" | "m" | "r") { lineage.generation } else { 6 };
    let newer = |than: u32| f64::from(generation.saturating_sub(than));
    match (facts.architecture, facts.cpu_manufacturer.as_deref(), generation) {
        (Architecture::Arm64, ..) if lineage.category == "a" => 0.6,
        (Architecture::Arm64, _, ..=7) => 0.8 + 0.05 * newer(6),
        (Architecture::Arm64, ..) => 0.85 + 0.085 * newer(7),
        (_, Some("AMD"), ..=6) => 0.9,
        // From here on an AMD vCPU is a whole core.
        (_, Some("AMD"), _) => 1.21 + 0.06 * newer(7),
        (_, _, ..=3) => 1.25,
        (_, _, 4) => 1.08,
        _ => 1.0 + 0.05 * newer(6),
    }
}

fn option_factor(facts: &TypeFacts, lineage: Lineage) -> f64 {
    match lineage.options {
        _ if facts.is_flex() => 0.95,
        _ if lineage.category == "u" => 1.25,
        _ if lineage.category == "z" => 1.35,
        _ if !matches!(lineage.category, "c" | "m" | "r") => 1.0,
        options if options.contains('z') => 1.6,
        options if options.contains(['n', 'b']) => match lineage.generation {
            ..=5 => 1.22,
            6 => 1.38,
            _ => 1.55,
        },
        _ => 1.0,
    }
}

/// For one GB.
fn disk_rate(category: &str) -> f64 {
    match category {
        "d" | "h" => 0.000_03,
        "i" | "im" | "is" => 0.000_11,
        _ => 0.000_17,
    }
}

fn devices(facts: &TypeFacts) -> f64 {
    let gpu_gib = f64::from(facts.gpu_memory_mib) / 1024.0 * f64::from(facts.gpu_count.max(1));
    let per_gib = match facts.gpu_name.as_deref() {
        Some("T4" | "T4g" | "L4") => 0.024,
        Some("A10G" | "L40S" | "RTX PRO Server 6000") => 0.034,
        Some("V100") => 0.1,
        _ => 0.055,
    };
    let accelerator = match facts.accelerator_name.as_deref() {
        Some("Inferentia") => 0.05,
        Some("Inferentia2") => 0.55,
        Some("Trainium") => 0.9,
        _ => 2.0,
    };
    gpu_gib * per_gib + f64::from(facts.accelerator_count) * accelerator
}
