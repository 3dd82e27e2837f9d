//! Gives pods the room that earlier plans and running commands set aside for them, so that nobody plans them twice.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::conditions;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::state::State;
use crate::model::{ClassId, GangSeats};
use crate::schedule::Inputs;
use crate::schedule::problem::{ExistingNode, Problem};

/// How long kube-scheduler has to fill a new node. After that, a pod that still waits was refused there.
const BINDING_TIME: SignedDuration = SignedDuration::from_secs(15);

/// The catalog learns within a second or two. It never does from a node that was launched before an edit of its class.
const LEARNING_TIME: SignedDuration = SignedDuration::from_secs(15);

/// For each kin, how many pods each node still expects.
type Vacancies = FxHashMap<ClassId, BTreeMap<usize, u32>>;

/// Answers with the seated entries and their nodes, and then the others.
pub(crate) fn seat(problem: &Problem, state: &mut State, entries: Range<usize>) -> (Vec<(usize, usize)>, Vec<usize>) {
    let mut seats = vacant_seats(problem);
    let mut moves: FxHashMap<usize, Vacancies> = FxHashMap::default();
    let (mut seated, mut unmoved, mut standing) = (Vec::new(), Vec::new(), Vec::new());
    for entry in choosiest_first(problem, entries) {
        let pod = &problem.entries[entry].pod;
        let origin = pod.node.as_ref().and_then(|node| problem.index_of_node(node));
        let planned = origin.map(|origin| moves.entry(origin).or_insert_with(|| planned_moves(problem, origin)));
        match planned.and_then(|planned| take(problem, state, planned, entry)) {
            Some(node) => {
                use_up(&mut seats, pod.class.kin, node);
                seated.push((entry, node));
            }
            None => unmoved.push((entry, origin)),
        }
    }
    for (entry, origin) in unmoved {
        match take(problem, state, &mut seats, entry) {
            Some(node) => seated.push((entry, node)),
            None if origin.is_some_and(|origin| awaits_replacement(problem, origin, entry)) => {}
            None => standing.push(entry),
        }
    }
    standing.retain(|&entry| !awaits_catalog(problem, &mut seats, entry));
    (seated, standing)
}

/// For each entry, the node of a gang's seat that still holds it.
pub(crate) fn seat_as_booked(problem: &Problem, state: &mut State, booked: &GangSeats) -> Vec<Option<usize>> {
    let by_index = |(host, &count): (&SmolStr, &u32)| Some((problem.node_named(host)?, count));
    let mut seats = booked.iter().map(|(&kin, hosts)| (kin, hosts.iter().filter_map(by_index).collect())).collect();
    let mut nodes = vec![None; problem.entries.len()];
    choosiest_first(problem, 0..nodes.len()).for_each(|entry| nodes[entry] = take(problem, state, &mut seats, entry));
    nodes
}

/// Pods of one class may differ in their volumes. Those with the least choice take their seats first.
fn choosiest_first(problem: &Problem, entries: Range<usize>) -> impl Iterator<Item = usize> + use<> {
    entries.sorted_by_cached_key(|&entry| {
        let wanted = problem.class_of(entry).volume_terms.iter().flat_map(|term| term.iter());
        wanted.filter_map(|(_, wanted)| Some(wanted.listed()?.len())).sum1().unwrap_or(usize::MAX)
    })
}

fn take(problem: &Problem, state: &mut State, vacancies: &mut Vacancies, entry: usize) -> Option<usize> {
    let class = problem.class_of(entry);
    let rules = &class.levels.last()?.rules;
    // A claim that was planned for the pod already requires what its volumes do.
    let reaches_volumes = |node: &ExistingNode| {
        class.volume_terms.is_empty() || class.volume_terms.iter().any(|term| node.is_sure_to_meet(term))
    };
    let suits = |index: usize| {
        let node = &problem.nodes[index];
        let labelled = !node.is_launched() || class.bare_levels().iter().any(|l| l.feasible.suits(problem, index));
        !node.leaving && labelled && reaches_volumes(node) && state.has_room(problem, index, class, rules)
    };
    let index = vacancies.get(&class.model.kin)?.keys().copied().find(|&index| suits(index))?;
    use_up(vacancies, class.model.kin, index);
    state.put(problem, entry, rules, index);
    Some(index)
}

fn use_up(vacancies: &mut Vacancies, class: ClassId, node: usize) {
    let Some(nodes) = vacancies.get_mut(&class) else { return };
    match nodes.get_mut(&node) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(nodes.remove(&node)),
    }
}

fn vacant_seats(problem: &Problem) -> Vacancies {
    let mut seats = Vacancies::default();
    for (index, node) in problem.nodes.iter().enumerate() {
        let Some(claim) = node.claim.filter(|claim| !claim.seats.is_empty()) else { continue };
        let initialized = claim.true_since(conditions::INITIALIZED);
        if initialized.is_some_and(|since| problem.inputs.now.duration_since(since) > BINDING_TIME) {
            continue;
        }
        for (&class, &count) in problem.inputs.cluster.seats(claim).iter().filter(|(_, count)| **count > 0) {
            seats.entry(class).or_default().insert(index, count);
        }
        node.tenants.pods.iter().for_each(|pod| use_up(&mut seats, pod.class.kin, index));
    }
    for pod in problem.inputs.cluster.nominated_pods() {
        if let Some(index) = pod.nominated_node.as_ref().and_then(|node| problem.index_of_node(node)) {
            use_up(&mut seats, pod.class.kin, index);
        }
    }
    seats
}

fn planned_moves(problem: &Problem, origin: usize) -> Vacancies {
    let mut moves = Vacancies::default();
    let command = problem.nodes[origin].claim.and_then(|claim| claim.leaving_by());
    for planned in command.iter().flat_map(|command| &command.moves).filter(|planned| planned.count > 0) {
        if let Some(index) = problem.node_named(&planned.to) {
            let count = moves.entry(planned.kin(problem.inputs.cluster)).or_default().entry(index).or_default();
            *count = count.saturating_add(planned.count);
        }
    }
    moves
}

/// Whether the pod's seat is on a Node that has just proved smaller than the catalog says. Planning again before the
/// catalog has learnt that would repeat the mistake.
fn awaits_catalog(problem: &Problem, seats: &mut Vacancies, entry: usize) -> bool {
    let Inputs { cluster, catalog, now, .. } = problem.inputs;
    let is_news = |&index: &usize| {
        let ExistingNode { claim, model: node, leaving, .. } = &problem.nodes[index];
        let is_new = node.is_some_and(|node| now.duration_since(node.created) < LEARNING_TIME);
        is_new && !leaving && claim.is_some_and(|claim| catalog.overrates(cluster, claim))
    };
    let kin = problem.class_of(entry).model.kin;
    let seat = seats.get(&kin).and_then(|nodes| nodes.keys().copied().find(is_news));
    seat.inspect(|&index| use_up(seats, kin, index)).is_some()
}

/// Whether the pod is bound for a claim that its command has yet to create. It then needs no other room.
fn awaits_replacement(problem: &Problem, origin: usize, entry: usize) -> bool {
    let kin = problem.entries[entry].pod.class.kin;
    let command = problem.nodes[origin].claim.filter(|claim| !claim.is_deleting()).and_then(|claim| claim.leaving_by());
    command.is_some_and(|command| {
        let unborn = |name: &SmolStr| command.replacements.contains(name) && problem.node_named(name).is_none();
        command.moves.iter().any(|planned| planned.kin(problem.inputs.cluster) == kin && unborn(&planned.to))
    })
}
