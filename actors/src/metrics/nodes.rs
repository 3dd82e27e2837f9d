//! The size and the use of every node.

use joiner_api::{Resources, labels};
use joiner_planner::Snapshot;
use joiner_planner::model::Node;

use super::Scope;
use super::page::{self, Page};

/// Nodes, and launched claims whose Node has not joined yet.
pub(super) fn count(cluster: &Snapshot) -> usize {
    let on_their_way =
        cluster.claims().values().filter(|claim| claim.is_launched() && cluster.node_of(claim).is_none());
    cluster.nodes().len() + on_their_way.count()
}

pub(super) fn render(scope: &Scope, page: &mut Page) {
    for node in scope.cluster.nodes().values().filter(|node| scope.has_node(node)) {
        render_node(scope, node, page);
    }
    if scope.duties {
        let (mut room, mut requested) = (Resources::default(), Resources::default());
        for node in scope.cluster.nodes().values() {
            room.add(&node.allocatable);
            scope.cluster.tenants(&node.name).into_iter().for_each(|tenants| requested.add(&tenants.requests));
        }
        for (name, room) in room.iter().filter(|(_, room)| *room > 0) {
            let labels = page::labels([("resource_type", page::resource_type(name).as_str())]);
            page.add(
                "karpenter_cluster_utilization_percent",
                &labels,
                100.0 * requested.get(name) as f64 / room as f64,
            );
        }
    }
}

fn render_node(scope: &Scope, node: &Node, page: &mut Page) {
    let managed = if scope.cluster.claim_of(node).is_some() { "true" } else { "false" };
    let known = node.labels.iter().filter(|(key, _)| labels::is_well_known(key));
    let short = |key: &str| key.rsplit('/').next().unwrap_or(key).replace('-', "_");
    let of_node = page::labels([("node_name", node.name.as_str()), ("managed", managed)])
        + &page::labels(known.map(|(key, value)| (short(key), value.as_str())));
    page.add("karpenter_nodes_current_lifetime_seconds", &of_node, scope.age(node.created));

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
    let gauges = [
        ("karpenter_nodes_allocatable", &node.allocatable),
        ("karpenter_nodes_system_overhead", &overhead),
        ("karpenter_nodes_total_pod_requests", &requests),
        ("karpenter_node_utilization", &requests),
        ("karpenter_nodes_total_pod_limits", &limits),
        ("karpenter_nodes_total_daemon_requests", &daemon_requests),
        ("karpenter_nodes_total_daemon_limits", &daemon_limits),
    ];
    // Every gauge has a series for every resource of the node, so that dashboards can join them on all labels.
    for (name, _) in node.allocatable.iter().filter(|(_, amount)| *amount > 0) {
        let kind = page::resource_type(name);
        let labels = of_node.clone() + &page::labels([("resource_type", kind.as_str()), ("resource", kind.as_str())]);
        for (gauge, resources) in gauges {
            page.add(gauge, &labels, page::amount(name, resources.get(name)));
        }
    }
}
