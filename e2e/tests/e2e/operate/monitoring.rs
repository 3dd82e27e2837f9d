//! The dashboard and the alerts against what three replicas really export.

use std::fs;

use anyhow::Result;
use joiner_e2e::manifests::{self, Manifest};
use joiner_e2e::{Fleet, FleetNode, Scene, project_path};
use regex::Regex;
use serde_json::Value;

use super::alerts;
use super::helm::{items, text};
use super::prometheus::Prometheus;

const POOLS: [&str; 3] = ["web", "batch", "guarded"];

#[tokio::test]
async fn every_query_finds_its_series_and_the_pending_alert_fires() -> Result<()> {
    let mut scene = Scene::without_joiner().await?;
    for name in ["joiner-0", "joiner-1", "joiner-2"] {
        scene.add_replica(name, &[]).await?;
    }
    let prometheus = Prometheus::start(&scene.replicas, &impatient_rules()?).await?;
    scale_up(&scene, &prometheus).await?;
    assert!(prometheus.ever(r#"ALERTS{alertstate="firing"}"#).await?.is_empty());

    scene.apply(manifests::deployment("giant", 1, "5000", "1Gi")).await?;
    consolidate(&scene, &prometheus).await?;
    interrupt(&scene, &prometheus).await?;
    get_stuck(&scene, &prometheus).await?;
    prometheus.reads(r#"ALERTS{alertname="JoinerPodsPending", alertstate="firing"}"#, 1.0).await?;
    prometheus.reads(r#"count(ALERTS{alertstate="firing"})"#, 1.0).await?;

    let faults = [faults_of_rules(&prometheus).await?, faults_of_dashboard(&prometheus).await?].concat();
    assert!(faults.is_empty(), "{faults:#?}");
    Ok(())
}

/// The project's rules, but that the pending alert waits 40 seconds and not 11 minutes.
fn impatient_rules() -> Result<Vec<Value>> {
    let mut rules = alerts::rules()?;
    for rule in rules.iter_mut().filter(|rule| rule["alert"] == "JoinerPodsPending") {
        rule["expr"] = text(&rule["expr"]).replace("> 600", "> 38").into();
        rule["for"] = "2s".into();
    }
    Ok(rules)
}

fn pool(name: &str, instance_types: &str, capacity_type: &str) -> Manifest {
    manifests::pool_buying(name, instance_types, capacity_type)
        .set("spec.limits", "{cpu: 100}")
        .set("spec.disruption", "{consolidateAfter: 0s}")
}

fn pods(pool: &str) -> Manifest {
    manifests::deployment(pool, 2, "250m", "256Mi").in_pool(pool)
}

fn node_of<'a>(fleet: &'a Fleet, pool: &str) -> &'a FleetNode {
    fleet.nodes.iter().find(|node| node.pool == pool).expect("each pool has a node")
}

async fn scale_up(scene: &Scene, prometheus: &Prometheus) -> Result<()> {
    let [web, batch, guarded] = POOLS;
    let pools =
        [pool(web, "m5.2xlarge", "on-demand"), pool(batch, "m5.large", "spot"), pool(guarded, "m5.large", "on-demand")];
    scene.apply_all(pools).await?;
    prometheus.reads("count(count by (instance) (joiner_nodepool_owner))", 3.0).await?;
    prometheus.reads("count(controller_runtime_max_concurrent_reconciles >= 2)", 3.0).await?;
    // A counter that first appeared at 1 would show no increase.
    for counter in [
        r#"karpenter_nodeclaims_disrupted_total{reason="drifted"}"#,
        r#"karpenter_nodeclaims_created_total{reason="provisioned"}"#,
        r#"karpenter_nodes_terminated{reason="spot_interrupted"}"#,
        "karpenter_nodes_created_total",
        "karpenter_voluntary_disruption_decisions_by_nodepool_total",
    ] {
        prometheus.reads(&format!("count(sum by (nodepool) ({counter}) == 0)"), 3.0).await?;
    }
    scene.apply_all(POOLS.map(pods)).await?;
    let fleet = scene.settled().await?;
    prometheus.reads("sum(karpenter_nodes_created)", 3.0).await?;
    prometheus.reads(r#"sum(karpenter_pods_state{phase="Running"})"#, 6.0).await?;
    prometheus.reads("sum(karpenter_nodepools_cost_total)", fleet.hourly_cost()).await
}

async fn consolidate(scene: &Scene, prometheus: &Prometheus) -> Result<()> {
    scene.apply(pool("web", "m5.2xlarge, m5.large", "on-demand")).await?;
    prometheus.reads(r#"sum(karpenter_nodes_terminated{reason="underutilized"})"#, 1.0).await?;
    prometheus.reads("sum(karpenter_consolidation_pods_evicted_total)", 2.0).await?;
    let terms = r#"{consolidation_policy="when_empty_or_underutilized", termination_mode="graceful"}"#;
    prometheus.reads(&format!("sum(karpenter_nodeclaims_disrupted_total{terms})"), 1.0).await?;
    prometheus.reads(&format!("sum(karpenter_pods_disruption_initiated_total{terms})"), 2.0).await?;
    let transitions = r#"operator_nodeclaim_status_condition_transitions_total{karpenter_sh_nodepool="web"}"#;
    prometheus.reads(&format!("count({transitions}) > bool 0"), 1.0).await?;
    // The old node's series have gone with it.
    prometheus.reads(r#"sum(karpenter_nodepools_usage{resource_type="cpu"})"#, 6.0).await?;
    prometheus.reads(r#"count(karpenter_nodes_allocatable{resource_type="cpu"})"#, 3.0).await
}

async fn interrupt(scene: &Scene, prometheus: &Prometheus) -> Result<()> {
    let old = node_of(&scene.fleet().await?, "batch").name.clone();
    scene.kubectl(&format!("annotate node {old} joiner.sh/simulate=spot-interruption")).await?;
    prometheus.reads(r#"sum(karpenter_nodes_terminated{reason="spot_interrupted"})"#, 1.0).await?;
    prometheus.reads(r#"sum(karpenter_nodes_created{nodepool="batch"})"#, 2.0).await
}

/// The series that only trouble brings: a drain is held up, a node never initializes, and a pool cannot launch.
async fn get_stuck(scene: &Scene, prometheus: &Prometheus) -> Result<()> {
    let taint = "[{key: example.test/booting, effect: NoSchedule}]";
    let slow = pool("slow", "m5.large", "on-demand").set("spec.template.spec.startupTaints", taint);
    scene.apply_all([manifests::disruption_budget("guarded", 0), slow, pods("slow")]).await?;
    scene.kubectl(&format!("delete node {} --wait=false", node_of(&scene.fleet().await?, "guarded").name)).await?;
    let orders = "configmap joiner-simulated-cloud -n kube-system --from-literal broken-pools=denied:launches-fail";
    scene.kubectl(&format!("create {orders}")).await?;
    prometheus.reads("count(operator_nodeclaim_termination_current_time_seconds > 3)", 1.0).await?;
    prometheus.reads(r#"sum(karpenter_nodes_created{nodepool="slow"})"#, 1.0).await?;
    scene.apply_all([pool("denied", "m5.large", "on-demand"), pods("denied")]).await?;
    prometheus.reads(r#"count(joiner_nodepool_setbacks{nodepool="denied", cause="launch_failed"} >= 3)"#, 1.0).await
}

async fn faults_of_rules(prometheus: &Prometheus) -> Result<Vec<String>> {
    let mut faults = Vec::new();
    for rule in alerts::rules()? {
        faults.extend(faults_of_query(prometheus, text(&rule["expr"])).await?);
    }
    Ok(faults)
}

/// A panel must also draw something, under the labels that its legend names.
async fn faults_of_dashboard(prometheus: &Prometheus) -> Result<Vec<String>> {
    let dashboard: Value = serde_json::from_str(&fs::read_to_string(project_path("config/grafana/joiner.json"))?)?;
    let (mut faults, placeholder) = (Vec::new(), Regex::new(r"\{\{(\w+)\}\}")?);
    for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
        let arguments = text(&variable["query"]).trim_start_matches("label_values(").trim_end_matches(')');
        let (metric, label) = arguments.split_once(", ").expect("the variable lists a label's values");
        faults.extend(faults_of_query(prometheus, &format!("count by ({label}) ({metric})")).await?);
    }
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        let query = text(&target["expr"]).replace("$nodepool", ".*").replace("$__rate_interval", "1m");
        faults.extend(faults_of_query(prometheus, &query).await?);
        let legend: Vec<_> =
            placeholder.captures_iter(text(&target["legendFormat"])).map(|it| it[1].to_owned()).collect();
        if !prometheus.ever(&query).await?.iter().any(|series| legend.iter().all(|label| series[label].is_string())) {
            faults.push(format!("nothing with the labels {legend:?} is drawn by {query}"));
        }
    }
    Ok(faults)
}

/// Each selector must have matched a series, and each label that is grouped by must be on one of them.
async fn faults_of_query(prometheus: &Prometheus, query: &str) -> Result<Vec<String>> {
    let selector = Regex::new(r"\b(karpenter|joiner|operator|process)_\w+(\{[^}]*\})?")?;
    let selectors = selector.find_iter(query).map(|it| it.as_str()).filter(|it| *it != "karpenter_sh_nodepool");
    let (mut faults, mut found) = (Vec::new(), Vec::new());
    for selector in selectors {
        let series = prometheus.ever(selector).await?;
        faults.extend(series.is_empty().then(|| format!("no series matches {selector}")));
        found.extend(series);
    }
    // Only a scrape in Kubernetes adds `pod`. `label_replace` copies the claims' pool label to `nodepool`.
    let copied = query.contains(r#""nodepool", "$1", "karpenter_sh_nodepool""#);
    for group in Regex::new(r"by \(([^)]*)\)")?.captures_iter(query) {
        for label in group[1].split(", ").filter(|label| *label != "pod") {
            let label = if copied && label == "nodepool" { "karpenter_sh_nodepool" } else { label };
            let is_there = found.iter().any(|series| series[label].is_string());
            faults.extend((!is_there).then(|| format!("no series has the label {label} in {query}")));
        }
    }
    prometheus.ever(query).await?;
    Ok(faults)
}
