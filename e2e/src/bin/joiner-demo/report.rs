//! What the demo prints.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::ProgressBar;
use joiner_api::conditions::{self, Condition};
use joiner_api::{EC2NodeClass, NodePool};
use joiner_e2e::{Cluster, Fleet, FleetNode};
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;

/// How many waiting pods are explained.
const EXPLAINED: usize = 5;

pub fn heading(text: &str) {
    println!("\n== {text}");
}

pub fn failure(error: &anyhow::Error) {
    // The text may quote the user's manifests.
    eprintln!("error: {}", format!("{error:#}").replace(|c: char| c.is_control() && c != '\n', " "));
}

/// A path as a shell would need it.
pub fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// One row for each set of nodes that were bought alike.
pub fn nodes(nodes: &[FleetNode]) {
    let mut groups = BTreeMap::<_, Vec<&FleetNode>>::new();
    for node in nodes {
        groups.entry([&node.pool, &node.instance_type, &node.capacity_type, &node.zone]).or_default().push(node);
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(["POOL", "TYPE", "CAPACITY", "ZONE", "NODES", "PODS", "$/HOUR"]);
    for (alike, group) in groups {
        let pods: usize = group.iter().map(|node| node.pods.len()).sum();
        let cost: f64 = group.iter().map(|node| node.price).sum();
        table.add_row(alike.into_iter().cloned().chain([
            group.len().to_string(),
            pods.to_string(),
            format!("{cost:.4}"),
        ]));
    }
    println!("\n{}\n", table.trim_fmt());
}

/// A spinner on a terminal, and elsewhere a line for each change.
pub struct Progress {
    spinner: ProgressBar,
    line: String,
    changed: Instant,
}

impl Progress {
    pub fn new() -> Self {
        let spinner = ProgressBar::new_spinner();
        spinner.enable_steady_tick(Duration::from_millis(120));
        Self { spinner, line: String::new(), changed: Instant::now() }
    }

    /// Returns how long the fleet has looked like this.
    pub fn show(&mut self, fleet: &Fleet) -> Duration {
        let (running, pods) = (fleet.running, fleet.running + fleet.waiting.len());
        let (claims, nodes, cost) = (fleet.claims.len(), fleet.nodes.len(), fleet.hourly_cost());
        let line = format!("pods running: {running}/{pods}, claims: {claims}, nodes: {nodes}, ${cost:.3}/hour");
        if line != self.line {
            if self.spinner.is_hidden() {
                println!("  {line}");
            }
            self.spinner.set_message(line.clone());
            (self.line, self.changed) = (line, Instant::now());
        }
        self.changed.elapsed()
    }
}

/// What stands in the pods' way, each on a line of its own.
pub async fn obstacles(cluster: &Cluster, fleet: &Fleet) -> Result<String> {
    let mut lines = Vec::new();
    for class in cluster.list::<EC2NodeClass>().await? {
        let list = class.status.iter().flat_map(|status| &status.conditions);
        lines.extend(list.filter_map(fault).map(|fault| format!("EC2NodeClass {}: {fault}", class.name_any())));
    }
    for pool in cluster.list::<NodePool>().await? {
        let list = pool.status.iter().flat_map(|status| &status.conditions);
        lines.extend(list.filter_map(fault).map(|fault| format!("NodePool {}: {fault}", pool.name_any())));
    }
    lines.extend(fleet.scaling.iter().map(|workload| format!("{workload} does not have the pods that it asks for")));
    let events = cluster.list::<Event>().await?;
    let refusals = events.iter().filter(|event| event.reason.as_deref() == Some("FailedCreate"));
    lines.extend(refusals.filter_map(|event| event.message.clone()).take(EXPLAINED));
    for pod in fleet.waiting.iter().take(EXPLAINED) {
        let about_pod = events.iter().filter(|event| event.involved_object.uid == pod.metadata.uid);
        let is_joiners = |event: &Event| event.reporting_component.as_deref() != Some("default-scheduler");
        let best = about_pod.max_by_key(|event| (is_joiners(event), &event.last_timestamp));
        let reason = best.and_then(|event| event.message.as_deref()).unwrap_or("no event says why");
        lines.push(format!("Pod {}: {reason}", pod.name_any()));
    }
    if fleet.waiting.len() > EXPLAINED {
        lines.push(format!("and {} more pods", fleet.waiting.len() - EXPLAINED));
    }
    Ok(lines.iter().map(|line| format!("\n  {line}")).collect())
}

fn fault(condition: &Condition) -> Option<String> {
    let is_cause = condition.status == "False" && condition.type_ != conditions::READY;
    is_cause.then(|| format!("{}: {}", condition.reason, condition.message))
}
