//! The handle through which the cluster is read.

mod refresh;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::join_all;
use http::Method;
use jiff::Timestamp;
use joiner_planner::Snapshot;
use joiner_planner::history::Entry;
use joiner_planner::model::{Claim, Key};
use tracing::debug;

use crate::api::DEADLINE;
use crate::changes::Hub;
use crate::events::Recorder;
use crate::feed::feed;
use crate::history::Historian;
use crate::store::Store;
use crate::{Api, Dice, Event, Kind, Object, Resource, Subscription, Target, Topic};

/// Tells the wall time. Intervals are measured with `tokio::time`.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

const EVENTS_AT_ONCE: usize = 4;

/// The cluster as one replica sees it. A cheap handle.
#[derive(Clone)]
pub struct Kube(Arc<Inner>);

struct Inner {
    api: Api,
    clock: Clock,
    dice: Dice,
    hub: Arc<Hub>,
    store: Store,
    recorder: Recorder,
    historian: Historian,
    home: String,
}

impl Kube {
    /// `home` is the namespace of Joiner's own records, and `blank` the snapshot that the watches fill.
    pub fn new(api: Api, home: String, watched: BTreeSet<Resource>, blank: Snapshot, clock: Clock, dice: Dice) -> Self {
        let hub = Arc::<Hub>::default();
        let store = Store::new(hub.clone(), watched, blank);
        Self(Arc::new(Inner {
            api,
            clock,
            dice,
            hub,
            store,
            recorder: Recorder::default(),
            historian: Historian::default(),
            home,
        }))
    }

    /// A task for each watched resource, which keeps it in the snapshot for ever.
    pub fn watches(&self, api: Api) -> impl Iterator<Item = impl Future<Output = ()> + use<>> {
        let api = Arc::new(api);
        self.store().watched.iter().map(move |&resource| {
            let (api, kube) = (api.clone(), self.clone());
            async move { feed(&api, kube.dice(), kube.store(), resource, kube.home()).await }
        })
    }

    /// Sends what is [recorded](Self::record), for ever.
    pub async fn send_events(self) {
        let sender = async |_| {
            loop {
                let (event, time) = self.0.recorder.next().await;
                let path = format!("/api/v1/namespaces/{}/events", event.namespace());
                let object = event.to_object(time, self.dice().roll());
                if let Err(error) = self.api().send(Method::POST, &path, Some(&object), DEADLINE).await {
                    debug!(%error, reason = %event.reason, object = %event.about.key.name, "dropped an event");
                }
            }
        };
        join_all((0..EVENTS_AT_ONCE).map(sender)).await;
    }

    /// Queues an entry for the history and the log. Never waits and never fails.
    pub fn chronicle(&self, entry: Entry) {
        self.0.historian.note(entry);
    }

    /// Writes what is [chronicled](Self::chronicle), for ever.
    pub async fn keep_history(self) {
        self.0.historian.keep(self.api(), self.home()).await;
    }

    /// Writes at once what has yet to be written.
    pub async fn flush_history(&self) {
        self.0.historian.flush(self.api(), self.home()).await;
    }

    /// For objects that the snapshot does not hold.
    pub fn api(&self) -> &Api {
        &self.0.api
    }

    pub fn now(&self) -> Timestamp {
        (self.0.clock)()
    }

    pub fn dice(&self) -> &Dice {
        &self.0.dice
    }

    /// The cluster as last seen, with this replica's own writes. Costs a lock and a reference count.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.store().snapshot()
    }

    /// Changes a part of the snapshot that no watch feeds.
    pub fn amend(&self, change: impl FnOnce(&mut Snapshot)) {
        self.store().amend(change);
    }

    /// Whether everything has been listed, and no watch is broken now.
    pub fn is_synced(&self) -> bool {
        self.store().is_synced()
    }

    /// Lists everything again, and counts as out of sync until then. A watch does not say how far behind it is.
    pub fn distrust(&self) {
        self.store().distrust();
    }

    /// Counts the changes that can alter which pool a pod is routed to.
    pub fn routing_revision(&self) -> u64 {
        self.store().routing_revision()
    }

    /// Objects that exist but do not parse. The snapshot lacks them, or holds an older version or a part of a pod.
    pub fn unreadable(&self, resource: Resource) -> Vec<Key> {
        self.store().unreadable(resource)
    }

    /// Waits until the watch has delivered this version, and so every earlier write to objects of its resource.
    pub async fn watch_passed(&self, written: &Target) {
        self.store().passed(written.resource, written.version.unwrap_or(0)).await;
    }

    /// The first item comes at once, and says that everything changed.
    pub fn subscribe(&self, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        self.0.hub.subscribe(topics)
    }

    /// Tells the subscribers of a change that no watch of the snapshot brings.
    pub fn announce(&self, kind: Kind) {
        self.0.hub.publish(kind);
    }

    /// How many changes wait to be read, over all subscribers.
    pub fn unread(&self) -> usize {
        self.0.hub.depth()
    }

    /// Queues an event, unless it repeats a recent one. Never waits and never fails.
    pub fn record(&self, event: Event) {
        self.0.recorder.record(event, self.now());
    }

    /// Records an event on a claim and on its Node.
    pub fn record_on_both(&self, claim: &Claim, event: impl Fn(Target) -> Event) {
        self.record(event(claim.target()));
        if let Some(node) = self.snapshot().node_of(claim) {
            self.record(event(node.target()));
        }
    }

    fn home(&self) -> &str {
        &self.0.home
    }

    pub(crate) fn store(&self) -> &Store {
        &self.0.store
    }
}
