//! Tells actors what changed. Notices merge until they are read, and reach only those who asked for them.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures::Stream;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::time::{Sleep, sleep};

/// After an item, notices gather for this long. A busy cluster would otherwise wake every subscriber for every pod.
const GATHER: Duration = Duration::from_millis(40);

/// What changed. Each says what its keys are, and which pool hears of it through [`Kind::of`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Pool names; the pool itself.
    Pools,
    /// Claim names; the claim's pool.
    Claims,
    /// Node names; the node's pool. A mere heartbeat is not a change.
    Nodes,
    /// Names of the nodes whose bound pods changed; the node's pool.
    Pods,
    /// Names of the nodes whose volume attachments changed; the node's pool.
    Attachments,
    /// Class names; the pools that use the class.
    NodeClasses,
    /// The rest belong to no pool, and are heard through [`Kind::any`]. Pods with no node; no keys.
    Unbound,
    /// Overlay names.
    Overlays,
    /// Types, prices or overlays. No keys.
    Catalog,
    /// Shortages or failing pools. No keys.
    Shortages,
    /// Namespaces whose budgets changed.
    Pdbs,
    /// DaemonSets, namespaces, devices, volumes and their classes and limits. No keys.
    Constraints,
    /// CapacityBuffers, or the pods that they resolve to. No keys.
    Buffers,
    /// ProvisioningRequests, their templates, or PodGroups. No keys.
    Gangs,
    /// The view fell out of sync, or caught up. No keys.
    Sync,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic(Kind, Option<SmolStr>);

impl Kind {
    pub fn of(self, pool: &str) -> Topic {
        Topic(self, Some(pool.into()))
    }

    pub fn any(self) -> Topic {
        Topic(self, None)
    }
}

/// Everything that changed since the subscriber last looked.
#[derive(Debug, Default)]
pub struct Changes {
    /// Set on the first item, which has no keys: read the whole snapshot.
    pub everything: bool,
    /// The claims that changed or went, or whose node, pods or attachments did.
    pub claims: BTreeSet<SmolStr>,
    keys: BTreeMap<Kind, BTreeSet<SmolStr>>,
}

impl Changes {
    pub fn has(&self, kind: Kind) -> bool {
        self.everything || self.keys.contains_key(&kind)
    }

    pub fn keys(&self, kind: Kind) -> impl Iterator<Item = &SmolStr> {
        self.keys.get(&kind).into_iter().flatten()
    }
}

/// One change, on its way to the subscribers.
pub(crate) struct Notice<'a> {
    pub kind: Kind,
    pub pool: Option<&'a SmolStr>,
    pub key: Option<&'a SmolStr>,
    pub claim: Option<&'a SmolStr>,
}

impl From<Kind> for Notice<'_> {
    fn from(kind: Kind) -> Self {
        Self { kind, pool: None, key: None, claim: None }
    }
}

#[derive(Default)]
pub(crate) struct Hub(Mutex<Mailboxes>);

#[derive(Default)]
struct Mailboxes {
    next_id: u64,
    listeners: BTreeMap<Topic, BTreeSet<u64>>,
    unread: BTreeMap<u64, Changes>,
    asleep: BTreeMap<u64, Waker>,
}

impl Hub {
    pub fn subscribe(self: &Arc<Self>, topics: impl IntoIterator<Item = Topic>) -> Subscription {
        let topics: Vec<_> = topics.into_iter().collect();
        let mut boxes = self.0.lock();
        boxes.next_id += 1;
        let id = boxes.next_id;
        for topic in &topics {
            boxes.listeners.entry(topic.clone()).or_default().insert(id);
        }
        boxes.unread.insert(id, Changes { everything: true, ..Changes::default() });
        Subscription { hub: self.clone(), id, topics, gathering: None }
    }

    pub fn publish<'a>(&self, notice: impl Into<Notice<'a>>) {
        let Notice { kind, pool, key, claim } = notice.into();
        let Mailboxes { listeners, unread, asleep, .. } = &mut *self.0.lock();
        let topics = [Some(kind.any()), pool.map(|pool| Topic(kind, Some(pool.clone())))];
        for id in topics.iter().flatten().filter_map(|topic| listeners.get(topic)).flatten() {
            let changes = unread.entry(*id).or_default();
            changes.keys.entry(kind).or_default().extend(key.cloned());
            changes.claims.extend(claim.cloned());
            if let Some(waker) = asleep.remove(id) {
                waker.wake();
            }
        }
    }

    /// How many keys wait to be read, over all subscribers.
    pub fn depth(&self) -> usize {
        self.0.lock().unread.values().flat_map(|changes| changes.keys.values()).map(|keys| keys.len().max(1)).sum()
    }
}

/// An endless stream. Hand it to `ctx.add_stream`, or await `next()`.
pub struct Subscription {
    hub: Arc<Hub>,
    id: u64,
    topics: Vec<Topic>,
    gathering: Option<Pin<Box<Sleep>>>,
}

impl Stream for Subscription {
    type Item = Changes;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Changes>> {
        let Self { hub, id, gathering, .. } = self.get_mut();
        if let Some(pause) = gathering {
            ready!(pause.as_mut().poll(context));
            *gathering = None;
        }
        let mut boxes = hub.0.lock();
        match boxes.unread.remove(id) {
            Some(changes) => {
                *gathering = Some(Box::pin(sleep(GATHER)));
                Poll::Ready(Some(changes))
            }
            None => {
                boxes.asleep.insert(*id, context.waker().clone());
                Poll::Pending
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut boxes = self.hub.0.lock();
        boxes.unread.remove(&self.id);
        boxes.asleep.remove(&self.id);
        for topic in &self.topics {
            if boxes.listeners.get_mut(topic).is_some_and(|ids| ids.remove(&self.id) && ids.is_empty()) {
                boxes.listeners.remove(topic);
            }
        }
    }
}
