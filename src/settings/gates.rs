//! Feature gates.

use std::str::FromStr;

use super::parse;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeatureGates {
    pub reserved_capacity: bool,
    pub spot_to_spot_consolidation: bool,
    pub node_repair: bool,
    pub node_overlay: bool,
    pub static_capacity: bool,
    pub capacity_buffer: bool,
    pub placement_hints: bool,
    pub pod_deletion_cost_management: bool,
    pub terminate_first_drift: bool,
    pub terminate_first_repair: bool,
    /// Names that are no gate of this version. Charts of other versions send some, so they are only logged.
    pub unknown: Vec<String>,
}

impl Default for FeatureGates {
    fn default() -> Self {
        Self {
            reserved_capacity: true,
            spot_to_spot_consolidation: false,
            node_repair: false,
            node_overlay: false,
            static_capacity: false,
            capacity_buffer: false,
            placement_hints: true,
            pod_deletion_cost_management: false,
            terminate_first_drift: false,
            terminate_first_repair: false,
            unknown: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AwsFeatureGates {
    pub node_class_cel: bool,
    pub dra_nvidia_gpu: bool,
    pub dra_efa: bool,
    pub reboot_for_repair: bool,
    pub unknown: Vec<String>,
}

impl FromStr for FeatureGates {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut gates = Self::default();
        for (name, on) in switches(list)? {
            match name {
                "ReservedCapacity" => gates.reserved_capacity = on,
                "SpotToSpotConsolidation" => gates.spot_to_spot_consolidation = on,
                "NodeRepair" => gates.node_repair = on,
                "NodeOverlay" => gates.node_overlay = on,
                "StaticCapacity" => gates.static_capacity = on,
                "CapacityBuffer" => gates.capacity_buffer = on,
                "PlacementHints" => gates.placement_hints = on,
                "PodDeletionCostManagement" => gates.pod_deletion_cost_management = on,
                "TerminateFirstDrift" => gates.terminate_first_drift = on,
                "TerminateFirstRepair" => gates.terminate_first_repair = on,
                _ => gates.unknown.push(name.into()),
            }
        }
        Ok(gates)
    }
}

impl FromStr for AwsFeatureGates {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut gates = Self::default();
        for (name, on) in switches(list)? {
            match name {
                "NodeClassCEL" => gates.node_class_cel = on,
                "DRANVIDIAGPU" => gates.dra_nvidia_gpu = on,
                "DRAEFA" => gates.dra_efa = on,
                "RebootForRepair" => gates.reboot_for_repair = on,
                _ => gates.unknown.push(name.into()),
            }
        }
        Ok(gates)
    }
}

fn switches(list: &str) -> Result<Vec<(&str, bool)>, String> {
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let switches = entries.map(|entry| {
        let pair = entry.split_once('=').and_then(|(name, on)| Some((name.trim(), parse::boolean(on.trim()).ok()?)));
        pair.ok_or_else(|| format!("expected Name=true or Name=false, but found {entry:?}"))
    });
    switches.collect()
}
