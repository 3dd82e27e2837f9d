//! Which instance types a dry run tries. A policy or an image may suit only some of those that the class's pools launch.

use itertools::Itertools;
use joiner_api::{InstanceType, Offering, Requirements, labels, resources};
use serde::Serialize;

const USUAL_TYPES: [&str; 2] = ["m5.large", "m6g.large"];
/// Each refused type costs a call for every subnet, and EC2 allows two a second.
const MOST_TRIED: usize = 8;

/// What a pool asks of an instance. Pools that differ in nothing else have equal rules.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct PoolRules {
    types: Requirements,
    pub dedicated: bool,
}

/// One dry run, and the pools that it speaks for.
pub(super) struct Pick<'a> {
    pub instance_type: &'a InstanceType,
    pub dedicated: bool,
    pub pools: Vec<&'a PoolRules>,
}

impl PoolRules {
    pub fn new(pool: &Requirements) -> Self {
        let is_about_types = |key: &str| {
            labels::is_well_known(key)
                && !Offering::KEYS.contains(&key)
                && ![labels::NODE_POOL, labels::NODE_CLASS, labels::TENANCY].contains(&key)
        };
        let mut types = Requirements::default();
        for (key, requirement) in pool.iter().filter(|(key, _)| is_about_types(key)) {
            types.add(key, requirement.clone());
        }
        Self { types, dedicated: pool.get(labels::TENANCY).is_some_and(|it| it.allows(Some("dedicated"))) }
    }
}

/// A type for each pool. The plainest come first, since they are the likeliest to pass.
pub(super) fn picks<'a>(pools: &'a [PoolRules], types: &'a [InstanceType]) -> Vec<Pick<'a>> {
    let mut picks: Vec<Pick> = Vec::new();
    for pool in pools {
        let Some(kind) = plainest(types.iter().filter(|kind| pool.types.matches(&kind.labels))) else { continue };
        match picks.iter_mut().find(|pick| pick.instance_type.name == kind.name && pick.dedicated == pool.dedicated) {
            Some(pick) => pick.pools.push(pool),
            None => picks.push(Pick { instance_type: kind, dedicated: pool.dedicated, pools: vec![pool] }),
        }
    }
    picks.into_iter().sorted_by_key(|pick| oddness(pick.instance_type)).take(MOST_TRIED).collect()
}

pub(super) fn plainest<'a>(types: impl Iterator<Item = &'a InstanceType>) -> Option<&'a InstanceType> {
    types.min_by_key(|kind| oddness(kind))
}

fn oddness(kind: &InstanceType) -> (bool, bool, i64) {
    (!USUAL_TYPES.contains(&kind.name.as_str()), kind.is_exotic(), kind.capacity.get(resources::CPU))
}
