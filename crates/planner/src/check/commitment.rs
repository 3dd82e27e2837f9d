//! The bill under commitments, worked out node by node as AWS applies them.

use joiner_api::labels;

use super::simulation::Simulation;
use super::site::Site;
use super::{Rule, Violation};
use crate::model::{Coverage, commitments};
use crate::relocate::Proposal;
use crate::schedule::{Inputs, Plan};

/// The planner takes a covered node to cost up to half this share of its price, rather than nothing.
const TOLERANCE: f64 = 0.002;

/// Dollars an hour beyond the commitments, or `None` if there are none. A new node is its cheapest offering.
pub(super) fn bill(simulation: &Simulation) -> Option<f64> {
    bill_of(simulation.inputs, &simulation.sites)
}

fn bill_of(inputs: Inputs, sites: &[Site]) -> Option<f64> {
    let commitments = Some(commitments(inputs.cluster)).filter(|all| !all.is_empty())?;
    let staying = sites.iter().filter(|site| !site.leaving);
    let priced: Vec<_> = staying.filter_map(|site| Some((site, site.prices(inputs)?))).collect();
    let extras: f64 = priced.iter().map(|(_, (whole, instance))| whole - instance).sum();
    let mut unpaid: Vec<_> = priced.into_iter().map(|(site, (_, instance))| (site, instance)).collect();
    for commitment in commitments {
        let mut left = match commitment.coverage {
            Coverage::ReservedInstances { count, .. } => f64::from(count),
            Coverage::SavingsPlan { dollars, .. } => dollars,
        };
        for (_, price) in unpaid.iter_mut().filter(|(site, price)| *price > 0.0 && applies(&commitment.coverage, site))
        {
            if let Coverage::SavingsPlan { .. } = commitment.coverage {
                (*price, left) = ((*price - left).max(0.0), (left - *price).max(0.0));
            } else if left >= 1.0 {
                (*price, left) = (0.0, left - 1.0);
            }
        }
    }
    Some(extras + unpaid.iter().map(|(_, price)| price).sum::<f64>())
}

fn applies(coverage: &Coverage, site: &Site) -> bool {
    let Some(machine) = site.cheapest_machine() else { return false };
    let kind = machine.label(labels::INSTANCE_TYPE).unwrap_or_default();
    machine.label(labels::CAPACITY_TYPE) == Some("on-demand")
        && match coverage {
            Coverage::ReservedInstances { instance_type, zone, .. } => {
                let is_in = |zone: &str| site.machines().all(|machine| machine.label(labels::ZONE) == Some(zone));
                instance_type == kind
                    && machine.label(labels::OS) != Some("windows")
                    && zone.as_deref().is_none_or(is_in)
            }
            Coverage::SavingsPlan { family, .. } => {
                family.as_deref().is_none_or(|own| kind.split('.').next() == Some(own))
            }
        }
}

/// The plan, whose launches are the simulation's last sites, says truly how much of its price is already paid.
pub(super) fn judge_plan(simulation: &Simulation, plan: &Plan) -> Option<Violation> {
    let earlier = &simulation.sites[..simulation.sites.len().checked_sub(plan.launches.len())?];
    let added = bill(simulation)? - bill_of(simulation.inputs, earlier)?;
    let listed: f64 = plan.launches.iter().map(|launch| launch.price).sum();
    let stated = listed - plan.covered;
    ((added - stated).abs() > TOLERANCE * listed + 1e-9)
        .then(|| Rule::Commitment.broken(format!("the plan adds ${added}/h to the bill, not ${stated}/h")))
}

pub(super) fn judge_saving(inputs: Inputs, proposal: &Proposal, saving: f64) -> Option<Violation> {
    let removed = proposal.candidates.iter().filter_map(|claim| inputs.catalog.price_of(claim));
    let listed: f64 = removed.chain(proposal.launches.iter().map(|launch| launch.price)).sum();
    ((saving - (proposal.price_before - proposal.price_after)).abs() > TOLERANCE * listed)
        .then(|| Rule::Commitment.broken(format!("\"{proposal}\" really takes ${saving}/h off the bill")))
}
