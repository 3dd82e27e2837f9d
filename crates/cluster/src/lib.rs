//! Joiner's side of the API server: a paced client, the watches that keep a snapshot, fenced writes and events.
//!
//! Reads go through a [`Kube`], and writes through a [`Tenure`]. Time and chance come only from what [`Kube`] is given
//! and from tokio's clock, so a simulation can replay several replicas exactly.

mod api;
mod changes;
mod client;
mod config_map;
mod dice;
mod events;
mod feed;
pub mod history;
mod read_only;
mod resource;
mod store;
mod tenure;
pub mod watch;

pub use api::{Api, ApiError, Rate};
pub use changes::{Changes, Kind, Subscription, Topic};
pub use client::{Clock, Kube};
pub use config_map::follow_config_map;
pub use dice::Dice;
pub use events::Event;
pub use read_only::read_only;
pub use resource::{Object, Resource, Target};
pub use store::survey;
pub use tenure::Tenure;
