//! EC2's vCPU quotas. Each counts one capacity type over a group of families, in all of the region's zones.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{CapacityType, InstanceType};
use crate::resources::CPU;

/// A quota that has no room for an instance of so many vCPUs. A smaller one may still fit.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpentQuota {
    pub capacity_type: CapacityType,
    pub group: SmolStr,
    pub vcpus: u32,
}

impl SpentQuota {
    /// The quota that the type counts against.
    pub fn of(instance_type: &str, capacity_type: CapacityType, vcpus: u32) -> Self {
        Self { capacity_type, group: group(instance_type, capacity_type).into(), vcpus }
    }

    pub fn rules_out(&self, kind: &InstanceType) -> bool {
        group(&kind.name, self.capacity_type) == self.group && kind.vcpus() >= self.vcpus
    }
}

impl InstanceType {
    pub fn vcpus(&self) -> u32 {
        (self.capacity.get(CPU) / 1000).try_into().unwrap_or(0)
    }
}

/// A series that is not listed has a quota of its own, as DL, F, HPC, Inf, Trn, U (high memory) and X do. For one that
/// is newer than this list that may be too narrow, which costs only another refused call.
fn group(instance_type: &str, capacity_type: CapacityType) -> &str {
    let (series, rest) = instance_type.split_at(instance_type.bytes().take_while(u8::is_ascii_lowercase).count());
    match series {
        "a" | "c" | "d" | "h" | "i" | "im" | "is" | "m" | "r" | "t" | "z" => "standard",
        "g" | "gr" | "vt" => "g",
        // P2 to P4 share a spot quota, and P5 has another.
        "p" if capacity_type == CapacityType::Spot && rest.starts_with(['5', '6', '7', '8', '9']) => {
            &instance_type[..2]
        }
        other => other,
    }
}
