//! Joiner's metrics. Counters and histograms go through the `metrics` crate, and gauges are rendered at each scrape.
//!
//! A gauge is never stored, so its series go with their object. Whatever belongs to a pool is exported by the pool's
//! owner and all else by the duties holder, so that a sum over replicas counts each thing once.

mod cloud;
mod conditions;
mod cost;
mod counters;
mod nodes;
mod observer;
mod page;
mod pods;
mod pools;
mod rolls;
mod scope;
mod scrape;
mod tallies;
mod vitals;
mod zones;

pub use cloud::Metered;
pub use counters::{
    PoolCounters, consolidation_type, count_disrupted, decision, decision_labels, mode_of, open_replica, reconciled,
};
pub use observer::{History, Observer};
pub use page::Series;
pub use scope::Scope;
pub use scrape::Scrape;
pub use vitals::Vitals;
