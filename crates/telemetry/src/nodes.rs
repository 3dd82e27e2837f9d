//! The size and the use of every node.

use std::io;

use joiner_api::{Resources, labels};
use joiner_planner::Snapshot;
use joiner_planner::model::Node;

use crate::Scope;
use crate::page::{self, Page};

/// Nodes, and launched claims whose Node has not joined yet.
pub(crate) fn count(cluster: &Snapshot) -> usize {
    let on_their_way =
        cluster.claims().values().filter(|claim| claim.is_launched() && cluster.node_of(claim).is_none());
    cluster.nodes().len() + on_their_way.count()
}

/// In the order of [`Row::amounts`]. Each has a series for every resource of a node, so that dashboards can join them on
/// all labels.
const GAUGES: [&str; 7] = [
    "karpenter_nodes_allocatable",
    "karpenter_nodes_system_overhead",
    "karpenter_nodes_total_pod_requests",
    "karpenter_node_utilization",
    "karpenter_nodes_total_pod_limits",
    "karpenter_nodes_total_daemon_requests",
    "karpenter_nodes_total_daemon_limits",
];

struct Row {
    labels: String,
    age: f64,
    /// For each resource: its labels, and its value in each gauge.
    amounts: Vec<(String, [f64; GAUGES.len()])>,
}

pub(crate) fn render(scope: &Scope, page: &mut Page) -> io::Result<()> {
    let nodes = scope.cluster.nodes().values().filter(|node| scope.has_node(node));
    let rows: Vec<_> = nodes.map(|node| row(scope, node)).collect();
    let mut lifetime = page.stream("karpenter_nodes_current_lifetime_seconds");
    rows.iter().try_for_each(|row| lifetime.add(&[&row.labels], row.age))?;
    for (index, name) in GAUGES.into_iter().enumerate() {
        let mut gauge = page.stream(name);
        for row in &rows {
            row.amounts.iter().try_for_each(|(resource, values)| gauge.add(&[&row.labels, resource], values[index]))?;
        }
    }
    if scope.duties {
        render_utilization(&scope.cluster, page);
    }
    Ok(())
}

fn render_utilization(cluster: &Snapshot, page: &mut Page) {
    let (mut room, mut requested) = (Resources::default(), Resources::default());
    for node in cluster.nodes().values() {
        room.add(&node.allocatable);
        cluster.tenants(&node.name).into_iter().for_each(|tenants| requested.add(&tenants.requests));
    }
    for (name, room) in room.iter().filter(|(_, room)| *room > 0) {
        let labels = page::labels([("resource_type", page::resource_type(name).as_str())]);
        page.add("karpenter_cluster_utilization_percent", &labels, 100.0 * requested.get(name) as f64 / room as f64);
    }
}

fn row(scope: &Scope, node: &Node) -> Row {
    let managed = if scope.cluster.claim_of(node).is_some() { "true" } else { "false" };
    let known = node.labels.iter().filter(|(key, _)| labels::is_well_known(key));
    let short = |key: &str| key.rsplit('/').next().unwrap_or(key).replace('-', "_");
    let labels = page::labels([("node_name", node.name.as_str()), ("managed", managed)])
        + &page::labels(known.map(|(key, value)| (short(key), value.as_str())));

    let [mut requests, mut limits, mut daemon_requests, mut daemon_limits] = <[Resources; 4]>::default();
    for pod in scope.cluster.pods_on(&node.name).iter().filter(|pod| !pod.is_terminal()) {
        requests.add(&pod.class.requests);
        limits.add(&pod.class.limits);
        if pod.class.is_daemon() {
            daemon_requests.add(&pod.class.requests);
            daemon_limits.add(&pod.class.limits);
        }
    }
    let mut overhead = node.capacity.clone();
    overhead.subtract(&node.allocatable);
    let sums = [&node.allocatable, &overhead, &requests, &requests, &limits, &daemon_requests, &daemon_limits];
    let amounts = node.allocatable.iter().filter(|(_, amount)| *amount > 0).map(|(name, _)| {
        let kind = page::resource_type(name);
        let labels = page::labels([("resource_type", kind.as_str()), ("resource", kind.as_str())]);
        (labels, sums.map(|sum| page::amount(name, sum.get(name))))
    });
    Row { labels, age: scope.age(node.created), amounts: amounts.collect() }
}
