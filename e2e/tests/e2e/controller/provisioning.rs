//! Pending pods get nodes, or hear why not.

use std::collections::BTreeMap;

use anyhow::Result;
use joiner_e2e::manifests::{deployment, pool};
use joiner_e2e::{Joiner, Scene};

use super::{cloud_orders, node_fillers, pool_of};

#[tokio::test]
async fn pods_get_nodes_and_run_where_their_constraints_allow() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let by_zone = "[{topologyKey: topology.kubernetes.io/zone, maxSkew: 1, minDomains: 3, \
                   whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: spread}}}]";
    let apart = "{podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: \
                 [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: loner}}}]}}";
    let workloads = [
        deployment("plain", 20, "500m", "1Gi"),
        deployment("spread", 6, "1", "2Gi").set("spec.template.spec.topologySpreadConstraints", by_zone),
        deployment("loner", 4, "100m", "128Mi").set("spec.template.spec.affinity", apart),
    ];
    scene.apply(pool("default")).await?;
    scene.apply_all(workloads).await?;

    let fleet = scene.settled().await?;
    assert_eq!(fleet.running, 30);
    let mut spread = BTreeMap::new();
    for node in &fleet.nodes {
        *spread.entry(&node.zone).or_insert(0) += node.pods.iter().filter(|pod| pod.starts_with("spread")).count();
    }
    assert_eq!(spread.into_values().collect::<Vec<_>>(), [2, 2, 2]);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_fits_nowhere_hears_the_reason_of_each_pool_and_holds_up_no_other() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let tainted = pool("tainted").set("spec.template.spec.taints", "[{key: reserved-for-ml, effect: NoSchedule}]");
    scene
        .apply_all([tainted, pool_of("small", "m5.large"), pool("capped").set("spec.limits", "{memory: 1Mi}")])
        .await?;
    scene.kubectl("wait --for condition=Ready nodepool --all --timeout 2m").await?;
    scene.apply_all([deployment("huge", 1, "8", "1Gi"), node_fillers("fine", 1)]).await?;

    let message = scene.event("FailedScheduling", "reserved-for-ml").await?;
    for words in ["tainted", "small", "cpu", "capped", "limit"] {
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
    let fleet = scene.fleet_when("the other pod runs", |fleet| fleet.running == 1).await?;
    assert_eq!(fleet.types(), ["m5.large"]);
    Ok(())
}

#[tokio::test]
async fn a_sold_out_type_gives_way_to_the_next() -> Result<()> {
    let mut scene = Scene::without_joiner().await?;
    scene.apply(cloud_orders("{sold-out: c5.large}")).await?;
    scene.add_replica("joiner-0", &[]).await?;
    // The heavier pool has nothing else, so its launch fails and the pod must be planned again.
    let pools = [pool_of("first", "c5.large").set("spec.weight", "10"), pool_of("second", "c5.large, m5.large")];
    scene.apply_all(pools).await?;
    scene.kubectl("wait --for condition=Ready nodepool --all --timeout 2m").await?;
    scene.apply(node_fillers("web", 2)).await?;
    assert_eq!(scene.settled().await?.types(), ["m5.large"; 2]);
    Ok(())
}

#[tokio::test]
async fn the_simulated_cloud_refuses_a_cluster_that_has_real_nodes() -> Result<()> {
    let scene = Scene::without_joiner().await?;
    let provider_id = "aws:///us-east-1a/i-0123456789abcdef0";
    let node = serde_json::json!({
        "apiVersion": "v1", "kind": "Node", "metadata": {"name": "precious"}, "spec": {"providerID": provider_id},
    });
    scene.apply(node).await?;

    let mut replica = Joiner::spawn(&scene, "joiner-0", &[])?;
    assert!(!replica.ended().await?.success());
    let log = replica.log()?;
    assert!(log.contains("precious") && log.contains("real EC2 instance"), "{log}");
    assert_eq!(scene.fleet().await?.nodes.len(), 1);
    Ok(())
}
