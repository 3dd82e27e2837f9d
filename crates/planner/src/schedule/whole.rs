//! Plans for pods that need all of their room or none.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{Shortage, labels};
use smol_str::SmolStr;

use super::problem::ExistingNode;
use super::solve::seat_as_booked;
use super::{Assignment, Inputs, LaunchTerms, Placed, Placement, Plan, Pods, Problem, Solver, State, Unplaced};
use crate::model::{Claim, GangSeats, Pod};

/// The answer goes into a condition, which people read.
const POOLS_EXPLAINED: usize = 8;

/// Where a plan may look.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    /// One zone, and then all that there are.
    pub zone: Option<(&'a SmolStr, &'a BTreeSet<SmolStr>)>,
    pub may_buy: bool,
}

/// The pods that wait already have first call on spare room. Fails with all the pods that are left, and why the first is.
pub(crate) fn plan_whole(inputs: Inputs, pods: &[Arc<Pod>], scope: Scope) -> Result<Plan, Unplaced> {
    // The zone is not made a term of the pods: that would narrow their spreads, which kube-scheduler will not do.
    let mut catalog = inputs.catalog.clone();
    let others = scope.zone.iter().flat_map(|&(own, all)| all.iter().filter(move |zone| *zone != own).cloned());
    for zone in others.map(Some).chain((!scope.may_buy).then_some(None)) {
        catalog.shortages.add(None, Shortage { zone, capacity_type: None, instance_type: None, node_class: None });
    }
    let inputs = Inputs { catalog: &catalog, ..inputs };
    let (problem, mut state, first) = super::settle(inputs, pods.iter().cloned(), &Claim::leaving_by);
    for (index, node) in problem.nodes.iter().enumerate() {
        let is_elsewhere = scope.zone.is_some_and(|(zone, _)| node.label(labels::ZONE) != Some(zone));
        // A gang's node may be given back until it has started.
        let may_start = scope.may_buy && node.claim.is_some_and(|claim| claim.gang.is_none() && !node.initialized);
        // A record names a pool's node by its claim, which may come by a slower watch.
        let pool = node.model.filter(|_| node.claim.is_none()).and_then(|node| node.pool());
        let lacks_claim = pool.is_some_and(|pool| inputs.cluster.pools.contains_key(pool));
        if is_elsewhere || lacks_claim || !(is_ready(node) || may_start) {
            state.open.remove(index);
        }
    }
    let entries = (first..problem.entries.len()).collect_vec();
    let Placed { mut solver, left, .. } = super::place(&Solver::new(&problem, state), &entries, Pods::Waiting);
    let pod = |entry: usize| problem.entries[entry].pod.clone();
    if let Some(&entry) = left.first() {
        let refusal = solver.explain(problem.entries[entry].class, POOLS_EXPLAINED);
        return Err(Unplaced { pods: left.into_iter().map(pod).collect(), refusal });
    }
    let mut plan = Plan::default();
    for &(entry, assignment) in &solver.placed {
        plan.order.push(pod(entry).key.clone());
        if let Assignment::Existing(node) = assignment {
            plan.placements.push(Placement { pod: pod(entry), host: problem.nodes[node].name.clone() });
        }
    }
    let launches = solver.launches(|_| LaunchTerms::default()).into_iter().collect::<Option<_>>();
    plan.launches = launches.ok_or_else(|| Unplaced {
        pods: pods.to_vec(),
        refusal: super::Refusal::Ignored("too few instance types are left for its pool's minValues".into()),
    })?;
    for (launch, (zone, _)) in plan.launches.iter_mut().zip(scope.zone.into_iter().cycle()) {
        launch.confine_to(zone);
    }
    Ok(plan)
}

/// For each pod, the host of a seat that still holds it, and whether pods can be bound there yet.
pub(crate) fn booked_hosts(inputs: Inputs, pods: &[Arc<Pod>], seats: &GangSeats) -> Vec<Option<(SmolStr, bool)>> {
    if pods.is_empty() || seats.values().all(|hosts| hosts.is_empty()) {
        return vec![None; pods.len()];
    }
    let problem = Problem::new(inputs, pods.to_vec(), &Claim::leaving_by);
    let nodes = seat_as_booked(&problem, &mut State::new(&problem), seats);
    let host = |index: usize| (problem.nodes[index].name.clone(), is_ready(&problem.nodes[index]));
    nodes.into_iter().map(|node| node.map(host)).collect()
}

fn is_ready(node: &ExistingNode) -> bool {
    node.initialized && node.model.is_some_and(|node| node.is_ready())
}
