//! kube-scheduler with its default scoring, for the rules that the replay's pods have. It shares nothing with the
//! planner's own model.

use std::collections::BTreeMap;

use joiner_api::labels::{HOSTNAME, ZONE};
use joiner_api::resources::{CPU, MEMORY};
use joiner_planner::Snapshot;
use joiner_planner::model::{Node, Pod};
use smol_str::SmolStr;

/// Among the nodes that are open.
pub fn choose<'n>(cluster: &Snapshot, nodes: &[&'n Node], pod: &Pod) -> Option<&'n SmolStr> {
    let count = |node: &Node, is_like: &dyn Fn(&Pod) -> bool| {
        cluster.pods_on(&node.name).iter().filter(|other| other.is_active() && is_like(other)).count() as f64
    };
    let twins: Vec<_> = nodes.iter().map(|node| count(node, &|other| other.class.id == pod.class.id)).collect();
    let mut by_zone = BTreeMap::<_, f64>::new();
    nodes.iter().zip(&twins).for_each(|(node, twins)| *by_zone.entry(&node.labels[ZONE]).or_default() += twins);
    let fewest = if by_zone.len() < 3 { 0.0 } else { by_zone.values().copied().fold(f64::MAX, f64::min) };
    let spreads = pod.class.spreads.iter().any(|spread| spread.required);
    let is_allowed = |&(node, _): &(&&Node, &f64)| {
        let used = cluster.tenants(&node.name).map(|tenants| &tenants.requests);
        let fits =
            |(name, need): (&SmolStr, i64)| used.map_or(0, |used| used.get(name)) + need <= node.allocatable.get(name);
        pod.class.requests.iter().all(fits)
            && (!spreads || by_zone[&node.labels[ZONE]] <= fewest)
            && (pod.class.anti_affinity.is_empty() || count(node, &|other| other.class.owner == pod.class.owner) == 0.0)
    };
    let feasible: Vec<_> = nodes.iter().zip(&twins).filter(is_allowed).collect();

    // A pod with no spread of its own gets the default ones, by host with a skew of 3 and by zone with one of 5.
    let weight = |domains: usize| (domains as f64 + 2.0).ln();
    let crowding = |node: &Node, twins: f64| match pod.class.spreads.first() {
        None if pod.class.is_owned_by("Job") => 1.0,
        None => twins * weight(feasible.len()) + 2.0 + by_zone[&node.labels[ZONE]] * weight(3) + 4.0,
        Some(own) if own.key == HOSTNAME => twins * weight(feasible.len()) + 1.0,
        Some(_) => 1.0,
    };
    let most = feasible.iter().map(|&(node, &twins)| crowding(node, twins)).fold(1.0, f64::max);
    let score = |&(node, &twins): &(&&Node, &f64)| {
        let used =
            |name| cluster.tenants(&node.name).map_or(0, |it| it.requests.get(name)) + pod.class.requests.get(name);
        let [cpu, memory] = [CPU, MEMORY].map(|name| used(name) as f64 / node.allocatable.get(name) as f64);
        let tainted = f64::from(node.is_leaving_soon());
        -(cpu + memory) / 2.0 - (cpu - memory).abs() / 2.0 - 2.0 * crowding(node, twins) / most - 3.0 * tainted
    };
    feasible.iter().max_by(|a, b| score(a).total_cmp(&score(b))).map(|(node, _)| &node.name)
}
