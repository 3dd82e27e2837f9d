//! Which of a pool's nodes the others could do without.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{labels, resources};

use super::Allowance;
use super::simulator::{Candidate, Simulator};
use crate::Snapshot;
use crate::model::{Claim, Node};
use crate::schedule::Inputs;

/// A marked node gives way only to one that frees this many times the dollars for each pod, or marks would flit about.
const STEADINESS: f64 = 1.25;

/// CPU and memory.
type Size = [i64; 2];

/// The nodes of one pool's `fleet` that `may_go`, that the rest have room for together, and each of whose pods could
/// run elsewhere.
pub fn spare(
    inputs: Inputs,
    fleet: &[(&Arc<Claim>, &Arc<Node>)],
    may_go: impl Fn(&Claim, &Node) -> bool,
) -> Vec<Arc<Claim>> {
    let chosen = by_size(inputs, fleet, may_go);
    let Some(first) = chosen.first() else { return chosen };
    let simulator = Simulator::new(inputs, &chosen, &Allowance::from([(first.pool.clone(), 1)]), |_| true);
    // kube-scheduler heeds the taint before any preference, so only the pods' hard rules count.
    let could_empty = |candidate: &&Candidate| {
        simulator.without(&simulator.base, &[candidate]).is_ok_and(|mut solver| {
            solver.use_spare_room(candidate.entries.clone().collect());
            solver.placed.len() == candidate.entries.len()
        })
    };
    simulator.candidates.iter().filter(could_empty).map(|candidate| candidate.claim.clone()).collect()
}

/// As many as the fleet's free room adds up to, those first that free the most dollars for each pod.
fn by_size(
    inputs: Inputs,
    fleet: &[(&Arc<Claim>, &Arc<Node>)],
    may_go: impl Fn(&Claim, &Node) -> bool,
) -> Vec<Arc<Claim>> {
    let cluster = inputs.cluster;
    let mut free: Size = [0, 1].map(|axis| fleet.iter().map(|(_, node)| room(cluster, node, false)[axis]).sum());
    let mut in_zone: BTreeMap<_, usize> = BTreeMap::new();
    fleet.iter().for_each(|(claim, _)| *in_zone.entry(claim.label(labels::ZONE)).or_default() += 1);
    let rank = |&(claim, node): &(&Arc<Claim>, &Arc<Node>)| {
        let pods = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_reschedulable()).count();
        let each = inputs.catalog.price_of(claim).unwrap_or(0.0) / (pods as f64 + 0.01);
        each * if node.is_leaving_soon() { STEADINESS } else { 1.0 }
    };
    let fits = |free: Size, node: &Node| room(cluster, node, true).iter().zip(free).all(|(&own, free)| own <= free);
    let small = fleet.iter().filter(|(_, node)| fits(free, node)).map(|one| (rank(one), one));
    let mut chosen = Vec::new();
    for (_, &(claim, node)) in small.sorted_by(|a, b| b.0.total_cmp(&a.0)).collect_vec() {
        // The taint outweighs a soft spread, which must still have a node in each zone to choose.
        let others = in_zone.get_mut(&claim.label(labels::ZONE)).filter(|nodes| **nodes > 1);
        if let Some(others) = others.filter(|_| fits(free, node) && may_go(claim, node)) {
            *others -= 1;
            free = [0, 1].map(|axis| free[axis] - room(cluster, node, true)[axis]);
            chosen.push(claim.clone());
        }
    }
    chosen
}

/// What is free on the node, or would be once `emptied` of all but daemons.
fn room(cluster: &Snapshot, node: &Node, emptied: bool) -> Size {
    let used = cluster.tenants(&node.name).map(|it| if emptied { &it.daemon_requests } else { &it.requests });
    [resources::CPU, resources::MEMORY]
        .map(|name| node.allocatable.get(name).saturating_sub(used.map_or(0, |used| used.get(name))).clamp(0, 1 << 48))
}
