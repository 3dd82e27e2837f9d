//! A running cluster that has Joiner's CRDs and no nodes.

use std::ffi::OsStr;
use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::control_plane::ControlPlane;
use crate::{project_path, until};

/// A client that goes through no proxy. It works only on the runtime that it was made on.
pub async fn connect(kubeconfig: &Path) -> Result<Client> {
    // This fails only when a provider is already installed, which serves as well.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let kubeconfig = Kubeconfig::read_from(kubeconfig)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

pub struct Cluster {
    pub(crate) plane: ControlPlane,
    client: Client,
}

impl Cluster {
    pub async fn start() -> Result<Self> {
        let mut cluster = Self::on(ControlPlane::start().await?).await?;
        until("the API server is ready", async || {
            cluster.plane.check()?;
            Ok(cluster.client.apiserver_version().await.is_ok() && cluster.kubectl("get --raw /readyz").await.is_ok())
        })
        .await?;
        cluster.plane.start_controllers()?;
        cluster.apply_path(&project_path("config/crd")).await?;
        cluster.kubectl("wait --for condition=Established crd --all").await?;
        // Pods are refused until their service account exists.
        let accounts = Api::<ServiceAccount>::default_namespaced(cluster.client());
        until("the controller manager is ready", async || {
            cluster.plane.check()?;
            Ok(accounts.get_opt("default").await?.is_some())
        })
        .await?;
        Ok(cluster)
    }

    pub(crate) async fn on(plane: ControlPlane) -> Result<Self> {
        Ok(Self { client: connect(&plane.kubeconfig()).await?, plane })
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.plane.kubeconfig()
    }

    /// A kubeconfig for an existing service account. Unlike the administrator, it is subject to priority and fairness.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let token = self.kubectl(&format!("create token -n {namespace} {account}")).await?;
        let mut config: serde_json::Value = serde_json::from_slice(&std::fs::read(self.kubeconfig())?)?;
        config["users"][0]["user"]["token"] = token.trim().into();
        let path = self.plane.sandbox.path().join(format!("kubeconfig-{account}"));
        std::fs::write(&path, config.to_string())?;
        Ok(path)
    }

    /// The API server's record of each request by a service account of the namespace `audited`.
    pub fn audit_log(&self) -> Result<Vec<serde_json::Value>> {
        let text = std::fs::read_to_string(self.plane.sandbox.path().join("audit.log"))?;
        Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
    }

    /// The folder that holds `kubectl`.
    pub fn tools(&self) -> &Path {
        &self.plane.tools
    }

    /// Runs kubectl with arguments that are split at spaces. Returns what it prints, or fails with its complaint.
    pub async fn kubectl(&self, arguments: &str) -> Result<String> {
        self.run_kubectl(arguments.split_whitespace().map(OsStr::new), "").await
    }

    /// Applies YAML or JSON.
    pub async fn apply(&self, manifests: impl Display) -> Result<String> {
        self.run_kubectl(["apply", "-f", "-"].map(OsStr::new), &manifests.to_string()).await
    }

    /// Applies a file, or the files of a folder.
    pub async fn apply_path(&self, path: &Path) -> Result<String> {
        self.run_kubectl(["apply".as_ref(), "-f".as_ref(), path.as_os_str()], "").await
    }

    /// Every object of a kind, in every namespace.
    pub async fn list<K>(&self) -> Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        Ok(Api::all(self.client()).list(&ListParams::default()).await?.items)
    }

    /// The first object of this name, in any namespace.
    pub async fn get<K>(&self, name: &str) -> Result<K>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let found = self.list::<K>().await?.into_iter().find(|object| object.name_any() == name);
        found.with_context(|| format!("there is no {} {name}", K::kind(&())))
    }

    async fn run_kubectl(&self, arguments: impl IntoIterator<Item = &OsStr>, input: &str) -> Result<String> {
        let mut command = Command::new(self.tools().join("kubectl"));
        command.args(arguments).env("KUBECONFIG", self.kubeconfig()).process_group(self.plane.sandbox.group());
        command.env("KUBECACHEDIR", self.plane.sandbox.path().join("kubectl")).env("KUBERC", "off");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut kubectl = command.spawn().context("cannot run kubectl")?;
        kubectl.stdin.take().context("kubectl has no input")?.write_all(input.as_bytes()).await?;
        let output = kubectl.wait_with_output().await?;
        ensure!(output.status.success(), "kubectl: {}", String::from_utf8_lossy(&output.stderr).trim_end());
        Ok(String::from_utf8(output.stdout)?)
    }
}
