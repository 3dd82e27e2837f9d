//! The passing facts that replicas tell each other, such as what the cloud will not sell.

pub mod news;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::Shortage;
use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_planner::Catalog;
use joiner_planner::catalog::{Reclaim, Shortages, TypeTable};
use joiner_shard::lease;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::time::Instant;

/// Keeps the annotation far below the API server's limit of 256 KiB.
const MOST_PUBLISHED: usize = 500;
const LONGEST_LIFE: Duration = Duration::from_hours(1);
const OWN: SmolStr = SmolStr::new_static("");

/// Older replicas skip a kind that they do not know, but ignore a field. So whatever narrows a fact needs a new kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fact {
    Shortage(Shortage),
    FailingPool(SmolStr),
    Reclaimed(Reclaim),
    SpentQuota(SpentQuota),
    PoolShortage(PoolShortage),
}

impl Fact {
    /// When not all can be published, those that rule out most go first.
    fn weight(&self) -> u8 {
        match self {
            Self::Reclaimed(_) => 0,
            Self::PoolShortage(_) => 1,
            Self::Shortage(Shortage { instance_type: Some(_), .. }) => 2,
            Self::Shortage(_) | Self::SpentQuota(_) | Self::FailingPool(_) => 3,
        }
    }
}

/// When each fact expires, by the replica that reported it.
#[derive(Default)]
pub(crate) struct Facts {
    expiries: BTreeMap<(SmolStr, Fact), Instant>,
    /// How many new facts this replica has learnt.
    pub edition: u64,
}

impl Facts {
    pub fn learn(&mut self, fact: Fact, lasts: Duration) {
        if matches!(fact, Fact::Shortage(_) | Fact::SpentQuota(_) | Fact::PoolShortage(_)) {
            tracing::debug!(shortage = ?fact, ?lasts, "removing offering from offerings");
        }
        let until = Instant::now() + lasts.min(LONGEST_LIFE);
        self.edition += u64::from(self.expiries.insert((OWN, fact), until).is_none());
    }

    /// This replica's own facts, for its member Lease.
    pub fn publish(&self) -> Option<String> {
        let (own, now) = (self.expiries.iter().filter(|((origin, _), _)| *origin == OWN), Instant::now());
        let freshest = own.k_largest_by_key(MOST_PUBLISHED, |((_, fact), until)| (fact.weight(), **until));
        lease::write_facts(freshest.map(|((_, fact), until)| (fact, *until - now)))
    }

    /// Replaces what another replica has published.
    pub fn hear(&mut self, origin: &SmolStr, published: Option<&str>) {
        let facts = lease::read_facts::<Fact>(published);
        let until = |left: Duration| Instant::now() + left.min(LONGEST_LIFE);
        self.expiries.retain(|(from, _), _| from != origin);
        self.expiries.extend(facts.map(|(fact, left)| ((origin.clone(), fact), until(left))));
    }

    /// Forgets those that have expired. Answers with the others, and with when the next of them expires.
    pub fn in_force(&mut self) -> (BTreeSet<Fact>, Option<Instant>) {
        let now = Instant::now();
        self.expiries.retain(|_, until| now < *until);
        (self.expiries.keys().map(|(_, fact)| fact.clone()).collect(), self.expiries.values().min().copied())
    }
}

pub(crate) fn apply(facts: &BTreeSet<Fact>, tables: &BTreeMap<SmolStr, Arc<TypeTable>>, catalog: &mut Catalog) {
    let (mut shortages, mut pools, mut reclaims) = (Vec::new(), BTreeSet::new(), Vec::new());
    let (mut quotas, mut of_pools) = (Vec::new(), Vec::new());
    for fact in facts.iter().cloned() {
        match fact {
            Fact::Shortage(shortage) => shortages.push(shortage),
            Fact::FailingPool(pool) => drop(pools.insert(pool)),
            Fact::Reclaimed(mark) => reclaims.push(mark),
            Fact::SpentQuota(quota) => quotas.push(quota),
            Fact::PoolShortage(own) => of_pools.push(own),
        }
    }
    (catalog.shortages, catalog.failing_pools) = (Shortages::new(shortages, &quotas, of_pools, tables), pools);
    catalog.reclaims = reclaims.into_iter().collect();
}
