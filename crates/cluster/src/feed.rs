//! Feeds the watch of one resource into the store.

use std::pin::pin;

use futures::future;
use tokio::time::Instant;
use tracing::error;

use crate::store::{Entry, Store};
use crate::watch::{Mirror, WatchEvent, follow};
use crate::{Api, Dice, Resource, Target};

pub(crate) async fn feed(api: &Api, dice: &Dice, store: &Store, resource: Resource, home: &str) {
    loop {
        let following = follow(api, dice, resource.watched_path(home), Feed { store, resource });
        future::select(pin!(store.distrusted()), pin!(following)).await;
        store.set_connected(resource, false);
    }
}

struct Feed<'a> {
    store: &'a Store,
    resource: Resource,
}

impl Mirror for Feed<'_> {
    type Item = Entry;

    fn is_optional(&self) -> bool {
        self.resource.is_optional()
    }

    fn has_content(&self) -> bool {
        !crate::survey::keys(&self.store.snapshot(), self.resource).is_empty()
    }

    fn read(&self, object: &str) -> Option<Entry> {
        read(self.resource, object)
    }

    fn read_change(&self, object: &str, deleted: bool) -> Option<Entry> {
        let skips = |target: &Target| deleted || self.store.has_folded(target);
        identified(self.resource, Entry::read_unless(self.resource, object, skips))
    }

    fn read_event(&self, line: &str) -> Option<WatchEvent<Entry>> {
        let line = Some(line).filter(|_| self.resource == Resource::Pods)?;
        let WatchEvent { r#type, object } = serde_json::from_str(line).ok()?;
        r#type.is_change().then_some(WatchEvent { r#type, object: Entry::of_pod(object)? })
    }

    fn version(entry: &Entry) -> Option<u64> {
        entry.target.version
    }

    fn replace(&self, entries: Vec<Entry>, version: u64, _asked: Instant) {
        self.store.replace(self.resource, entries, version);
    }

    fn apply(&self, entry: Entry, deleted: bool) {
        self.store.apply(entry, deleted);
    }

    fn reached(&self, version: u64) {
        self.store.advance(self.resource, version);
    }

    fn set_connected(&self, connected: bool) {
        self.store.set_connected(self.resource, connected);
    }
}

pub(crate) fn read(resource: Resource, object: &str) -> Option<Entry> {
    identified(resource, Entry::read(resource, object))
}

fn identified(resource: Resource, entry: serde_json::Result<Entry>) -> Option<Entry> {
    entry.inspect_err(|error| error!(%error, kind = resource.kind(), "skipping an object")).ok()
}
