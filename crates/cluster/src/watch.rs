//! Paged list and watch of one collection, for as long as the replica lives.
//!
//! `kube_runtime::watcher` fails a whole page for one object that does not parse, hides the versions that bookmarks
//! carry, and draws its backoff from the system's entropy. This hands each object over as text instead.

use std::pin::pin;
use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt};
use http::Method;
use joiner_planner::backoff::Backoff;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, error};

use crate::{Api, ApiError, Dice};

const PAGE: usize = 500;
const PAGE_DEADLINE: Duration = Duration::from_secs(60);
/// A page that is turned away is asked for again so often, or a long list might never end on a busy server.
const PAGE_RETRIES: u32 = 3;
const WATCH_LASTS: Duration = Duration::from_mins(5);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(2);
const RETRY_ABSENT: Duration = Duration::from_secs(30);
/// How long a collection must be refused before what it held is dropped. An API server that has just started refuses
/// for some seconds, until it has read the roles and the CRDs.
const FORGET_AFTER: Duration = Duration::from_mins(1);
/// The same when there is nothing to drop. The replica is out of sync meanwhile, so this is only a few tries.
const ABSENT_AFTER: Duration = Duration::from_secs(1);
/// A watch that says nothing for this long is taken for dead. The API server sends a bookmark every minute.
const SILENCE: Duration = Duration::from_secs(90);
const COMPLAIN_EVERY: u32 = 30;

/// A local copy of a collection.
pub trait Mirror {
    type Item;
    /// After how long a silence [`Self::is_behind`] is asked.
    const SUSPECT_AFTER: Duration = SILENCE;

    /// Whether a collection that is missing or forbidden counts as empty, once that has lasted.
    fn is_optional(&self) -> bool {
        false
    }
    fn has_content(&self) -> bool {
        false
    }
    /// Whether it knows of a change that the watch should have delivered by now.
    fn is_behind(&self) -> bool {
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
    /// The list is no older than `asked`.
    fn replace(&self, items: Vec<Self::Item>, version: u64, asked: Instant);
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
pub struct WatchEvent<T> {
    pub r#type: EventType,
    pub object: T,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum EventType {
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

/// What carries over from one try to the next.
#[derive(Default)]
struct Progress {
    /// `None` calls for a list.
    version: Option<u64>,
    failures: u32,
    /// Since when no watch has been opened for lack of the right or of the CRD.
    refused_since: Option<Instant>,
}

pub async fn follow<M: Mirror>(api: &Api, dice: &Dice, path: String, mirror: M) {
    let mut progress = Progress::default();
    loop {
        let began = Instant::now();
        match list_and_watch(api, dice, &path, &mirror, &mut progress).await {
            // Even a server that closes every watch at once is not hammered.
            Ok(()) => sleep_until(began + FIRST_RETRY).await,
            Err(error) if mirror.is_optional() && matches!(error.code(), Some(403 | 404)) => {
                debug!(%error, %path, "an optional collection cannot be read");
                sleep(bear_refusal(&mirror, &mut progress)).await;
            }
            Err(error) => {
                mirror.set_connected(false);
                // 410: the version is too old. 504: it is too new, as after etcd was restored.
                if matches!(error.code(), Some(404 | 410 | 504)) {
                    progress.version = None;
                }
                // One failure is routine.
                if progress.failures % COMPLAIN_EVERY == 1 {
                    let hint = if error.code() == Some(404) { "is its CRD installed?" } else { "" };
                    error!(%error, %path, hint, "failed watching the cluster");
                }
                sleep(dice.jitter(Backoff::new(FIRST_RETRY, LAST_RETRY).doubled(progress.failures))).await;
                progress.failures += 1;
            }
        }
    }
}

/// Work goes on with what the collection last held, until the refusal has lasted. Answers with when to try again.
fn bear_refusal(mirror: &impl Mirror, progress: &mut Progress) -> Duration {
    let (lasted, has_content) =
        (progress.refused_since.get_or_insert_with(Instant::now).elapsed(), mirror.has_content());
    let is_settled = lasted >= if has_content { FORGET_AFTER } else { ABSENT_AFTER };
    // With a version it was the watch that was refused, and the next list may still be answered.
    if progress.version.take().is_none() && is_settled {
        mirror.replace(Vec::new(), 0, Instant::now());
    }
    mirror.set_connected(is_settled || has_content);
    if is_settled { RETRY_ABSENT } else { lasted.clamp(FIRST_RETRY, LAST_RETRY) }
}

async fn list_and_watch<M: Mirror>(
    api: &Api,
    dice: &Dice,
    path: &str,
    mirror: &M,
    progress: &mut Progress,
) -> Result<(), ApiError> {
    let from = match progress.version {
        Some(version) => version,
        None => {
            let asked = Instant::now();
            let (items, listed) = list(api, path, |object| mirror.read(object)).await?;
            mirror.replace(items, listed, asked);
            *progress.version.insert(listed)
        }
    };
    let seconds = dice.jitter(WATCH_LASTS).as_secs();
    let query = format!("watch=true&resourceVersion={from}&allowWatchBookmarks=true&timeoutSeconds={seconds}");
    let mut lines = pin!(api.stream(&with_query(path, &query)).await?.lines());
    mirror.set_connected(true);
    progress.refused_since = None;
    let mut silence = Duration::ZERO;
    while silence < SILENCE {
        match timeout(M::SUSPECT_AFTER, lines.next()).await {
            Ok(Some(line)) => {
                let line = line.map_err(ApiError::unknown)?;
                if !line.is_empty() {
                    (progress.version, progress.failures) = (Some(deliver(mirror, &line)?), 0);
                }
                silence = Duration::ZERO;
            }
            Ok(None) => break,
            Err(_) if mirror.is_behind() => {
                progress.version = None;
                break;
            }
            Err(_) => silence += M::SUSPECT_AFTER,
        }
    }
    Ok(())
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
pub(crate) async fn list<T>(
    api: &Api,
    path: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<(Vec<T>, u64), ApiError> {
    let (mut items, mut query) = (Vec::new(), format!("limit={PAGE}"));
    loop {
        let text = page(api, &with_query(path, &query)).await?;
        let page: Page = serde_json::from_str(&text).map_err(ApiError::unknown)?;
        items.extend(page.items.into_iter().flatten().filter_map(|object| read(object.get())));
        if page.metadata.r#continue.is_empty() {
            return Ok((items, page.metadata.version()?));
        }
        query = format!("limit={PAGE}&continue={}", percent_encoded(&page.metadata.r#continue));
    }
}

async fn page(api: &Api, path: &str) -> Result<String, ApiError> {
    let mut retries = 0;
    loop {
        match api.send(Method::GET, path, None, PAGE_DEADLINE).await {
            Err(_) if retries < PAGE_RETRIES && api.is_held(&Method::GET, path) => retries += 1,
            reply => return reply,
        }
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
