//! The Cluster actor: watches everything in the snapshot.

mod config_map;
mod editor;
mod entry;
mod salvage;
mod store;
pub mod survey;
mod watch;

use std::collections::BTreeSet;
use std::pin::pin;

use futures::future;
use itertools::Itertools;
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::error;

pub(crate) use self::entry::Entry;
pub(crate) use self::store::Store;
use self::watch::WatchEvent;
pub(crate) use self::watch::{Mirror, follow};
use crate::api::Api;
use crate::{ApiError, Object, Replica, Resource, Target, Tenure};

pub(crate) fn start(replica: &Replica, life: &Tenure) {
    for resource in replica.0.store.watched.clone() {
        life.spawn(feed(replica.clone(), resource));
    }
}

async fn feed(replica: Replica, resource: Resource) {
    loop {
        let following = follow(replica.clone(), resource.path(""), Feed { replica: replica.clone(), resource });
        future::select(pin!(replica.0.store.distrusted()), pin!(following)).await;
        replica.0.store.set_connected(resource, false);
    }
}

/// Feeds one resource into the store.
struct Feed {
    replica: Replica,
    resource: Resource,
}

impl Mirror for Feed {
    type Item = Entry;

    fn api(replica: &Replica) -> &Api {
        &replica.0.watch_api
    }

    fn is_optional(&self) -> bool {
        self.resource.is_optional()
    }

    fn has_content(&self) -> bool {
        !editor::keys(&self.replica.snapshot(), self.resource).is_empty()
    }

    fn read(&self, object: &str) -> Option<Entry> {
        read(self.resource, object)
    }

    fn read_change(&self, object: &str, deleted: bool) -> Option<Entry> {
        let skips = |target: &Target| deleted || self.replica.0.store.has_folded(target);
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
        self.replica.0.store.replace(self.resource, entries, version);
    }

    fn apply(&self, entry: Entry, deleted: bool) {
        self.replica.0.store.apply(entry, deleted);
    }

    fn reached(&self, version: u64) {
        self.replica.0.store.advance(self.resource, version);
    }

    fn set_connected(&self, connected: bool) {
        self.replica.0.store.set_connected(self.resource, connected);
    }
}

fn read(resource: Resource, object: &str) -> Option<Entry> {
    identified(resource, Entry::read(resource, object))
}

fn identified(resource: Resource, entry: serde_json::Result<Entry>) -> Option<Entry> {
    entry.inspect_err(|error| error!(%error, kind = resource.kind(), "skipping an object")).ok()
}

pub(crate) async fn refresh_pods(replica: &Replica, node: &str) -> Result<(), ApiError> {
    let path = format!("{}?fieldSelector=spec.nodeName%3D{node}", Resource::Pods.path(""));
    let _turn = replica.0.api.turn_to_list(Resource::Pods).await?;
    let (entries, _) = watch::list(&replica.0.api, &path, |object| read(Resource::Pods, object)).await?;
    entries.into_iter().for_each(|entry| replica.0.store.fold(entry));
    Ok(())
}

/// Reads the objects that carry a pool's label, or all of them, into the snapshot. Answers with their names.
async fn fold_labelled(
    replica: &Replica,
    resource: Resource,
    pool: Option<&str>,
) -> Result<BTreeSet<SmolStr>, ApiError> {
    const POOL_LABEL: &str = "karpenter.sh%2Fnodepool";
    const LONGEST_LABEL: usize = 63;
    let selector = match pool {
        None => String::new(),
        Some("") => format!("?labelSelector=%21{POOL_LABEL}"),
        Some(pool) if pool.len() > LONGEST_LABEL => return Ok(BTreeSet::new()),
        Some(pool) => format!("?labelSelector={POOL_LABEL}%3D{pool}"),
    };
    let path = resource.path("") + &selector;
    let (entries, _) = watch::list(&replica.0.api, &path, |object| read(resource, object)).await?;
    let listed = entries.iter().map(|entry| entry.target.key.name.clone()).collect();
    entries.into_iter().for_each(|entry| replica.0.store.fold(entry));
    Ok(listed)
}

/// The Nodes come second, so that none is older than its claim: an initialized claim without one has no room for pods.
pub(crate) async fn refresh_pool(replica: &Replica, pool: &str) -> Result<(), ApiError> {
    refresh_claims(replica, Some(pool)).await?;
    if replica.snapshot().claims_in(pool).any(|claim| claim.is_launched()) {
        fold_labelled(replica, Resource::Nodes, Some(pool)).await?;
    }
    Ok(())
}

pub(crate) async fn refresh_claims(replica: &Replica, pool: Option<&str>) -> Result<(), ApiError> {
    let before = replica.snapshot();
    let listed = fold_labelled(replica, Resource::Claims, pool).await?;
    let known = match pool {
        Some(pool) => before.claims_in(pool).collect_vec(),
        None => before.claims().values().collect(),
    };
    // Each may be gone, or may only have had its label changed.
    for claim in known.into_iter().filter(|claim| !listed.contains(&claim.name)) {
        match replica.refresh(claim.target()).await {
            Ok(_) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
