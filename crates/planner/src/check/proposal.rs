//! Proposals to remove nodes. They start at once and any may be dropped, so each must hold alone and after the others.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use smol_str::SmolStr;

use super::claim::same_price;
use super::simulation::{self, Simulation};
use super::{Rule, Violation, commitment};
use crate::model::{ClassId, Pod};
use crate::relocate::{Destination, Proposal};
use crate::schedule::Inputs;

/// All that is wrong with the proposals of one answer. Pods that still wait for a place count in no domain.
///
/// Buffer pods count only if the cluster has them bound to their nodes. They must then move like any others.
pub fn proposals(inputs: Inputs, proposals: &[Proposal]) -> Vec<Violation> {
    let before = Simulation::new(inputs);
    let candidates: Vec<_> = proposals.iter().flat_map(|proposal| &proposal.candidates).map(|c| &c.name).collect();
    let repeated = |name| Rule::Accounting.broken(format!("{name} is removed twice"));
    let mut violations: Vec<_> = candidates.iter().duplicates().map(repeated).collect();
    let mut together = before.clone();
    for (index, proposal) in proposals.iter().enumerate() {
        violations.extend(accounts(&before, proposal));
        violations.extend(hosts(&before, proposal, &candidates));
        violations.extend(transfers(inputs, proposal));
        violations.extend(budgets(inputs, proposal));
        let bill = commitment::bill(&together);
        let after_others = carry_out(&mut together, proposal);
        // Consolidation states what the bill changes by, and other moves state list prices.
        violations.extend(prices(inputs, proposal).and_then(|off_list| match bill.zip(commitment::bill(&together)) {
            Some((before, after)) => commitment::judge_saving(inputs, proposal, before - after),
            None => Some(off_list),
        }));
        if after_others.is_empty() && index > 0 {
            let alone = carry_out(&mut before.clone(), proposal).into_iter();
            violations.extend(alone.map(|found| found.rule.broken(format!("{} (if it runs alone)", found.detail))));
        }
        violations.extend(after_others);
    }
    violations
}

fn carry_out(simulation: &mut Simulation, proposal: &Proposal) -> Vec<Violation> {
    for candidate in &proposal.candidates {
        simulation.remove(&candidate.name);
    }
    simulation.carry_out(&proposal.launches, &proposal.placements, &proposal.order)
}

/// The pods of the candidates, each with the name of its claim.
fn displaced<'a>(inputs: Inputs<'a>, proposal: &'a Proposal) -> impl Iterator<Item = (&'a SmolStr, &'a Arc<Pod>)> {
    proposal.candidates.iter().flat_map(move |claim| {
        let pods = inputs.cluster.nodes_of(claim).flat_map(move |node| inputs.cluster.pods_on(&node.name));
        pods.filter(|pod| pod.is_reschedulable() && !pod.is_bare()).map(|pod| (&claim.name, pod))
    })
}

fn accounts(simulation: &Simulation, proposal: &Proposal) -> Vec<Violation> {
    let pods = displaced(simulation.inputs, proposal).map(|(_, pod)| pod.clone());
    let (owed, mut optional): (Vec<_>, Vec<_>) = pods.partition(|pod| simulation::must_move(simulation.inputs, pod));
    optional.extend(simulation.waiting.iter().cloned());
    simulation::account(simulation::placed(&proposal.launches, &proposal.placements), &owed, &optional)
}

fn hosts(simulation: &Simulation, proposal: &Proposal, candidates: &[&SmolStr]) -> Vec<Violation> {
    let moved = proposal.placements.iter().filter(|placement| placement.pod.node.is_some());
    let unfit = |host: &SmolStr| {
        let claim = simulation.site(host)?.claim.as_ref()?;
        let faults = [
            (candidates.contains(&host), "is itself removed"),
            (!claim.is_initialized(), "is not initialized"),
            (claim.command.is_some(), "is part of another command"),
        ];
        let (_, fault) = faults.into_iter().find(|(holds, _)| *holds)?;
        Some(Rule::Host.broken(format!("pods move to {host}, which {fault}")))
    };
    moved.map(|placement| &placement.host).unique().filter_map(unfit).collect()
}

/// The transfers, which are what gets recorded, say the same as the places that were judged.
fn transfers(inputs: Inputs, proposal: &Proposal) -> Option<Violation> {
    let name = |to: &Destination| match to {
        Destination::Host(host) => host.to_string(),
        Destination::Launch(index) => format!("launch {index}"),
    };
    let on_hosts = proposal.placements.iter().map(|placement| (&placement.pod.key, placement.host.to_string()));
    let launches = proposal.launches.iter().enumerate();
    let on_launches = launches.flat_map(|(index, launch)| launch.pods.iter().map(move |pod| (&pod.key, index)));
    let places: BTreeMap<_, _> =
        on_hosts.chain(on_launches.map(|(key, index)| (key, name(&Destination::Launch(index))))).collect();

    let mut balance: BTreeMap<(&SmolStr, ClassId, String), i64> = BTreeMap::new();
    for (from, pod) in displaced(inputs, proposal) {
        if let Some(to) = places.get(&pod.key) {
            *balance.entry((from, pod.class.id, to.clone())).or_default() += 1;
        }
    }
    for (from, transfers) in &proposal.transfers {
        for transfer in transfers {
            *balance.entry((from, transfer.class, name(&transfer.to))).or_default() -= i64::from(transfer.count);
        }
    }
    let ((from, _, to), excess) = balance.into_iter().find(|(_, excess)| *excess != 0)?;
    Some(Rule::Accounting.broken(format!("the transfers from {from} to {to} are off by {} pods", excess.abs())))
}

/// One node is drained pod by pod, so only several at once can ask more of a budget than it has.
fn budgets(inputs: Inputs, proposal: &Proposal) -> Vec<Violation> {
    let mut evictions = BTreeMap::new();
    for (_, pod) in displaced(inputs, proposal).filter(|(_, pod)| pod.is_active() && pod.is_drained(inputs.now)) {
        for budget in inputs.cluster.pdbs_of(pod).filter(|budget| !budget.exempts(pod)) {
            *evictions.entry((&budget.key, budget.allowed)).or_insert(0) += 1;
        }
    }
    let over = evictions.into_iter().filter(|((_, allowed), count)| proposal.candidates.len() > 1 && count > allowed);
    over.map(|((key, allowed), count)| {
        Rule::DisruptionBudget.broken(format!("PodDisruptionBudget {key} allows {allowed} evictions, not {count}"))
    })
    .collect()
}

fn prices(inputs: Inputs, proposal: &Proposal) -> Option<Violation> {
    let before: f64 = proposal.candidates.iter().filter_map(|claim| inputs.catalog.price_of(claim)).sum();
    let after: f64 = proposal.launches.iter().map(|launch| launch.price).sum();
    let honest = same_price(before, proposal.price_before) && same_price(after, proposal.price_after);
    (!honest).then(|| Rule::Price.broken(format!("\"{proposal}\" really goes from ${before}/h to ${after}/h")))
}
