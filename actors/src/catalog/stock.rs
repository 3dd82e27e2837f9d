//! The current catalog, and the passing facts that replicas tell each other.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future;
use itertools::Itertools;
use joiner_api::Shortage;
use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_planner::Catalog;
use joiner_planner::catalog::{Reclaim, Shortages, TypeTable};
use joiner_shard::lease;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use crate::changes::Hub;
use crate::replica::lock;
use crate::{Kind, Replica};

/// Keeps the annotation far below the API server's limit of 256 KiB.
const MOST_PUBLISHED: usize = 500;
const LONGEST_LIFE: Duration = Duration::from_hours(1);
const OWN: SmolStr = SmolStr::new_static("");

/// Older replicas skip a kind that they do not know, but ignore a field. So whatever narrows a fact needs a new kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Fact {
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

pub(crate) struct Stock {
    hub: Arc<Hub>,
    state: Mutex<State>,
    facts_changed: Notify,
}

#[derive(Default)]
struct State {
    catalog: Arc<Catalog>,
    shelves: BTreeMap<SmolStr, Arc<TypeTable>>,
    /// How many catalogs have been installed.
    revision: u64,
    building: bool,
    /// When each fact expires, by the replica that reported it.
    facts: BTreeMap<(SmolStr, Fact), Instant>,
    in_force: BTreeSet<Fact>,
    has_news: bool,
}

impl Stock {
    pub fn new(hub: Arc<Hub>) -> Self {
        Self { hub, state: Mutex::default(), facts_changed: Notify::new() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.state).catalog.clone()
    }

    pub fn shelf(&self, node_class: &str) -> Option<Arc<TypeTable>> {
        lock(&self.state).shelves.get(node_class).cloned()
    }

    pub fn shelves(&self) -> BTreeMap<SmolStr, Arc<TypeTable>> {
        lock(&self.state).shelves.clone()
    }

    /// Zero until the first catalog is there.
    pub fn revision(&self) -> u64 {
        lock(&self.state).revision
    }

    /// Whether a newer catalog is on its way. [`Kind::Catalog`] tells when it is there.
    pub fn is_building(&self) -> bool {
        lock(&self.state).building
    }

    pub(super) fn begin_build(&self) {
        lock(&self.state).building = true;
    }

    pub(super) fn install(&self, mut catalog: Catalog, shelves: BTreeMap<SmolStr, Arc<TypeTable>>) {
        let mut state = lock(&self.state);
        apply(&state.in_force, &shelves, &mut catalog);
        (state.catalog, state.shelves) = (Arc::new(catalog), shelves);
        (state.revision, state.building) = (state.revision + 1, false);
        self.hub.publish(Kind::Catalog);
    }

    pub fn report(&self, facts: impl IntoIterator<Item = Fact>, lasts: Duration) {
        let until = Instant::now() + lasts.min(LONGEST_LIFE);
        self.change(|state| {
            for fact in facts {
                if matches!(fact, Fact::Shortage(_) | Fact::SpentQuota(_) | Fact::PoolShortage(_)) {
                    tracing::debug!(shortage = ?fact, ?lasts, "removing offering from offerings");
                }
                state.has_news |= state.facts.insert((OWN, fact), until).is_none();
            }
        });
    }

    /// Whether [`Stock::publish`] has something to say that it has not said.
    pub fn has_news(&self) -> bool {
        lock(&self.state).has_news
    }

    /// This replica's own facts, for its member Lease.
    pub fn publish(&self) -> Option<String> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        state.has_news = false;
        let own = state.facts.iter().filter(|((origin, _), _)| *origin == OWN);
        let freshest = own.k_largest_by_key(MOST_PUBLISHED, |((_, fact), until)| (fact.weight(), **until));
        lease::write_facts(freshest.map(|((_, fact), until)| (fact, *until - now)))
    }

    /// Replaces what another replica has published.
    pub fn hear(&self, origin: &SmolStr, published: Option<&str>) {
        let facts = lease::read_facts::<Fact>(published);
        let until = |left: Duration| Instant::now() + left.min(LONGEST_LIFE);
        self.change(|state| {
            state.facts.retain(|(from, _), _| from != origin);
            state.facts.extend(facts.map(|(fact, left)| ((origin.clone(), fact), until(left))));
        });
    }

    fn change(&self, edit: impl FnOnce(&mut State)) {
        let (state, now) = (&mut *lock(&self.state), Instant::now());
        edit(state);
        state.facts.retain(|_, until| now < *until);
        let in_force = state.facts.keys().map(|(_, fact)| fact.clone()).collect();
        if in_force != state.in_force {
            apply(&in_force, &state.shelves, Arc::make_mut(&mut state.catalog));
            state.in_force = in_force;
            self.hub.publish(Kind::Shortages);
            self.facts_changed.notify_one();
        }
    }
}

fn apply(facts: &BTreeSet<Fact>, shelves: &BTreeMap<SmolStr, Arc<TypeTable>>, catalog: &mut Catalog) {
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
    (catalog.shortages, catalog.failing_pools) = (Shortages::new(shortages, &quotas, of_pools, shelves), pools);
    catalog.reclaims = reclaims.into_iter().collect();
}

pub(super) async fn expire_facts(replica: Replica) {
    let stock = &replica.0.stock;
    loop {
        let next = lock(&stock.state).facts.values().min().copied().unwrap_or_else(|| Instant::now() + LONGEST_LIFE);
        future::select(pin!(sleep_until(next)), pin!(stock.facts_changed.notified())).await;
        stock.change(|_| {});
    }
}
