//! Which instance types a dry run tries. An IAM policy may allow only those that the class's pools launch.

use std::collections::BTreeSet;

use itertools::Itertools;
use joiner_api::{InstanceType, Offering, Requirements, labels, resources};
use serde::Serialize;

const USUAL_TYPES: [&str; 2] = ["m5.large", "m6g.large"];
/// Each refused type costs a call for every subnet, and EC2 allows two a second.
const MOST_TRIED: usize = 4;

/// What each of a class's pools asks of an instance type. Pools that differ in nothing else are one entry.
#[derive(Serialize)]
pub(super) struct PoolRules(BTreeSet<Requirements>);

impl PoolRules {
    pub fn new(pools: &[Requirements]) -> Self {
        let is_about_types = |key: &str| {
            labels::is_well_known(key)
                && !Offering::KEYS.contains(&key)
                && ![labels::NODE_POOL, labels::NODE_CLASS, labels::TENANCY].contains(&key)
        };
        let rules = |pool: &Requirements| {
            let mut kept = Requirements::default();
            for (key, requirement) in pool.iter().filter(|(key, _)| is_about_types(key)) {
                kept.add(key, requirement.clone());
            }
            kept
        };
        Self(pools.iter().map(rules).collect())
    }

    /// A type for each pool, or else one that no pool need allow.
    pub fn pick<'a>(&self, types: &'a [InstanceType]) -> Vec<&'a InstanceType> {
        let of_pool = |rules: &Requirements| plainest(types.iter().filter(|kind| rules.matches(&kind.labels)));
        let picks =
            self.0.iter().filter_map(of_pool).unique_by(|kind| kind.name.clone()).take(MOST_TRIED).collect_vec();
        if picks.is_empty() { plainest(types.iter()).into_iter().collect() } else { picks }
    }
}

fn plainest<'a>(types: impl Iterator<Item = &'a InstanceType>) -> Option<&'a InstanceType> {
    types.min_by_key(|kind| {
        (!USUAL_TYPES.contains(&kind.name.as_str()), kind.is_exotic(), kind.capacity.get(resources::CPU))
    })
}
