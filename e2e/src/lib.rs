//! A real Kubernetes control plane on loopback, with Joiner on its simulated cloud, for the demo and for tests.
//!
//! Nothing that is started here outlives the value that owns it, or the process, however that ends.

mod cluster;
mod control_plane;
mod fleet;
mod joiner;
pub mod manifests;
mod reset;
mod sandbox;
mod scene;
mod tools;
mod wait;

pub use crate::cluster::{Cluster, connect};
pub use crate::fleet::{Fleet, FleetNode, is_leaving, is_true};
pub use crate::joiner::{Joiner, binary, fetch};
pub use crate::sandbox::{Process, Sandbox, free_ports};
pub use crate::scene::Scene;
pub use crate::tools::{project_path, tool};
pub use crate::wait::{holds_for, until};
