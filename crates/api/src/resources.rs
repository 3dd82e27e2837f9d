//! Amounts of named resources: CPU in millicores, everything else in whole units.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use smol_str::SmolStr;

use crate::quantity::{self, BadQuantity};
use crate::small_map::SmallMap;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
/// Counts nodes in a pool's limits and usage.
pub const NODES: &str = "nodes";
pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
pub const AMD_GPU: &str = "amd.com/gpu";
pub const HABANA_GAUDI: &str = "habana.ai/gaudi";
pub const NEURON: &str = "aws.amazon.com/neuron";
pub const NEURON_CORE: &str = "aws.amazon.com/neuroncore";
pub const EFA: &str = "vpc.amazonaws.com/efa";
pub const ENCLAVE_SLOTS: &str = "eks.amazonaws.com/nip-slots";
/// Karpenter's name for those since v1.15.
pub const NITRO_SANDBOX: &str = "eks.amazonaws.com/nitro-sandbox";
pub const POD_ENI: &str = "vpc.amazonaws.com/pod-eni";

/// Resources as a manifest spells them.
pub type Quantities = BTreeMap<String, Quantity>;

/// An absent resource reads as zero. Arithmetic saturates.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Resources(SmallMap<i64>);

impl Resources {
    pub fn parse<'a>(list: impl IntoIterator<Item = (&'a String, &'a Quantity)>) -> Result<Self, BadQuantity> {
        list.into_iter().map(|(name, amount)| Ok((name, parse_amount(name, &amount.0)?))).collect()
    }

    pub fn to_quantities(&self) -> Quantities {
        self.iter().map(|(name, amount)| (name.to_string(), Quantity(format_amount(name, amount)))).collect()
    }

    pub fn get(&self, name: &str) -> i64 {
        self.stated(name).unwrap_or(0)
    }

    /// Tells an absent resource from a zero, which matters for limits.
    pub fn stated(&self, name: &str) -> Option<i64> {
        self.0.get(name).copied()
    }

    pub fn set(&mut self, name: impl Into<SmolStr>, amount: i64) {
        self.0.merge(name.into(), |_| amount);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&SmolStr, i64)> {
        self.0.iter().map(|(name, &amount)| (name, amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without_zeros(mut self) -> Self {
        self.0.retain(|amount| *amount != 0);
        self
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }

    /// Keeps the larger amount of each resource.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    pub fn fits_in(&self, room: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= room.get(name))
    }

    /// The first resource that is over its limit. A resource that `limits` omits has none.
    pub fn over<'a>(&self, limits: &'a Self) -> Option<&'a SmolStr> {
        limits.iter().find(|&(name, limit)| self.get(name) > limit).map(|(name, _)| name)
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        for (name, amount) in other.iter() {
            self.0.merge(name.clone(), |own| operation(own.copied().unwrap_or(0), amount));
        }
    }
}

impl<Name: Into<SmolStr>> FromIterator<(Name, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (Name, i64)>>(pairs: I) -> Self {
        let mut all = Self::default();
        pairs.into_iter().for_each(|(name, amount)| all.set(name, amount));
        all
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> =
            self.iter().map(|(name, amount)| format!("{name}={}", format_amount(name, amount))).collect();
        f.write_str(&pairs.join(", "))
    }
}

pub fn parse_amount(name: &str, text: &str) -> Result<i64, BadQuantity> {
    if name == CPU { quantity::parse_milli(text) } else { quantity::parse_whole(text) }
}

pub fn format_amount(name: &str, amount: i64) -> String {
    match name {
        CPU => quantity::format_milli(amount),
        _ if name == MEMORY || name == EPHEMERAL_STORAGE || is_huge_pages(name) => quantity::format_bytes(amount),
        _ => amount.to_string(),
    }
}

pub fn is_huge_pages(name: &str) -> bool {
    name.starts_with("hugepages-")
}
