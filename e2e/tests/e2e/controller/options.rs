//! The opt-in annotations that bear on disruption.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use jiff::{Timestamp, tz};
use joiner_api::{NodeClaim, conditions, labels, tuning};
use joiner_e2e::manifests::{Manifest, daemon_set, deployment};
use joiner_e2e::{Fleet, Scene, binary, is_true, until};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{has_replaced, node_fillers, node_names, pool_of, stays, uses_budget};

/// The keys lack their `joiner.sh/`.
fn tuned(mut pool: Manifest, annotations: &[(&str, &str)]) -> Manifest {
    for (key, value) in annotations {
        pool.0["metadata"]["annotations"][format!("joiner.sh/{key}")] = json!(value);
    }
    pool
}

fn second_release(pool: Manifest) -> Manifest {
    pool.set("spec.template.metadata", "{labels: {release: two}}")
}

fn drift_reason(claim: &NodeClaim) -> Option<&str> {
    conditions::get(&claim.status.as_ref()?.conditions, conditions::DRIFTED).map(|mark| mark.reason.as_str())
}

#[tokio::test]
async fn a_roll_waits_for_a_freeze_and_for_local_hours_and_its_hourly_count_outlives_a_restart() -> Result<()> {
    let mut scene = Scene::start(&[]).await?;
    let pool = pool_of("default", "m5.large").set("spec.disruption.budgets", "[{nodes: '100%'}]");
    scene.apply_all([pool.clone(), node_fillers("web", 2)]).await?;
    let (before, pool) = (scene.settled().await?, second_release(pool));

    scene.apply(tuned(pool.clone(), &[("budget-freeze", "01-01..12-31, someday")])).await?;
    scene.event("InvalidAnnotation", "joiner.sh/budget-freeze: \"someday\" is ignored").await?;
    scene.event("DisruptionBlocked", "joiner.sh/budget-freeze covers 01-01..12-31").await?;

    // Tokyo is nine hours ahead all year, so this window is far from now in UTC.
    let hour = tz::offset(9).to_datetime(Timestamp::now()).hour();
    let window = format!("[{{nodes: '0', schedule: '0 {hour} * * *', duration: 2h}}]");
    let pool = pool.set("spec.disruption.budgets", &window);
    scene.apply(tuned(pool.clone(), &[("budget-time-zone", "Asia/Tokyo")])).await?;
    stays(&scene, &before, 4).await?;

    scene.apply(tuned(pool, &[("budget-nodes-per-hour", "1")])).await?;
    let kept = |fleet: &Fleet| node_names(fleet).intersection(&node_names(&before)).count();
    let after = scene.fleet_when("a node is replaced", |fleet| fleet.is_settled() && kept(fleet) < 2).await?;
    assert_eq!(kept(&after), 1);

    scene.replicas.clear();
    scene.kubectl("delete events --all").await?;
    scene.add_replica("joiner-0", &[]).await?;
    scene.event("DisruptionBlocked", "joiner.sh/budget-nodes-per-hour allows 1").await?;
    stays(&scene, &after, 2).await
}

#[tokio::test]
async fn expired_nodes_are_replaced_a_zone_at_a_time() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = pool_of("default", "m5.large").set("spec.disruption.budgets", "[{nodes: '100%'}]");
    let in_zone = |zone: &str| {
        let selector = format!("{{{}: us-east-1{zone}}}", labels::ZONE);
        node_fillers(zone, 1).set("spec.template.spec.nodeSelector", &selector)
    };
    scene.apply_all([pool.clone(), in_zone("a"), in_zone("b")]).await?;
    let before = scene.settled().await?;

    // The replacements expire too, and only the limit per hour ends that. One that did so before the node that it
    // replaces had gone would keep its zone's turn, and use up that limit.
    let rules = [("expire-after", "40s"), ("budget-zones-at-once", "1"), ("budget-nodes-per-hour", "2")];
    scene.apply(tuned(pool, &rules)).await?;
    let (is_done, saw_expiry) = (has_replaced(&before), Cell::new(false));
    let watch = |fleet: &Fleet| {
        let leaving = || fleet.claims.iter().filter(|claim| uses_budget(claim));
        let zones: BTreeSet<_> = leaving().map(|claim| &claim.labels()[labels::ZONE]).collect();
        assert!(zones.len() <= 1, "{zones:?}");
        for claim in leaving().filter(|claim| claim.metadata.deletion_timestamp.is_some()) {
            saw_expiry.set(drift_reason(claim) == Some("Expired"));
            assert!(fleet.claims.len() > 2, "the replacement comes first");
        }
        is_done(fleet)
    };
    assert_eq!(scene.fleet_when("both nodes are replaced", watch).await?.running, 2);
    assert!(saw_expiry.get());
    Ok(())
}

#[tokio::test]
async fn consolidation_waits_for_a_minimum_age_and_for_a_saving_that_pays_for_its_evictions() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = |types| pool_of("default", types).set("spec.disruption", "{consolidateAfter: 0s}");
    let (narrow, wide) = (pool("m5.xlarge"), pool("m5.large, m5.xlarge"));
    scene.apply_all([narrow, deployment("web", 1, "500m", "512Mi")]).await?;
    let before = scene.settled().await?;

    scene.apply(tuned(wide.clone(), &[("consolidate-min-age", "1h")])).await?;
    scene.event("Unconsolidatable", "joiner.sh/consolidate-min-age").await?;
    scene.apply(tuned(wide.clone(), &[("eviction-price", "$5")])).await?;
    scene.event("Unconsolidatable", "joiner.sh/eviction-price").await?;
    stays(&scene, &before, 1).await?;

    let balanced = wide.set("spec.disruption.consolidationPolicy", "Balanced");
    let balanced = balanced.set("spec.template.spec.requirements.0.values", "[c5.large, m5.xlarge]");
    scene.apply(tuned(balanced, &[("eviction-price", "$0.001")])).await?;
    assert_eq!(scene.fleet_when("the pod has moved", has_replaced(&before)).await?.types(), ["c5.large"]);
    scene.event("ConsolidationApproved", "1 node to 1").await.map(drop)
}

#[tokio::test]
async fn a_node_is_replaced_on_rebalance_advice_and_again_for_a_daemon_set() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = pool_of("default", "m5.large, m5.xlarge").set("spec.template.spec.requirements.1.values", "[spot]");
    let pool = tuned(pool, &[("spot-replace-on-advice", "true")]);
    scene.apply_all([pool, node_fillers("web", 1)]).await?;
    let first = scene.settled().await?;

    scene.kubectl("annotate node --all joiner.sh/simulate=rebalance").await?;
    scene
        .fleet_when("it has drifted", |f| f.claims.iter().any(|c| drift_reason(c) == Some("RebalanceAdvised")))
        .await?;
    let second = scene.fleet_when("the advised node is replaced", has_replaced(&first)).await?;
    assert_eq!(second.types(), ["m5.large"]);
    assert_ne!(second.nodes[0].zone, first.nodes[0].zone);

    scene.apply(daemon_set("agent", "1", "128Mi")).await?;
    // The old node's daemon pod may linger, as the DaemonSet controller is slow to delete one that was never bound.
    let has_grown = |fleet: &Fleet| fleet.types() == ["m5.xlarge"] && fleet.nodes[0].pods.len() == 2;
    scene.fleet_when("both pods run on a larger node", has_grown).await.map(drop)
}

#[tokio::test]
async fn a_static_pool_scales_and_at_its_limit_rolls_by_terminating_first() -> Result<()> {
    let scene = Scene::start(&[("FEATURE_GATES", "StaticCapacity=true")]).await?;
    let pool = pool_of("fixed", "m5.large").set("spec.limits", "{nodes: 2}");
    scene.apply(pool.clone().set("spec.replicas", "1")).await?;
    let has = |count| move |fleet: &Fleet| fleet.is_settled() && fleet.nodes.len() == count;
    scene.fleet_when("it has one node", has(1)).await?;
    scene.kubectl("scale nodepool fixed --replicas 2").await?;
    let before = scene.fleet_when("it has two nodes", has(2)).await?;

    let pool = second_release(pool.set("spec.replicas", "2"));
    scene.apply(&pool).await?;
    scene.event("DisruptionBlocked", "joiner.sh/drift-terminate-first").await?;
    scene.apply(tuned(pool, &[("drift-terminate-first", "true")])).await?;
    let watch = |fleet: &Fleet| {
        let is_working =
            |claim: &&NodeClaim| is_true(claim, conditions::INITIALIZED) && claim.metadata.deletion_timestamp.is_none();
        assert!(fleet.claims.len() <= 2 && fleet.claims.iter().filter(is_working).count() >= 1);
        has(2)(fleet) && has_replaced(&before)(fleet)
    };
    scene.fleet_when("both nodes are replaced", watch).await?;

    scene.kubectl("scale nodepool fixed --replicas 0").await?;
    scene.fleet_when("it has no nodes", has(0)).await.map(drop)
}

#[tokio::test]
async fn every_option_with_a_bad_value_gets_an_event_and_holds_nothing_back() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let mut pool = pool_of("default", "m5.large").set("spec.disruption", "{consolidateAfter: 0s}");
    let others = ["joiner.sh/commitment-ours", "joiner.sh/initialization-timeout"];
    for key in tuning::ALL.into_iter().chain(others) {
        pool.0["metadata"]["annotations"][key] = json!("Soon!");
    }
    scene.apply_all([pool.clone(), node_fillers("web", 1)]).await?;
    let before = scene.settled().await?;
    for key in tuning::ALL {
        scene.event("InvalidAnnotation", &format!("{key}: \"Soon!\" is ignored")).await?;
    }
    for key in others {
        scene.event("InvalidAnnotation", key).await?;
    }

    scene.apply(second_release(pool)).await?;
    assert_eq!(scene.fleet_when("the node is replaced", has_replaced(&before)).await?.running, 1);
    assert!(!scene.kubectl("get events").await?.contains("SurgeStarted"));
    scene.kubectl("delete deployment web").await?;
    scene.fleet_when("the empty node goes", |fleet| fleet.claims.is_empty()).await.map(drop)
}

#[tokio::test]
async fn gentle_expiry_obeys_a_closed_budget_and_the_deadline_behind_it_does_not() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = pool_of("default", "m5.large").set("spec.disruption.budgets", "[{nodes: '0'}]");
    let pool = tuned(pool.set("spec.template.spec.expireAfter", "20s"), &[("expire-after", "5s")]);
    scene.apply_all([pool, node_fillers("web", 1)]).await?;

    let is_held =
        |fleet: &Fleet| fleet.is_settled() && fleet.claims.iter().any(|claim| drift_reason(claim) == Some("Expired"));
    let held = scene.fleet_when("the node has expired and stays", is_held).await?;
    let name = held.claims[0].name_any();
    let life = |fleet: &Fleet| {
        let metadata = &fleet.claims.iter().find(|claim| claim.name_any() == name)?.metadata;
        Some(metadata.deletion_timestamp.as_ref()?.0.duration_since(metadata.creation_timestamp.as_ref()?.0).as_secs())
    };
    let ending = scene.fleet_when("the deadline deletes it", |fleet| life(fleet).is_some()).await?;
    assert!(life(&ending) >= Some(20), "{:?}", life(&ending));
    Ok(())
}

/// Waits until `joiner explain` gives the option as a reason, and not just as a fact about the pool.
async fn is_explained_by(scene: &Scene, object: &str, option: &str) -> Result<()> {
    let (mut command, key, mut answer) = (Command::new(binary()?), format!("joiner.sh/{option}"), Value::Null);
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command.args(["explain", object, "-o", "json", "--kubeconfig"]).arg(scene.kubeconfig());
    let outcome = until(&format!("explain {object} names {key}"), async || {
        let output = command.output().await?;
        ensure!(output.status.success(), "{output:?}");
        answer = serde_json::from_slice(&output.stdout)?;
        Ok(answer["reasons"].to_string().contains(&key))
    })
    .await;
    outcome.with_context(|| format!("{answer:#}"))
}

#[tokio::test]
async fn explain_names_the_option_that_holds_a_node_or_a_pod() -> Result<()> {
    let scene = Scene::start(&[]).await?;
    let pool = |types| pool_of("default", types).set("spec.disruption", "{consolidateAfter: 0s}");
    scene.apply_all([pool("m5.xlarge"), deployment("web", 1, "500m", "512Mi")]).await?;
    let node = format!("node/{}", scene.settled().await?.nodes[0].name);

    // The freeze keeps the node through every step.
    let frozen = tuned(pool("m5.large, m5.xlarge"), &[("budget-freeze", "01-01..12-31")]);
    let options = [
        ("consolidate-min-age", "1h"),
        ("eviction-price", "$5"),
        ("commitment-ours", "reserved-instances type=m5.xlarge count=1"),
        ("expire-after", "1s"),
    ];
    for (option, value) in options {
        scene.apply(tuned(frozen.clone(), &[(option, value)])).await?;
        is_explained_by(&scene, &node, option).await?;
    }
    is_explained_by(&scene, &node, "budget-freeze").await?;

    let capped = tuned(frozen, &[("limit-group", "team"), ("limit-group-max", "nodes=1")]);
    scene.apply_all([capped, deployment("large", 1, "3500m", "1Gi")]).await?;
    let fleet = scene.fleet_when("a pod waits", |fleet| !fleet.waiting.is_empty()).await?;
    is_explained_by(&scene, &format!("pod/{}", fleet.waiting[0].name_any()), "limit-group-max").await
}
