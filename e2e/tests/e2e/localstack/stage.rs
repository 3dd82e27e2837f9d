//! Where the suite runs: on servers of its own, or on a cluster that has the chart installed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use joiner_e2e::{Process, Sandbox, Scene, connect, free_ports, project_path, tool, until};
use kube::Client;

use super::account::{self, Account};

pub struct Stage {
    pub client: Client,
    pub account: Account,
    endpoint: String,
    place: Place,
}

enum Place {
    Local { scene: Box<Scene>, _localstack: Process, _sandbox: Sandbox },
    Installed { kubeconfig: PathBuf },
}

impl Stage {
    /// An installed cluster is named by a variable of its own, so that nobody's usual `KUBECONFIG` is taken for one.
    pub async fn start() -> Result<Self> {
        match env::var_os("JOINER_E2E_KUBECONFIG") {
            Some(kubeconfig) => Self::installed(kubeconfig.into()).await,
            None => Self::local().await,
        }
    }

    async fn installed(kubeconfig: PathBuf) -> Result<Self> {
        let endpoint = env::var("JOINER_E2E_LOCALSTACK").context("set JOINER_E2E_LOCALSTACK to LocalStack's URL")?;
        let (client, account) = (connect(&kubeconfig).await?, Account::prepare(&endpoint).await?);
        Ok(Self { client, account, endpoint, place: Place::Installed { kubeconfig } })
    }

    async fn local() -> Result<Self> {
        tool("localstack", "python").await?;
        let (scene, sandbox, [port]) = (Scene::without_joiner().await?, Sandbox::new()?, free_ports()?);
        scene.kubectl("delete ec2nodeclass default").await?;
        let mut command = Command::new(project_path("e2e/localstack/run"));
        let mut localstack =
            sandbox.spawn("localstack", command.arg(format!("127.0.0.1:{port}")).arg(sandbox.path()))?;
        until("LocalStack is ready", async || {
            localstack.check()?;
            Ok(fs::read_to_string(&localstack.log)?.contains("\nReady."))
        })
        .await?;

        let endpoint = format!("http://127.0.0.1:{port}");
        let (client, account) = (scene.client(), Account::prepare(&endpoint).await?);
        let place = Place::Local { scene: Box::new(scene), _localstack: localstack, _sandbox: sandbox };
        let mut stage = Self { client, account, endpoint, place };
        stage.replace_joiner(false).await?;
        Ok(stage)
    }

    /// Replaces every replica with one whose NodeOverlay gate is as given.
    pub async fn replace_joiner(&mut self, overlays: bool) -> Result<()> {
        let scene = match &mut self.place {
            Place::Installed { kubeconfig } => return helm_upgrade(kubeconfig, overlays).await,
            Place::Local { scene, .. } => scene,
        };
        if let Some(mut old) = scene.replicas.pop() {
            ensure!(old.stop().await?.success(), "Joiner did not stop cleanly");
        }
        let gates = format!("NodeOverlay={overlays}");
        let settings = [
            ("JOINER_CLOUD", "aws"),
            ("FEATURE_GATES", &gates),
            ("CLUSTER_NAME", account::NAME),
            ("CLUSTER_ENDPOINT", "https://cluster.invalid"),
            ("INTERRUPTION_QUEUE", account::NAME),
            ("ISOLATED_VPC", "true"),
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "false"),
            ("AWS_REGION", account::REGION),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ];
        scene.add_replica("joiner-0", &settings).await
    }
}

async fn helm_upgrade(kubeconfig: &Path, overlays: bool) -> Result<()> {
    let mut helm = tokio::process::Command::new(tool("deploy", "helm").await?);
    helm.args(["upgrade", "karpenter"]).arg(project_path("charts/joiner")).env("KUBECONFIG", kubeconfig);
    helm.args(["--namespace", "kube-system", "--reuse-values", "--wait", "--set"]);
    let output = helm.arg(format!("settings.featureGates.nodeOverlay={overlays}")).output().await?;
    ensure!(output.status.success(), "helm upgrade: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}
