//! Follows one value of one ConfigMap.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_runtime::watcher::watch_object;
use tracing::debug;

/// The right to read it may be withheld for good.
const RETRY: Duration = Duration::from_secs(30);

/// Reports the value whenever it may have changed, for ever.
pub async fn follow_config_map(
    maps: kube::Api<ConfigMap>,
    name: &str,
    key: &str,
    mut on_value: impl FnMut(Option<&str>),
) {
    let mut versions = pin!(watch_object(maps, name));
    while let Some(version) = versions.next().await {
        match version {
            Ok(map) => on_value(map.and_then(|map| map.data?.remove(key)).as_deref()),
            Err(error) => {
                debug!(%error, config_map = name, "could not watch a config map");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}
