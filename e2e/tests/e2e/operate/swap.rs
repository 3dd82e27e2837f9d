//! `helm upgrade` of a release that another chart made, on a real API server.

use std::{env, fs};

use anyhow::Result;
use joiner_e2e::{Scene, project_path, tool};
use tempfile::TempDir;
use tokio::process::Command;

use super::helm::helm;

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

#[tokio::test]
async fn released_chart_takes_over_an_old_release_with_its_values_reused() -> Result<()> {
    let (scene, folder) = (Scene::disposable().await?, TempDir::new()?);
    let (old, kubeconfig) = (folder.path().join("old"), scene.kubeconfig());
    fs::create_dir_all(old.join("templates"))?;
    fs::write(old.join("Chart.yaml"), "{apiVersion: v2, name: karpenter, version: 1.14.1}")?;
    fs::write(old.join("values.yaml"), OLD_VALUES)?;
    fs::write(old.join("templates/deployment.yaml"), OLD_DEPLOYMENT)?;
    helm(&format!("install karpenter {} -n kube-system", old.display()), "", Some(&kubeconfig)).await?;
    let read =
        async |path: &str| scene.kubectl(&format!("get -n kube-system deploy/karpenter -o jsonpath={{{path}}}")).await;
    let uid = read(".metadata.uid").await?;

    let mut package = Command::new(project_path("charts/package"));
    package.args(["9.9.9", "example.test/joiner", "https://example.test/source"]).arg(folder.path());
    let path = format!("{}:{}", tool("deploy", "").await?.display(), env::var("PATH")?);
    let packaged = package.env("PATH", path).output().await?;
    assert!(packaged.status.success(), "{packaged:?}");
    let chart = folder.path().join("joiner-9.9.9.tgz");
    let upgrade = format!("upgrade karpenter {} -n kube-system --reuse-values", chart.display());
    let notes = helm(&format!("{upgrade} --set settings.featureGates.nodeOverlay=true"), "", Some(&kubeconfig)).await?;

    assert!(notes.contains("controller.image is Karpenter's and was ignored"), "{notes}");
    assert_eq!(read(".metadata.uid").await?, uid);
    assert_eq!(read(".spec.replicas").await?, "3");
    assert_eq!(read("..containers[*].image").await?, "example.test/joiner:9.9.9 example.test/proxy");
    assert_eq!(read("..containers[*].volumeMounts[*].mountPath").await?, "/scratch /scratch");
    assert_eq!(
        read(r#"..env[?(@.name=="FEATURE_GATES")].value"#).await?,
        "ReservedCapacity=true,SpotToSpotConsolidation=false,NodeRepair=true,NodeOverlay=true,\
         StaticCapacity=false,CapacityBuffer=false"
    );

    let may = async |what: &str| {
        scene.kubectl(&format!("auth can-i --as system:serviceaccount:kube-system:karpenter {what}")).await.is_ok()
    };
    for what in ["create nodeclaims", "get podtemplates", "list configmaps/karpenter-global-settings -n kube-system"] {
        assert!(may(what).await, "Joiner may not {what}");
    }
    for what in ["get secrets", "list configmaps -n kube-system", "create pods", "delete nodepools", "patch leases"] {
        assert!(!may(what).await, "Joiner may {what}");
    }

    // CRDs that kubectl or another chart's crds/ folder made.
    let crds = folder.path().join("joiner-crd-9.9.9.tgz");
    let adopt = format!("install joiner-crd {} -n kube-system --take-ownership --force-conflicts", crds.display());
    helm(&adopt, "", Some(&kubeconfig)).await?;
    scene.kubectl("get ec2nodeclass default").await.map(drop)
}
