//! Runs helm, and reads what it renders.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use joiner_e2e::{project_path, tool};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};
use tokio::process::Command;

/// Arguments are split at spaces, and paths are from the root of the project.
pub async fn helm(arguments: &str, values: &str, kubeconfig: Option<&Path>) -> Result<String> {
    helm_of("deploy", arguments, values, kubeconfig).await
}

/// With the Helm that is in this set of tools.
pub async fn helm_of(set: &str, arguments: &str, values: &str, kubeconfig: Option<&Path>) -> Result<String> {
    let (file, cache) = (NamedTempFile::new()?, TempDir::new()?);
    fs::write(&file, values)?;
    let mut command = Command::new(tool(set, "helm").await?);
    command.env("HELM_CACHE_HOME", cache.path());
    command.args(arguments.split_whitespace()).arg("--values").arg(file.path()).current_dir(project_path(""));
    let output = command.env("KUBECONFIG", kubeconfig.unwrap_or("/dev/null".as_ref())).output().await?;
    ensure!(output.status.success(), "helm {arguments}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

pub fn read_yaml(path: &str) -> Result<Value> {
    Ok(serde_saphyr::from_str(&fs::read_to_string(project_path(path))?)?)
}

#[derive(Debug)]
pub struct Rendered(pub Vec<Value>);

impl Rendered {
    /// The release `karpenter` in `kube-system`, on a cluster that has the Prometheus Operator.
    pub async fn with(values: &str) -> Result<Self> {
        let required = "--set settings.clusterName=prod,image.repository=example.test/joiner";
        Self::of(&format!("karpenter charts/joiner -n kube-system -a monitoring.coreos.com/v1 {required}"), values)
            .await
    }

    pub async fn of(arguments: &str, values: &str) -> Result<Self> {
        let text = helm(&format!("template {arguments}"), values, None).await?;
        Ok(Self(serde_saphyr::from_multiple(&text)?))
    }

    /// The first of its kind.
    pub fn get(&self, kind: &str) -> Result<&Value> {
        self.0.iter().find(|object| object["kind"] == kind).with_context(|| format!("there is no {kind}"))
    }

    pub fn pod(&self) -> Result<&Value> {
        Ok(&self.get("Deployment")?["spec"]["template"]["spec"])
    }

    /// Every value that the first container gives the variable.
    pub fn env(&self, name: &str) -> Result<Vec<&str>> {
        let all = items(&self.pod()?["containers"][0]["env"]);
        Ok(all.filter(|it| it["name"] == name).map(|it| text(&it["value"])).collect())
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
