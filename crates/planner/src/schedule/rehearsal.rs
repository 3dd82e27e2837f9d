//! Plays a plan with kube-scheduler choosing the nodes, to see which pods would then find no room.
//!
//! A pod that is evicted is made again and bound within milliseconds, so no hint can reach it. A pod that waits gets
//! one, unless hints are off or it has a required spread.
//!
//! A node can be bought for most stranded pods, but not for one whose company has landed where it cannot follow. So
//! where that could happen, the pods are also played in other orders: their controllers race.

mod scheduler;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::rc::Rc;

use itertools::Itertools;

use self::scheduler::Scheduler;
use super::problem::Problem;
use super::rules::fits;
use super::solve::{Assignment, Solver, State, groups};
use super::{Inputs, Placement};
use crate::model::Claim;

/// With this many nodes that have room for any of the pods, and one for each, the order cannot matter.
const PLENTY: usize = 30;

/// At how many points along the pods another order starts, in each direction.
const STARTS: usize = 4;

/// Nodes that nothing holds back open one after another. This many waves come close, at a fraction of the effort.
const WAVES: usize = 4;

#[derive(Default)]
pub(crate) struct Rehearsal {
    /// The entries that each run left without room.
    pub runs: Vec<Vec<usize>>,
    /// An entry that no node bought afterwards would take.
    pub parted: Option<usize>,
}

/// `before` has lost the nodes that the pods leave. A drain evicts the largest pods first.
pub(crate) fn of_move(before: &State, plan: &Solver) -> Rehearsal {
    let problem = plan.problem;
    let mut entries = plan.placed.iter().map(|&(entry, _)| entry).sorted().collect_vec();
    entries.sort_by_key(|&entry| Reverse((&problem.class_of(entry).need[..2], problem.entries[entry].class)));
    let is_mixed = |group: &Vec<usize>| !group.iter().map(|&entry| problem.entries[entry].class).all_equal();
    let is_tied =
        |&entry: &usize| problem.class_of(entry).bare_levels().first().is_some_and(|l| !l.rules.beside.is_empty());
    let may_part = entries.iter().any(is_tied) || groups(problem, &entries).iter().any(is_mixed);
    let (nodes, is_plenty) = nodes_in_play(problem, before, &entries);
    if is_plenty && !may_part {
        return Rehearsal::default();
    }
    let mut scheduler = Scheduler::new(plan, before.clone(), &nodes);
    let parted = may_part.then(|| parted(problem, &scheduler, &entries)).flatten();
    Rehearsal { runs: vec![scheduler.bind_all(entries, usize::MAX)], parted }
}

/// Plays the waiting pods oldest first and newest first, with the new nodes in either order.
pub(crate) fn of_launch(before: &State, plan: &Solver) -> Rehearsal {
    let (problem, unhinted) = (plan.problem, plan.problem.inputs.cluster.unhinted);
    let is_free = |entry: usize| unhinted || problem.class_of(entry).own_spread().is_some();
    let is_real = |entry: usize| !problem.entries[entry].pod.is_expected();
    let is_hinted = |entry: usize| is_real(entry) && !is_free(entry);
    let mut free = plan.placed.iter().map(|&(entry, _)| entry).filter(|&it| is_real(it) && is_free(it)).collect_vec();
    if free.is_empty() {
        return Rehearsal::default();
    }
    free.sort_by_key(|&entry| (problem.entries[entry].pod.created, entry));
    let (nodes, _) = nodes_in_play(problem, before, &free);
    let mut state = before.clone();
    for &(entry, assignment) in plan.placed.iter().filter(|&&(entry, _)| is_hinted(entry)) {
        if let Assignment::Existing(node) = assignment {
            state.try_put(problem, entry, node);
        }
    }
    let mut hinted = Scheduler::new(plan, state, &nodes);
    hinted.seat(is_hinted);
    let run = |(backwards, waves): (bool, usize)| {
        let (mut scheduler, mut waiting) = (hinted.clone(), free.clone());
        if backwards {
            scheduler.reverse_new_nodes();
            waiting.reverse();
        }
        let open = |wave: usize| nodes.len() + (plan.new_nodes.len() * wave).div_ceil(waves);
        (1..=waves).fold(waiting, |waiting, wave| scheduler.bind_all(waiting, open(wave)))
    };
    let runs = if unhinted { &[(false, 1), (false, WAVES), (true, WAVES)][..] } else { &[(false, 1), (true, 1)] };
    Rehearsal { runs: runs.iter().copied().map(run).collect(), parted: None }
}

/// Where kube-scheduler would bind the pending pods that have room on the nodes that exist.
pub(crate) fn bindings(inputs: Inputs) -> Vec<Placement> {
    let pods = inputs.cluster.unbound_pods().filter(|pod| pod.is_pending()).cloned().collect();
    let problem = Problem::new(inputs, pods, &Claim::leaving_by);
    let plan = Solver::new(&problem, State::new(&problem));
    let entries = (0..problem.entries.len()).sorted_by_key(|&entry| problem.entries[entry].pod.created).collect_vec();
    let (nodes, _) = nodes_in_play(&problem, &plan.state, &entries);
    let (mut scheduler, mut refused) = (Scheduler::new(&plan, plan.state.clone(), &nodes), BTreeSet::new());
    let bind = |entry: usize| {
        let class = Some(problem.entries[entry].class).filter(|class| !refused.contains(class))?;
        let Some(host) = scheduler.bind(entry, nodes.len()) else {
            refused.insert(class);
            return None;
        };
        Some(Placement { pod: problem.entries[entry].pod.clone(), host: problem.nodes[nodes[host]].name.clone() })
    };
    entries.into_iter().filter_map(bind).collect()
}

/// A pod with required affinity that some order leaves without a place, even on a further node.
fn parted(problem: &Problem, scheduler: &Scheduler, entries: &[usize]) -> Option<usize> {
    // A follower waits for its company, and meanwhile the others take room.
    let is_follower = |entry: &usize| problem.class_of(*entry).sought.is_some();
    let (followers, others): (Vec<_>, Vec<_>) = entries.iter().copied().partition(is_follower);
    let reordered = |(start, backwards): (usize, bool)| {
        let turned = |mut part: Vec<usize>| {
            let by = part.len() * start / STARTS;
            part.rotate_left(by);
            if backwards {
                part.reverse();
            }
            part
        };
        [turned(others.clone()), turned(followers.clone())].concat()
    };
    let orders = itertools::iproduct!(0..STARTS, [false, true]).map(reordered);
    std::iter::once(entries.to_vec()).chain(orders).unique().find_map(|order| {
        let mut scheduler = scheduler.clone();
        let stranded = scheduler.bind_all(order, usize::MAX);
        Solver::new(problem, scheduler.state).solve(stranded).into_iter().filter(is_follower).min()
    })
}

/// The nodes that may take one of the pods, and whether there are so many that none can be stranded.
fn nodes_in_play(problem: &Problem, state: &State, entries: &[usize]) -> (Vec<usize>, bool) {
    let needs = |axis: usize| entries.iter().map(move |&entry| problem.class_of(entry).own_need[axis]);
    let least = [0, 1].map(|axis| needs(axis).min().unwrap_or(0));
    let most = [0, 1].map(|axis| needs(axis).max().unwrap_or(0));
    let feasible_sets =
        entries.iter().flat_map(|&entry| problem.class_of(entry).bare_levels()).map(|level| &level.feasible);
    let feasible_sets = feasible_sets.unique_by(|feasible| Rc::as_ptr(feasible));
    let suited = feasible_sets.map(|feasible| feasible.nodes(problem).iter().copied()).kmerge().dedup();
    let holds = |node: usize, need: &[i64]| state.open.contains(node) && fits(need, &state.room(problem, node).free);
    let nodes: Vec<_> = suited.filter(|&node| holds(node, &least)).collect();
    let is_plenty = nodes.iter().filter(|&&node| holds(node, &most)).nth(entries.len().max(PLENTY)).is_some();
    (nodes, is_plenty)
}
