//! Karpenter's custom resources, and the vocabulary that Joiner's crates share.

pub mod capacity_buffer;
pub mod cel;
pub mod conditions;
pub mod crd;
pub mod duration;
pub mod ec2_node_class;
pub mod hash;
pub mod instance_type;
pub mod labels;
pub mod node_claim;
pub mod node_overlay;
pub mod node_pool;
pub mod provisioning_request;
pub mod quantity;
pub mod requirements;
pub mod resources;
mod schema;
mod small_map;
pub mod taints;
pub mod tuning;
pub mod unwind;
pub mod validation;

pub use capacity_buffer::CapacityBuffer;
pub use ec2_node_class::EC2NodeClass;
pub use instance_type::{CapacityType, InstanceType, Offering, Shortage};
pub use labels::Labels;
pub use node_claim::{NodeClaim, NodeClassRef};
pub use node_overlay::NodeOverlay;
pub use node_pool::NodePool;
pub use provisioning_request::ProvisioningRequest;
pub use requirements::{Operator, Requirement, RequirementSpec, Requirements};
pub use resources::{Quantities, Resources};
pub use taints::{Effect, Taint, Toleration};
