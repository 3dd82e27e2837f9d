//! What a cloud finds for a node class. The actors turn it into the class's status.

use joiner_api::ec2_node_class::{Ami, CapacityReservation, KubeletFault, Release, SecurityGroup, Subnet};

use crate::CloudError;

/// Each lookup stands alone: one that fails leaves its part of the status as it was. Lists are in status order.
#[derive(Debug, Clone)]
pub struct ClassFindings {
    pub subnets: Result<Vec<Subnet>, LookupError>,
    pub security_groups: Result<Vec<SecurityGroup>, LookupError>,
    pub amis: Result<Vec<Ami>, LookupError>,
    /// Only for a class that sets a minimum age for images: `amis` and the releases before them, newest first.
    pub releases: Vec<Release>,
    /// By id, with no state. Some may be over.
    pub reservations: Result<Vec<CapacityReservation>, LookupError>,
    pub placement_group: Result<(), LookupError>,
    pub instance_profile: Result<String, LookupError>,
    /// Whether nodes could be launched from the spec, given that the lookups above find something.
    pub validation: Result<(), LookupError>,
    /// The pools whose own dry run was refused although the class is sound: each one's index among those given, and why.
    pub refused_pools: Vec<(usize, String)>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum LookupError {
    /// The class is at fault: its condition turns False with this reason.
    #[error("{message}")]
    Invalid { reason: &'static str, message: String },
    /// No answer. Try again.
    #[error(transparent)]
    Unavailable(#[from] CloudError),
}

impl From<KubeletFault> for LookupError {
    fn from(fault: KubeletFault) -> Self {
        Self::Invalid { reason: fault.reason, message: fault.to_string() }
    }
}
