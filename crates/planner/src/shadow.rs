//! What Joiner would do with a cluster that Karpenter runs, and where its predictions differ from what Karpenter gets.

mod bills;
pub mod compare;
mod findings;
mod inspections;
mod model;
mod swap;

pub use bills::Bills;
pub use findings::{Check, Coverage, Findings, Fleets, Gap, GapKind, Mismatch, Replacement, Sample, Tally};
pub use inspections::Inspections;
pub use model::Model;
pub use swap::{Swap, swap};
