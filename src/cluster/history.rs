//! Reads the history that the controller keeps.

use anyhow::anyhow;
use joiner_cluster::history::{LABEL, read};
use joiner_planner::history::{Entry, merged};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::ListParams;

use super::{Connection, Reading};
use crate::input::Remark;
use crate::output::Failure;

impl Connection {
    /// Oldest first. A page that cannot be read becomes a warning of the reading.
    pub async fn history(&self, reading: &mut Reading) -> Result<Vec<Entry>, Failure> {
        let home = reading.leases.as_ref().and_then(|leases| leases.home.as_deref());
        let scope = home.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        let listed =
            self.list::<ConfigMap>(&format!("/api/v1/{scope}configmaps"), &ListParams::default().labels(LABEL)).await;
        let (pages, _) =
            listed.map_err(|error| Failure::cluster(anyhow!("cannot list the history's ConfigMaps: {error}")))?;
        let mut entries = Vec::new();
        for page in pages {
            match read(&page) {
                Ok(found) => entries.extend(found),
                Err(error) => reading.warnings.push(Remark::about(
                    format!("ConfigMap {}", page.name_any()),
                    format!("it cannot be read: {error}"),
                )),
            }
        }
        Ok(merged(entries))
    }
}
