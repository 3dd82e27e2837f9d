//! A shadow beside a running controller, on a real API server whose audit log shows all that it asks.

use std::collections::BTreeSet;

use anyhow::Result;
use joiner_e2e::{Joiner, Scene, binary, manifests, until};
use serde_json::Value;
use tokio::process::Command;

/// `Null` until the shadow answers.
async fn report(shadow: &Joiner) -> Result<Value> {
    let source = format!("http://127.0.0.1:{}", shadow.metrics_port);
    let mut command = Command::new(binary()?);
    let output = command.args(["report", "-o", "json", "--min-watch", "0s", "--from", &source]).output().await?;
    Ok(serde_json::from_slice(&output.stdout).unwrap_or_default())
}

#[tokio::test]
async fn a_shadow_that_may_do_anything_only_reads_and_still_reaches_a_verdict() -> Result<()> {
    let mut scene = Scene::disposable().await?;
    scene.kubectl("create namespace audited").await?;
    scene.kubectl("create serviceaccount shadow -n audited").await?;
    scene
        .kubectl("create clusterrolebinding shadow --clusterrole cluster-admin --serviceaccount audited:shadow")
        .await?;
    let kubeconfig = scene.kubeconfig_of("audited", "shadow").await?;
    let settings = [("JOINER_SHADOW", "true"), ("KUBECONFIG", kubeconfig.to_str().unwrap_or_default())];
    let mut shadow = Joiner::start(&scene, "shadow", &settings).await?;
    let hopeful = [&settings[..], &[("VM_MEMORY_OVERHEAD_PERCENT", "0")]].concat();
    let mut misjudging = Joiner::start(&scene, "misjudging", &hopeful).await?;

    // With pods that wait and nobody in charge, a controller would write at once.
    let pool =
        manifests::pool_buying("default", "m5.large", "on-demand").set("spec.disruption", "{consolidateAfter: 0s}");
    scene.apply_all([pool, manifests::deployment("web", 3, "1500m", "1Gi")]).await?;
    assert_eq!(report(&shadow).await?["verdict"], "TooEarly");
    scene.add_replica("joiner-0", &[]).await?;
    let has_fleets_of = async |nodes: u64| {
        let found = report(&shadow).await?;
        let fleets = &found["fleets"];
        Ok(found["verdict"] == "Ready" && fleets["karpenter"]["nodes"] == nodes && fleets["joiner"]["nodes"] == nodes)
    };
    until("both fleets have three nodes", async || has_fleets_of(3).await).await?;
    until("a wrong estimate blocks the swap", async || Ok(report(&misjudging).await?["verdict"] == "NotReady")).await?;
    let mismatch = &report(&misjudging).await?["mismatches"][0];
    assert_eq!([&mismatch["check"], &mismatch["field"]], ["allocatable", "memory"]);
    scene.kubectl("scale deployment web --replicas 2").await?;
    until("both fleets have shrunk", async || has_fleets_of(2).await).await?;

    let metrics = shadow.metrics().await?;
    assert!(
        metrics.contains("joiner_shadow_nodes{fleet=\"joiner\"} 2") && !metrics.contains("karpenter_"),
        "{metrics}"
    );
    assert!(shadow.stop().await?.success() && misjudging.stop().await?.success());
    let audited = scene.audit_log()?;
    let verbs: BTreeSet<_> = audited.iter().filter_map(|request| request["verb"].as_str()).collect();
    assert!(verbs.contains("watch") && verbs.is_subset(&["get", "list", "watch"].into()), "{verbs:?}");
    assert!(!shadow.log()?.contains("refused a write"), "it tried to: {}", shadow.log_tail(40));
    Ok(())
}
