//! Kubelet formulas, and nodes that are bought for their devices.

use anyhow::Result;
use joiner_api::labels::{self, annotations};
use joiner_api::{EC2NodeClass, NodeClaim, conditions};
use joiner_e2e::manifests::{deployment, node_class};
use joiner_e2e::{Scene, holds_for, until};
use kube::ResourceExt;

use super::pool_of;

#[tokio::test]
async fn a_formula_sizes_nodes_and_a_bad_one_stops_only_its_own_class() -> Result<()> {
    let scene = Scene::start(&[("AWS_FEATURE_GATES", "NodeClassCEL=true")]).await?;
    let classes = [("default", "vcpus + 1"), ("bad", "vcpus - 2"), ("mistyped", "[1]")];
    scene.apply_all(classes.map(|(name, pods)| node_class(name).set("spec.kubelet.maxPods", pods))).await?;
    for (name, reason) in [("bad", "KubeletExpressionEvalFailed"), ("mistyped", "InvalidKubeletConfiguration")] {
        until(&format!("class {name} says {reason}"), async || {
            let all = scene.list::<EC2NodeClass>().await?.into_iter().filter(|class| class.name_any() == name);
            Ok(all.filter_map(|class| class.status).flat_map(|it| it.conditions).any(|it| it.reason == reason))
        })
        .await?;
    }
    scene.apply_all([pool_of("default", "m5.large"), deployment("web", 6, "100m", "100Mi")]).await?;
    let fleet = scene.fleet_when("all pods run", |fleet| fleet.running == 6).await?;
    assert_eq!(fleet.claims.len(), 2, "a node holds three pods");

    let class = async || scene.get::<EC2NodeClass>("default").await;
    let hash = |class: EC2NodeClass| class.annotations()[joiner_api::labels::annotations::CLASS_HASH].clone();
    let (before, sound) = (hash(class().await?), || node_class("default").set("spec.kubelet.maxPods", "vcpus + 1"));
    let edits = [
        (sound().set("spec.kubelet.maxPod", "5"), "InvalidKubeletConfiguration"),
        (sound().set("spec.kubelet.maxPods", "vcpus - 2"), "KubeletExpressionEvalFailed"),
    ];
    for (edit, reason) in edits {
        scene.apply_all([edit]).await?;
        let says =
            async || Ok(class().await?.status.is_some_and(|it| it.conditions.iter().any(|it| it.reason == reason)));
        until(&format!("the class says {reason}"), says).await?;
        assert_eq!(hash(class().await?), before, "an edit that is refused drifts no node");
    }
    scene.apply_all([sound().set("spec.kubelet.registryPullQPS", "9")]).await?;
    until("a sound edit changes the hash", async || Ok(hash(class().await?) != before)).await?;
    Ok(())
}

#[tokio::test]
async fn a_node_is_bought_for_a_claim_on_a_gpu_and_waits_for_its_driver() -> Result<()> {
    let mut scene = Scene::disposable().await?;
    scene
        .add_replica("joiner-0", &[("IGNORE_DRA_REQUESTS", "false"), ("AWS_FEATURE_GATES", "DRANVIDIAGPU=true")])
        .await?;
    let object = |rest: &str| format!("{{apiVersion: resource.k8s.io/v1, metadata: {{name: card}}, {rest}}}");
    let ampere = "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].architecture == 'Ampere'";
    let class = format!("kind: DeviceClass, spec: {{selectors: [{{cel: {{expression: \"{ampere}\"}}}}]}}");
    let template = "kind: ResourceClaimTemplate, spec: {spec: {devices: {requests: [{name: card, exactly: {deviceClassName: card}}]}}}";
    scene.apply_all([object(&class), object(template)]).await?;
    let claims = "[{name: card, resourceClaimTemplateName: card}]";
    let user = deployment("user", 1, "100m", "1Gi").set("spec.template.spec.resourceClaims", claims);
    scene.apply_all([pool_of("default", "m5.large, g4dn.xlarge, g5.xlarge"), user]).await?;

    let waits = |claim: &NodeClaim| {
        let found = claim.status.as_ref().and_then(|it| conditions::get(&it.conditions, conditions::INITIALIZED));
        found.is_some_and(|found| found.reason == "DRADriverPoolsNotPublished")
    };
    until("a node waits for its driver", async || Ok(scene.list::<NodeClaim>().await?.iter().any(waits))).await?;
    holds_for(3, "no second node is bought", async || Ok(scene.fleet().await?.claims.len() == 1)).await?;
    let claim = scene.list::<NodeClaim>().await?.remove(0);
    assert_eq!(claim.labels()[labels::INSTANCE_TYPE], "g5.xlarge");
    assert_eq!(claim.annotations()[annotations::DRA_DRIVERS], "gpu.nvidia.com");

    let node = claim.status.and_then(|status| status.node_name).unwrap_or_default();
    let slice = format!(
        "kind: ResourceSlice, spec: {{driver: gpu.nvidia.com, nodeName: {node}, \
         pool: {{name: own, generation: 1, resourceSliceCount: 1}}, \
         devices: [{{name: gpu-0, attributes: {{architecture: {{string: Ampere}}}}}}]}}"
    );
    scene.apply(object(&slice)).await?;
    let fleet = scene.settled().await?;
    assert_eq!((fleet.running, fleet.claims.len()), (1, 1));
    Ok(())
}
