//! The simulated kubelet takes its time.

use anyhow::{Context, Result};
use joiner_e2e::manifests::job;
use joiner_e2e::{Scene, until};
use k8s_openapi::api::core::v1::{Node, Pod};

use super::{cloud_orders, pool_of};

#[tokio::test]
async fn a_node_is_not_ready_at_first_and_turns_ready_across_a_crash_and_a_job_finishes_on_it() -> Result<()> {
    let mut scene = Scene::without_joiner().await?;
    // The Node is NotReady for at least two seconds, which is time enough for the crash.
    scene.apply(cloud_orders("{boot-time: 4s}")).await?;
    scene.add_replica("joiner-0", &[]).await?;
    scene.apply_all([pool_of("default", "m5.large"), job("work", 1, "1", "1Gi", 2)]).await?;
    until("a Node registers", async || Ok(!scene.list::<Node>().await?.is_empty())).await?;
    scene.replicas.clear();
    let ready = scene.kubectl(r#"get nodes -o jsonpath={.items[*].status.conditions[?(@.type=="Ready")].status}"#);
    assert_eq!(ready.await?, "False");

    scene.kubectl("delete configmap joiner-simulated-cloud -n kube-system").await?;
    scene.add_replica("joiner-0", &[]).await?;
    scene.kubectl("wait --for condition=Complete job/work --timeout 2m").await?;
    let status = scene.list::<Pod>().await?.pop().and_then(|pod| pod.status).context("the Job has no pod")?;
    let finished = status.container_statuses.and_then(|mut all| all.pop()?.state?.terminated?.finished_at);
    let ran = finished.zip(status.start_time).map(|(end, start)| end.0.duration_since(start.0).as_secs());
    assert!(ran >= Some(2), "{ran:?}");
    Ok(())
}
