//! Every decision that Joiner makes, as pure functions of a [`Snapshot`], a [`Catalog`] and the time.
//!
//! Nothing here has a client, a runtime, a clock or entropy, so the controller, the tests and the command line get the
//! same answers and the same reasons.

pub mod backoff;
pub mod catalog;
pub mod check;
pub mod contain;
pub mod cost;
pub mod decide;
pub mod delivery;
pub mod disruption;
pub mod gang;
pub mod history;
pub mod lifecycle;
pub mod limits;
pub mod model;
pub mod relocate;
pub mod schedule;
pub mod shadow;

pub use catalog::Catalog;
pub use joiner_api::unwind;
pub use model::Snapshot;
