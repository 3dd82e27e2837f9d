//! The snapshot, fed by watches and by the replies to this replica's own requests.
//!
//! A reply can overtake the watch, or be overtaken by it. Whichever comes first, no object goes back to an older
//! version, and none that is known to be gone comes back.

mod editor;
mod entry;
mod salvage;
pub mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use joiner_planner::Snapshot;
use joiner_planner::model::Key;
use parking_lot::Mutex;
use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tracing::error;

use self::editor::Editor;
pub(crate) use self::entry::Entry;
use self::entry::{Content, Reading};
use crate::changes::Hub;
use crate::{Kind, Resource, Target};

pub(crate) struct Store {
    hub: Arc<Hub>,
    pub watched: BTreeSet<Resource>,
    distrusted: Notify,
    state: Mutex<State>,
    advanced: [Notify; Resource::ALL.len()],
}

#[derive(Default)]
struct State {
    snapshot: Arc<Snapshot>,
    tracks: [Track; Resource::ALL.len()],
    /// The watched resources whose watch is not running.
    broken: BTreeSet<Resource>,
    routing_revision: u64,
}

/// How far the view of one resource has got.
#[derive(Default)]
struct Track {
    /// The watch has delivered everything up to this version.
    cursor: u64,
    /// Objects that a reply has taken beyond the cursor.
    ahead: BTreeMap<Key, u64>,
    /// The uids of objects that a reply has shown to be gone, until the watch says so too.
    gone: BTreeSet<SmolStr>,
    unreadable: BTreeSet<Key>,
}

impl Store {
    pub fn new(hub: Arc<Hub>, watched: BTreeSet<Resource>, blank: Snapshot) -> Self {
        let state = Mutex::new(State { snapshot: blank.into(), broken: watched.clone(), ..State::default() });
        Self { hub, watched, distrusted: Notify::new(), state, advanced: Default::default() }
    }

    pub fn distrust(&self) {
        self.state.lock().broken = self.watched.clone();
        self.distrusted.notify_waiters();
        self.hub.publish(Kind::Sync);
    }

    pub fn distrusted(&self) -> Notified<'_> {
        self.distrusted.notified()
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.state.lock().snapshot.clone()
    }

    pub fn amend(&self, change: impl FnOnce(&mut Snapshot)) {
        change(Arc::make_mut(&mut self.state.lock().snapshot));
    }

    pub fn routing_revision(&self) -> u64 {
        self.state.lock().routing_revision
    }

    pub fn is_synced(&self) -> bool {
        self.state.lock().broken.is_empty()
    }

    pub fn unreadable(&self, resource: Resource) -> Vec<Key> {
        self.state.lock().track(resource).unreadable.iter().cloned().collect()
    }

    pub async fn passed(&self, resource: Resource, version: u64) {
        loop {
            let advanced = self.advanced[resource as usize].notified();
            if self.state.lock().track(resource).cursor >= version {
                return;
            }
            advanced.await;
        }
    }

    /// Whether the watch has brought this version of the object, or a later one.
    pub fn has_watched(&self, target: &Target) -> bool {
        Some(self.state.lock().track(target.resource).cursor) >= target.version
    }

    /// Whether a reply has.
    pub fn has_folded(&self, target: &Target) -> bool {
        let mut state = self.state.lock();
        let ahead = state.track(target.resource).ahead.get(&target.key);
        ahead.zip(target.version).is_some_and(|(&ahead, version)| ahead >= version)
    }

    /// Takes in an object from a reply.
    pub fn fold(&self, entry: Entry) {
        if matches!(entry.reading, Reading::Skipped) {
            return;
        }
        let mut state = self.state.lock();
        let (track, version) = (state.track(entry.target.resource), entry.target.version.unwrap_or(0));
        if version > track.cursor && !track.is_beyond(&entry.target.key, version) {
            track.ahead.insert(entry.target.key.clone(), version);
            state.put(entry, &self.hub);
        }
    }

    /// Takes in a reply that says the object is gone. Without a uid that could be news of an earlier namesake.
    pub fn forget(&self, target: &Target) {
        let mut state = self.state.lock();
        if editor::uid(&state.snapshot, target.resource, &target.key).is_some_and(|uid| uid == target.uid) {
            state.track(target.resource).gone.insert(target.uid.clone());
            // If the name is marked unreadable, that may be for a later namesake. The watch will clear it.
            state.editor(&self.hub).remove(target.resource, &target.key);
        }
    }

    pub fn apply(&self, entry: Entry, deleted: bool) {
        let mut state = self.state.lock();
        let Target { resource, key, uid, version } = &entry.target;
        let (track, version) = (state.track(*resource), version.unwrap_or(0));
        track.cursor = track.cursor.max(version);
        if deleted {
            track.gone.remove(uid);
        }
        if track.is_beyond(key, version) {
            return;
        }
        track.ahead.remove(key);
        if deleted { state.remove(*resource, key, &self.hub) } else { state.put(entry, &self.hub) }
    }

    /// Swaps a whole list in under one lock, so that nobody sees half of it.
    pub fn replace(&self, resource: Resource, entries: Vec<Entry>, version: u64) {
        let mut state = self.state.lock();
        let mut missing: BTreeSet<_> = editor::keys(&state.snapshot, resource).into_iter().collect();
        let track = state.track(resource);
        // Versions go back only when etcd is restored, and then nothing remembered of them holds.
        if version < track.cursor {
            *track = Track::default();
        }
        track.cursor = version;
        track.ahead.retain(|_, ahead| *ahead > version);
        let listed = entries.iter().map(|entry| &entry.target.uid);
        track.gone = listed.filter(|uid| track.gone.contains(*uid)).cloned().collect();
        missing.extend(track.unreadable.iter().cloned());
        missing.retain(|key| !track.ahead.contains_key(key));
        for entry in entries {
            missing.remove(&entry.target.key);
            if !state.track(resource).ahead.contains_key(&entry.target.key) {
                state.put(entry, &self.hub);
            }
        }
        missing.iter().for_each(|key| state.remove(resource, key, &self.hub));
        self.advanced[resource as usize].notify_waiters();
    }

    pub fn advance(&self, resource: Resource, version: u64) {
        self.state.lock().track(resource).cursor = version;
        self.advanced[resource as usize].notify_waiters();
    }

    pub fn set_connected(&self, resource: Resource, connected: bool) {
        let broken = &mut self.state.lock().broken;
        let was_synced = broken.is_empty();
        if connected {
            broken.remove(&resource);
        } else {
            broken.insert(resource);
        }
        if broken.is_empty() != was_synced {
            self.hub.publish(Kind::Sync);
        }
    }
}

impl State {
    fn track(&mut self, resource: Resource) -> &mut Track {
        &mut self.tracks[resource as usize]
    }

    fn put(&mut self, entry: Entry, hub: &Hub) {
        let Target { resource, key, uid, .. } = entry.target;
        let track = self.track(resource);
        match entry.reading {
            _ if track.gone.contains(&uid) => {}
            Reading::Skipped => {}
            Reading::Read(content) => {
                track.unreadable.remove(&key);
                self.editor(hub).put(&key, content);
            }
            Reading::Foreign => self.remove(resource, &key, hub),
            // Dropping the last good version would make the object's node look empty, or its instance unclaimed.
            Reading::Failed(error, part) => {
                if track.unreadable.insert(key.clone()) {
                    let (namespace, name) = (key.namespace.as_str(), key.name.as_str());
                    error!(%error, kind = resource.kind(), namespace, name, "an object cannot be read");
                }
                if let Some(mut pod) = part {
                    // What it asks for is better known from a version that could be read.
                    if let Some(old) = self.snapshot.pods().get(&key).filter(|old| old.uid == uid) {
                        pod.class = old.class.clone();
                    }
                    self.editor(hub).put(&key, Content::Pod(pod));
                }
            }
        }
    }

    fn remove(&mut self, resource: Resource, key: &Key, hub: &Hub) {
        self.track(resource).unreadable.remove(key);
        self.editor(hub).remove(resource, key);
    }

    fn editor<'a>(&'a mut self, hub: &'a Hub) -> Editor<'a> {
        Editor { snapshot: Arc::make_mut(&mut self.snapshot), hub, routing_revision: &mut self.routing_revision }
    }
}

impl Track {
    fn is_beyond(&self, key: &Key, version: u64) -> bool {
        self.ahead.get(key).is_some_and(|ahead| *ahead > version)
    }
}
