//! How the NVIDIA driver on a class's nodes shares a GPU among ResourceClaims. Only the class can tell beforehand.

use std::num::NonZeroU32;

use super::EC2NodeClass;

/// On a class: the driver's `consumableShares` setting.
pub const GPU_SHARING: &str = "karpenter.k8s.aws/nvidia-consumable-capacity";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub enum GpuSharing {
    #[default]
    Disabled,
    /// A claim takes one of these, and no memory, unless it says otherwise.
    Shares(NonZeroU32),
    /// A claim takes all the memory, unless it says otherwise.
    Memory,
    /// A claim takes no memory, unless it says otherwise.
    Unlimited,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not disabled, memory, unlimited or a number of shares")]
pub struct BadGpuSharing(pub String);

impl EC2NodeClass {
    pub fn gpu_sharing(&self) -> Result<GpuSharing, BadGpuSharing> {
        match self.metadata.annotations.as_ref().and_then(|all| all.get(GPU_SHARING)).map_or("", |text| text.trim()) {
            "" | "disabled" => Ok(GpuSharing::Disabled),
            "memory" => Ok(GpuSharing::Memory),
            "unlimited" => Ok(GpuSharing::Unlimited),
            text => text.parse().map(GpuSharing::Shares).map_err(|_| BadGpuSharing(text.into())),
        }
    }
}
