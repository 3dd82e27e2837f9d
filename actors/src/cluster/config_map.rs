//! Follows one value of one ConfigMap.

use std::collections::BTreeMap;

use serde::Deserialize;
use tokio::time::Instant;

use super::{Mirror, follow};
use crate::Replica;

type Data = BTreeMap<String, String>;

struct Feed<F> {
    key: &'static str,
    on_value: F,
}

#[derive(Deserialize)]
struct ConfigMap {
    #[serde(default)]
    data: Data,
}

impl Replica {
    /// Reports the value whenever it may have changed, for ever. A ConfigMap that may not be read counts as absent.
    pub async fn follow_config_map(self, name: &str, key: &'static str, on_value: impl Fn(Option<&str>)) {
        let namespace = &self.settings().namespace;
        let path = format!("/api/v1/namespaces/{namespace}/configmaps?fieldSelector=metadata.name%3D{name}");
        follow(self, path, Feed { key, on_value }).await;
    }
}

impl<F: Fn(Option<&str>)> Mirror for Feed<F> {
    type Item = Data;

    fn is_optional(&self) -> bool {
        true
    }

    fn read(&self, object: &str) -> Option<Data> {
        serde_json::from_str::<ConfigMap>(object).ok().map(|map| map.data)
    }

    fn replace(&self, maps: Vec<Data>, _version: u64, _asked: Instant) {
        (self.on_value)(maps.first().and_then(|data| data.get(self.key)).map(String::as_str));
    }

    fn apply(&self, data: Data, deleted: bool) {
        (self.on_value)(data.get(self.key).filter(|_| !deleted).map(String::as_str));
    }
}
