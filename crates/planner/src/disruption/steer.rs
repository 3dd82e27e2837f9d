//! Saves without evicting: marks the nodes that are meant to go, so that rollouts, Jobs and scale-downs empty them.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use joiner_api::conditions;
use smol_str::SmolStr;

use super::budget::{self, Usage};
use super::candidate::is_of_age;
use super::local::LocalVolumes;
use super::{Blocker, Reason, protectors};
use crate::Snapshot;
use crate::model::{Claim, Node, Pod};
use crate::relocate::{self, MOST_MARKED};
use crate::schedule::Inputs;

/// The writes that would bring one pool's marks up to date.
#[derive(Debug, Default)]
pub struct Steering {
    /// Each Node with whether it is to have the taint.
    pub taints: Vec<(Arc<Node>, bool)>,
    /// Each pod with the deletion cost that it is to have, if any.
    pub costs: Vec<(Arc<Pod>, Option<i32>)>,
}

/// Why a node is meant to go, as the base of its pods' deletion costs. A ReplicaSet removes the lowest first. All
/// are so near zero that one which is left behind does not change what its pod's eviction weighs.
const SPARE: i32 = -100;
const DRIFTED: i32 = -200;
const DISRUPTED: i32 = -300;

pub fn steer(inputs: Inputs, pool: &str) -> Steering {
    let Inputs { cluster, now, .. } = inputs;
    let Some(model) = cluster.pools.get(pool) else { return unsteer(cluster, pool) };
    let working = cluster.claims_in(pool).filter(|claim| claim.is_initialized());
    let (leaving, mut fleet): (Vec<_>, Vec<_>) = working
        .filter_map(|claim| Some((claim, cluster.node_of(claim)?)))
        .partition(|(claim, node)| claim.is_deleting() || node.is_tainted_disrupted());
    fleet.retain(|(_, node)| node.is_ready() && !node.unschedulable);

    let (usage, local) = (Usage::idle(fleet.len()), LazyCell::new(|| LocalVolumes::find(cluster)));
    let limits: BTreeMap<_, _> = Reason::ALL.iter().map(|&it| (it, usage.limit(cluster, model, it, now))).collect();
    let may_go = |claim: &Claim, node: &Node, reason| {
        // A budget that is only used up for now opens again.
        let passes = |it| matches!(it, Blocker::PdbExhausted { pdb } if !cluster.pdbs[&pdb].forbids_all);
        limits[&reason] > 0
            && is_of_age(cluster, claim, reason, now).is_ok()
            && protectors(cluster, claim, node, reason, now).all(passes)
            && local.on(node).is_none()
    };
    let is_rolling = |(claim, node): &mut (&Arc<Claim>, &Arc<Node>)| {
        claim.is(conditions::DRIFTED) && may_go(claim, node, Reason::Drifted)
    };
    let rolling: Vec<_> = fleet.extract_if(.., is_rolling).collect();
    let mut going: BTreeMap<_, _> = leaving.iter().map(|(claim, _)| (claim.name.clone(), Some(DISRUPTED))).collect();
    // A roll of a whole pool would otherwise patch all of its pods at once.
    let mut queue: Vec<_> = rolling.iter().map(|&(claim, _)| claim.clone()).collect();
    (Reason::Drifted.method().prioritize)(cluster, &mut queue);
    let turns = queue.iter().enumerate();
    going.extend(turns.map(|(turn, claim)| (claim.name.clone(), (turn < MOST_MARKED).then_some(DRIFTED))));
    // While a roll is halted, any mark on an old node would send its pods' successors to the new ones.
    if model.consolidate_after().is_some() && budget::halt(cluster, model).is_none() {
        let spare = relocate::spare(inputs, &fleet, &rolling, |claim, node| may_go(claim, node, Reason::Empty));
        going.extend(spare.iter().map(|claim| (claim.name.clone(), Some(SPARE))));
    }
    writes(cluster, pool, &going)
}

/// Takes all of the pool's marks off.
pub fn unsteer(cluster: &Snapshot, pool: &str) -> Steering {
    writes(cluster, pool, &BTreeMap::new())
}

/// `going` has the claims to taint, each with the base of its pods' costs if they get any.
fn writes(cluster: &Snapshot, pool: &str, going: &BTreeMap<SmolStr, Option<i32>>) -> Steering {
    let mut steering = Steering::default();
    for (claim, node) in cluster.claims_in(pool).filter_map(|claim| Some((claim, cluster.node_of(claim)?))) {
        let (is_going, base) = (going.contains_key(&claim.name), going.get(&claim.name).copied().flatten());
        // A command's own taint says more, and this one is left as it is in case the command is undone.
        if base != Some(DISRUPTED) && node.deletion.is_none() && node.is_leaving_soon() != is_going {
            steering.taints.push((node.clone(), is_going));
        }
        if !cluster.writes_deletion_costs {
            continue;
        }
        let pods = cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active() && pod.is_reschedulable());
        // The emptier node goes first. The rank changes only when its pods halve, which spares most writes.
        let rank = pods.clone().count().checked_ilog2().unwrap_or(0) as i32;
        let cost = base.map(|base| if base == DISRUPTED { base } else { base + rank });
        let is_outdated = |pod: &&Arc<Pod>| cost.map_or(pod.deletion_cost < 0, |cost| cost != pod.deletion_cost);
        let outdated = pods.filter(|pod| pod.class.is_owned_by("ReplicaSet")).filter(is_outdated);
        steering.costs.extend(outdated.map(|pod| (pod.clone(), cost)));
    }
    steering
}
