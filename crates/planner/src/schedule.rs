//! Finds room for waiting pods: on the nodes that exist, or else on the cheapest new ones.
//!
//! A [`world::World`] compiles what cannot change during a plan, and a [`state::State`] holds what does, so one world
//! serves many simulations. [`solve`] goes through the pods in an order in which kube-scheduler could bind them, and
//! gives each an existing node or a pool and its topology domains. [`pack`] then turns each pool's pods into nodes.

mod amounts;
mod bin;
mod buffers;
mod caps;
mod census;
mod concern;
mod cover;
mod demand;
mod devices;
mod domains;
mod escort;
mod extras;
mod groups;
mod job;
mod launch;
mod lessons;
mod listing;
mod pack;
mod pin;
mod quote;
mod reach;
mod refusal;
mod rehearsal;
mod routing;
mod seating;
mod slot;
mod solve;
mod state;
mod supply;
mod tally;
mod template;
mod topology;
mod trial;
mod waiting;
mod world;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use smol_str::SmolStr;

pub use self::buffers::{buffer_hosts, buffer_placements, buffer_statuses, with_buffer_pods};
pub use self::cover::{committed_prices, paid_by};
pub use self::launch::Launch;
pub use self::refusal::{PoolRefusal, Refusal};
pub use self::routing::{has_other_pool, route};
pub use self::supply::Daemon;
pub use self::template::template_claim;
pub use self::waiting::waiting_pods;
pub(crate) use self::{
    bin::Bin,
    groups::has_host_group,
    launch::Terms,
    quote::SPOT_TYPES,
    rehearsal::{Stranded, rehearse},
    slot::LeavingBy,
    solve::{Layout, Solver, Spot},
    state::State,
    waiting::displaced_pods,
    world::World,
};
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
    let cluster = inputs.cluster;
    let (pending, commanded) =
        (waiting_pods(cluster, inputs.now), waiting::commanded_pods(cluster, &Claim::leaving_by));
    let concerned = concern::classes(pending.iter().chain(cluster.buffer_pods()).chain(&commanded), wanted);
    let is_concerned = |pod: &Arc<Pod>| concerned.contains(&pod.class.id);
    let mut pods: Vec<_> = pending.into_iter().filter(is_concerned).collect();
    let real = pods.len();
    pods.extend(cluster.buffer_pods().filter(|pod| is_concerned(pod)).cloned());
    let waiting = pods.len();
    pods.extend(commanded.into_iter().filter(is_concerned));
    let world = World::new(inputs, pods, &Claim::leaving_by);
    let mut state = State::new(&world);
    let (mut seated, mut standing) = seating::seat(&world, &mut state, 0..world.entries.len());
    let mut wanted_jobs: Vec<_> = world.jobs.iter().map(|job| wanted(&job.class)).collect();
    // The classes of a group may have different owners. That of its newest pod is the one that has just been woken.
    let unseated: Vec<_> = standing.iter().copied().filter(|&entry| entry < real).collect();
    for group in groups::groups(&world, &unseated) {
        let newest = group.iter().map(|&entry| &world.entries[entry].pod).max_by_key(|&pod| (pod.created, &pod.key));
        let is_ours = newest.is_some_and(|pod| wanted(&pod.class));
        group.iter().for_each(|&entry| wanted_jobs[world.entries[entry].job] = is_ours);
    }
    let is_wanted = |entry: usize| entry < waiting && wanted_jobs[world.entries[entry].job];
    let mut deferred = Vec::new();
    if waiting > real {
        buffers::lodge(&world, &mut state, &mut seated, &mut standing);
        deferred = buffers::defer(&world, &mut standing);
    }
    let usage = state.usage.clone();
    let mut solver = Solver::new(&world, state);
    solver.unhinted = cluster.unhinted;
    let mut left = solver.solve(standing.into_iter().filter(|&entry| is_wanted(entry)).collect());
    left.extend(deferred.into_iter().filter(|&entry| is_wanted(entry)));

    let covered = world.cover.paid(&solver.state.usage) - world.cover.paid(&usage);
    let mut plan = Plan { lower_bound: solver.lower_bound(), covered, ..Plan::default() };
    let seated = seated.into_iter().filter(|&(entry, _)| is_wanted(entry));
    for (entry, spot) in seated.map(|(entry, slot)| (entry, Spot::Slot(slot))).chain(solver.placed.iter().copied()) {
        let pod = &world.entries[entry].pod;
        plan.order.push(pod.key.clone());
        if let Spot::Slot(slot) = spot {
            plan.placements.push(Placement { pod: pod.clone(), host: world.slots[slot].name.clone() });
        }
    }
    let mut by_job: BTreeMap<usize, Vec<Arc<Pod>>> = BTreeMap::new();
    for entry in left.into_iter().map(|entry| &world.entries[entry]).filter(|entry| !entry.pod.class.shuns_pools()) {
        by_job.entry(entry.job).or_default().push(entry.pod.clone());
    }
    let most = (REASONS.0 / by_job.len().max(1)).max(REASONS.1);
    let explain = |(job, pods)| Unplaced { pods, refusal: solver.explain(job, most) };
    plan.unplaced = by_job.into_iter().map(explain).collect();
    plan.launches = solver.launches(|_| Terms::default()).into_iter().flatten().collect();
    trial::hold_back(inputs, &mut plan);
    plan
}

/// The cluster as it will be once the pods that already wait have taken the room that is theirs.
///
/// `movable` pods are compiled too, so that simulations can move them. They are the last entries of the world.
pub(crate) fn settle<'a>(
    inputs: Inputs<'a>,
    movable: impl IntoIterator<Item = Arc<Pod>>,
    leaving_by: &slot::LeavingBy,
) -> (World<'a>, State, usize) {
    let mut pods = waiting_pods(inputs.cluster, inputs.now);
    pods.extend(waiting::commanded_pods(inputs.cluster, leaving_by));
    let first_movable = pods.len();
    pods.extend(movable);
    let world = World::new(inputs, pods, leaving_by);
    let mut state = State::new(&world);
    let (_, standing) = seating::seat(&world, &mut state, 0..first_movable);
    let mut solver = Solver::new(&world, state);
    solver.use_spare_room(standing);
    let state = solver.state;
    (world, state, first_movable)
}
