//! Judges plans as kube-scheduler would, sharing no placement logic with the planner.
//!
//! A launch is read from the NodeClaim that it would write, and must be right for every instance type and offering
//! that the claim permits. Spread and affinity depend on the order of binding, so a plan names an order, and that
//! order is replayed. Preferences are not judged, and neither is thrift.

mod claim;
mod commitment;
mod devices;
mod fit;
mod proposal;
mod site;
mod topology;
mod world;

use std::fmt;

pub use proposal::proposals;
use world::World;

use crate::schedule::{Inputs, Plan};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    /// Names the objects and the cause, for a person.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A pod is left out, placed twice, or had no need of a place.
    Accounting,
    /// The host is missing, leaving or unfit to take pods.
    Host,
    /// The claim is at odds with its pool, the catalog or its pods.
    Claim,
    Resources,
    NodeAffinity,
    Taints,
    HostPorts,
    Volumes,
    AttachLimit,
    Spread,
    Affinity,
    AntiAffinity,
    Limits,
    MinValues,
    Reservation,
    Devices,
    Commitment,
    DisruptionBudget,
    Price,
}

impl Rule {
    fn broken(self, detail: String) -> Violation {
        Violation { rule: self, detail }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

/// All that is wrong with a plan for every waiting pod and buffer pod.
pub fn plan(inputs: Inputs, plan: &Plan) -> Vec<Violation> {
    let mut world = World::new(inputs);
    world.waiting.extend(inputs.cluster.buffer_pods().cloned());
    let placed = world::placed(&plan.launches, &plan.placements);
    let answered = placed.chain(plan.unplaced.iter().flat_map(|unplaced| &unplaced.pods));
    let (silent, owed): (Vec<_>, Vec<_>) = world.waiting.iter().cloned().partition(|pod| pod.class.shuns_pools());
    let mut violations = world::account(answered, &owed, &silent);
    violations.extend(world.carry_out(&plan.launches, &plan.placements, &plan.order));
    violations.extend(commitment::judge_plan(&world, plan));
    violations
}
