//! Routes waiting pods to pools once for the whole replica, so that a new pod wakes one Provisioner and not all.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use joiner_planner::model::{ClassId, Pod, PodClass};
use joiner_planner::schedule;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep, timeout};

use crate::changes::Notice;
use crate::replica::lock;
use crate::{Changes, Kind, Replica, Tenure, containment};

/// Lets the changes of a burst gather.
const PAUSE: Duration = Duration::from_millis(50);
/// Each pass visits every unbound pod, so a backlog lengthens the pause, but never past half of a batch's idle time.
const PAUSE_PER_POD: Duration = Duration::from_micros(200);
/// Pools that are edited without a break do not keep pods waiting for the next catalog longer than this.
const HELD_AT_MOST: Duration = Duration::from_secs(3);
/// Time and budgets decide which pods of a draining node need room, and neither is announced.
const DRAINS_REVIEWED: Duration = Duration::from_secs(5);
/// Every rollout brings new classes, so the cache is emptied when it gets this big.
const MOST_CLASSES: usize = 50_000;

#[derive(Default)]
pub(crate) struct Routes {
    cache: Mutex<Cache>,
    queues: Mutex<Queues>,
}

#[derive(Default)]
struct Cache {
    /// Of the pools and of the catalog.
    revisions: (u64, u64),
    pools: BTreeMap<ClassId, Option<SmolStr>>,
}

impl Routes {
    pub fn waiting(&self, pool: &str) -> Vec<Arc<Pod>> {
        lock(&self.queues).get(pool).into_iter().flatten().filter(|pod| !pod.is_virtual()).cloned().collect()
    }

    /// With the pods of buffers, which wait for as long as they exist.
    pub fn to_plan(&self, pool: &str) -> Vec<Arc<Pod>> {
        lock(&self.queues).get(pool).cloned().unwrap_or_default()
    }

    pub fn of(&self, replica: &Replica, class: &PodClass) -> Option<SmolStr> {
        let revisions = (replica.0.store.routing_revision(), replica.0.stock.revision());
        {
            let mut cache = lock(&self.cache);
            if cache.revisions != revisions || cache.pools.len() > MOST_CLASSES {
                *cache = Cache { revisions, pools: BTreeMap::new() };
            }
            if let Some(known) = cache.pools.get(&class.id) {
                return known.clone();
            }
        }
        // A class that cannot be routed goes to the holder of the duties, whose plan finds the culprit or a pool.
        let route = || schedule::route(&replica.snapshot(), &replica.catalog(), class);
        let pool = containment::alone(replica, "routing", None::<&Pod>, route);
        let mut cache = lock(&self.cache);
        if cache.revisions == revisions {
            cache.pools.insert(class.id, pool.clone());
        }
        pool
    }
}

/// Waiting pods, by pool. Those that no pool can plan are under the empty name.
type Queues = BTreeMap<SmolStr, Vec<Arc<Pod>>>;

pub(crate) fn start(replica: &Replica, life: &Tenure) {
    life.spawn(announce_waiting(replica.clone()));
}

async fn announce_waiting(replica: Replica) {
    const ROUTING: [Kind; 6] =
        [Kind::Unbound, Kind::Buffers, Kind::Pools, Kind::NodeClasses, Kind::Catalog, Kind::Constraints];
    let topics = ROUTING.into_iter().chain([Kind::Claims, Kind::Nodes, Kind::Pods]).map(Kind::any);
    let (mut subscription, mut held_since) = (replica.subscribe(topics), None);
    let mut reviewed = Instant::now();
    while let Some(changes) = timeout(DRAINS_REVIEWED, subscription.next()).await.unwrap_or(Some(Changes::default())) {
        let cluster = replica.snapshot();
        let is_review = reviewed.elapsed() >= DRAINS_REVIEWED;
        if is_review {
            reviewed = Instant::now();
        }
        let node_leaves = |name| cluster.nodes().get(name).is_none_or(|node| node.deletion.is_some());
        let claim_leaves = |name| cluster.claims().get(name).is_none_or(|claim| claim.is_deleting());
        let leaving = changes.claims.iter().any(claim_leaves) || changes.keys(Kind::Nodes).any(node_leaves);
        let leaving = leaving || (is_review && cluster.nodes().values().any(|node| node.deletion.is_some()));
        if leaving || ROUTING.into_iter().any(|kind| changes.has(kind)) {
            let handle = replica.clone();
            let after = replica.compute(move || queues(&handle)).await;
            // A pool that has just turned ready would be planned with what its class offered before, which is nothing.
            if replica.0.stock.is_building() && held_since.get_or_insert_with(Instant::now).elapsed() < HELD_AT_MOST {
                continue;
            }
            held_since = None;
            let before = std::mem::replace(&mut *lock(&replica.0.routes.queues), after.clone());
            let pools: BTreeSet<_> = before.keys().chain(after.keys()).collect();
            for pool in pools.into_iter().filter(|pool| !demand(&before, pool).eq(demand(&after, pool))) {
                replica.0.hub.publish(Notice { kind: Kind::Waiting, pool: Some(pool), key: Some(pool), claim: None });
            }
        }
        let backlog = PAUSE_PER_POD.saturating_mul(cluster.unbound_count().try_into().unwrap_or(u32::MAX));
        drop(cluster);
        sleep(backlog.min(replica.settings().batch_idle / 2).max(PAUSE)).await;
    }
}

fn demand<'a>(queues: &'a Queues, pool: &str) -> impl Iterator<Item = (&'a SmolStr, ClassId)> {
    queues.get(pool).into_iter().flatten().map(|pod| (&pod.uid, pod.class.id))
}

fn queues(replica: &Replica) -> Queues {
    let (mut queues, mut routes) = (Queues::new(), BTreeMap::new());
    let cluster = replica.snapshot();
    for pod in schedule::waiting_pods(&cluster, replica.now()).into_iter().chain(cluster.buffer_pods().cloned()) {
        let pool = routes.entry(pod.class.id).or_insert_with(|| replica.route(&pod.class).unwrap_or_default());
        queues.entry(pool.clone()).or_default().push(pod);
    }
    queues
}
