//! The planner's decisions, tested through its public interface.

pub mod fixtures;

mod account;
mod affinity;
mod bill;
mod bounds;
mod buffers;
mod checker;
mod commitments;
mod consolidation;
mod contain;
mod daemons;
mod devices;
mod disruption;
mod extremes;
mod forecast;
mod lessons;
mod lifecycle;
mod overlays;
mod pending;
mod plan_properties;
mod pools;
mod preferences;
mod price;
mod real_scheduler;
mod removal_properties;
mod replacement;
mod requirements;
mod resources;
mod setbacks;
mod shared_limits;
mod spare_room;
mod spread;
mod taints;
mod volumes;
mod written_claim;
