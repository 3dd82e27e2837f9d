//! EC2NodeClass: the AWS settings that a pool's nodes share.

mod gpu_sharing;
mod kubelet;
mod machine;
mod rules;
mod selectors;
mod soak;
mod status;

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::gpu_sharing::{BadGpuSharing, GPU_SHARING, GpuSharing};
pub use self::kubelet::{Computed, Formulas, Kubelet, KubeletFault, RESERVED_CGROUPS, Variables};
pub use self::machine::{
    BlockDeviceMapping, ConnectionTracking, CpuOptions, Ebs, EnclaveOptions, InstanceStorePolicy, MetadataOptions,
    NetworkInterface,
};
pub use self::selectors::{
    AmiSelectorTerm, CapacityReservationSelectorTerm, PlacementGroupSelector, SecurityGroupSelectorTerm,
    SubnetSelectorTerm,
};
pub use self::soak::{IMAGE_MIN_AGE, Release};
pub use self::status::{Ami, CapacityReservation, EC2NodeClassStatus, SecurityGroup, Subnet};
use crate::schema::rule;
use crate::{Labels, Requirements};

pub const GROUP: &str = "karpenter.k8s.aws";
pub const KIND: &str = "EC2NodeClass";

/// Where instances are launched, from which image, and how they are set up.
#[derive(CustomResource, Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "karpenter.k8s.aws", version = "v1", kind = "EC2NodeClass", plural = "ec2nodeclasses")]
#[kube(shortname = "ec2nc", shortname = "ec2ncs", category = "karpenter")]
#[kube(status = "EC2NodeClassStatus", derive = "PartialEq", derive = "Default", schema = "disabled")]
#[serde(rename_all = "camelCase")]
#[schemars(
    transform = rule("has(self.role) != has(self.instanceProfile)", "exactly one of role and instanceProfile must be set"),
    transform = rules::family_agrees_with_alias
)]
pub struct EC2NodeClassSpec {
    /// The subnets to launch in. A subnet need match only one term.
    #[serde(default)]
    #[schemars(!default, length(min = 1, max = 30), transform = rules::subnet_terms)]
    pub subnet_selector_terms: Vec<SubnetSelectorTerm>,
    /// The security groups of each instance. A group need match only one term.
    #[serde(default)]
    #[schemars(!default, length(min = 1, max = 30), transform = rules::security_group_terms)]
    pub security_group_selector_terms: Vec<SecurityGroupSelectorTerm>,
    /// The images to launch from. The newest that suits an instance type is used.
    #[serde(default)]
    #[schemars(!default, length(min = 1, max = 30), transform = rules::ami_terms)]
    pub ami_selector_terms: Vec<AmiSelectorTerm>,
    /// Decides the form of the user data and the default disks. An alias implies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ami_family: Option<AmiFamily>,
    /// The capacity reservations that instances may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 30), transform = rules::reservation_terms)]
    pub capacity_reservation_selector_terms: Vec<CapacityReservationSelectorTerm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_group_selector: Option<PlacementGroupSelector>,
    /// The IAM role of the nodes. An instance profile is made for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub role: Option<String>,
    /// An existing instance profile, instead of role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub instance_profile: Option<String>,
    /// Tags for the instances, volumes and launch templates.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(transform = rules::instance_tags)]
    pub tags: BTreeMap<String, String>,
    /// Merged with the generated user data, or used as it is by the Custom family.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data: Option<String>,
    #[serde(default, skip_serializing_if = "Kubelet::is_empty")]
    pub kubelet: Kubelet,
    /// The disks of each instance. They replace the family's defaults entirely.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    #[schemars(transform = rule(
        "self.filter(m, has(m.rootVolume) && m.rootVolume).size() <= 1",
        "only one mapping can have rootVolume: true"
    ))]
    pub block_device_mappings: Vec<BlockDeviceMapping>,
    /// RAID0 makes the instance store the node's ephemeral storage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_store_policy: Option<InstanceStorePolicy>,
    #[serde(default)]
    pub metadata_options: MetadataOptions,
    /// Turns on CloudWatch's detailed monitoring.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detailed_monitoring: Option<bool>,
    /// Whether instances get a public address. If absent, the subnet decides.
    #[serde(rename = "associatePublicIPAddress", default, skip_serializing_if = "Option::is_none")]
    pub associate_public_ip_address: Option<bool>,
    /// How many address prefixes the primary interface gets at launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ip_prefix_count: Option<i32>,
    /// The network interfaces of each instance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 150), transform = rules::network_interfaces)]
    pub network_interfaces: Vec<NetworkInterface>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection_tracking: Option<ConnectionTracking>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_options: Option<CpuOptions>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enclave_options: Option<EnclaveOptions>,
    /// Passed to EC2 as the Context of each fleet request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum AmiFamily {
    AL2,
    AL2023,
    Bottlerocket,
    Windows2019,
    Windows2022,
    Windows2025,
    Custom,
}

impl AmiFamily {
    /// The gp3 disks of a class that maps none, each with its GiB. A custom image brings its own.
    pub fn default_disks(self) -> &'static [(&'static str, i32)] {
        match self {
            Self::AL2 | Self::AL2023 => &[("/dev/xvda", 20)],
            Self::Bottlerocket => &[("/dev/xvda", 6), ("/dev/xvdb", 20)],
            Self::Windows2019 | Self::Windows2022 | Self::Windows2025 => &[("/dev/sda1", 50)],
            Self::Custom => &[],
        }
    }

    /// The families that an alias can name.
    pub const ALIASED: [Self; 6] =
        [Self::AL2, Self::AL2023, Self::Bottlerocket, Self::Windows2019, Self::Windows2022, Self::Windows2025];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::AL2 => "AL2",
            Self::AL2023 => "AL2023",
            Self::Bottlerocket => "Bottlerocket",
            Self::Windows2019 => "Windows2019",
            Self::Windows2022 => "Windows2022",
            Self::Windows2025 => "Windows2025",
            Self::Custom => "Custom",
        }
    }

    pub fn is_windows(self) -> bool {
        matches!(self, Self::Windows2019 | Self::Windows2022 | Self::Windows2025)
    }
}

impl std::fmt::Display for AmiFamily {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

impl EC2NodeClassSpec {
    /// The family and the version of the alias, as in `al2023@latest`.
    pub fn alias(&self) -> Option<(AmiFamily, &str)> {
        let (name, version) = self.ami_selector_terms.iter().find_map(|term| term.alias.as_deref())?.split_once('@')?;
        let family = AmiFamily::ALIASED.into_iter().find(|family| family.as_str().eq_ignore_ascii_case(name))?;
        Some((family, version))
    }

    /// The family that is stated, or else the alias's.
    pub fn effective_family(&self) -> AmiFamily {
        self.ami_family.or(self.alias().map(|(family, _)| family)).unwrap_or(AmiFamily::Custom)
    }
}

impl EC2NodeClass {
    pub fn ami_family(&self) -> AmiFamily {
        self.spec.effective_family()
    }

    /// The first image in the status that suits an instance type with these labels.
    pub fn image_for(&self, labels: &Labels) -> Option<&Ami> {
        self.status.as_ref()?.amis.iter().find(|ami| Requirements::from_specs(&ami.requirements).matches(labels))
    }
}
