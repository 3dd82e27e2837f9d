//! Chooses which sets of nodes to try removing, and which of the savings found to take.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{conditions, resources};
use smol_str::SmolStr;

use super::budgets::BudgetsLeft;
use super::saving::Appraiser;
use super::simulator::{Candidate, Simulator};
use super::{Allowance, Outcome, Stay};
use crate::Snapshot;
use crate::model::{Claim, guarded_evictions, turnover};
use crate::schedule::Inputs;

/// The sizes of the sets that are tried. One command that is much larger would seldom survive its recheck.
const SET_SIZES: [usize; 12] = [2, 3, 4, 5, 6, 8, 12, 16, 24, 40, 64, 100];

/// Every pair is tried among this many of the emptiest nodes, and of those that waste the most dollars.
const PAIRED: usize = 8;

/// Single nodes are tried until there are this many savings for each node that the budgets allow.
const CHOICE: usize = 8;

/// Removes nodes, or replaces any number with any number, wherever that lowers the cost.
pub fn consolidate(inputs: Inputs, candidates: &[Arc<Claim>], allowance: &Allowance) -> Outcome {
    let of_pool = |pool: &SmolStr| Some((pool.clone(), turnover(inputs.cluster, pool, inputs.now)?));
    let turnovers: BTreeMap<_, _> = allowance.keys().filter_map(of_pool).collect();
    // Where pods keep arriving, the nodes that are to stay never settle.
    let welcomes = |claim: &Claim| {
        let is_rolling = || inputs.cluster.node_of(claim).is_some_and(|node| node.is_leaving_soon());
        (turnovers.contains_key(&claim.pool) || has_settled(inputs.cluster, claim))
            && !(claim.is(conditions::DRIFTED) && is_rolling())
    };
    let simulator = Simulator::new(inputs, candidates, allowance, welcomes);
    let (appraiser, all) = (Appraiser::new(&simulator, &turnovers), &simulator.candidates);
    let members = |set: &[usize]| -> Vec<&Candidate> { set.iter().map(|&index| &all[index]).collect() };
    let evictions: Vec<_> =
        all.iter().map(|candidate| guarded_evictions(inputs.cluster, &candidate.claim, inputs.now)).collect();
    let mut budgets = BudgetsLeft::new(inputs, all, &evictions, allowance);
    let mut outcome = Outcome::default();

    let by = |key: &dyn Fn(&Candidate) -> f64, among: &[usize]| -> Vec<usize> {
        among.iter().map(|&i| (key(&all[i]), i)).sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, i)| i).collect()
    };
    let dearest_per_pod = |candidate: &Candidate| -candidate.price.unwrap_or(0.0) / candidate.evictions.weight;
    let enough = allowance.values().fold(0, |sum: usize, &nodes| sum.saturating_add(nodes)).saturating_mul(CHOICE);
    let (mut found, mut movable) = (Vec::new(), Vec::new());
    for index in by(&dearest_per_pod, &(0..all.len()).collect_vec()) {
        if let Some(pdb) = budgets.contested_pdb(index).filter(|_| !budgets.allows(&[index])) {
            outcome.stays.push((all[index].claim.name.clone(), Stay::PdbInUse { pdb: pdb.clone() }));
            continue;
        }
        match appraiser.appraise(&simulator.base, &[&all[index]]) {
            Ok(saving) => found.push((saving.score, vec![index])),
            Err(stay) => {
                let is_stuck = matches!(stay, Stay::Awaited | Stay::NoPlace { .. } | Stay::UnknownPrice);
                outcome.stays.push((all[index].claim.name.clone(), stay));
                if is_stuck {
                    continue;
                }
            }
        }
        movable.push(index);
        if found.len() >= enough {
            break;
        }
    }

    let emptiest = by(&|candidate| fullness(inputs.cluster, &candidate.claim), &movable);
    // Merging small nodes saves the overhead that each one carries.
    let cheapest = by(&|candidate| candidate.price.unwrap_or(0.0), &movable);
    let wasteful = by(&|one| (fullness(inputs.cluster, &one.claim) - 1.0) * one.price.unwrap_or(0.0), &movable);
    let pairs = [&emptiest, &wasteful].map(|order| order.iter().take(PAIRED).tuple_combinations());
    let pairs = pairs.into_iter().flatten().map(|(&a, &b)| vec![a, b]);
    let runs = [&movable, &emptiest, &cheapest]
        .map(|order| budgets.longest_run(order.iter().copied()).take(SET_SIZES[SET_SIZES.len() - 1]).collect_vec());
    let prefixes = runs.iter().flat_map(|run| SET_SIZES.map(|size| run[..size.min(run.len())].to_vec()));
    let sets: BTreeSet<Vec<usize>> = pairs.chain(prefixes).map(|set| set.into_iter().sorted().collect()).collect();
    for set in sets.into_iter().filter(|set| set.len() > 1 && budgets.allows(set)) {
        found.extend(appraiser.appraise(&simulator.base, &members(&set)).ok().map(|saving| (saving.score, set)));
    }

    // Each saving taken changes the others, so one is taken only if its fresh score is still the best.
    let (mut state, mut taken) = (simulator.base.clone(), BTreeSet::new());
    found.reverse();
    found.sort_by(|a, b| a.0.total_cmp(&b.0));
    while let Some((_, set)) = found.pop() {
        if set.iter().any(|index| taken.contains(index)) || !budgets.allows(&set) {
            continue;
        }
        let Ok(saving) = appraiser.appraise(&state, &members(&set)) else { continue };
        if found.last().is_some_and(|(next, _)| *next > saving.score) {
            found.insert(found.partition_point(|(score, _)| *score <= saving.score), (saving.score, set));
        } else if simulator.holds_alone(&members(&set), &saving.proposal, !taken.is_empty()).is_ok() {
            simulator.advance(&mut state, saving.after);
            budgets.spend(&set);
            // One place under a limit is made at a time, as the pods that wait may need no more.
            if set.iter().any(|&index| appraiser.crowded.contains(&all[index].claim.pool)) {
                found.clear();
            }
            taken.extend(set);
            outcome.proposals.push(saving.proposal);
        }
    }
    let leaving: BTreeSet<_> = taken.into_iter().map(|index| &all[index].claim.name).collect();
    outcome.stays.retain(|(name, _)| !leaving.contains(name));
    outcome
}

/// Moving pods onto a node that is within its `consolidateAfter` would restart the wait that its owner asked for.
fn has_settled(cluster: &Snapshot, claim: &Claim) -> bool {
    let waits = |pool: &Arc<crate::model::Pool>| {
        !pool.is_static()
            && pool.object.spec.disruption.consolidate_after.duration().is_some_and(|wait| !wait.is_zero())
    };
    !cluster.pools.get(&claim.pool).is_some_and(waits) || claim.is(conditions::CONSOLIDATABLE)
}

fn fullness(cluster: &Snapshot, claim: &Claim) -> f64 {
    let Some((node, tenants)) = cluster.node_of(claim).and_then(|node| Some((node, cluster.tenants(&node.name)?)))
    else {
        return 0.0;
    };
    let share = |name: &str| tenants.requests.get(name) as f64 / node.allocatable.get(name).max(1) as f64;
    (share(resources::CPU) + share(resources::MEMORY)) / 2.0
}
