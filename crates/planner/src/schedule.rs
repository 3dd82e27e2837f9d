//! Finds room for waiting pods: on the nodes that exist, or else on the cheapest new ones.
//!
//! [`plan`] runs four stages, all of which obey the scheduler's [`rules`]:
//!
//! 1. [`problem`] compiles the pods, nodes and pools.
//! 2. [`solve`] takes the pods in an order in which they could be bound, and gives each a node that exists, or else a
//!    pool and its topology domains.
//! 3. [`pack`] turns each pool's pods into new nodes.
//! 4. [`output`] writes those as launches, and finds a [`refusal`] for each pod that is left.
//!
//! [`routing`] says beforehand whose plan a pod belongs to, and [`buffers`] where CapacityBuffers have their room.
//! [`place`] repeats the second and third stage with more slack for as long as a [`rehearsal`] says that it pays, for
//! waiting pods and for moves alike. [`headroom`] adds to a purchase the pods that are likely to need it next.
//! [`whole`] plans for a gang, which has no use for a part of its room.

mod buffers;
mod headroom;
mod output;
mod pack;
mod place;
mod problem;
mod refusal;
mod rehearsal;
mod remedy;
mod routing;
mod rules;
mod solve;
mod whole;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

pub use self::buffers::{buffer_hosts, buffer_placements, buffer_statuses, with_buffer_pods};
use self::buffers::{defer_buffer_pods, place_buffer_pods};
pub(crate) use self::output::LaunchTerms;
use self::output::hold_back;
pub use self::output::{Launch, template_claim};
pub(crate) use self::pack::NewNode;
pub(crate) use self::place::{Harm, Placed, Pods, place};
pub(crate) use self::problem::{LeavingBy, Problem, SPOT_TYPES, displaced_pods, permitted_offers};
use self::problem::{commanded_pods, concerned_classes};
pub use self::problem::{committed_prices, paid_by, waiting_pods};
pub use self::refusal::{PoolRefusal, Refusal};
pub(crate) use self::rehearsal::bindings;
pub use self::remedy::obstacles;
pub use self::routing::{has_other_pool, route};
pub use self::rules::Daemon;
pub(crate) use self::rules::{NodeFilter, attachments, node_refusal, reaches_volumes, unequipped};
pub(crate) use self::solve::{Assignment, Layout, Solver, State, has_host_group};
use self::solve::{groups, seat};
pub(crate) use self::whole::{Scope, booked_hosts, plan_whole};
use crate::model::{Claim, Key, Pod, PodClass};
use crate::{Catalog, Snapshot};

/// How many pools' reasons a plan gives in all, and for each class at least. Classes times pools could be millions.
const REASONS: (usize, usize) = (2_000, 4);

#[derive(Debug, Clone, Copy, Default)]
pub struct Options {
    pub ignore_preferences: bool,
    /// A claim may list fewer values than `minValues` asks for, when no more can hold its first pod.
    pub relax_min_values: bool,
    pub spot_to_spot: bool,
    /// kube-scheduler prefers the fullest node, and not the emptiest.
    pub most_allocated: bool,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub cluster: &'a Snapshot,
    pub catalog: &'a Catalog,
    pub options: Options,
    pub now: Timestamp,
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub launches: Vec<Launch>,
    pub placements: Vec<Placement>,
    pub unplaced: Vec<Unplaced>,
    /// The pods of `launches` and `placements`, in an order in which kube-scheduler could bind them.
    pub order: Vec<Key>,
    /// Dollars an hour that no fleet could beat for the pods of `launches`, each in the pool that it was given.
    pub lower_bound: f64,
    /// The part of the launches' price, in dollars an hour, that commitments already pay for.
    pub covered: f64,
}

impl Plan {
    /// When a pool that is backing off from some of the pods next tries.
    pub fn resumes(&self) -> Option<Timestamp> {
        let ends = self.unplaced.iter().flat_map(|group| group.refusal.by_pool()).filter_map(|(_, why)| match why {
            PoolRefusal::BackingOff(pause) => pause.until,
            _ => None,
        });
        ends.min()
    }
}

/// A pod that has room on a node that exists or is on its way.
#[derive(Debug, Clone)]
pub struct Placement {
    pub pod: Arc<Pod>,
    /// A claim's name, or a Node's if it has no claim.
    pub host: SmolStr,
}

#[derive(Debug, Clone)]
pub struct Unplaced {
    pub pods: Vec<Arc<Pod>>,
    pub refusal: Refusal,
}

/// Plans the waiting pods and buffer pods whose class is `wanted`. Room that was promised to any other pod stays taken.
pub fn plan(inputs: Inputs, wanted: &dyn Fn(&PodClass) -> bool) -> Plan {
    let (plain, _) = plan_with(inputs, wanted, Vec::new());
    let expected = headroom::expected(inputs, &plain, wanted);
    let roomier = (!expected.is_empty()).then(|| plan_with(inputs, wanted, expected));
    match roomier {
        Some((roomier, true)) if headroom::is_affordable(inputs, &plain, &roomier) => roomier,
        _ => plain,
    }
}

/// Also answers whether the limits would allow each of the plan's nodes once more.
fn plan_with(inputs: Inputs, wanted: &dyn Fn(&PodClass) -> bool, expected: Vec<Arc<Pod>>) -> (Plan, bool) {
    let cluster = inputs.cluster;
    let (pending, commanded) = (waiting_pods(cluster, inputs.now), commanded_pods(cluster, &Claim::leaving_by));
    let all = pending.iter().chain(cluster.buffer_pods()).chain(&commanded).chain(&expected);
    let concerned = concerned_classes(all, wanted);
    let is_concerned = |pod: &Arc<Pod>| concerned.contains(&pod.class.id);
    let mut pods: Vec<_> = pending.into_iter().filter(is_concerned).collect();
    let real = pods.len();
    pods.extend(cluster.buffer_pods().filter(|pod| is_concerned(pod)).cloned());
    let waiting = pods.len();
    pods.extend(commanded.into_iter().filter(is_concerned));
    let known = pods.len();
    pods.extend(expected);
    let problem = Problem::new(inputs, pods, &Claim::leaving_by);
    let mut state = State::new(&problem);
    let (mut seated, mut standing) = seat(&problem, &mut state, 0..known);
    let mut wanted_classes: Vec<_> = problem.classes.iter().map(|class| wanted(&class.model)).collect();
    // The classes of a group may have different owners. That of its newest pod is the one that has just been woken.
    let unseated: Vec<_> = standing.iter().copied().filter(|&entry| entry < real).collect();
    for group in groups(&problem, &unseated) {
        let newest = group.iter().map(|&entry| &problem.entries[entry].pod).max_by_key(|&pod| (pod.created, &pod.key));
        let is_ours = newest.is_some_and(|pod| wanted(&pod.class));
        group.iter().for_each(|&entry| wanted_classes[problem.entries[entry].class] = is_ours);
    }
    let is_wanted = |entry: usize| entry < waiting && wanted_classes[problem.entries[entry].class];
    let mut deferred = Vec::new();
    if waiting > real {
        place_buffer_pods(&problem, &mut state, &mut seated, &mut standing);
        deferred = defer_buffer_pods(&problem, &mut standing);
    }
    let usage = state.usage.clone();
    standing.retain(|&entry| is_wanted(entry));
    standing.extend(known..problem.entries.len());
    let Placed { mut solver, mut left, .. } = place(&Solver::new(&problem, state), &standing, Pods::Waiting);
    left.extend(deferred);
    left.retain(|&entry| is_wanted(entry));
    let is_within_limits = solver.could_buy_again();

    let covered = problem.discounts.paid(&solver.state.usage) - problem.discounts.paid(&usage);
    let mut plan = Plan { lower_bound: solver.lower_bound(), covered, ..Plan::default() };
    let seated = seated.into_iter().map(|(entry, node)| (entry, Assignment::Existing(node)));
    for (entry, assignment) in seated.chain(solver.placed.iter().copied()).filter(|&(entry, _)| is_wanted(entry)) {
        let pod = &problem.entries[entry].pod;
        plan.order.push(pod.key.clone());
        if let Assignment::Existing(node) = assignment {
            plan.placements.push(Placement { pod: pod.clone(), host: problem.nodes[node].name.clone() });
        }
    }
    let mut by_class: BTreeMap<usize, Vec<Arc<Pod>>> = BTreeMap::new();
    for entry in left.into_iter().map(|entry| &problem.entries[entry]).filter(|entry| !entry.pod.class.shuns_pools()) {
        by_class.entry(entry.class).or_default().push(entry.pod.clone());
    }
    let most = (REASONS.0 / by_class.len().max(1)).max(REASONS.1);
    let explain = |(class, pods)| Unplaced { pods, refusal: solver.explain(class, most) };
    plan.unplaced = by_class.into_iter().map(explain).collect();
    plan.launches = solver.launches(|_| LaunchTerms::default()).into_iter().flatten().collect();
    hold_back(inputs, &mut plan);
    (plan, is_within_limits)
}

/// The cluster as it will be once the pods that already wait have taken the room that is theirs.
///
/// `movable` pods are compiled too, so that simulations can move them. They are the last entries of the problem.
pub(crate) fn settle<'a>(
    inputs: Inputs<'a>,
    movable: impl IntoIterator<Item = Arc<Pod>>,
    leaving_by: &LeavingBy,
) -> (Problem<'a>, State, usize) {
    let mut pods = waiting_pods(inputs.cluster, inputs.now);
    pods.extend(commanded_pods(inputs.cluster, leaving_by));
    let first_movable = pods.len();
    pods.extend(movable);
    let problem = Problem::new(inputs, pods, leaving_by);
    let mut state = State::new(&problem);
    let (_, standing) = seat(&problem, &mut state, 0..first_movable);
    let mut solver = Solver::new(&problem, state);
    solver.use_spare_room(standing);
    let state = solver.state;
    (problem, state, first_movable)
}
