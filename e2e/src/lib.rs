//! A real Kubernetes control plane on loopback, with Joiner on its simulated cloud, for the demo and for tests.
//!
//! Nothing that is started here outlives the value that owns it, or the process, however that ends.

mod cluster;
mod control_plane;
mod fleet;
pub mod manifests;
mod replica;
mod sandbox;
mod scene;
mod tools;
mod wait;

use std::path::{Path, PathBuf};

pub use crate::cluster::Cluster;
pub use crate::fleet::{Fleet, FleetNode};
pub use crate::replica::{Replica, binary, fetch};
pub use crate::sandbox::{Process, Sandbox, free_ports};
pub use crate::scene::Scene;
pub use crate::tools::tool;
pub use crate::wait::{holds_for, until};

/// A path from the root of the repository.
pub fn project_path(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}
