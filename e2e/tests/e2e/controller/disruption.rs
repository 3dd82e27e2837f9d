//! Nodes leave, and no faster than budgets allow.

use std::cell::Cell;

use anyhow::Result;
use joiner_e2e::manifests::{deployment, disruption_budget, overlay};
use joiner_e2e::{Scene, holds_for};
use serde_json::json;

use super::{has_replaced, node_fillers, node_names, pool_of};

const EAGER: &str = "{consolidateAfter: 0s, budgets: [{nodes: '100%'}]}";

#[tokio::test]
async fn a_drain_waits_for_a_pod_disruption_budget() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    scene.apply_all([pool_of("default", "m5.large"), node_fillers("web", 1), disruption_budget("web", 0)]).await?;
    let before = scene.settled().await?;

    scene.kubectl("delete nodeclaim --all --wait=false").await?;
    holds_for(5, "the guarded pod runs on", async || Ok(scene.fleet().await?.nodes.contains(&before.nodes[0]))).await?;

    scene.apply(disruption_budget("web", 1)).await?;
    assert_eq!(scene.fleet_when("the node is replaced", has_replaced(&before)).await?.running, 1);
    Ok(())
}

#[tokio::test]
async fn drift_rolls_the_fleet_within_its_budget() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = pool_of("default", "m5.large").set("spec.disruption.budgets", "[{nodes: '2'}]");
    scene.apply_all([pool.clone(), node_fillers("web", 4)]).await?;
    let before = scene.settled().await?;

    scene.apply(pool.set("spec.template.metadata", "{labels: {release: two}}")).await?;
    let (most_leaving, is_done) = (Cell::new(0), has_replaced(&before));
    let watch = |fleet: &joiner_e2e::Fleet| {
        let leaving = fleet.claims.iter().filter(|claim| super::uses_budget(claim)).count();
        most_leaving.set(most_leaving.get().max(leaving));
        is_done(fleet)
    };
    assert_eq!(scene.fleet_when("every node is replaced", watch).await?.running, 4);
    assert_eq!(most_leaving.get(), 2);
    Ok(())
}

#[tokio::test]
async fn a_scale_down_is_consolidated_but_for_a_protected_pod() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let annotation = "{karpenter.sh/do-not-disrupt: 'true'}";
    let protected = node_fillers("keep", 1).set("spec.template.metadata.annotations", annotation);
    scene.apply_all([pool_of("default", "m5.4xlarge"), protected]).await?;
    let kept = scene.settled().await?.nodes.remove(0);
    scene.apply(deployment("web", 2, "15", "1Gi")).await?;
    assert_eq!(scene.settled().await?.types(), ["m5.4xlarge"; 3]);

    // The scheduler binds the small pods to the emptiest nodes, so that consolidation has pods to move.
    scene.kubectl("delete deployment web --cascade=foreground").await?;
    scene.apply(deployment("web", 2, "1", "1Gi")).await?;
    assert!(scene.settled().await?.nodes.iter().filter(|node| !node.pods.is_empty()).count() > 1);

    scene.apply(pool_of("default", "m5.large, m5.4xlarge").set("spec.disruption", EAGER)).await?;
    let after = scene.fleet_when("one node is left", |fleet| fleet.is_settled() && fleet.nodes.len() == 1).await?;
    assert_eq!((after.running, &after.nodes[0].name), (3, &kept.name));
    assert!(after.nodes[0].pods.contains(&kept.pods[0]));
    scene.event("DisruptionBlocked", "do-not-disrupt").await?;
    Ok(())
}

#[tokio::test]
async fn an_overlay_moves_a_pod_to_the_type_that_is_now_cheaper_and_it_stays_there() -> Result<()> {
    let scene = Scene::start(&[("FEATURE_GATES", "NodeOverlay=true")]).await?;
    let pool = pool_of("default", "c6g.medium, m6g.medium").set("spec.disruption", EAGER);
    scene.apply_all([pool, deployment("web", 1, "500m", "512Mi")]).await?;
    let before = scene.settled().await?;
    assert_eq!(before.types(), ["c6g.medium"]);

    let m_types = "[{key: karpenter.k8s.aws/instance-category, operator: In, values: [m]}]";
    scene.apply(overlay("discount").set("spec.requirements", m_types).set("spec.priceAdjustment", "'-45%'")).await?;
    let after = scene.fleet_when("the pod has moved", has_replaced(&before)).await?;
    assert_eq!(after.types(), ["m6g.medium"]);
    scene.kubectl("wait --for condition=ValidationSucceeded nodeoverlay/discount").await?;
    holds_for(15, "the fleet rests", async || Ok(node_names(&scene.fleet().await?) == node_names(&after))).await
}

#[tokio::test]
async fn a_passing_gpu_fault_is_rebooted_and_a_fatal_one_replaced() -> Result<()> {
    let gates = [("FEATURE_GATES", "NodeRepair=true"), ("AWS_FEATURE_GATES", "RebootForRepair=true")];
    let scene = Scene::start(&gates).await?;
    let pool = pool_of("default", "m5.large").set("spec.disruption.budgets", "[{nodes: '1', reasons: [Unhealthy]}]");
    scene.apply_all([pool, node_fillers("web", 1)]).await?;
    let before = scene.settled().await?;
    let report = async |reason: &str| {
        let (kind, since) = ("AcceleratedHardwareReady", "2020-01-01T00:00:00Z");
        let fault = json!({"type": kind, "status": "False", "reason": reason, "lastTransitionTime": since});
        let patch = json!({"status": {"conditions": [fault]}});
        scene.kubectl(&format!("patch node {} --subresource status -p {patch}", before.nodes[0].name)).await
    };

    report("NvidiaXID48Error").await?;
    scene.event("RebootSucceeded", "booted again").await?;
    let after = scene.settled().await?;
    assert_eq!(node_names(&after), node_names(&before));
    assert_ne!(after.nodes[0].pods, before.nodes[0].pods);

    report("NvidiaXID79Error").await?;
    assert_eq!(scene.fleet_when("the node is replaced", has_replaced(&before)).await?.running, 1);
    Ok(())
}
