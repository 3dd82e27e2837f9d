//! Judges plans as kube-scheduler would, sharing no placement logic with the planner.
//!
//! A launch is read from the NodeClaim that it would write, and must be right for every instance type and offering
//! that the claim permits. Spread and affinity depend on the order of binding, so a plan names an order, and that
//! order is replayed. Preferences are not judged, and neither is thrift.

mod claim;
mod commitment;
mod devices;
mod proposal;
mod rules;
mod simulation;
mod site;
mod topology;

pub use proposal::proposals;
pub use rules::{Rule, Violation};
use simulation::Simulation;

use crate::schedule::{Inputs, Plan};

/// All that is wrong with a plan that leaves the waiting pods alone, as a gang's does.
pub fn booking(inputs: Inputs, plan: &Plan) -> Vec<Violation> {
    Simulation::new(inputs).carry_out(&plan.launches, &plan.placements, &plan.order)
}

/// All that is wrong with a plan for every waiting pod and buffer pod.
pub fn plan(inputs: Inputs, plan: &Plan) -> Vec<Violation> {
    let mut simulation = Simulation::new(inputs);
    simulation.waiting.extend(inputs.cluster.buffer_pods().cloned());
    let placed = simulation::placed(&plan.launches, &plan.placements);
    let answered = placed.chain(plan.unplaced.iter().flat_map(|unplaced| &unplaced.pods));
    let (silent, owed): (Vec<_>, Vec<_>) = simulation.waiting.iter().cloned().partition(|pod| pod.class.shuns_pools());
    let mut violations = simulation::account(answered, &owed, &silent);
    violations.extend(simulation.carry_out(&plan.launches, &plan.placements, &plan.order));
    violations.extend(commitment::judge_plan(&simulation, plan));
    violations
}
