//! Priority and fairness turns Joiner's requests away, but not those that keep its Leases.

use anyhow::Result;
use joiner_e2e::{Scene, holds_for, until};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use kube::api::{DeleteParams, PostParams};

use super::replicas::owners;
use super::{node_fillers, pool_of};

const ACCOUNT: &str = "
apiVersion: v1
kind: ServiceAccount
metadata: {name: joiner, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: joiner}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: joiner, namespace: kube-system}]
";

/// A level with no seats, for all of the account's writes that the built-in schema for leader election leaves.
const SQUEEZE: &str = "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: squeeze}
spec:
  type: Limited
  limited: {nominalConcurrencyShares: 0, borrowingLimitPercent: 0, limitResponse: {type: Reject}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: squeeze}
spec:
  matchingPrecedence: 500
  priorityLevelConfiguration: {name: squeeze}
  rules:
    - subjects: [{kind: ServiceAccount, serviceAccount: {name: joiner, namespace: kube-system}}]
      resourceRules:
        - {verbs: [create, update, patch, delete], apiGroups: ['*'], resources: ['*'], namespaces: ['*'], clusterScope: true}
";

/// Takes the one seat that even such a level is given, with writes that a webhook never answers.
fn webhook(port: u16) -> String {
    format!(
        "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{name: mute}}
webhooks:
  - name: mute.example.com
    clientConfig: {{url: 'https://127.0.0.1:{port}/'}}
    rules: [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}}]
    objectSelector: {{matchLabels: {{hog: 'true'}}}}
    sideEffects: None
    admissionReviewVersions: [v1]
"
    )
}

async fn hog(kubeconfig: std::path::PathBuf) -> Result<()> {
    let kubeconfig = kube::config::Kubeconfig::read_from(kubeconfig)?;
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
    (config.proxy_url, config.default_retry) = (None, false);
    let maps = Api::<ConfigMap>::default_namespaced(config.try_into()?);
    let map = serde_json::from_str(r#"{"metadata": {"name": "hog", "labels": {"hog": "true"}}}"#)?;
    loop {
        let _refused = maps.create(&PostParams::default(), &map).await;
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

#[tokio::test]
async fn a_squeezed_replica_keeps_its_leases_and_catches_up() -> Result<()> {
    let mut scene = Scene::disposable().await?;
    scene.apply(ACCOUNT).await?;
    let kubeconfig = scene.kubeconfig_of("kube-system", "joiner").await?;
    scene.add_replica("joiner-0", &[("KUBECONFIG", &kubeconfig.to_string_lossy())]).await?;
    scene.apply_all([pool_of("default", "m5.large"), node_fillers("web", 1)]).await?;
    scene.fleet_when("the first pod runs", |fleet| fleet.is_settled() && fleet.running == 1).await?;
    let before = owners(&scene).await?;

    let mute = std::net::TcpListener::bind("127.0.0.1:0")?;
    scene.apply_all([webhook(mute.local_addr()?.port()), SQUEEZE.into()]).await?;
    let hogging = tokio::spawn(hog(kubeconfig));
    scene.apply(node_fillers("web", 3)).await?;
    let replica = &scene.replicas[0];
    until("Joiner is turned away", async || Ok(replica.metrics().await?.contains(r#"code="429""#))).await?;
    holds_for(20, "it acts under its first identity", async || {
        let leads = |line: &str| line.starts_with("leader_election_master_status") && line.ends_with(" 1");
        Ok(replica.metrics().await?.lines().any(leads) && owners(&scene).await? == before)
    })
    .await?;
    hogging.abort();
    scene.kubectl("delete flowschema squeeze").await?;
    let fleet = scene.fleet_when("all pods run", |fleet| fleet.is_settled() && fleet.running == 3).await?;
    assert_eq!((fleet.nodes.len(), owners(&scene).await?), (3, before));
    Ok(())
}

/// Fencing rests on this: an update without the uid would make the Lease anew.
#[tokio::test]
async fn an_update_does_not_bring_a_revoked_lease_back() -> Result<()> {
    let scene = Scene::without_joiner().await?;
    let leases = Api::<Lease>::default_namespaced(scene.client());
    let lease = leases.create(&PostParams::default(), &serde_json::from_str(r#"{"metadata": {"name": "a"}}"#)?).await?;
    leases.delete("a", &DeleteParams::default()).await?;
    let update = leases.replace("a", &PostParams::default(), &lease).await;
    assert!(matches!(&update, Err(kube::Error::Api(status)) if status.code == 409), "{update:?}");
    Ok(())
}
