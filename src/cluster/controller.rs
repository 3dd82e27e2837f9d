//! The Deployment of Joiner or Karpenter, which tells how the cluster's controller is set.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ListParams;
use serde_json::Value;

use super::{Connection, ReadError};
use crate::settings::Settings;

const QUEUE: &str = "INTERRUPTION_QUEUE";
const CLUSTER: &str = "CLUSTER_NAME";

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
    /// The variables that come from elsewhere, such as a ConfigMap or a Secret. `None`: any may.
    unseen: Option<BTreeSet<String>>,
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
        let env = container["env"].as_array().into_iter().flatten();
        let referred = env.clone().filter(|it| it["valueFrom"].is_object()).map(|it| text(&it["name"]));
        let variables = env.map(|it| (text(&it["name"]), text(&it["value"])));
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
            unseen: (!container["envFrom"].is_array()).then(|| referred.collect()),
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

    /// Why Joiner would not start with its settings as a whole, as far as they can be seen.
    pub fn check_settings(&self) -> anyhow::Result<()> {
        let assumed = |variable: &str| (variable == CLUSTER && self.may_hide(CLUSTER)).then_some("unseen");
        Settings::of_variables(|variable| self.setting(variable).or(assumed(variable))).0.check()
    }

    fn may_hide(&self, variable: &str) -> bool {
        self.unseen.as_ref().is_none_or(|unseen| unseen.contains(variable))
    }

    /// Karpenter's chart itself has others come from the pod's own fields.
    pub fn has_unseen_settings(&self) -> bool {
        self.may_hide(QUEUE) || self.may_hide(CLUSTER)
    }

    pub fn lacks_queue(&self) -> bool {
        self.setting(QUEUE).is_none() && self.setting("JOINER_CLOUD") != Some("simulated") && !self.may_hide(QUEUE)
    }

    pub fn lease_namespace(&self) -> &str {
        self.setting("LEADER_ELECTION_NAMESPACE").unwrap_or(&self.namespace)
    }
}
