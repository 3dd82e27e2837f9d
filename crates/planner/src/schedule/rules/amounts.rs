//! Resources as short vectors, over only the resources that the pods of one plan ask for.

use std::collections::BTreeSet;

use joiner_api::{Resources, resources};
use smallvec::SmallVec;
use smol_str::SmolStr;

use crate::model::EBS_DRIVER;

pub(crate) type Amounts = SmallVec<[i64; 6]>;

/// Leaves headroom for sums.
pub(crate) const UNLIMITED: i64 = i64::MAX / 4;

/// Nitro instances share 28 attachments between volumes, interfaces and the root disk. A node reports its true limit
/// only once its driver runs.
const EBS_VOLUMES_OF_A_NEW_NODE: i64 = 24;

/// The resources in order, followed by the volumes that each driver attaches.
pub(crate) struct Axes {
    resources: Vec<SmolStr>,
    drivers: Vec<SmolStr>,
    /// How many EBS volumes are left out of pods' needs, because several pods mount them.
    shared_ebs_volumes: i64,
}

impl Axes {
    pub fn new<'a>(needs: impl Iterator<Item = (&'a Resources, &'a Resources)>, shared_ebs_volumes: usize) -> Self {
        let first = [resources::CPU, resources::MEMORY, resources::PODS];
        let (mut others, mut drivers) = (BTreeSet::new(), BTreeSet::new());
        for (requests, attachments) in needs {
            others.extend(requests.iter().map(|(name, _)| name).filter(|name| !first.contains(&name.as_str())));
            drivers.extend(attachments.iter().map(|(name, _)| name));
        }
        Self {
            resources: first.into_iter().map(Into::into).chain(others.into_iter().cloned()).collect(),
            drivers: drivers.into_iter().cloned().collect(),
            shared_ebs_volumes: shared_ebs_volumes as i64,
        }
    }

    pub fn count(&self) -> usize {
        self.resources.len() + self.drivers.len()
    }

    pub fn has_volumes(&self) -> bool {
        !self.drivers.is_empty()
    }

    pub fn of_driver(&self, driver: &str) -> Option<usize> {
        Some(self.resources.len() + self.drivers.iter().position(|own| own == driver)?)
    }

    /// What is left for its pods' own volumes, should a new node attach every shared one. `seen` is the limit that
    /// Nodes like it have reported.
    pub fn volumes_to_pack(&self, driver: &str, seen: Option<i64>) -> i64 {
        volumes_of_a_new_node(driver).min(seen.unwrap_or(UNLIMITED))
            - if driver == EBS_DRIVER { self.shared_ebs_volumes } else { 0 }
    }

    pub fn name(&self, axis: usize) -> String {
        match self.resources.get(axis) {
            Some(name) => name.to_string(),
            None => format!("volumes of {}", self.drivers[axis - self.resources.len()]),
        }
    }

    pub fn need(&self, requests: &Resources, attachments: &Resources) -> Amounts {
        self.amounts(|name| requests.get(name), |driver| attachments.get(driver))
    }

    pub fn of_devices(&self, amounts: &Resources) -> Amounts {
        self.amounts(|name| amounts.get(name), |_| 0)
    }

    pub fn amounts(&self, resource: impl Fn(&str) -> i64, volumes: impl Fn(&str) -> i64) -> Amounts {
        let resources = self.resources.iter().map(|name| resource(name));
        resources.chain(self.drivers.iter().map(|name| volumes(name))).map(|n| n.clamp(0, UNLIMITED)).collect()
    }
}

pub(crate) fn volumes_of_a_new_node(driver: &str) -> i64 {
    if driver == EBS_DRIVER { EBS_VOLUMES_OF_A_NEW_NODE } else { UNLIMITED }
}

pub(crate) fn fits(need: &[i64], room: &[i64]) -> bool {
    need.iter().zip(room).all(|(need, room)| need <= room)
}

/// How many times `need` fits.
pub(crate) fn copies(need: &[i64], room: &[i64]) -> u32 {
    let each = need.iter().zip(room).filter(|(need, _)| **need > 0).map(|(need, room)| (room / need).max(0));
    each.min().and_then(|copies| u32::try_from(copies).ok()).unwrap_or(u32::MAX)
}

pub(crate) fn add(total: &mut [i64], amounts: &[i64], times: i64) {
    for (total, amount) in total.iter_mut().zip(amounts) {
        *total = total.saturating_add(amount.saturating_mul(times));
    }
}

pub(crate) fn raise(highest: &mut [i64], amounts: &[i64]) {
    for (highest, amount) in highest.iter_mut().zip(amounts) {
        *highest = (*highest).max(*amount);
    }
}
