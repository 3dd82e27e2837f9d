//! Prices a node's disks, public address and CPU credits. The rates seldom change, so they are tables.

use joiner_api::ec2_node_class::{EC2NodeClassSpec, Ebs};
use joiner_api::instance_type::{Credits, Extras};
use joiner_api::quantity;

use super::capacity::GIB;
use crate::facts::TypeFacts;
use crate::rates::per_dollar;

/// AWS's own month.
const HOURS_A_MONTH: f64 = 730.0;

/// Dollars an hour, in every region since February 2024.
const PUBLIC_ADDRESS: f64 = 0.005;

/// Stands for a disk whose size only its snapshot or image knows. It is that of EKS's Linux images.
const UNKNOWN_GIB: f64 = 20.0;

/// `reserved` is the millicores that are kept from pods. The kubelet and the system are taken to use them.
pub fn of(facts: &TypeFacts, spec: &EC2NodeClassSpec, reserved: i64, region: &str) -> Extras {
    let (credits, exchange) = (credits(facts, spec), per_dollar(region));
    Extras {
        disks: disks(spec) * gp3_rate(region) / gp3_rate("us-east-1") / HOURS_A_MONTH * exchange,
        address: PUBLIC_ADDRESS * exchange,
        credits: Credits { rate: credits.rate * exchange, ..credits.after(reserved) },
    }
}

/// Dollars a GiB-month, from a 2021 copy of <https://aws.amazon.com/ebs/pricing/>. The other rates of a region are
/// taken to be in the same proportion to us-east-1's.
fn gp3_rate(region: &str) -> f64 {
    match region {
        "us-east-1" | "us-east-2" | "us-west-2" => 0.08,
        "eu-north-1" => 0.0836,
        "ca-central-1" | "eu-west-1" => 0.088,
        "ap-northeast-2" | "ap-south-1" => 0.0912,
        "eu-south-1" => 0.0924,
        "eu-west-2" | "eu-west-3" => 0.0928,
        "eu-central-1" => 0.0952,
        "me-south-1" => 0.0968,
        "af-south-1" => 0.1047,
        "ap-east-1" => 0.1056,
        "sa-east-1" => 0.152,
        // That of us-west-1, Tokyo, Osaka, Singapore and Sydney. As the commonest, it stands for the unlisted too.
        _ => 0.096,
    }
}

/// Dollars a month in us-east-1. An image keeps the disks that the class does not map.
fn disks(spec: &EC2NodeClassSpec) -> f64 {
    let (mappings, defaults) = (&spec.block_device_mappings, spec.effective_family().default_disks());
    let plain = |gib| volume("gp3", gib, 0.0, 0.0);
    if mappings.is_empty() && defaults.is_empty() {
        return plain(UNKNOWN_GIB);
    }
    let is_mapped = |device: &str| mappings.iter().any(|own| own.device_name.as_deref() == Some(device));
    let kept = defaults.iter().filter(|(device, _)| !is_mapped(device)).map(|&(_, gib)| plain(gib.into()));
    mappings.iter().filter_map(|own| own.ebs.as_ref()).map(mapped).chain(kept).sum()
}

fn mapped(ebs: &Ebs) -> f64 {
    let bytes = ebs.volume_size.as_deref().and_then(|size| quantity::parse_whole(size).ok());
    let gib = bytes.map_or(UNKNOWN_GIB, |bytes| (bytes.max(0) as f64 / GIB as f64).ceil());
    let [iops, throughput] = [ebs.iops, ebs.throughput].map(|stated| stated.unwrap_or(0).max(0) as f64);
    volume(ebs.volume_type.as_deref().unwrap_or("gp2"), gib, iops, throughput)
}

/// From the same page, for us-east-1.
fn volume(kind: &str, gib: f64, iops: f64, throughput: f64) -> f64 {
    let above = |amount: f64, included: f64| (amount - included).max(0.0);
    match kind {
        "gp3" => 0.08 * gib + 0.005 * above(iops, 3000.0) + 0.04 * above(throughput, 125.0),
        "io1" => 0.125 * gib + 0.065 * iops,
        "io2" => {
            let tiers = [iops.min(32_000.0), above(iops.min(64_000.0), 32_000.0), above(iops, 64_000.0)];
            0.125 * gib + 0.065 * tiers[0] + 0.046 * tiers[1] + 0.032 * tiers[2]
        }
        "st1" => 0.045 * gib,
        "sc1" => 0.015 * gib,
        "standard" => 0.05 * gib,
        _ => 0.1 * gib,
    }
}

/// Baselines are from the credit table of the EC2 User Guide, and rates from EC2's on-demand pricing page. A family
/// that those leave out counts as T3.
///
/// Launches name no credit mode, so they get the account's default: unlimited, except for T2. A T2 is throttled where
/// the others are charged. It is priced as if it were charged, or busy pods would be sent to where they cannot run.
fn credits(facts: &TypeFacts, spec: &EC2NodeClassSpec) -> Credits {
    if facts.lineage().is_none_or(|lineage| lineage.category != "t") {
        return Credits::default();
    }
    let of_each_vcpu = match (facts.family(), facts.size().unwrap_or_default()) {
        (_, "nano") => 50,
        (_, "micro") => 100,
        (_, "small" | "medium") => 200,
        (_, "large") => 300,
        ("t2", "xlarge") => 225,
        ("t2", _) => 170,
        _ => 400,
    };
    let rate = match facts.family() {
        _ if spec.effective_family().is_windows() => 0.096,
        "t4g" => 0.04,
        _ => 0.05,
    };
    Credits { baseline: of_each_vcpu * i64::from(facts.vcpus), rate }
}
