//! The rules that launches and evictions stay in proportion to what the run asked for, and that futile ones die down.
//!
//! Counts are of instances and of evictions that took effect. Nothing here reads what Joiner records of its setbacks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels::{self, annotations};
use joiner_cloud::Instance;
use tokio::time::Instant;

use super::object::Object;
use super::referee::{Ruling, require};
use super::store::Store;
use super::surprise::{Surprise, is_agent};

/// An unsettled pod gets a node, and may then be consolidated once.
const TURNS: usize = 2;
/// So many may miss before the brake acts.
const ROUNDS: usize = 2;
const FIRST_PAUSE: Duration = Duration::from_secs(10);
/// Late in a siege a try and its pause take over a minute, and the stretch that is watched is three.
const LATE_TRIES: usize = 3;

#[derive(Default)]
pub struct Bounds {
    /// How many pools have a surprise that can spoil a launch.
    pub spoilt_pools: usize,
    /// Pods that were asked for or given up, or whose node was interrupted, deleted, outdated or undercut.
    unsettled: usize,
    /// The most that were wanted at once. No round needs more nodes than there are pods.
    pods: usize,
    /// Those that have had pods. Each may have a backoff of its own.
    apps: BTreeSet<String>,
    launched: BTreeSet<String>,
    evictions: usize,
    /// By pool.
    streaks: BTreeMap<String, Streak>,
    late: Option<Late>,
    age: Duration,
}

/// A pool's launches since one last ran a pod or the pool was edited.
struct Streak {
    futile: BTreeSet<String>,
    began: Instant,
    /// By app: the most pods that have needed a node at once since then.
    needy: BTreeMap<String, usize>,
}

impl Streak {
    /// What is left of the first rounds. A pool that is tried last may get to them late.
    fn unspent(&self, late: usize) -> usize {
        (ROUNDS * self.needy.values().sum::<usize>()).saturating_sub(self.futile.len().saturating_sub(late))
    }

    fn allowance(&self) -> usize {
        self.needy.values().map(|pods| ROUNDS * pods + tries_within(self.began.elapsed())).sum()
    }
}

/// What has happened in the last stretch of a siege.
struct Late {
    siege: Surprise,
    launches: BTreeMap<String, usize>,
    evictions: usize,
}

impl Bounds {
    pub fn unsettle(&mut self, pods: usize) {
        self.unsettled += pods;
    }

    /// Counts the pods of the chosen nodes, and one for each node that has none yet.
    pub fn unsettle_nodes(&mut self, store: &Store, chosen: impl Fn(&Object) -> bool) {
        for node in store.all("nodes").filter(|node| chosen(node)) {
            self.unsettled += workload(store).filter(|pod| pod.node_name() == node.name()).count().max(1);
        }
    }

    /// An edit may be the cure, so the pool starts afresh. `None` is an edit of them all.
    pub fn edit(&mut self, store: &Store, pool: Option<&str>) {
        self.unsettle_nodes(store, |node| pool.is_none() || node.label(labels::NODE_POOL) == pool);
        self.streaks.retain(|name, _| pool.is_some_and(|pool| pool != name));
    }

    pub fn count_eviction(&mut self) {
        self.evictions += 1;
        self.late.iter_mut().for_each(|late| late.evictions += 1);
    }

    /// `None` ends the watch.
    pub fn watch_siege(&mut self, siege: Option<Surprise>) {
        self.late = siege.map(|siege| Late { siege, launches: BTreeMap::new(), evictions: 0 });
    }

    pub fn judge(&mut self, store: &Store, instances: &[Instance], age: Duration) -> Ruling {
        self.observe(store, instances);
        self.age = age;
        let apps = self.apps.len();
        for (pool, streak) in &self.streaks {
            // One round more may be bought for any pods by a replica whose view is stale.
            let (count, most) = (streak.futile.len(), self.pods + streak.allowance());
            require!(
                count <= most,
                "futile launches: pool {pool} bought {count} in a row that ran no pod, over {most}"
            );
        }
        if let Some(Late { launches, evictions, .. }) = &self.late {
            for (pool, &count) in launches {
                let most = LATE_TRIES * apps + self.streaks.get(pool).map_or(0, |streak| streak.unspent(count));
                require!(count <= most, "launches do not die down: pool {pool} bought {count} late, over {most}");
            }
            let most = LATE_TRIES * self.pods;
            require!(*evictions <= most, "evictions do not die down: {evictions} came late, over {most}");
        }
        require!(self.launched.len() <= self.most_launches(), "too many launches: {self}");
        require!(self.evictions <= self.most_evictions(), "too many evictions: {self}");
        Ok(())
    }

    fn observe(&mut self, store: &Store, instances: &[Instance]) {
        for instance in instances.iter().filter(|instance| self.launched.insert(instance.id.to_string())) {
            let pool = &instance.tags[labels::NODE_POOL];
            let fresh = || Streak { futile: BTreeSet::new(), began: Instant::now(), needy: BTreeMap::new() };
            self.streaks.entry(pool.clone()).or_insert_with(fresh).futile.insert(instance.id.to_string());
            if let Some(late) = self.late.as_mut().filter(|late| late.siege.covers(pool)) {
                *late.launches.entry(pool.clone()).or_default() += 1;
            }
        }
        let is_staying =
            |claim: &&Arc<Object>| !claim.is_deleting() && claim.annotation(annotations::COMMAND).is_none();
        let staying: BTreeSet<_> =
            store.all("nodeclaims").filter(is_staying).filter_map(|it| it.instance_id()).collect();
        let mut pods = 0;
        for pod in workload(store) {
            pods += 1;
            self.apps.extend(pod.label("app").map(String::from));
            self.streaks.retain(|_, streak| !streak.futile.contains(pod.node_name()));
        }
        let needy = workload(store).filter(|pod| !staying.contains(pod.node_name()));
        for (app, count) in needy.filter_map(|pod| pod.label("app")).counts() {
            for streak in self.streaks.values_mut() {
                let most = streak.needy.entry(app.into()).or_default();
                *most = count.max(*most);
            }
        }
        self.pods = self.pods.max(pods);
    }

    /// In a spoilt pool an unsettled pod may also miss twice, and each app is then tried after each pause.
    fn most_launches(&self) -> usize {
        TURNS * self.unsettled
            + self.spoilt_pools * (ROUNDS * self.unsettled + self.apps.len() * tries_within(self.age))
    }

    /// A move to a node that turns out useless is a setback too, and may be repeated as a launch may.
    fn most_evictions(&self) -> usize {
        TURNS * self.unsettled + self.spoilt_pools.min(1) * self.pods * tries_within(self.age)
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (launches, evictions) = (self.launched.len(), self.evictions);
        let (most_launches, most_evictions) = (self.most_launches(), self.most_evictions());
        write!(
            out,
            "{launches}/{most_launches} launches and {evictions}/{most_evictions} evictions in {} s",
            self.age.as_secs()
        )
    }
}

/// One at once, and one after each of the pauses of 10 s, 20 s, 40 s and so on that fit.
pub fn tries_within(time: Duration) -> usize {
    1 + (time.as_secs() / FIRST_PAUSE.as_secs() + 1).ilog2() as usize
}

fn workload(store: &Store) -> impl Iterator<Item = &Object> {
    store.all("pods").map(|pod| &**pod).filter(|pod| !pod.is_deleting() && !is_agent(pod))
}
