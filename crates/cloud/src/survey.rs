//! What shapes a class's offerings and has no place in its status, so that each replica asks for itself.

use std::collections::{BTreeMap, BTreeSet};

use joiner_api::{EC2NodeClass, InstanceType, Offering, labels};
use smol_str::{SmolStr, ToSmolStr};

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Survey {
    /// How many more instances each reservation holds, by id. One that is left out holds none, even if a node leaves it.
    pub free: BTreeMap<SmolStr, u32>,
    pub placement_group: Option<PlacementGroup>,
    /// The ids of the zones that traffic has been shifted away from.
    pub shifted_zones: BTreeSet<SmolStr>,
    /// The names of the zones where the class leaves a public address to a subnet that gives one.
    pub public_zones: BTreeSet<SmolStr>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PlacementGroup {
    pub id: SmolStr,
    /// Zero unless its strategy is `partition`.
    pub partitions: u32,
    /// The instance types that do not support its strategy.
    pub unfit_types: BTreeSet<SmolStr>,
}

impl Survey {
    /// A class that selects a placement group sells nothing until the group is known.
    pub fn apply(&self, class: &EC2NodeClass, mut types: Vec<InstanceType>) -> Vec<InstanceType> {
        let is_placed = class.spec.placement_group_selector.is_some();
        let group = self.placement_group.as_ref().filter(|_| is_placed);
        for kind in &mut types {
            let fits = group.map_or(!is_placed, |group| !group.unfit_types.contains(&kind.name));
            for offering in &mut kind.offerings {
                offering.public |= self.public_zones.contains(&offering.zone);
                if !fits || self.shifted_zones.contains(&offering.zone_id) {
                    (offering.available, offering.lacks_only_price) = (false, false);
                }
                if let Some(reservation) = &mut offering.reservation {
                    let free = self.free.get(&reservation.id).copied();
                    reservation.free = free.unwrap_or(0);
                    reservation.lacks_only_room = offering.available && free == Some(0);
                    offering.available &= reservation.free > 0;
                }
            }
            if let Some(group) = group {
                group.place(kind);
            }
        }
        types
    }
}

impl PlacementGroup {
    fn place(&self, kind: &mut InstanceType) {
        kind.labels.insert(labels::PLACEMENT_GROUP_ID.into(), self.id.clone());
        if self.partitions > 0 {
            let mut repeated = Vec::with_capacity(kind.offerings.len() * self.partitions as usize);
            for offering in &kind.offerings {
                let within = |number: u32| Offering { partition: Some(number.to_smolstr()), ..offering.clone() };
                repeated.extend((1..=self.partitions).map(within));
            }
            kind.offerings = repeated;
        }
    }
}
