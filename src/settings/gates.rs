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
            unknown: Vec::new(),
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
                _ => gates.unknown.push(name.into()),
            }
        }
        Ok(gates)
    }
}
