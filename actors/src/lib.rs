//! Joiner's actors. Decisions are made in `joiner_planner`; the actors wait for their cue and carry them out.
//!
//! Each owns its state, and is handed only the addresses and handles that it needs, by [`start`] or by the Supervisor.
//! What one tells another is in [`messages`].

// The actors of a replica.
mod catalog;
mod inventory;
mod metrics;
mod router;
mod searches;
mod shards;
mod supervisor;

// The actors of a tenure.
mod budget;
mod consolidation;
mod disruption;
mod drift;
mod duties;
mod gangs;
mod interruption;
mod lifecycle;
mod provisioner;

// What runs in their place beside Karpenter.
mod shadow;

// What they are made with.
pub mod facts;
pub mod messages;
mod monitor;
mod ownership;
mod passes;
mod planning;
mod setbacks;
mod settings;
mod spawn;
mod start;
mod stock;
mod threads;
mod writes;

pub use monitor::Monitor;
pub use ownership::Ownership;
pub use settings::{Gates, Settings};
pub use shadow::{Shadow, start_shadow};
pub use start::{Parts, Running, start};
pub use stock::Stock;
pub use threads::Threads;
