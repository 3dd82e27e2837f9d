//! ProvisioningRequests, made and consumed as Kueue does.

use std::collections::BTreeSet;

use anyhow::Result;
use joiner_api::provisioning_request::{ATOMIC_SCALE_UP, CONSUMES, FAILED, PROVISIONED};
use joiner_api::{NodeClaim, ProvisioningRequest, conditions};
use joiner_e2e::manifests::{self, Manifest};
use joiner_e2e::{Scene, is_leaving, project_path, until};
use serde_json::json;

use super::{cloud_orders, node_names, pool_of};

const PODS: u32 = 16;

/// Each of its pods takes a node's one GPU.
fn training() -> Manifest {
    manifests::job("train", PODS, "1", "1Gi", 3600)
        .set("spec.template.spec.containers.0.resources.limits", "{nvidia.com/gpu: 1}")
}

/// Answers with the request once it has this condition.
async fn ask(scene: &Scene, name: &str, outcome: &str) -> Result<ProvisioningRequest> {
    let (metadata, pod) = (json!({"name": name}), &training().0["spec"]["template"]);
    let sets = json!([{"podTemplateRef": {"name": name}, "count": PODS}]);
    let template = json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": pod});
    let spec = json!({"provisioningClassName": ATOMIC_SCALE_UP, "podSets": sets});
    let request = json!({"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest", "metadata": metadata, "spec": spec});
    scene.apply_all([template, request]).await?;
    scene.kubectl(&format!("wait provreq/{name} --for condition={outcome} --timeout 3m")).await?;
    scene.get(name).await
}

#[tokio::test]
async fn a_job_gets_all_of_its_nodes_or_none_and_they_go_together() -> Result<()> {
    // The CRD turns the feature on, so no later test may inherit it.
    let mut scene = Scene::disposable().await?;
    scene.apply_path(&project_path("config/crd-optional")).await?;
    scene.kubectl("wait --for condition=Established crd --all").await?;
    let scarce = "{supply: 'g5.*:us-east-1a=15, g5.*:us-east-1b=15, g5.*:us-east-1c=15, g5.*=15'}";
    let pool = pool_of("gpu", "g5.xlarge").set("spec.disruption", "{consolidateAfter: 0s, budgets: [{nodes: '1'}]}");
    scene.apply_all([cloud_orders(scarce), pool.to_string()]).await?;
    scene.add_replica("joiner-0", &[]).await?;

    let status = ask(&scene, "train-1", FAILED).await?.status.unwrap_or_default();
    let failed = conditions::get(&status.conditions, FAILED).expect("it was waited for");
    assert_eq!(failed.reason, "InsufficientCapacity");
    assert!(failed.message.contains("InsufficientInstanceCapacity"), "{}", failed.message);
    assert!(!conditions::is_true(&status.conditions, PROVISIONED));
    scene.fleet_when("nothing is left", |fleet| fleet.claims.is_empty() && fleet.nodes.is_empty()).await?;

    let consuming =
        |name| training().set("spec.template.metadata.annotations", &format!("{{{}: {name}}}", CONSUMES[0]));
    scene.apply(consuming("train-1")).await?;
    until("its pods are told why they wait", async || {
        Ok(scene.kubectl("get events --field-selector reason=FailedScheduling").await?.contains("train-1 has no room"))
    })
    .await?;
    let waiting = scene.fleet().await?;
    assert_eq!((waiting.running, waiting.claims.len()), (0, 0), "no pod starts, or buys a node of its own");
    scene.kubectl("delete job train --cascade=foreground").await?;

    // With exactly enough, a single instance left over from the first request would make the second fail.
    scene.apply(cloud_orders("{supply: 'g5.*=16'}")).await?;
    scene.kubectl("delete provreq train-1").await?;
    let status = ask(&scene, "train-2", PROVISIONED).await?.status.unwrap_or_default();
    let booked = scene.fleet().await?;
    assert!(booked.is_settled() && booked.types() == ["g5.xlarge"; PODS as usize], "{:?}", booked.nodes);
    assert!(booked.nodes.iter().all(|node| node.zone == status.provisioning_class_details["zone"]));

    scene.apply(consuming("train-2")).await?;
    let running = scene.fleet_when("all pods run", |fleet| fleet.running == PODS as usize).await?;
    assert_eq!((node_names(&running), running.claims.len()), (node_names(&booked), PODS as usize));

    // Its pods end one by one, and so the nodes would go if nothing held them.
    scene.kubectl("delete job train --cascade=foreground").await?;
    let mut commands = BTreeSet::new();
    until("the nodes have gone", async || {
        let claims = scene.list::<NodeClaim>().await?;
        let leaving = claims.iter().filter(|claim| is_leaving(claim));
        commands.extend(leaving.filter_map(|it| it.metadata.annotations.as_ref()?.get("joiner.sh/command").cloned()));
        Ok(claims.is_empty())
    })
    .await?;
    let sizes = commands.iter().map(|text| Ok(serde_json::from_str::<serde_json::Value>(text)?["candidates"].as_u64()));
    assert_eq!(sizes.collect::<Result<BTreeSet<_>>>()?, [Some(PODS.into())].into(), "one command takes them all");
    Ok(())
}
