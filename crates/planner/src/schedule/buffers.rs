//! Where the virtual pods of CapacityBuffers are.
//!
//! Nothing ever binds them, so their places are worked out from the snapshot each time, for all buffers at once. Every
//! replica then agrees on them, and no room is counted for two buffers.

mod status;

use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

pub use self::status::buffer_statuses;
use super::slot::Slot;
use super::state::State;
use super::world::World;
use super::{Inputs, Placement, seating, waiting};
use crate::Snapshot;
use crate::model::{Claim, ClassId, Key, Phase, Pod};

/// The buffer pods that have room on a node that exists or is on its way.
pub fn buffer_placements(inputs: Inputs) -> Vec<Placement> {
    let cluster = inputs.cluster;
    let mut pods: Vec<_> = cluster.buffer_pods().cloned().collect();
    if pods.is_empty() {
        return Vec::new();
    }
    pods.extend(waiting::waiting_pods(cluster, inputs.now));
    pods.extend(waiting::commanded_pods(cluster, &Claim::leaving_by));
    let world = World::new(inputs, pods, &Claim::leaving_by);
    let mut state = State::new(&world);
    let (mut seated, mut standing) = seating::seat(&world, &mut state, 0..world.entries.len());
    lodge(&world, &mut state, &mut seated, &mut standing);
    let placed = seated.into_iter().map(|(entry, slot)| (&world.entries[entry].pod, world.slots[slot].name));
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
pub(super) fn lodge(world: &World, state: &mut State, seated: &mut Vec<(usize, usize)>, standing: &mut Vec<usize>) {
    let mut guests: Vec<usize> = standing.extract_if(.., |&mut entry| world.entries[entry].pod.is_virtual()).collect();
    guests.sort_by_key(|&entry| {
        let job = world.job_of(entry);
        (job.follows(), std::cmp::Reverse((job.need[0], job.need[1])), job.class.id)
    });
    let mut seats = seats(world, seated);
    let mut occupied = FixedBitSet::with_capacity(world.slots.len());
    for (index, slot) in world.slots.iter().enumerate() {
        let runs_pods = slot.tenants.pods.iter().any(|pod| pod.is_reschedulable());
        occupied.set(index, runs_pods || slot.claim.is_none() || state.promised.contains(index));
    }
    let mut before = usize::MAX;
    for turn in 0.. {
        // Spread and affinity may let a pod in only after others.
        if guests.is_empty() || (turn > 1 && guests.len() == before) {
            break;
        }
        before = guests.len();
        let is_open = |slot: usize| turn > 0 || occupied.contains(slot);
        for by_seat in [true, false] {
            // The pods of a job are alike, so what refuses one refuses the rest.
            let (mut refused, mut hosts) = (None, (usize::MAX, Vec::new()));
            guests.retain(|&entry| {
                let (job, class) = (world.entries[entry].job, world.job_of(entry).class.id);
                if refused == Some(job) {
                    return true;
                }
                let seats = seats.entry(class).or_default();
                if hosts.0 != job {
                    let all = (0..world.slots.len()).filter(|slot| !by_seat || seats.contains_key(slot));
                    hosts = (job, all.filter(|&slot| is_open(slot)).rev().collect());
                }
                let is_vacant = |slot: usize| !by_seat || seats.get(&slot).is_some_and(|&left| left > 0);
                while hosts.1.pop_if(|&mut slot| !is_vacant(slot) || !state.may_hold(world, entry, slot)).is_some() {}
                let found = hosts.1.iter().rev().find(|&&slot| is_vacant(slot) && state.try_put(world, entry, slot));
                match found {
                    Some(&slot) => {
                        seats.entry(slot).and_modify(|left| *left = left.saturating_sub(1));
                        seated.push((entry, slot));
                    }
                    None => refused = Some(job),
                }
                found.is_none()
            });
        }
    }
    standing.append(&mut guests);
}

/// For each buffer's class, how many more pods each slot was bought for than it has.
fn seats(world: &World, seated: &[(usize, usize)]) -> FxHashMap<ClassId, BTreeMap<usize, u32>> {
    let first_pods = world.inputs.cluster.buffers().values().filter_map(|buffer| buffer.pods().first());
    let mut seats: FxHashMap<_, BTreeMap<usize, u32>> = first_pods.map(|pod| (pod.class.id, BTreeMap::new())).collect();
    for (index, slot) in world.slots.iter().enumerate() {
        for (&class, &count) in slot.claim.iter().flat_map(|claim| &claim.seats) {
            seats.entry(class).and_modify(|slots| slots.extend([(index, count)]));
        }
    }
    for &(entry, slot) in seated {
        if let Some(left) = seats.get_mut(&world.job_of(entry).class.id).and_then(|slots| slots.get_mut(&slot)) {
            *left = left.saturating_sub(1);
        }
    }
    seats
}

/// Takes out the buffer pods that could have been on a node whose command may yet give it back, or has yet to create its
/// replacements. Nothing is bought for them until that is settled.
pub(super) fn defer(world: &World, standing: &mut Vec<usize>) -> Vec<usize> {
    let is_unsettled = |slot: &&Slot| {
        let claim = slot.claim.filter(|claim| !claim.is_deleting());
        claim.and_then(|claim| claim.leaving_by()).is_some_and(|command| {
            command.phase == Phase::Tentative
                || command.replacements.iter().any(|name| world.slot_named(name).is_none())
        })
    };
    let unsettled: Vec<_> = world.slots.iter().filter(is_unsettled).collect();
    let could_return = |&mut entry: &mut usize| {
        let pod = &world.entries[entry].pod;
        pod.is_virtual()
            && unsettled.iter().any(|slot| pod.class.node_terms.iter().any(|term| term.matches(&slot.labels)))
    };
    standing.extract_if(.., could_return).collect()
}
