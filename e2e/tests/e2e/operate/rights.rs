//! What the installed chart lets Joiner's service account write, on a real API server.

use anyhow::Result;
use joiner_e2e::{Scene, project_path, until};
use serde_json::json;

use super::helm::{Rendered, helm};

const OTHERS: &str = "
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: kube-scheduler, namespace: kube-system}}
---
{apiVersion: v1, kind: Node, metadata: {name: serving}}
---
{apiVersion: v1, kind: Node, metadata: {name: leaving}, spec: {taints: [{key: karpenter.sh/disrupted, effect: NoSchedule}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: app, image: pause}]}}
";

const REQUEST: &str = "{apiVersion: autoscaling.x-k8s.io/v1, kind: ProvisioningRequest, metadata: {name: train}, \
    spec: {provisioningClassName: any, podSets: [{count: 1, podTemplateRef: {name: worker}}]}}";

#[tokio::test]
async fn joiner_writes_its_own_leases_and_fields_and_is_refused_the_rest() -> Result<()> {
    let scene = Scene::disposable().await?;
    let values = "{replicas: 0, image: {repository: example.test/joiner}, settings: {clusterName: prod}, \
        surge: {enabled: true}, controller: {env: [{name: LEADER_ELECTION_NAME, value: boss}]}}";
    helm("install karpenter charts/joiner -n kube-system --skip-crds", values, Some(&scene.kubeconfig())).await?;
    let shadow = "upgrade karpenter charts/joiner -n kube-system --set shadow.enabled=true";
    let refusal = helm(shadow, values, Some(&scene.kubeconfig())).await.expect_err("it would replace the controller");
    assert!(refusal.to_string().contains("a release of its own"), "{refusal}");
    scene.apply(OTHERS).await?;
    scene.kubectl(&format!("apply -f {}", project_path("config/crd-optional").display())).await?;
    until("requests are served", async || Ok(scene.apply(REQUEST).await.is_ok())).await?;
    let joiner =
        async |what: &str| scene.kubectl(&format!("--as system:serviceaccount:kube-system:karpenter {what}")).await;
    let is_refused = async |what: &str| joiner(what).await.is_err_and(|it| it.to_string().contains("Joiner may"));
    let note = r#"--type merge -p {"metadata":{"annotations":{"a":"b"}}}"#;
    let steal = format!("-n kube-system patch lease kube-scheduler {note}");
    until("the policy is in force", async || Ok(is_refused(&format!("{steal} --dry-run=server")).await)).await?;

    let folder = tempfile::TempDir::new()?;
    let create = |name: &str| -> Result<String> {
        let path = folder.path().join(name);
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
        std::fs::write(&path, lease.to_string())?;
        Ok(format!("-n kube-system create -f {}", path.display()))
    };
    for name in ["boss", "joiner-member-a", "joiner-pool-web", "joiner-no-pool", "joiner-prices"] {
        joiner(&create(name)?).await?;
        joiner(&format!("-n kube-system patch lease {name} {note}")).await?;
        joiner(&format!("-n kube-system delete lease {name}")).await?;
    }
    let status = |object: &str, patch: &str| format!("patch {object} --subresource status --type merge -p {patch}");
    let seal = r#"{"status":{"allocatable":{"pods":"0"}}}"#;
    // kubectl reads an object before it patches it, which Joiner has no need to.
    scene.kubectl("create clusterrole reader --verb get --resource pods/status,nodes/status,ec2nodeclasses").await?;
    scene
        .kubectl("create clusterrolebinding reader --clusterrole reader --serviceaccount kube-system:karpenter")
        .await?;
    until("a draining Node can be sealed", async || Ok(joiner(&status("node leaving", seal)).await.is_ok())).await?;
    joiner(&status("pod web", r#"{"status":{"nominatedNodeName":"serving"}}"#)).await?;
    joiner(&format!("patch ec2nodeclass default {note}")).await?;
    joiner(&format!("patch pod web {note}")).await?;
    joiner(&format!("patch provreq train {note}")).await?;
    joiner("auth can-i patch provisioningrequests --subresource status").await?;

    for what in [
        steal.as_str(),
        "-n kube-system delete lease kube-scheduler",
        &create("kube-controller-manager")?,
        r#"patch ec2nodeclass default --type merge -p {"spec":{"userData":"other"}}"#,
        r#"patch pod web -p {"spec":{"containers":[{"name":"app","image":"other"}]}}"#,
        &status("pod web", r#"{"status":{"phase":"Failed"}}"#),
        &status("pod web", r#"{"metadata":{"labels":{"app":"other"}}}"#),
        &status("node serving", seal),
        &status("node leaving", r#"{"status":{"addresses":[{"type":"Hostname","address":"other"}]}}"#),
    ] {
        assert!(is_refused(what).await, "Joiner may {what}: {:?}", joiner(what).await);
    }
    scene.kubectl(&steal).await.map(drop)
}

#[tokio::test]
async fn the_policy_is_left_out_on_request_and_where_it_is_not_served() -> Result<()> {
    let chart = "karpenter charts/joiner -f e2e/install/values.yaml --kube-version";
    for (version, values, is_there) in [
        ("v1.30.0-eks-1", "", true),
        ("1.30.0", "admissionPolicy: null", true),
        ("1.30.0", "admissionPolicy: {enabled: false}", false),
        ("1.29.9", "", false),
    ] {
        let rendered = Rendered::of(&format!("{chart} {version}"), values).await?;
        assert_eq!(rendered.get("ValidatingAdmissionPolicy").is_ok(), is_there, "{version} {values}");
    }
    Ok(())
}
