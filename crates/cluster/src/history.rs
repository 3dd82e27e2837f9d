//! Keeps the history in a fixed set of ConfigMaps.
//!
//! All replicas add lines of JSON to one head, by compare-and-swap. A full head is compressed into the oldest page of a
//! ring. etcd keeps every version of an object until it compacts, so the larger the head, the less often it is written.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::time::Duration;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::Method;
use itertools::Itertools;
use joiner_planner::history::{self, Entry};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;
use tracing::{debug, error, info};

use crate::api::DEADLINE;
use crate::{Api, ApiError};

/// The label of every page.
pub const LABEL: &str = "joiner.sh/history";
pub const HEAD: &str = "joiner-history";
/// The chart grants the right to each by name.
const PAGES: u64 = 64;
const HEAD_BYTES: usize = 256 << 10;
/// What a replica writes to etcd in a second, at most.
const BYTES_A_SECOND: usize = 32 << 10;
/// Shorter than any drain, so that a replica that dies with an entry leaves a claim from which to write it again.
const GATHER: Duration = Duration::from_secs(2);
const AFTER_REFUSAL: Duration = Duration::from_mins(1);
/// While it cannot be written, the oldest beyond these are dropped. They are in the log.
const MOST_UNWRITTEN: usize = 5000;

#[derive(Default)]
pub(crate) struct Historian {
    fresh: parking_lot::Mutex<Vec<Entry>>,
    arrived: Notify,
    unwritten: Mutex<VecDeque<String>>,
}

impl Historian {
    pub fn note(&self, entry: Entry) {
        self.fresh.lock().push(entry);
        self.arrived.notify_one();
    }

    pub async fn keep(&self, api: &Api, namespace: &str) {
        loop {
            self.arrived.notified().await;
            sleep(GATHER).await;
            sleep(self.flush(api, namespace).await).await;
        }
    }

    /// Answers with how long to leave the head alone.
    pub async fn flush(&self, api: &Api, namespace: &str) -> Duration {
        let mut lines = self.unwritten.lock().await;
        let fresh = history::merged(std::mem::take(&mut *self.fresh.lock()));
        lines.extend(fresh.iter().inspect(|entry| log(entry)).map(|entry| format!("{}\n", json!(entry))));
        let surplus = lines.len().saturating_sub(MOST_UNWRITTEN);
        lines.drain(..surplus);
        if lines.is_empty() {
            return Duration::ZERO;
        }
        let outcome = append(api, namespace, &mut lines).await;
        if !lines.is_empty() {
            self.arrived.notify_one();
        }
        match outcome {
            Ok(bytes) => Duration::from_secs((bytes / BYTES_A_SECOND) as u64),
            Err(error @ ApiError::Refused { code, .. }) if code != 429 => {
                error!(%error, config_map = HEAD, "could not write the history");
                AFTER_REFUSAL
            }
            Err(error) => {
                debug!(%error, config_map = HEAD, "could not write the history");
                Duration::ZERO
            }
        }
    }
}

fn log(entry: &Entry) {
    info!(
        change = json!(entry.change).as_str(),
        node = %entry.node,
        NodeClaim = %entry.node_claim,
        NodePool = %entry.pool,
        "instance-type" = %entry.instance_type,
        "capacity-type" = %entry.capacity_type,
        zone = %entry.zone,
        reason = %entry.reason,
        detail = entry.detail,
        "hourly-cost" = entry.hourly_cost,
        "hourly-saving" = entry.hourly_saving,
        "pod-count" = entry.pod_count(),
        workloads = entry.pods.keys().join(", "),
        "decision"
    );
}

/// Takes the lines that it has written off the queue, and answers with the size of the head.
async fn append(api: &Api, namespace: &str, lines: &mut VecDeque<String>) -> Result<usize, ApiError> {
    let head = Page::open(api, namespace, HEAD).await?;
    let mut data = head.object.data.clone().unwrap_or_default();
    let mut text = data.remove("entries").unwrap_or_default();
    let mut turn: u64 = data.get("turn").and_then(|turn| turn.parse().ok()).unwrap_or(0);
    // Nobody adds to a full head, so replicas that archive it at once write the same.
    if text.len() >= HEAD_BYTES {
        let packed = ByteString(compress(&std::mem::take(&mut text)).map_err(ApiError::unknown)?);
        let page = Page::open(api, namespace, &format!("{HEAD}-{}", turn % PAGES)).await?;
        page.write(api, json!({ "binaryData": { "entries.gz": packed } })).await?;
        turn += 1;
    }
    let mut taken = 0;
    while let Some(line) = lines.get(taken).filter(|_| text.len() < HEAD_BYTES) {
        text += line;
        taken += 1;
    }
    head.write(api, json!({ "data": { "entries": text, "turn": turn.to_string() } })).await?;
    lines.drain(..taken);
    Ok(text.len())
}

struct Page {
    path: String,
    object: ConfigMap,
}

impl Page {
    /// Creates it if need be. The apply holds no data, so it changes nothing in one that exists.
    async fn open(api: &Api, namespace: &str, name: &str) -> Result<Self, ApiError> {
        let path = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
        let metadata = json!({ "name": name, "namespace": namespace, "labels": { LABEL: "1" } });
        let reply = api.apply(&path, &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata })).await?;
        Ok(Self { path, object: serde_json::from_str(&reply).map_err(ApiError::unknown)? })
    }

    async fn write(&self, api: &Api, mut patch: Value) -> Result<(), ApiError> {
        patch["metadata"]["resourceVersion"] = json!(self.object.metadata.resource_version);
        api.send(Method::PATCH, &self.path, Some(&patch), DEADLINE).await.map(drop)
    }
}

fn compress(text: &str) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes())?;
    encoder.finish()
}

/// The entries of one page. A line that cannot be read, as one of a later release may be, is passed over.
pub fn read(page: &ConfigMap) -> io::Result<Vec<Entry>> {
    let mut text = page.data.as_ref().and_then(|data| data.get("entries")).cloned().unwrap_or_default();
    if let Some(ByteString(packed)) = page.binary_data.as_ref().and_then(|data| data.get("entries.gz")) {
        // No ConfigMap, and so no head, is larger.
        GzDecoder::new(&packed[..]).take(1 << 20).read_to_string(&mut text)?;
    }
    Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
