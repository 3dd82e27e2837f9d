//! Checks a proposal against a cluster other than the one that it was planned for.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::simulator::{Candidate, Simulator};
use super::{Destination, Proposal, Stay, Transfer};
use crate::model::{Claim, Command, Key, Phase, Reason};
use crate::schedule::{Inputs, Launch, committed_prices};

/// Whether the pods that are now on the command's nodes still have a place, and where.
///
/// Pending pods and other commands come first, but for tentative commands with a greater id, which give way.
pub fn recheck(
    inputs: Inputs,
    command_id: &str,
    proposal: &Proposal,
) -> Result<BTreeMap<SmolStr, Vec<Transfer>>, Stay> {
    let gives_way = |command: &Command| {
        command.id == command_id || (command.phase == Phase::Tentative && command.id.as_str() > command_id)
    };
    let leaving_by = as_leaving_by(|claim| claim.leaving_by().filter(|command| !gives_way(command)));
    let is_for_price = |claim: &Arc<Claim>| claim.leaving_by().is_some_and(|own| own.reason == Reason::Underutilized);
    if !proposal.launches.is_empty()
        && proposal.candidates.iter().any(is_for_price)
        && let Some((price, replacement)) =
            committed_prices(inputs, &proposal.candidates, &proposal.launches, &leaving_by)
        && replacement >= price
    {
        return Err(Stay::NothingCheaper { price, replacement });
    }
    let simulator = Simulator::with(inputs, proposal.candidates.iter(), &leaving_by, |_| true);
    let set: Vec<_> = simulator.candidates.iter().collect();
    Ok(simulator.transfers(&set, &follow(&simulator, &set, proposal, true)?))
}

/// Gives a closure the lifetimes that inference does not.
fn as_leaving_by<F: for<'c> Fn(&'c Claim) -> Option<&'c Command>>(closure: F) -> F {
    closure
}

/// Sends each pod where the proposal does. With `detour`, one that cannot go there may take any spare room.
pub(super) fn follow(
    simulator: &Simulator,
    set: &[&Candidate],
    proposal: &Proposal,
    detour: bool,
) -> Result<BTreeMap<usize, Destination>, Stay> {
    let (problem, mut state) = (&simulator.problem, simulator.base.clone());
    if set.iter().any(|candidate| state.promised.contains(candidate.node)) {
        return Err(Stay::Awaited);
    }
    set.iter().for_each(|candidate| state.remove(problem, candidate.node));
    let settled: Vec<_> = proposal.launches.iter().map(Launch::settled_labels).collect();
    let mut planned: FxHashMap<&Key, Destination> = FxHashMap::default();
    planned.extend(proposal.placements.iter().map(|placed| (&placed.pod.key, Destination::Host(placed.host.clone()))));
    let mut planned_class = FxHashMap::default();
    for (index, launch) in proposal.launches.iter().enumerate() {
        planned.extend(launch.pods.iter().map(|pod| (&pod.key, Destination::Launch(index))));
        planned_class.extend(launch.pods.iter().map(|pod| (&pod.key, pod.class.kin)));
    }
    let turns: FxHashMap<&Key, usize> = proposal.order.iter().zip(0..).collect();
    let mut entries: Vec<_> = set.iter().flat_map(|candidate| candidate.entries.clone()).collect();
    entries.sort_by_key(|&entry| turns.get(&problem.entries[entry].pod.key).unwrap_or(&usize::MAX));

    let place = |entry: usize| {
        let pod = &problem.entries[entry].pod;
        let as_planned = planned.get(&pod.key).filter(|destination| match destination {
            Destination::Host(name) => problem.node_named(name).is_some_and(|node| state.try_put(problem, entry, node)),
            // The launch was sized for the pod as it was.
            Destination::Launch(index) => {
                planned_class.get(&pod.key) == Some(&pod.class.kin)
                    && state.try_put_on_new(problem, entry, &settled[*index], None)
            }
        });
        let elsewhere = || {
            let node = (0..problem.nodes.len()).filter(|_| detour).find(|&node| state.try_put(problem, entry, node))?;
            Some(Destination::Host(problem.nodes[node].name.clone()))
        };
        let destination = as_planned.cloned().or_else(elsewhere);
        Ok((entry, destination.ok_or_else(|| Stay::RoomTaken { pod: pod.key.clone() })?))
    };
    entries.into_iter().map(place).collect()
}
