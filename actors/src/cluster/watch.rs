//! Paged list and watch of one collection, for as long as the replica lives.
//!
//! `kube_runtime::watcher` fails a whole page for one object that does not parse, hides the versions that bookmarks
//! carry, and draws its backoff from the system's entropy. This hands each object over as text instead.

use std::pin::pin;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use http::{Method, Request, header};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, error};

use crate::api::Api;
use crate::{ApiError, Replica};

const PAGE: usize = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
const CONNECT_DEADLINE: Duration = Duration::from_secs(15);
const WATCH_LASTS: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(2);
const RETRY_ABSENT: Duration = Duration::from_secs(30);
const COMPLAIN_EVERY: u32 = 30;

/// A local copy of a collection.
pub(crate) trait Mirror {
    type Item;
    /// A watch that says nothing for this long is taken for dead. The API server sends a bookmark every minute.
    const SILENCE: Duration = Duration::from_secs(90);
    /// Whether silence calls for a new list, rather than only a new watch.
    const EXPECTS_TRAFFIC: bool = false;

    fn api(replica: &Replica) -> &Api {
        &replica.0.api
    }
    /// Whether a collection that is missing or forbidden counts as empty.
    fn is_optional(&self) -> bool {
        false
    }
    fn read(&self, object: &str) -> Option<Self::Item>;
    /// Reads an object from the watch, for [`Self::apply`].
    fn read_change(&self, object: &str, _deleted: bool) -> Option<Self::Item> {
        self.read(object)
    }
    /// Reads a change in one pass over its line. What this declines goes to [`Self::read_change`], which takes three.
    fn read_event(&self, _line: &str) -> Option<WatchEvent<Self::Item>> {
        None
    }
    /// Knowing it spares reading the object once more.
    fn version(_item: &Self::Item) -> Option<u64> {
        None
    }
    fn replace(&self, items: Vec<Self::Item>, version: u64);
    fn apply(&self, item: Self::Item, deleted: bool);
    fn reached(&self, _version: u64) {}
    fn set_connected(&self, _connected: bool) {}
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: Position,
    #[serde(borrow, default)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
pub(crate) struct WatchEvent<T> {
    pub r#type: EventType,
    pub object: T,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(crate) enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

impl EventType {
    pub fn is_change(self) -> bool {
        matches!(self, Self::Added | Self::Modified | Self::Deleted)
    }
}

/// What is read of any object in a watch, a bookmark or a Status.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    metadata: Position,
    code: u16,
    message: String,
}

pub(crate) async fn follow<M: Mirror>(replica: Replica, path: String, mirror: M) {
    let (mut version, mut failures) = (None, 0);
    loop {
        let began = Instant::now();
        match list_and_watch(&replica, &path, &mirror, &mut version, &mut failures).await {
            // Even a server that closes every watch at once is not hammered.
            Ok(()) => sleep_until(began + FIRST_RETRY).await,
            Err(error) if mirror.is_optional() && matches!(error.code(), Some(403 | 404)) => {
                debug!(%error, %path, "treating a collection as empty");
                mirror.replace(Vec::new(), 0);
                mirror.set_connected(true);
                version = None;
                sleep(RETRY_ABSENT).await;
            }
            Err(error) => {
                mirror.set_connected(false);
                // 410: the version is too old. 504: it is too new, as after etcd was restored.
                if matches!(error.code(), Some(404 | 410 | 504)) {
                    version = None;
                }
                // One failure is routine.
                if failures % COMPLAIN_EVERY == 1 {
                    let hint = if error.code() == Some(404) { "is its CRD installed?" } else { "" };
                    error!(%error, %path, hint, "failed watching the cluster");
                }
                sleep(replica.jitter((FIRST_RETRY * (1 << failures.min(8))).min(LAST_RETRY))).await;
                failures += 1;
            }
        }
    }
}

async fn list_and_watch<M: Mirror>(
    replica: &Replica,
    path: &str,
    mirror: &M,
    version: &mut Option<u64>,
    failures: &mut u32,
) -> Result<(), ApiError> {
    let from = match *version {
        Some(version) => version,
        None => {
            let (items, listed) = list(M::api(replica), path, |object| mirror.read(object)).await?;
            mirror.replace(items, listed);
            *version.insert(listed)
        }
    };
    let seconds = replica.jitter(WATCH_LASTS).as_secs();
    let query = format!("watch=true&resourceVersion={from}&allowWatchBookmarks=true&timeoutSeconds={seconds}");
    let request = Request::get(with_query(path, &query)).header(header::ACCEPT_ENCODING, "identity");
    let opening = M::api(replica).client.request_stream(request.body(Vec::new()).map_err(ApiError::unknown)?);
    let mut lines = pin!(timeout(CONNECT_DEADLINE, opening).await.map_err(ApiError::unknown)??.lines());
    mirror.set_connected(true);
    loop {
        let line = match timeout(M::SILENCE, lines.next()).await {
            Ok(Some(line)) => line.map_err(ApiError::unknown)?,
            Ok(None) => return Ok(()),
            Err(_silence) => {
                *version = version.filter(|_| !M::EXPECTS_TRAFFIC);
                return Ok(());
            }
        };
        if !line.is_empty() {
            *version = Some(deliver(mirror, &line)?);
            *failures = 0;
        }
    }
}

fn deliver<M: Mirror>(mirror: &M, line: &str) -> Result<u64, ApiError> {
    if let Some(WatchEvent { r#type, object }) = mirror.read_event(line)
        && let Some(version) = M::version(&object)
    {
        mirror.apply(object, r#type == EventType::Deleted);
        mirror.reached(version);
        return Ok(version);
    }
    let event: WatchEvent<&RawValue> = serde_json::from_str(line).map_err(ApiError::unknown)?;
    let envelope = || serde_json::from_str::<Envelope>(event.object.get()).map_err(ApiError::unknown);
    let item = match event.r#type {
        EventType::Error => {
            return envelope().and_then(|status| Err(ApiError::from_status(status.code, status.message)));
        }
        EventType::Bookmark => None,
        kind => mirror.read_change(event.object.get(), kind == EventType::Deleted),
    };
    let version = item.as_ref().and_then(M::version).map_or_else(|| envelope()?.metadata.version(), Ok)?;
    if let Some(item) = item {
        mirror.apply(item, event.r#type == EventType::Deleted);
    }
    mirror.reached(version);
    Ok(version)
}

/// A consistent list, and the version that it was taken at.
pub(super) async fn list<T>(
    api: &Api,
    path: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<(Vec<T>, u64), ApiError> {
    let (mut items, mut query) = (Vec::new(), format!("limit={PAGE}"));
    loop {
        let text = api.send(Method::GET, &with_query(path, &query), None, PAGE_DEADLINE).await?;
        let page: Page = serde_json::from_str(&text).map_err(ApiError::unknown)?;
        items.extend(page.items.into_iter().flatten().filter_map(|object| read(object.get())));
        if page.metadata.r#continue.is_empty() {
            return Ok((items, page.metadata.version()?));
        }
        query = format!("limit={PAGE}&continue={}", percent_encoded(&page.metadata.r#continue));
    }
}

impl Position {
    /// Kubernetes promises that the versions of one resource are increasing integers.
    fn version(&self) -> Result<u64, ApiError> {
        let text = &self.resource_version;
        text.parse().map_err(|_| ApiError::unknown(format_args!("resourceVersion {text:?} is not a number")))
    }
}

fn with_query(path: &str, query: &str) -> String {
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}

fn percent_encoded(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
