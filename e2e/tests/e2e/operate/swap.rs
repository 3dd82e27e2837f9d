//! The swap of a release that another chart made, and the way back, on a real API server.

use std::path::PathBuf;
use std::{env, fs, process};

use anyhow::{Result, ensure};
use joiner_e2e::{Sandbox, Scene, fetch, free_ports, project_path, tool, until};
use serde_json::json;
use tokio::process::Command;

use super::helm::helm_of;

/// Values under Karpenter's names, as a release of its chart has stored them: with its image, and no key of Joiner's.
const OLD_VALUES: &str = "
replicas: 3
additionalLabels: {team: platform}
podAnnotations: {prometheus.io/scrape: true}
strategy: {rollingUpdate: {maxUnavailable: 1}}
podDisruptionBudget: {name: karpenter, maxUnavailable: 1}
serviceAccount: {create: true, name: '', annotations: {eks.amazonaws.com/role-arn: 'arn:aws:iam::111122223333:role/k'}}
serviceMonitor: {enabled: false, sampleLimit: null}
additionalClusterRoleRules: [{apiGroups: [''], resources: [podtemplates], verbs: [get]}]
initContainers: {}
extraVolumes: [{name: scratch, emptyDir: {}}]
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1, podAffinityTerm: {topologyKey: kubernetes.io/hostname}}]
controller:
  image: {repository: example.test/karpenter, tag: 1.14.1}
  resources: {requests: {cpu: 1, memory: 1Gi}}
  securityContext: {appArmorProfile: {}, seccompProfile: {type: RuntimeDefault}}
  extraVolumeMounts: [{name: scratch, mountPath: /scratch}]
  sidecarContainer: [{name: proxy, image: example.test/proxy}]
settings: {clusterName: prod, reservedENIs: '0', featureGates: {reservedCapacity: true, nodeRepair: true}}
";

const OLD_DEPLOYMENT: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: karpenter}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: karpenter, app.kubernetes.io/instance: karpenter}
  template:
    metadata:
      labels: {app.kubernetes.io/name: karpenter, app.kubernetes.io/instance: karpenter}
    spec:
      containers: [{name: controller, image: example.test/karpenter}]
";

/// A cluster, with a stand-in for Karpenter's chart and both of Joiner's packed as for a release.
struct Swap {
    scene: Scene,
    sandbox: Sandbox,
    /// The set of tools that Helm comes from.
    helm: &'static str,
}

impl Swap {
    async fn new(helm: &'static str) -> Result<Self> {
        let swap = Self { scene: Scene::disposable().await?, sandbox: Sandbox::new()?, helm };
        fs::create_dir_all(swap.path("old/templates"))?;
        fs::write(swap.path("old/Chart.yaml"), "{apiVersion: v2, name: karpenter, version: 1.14.1}")?;
        fs::write(swap.path("old/values.yaml"), OLD_VALUES)?;
        fs::write(swap.path("old/templates/deployment.yaml"), OLD_DEPLOYMENT)?;
        swap.run(project_path("charts/package"), "9.9.9 example.test/joiner https://example.test/source .").await?;
        Ok(swap)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path().join(name)
    }

    async fn run(&self, program: PathBuf, arguments: &str) -> Result<String> {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.sandbox.path());
        command.env("PATH", format!("{}:{}", tool(self.helm, "").await?.display(), env::var("PATH")?));
        let output = command.env("KUBE_CONFIG_PATH", self.scene.kubeconfig()).output().await?;
        ensure!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    async fn helm(&self, arguments: &str) -> Result<String> {
        helm_of(self.helm, &format!("{arguments} -n kube-system"), "", Some(&self.scene.kubeconfig())).await
    }

    async fn read(&self, path: &str) -> Result<String> {
        self.scene.kubectl(&format!("get -n kube-system deploy/karpenter -o jsonpath={{{path}}}")).await
    }

    async fn may(&self, what: &str) -> bool {
        self.scene.kubectl(&format!("auth can-i --as system:serviceaccount:kube-system:karpenter {what}")).await.is_ok()
    }

    /// The Deployment is the one from before the swap, and nothing of Joiner's confines it.
    async fn assert_back(&self, uid: &str) -> Result<()> {
        assert_eq!(self.read(".metadata.uid").await?, uid);
        assert_eq!(self.read("..containers[*].image").await?, "example.test/karpenter");
        assert_eq!(self.scene.kubectl("get validatingadmissionpolicybindings -o name").await?, "");
        self.scene.kubectl("get ec2nodeclass default").await.map(drop)
    }
}

async fn swap_from_a_registry_and_return(helm: &'static str, adopt_flags: &str) -> Result<()> {
    let (swap, [port]) = (Swap::new(helm).await?, free_ports()?);
    let config = json!({"version": "0.1", "storage": {"inmemory": {}}, "http": {"addr": format!("127.0.0.1:{port}")}});
    fs::write(swap.path("registry.yaml"), config.to_string())?;
    let mut serve = process::Command::new(tool("registry", "docker-registry").await?);
    let _registry = swap.sandbox.spawn("registry", serve.args(["serve", "registry.yaml"]))?;
    until("the registry answers", async || Ok(fetch(port, "/v2/").await.is_ok())).await?;
    let charts = format!("127.0.0.1:{port}/joiner/charts");
    let pushed = swap.run(project_path("charts/push"), &format!("9.9.9 . {charts} --plain-http")).await?;
    let names: Vec<_> =
        pushed.lines().filter_map(|line| line.strip_prefix(&charts)?.split("@sha256:").next()).collect();
    assert_eq!(names, ["/joiner", "/joiner-crd"]);

    let old = swap.path("old");
    swap.helm(&format!("install karpenter {}", old.display())).await?;
    let uid = swap.read(".metadata.uid").await?;
    let upgrade = format!("upgrade karpenter oci://{charts}/joiner --version 9.9.9 --plain-http --reuse-values");
    let notes = swap.helm(&format!("{upgrade} --set settings.featureGates.nodeOverlay=true")).await?;

    assert!(notes.contains("controller.image is Karpenter's and was ignored"), "{notes}");
    assert_eq!(swap.read(".metadata.uid").await?, uid);
    assert_eq!(swap.read(".spec.replicas").await?, "3");
    assert_eq!(swap.read("..containers[*].image").await?, "example.test/joiner:9.9.9 example.test/proxy");
    assert_eq!(swap.read("..containers[*].volumeMounts[*].mountPath").await?, "/scratch /scratch");
    assert_eq!(
        swap.read(r#"..env[?(@.name=="FEATURE_GATES")].value"#).await?,
        "ReservedCapacity=true,SpotToSpotConsolidation=false,NodeRepair=true,NodeOverlay=true,\
         StaticCapacity=false,CapacityBuffer=false"
    );
    for what in ["create nodeclaims", "get podtemplates", "list configmaps/karpenter-global-settings -n kube-system"] {
        assert!(swap.may(what).await, "Joiner may not {what}");
    }
    for what in ["get secrets", "list configmaps -n kube-system", "create pods", "delete nodepools", "patch leases"] {
        assert!(!swap.may(what).await, "Joiner may {what}");
    }

    // CRDs that kubectl or another chart's crds/ folder made.
    let install = format!("install joiner-crd oci://{charts}/joiner-crd --version 9.9.9 --plain-http {adopt_flags}");
    swap.helm(&format!("{install} --set provisioningRequests.enabled=true")).await?;
    swap.scene.kubectl("get crd provisioningrequests.autoscaling.x-k8s.io").await?;

    // A later upgrade pushes Karpenter's revision out of the history, so that no rollback could reach it.
    swap.helm(&format!("{upgrade} --history-max 2 --set replicas=2")).await?;
    swap.helm(&format!("upgrade karpenter {} --reset-values", old.display())).await?;
    swap.assert_back(&uid).await
}

#[tokio::test]
async fn helm_4_swaps_an_old_release_and_returns() -> Result<()> {
    swap_from_a_registry_and_return("deploy", "--take-ownership --force-conflicts").await
}

#[tokio::test]
async fn helm_3_swaps_an_old_release_and_returns() -> Result<()> {
    swap_from_a_registry_and_return("helm3", "--take-ownership").await
}

#[tokio::test]
async fn terraform_example_swaps_an_old_release_and_returns() -> Result<()> {
    let (swap, tofu) = (Swap::new("deploy").await?, tool("terraform", "tofu").await?);
    fs::copy(project_path("config/deploy/main.tf"), swap.path("main.tf"))?;
    // No pod of the chart runs here, and the provider is at hand only under Terraform's name for it.
    let changes = json!({
        "resource": {"helm_release": {"karpenter": {"atomic": false, "wait": false}}},
        "terraform": {"required_providers": {"helm": {"source": "registry.terraform.io/hashicorp/helm"}}},
    });
    fs::write(swap.path("override.tf.json"), changes.to_string())?;
    swap.run(tofu.clone(), &format!("init -plugin-dir {}", tool("terraform", "../plugins").await?.display())).await?;
    let apply = async |chart: &str, version: &str| {
        swap.run(tofu.clone(), &format!("apply -auto-approve -var chart=./{chart} -var chart_version={version}")).await
    };

    apply("old", "1.14.1").await?;
    let uid = swap.read(".metadata.uid").await?;
    apply("joiner-9.9.9.tgz", "9.9.9").await?;
    assert_eq!(swap.read("..containers[*].image").await?, "example.test/joiner:9.9.9");
    apply("old", "1.14.1").await?;
    swap.assert_back(&uid).await
}
