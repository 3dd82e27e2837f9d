//! Which of a pool's nodes the others could do without.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{labels, resources};

use super::Allowance;
use super::simulator::Simulator;
use crate::Snapshot;
use crate::model::{Claim, Node, PodClass};
use crate::schedule::Inputs;

/// A marked node gives way only to one that frees this many times the dollars for each pod, or marks would flit about.
const STEADINESS: f64 = 1.25;

/// Bounds the work of a pass, and the marks that a replica has to take off in the moments before it stops.
pub const MOST_MARKED: usize = 50;

/// CPU and memory.
type Size = [i64; 2];

type Member<'a> = (&'a Arc<Claim>, &'a Arc<Node>);

/// The nodes of one pool's `fleet` that `may_go`, and that the rest have room for beside the pods of those `rolling`.
/// Those come first that free the most dollars for each pod.
pub fn spare(
    inputs: Inputs,
    fleet: &[Member],
    rolling: &[Member],
    may_go: impl Fn(&Claim, &Node) -> bool,
) -> Vec<Arc<Claim>> {
    let cluster = inputs.cluster;
    let mut free: Size = [0, 1].map(|axis| {
        let all = fleet.iter().chain(rolling).map(|(_, node)| room(cluster, node, false)[axis]).sum::<i64>();
        all - rolling.iter().map(|(_, node)| room(cluster, node, true)[axis]).sum::<i64>()
    });
    let fits = |free: Size, node: &Node| room(cluster, node, true).iter().zip(free).all(|(&own, free)| own <= free);
    let rank = |&(claim, node): &Member| {
        let pods = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_reschedulable()).count();
        let each = inputs.catalog.price_of(claim).unwrap_or(0.0) / (pods as f64 + 0.01);
        each * if node.is_leaving_soon() { STEADINESS } else { 1.0 }
    };
    let small = fleet.iter().filter(|(_, node)| fits(free, node)).map(|one| (rank(one), one));
    let ranked = small.sorted_by(|a, b| b.0.total_cmp(&a.0)).filter(|(_, (claim, node))| may_go(claim, node));
    let ranked = ranked.map(|(_, &(claim, _))| claim.clone()).take(2 * MOST_MARKED).collect_vec();
    let Some(first) = ranked.first() else { return ranked };

    let simulator = Simulator::new(inputs, &ranked, &Allowance::from([(first.pool.clone(), 1)]), |_| true);
    let (mut state, mut spare) = (simulator.base.clone(), Vec::new());
    let most = fleet.len().saturating_sub(hosts_preferred(cluster, fleet)).min(MOST_MARKED);
    let mut in_zone: BTreeMap<_, usize> = BTreeMap::new();
    fleet.iter().for_each(|(claim, _)| *in_zone.entry(claim.label(labels::ZONE)).or_default() += 1);
    for candidate in &simulator.candidates {
        // The taint outweighs a soft spread, which must still have a node in each zone to choose.
        let others = in_zone.get_mut(&candidate.claim.label(labels::ZONE)).filter(|nodes| **nodes > 1);
        let node = cluster.node_of(&candidate.claim).filter(|node| spare.len() < most && fits(free, node));
        let Some((others, node)) = others.zip(node) else { continue };
        let could_empty = simulator.without(&state, &[candidate]).is_ok_and(|mut solver| {
            solver.use_spare_room(candidate.entries.clone().collect());
            solver.placed.len() == candidate.entries.len()
        });
        if could_empty {
            *others -= 1;
            free = [0, 1].map(|axis| free[axis] - room(cluster, node, true)[axis]);
            state.open.remove(candidate.node);
            spare.push(candidate.claim.clone());
        }
    }
    spare
}

/// How many nodes stay unmarked for the workloads that prefer to be on different hosts, as the taint outweighs that too.
fn hosts_preferred(cluster: &Snapshot, fleet: &[Member]) -> usize {
    let on_a_host = |class: &PodClass| {
        let apart = class.preferred_anti_affinity.iter().filter(|it| it.term.key == labels::HOSTNAME).map(|_| 1);
        let soft = class.spreads.iter().filter(|spread| !spread.required && spread.key == labels::HOSTNAME);
        soft.map(|spread| spread.max_skew.max(1) as usize).chain(apart).min()
    };
    let pods = fleet.iter().flat_map(|(_, node)| cluster.pods_on(&node.name)).filter(|pod| pod.is_reschedulable());
    let choosy = pods.filter_map(|pod| Some(((pod.class.kin, on_a_host(&pod.class)?), &pod.node))).into_group_map();
    let hosts =
        choosy.into_iter().map(|((_, each), nodes)| nodes.len().div_ceil(each).min(nodes.iter().dedup().count()));
    hosts.max().unwrap_or(0)
}

/// What is free on the node, or would be once `emptied` of all but daemons.
fn room(cluster: &Snapshot, node: &Node, emptied: bool) -> Size {
    let used = cluster.tenants(&node.name).map(|it| if emptied { &it.daemon_requests } else { &it.requests });
    [resources::CPU, resources::MEMORY]
        .map(|name| node.allocatable.get(name).saturating_sub(used.map_or(0, |used| used.get(name))).clamp(0, 1 << 48))
}
