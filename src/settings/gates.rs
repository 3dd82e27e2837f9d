//! Feature gates.

use std::str::FromStr;

use joiner_api::tuning::GroupMax;
use joiner_planner::model::WaveSize;
use joiner_planner::schedule::Options;
use joiner_planner::{decide, limits};

use super::{MinValuesPolicy, PreferencePolicy, Scoring, parse};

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
            unknown: Vec::new(),
        }
    }
}

impl FeatureGates {
    /// What the controller and the commands that forecast it tell the planner.
    pub fn planner(
        &self,
        preferences: PreferencePolicy,
        min_values: MinValuesPolicy,
        scoring: Scoring,
        plans_devices: bool,
        cluster_max: &GroupMax,
        wave_size: WaveSize,
    ) -> decide::Settings {
        decide::Settings {
            options: Options {
                ignore_preferences: preferences == PreferencePolicy::Ignore,
                relax_min_values: min_values == MinValuesPolicy::BestEffort,
                spot_to_spot: self.spot_to_spot_consolidation,
                most_allocated: scoring == Scoring::MostAllocated,
            },
            static_capacity: self.static_capacity,
            placement_hints: self.placement_hints,
            deletion_costs: self.pod_deletion_cost_management,
            plans_devices,
            cluster_max: limits::amounts(cluster_max),
            wave_size,
        }
    }
}

impl FromStr for FeatureGates {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut gates = Self::default();
        for entry in list.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let pair =
                entry.split_once('=').and_then(|(name, on)| Some((name.trim(), parse::boolean(on.trim()).ok()?)));
            let (name, on) = pair.ok_or_else(|| format!("expected Name=true or Name=false, but found {entry:?}"))?;
            match name {
                "ReservedCapacity" => gates.reserved_capacity = on,
                "SpotToSpotConsolidation" => gates.spot_to_spot_consolidation = on,
                "NodeRepair" => gates.node_repair = on,
                "NodeOverlay" => gates.node_overlay = on,
                "StaticCapacity" => gates.static_capacity = on,
                "CapacityBuffer" => gates.capacity_buffer = on,
                "PlacementHints" => gates.placement_hints = on,
                "PodDeletionCostManagement" => gates.pod_deletion_cost_management = on,
                _ => gates.unknown.push(name.into()),
            }
        }
        Ok(gates)
    }
}
