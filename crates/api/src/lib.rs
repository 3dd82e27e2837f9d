//! Karpenter's custom resources, and the vocabulary that Joiner's crates share.

pub mod instance_type;
pub mod labels;
pub mod quantity;
pub mod requirements;
pub mod resources;
pub mod taints;

pub use instance_type::{CapacityType, InstanceType, Offering, Shortage};
pub use labels::Labels;
pub use requirements::{Operator, Requirement, RequirementSpec, Requirements};
pub use resources::Resources;
pub use taints::{Effect, Taint, Toleration};
