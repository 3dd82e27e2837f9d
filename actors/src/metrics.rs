//! The Metrics actor: keeps what the gauges need beyond the snapshot, where a scrape can read it even if actors hang.

mod advice;

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures::{StreamExt, stream};
use joiner_cluster::{Changes, Kind, Kube, Subscription};
use joiner_telemetry::{History, Observer, PoolCounters, Scope};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::messages::{Planned, Post};
use crate::{Ownership, Stock};

/// Lets changes gather. Kubernetes' own timestamps are whole seconds.
const PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Metrics {
    kube: Kube,
    stock: Stock,
    ownership: Ownership,
    observer: Observer,
    opened: PoolCounters,
    readings: watch::Sender<Readings>,
    has_queue: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Readings {
    pub history: History,
    /// The last of each tenure and gauge. Those of a tenure that has ended are void.
    pub posts: Vec<Arc<Post>>,
}

pub(crate) fn scope(kube: &Kube, stock: &Stock, ownership: &Ownership) -> Scope {
    Scope {
        cluster: kube.snapshot(),
        catalog: stock.catalog(),
        is_synced: kube.is_synced(),
        pools: ownership.owned_pools().into_iter().collect(),
        duties: ownership.holds_duties(),
        now: kube.now(),
    }
}

impl Metrics {
    pub fn new(
        kube: Kube,
        stock: Stock,
        ownership: Ownership,
        readings: watch::Sender<Readings>,
        has_queue: bool,
    ) -> Self {
        Self {
            kube,
            stock,
            ownership,
            observer: Observer::default(),
            opened: PoolCounters::default(),
            readings,
            has_queue,
        }
    }

    fn observe(&mut self, changes: &Changes) {
        let scope = scope(&self.kube, &self.stock, &self.ownership);
        for name in changes.keys(Kind::Pools).filter(|name| scope.pools.contains_key(*name)) {
            self.open(name);
        }
        self.observer.observe(&scope, changes).into_iter().for_each(|event| self.kube.record(event));
        self.publish();
    }

    fn open(&mut self, name: &str) {
        let cluster = self.kube.snapshot();
        let Some(pool) = cluster.pools.get(name) else { return };
        self.opened.open(&cluster, pool);
        advice::of(pool, self.has_queue).into_iter().for_each(|event| self.kube.record(event));
    }

    fn publish(&self) {
        self.readings.send_modify(|readings| readings.history = self.observer.history.clone());
    }
}

impl Actor for Metrics {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        joiner_telemetry::open_replica();
        let kinds = [Kind::Pools, Kind::NodeClasses, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Unbound];
        let topics = kinds.into_iter().chain([Kind::Buffers, Kind::Sync]).map(Kind::any);
        // The pause begins when the last changes have been handled, however long that took.
        let next = |(mut changes, pause): (Subscription, Duration)| async move {
            sleep(pause).await;
            Some((changes.next().await?, (changes, PAUSE)))
        };
        ctx.add_stream(stream::unfold((self.kube.subscribe(topics), Duration::ZERO), next));
    }
}

impl StreamHandler<Changes> for Metrics {
    fn handle(&mut self, changes: Changes, _: &mut Context<Self>) {
        self.observe(&changes);
    }
}

impl Handler<Planned> for Metrics {
    type Result = ();

    fn handle(&mut self, Planned { placed, unplaced, at }: Planned, _: &mut Context<Self>) {
        self.observer.planned(&placed, true, at);
        self.observer.planned(&unplaced, false, at);
        self.publish();
    }
}

impl Handler<Post> for Metrics {
    type Result = ();

    fn handle(&mut self, post: Post, _: &mut Context<Self>) {
        // The winning of a pool is no change in the cluster, and this is the first that is heard of it.
        if !self.opened.has(post.tenure.pool()) {
            self.open(post.tenure.pool());
        }
        self.readings.send_modify(|Readings { posts, .. }| {
            posts.retain(|old| !(old.tenure.has_ended() || (old.gauge == post.gauge && old.tenure == post.tenure)));
            posts.push(Arc::new(post));
        });
    }
}
