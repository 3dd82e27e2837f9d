//! The compact cluster state: API objects are read once, at the edge, into what decisions need.

pub(crate) mod bounds;
mod buffer;
mod cel;
mod claim;
mod class_index;
mod command;
mod commitment;
pub(crate) mod device;
mod node;
mod pdb;
mod pod;
mod pod_class;
mod pool;
mod requests;
mod selector;
mod setbacks;
mod snapshot;
mod storage;
mod tenants;
pub mod wire;

pub use buffer::{Buffer, MOST_BUFFER_PODS, Resolved, Unresolved, Workload};
pub use claim::{Claim, Seats};
pub use command::{Command, Move, Phase};
pub use commitment::{BadCommitment, COMMITMENT_PREFIX, Commitment, Coverage, bad_commitments, commitments};
pub use device::{DeviceClaim, DeviceClass, DeviceSlice, Devices};
pub use node::{Node, NodeCondition};
pub use pdb::{Pdb, guarded_evictions};
pub use pod::{DaemonSet, Key, Pod, Protection};
pub use pod_class::{ClassId, HostPort, Owner, PodClass, PodTerm, Preferred, Spread};
pub use pool::Pool;
pub use selector::Selector;
pub use setbacks::{Fault, Miss, Pause, Setbacks, Streak};
pub use snapshot::Snapshot;
pub use storage::{Attachment, Storage, StorageClass, Volume, VolumeClaim, VolumeNeeds, attach_limits};
pub(crate) use storage::{EBS_DRIVER, both};
pub use tenants::Tenants;
