//! Reads a cluster, as kubectl would find it. Nothing here writes.

mod controller;
mod follow;
mod history;
mod leases;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use futures::future::join_all;
use joiner_cluster::{Resource, survey};
use joiner_planner::Snapshot;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::Request;
use kube::{Client, Config};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::timeout;

pub use self::controller::Controller;
pub use self::follow::Follower;
pub use self::leases::{Leases, Member};
use crate::input::Remark;
use crate::output::Failure;

/// The one warning that is about the caller, and not about the cluster.
pub const UNLISTED: &str = "you may not list these, so they are left out";
const PAGE: u32 = 500;
/// Without one of these, an answer would be wrong and not merely less exact.
const ESSENTIAL: [Resource; 7] = [
    Resource::Pools,
    Resource::NodeClasses,
    Resource::Claims,
    Resource::Nodes,
    Resource::Pods,
    Resource::DaemonSets,
    Resource::Pdbs,
];

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig file to use [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of pods and workloads. For `doctor`, `pause`, `resume` and `report`, that of the controller
    #[arg(short, long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// How long to wait for each answer of the API server
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = patience)]
    request_timeout: Duration,
}

/// As in kubectl, a bare number is seconds, and zero is no limit.
fn patience(text: &str) -> Result<Duration, &'static str> {
    let length = joiner_api::duration::parse_go(text).ok().and_then(|length| Duration::try_from(length).ok());
    let length = length.or_else(|| text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into())));
    let length = length.ok_or("expected a duration such as 10s or 1m")?;
    Ok(if length.is_zero() { Duration::from_hours(24) } else { length })
}

/// As kubectl does, this passes over the files in `KUBECONFIG` that do not exist.
fn usual_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let found: Vec<_> = std::env::split_paths(&listed).filter(|path| path.exists()).collect();
    if found.is_empty() {
        return Kubeconfig::read();
    }
    found.iter().try_fold(Kubeconfig::default(), |merged, path| merged.merge(Kubeconfig::read_from(path)?))
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub server: String,
    /// Such as `v1.34.1`.
    pub version: String,
    /// From `-n`, or else from the context.
    pub namespace: String,
    patience: Duration,
}

/// A cluster at one moment.
#[derive(Clone, Default)]
pub struct Reading {
    pub snapshot: Snapshot,
    pub controller: Option<Controller>,
    /// `None` if they may not be read.
    pub leases: Option<Leases>,
    pub warnings: Vec<Remark>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the API server does not serve them")]
    NotServed,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

#[derive(Deserialize)]
struct Page<T> {
    #[serde(default)]
    metadata: PageMetadata,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    r#continue: String,
    resource_version: String,
}

impl ClusterArgs {
    pub async fn connect(&self) -> Result<Connection, Failure> {
        let mut config = self.config().await.map_err(Failure::cluster)?;
        config.default_retry = false;
        let (server, own) = (config.cluster_url.to_string(), config.default_namespace.clone());
        let client =
            Client::try_from(config).context("cannot use the cluster's credentials").map_err(Failure::cluster)?;
        let (namespace, patience) = (self.namespace.clone().unwrap_or(own), self.request_timeout);
        let mut connection = Connection { client, server, version: String::new(), namespace, patience };
        let version = connection.ask(connection.client.apiserver_version()).await;
        let unreachable =
            |error| Failure::cluster(anyhow!("cannot reach the cluster at {}: {error}", connection.server));
        connection.version = version.map_err(unreachable)?.git_version;
        Ok(connection)
    }

    /// As [`Connection::ask`], of another server.
    pub async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ReadError> {
        ask(self.request_timeout, request).await
    }

    async fn config(&self) -> anyhow::Result<Config> {
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => usual_kubeconfig(),
        };
        let is_chosen = self.kubeconfig.is_some() || self.context.is_some();
        let file = match file {
            Ok(file) => file,
            Err(error) => {
                let own = if is_chosen { None } else { Config::incluster().ok() };
                return own
                    .with_context(|| format!("cannot find the cluster: {error}. Set KUBECONFIG or --kubeconfig"));
            }
        };
        let names: Vec<_> = file.contexts.iter().map(|context| context.name.as_str()).collect();
        if let Some(name) = self.context.as_deref().filter(|name| !names.contains(name)) {
            anyhow::bail!("the kubeconfig has no context {name:?}; it has: {}", names.join(", "));
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
    }
}

async fn ask<T>(patience: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, ReadError> {
    let late = |_| ReadError::Failed(format!("no answer in {patience:?}; --request-timeout allows more"));
    timeout(patience, request).await.map_err(late)?.map_err(|error| match error {
        kube::Error::Api(status) if status.code == 404 => ReadError::NotServed,
        kube::Error::Api(status) if status.code == 403 => ReadError::Forbidden(status.message),
        kube::Error::Api(status) if status.code == 401 => ReadError::Failed("the credentials were refused".into()),
        kube::Error::Api(status) => ReadError::Failed(status.message),
        other => ReadError::Failed(anyhow::Error::from(other).root_cause().to_string()),
    })
}

impl Connection {
    /// Gives a request its deadline, and its failure plain words.
    pub async fn ask<T>(&self, request: impl Future<Output = kube::Result<T>>) -> Result<T, ReadError> {
        ask(self.patience, request).await
    }

    /// Every item of a collection, with the version from which a watch can go on.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        only: &ListParams,
    ) -> Result<(Vec<T>, String), ReadError> {
        let (mut items, mut params) = (Vec::new(), only.clone().limit(PAGE));
        loop {
            let request = Request::new(path).list(&params).map_err(|error| ReadError::Failed(error.to_string()))?;
            let page: Page<T> = self.ask(self.client.request(request)).await?;
            items.extend(page.items.into_iter().flatten());
            if page.metadata.r#continue.is_empty() {
                return Ok((items, page.metadata.resource_version));
            }
            params = params.continue_token(&page.metadata.r#continue);
        }
    }

    async fn list_raw(&self, resource: Resource) -> Result<(Vec<Box<RawValue>>, String), ReadError> {
        self.list(&resource.path(""), &ListParams::default()).await
    }

    /// A snapshot that has the objects of one resource alone.
    pub async fn read_only(&self, resource: Resource) -> Result<Snapshot, Failure> {
        let failed = |error| Failure::cluster(anyhow!("cannot list {} objects: {error}", resource.kind()));
        let mut reading = Reading::default();
        self.list_raw(resource).await.map_err(failed)?.0.iter().for_each(|object| reading.put(resource, object.get()));
        Ok(reading.snapshot)
    }

    pub async fn read(&self) -> Result<Reading, Failure> {
        Ok(self.read_with_versions().await?.0)
    }

    async fn read_with_versions(&self) -> Result<(Reading, Vec<(Resource, String)>), Failure> {
        let (controller, buffers) = tokio::join!(Controller::find(self, None), self.list_raw(Resource::Buffers));
        let (controller, has_buffers) = (controller.ok().flatten(), buffers.is_ok_and(|(all, _)| !all.is_empty()));
        let planner = controller.as_ref().map(|it| it.settings().0.planning.for_planner()).unwrap_or_default();
        // ReplicaSets alone can outnumber pods, and only a buffer needs them.
        let is_needed = |resource: &Resource| match resource {
            // It comes with the other Leases.
            Resource::Pause => false,
            Resource::StatefulSets if !planner.default_spreads.is_empty() => true,
            _ if resource.is_for_devices() => planner.plans_devices,
            _ => has_buffers || !resource.is_for_buffers(),
        };
        let needed: Vec<_> = Resource::ALL.into_iter().filter(is_needed).collect();
        let lists = join_all(needed.iter().map(|&resource| self.list_raw(resource))).await;
        let (mut reading, mut versions) = (Reading { controller, ..Reading::default() }, Vec::new());
        let mut unlisted = Vec::new();
        for (resource, list) in needed.into_iter().zip(lists) {
            let (kind, version) = (resource.kind(), resource.api_version());
            match list {
                Ok((objects, version)) => {
                    objects.iter().for_each(|object| reading.put(resource, object.get()));
                    versions.push((resource, version));
                }
                Err(ReadError::NotServed) if ESSENTIAL.contains(&resource) => {
                    return Err(Failure::cluster(anyhow!(
                        "the cluster has no {kind} in {version}; `joiner doctor` says more"
                    )));
                }
                Err(ReadError::NotServed) => {}
                Err(ReadError::Forbidden(_)) if !ESSENTIAL.contains(&resource) => unlisted.push(resource),
                Err(error) => return Err(Failure::cluster(anyhow!("cannot list {kind} objects: {error}"))),
            }
        }
        unlisted.retain(|&resource| is_missed(&reading.snapshot, resource));
        reading.warnings.extend(unlisted.iter().map(|resource| Remark::about(resource.kind(), UNLISTED)));
        reading.leases = Leases::read(self, reading.controller.as_ref()).await.ok();
        Ok((reading, versions))
    }
}

/// A list is refused even where the resource is not served, and most clusters have no gang.
fn is_missed(cluster: &Snapshot, resource: Resource) -> bool {
    match resource.gang_kind() {
        Some(kind) => {
            let of_pods = cluster.pods().values().map(|pod| pod.gang.as_deref());
            let of_claims = cluster.claims().values().map(|claim| claim.gang.as_deref());
            of_pods.chain(of_claims).flatten().any(|gang| gang.kind == kind)
        }
        None if resource == Resource::PodTemplates => {
            !cluster.buffers().is_empty() || cluster.gangs().values().any(|gang| gang.request().is_some())
        }
        None => true,
    }
}

impl Reading {
    fn put(&mut self, resource: Resource, object: &str) {
        if let Err(why) = survey::put(&mut self.snapshot, resource, object) {
            let name = follow::key_of(object).unwrap_or_default().name;
            let warning = Remark::about(format!("{} {name}", resource.kind()), format!("it cannot be read: {why}"));
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }
}
