//! Replaces nodes at any price, in a way that kube-scheduler is likely to follow.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::SignedDuration;
use smol_str::SmolStr;

use super::simulator::{Candidate, Simulator, Style};
use super::{Allowance, Outcome, Proposal, Stay};
use crate::model::Claim;
use crate::schedule::{Inputs, LaunchTerms, Layout, State, has_host_group};

/// A replacement has this long to register. A command that is older is stuck, and holds up no other.
const LONGEST_TURN: SignedDuration = SignedDuration::from_mins(15);

/// Ever looser ways to buy for pods that could be parted, each with how much room to spare. The scheduler prefers the
/// emptiest node, so a larger one draws pods away from nodes where their followers would not fit.
const LOOSER: [(Layout, i64); 6] = [
    (Layout::Whole, 0),
    (Layout::Apart, 0),
    (Layout::Whole, 1),
    (Layout::Apart, 1),
    (Layout::Whole, 3),
    (Layout::Apart, 3),
];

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
            _ => rehearsed(&simulator, &state, candidate, is_delicate, !outcome.proposals.is_empty()),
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

/// The first plan that strands no pod. A roll must end, so failing that it is the first that strands only pods for
/// which a node can then be bought.
fn rehearsed(
    simulator: &Simulator,
    state: &State,
    candidate: &Candidate,
    is_delicate: bool,
    after_others: bool,
) -> Result<(Proposal, State), Stay> {
    let set = [candidate];
    let attempt = |style: Style| -> Result<_, Stay> {
        let mut solver = simulator.solve(state, &set, style)?;
        let proposal = simulator.propose(&set, &mut solver, |_| LaunchTerms::default())?;
        simulator.holds_alone(&set, &proposal, after_others)?;
        let stranded = simulator.rehearse(state, &set, &solver.new_nodes, &proposal.launches);
        Ok(((proposal, solver.state), stranded))
    };
    let loose = Style { is_loose: true, ..Style::default() };
    let (tight, stranded) = attempt(Style::default())?;
    // Pods that must share a host are safest with only one new node to choose from, whatever a rehearsal shows.
    let is_scattered = is_delicate && tight.0.launches.len() > 1;
    let mut styles = LOOSER.map(|(layout, spare)| Style { layout, spare, ..loose }).to_vec();
    let mut best = match stranded {
        None if !is_scattered => return Ok(tight),
        None => {
            styles.truncate(1);
            Ok(tight)
        }
        Some(stranded) if stranded.for_good => {
            styles.insert(1, loose);
            Err(simulator.too_tight(&stranded))
        }
        Some(_) => {
            styles = if is_delicate { vec![styles[0], loose] } else { vec![loose] };
            Ok(tight)
        }
    };
    for (plan, stranded) in styles.into_iter().filter_map(|style| attempt(style).ok()) {
        match stranded {
            None => return Ok(plan),
            Some(stranded) if best.is_err() && !stranded.for_good => best = Ok(plan),
            Some(_) => {}
        }
    }
    best
}
