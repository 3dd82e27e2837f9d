//! A watch: the changes to one collection in order, each a little late, and later still under a fault.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::json;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::object::Object;
use super::server::{ApiServer, Call, status};
use super::store::{Change, Failure};
use super::wire::Wire;

const BOOKMARK_EVERY: Duration = Duration::from_mins(1);
const DEFAULT_TIMEOUT_SECONDS: u64 = 1800;

struct Watch<F> {
    server: ApiServer,
    wire: Arc<Wire>,
    plural: SmolStr,
    filter: F,
    version: u64,
    resets: u32,
    ends: Instant,
    next_bookmark: Instant,
}

pub fn watch(server: ApiServer, call: &Call) -> BoxStream<'static, String> {
    let version = call.number("resourceVersion").expect("a watch follows a list");
    if version < server.store().compacted {
        let expired = status(&Failure { code: 410, reason: "Expired", message: "too old resource version".into() });
        return stream::iter([line("ERROR", expired)]).boxed();
    }
    let watch = Watch {
        server,
        wire: call.sender.clone(),
        plural: call.address.plural.clone(),
        filter: call.filter(),
        version,
        resets: call.sender.faults().resets,
        ends: Instant::now() + Duration::from_secs(call.number("timeoutSeconds").unwrap_or(DEFAULT_TIMEOUT_SECONDS)),
        next_bookmark: Instant::now() + BOOKMARK_EVERY,
    };
    stream::unfold(watch, |mut watch| async move { Some((watch.next_line().await?, watch)) }).fuse().boxed()
}

impl<F: Fn(&&Arc<Object>) -> bool> Watch<F> {
    async fn next_line(&mut self) -> Option<String> {
        let changed = self.server.store().collection(&self.plural).changed.clone();
        loop {
            if let Some(end) = self.wire.silent_until(&self.plural) {
                sleep_until(end).await;
                continue;
            }
            if Instant::now() >= self.ends || self.wire.faults().resets != self.resets {
                return None;
            }
            if let Some(change) = self.next_change() {
                let behind = self.wire.faults().behind;
                sleep_until(change.at + behind + self.wire.up_to(self.wire.watch_lag)).await;
                self.version = change.after.version();
                match self.kind_of(&change) {
                    Some(kind) => return Some(line(kind, change.after.text())),
                    None => continue,
                }
            }
            if Instant::now() >= self.next_bookmark {
                self.next_bookmark = Instant::now() + BOOKMARK_EVERY;
                self.version = self.server.store().version;
                let metadata = json!({"resourceVersion": self.version.to_string()});
                return Some(line("BOOKMARK", json!({"apiVersion": "v1", "kind": "Bookmark", "metadata": metadata})));
            }
            let _woken_or_due = timeout_at(self.next_bookmark.min(self.ends), changed.notified()).await;
        }
    }

    fn next_change(&self) -> Option<Change> {
        let mut store = self.server.store();
        let history = &store.collection(&self.plural).history;
        history.get(history.partition_point(|change| change.after.version() <= self.version)).cloned()
    }

    /// An object that enters or leaves the selection counts as added or deleted.
    fn kind_of(&self, change: &Change) -> Option<&'static str> {
        let was = change.before.as_ref().is_some_and(|before| (self.filter)(&before));
        match (was, !change.removed && (self.filter)(&&change.after)) {
            (false, true) => Some("ADDED"),
            (true, true) => Some("MODIFIED"),
            (true, false) => Some("DELETED"),
            (false, false) => None,
        }
    }
}

fn line(kind: &str, object: impl std::fmt::Display) -> String {
    format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n")
}
