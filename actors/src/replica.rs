//! What all the actors of one replica share.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use joiner_api::Shortage;
use joiner_cloud::Cloud;
use joiner_planner::catalog::TypeTable;
use joiner_planner::model::{Key, Pod, PodClass};
use joiner_planner::{Catalog, Snapshot};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{Rng, SeedableRng};
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::api::{Api, ApiError, Resource, Target};
use crate::board::Board;
use crate::catalog::{Fact, Stock};
use crate::changes::{Hub, Subscription, Topic};
use crate::cluster::Store;
use crate::disruption::Desks;
use crate::drift::Instances;
use crate::events::{Event, Recorder};
use crate::metrics::Metered;
use crate::planning::Lane;
use crate::router::Routes;
use crate::start::{Parts, Threads};
use crate::vitals::Vitals;
use crate::{Epoch, Ownership, Settings};

/// Tells the wall time. Intervals are measured with `tokio::time`.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub(crate) const SHORTAGE_LASTS: Duration = Duration::from_mins(3);

/// A cheap handle.
#[derive(Clone)]
pub struct Replica(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    settings: Settings,
    clock: Clock,
    random: Mutex<Xoshiro256PlusPlus>,
    cloud: Arc<dyn Cloud>,
    threads: Threads,
    pub api: Api,
    pub lease_api: Api,
    pub watch_api: Api,
    pub hub: Arc<Hub>,
    pub store: Store,
    pub stock: Stock,
    pub routes: Routes,
    pub quarantines: crate::containment::Quarantines,
    pub ownership: Ownership,
    pub recorder: Recorder,
    pub board: Board,
    pub desks: Desks,
    pub instances: Instances,
    pub vitals: Vitals,
}

impl Replica {
    pub(crate) fn new(parts: Parts, ownership: Ownership) -> Self {
        let Parts { settings, client, cloud, clock, seed, threads } = parts;
        let hub = Arc::<Hub>::default();
        let (lease_client, watch_client) = match &threads {
            Threads::Single | Threads::Late(_) => (client.clone(), client.clone()),
            Threads::Parallel { lease_client, watch_client, .. } => {
                (lease_client.clone(), kube::Client::clone(watch_client))
            }
        };
        Self(Arc::new(Shared {
            lease_api: Api::new(lease_client, &settings),
            watch_api: Api::new(watch_client, &settings),
            api: Api::new(client, &settings),
            store: Store::new(hub.clone(), &settings),
            stock: Stock::new(hub.clone()),
            routes: Routes::default(),
            quarantines: Default::default(),
            ownership,
            recorder: Recorder::default(),
            board: Board::default(),
            desks: Desks::default(),
            instances: Instances::default(),
            vitals: Vitals::default(),
            random: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            hub,
            settings,
            clock,
            cloud: Arc::new(Metered(cloud)),
            threads,
        }))
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    pub fn cloud(&self) -> &Arc<dyn Cloud> {
        &self.0.cloud
    }

    pub fn now(&self) -> Timestamp {
        (self.0.clock)()
    }

    pub fn random(&self) -> u64 {
        lock(&self.0.random).next_u64()
    }

    /// Random characters of the alphabet that Kubernetes uses for generated names.
    pub fn random_name(&self, length: usize) -> String {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        (0..length).map(|_| char::from(ALPHABET[(self.random() % ALPHABET.len() as u64) as usize])).collect()
    }

    /// Up to a fifth longer, so that pools that start together drift apart.
    pub fn jitter(&self, wait: Duration) -> Duration {
        wait + wait / 5000 * (self.random() % 1000) as u32
    }

    /// The cluster as last seen, with this replica's own writes. Costs a lock and a reference count.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.store.snapshot()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.0.stock.catalog()
    }

    /// A node class's instance types before overlays, for a claim whose pool has no market.
    pub fn shelf(&self, node_class: &str) -> Option<Arc<TypeTable>> {
        self.0.stock.shelf(node_class)
    }

    /// Whether everything has been listed, and no watch is broken now.
    pub fn is_synced(&self) -> bool {
        self.0.store.is_synced()
    }

    /// Whether it is in sync and has a catalog, and nothing hangs.
    pub fn is_ready(&self) -> bool {
        self.hung().is_none() && self.is_synced() && self.0.stock.revision() > 0
    }

    /// Objects that exist but do not parse. The snapshot lacks them, or holds an older version or a part of a pod.
    pub fn unreadable(&self, resource: Resource) -> Vec<Key> {
        self.0.store.unreadable(resource)
    }

    /// The first item comes at once, and says that everything changed.
    pub fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        self.0.hub.subscribe(topics)
    }

    /// Waits until the watch has delivered this version, and so every earlier write to objects of its resource.
    pub async fn watch_passed(&self, written: &Target) {
        self.0.store.passed(written.resource, written.version.unwrap_or(0)).await;
    }

    /// Reads an object from the API server into the snapshot, and answers with its current version.
    pub async fn refresh(&self, target: Target) -> Result<Target, ApiError> {
        self.read(target).await
    }

    /// Reads the pods that are bound to a Node into the snapshot. A watch can stall without failing, so only this
    /// shows that the Node has no other pod.
    pub async fn refresh_pods(&self, node: &str) -> Result<(), ApiError> {
        crate::cluster::refresh_pods(self, node).await
    }

    /// Reads a Node into the snapshot, if it exists. Fails rather than let one that does not parse seem absent.
    pub async fn refresh_node(&self, name: &str) -> Result<(), ApiError> {
        match self.read(Target::named(Resource::Nodes, name)).await {
            Ok(node)
                if self.unreadable(Resource::Nodes).contains(&node.key)
                    && !self.snapshot().nodes().contains_key(name) =>
            {
                Err(ApiError::Conflict(format!("node {name} exists, but cannot be read")))
            }
            Ok(_) | Err(ApiError::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Reads a pool's claims, or all claims, from the API server into the snapshot.
    pub async fn refresh_claims(&self, pool: Option<&str>) -> Result<(), ApiError> {
        crate::cluster::refresh_claims(self, pool).await
    }

    /// The pool whose owner plans this class. Cached until the pools or the catalog change.
    pub fn route(&self, class: &PodClass) -> Option<SmolStr> {
        self.0.routes.of(self, class)
    }

    /// The waiting pods routed to a pool, as of the last [`crate::Kind::Waiting`]. The empty name has those of no pool.
    pub fn waiting(&self, pool: &str) -> Vec<Arc<Pod>> {
        self.0.routes.waiting(pool)
    }

    /// The pools that this replica may act for this instant.
    pub fn owned_pools(&self) -> Vec<(SmolStr, Epoch)> {
        self.0.ownership.owned_pools()
    }

    pub fn holds_duties(&self) -> bool {
        self.0.ownership.holds_duties()
    }

    /// Runs a long computation off the arbiter. It waits behind no search for savings.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.compute_in(Lane::Urgent, work).await
    }

    pub(crate) async fn compute_in<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if let Threads::Late(delay) = &self.0.threads {
            let answer = work();
            tokio::time::sleep(delay(self.random())).await;
            return answer;
        }
        let Threads::Parallel { planning, .. } = &self.0.threads else { return work() };
        let (queued, replica) = (Instant::now(), self.clone());
        let outcome = planning.run(lane, move || replica.0.board.work.time(queued, lane.limit(), work));
        outcome.await.expect("a panic on the planning pool ends the process")
    }

    /// Queues an event, unless it repeats a recent one. Never waits and never fails.
    pub fn record(&self, event: Event) {
        self.0.recorder.record(event, self.now());
    }

    /// In force in [`Replica::catalog`] at once, and for three minutes on every replica.
    pub fn report_shortages(&self, shortages: impl IntoIterator<Item = Shortage>) {
        self.0.stock.report(shortages.into_iter().map(Fact::Shortage), SHORTAGE_LASTS);
    }
}

/// A panic ends the process, so a poisoned lock is only ever met by a test that has already failed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
