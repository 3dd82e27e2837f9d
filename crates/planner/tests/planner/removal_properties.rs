//! What holds for every round of voluntary disruption, in any cluster.

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_planner::disruption::{self, Reason};
use joiner_planner::model::{Claim, Pod};
use joiner_planner::relocate::Proposal;
use serde_json::json;

use crate::fixtures::*;

const REASONS: [Reason; 3] = [Reason::Empty, Reason::Drifted, Reason::Underutilized];

fn guarded_cluster(dice: &mut Dice) -> Cluster {
    let mut cluster = dice.running_cluster();
    dice.add_budgets_for_pods(&mut cluster);
    // The pods of deleting nodes find their places first, so that the checker knows where they are.
    let plan = cluster.plan();
    cluster.fulfil(&plan.launches, &plan.placements);
    cluster
}

fn round(cluster: &Cluster, reason: Reason) -> Vec<Proposal> {
    disruption::propose(cluster.inputs(&cluster.catalog()), reason, &cluster.allowing(usize::MAX)).proposals
}

fn evicted<'a>(cluster: &'a Cluster, proposal: &'a Proposal) -> impl Iterator<Item = &'a Pod> {
    let nodes = proposal.candidates.iter().map(|claim| node_name(&claim.name));
    nodes.flat_map(|node| cluster.snapshot.pods_on(&node)).map(|pod| &**pod)
}

/// Worked out from the pool's one budget, as the manual describes it.
fn room(cluster: &Cluster, pool: &str) -> usize {
    let base = cluster.snapshot.claims_in(pool).filter(|claim| claim.is_initialized()).collect_vec();
    let is_out = |claim: &Claim| claim.is_deleting() || !cluster.node(&claim.name).is_ready();
    let budget = json!(cluster.snapshot.pools[pool].object.spec.disruption)["budgets"][0]["nodes"].clone();
    let budget = budget.as_str().expect("a budget");
    let number: usize = budget.trim_end_matches('%').parse().expect("a number");
    let allowed = if budget.ends_with('%') { (base.len() * number).div_ceil(100) } else { number };
    allowed.saturating_sub(base.iter().filter(|claim| is_out(claim)).count())
}

#[test]
fn no_budget_is_exceeded() {
    for_seeds(100, |dice| {
        let cluster = guarded_cluster(dice);
        for reason in REASONS {
            let proposals = round(&cluster, reason);
            let by_pool = proposals.iter().flat_map(|proposal| &proposal.candidates).counts_by(|claim| &claim.pool);
            for (pool, leaving) in by_pool {
                assert!(leaving <= room(&cluster, pool), "{leaving} nodes leave {pool} as {reason:?}");
            }
        }
    });
}

#[test]
fn no_protected_pod_is_evicted() {
    for_seeds(100, |dice| {
        let cluster = guarded_cluster(dice);
        for proposal in REASONS.into_iter().flat_map(|reason| round(&cluster, reason)) {
            for pod in evicted(&cluster, &proposal) {
                assert!(!pod.is_protected(NOW), "{} asks not to be disrupted", pod.key);
                assert!(cluster.snapshot.pdbs_of(pod).all(|budget| budget.allowed > 0), "{} has no budget", pod.key);
            }
        }
    });
}

#[test]
fn every_evicted_pod_has_a_place() {
    for_seeds(300, |dice| {
        let cluster = guarded_cluster(dice);
        for reason in REASONS {
            assert_accepted(&check_proposals(cluster.inputs(&cluster.catalog()), &round(&cluster, reason)));
        }
    });
}

#[test]
fn each_consolidation_lowers_the_cost_whatever_the_cloud_picks() {
    for_seeds(150, |dice| {
        let cluster = guarded_cluster(dice);
        for proposal in round(&cluster, Reason::Underutilized) {
            let mut after = cluster.clone();
            after.enact(&proposal);
            for order in cluster.orders(&proposal.launches) {
                // A launch takes the first capacity type that it can, but any type and zone of that.
                let first = order.choices.iter().map(|(_, offering)| offering.capacity_type).min();
                let dearest = order.choices.iter().rposition(|(_, offering)| Some(offering.capacity_type) == first);
                after.add(order.machine(dearest.expect("a choice")));
            }
            assert!(
                after.cost() < cluster.cost(),
                "{proposal} could end at ${}/h from ${}/h",
                after.cost(),
                cluster.cost()
            );
        }
    });
}

#[test]
fn repeated_consolidation_settles_and_loses_no_pod() {
    for_seeds(100, |dice| {
        let mut cluster = guarded_cluster(dice);
        let (pods, mut moves) = (cluster.snapshot.pods().len(), BTreeMap::new());
        loop {
            let (cost, proposals) = (cluster.cost(), round(&cluster, Reason::Underutilized));
            if proposals.is_empty() {
                break;
            }
            for proposal in &proposals {
                for pod in evicted(&cluster, proposal) {
                    *moves.entry(pod.key.clone()).or_insert(0) += 1;
                }
                cluster.enact(proposal);
            }
            assert!(cluster.cost() < cost);
            assert_eq!(moves.iter().find(|(_, times)| **times > 6), None, "a pod is moved again and again");
        }
        assert_eq!(cluster.snapshot.pods().len(), pods);
    });
}
