//! Which replica acts for which pool: the Leases' format, and the election. See `docs/sharding.md` for the protocol.
//!
//! Nothing here has a client, a runtime, a clock or entropy. A driver feeds [`Election::step`] with [`Observation`]s,
//! carries out the [`Action`]s that it returns, and shows the [`Standing`] to whoever must know whether it may act.

pub mod assignment;
mod election;
pub mod lease;
mod standing;
mod view;

pub use election::{Action, Election, Health, Observation, PERMIT_LASTS, Reply, Request, TICK_EVERY, Verb};
pub use lease::{Epoch, Identity, Lease, Subject};
pub use standing::Standing;
