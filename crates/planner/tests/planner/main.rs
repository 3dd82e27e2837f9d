//! The planner's decisions, tested through its public interface.

pub mod fixtures;

mod disruption;
mod lifecycle;
mod sharding;
