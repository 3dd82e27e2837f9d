//! Joiner's actors. Decisions are made in `joiner_planner`; this crate watches, waits and writes.
//!
//! Every actor is handed the [`Replica`] that it runs in, and those that act for a pool also hold a [`Tenure`]. Time
//! and chance come only from the replica and from tokio's clock, so a simulation can replay several replicas exactly.

pub mod api;
mod board;
mod budget;
mod catalog;
pub mod changes;
mod cluster;
mod consolidation;
mod containment;
mod disruption;
mod drift;
mod duties;
pub mod events;
mod interruption;
mod lifecycle;
mod metrics;
mod ownership;
mod planning;
mod provisioner;
mod replica;
mod router;
mod setbacks;
mod settings;
mod shards;
mod start;
mod tenure;
mod vitals;

pub use api::{ApiError, Object, Resource, Target};
pub use board::Series;
pub use changes::{Changes, Kind, Subscription};
pub use cluster::survey;
pub use events::Event;
pub use joiner_shard::Epoch;
pub use ownership::Ownership;
pub use replica::{Clock, Replica};
pub use settings::{Gates, Settings};
pub use start::{Parts, Running, Threads, start};
pub use tenure::Tenure;
