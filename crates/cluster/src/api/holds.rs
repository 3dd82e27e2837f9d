//! The requests that the API server has asked, with `Retry-After`, not to be sent again yet.
//!
//! A hold covers one method on one path. So a budget that turns an eviction away delays only that pod's.

use std::time::Duration;

use dashmap::DashMap;
use http::{HeaderMap, Method, header};
use tokio::time::{Instant, sleep_until};

/// Priority and fairness asks for 32 s at most. A proxy that asks for hours must not stop a drain for as long.
const LONGEST: Duration = Duration::from_mins(1);

#[derive(Default)]
pub(crate) struct Holds(DashMap<String, Instant>);

impl Holds {
    pub fn heed(&self, method: &Method, path: &str, headers: &HeaderMap) {
        let seconds = headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let Some(wait) = seconds.map(Duration::from_secs) else { return };
        let now = Instant::now();
        self.0.retain(|_, end| now < *end);
        let mut end = self.0.entry(key(method, path)).or_insert(now);
        *end = (now + wait.min(LONGEST)).max(*end);
    }

    pub fn end(&self, method: &Method, path: &str) -> Option<Instant> {
        self.0.get(&key(method, path)).map(|end| *end).filter(|end| Instant::now() < *end)
    }

    /// Does not yield unless there is a hold.
    pub async fn wait(&self, method: &Method, path: &str) {
        while let Some(end) = self.end(method, path) {
            sleep_until(end).await;
        }
    }
}

/// Without the query, which differs from one try of a watch to the next.
fn key(method: &Method, path: &str) -> String {
    format!("{method} {}", path.split('?').next().unwrap_or(path))
}
