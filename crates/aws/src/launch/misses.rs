//! What the errors of a CreateFleet answer rule out, each at the width of its cause.

use itertools::Itertools;
use joiner_api::instance_type::SpentQuota;
use joiner_api::{CapacityType, EC2NodeClass, Shortage};
use joiner_cloud::Refusal;
use smol_str::SmolStr;

use super::Fleet;
use crate::api::codes;
use crate::class::Addresses;
use crate::tags;

/// Distinct errors quoted in a refusal.
const MOST_QUOTED: usize = 3;

/// The offering that an entry of the answer is about, as far as EC2 echoes it.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub instance_type: Option<&'a str>,
    pub subnet: Option<&'a str>,
    pub zone: Option<&'a str>,
    pub zone_id: Option<&'a str>,
}

/// An offering that gave no instance.
pub struct Miss<'a> {
    pub place: Place<'a>,
    pub code: &'a str,
    pub message: &'a str,
}

impl Miss<'_> {
    /// Whether it tells of something wrong, and not of something used up.
    pub fn is_fault(&self) -> bool {
        let is_not_in_zone = self.message.contains("not supported in your requested Availability Zone");
        !(codes::is_shortage(self.code)
            || is_not_in_zone
            || [codes::SUBNET_FULL, codes::NO_SPOT_ROLE].contains(&self.code))
    }

    pub fn text(&self) -> String {
        format!("{}: {}", self.code, self.message)
    }

    pub fn offering(&self, fleet: &Fleet) -> Option<Shortage> {
        Some(Shortage {
            capacity_type: Some(fleet.capacity_type),
            instance_type: Some(self.place.instance_type?.into()),
            zone: self.place.zone.map(SmolStr::from),
            node_class: None,
        })
    }

    /// A reservation takes its share of the quota when it is made, so a launch into one tells nothing of the quota.
    fn quota(&self, fleet: &Fleet) -> Option<SpentQuota> {
        if !codes::is_quota(self.code) || fleet.capacity_type == CapacityType::Reserved {
            return None;
        }
        let choice =
            fleet.choices.iter().find(|choice| Some(choice.instance_type.as_str()) == self.place.instance_type)?;
        // The on-demand message names the whole quota, which is often zero.
        let limit =
            self.message.split_once("vCPU limit of ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        let vcpus = limit.map_or(choice.vcpus, |limit: u32| choice.vcpus.min(limit.saturating_add(1)));
        Some(SpentQuota::of(&choice.instance_type, fleet.capacity_type, vcpus))
    }

    pub fn shortage(&self, fleet: &Fleet, class: &EC2NodeClass, addresses: &Addresses) -> Option<Shortage> {
        let everything = Shortage { capacity_type: None, instance_type: None, zone: None, node_class: None };
        let this_class = || Some(SmolStr::from(tags::class_name(class)));
        let whole_zone =
            || Some(Shortage { zone: Some(self.place.zone?.into()), node_class: this_class(), ..everything.clone() });
        match self.code {
            codes::NO_SPOT_ROLE => Some(Shortage { capacity_type: Some(CapacityType::Spot), ..everything }),
            codes::SUBNET_FULL => {
                // While the zone has another subnet, the next launch takes that one.
                let subnets = class.status.iter().flat_map(|status| &status.subnets);
                let mut in_zone = subnets.filter(|subnet| Some(subnet.zone.as_str()) == self.place.zone);
                whole_zone().filter(|_| in_zone.all(|subnet| addresses.is_full(&subnet.id)))
            }
            _ if self.is_fault() || self.quota(fleet).is_some() => None,
            _ if self.message.contains("limit of instances in this spread placement group") => whole_zone(),
            _ => Some(Shortage {
                // What a placement group or a dedicated host lacks may be plentiful outside it.
                node_class: this_class().filter(|_| fleet.choices.iter().any(|choice| choice.blueprint.is_confined)),
                ..self.offering(fleet)?
            }),
        }
    }
}

/// One for each group, with the smallest size that was refused.
pub fn quotas(misses: &[Miss], fleet: &Fleet) -> Vec<SpentQuota> {
    misses.iter().filter_map(|miss| miss.quota(fleet)).sorted().dedup_by(|a, b| a.group == b.group).collect()
}

/// `None` when EC2 gave no error.
pub fn refusal(misses: &[Miss]) -> Option<Refusal> {
    let (faults, shortages): (Vec<_>, Vec<_>) = misses.iter().partition(|miss| miss.is_fault());
    let quote =
        |misses: &[&Miss]| misses.iter().unique_by(|miss| miss.code).take(MOST_QUOTED).map(|it| it.text()).join("; ");
    if faults.is_empty() {
        return (!shortages.is_empty()).then(|| Refusal::NoCapacity(quote(&shortages)));
    }
    let message = quote(&faults);
    Some(Refusal::Failed { reason: codes::launch_reason(&message), message })
}
