//! Gives pods the room that earlier plans and running commands set aside for them, so that nobody plans them twice.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::conditions;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::Inputs;
use super::slot::Slot;
use super::state::State;
use super::world::World;
use crate::model::ClassId;

/// How long kube-scheduler has to fill a new node. After that, a pod that still waits was refused there.
const BINDING_TIME: SignedDuration = SignedDuration::from_secs(15);

/// The catalog learns within a second or two. It never does from a node that was launched before an edit of its class.
const LEARNING_TIME: SignedDuration = SignedDuration::from_secs(15);

/// For each kin, how many pods each slot still expects.
type Vacancies = FxHashMap<ClassId, BTreeMap<usize, u32>>;

/// Answers with the seated entries and their slots, and then the others.
pub(super) fn seat(world: &World, state: &mut State, entries: Range<usize>) -> (Vec<(usize, usize)>, Vec<usize>) {
    let mut seats = vacant_seats(world);
    let mut moves: FxHashMap<usize, Vacancies> = FxHashMap::default();
    let (mut seated, mut unmoved, mut standing) = (Vec::new(), Vec::new(), Vec::new());
    // Pods of one class may differ in their volumes. Those with the least choice take their seats first.
    let choice = |&entry: &usize| {
        let wanted = world.job_of(entry).volume_terms.iter().flat_map(|term| term.iter());
        wanted.filter_map(|(_, wanted)| Some(wanted.listed()?.len())).sum1().unwrap_or(usize::MAX)
    };
    for entry in entries.sorted_by_cached_key(choice) {
        let pod = &world.entries[entry].pod;
        let origin = pod.node.as_ref().and_then(|node| world.slot_of_node(node));
        let planned = origin.map(|origin| moves.entry(origin).or_insert_with(|| planned_moves(world, origin)));
        match planned.and_then(|planned| take(world, state, planned, entry)) {
            Some(slot) => {
                use_up(&mut seats, pod.class.kin, slot);
                seated.push((entry, slot));
            }
            None => unmoved.push((entry, origin)),
        }
    }
    for (entry, origin) in unmoved {
        match take(world, state, &mut seats, entry) {
            Some(slot) => seated.push((entry, slot)),
            None if origin.is_some_and(|origin| awaits_replacement(world, origin, entry)) => {}
            None => standing.push(entry),
        }
    }
    standing.retain(|&entry| !awaits_lesson(world, &mut seats, entry));
    (seated, standing)
}

fn take(world: &World, state: &mut State, vacancies: &mut Vacancies, entry: usize) -> Option<usize> {
    let job = world.job_of(entry);
    let rules = &job.levels.last()?.rules;
    // A claim that was planned for the pod already requires what its volumes do.
    let reaches_volumes =
        |slot: &Slot| job.volume_terms.is_empty() || job.volume_terms.iter().any(|term| slot.is_sure_to_meet(term));
    let suits = |index: usize| {
        let slot = &world.slots[index];
        let labelled = !slot.is_launched() || job.bare_levels().iter().any(|l| l.demand.suits(world, index));
        !slot.leaving && labelled && reaches_volumes(slot) && state.has_room(world, index, job, rules)
    };
    let index = vacancies.get(&job.class.kin)?.keys().copied().find(|&index| suits(index))?;
    use_up(vacancies, job.class.kin, index);
    state.put(world, entry, rules, index);
    Some(index)
}

fn use_up(vacancies: &mut Vacancies, class: ClassId, slot: usize) {
    let Some(slots) = vacancies.get_mut(&class) else { return };
    match slots.get_mut(&slot) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(slots.remove(&slot)),
    }
}

fn vacant_seats(world: &World) -> Vacancies {
    let mut seats = Vacancies::default();
    for (index, slot) in world.slots.iter().enumerate() {
        let Some(claim) = slot.claim.filter(|claim| !claim.seats.is_empty()) else { continue };
        let initialized = claim.true_since(conditions::INITIALIZED);
        if initialized.is_some_and(|since| world.inputs.now.duration_since(since) > BINDING_TIME) {
            continue;
        }
        for (&class, &count) in world.inputs.cluster.seats(claim).iter().filter(|(_, count)| **count > 0) {
            seats.entry(class).or_default().insert(index, count);
        }
        slot.tenants.pods.iter().for_each(|pod| use_up(&mut seats, pod.class.kin, index));
    }
    for pod in world.inputs.cluster.nominated_pods() {
        if let Some(index) = pod.nominated_node.as_ref().and_then(|node| world.slot_of_node(node)) {
            use_up(&mut seats, pod.class.kin, index);
        }
    }
    seats
}

fn planned_moves(world: &World, origin: usize) -> Vacancies {
    let mut moves = Vacancies::default();
    let command = world.slots[origin].claim.and_then(|claim| claim.leaving_by());
    for planned in command.iter().flat_map(|command| &command.moves).filter(|planned| planned.count > 0) {
        if let Some(index) = world.slot_named(&planned.to) {
            let count = moves.entry(planned.kin(world.inputs.cluster)).or_default().entry(index).or_default();
            *count = count.saturating_add(planned.count);
        }
    }
    moves
}

/// Whether the pod's seat is on a Node that has just proved smaller than the catalog says. Planning again before the
/// catalog has learnt that would repeat the mistake.
fn awaits_lesson(world: &World, seats: &mut Vacancies, entry: usize) -> bool {
    let Inputs { cluster, catalog, now, .. } = world.inputs;
    let is_news = |&index: &usize| {
        let Slot { claim, node, leaving, .. } = &world.slots[index];
        let is_new = node.is_some_and(|node| now.duration_since(node.created) < LEARNING_TIME);
        is_new && !leaving && claim.is_some_and(|claim| catalog.overrates(cluster, claim))
    };
    let kin = world.job_of(entry).class.kin;
    let seat = seats.get(&kin).and_then(|slots| slots.keys().copied().find(is_news));
    seat.inspect(|&index| use_up(seats, kin, index)).is_some()
}

/// Whether the pod is bound for a claim that its command has yet to create. It then needs no other room.
fn awaits_replacement(world: &World, origin: usize, entry: usize) -> bool {
    let kin = world.entries[entry].pod.class.kin;
    let command = world.slots[origin].claim.filter(|claim| !claim.is_deleting()).and_then(|claim| claim.leaving_by());
    command.is_some_and(|command| {
        let unborn = |name: &SmolStr| command.replacements.contains(name) && world.slot_named(name).is_none();
        command.moves.iter().any(|planned| planned.kin(world.inputs.cluster) == kin && unborn(&planned.to))
    })
}
