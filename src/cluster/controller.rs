//! The Deployment of Joiner or Karpenter, which tells how the cluster's controller is set.

use std::collections::BTreeMap;

use kube::api::ListParams;
use serde_json::Value;

use super::{Connection, ReadError};
use crate::settings::Settings;

const QUEUE: &str = "INTERRUPTION_QUEUE";

#[derive(Debug, Clone)]
pub struct Controller {
    pub namespace: String,
    pub name: String,
    pub is_joiner: bool,
    pub service_account: String,
    pub wanted: u64,
    pub ready: u64,
    /// Those that are written out in the Deployment, by the name of their variable.
    settings: BTreeMap<String, String>,
    /// Others may come from a ConfigMap or a Secret.
    pub has_unseen_settings: bool,
}

impl Controller {
    /// During a migration there are two, and the one that runs counts.
    pub async fn find(connection: &Connection, namespace: Option<&str>) -> Result<Option<Self>, ReadError> {
        let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        let named = ListParams::default().labels("app.kubernetes.io/name in (karpenter,joiner)");
        let (found, _) = connection.list::<Value>(&format!("/apis/apps/v1/{scope}deployments"), &named).await?;
        Ok(found.iter().map(Self::new).max_by_key(|it| (it.wanted > 0, it.is_joiner)))
    }

    fn new(deployment: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let (metadata, pod) = (&deployment["metadata"], &deployment["spec"]["template"]["spec"]);
        let container = &pod["containers"][0];
        let variables =
            container["env"].as_array().into_iter().flatten().map(|it| (text(&it["name"]), text(&it["value"])));
        let arguments: Vec<_> = container["args"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let flags = arguments.iter().enumerate().filter_map(|(at, argument)| {
            let (flag, next) = (argument.strip_prefix("--")?, arguments.get(at + 1).filter(|it| !it.starts_with("--")));
            Some(flag.split_once('=').unwrap_or((flag, next.map_or("true", |value| value))))
        });
        let flags = flags.map(|(name, value)| (name.to_uppercase().replace('-', "_"), value.to_owned()));
        Self {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            is_joiner: [&container["image"], &metadata["labels"]["helm.sh/chart"]]
                .iter()
                .any(|it| text(it).contains("joiner")),
            service_account: pod["serviceAccountName"].as_str().unwrap_or("default").into(),
            wanted: deployment["spec"]["replicas"].as_u64().unwrap_or(1),
            ready: deployment["status"]["readyReplicas"].as_u64().unwrap_or(0),
            has_unseen_settings: container["envFrom"].is_array()
                || container["env"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .any(|it| it["name"] == QUEUE && it["valueFrom"].is_object()),
            settings: variables.chain(flags).filter(|(_, value)| !value.is_empty()).collect(),
        }
    }

    pub fn setting(&self, variable: &str) -> Option<&str> {
        self.settings.get(variable).map(String::as_str)
    }

    /// What Joiner makes of its settings, and why it would refuse each of those that are left out.
    pub fn settings(&self) -> (Settings, Vec<String>) {
        Settings::of_variables(|variable| self.setting(variable))
    }

    pub fn lacks_queue(&self) -> bool {
        self.setting(QUEUE).is_none() && self.setting("JOINER_CLOUD") != Some("simulated") && !self.has_unseen_settings
    }

    pub fn lease_namespace(&self) -> &str {
        self.setting("LEADER_ELECTION_NAMESPACE").unwrap_or(&self.namespace)
    }
}
