//! CapacityBuffers, commitments and devices.

use anyhow::Result;
use joiner_e2e::manifests::{self, deployment};
use joiner_e2e::{Scene, holds_for};

use super::{node_fillers, pool_of};

#[tokio::test]
async fn a_buffer_keeps_a_node_ready_until_it_is_deleted() -> Result<()> {
    let mut scene = Scene::without_joiner().await?;
    for name in ["joiner-0", "joiner-1"] {
        scene.add_replica(name, &[("FEATURE_GATES", "CapacityBuffer=true")]).await?;
    }
    let pool =
        pool_of("default", "m5.large").set("spec.disruption", "{consolidateAfter: 0s, budgets: [{nodes: 100%}]}");
    let buffer = manifests::buffer("spare").set("spec", "{scalableRef: {kind: Deployment, name: web}, replicas: 1}");
    scene.apply_all([pool, buffer]).await?;
    let becomes = async |kind: &str, reason: &str| {
        let path = format!("{{.status.conditions[?(@.type==\"{kind}\")].reason}}");
        scene.kubectl(&format!("wait capacitybuffer/spare --for jsonpath={path}={reason} --timeout 1m")).await
    };
    becomes("ReadyForProvisioning", "ScalableRefNotFound").await?;

    scene.apply(node_fillers("web", 0)).await?;
    becomes("Provisioning", "FitsExistingCapacity").await?;
    scene.apply(node_fillers("web", 1)).await?;
    let full =
        scene.fleet_when("the buffer is filled again", |fleet| fleet.running == 1 && fleet.nodes.len() == 2).await?;
    // Longer than a new node is left alone for.
    holds_for(14, "the empty node stays", async || {
        Ok(super::node_names(&scene.fleet().await?) == super::node_names(&full))
    })
    .await?;

    scene.kubectl("delete capacitybuffer spare").await?;
    scene.fleet_when("its node goes", |fleet| fleet.running == 1 && fleet.claims.len() == 1).await?;
    Ok(())
}

#[tokio::test]
async fn reserved_instances_and_a_savings_plan_are_filled_first_and_kept() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    // The plan pays for $0.10 an hour at list price, and each node costs $0.096.
    let declared = "{joiner.sh/commitment-ours: reserved-instances type=m5.large count=2, \
        joiner.sh/commitment-compute: 'savings-plan hourly=0.075 discount=25%', joiner.sh/commitment-odd: lots}";
    let pool = pool_of("default", "m5.large").set("spec.template.spec.requirements.1.values", "[spot, on-demand]");
    let pool = pool.set("metadata.annotations", declared).set("spec.disruption", "{consolidateAfter: 0s}");
    scene.apply_all([pool, node_fillers("web", 4)]).await?;

    scene.event("InvalidAnnotation", "joiner.sh/commitment-odd").await?;
    scene.event("Unconsolidatable", "joiner.sh/commitment-ours").await?;
    let mut bought: Vec<_> = scene.settled().await?.nodes.into_iter().map(|node| node.capacity_type).collect();
    bought.sort();
    assert_eq!(bought, ["on-demand", "on-demand", "on-demand", "spot"]);
    Ok(())
}

#[tokio::test]
async fn a_node_is_bought_for_a_network_device_and_none_for_a_device_that_is_taken() -> Result<()> {
    let mut scene = Scene::disposable().await?;
    scene.add_replica("joiner-0", &[("IGNORE_DRA_REQUESTS", "false")]).await?;
    let devices = [
        "kind: DeviceClass, spec: {selectors: [{cel: {expression: \"device.driver == 'link.example.com'\"}}]}",
        "kind: ResourceSlice, spec: {driver: link.example.com, allNodes: true, devices: [{name: one}], \
         pool: {name: fabric, generation: 1, resourceSliceCount: 1}}",
        "kind: ResourceClaimTemplate, spec: {spec: {devices: {requests: [{name: link, exactly: {deviceClassName: link}}]}}}",
    ];
    scene
        .apply_all(devices.map(|rest| format!("{{apiVersion: resource.k8s.io/v1, metadata: {{name: link}}, {rest}}}")))
        .await?;
    let claims = "[{name: link, resourceClaimTemplateName: link}]";
    let users = deployment("user", 2, "1500m", "1Gi").set("spec.template.spec.resourceClaims", claims);
    scene.apply_all([pool_of("default", "m5.large"), users]).await?;

    scene.event("FailedScheduling", "no node has free devices").await?;
    scene.fleet_when("one pod runs", |fleet| fleet.running == 1).await?;
    holds_for(3, "no second node is bought", async || Ok(scene.fleet().await?.claims.len() == 1)).await
}
