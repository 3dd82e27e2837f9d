//! Replaces nodes at any price, in a way that kube-scheduler is likely to follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::conditions;
use smol_str::SmolStr;

use super::simulator::{Candidate, Simulator};
use super::{Allowance, Outcome, Proposal, Stay};
use crate::model::Claim;
use crate::schedule::{Harm, Inputs, LaunchTerms, State, has_host_group};

/// A replacement has this long to register. A command that is older is stuck, and holds up no other.
const LONGEST_TURN: SignedDuration = SignedDuration::from_mins(15);

/// One proposal for each node, in the order given.
pub fn replace(inputs: Inputs, candidates: &[Arc<Claim>], allowance: &Allowance) -> Outcome {
    let simulator = Simulator::new(inputs, candidates, allowance, |_| true);
    let (mut state, mut allowance, mut outcome) = (simulator.base.clone(), allowance.clone(), Outcome::default());
    let mut rolling = rolling_pools(&simulator);
    for candidate in &simulator.candidates {
        let pool = &candidate.claim.pool;
        let Some(allowed) = allowance.get_mut(pool).filter(|allowed| **allowed > 0) else { continue };
        // The pods of two drains land on each other's replacements, which no rehearsal of one foresees.
        let is_delicate = has_host_group(&simulator.problem, &candidate.entries.clone().collect_vec());
        let attempt = match rolling.get(pool) {
            Some(&other) if (other || is_delicate) && !candidate.entries.is_empty() => Err(Stay::AwaitsItsTurn),
            _ => relocated(&simulator, &state, candidate, !outcome.proposals.is_empty()),
        };
        match attempt {
            Ok((proposal, after)) => {
                simulator.advance(&mut state, after);
                outcome.proposals.push(proposal);
                *allowed -= 1;
                if !candidate.entries.is_empty() {
                    rolling.insert(pool.clone(), is_delicate);
                }
            }
            Err(stay) => outcome.stays.push((candidate.claim.name.clone(), stay)),
        }
    }
    outcome
}

/// The pools from which commands are moving pods, each with whether some of those must share a host.
fn rolling_pools(simulator: &Simulator) -> BTreeMap<SmolStr, bool> {
    let (problem, Inputs { cluster, now, .. }) = (&simulator.problem, simulator.problem.inputs);
    let pool_of = |entry: usize| {
        let claim = cluster.claim_of(cluster.nodes().get(problem.entries[entry].pod.node.as_ref()?)?)?;
        (now.duration_since(claim.leaving_by()?.started) < LONGEST_TURN).then(|| (claim.pool.clone(), entry))
    };
    let moving = (0..simulator.first_movable).filter_map(pool_of).into_group_map();
    moving.into_iter().map(|(pool, entries)| (pool, has_host_group(problem, &entries))).collect()
}

/// A roll must end, so it may strand pods for which a node can then be bought.
fn relocated(
    simulator: &Simulator,
    state: &State,
    candidate: &Candidate,
    after_others: bool,
) -> Result<(Proposal, State), Stay> {
    let set = [candidate];
    let attempt = |shunned: &[usize]| {
        let mut start = simulator.without(state, &set)?;
        shunned.iter().for_each(|&node| start.state.open.remove(node));
        let placed = simulator.place(&start, &set, f64::INFINITY)?;
        simulator.within(&placed, Harm::Stranded)?;
        let mut solver = placed.solver;
        let proposal = simulator.propose(&set, &mut solver, |_| LaunchTerms::default())?;
        simulator.holds_alone(&set, &proposal, after_others)?;
        shunned.iter().for_each(|&node| solver.state.open.insert(node));
        Ok((proposal, solver.state))
    };
    // A pod that went to a node whose turn is yet to come would be moved twice.
    let marked = simulator.problem.nodes.iter().positions(|node| node.is_leaving_soon());
    let later = simulator.candidates.iter().map(|other| other.node).chain(marked);
    let later = later.filter(|&node| simulator.problem.nodes[node].claim.is_some_and(|it| it.is(conditions::DRIFTED)));
    let later = later.filter(|&node| node != candidate.node && state.open.contains(node)).collect_vec();
    attempt(&later).or_else(|stay| match stay {
        Stay::NoPlace { .. } if !later.is_empty() => attempt(&[]),
        _ => Err(stay),
    })
}
