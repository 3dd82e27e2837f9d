//! Where the virtual pods of CapacityBuffers are.
//!
//! Nothing ever binds them, so their places are worked out from the snapshot each time, for all buffers at once. Every
//! replica then agrees on them, and no room is counted for two buffers.

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use joiner_api::capacity_buffer::CapacityBufferStatus;
use joiner_api::conditions::{self, ConditionState, Status};
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::problem::{ExistingNode, Problem, commanded_pods, waiting_pods};
use super::solve::{State, seat};
use super::{Inputs, Placement};
use crate::Snapshot;
use crate::model::{Buffer, Claim, ClassId, Key, MOST_BUFFER_PODS, Phase, Pod};

/// The buffer pods that have room on a node that exists or is on its way.
pub fn buffer_placements(inputs: Inputs) -> Vec<Placement> {
    let cluster = inputs.cluster;
    let mut pods: Vec<_> = cluster.buffer_pods().cloned().collect();
    if pods.is_empty() {
        return Vec::new();
    }
    pods.extend(waiting_pods(cluster, inputs.now));
    pods.extend(commanded_pods(cluster, &Claim::leaving_by));
    let problem = Problem::new(inputs, pods, &Claim::leaving_by);
    let mut state = State::new(&problem);
    let (mut seated, mut standing) = seat(&problem, &mut state, 0..problem.entries.len());
    place_buffer_pods(&problem, &mut state, &mut seated, &mut standing);
    let placed = seated.into_iter().map(|(entry, node)| (&problem.entries[entry].pod, problem.nodes[node].name));
    placed
        .filter(|(pod, _)| pod.is_virtual())
        .map(|(pod, host)| Placement { pod: pod.clone(), host: host.clone() })
        .collect()
}

/// The claims whose room a buffer counts on, each with one such buffer.
pub fn buffer_hosts(inputs: Inputs) -> BTreeMap<SmolStr, Key> {
    buffer_placements(inputs).into_iter().filter_map(|placed| Some((placed.host, placed.pod.buffer()?))).collect()
}

/// The cluster with the buffers' pods bound where they have room, so that a simulation moves them like any others.
/// `None` if there are no such pods.
pub fn with_buffer_pods(inputs: Inputs) -> Option<Snapshot> {
    inputs.cluster.buffer_pods().next()?;
    let (before, mut cluster) = (inputs.cluster, inputs.cluster.clone());
    before.buffers().keys().for_each(|key| drop(cluster.remove_buffer(key)));
    for Placement { pod, host } in buffer_placements(inputs) {
        let node = before.claims().get(&host).map_or(before.nodes().get(&host), |claim| before.node_of(claim));
        if let Some(node) = node {
            cluster.put_pod(Pod { node: Some(node.name.clone()), unschedulable: false, ..Arc::unwrap_or_clone(pod) });
        }
    }
    Some(cluster)
}

/// Moves the buffer pods that fit in spare room from `standing` to `seated`.
///
/// Nodes that run other pods come first, so that few are kept for a buffer alone. Within each kind a pod returns to the
/// node that was bought for it, as another order might not fit them all. Preferences are left out: kube-scheduler would
/// use this room in spite of them.
pub(crate) fn place_buffer_pods(
    problem: &Problem,
    state: &mut State,
    seated: &mut Vec<(usize, usize)>,
    standing: &mut Vec<usize>,
) {
    let mut pods: Vec<usize> = standing.extract_if(.., |&mut entry| problem.entries[entry].pod.is_virtual()).collect();
    pods.sort_by_key(|&entry| {
        let class = problem.class_of(entry);
        (class.follows(), std::cmp::Reverse((class.need[0], class.need[1])), class.model.id)
    });
    let mut seats = seats(problem, seated);
    let mut occupied = FixedBitSet::with_capacity(problem.nodes.len());
    for (index, node) in problem.nodes.iter().enumerate() {
        let runs_pods = node.tenants.pods.iter().any(|pod| pod.is_reschedulable());
        occupied.set(index, runs_pods || node.claim.is_none() || state.promised.contains(index));
    }
    let mut before = usize::MAX;
    for turn in 0.. {
        // Spread and affinity may let a pod in only after others.
        if pods.is_empty() || (turn > 1 && pods.len() == before) {
            break;
        }
        before = pods.len();
        let is_open = |node: usize| turn > 0 || occupied.contains(node);
        for by_seat in [true, false] {
            // The pods of a class are alike, so what refuses one refuses the rest.
            let (mut refused, mut hosts) = (None, (usize::MAX, Vec::new()));
            pods.retain(|&entry| {
                let (class, id) = (problem.entries[entry].class, problem.class_of(entry).model.id);
                if refused == Some(class) {
                    return true;
                }
                let seats = seats.entry(id).or_default();
                if hosts.0 != class {
                    let all = (0..problem.nodes.len()).filter(|node| !by_seat || seats.contains_key(node));
                    hosts = (class, all.filter(|&node| is_open(node)).rev().collect());
                }
                let is_vacant = |node: usize| !by_seat || seats.get(&node).is_some_and(|&left| left > 0);
                while hosts.1.pop_if(|&mut node| !is_vacant(node) || !state.may_hold(problem, entry, node)).is_some() {}
                let found = hosts.1.iter().rev().find(|&&node| is_vacant(node) && state.try_put(problem, entry, node));
                match found {
                    Some(&node) => {
                        seats.entry(node).and_modify(|left| *left = left.saturating_sub(1));
                        seated.push((entry, node));
                    }
                    None => refused = Some(class),
                }
                found.is_none()
            });
        }
    }
    standing.append(&mut pods);
}

/// For each buffer's class, how many more pods each node was bought for than it has.
fn seats(problem: &Problem, seated: &[(usize, usize)]) -> FxHashMap<ClassId, BTreeMap<usize, u32>> {
    let first_pods = problem.inputs.cluster.buffers().values().filter_map(|buffer| buffer.pods().first());
    let mut seats: FxHashMap<_, BTreeMap<usize, u32>> = first_pods.map(|pod| (pod.class.id, BTreeMap::new())).collect();
    for (index, node) in problem.nodes.iter().enumerate() {
        for (&class, &count) in node.claim.iter().flat_map(|claim| &claim.seats) {
            seats.entry(class).and_modify(|nodes| nodes.extend([(index, count)]));
        }
    }
    for &(entry, node) in seated {
        if let Some(left) = seats.get_mut(&problem.class_of(entry).model.id).and_then(|nodes| nodes.get_mut(&node)) {
            *left = left.saturating_sub(1);
        }
    }
    seats
}

/// Takes out the buffer pods that could have been on a node whose command may yet give it back, or has yet to create
/// its replacements. Nothing is bought for them until that is settled.
pub(crate) fn defer_buffer_pods(problem: &Problem, standing: &mut Vec<usize>) -> Vec<usize> {
    let is_unsettled = |node: &&ExistingNode| {
        let claim = node.claim.filter(|claim| !claim.is_deleting());
        claim.and_then(|claim| claim.leaving_by()).is_some_and(|command| {
            command.phase == Phase::Tentative
                || command.replacements.iter().any(|name| problem.node_named(name).is_none())
        })
    };
    let unsettled: Vec<_> = problem.nodes.iter().filter(is_unsettled).collect();
    let could_return = |&mut entry: &mut usize| {
        let pod = &problem.entries[entry].pod;
        pod.is_virtual()
            && unsettled.iter().any(|node| pod.class.node_terms.iter().any(|term| term.matches(&node.labels)))
    };
    standing.extract_if(.., could_return).collect()
}

/// What the status of each CapacityBuffer should say. Room counts once its node has been launched.
pub fn buffer_statuses(inputs: Inputs) -> Vec<(Arc<Buffer>, CapacityBufferStatus)> {
    let (cluster, mut placed_pods) = (inputs.cluster, BTreeMap::<Key, usize>::new());
    for placed in buffer_placements(inputs) {
        let is_launched = cluster.claims().get(&placed.host).is_none_or(|claim| claim.is_launched());
        if let Some(buffer) = placed.pod.buffer().filter(|_| is_launched) {
            *placed_pods.entry(buffer).or_default() += 1;
        }
    }
    let status = |buffer: &Arc<Buffer>| {
        let (object, resolved) = (&buffer.object, buffer.resolved.as_ref().ok());
        let mut list = object.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
        let [ready, provisioning] = verdicts(buffer, placed_pods.get(&buffer.key).copied().unwrap_or(0));
        conditions::set(&mut list, conditions::READY_FOR_PROVISIONING, ready, &object.metadata, inputs.now);
        conditions::set(&mut list, conditions::PROVISIONING, provisioning, &object.metadata, inputs.now);
        let status = CapacityBufferStatus {
            pod_template_ref: resolved.and(object.spec.pod_template_ref.clone()),
            pod_template_generation: resolved.and_then(|resolved| resolved.template_generation),
            replicas: resolved.map(|resolved| resolved.pods.len() as i32),
            provisioning_strategy: Some(object.spec.provisioning_strategy.clone()),
            conditions: list,
        };
        (buffer.clone(), status)
    };
    cluster.buffers().values().map(status).collect()
}

fn verdicts(buffer: &Buffer, placed_pods: usize) -> [ConditionState; 2] {
    let resolved = match &buffer.resolved {
        Ok(resolved) => resolved,
        Err(why) => {
            let waiting = ConditionState::no("NotReadyForProvisioning", "The buffer has no pod template");
            return [ConditionState::no(why.reason(), why.to_string()), waiting];
        }
    };
    let note = if resolved.capped { format!("A buffer holds at most {MOST_BUFFER_PODS} pods") } else { String::new() };
    let provisioning = match resolved.pods.len() {
        0 => ConditionState::no("BufferEmpty", "The buffer asks for no pods"),
        all if placed_pods == all => {
            ConditionState::new(Status::True, "FitsExistingCapacity", "There is room for all of its pods")
        }
        all => ConditionState::no("RequiresNewCapacity", format!("There is room for {placed_pods} of its {all} pods")),
    };
    [ConditionState::new(Status::True, "Resolved", note), provisioning]
}
