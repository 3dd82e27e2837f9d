//! The Leases and the election, tested through the crate's public interface.

mod assignment;
mod election;
mod lease;
mod store;
mod world;
