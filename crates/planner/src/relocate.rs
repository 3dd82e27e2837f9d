//! Where the pods of some nodes could go if those nodes were removed, and whether that would be worth it.
//!
//! The candidates that these functions are given have already passed every protection. The proposals of one answer are
//! disjoint, stay within the allowance together, and are valid both together and alone, so all can start at once.

mod budgets;
mod evictions;
mod follow;
mod proposal;
mod roll;
mod saving;
mod search;
mod simulator;
mod spare;
mod stay;

use std::collections::BTreeMap;

use smol_str::SmolStr;

pub use self::evictions::{EVICTION_PRICE, claim_for};
pub use self::follow::recheck;
pub use self::proposal::{Destination, Proposal, Transfer};
pub use self::roll::replace;
pub use self::search::consolidate;
pub use self::spare::{MOST_MARKED, spare};
pub use self::stay::Stay;

/// How many nodes each pool's budget still allows. A pool that is absent allows none.
pub type Allowance = BTreeMap<SmolStr, usize>;

#[derive(Debug, Clone, Default)]
pub struct Outcome {
    pub proposals: Vec<Proposal>,
    /// By claim, for the candidates that were tried and stay.
    pub stays: Vec<(SmolStr, Stay)>,
}
