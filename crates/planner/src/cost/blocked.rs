//! What each protection and budget of a pool costs: the savings that one search finds among the nodes that they keep.

use std::collections::{BTreeMap, BTreeSet};

use joiner_api::labels::annotations::DO_NOT_DISRUPT;
use joiner_api::node_pool::ConsolidationPolicy;
use joiner_api::tuning::CONSOLIDATE_MIN_AGE;

use crate::disruption::budget::{self, Closure};
use crate::disruption::{Blocker, LocalVolumes, Reason, is_empty, is_of_age, protectors};
use crate::model::{Claim, Key, Node, Pod, Pool, Protection};
use crate::relocate::{self, Allowance};
use crate::schedule::Inputs;

#[derive(Debug, Clone, PartialEq)]
pub struct Blocked {
    /// One of a few words, for a metric.
    pub cause: &'static str,
    /// Names what to change.
    pub by: String,
    pub nodes: usize,
    /// In dollars. Where several things keep a node, they share its saving equally.
    pub hourly: f64,
}

type Obstacle = (&'static str, String);

pub fn blocked(inputs: Inputs, pool: &Pool) -> Vec<Blocked> {
    let Inputs { cluster, catalog, .. } = inputs;
    if pool.is_static() {
        return Vec::new();
    }
    let (local, mut kept) = (LocalVolumes::find(cluster), BTreeMap::new());
    let [of_empty, of_others] = [Reason::Empty, Reason::Underutilized].map(|reason| of_pool(inputs, pool, reason));
    let (mut savings, mut occupied) = (Vec::new(), Vec::new());
    for claim in cluster.claims_in(&pool.name).filter(|it| it.is_initialized() && !it.is_deleting()) {
        let Some(node) = cluster.node_of(claim).filter(|_| claim.leaving_by().is_none()) else { continue };
        let is_empty = is_empty(cluster, node);
        let mut obstacles = of_node(inputs, claim, node);
        obstacles.extend(local.on(node).map(|claim| ("local_volume", format!("the local volume of claim {claim}"))));
        obstacles.extend(if is_empty { &of_empty } else { &of_others }.iter().cloned());
        if !obstacles.is_empty() {
            kept.insert(&claim.name, obstacles);
            if is_empty {
                savings.push((&claim.name, catalog.price_of(claim).unwrap_or(0.0)))
            } else {
                occupied.push(claim.clone())
            }
        }
    }
    let mut unguarded = cluster.clone();
    unguarded.pdbs.clear();
    // The planner keeps no room for a pod that would not leave, or would not come back.
    let pods = occupied.iter().filter_map(|claim| cluster.node_of(claim)).flat_map(|node| cluster.pods_on(&node.name));
    for pod in pods.filter(|pod| pod.protection != Protection::None || pod.is_bare()) {
        unguarded.put_pod(Pod { protection: Protection::None, has_controller: true, ..Pod::clone(pod) });
    }
    let unlimited = Allowance::from([(pool.name.clone(), usize::MAX)]);
    let search = || relocate::consolidate(Inputs { cluster: &unguarded, ..inputs }, &occupied, &unlimited).proposals;
    let proposals = if occupied.is_empty() { Vec::new() } else { search() };
    for proposal in proposals.iter().filter(|proposal| proposal.price_before > 0.0) {
        let rate = 1.0 - proposal.price_after / proposal.price_before;
        savings.extend(proposal.candidates.iter().map(|it| (&it.name, rate * catalog.price_of(it).unwrap_or(0.0))));
    }
    let mut totals = BTreeMap::<&Obstacle, (usize, f64)>::new();
    for (obstacles, saving) in savings.into_iter().filter_map(|(name, saving)| Some((kept.get(name)?, saving))) {
        for obstacle in obstacles {
            let (nodes, hourly) = totals.entry(obstacle).or_default();
            (*nodes, *hourly) = (*nodes + 1, *hourly + saving / obstacles.len() as f64);
        }
    }
    totals.into_iter().map(|((cause, by), (nodes, hourly))| Blocked { cause, by: by.clone(), nodes, hourly }).collect()
}

fn of_node(Inputs { cluster, now, .. }: Inputs, claim: &Claim, node: &Node) -> BTreeSet<Obstacle> {
    let workload = |pod: &Key| cluster.pods()[pod].workload();
    let under_age = is_of_age(cluster, claim, Reason::Underutilized, now).err();
    let name = |blocker| {
        Some(match blocker {
            Blocker::NodeProtected => ("do_not_disrupt", format!("{DO_NOT_DISRUPT} on node {}", node.name)),
            Blocker::PodProtected { pod } => ("do_not_disrupt", format!("{DO_NOT_DISRUPT} on {}", workload(&pod))),
            Blocker::BarePod { pod } => ("bare_pod", format!("pod {pod}, which has no controller")),
            Blocker::PdbExhausted { pdb } => ("pdb", format!("PodDisruptionBudget {pdb}")),
            Blocker::SeveralPdbs { names, .. } => ("pdb", format!("the overlap of PodDisruptionBudgets {names}")),
            Blocker::UnderAge { .. } => ("min_age", format!("{CONSOLIDATE_MIN_AGE} on NodePool {}", claim.pool)),
            _ => return None,
        })
    };
    protectors(cluster, claim, node, Reason::Underutilized, now).chain(under_age).filter_map(name).collect()
}

fn of_pool(Inputs { cluster, now, .. }: Inputs, pool: &Pool, reason: Reason) -> Vec<Obstacle> {
    let name = &pool.name;
    let closures = budget::closed(cluster, pool, reason, now).into_iter().map(|(closure, _)| match closure {
        Closure::Paused(_) => ("pause", format!("the pause of NodePool {name}")),
        Closure::Halted(_) => ("halt", format!("the halted roll of NodePool {name}")),
        closure => ("budget", format!("NodePool {name}, where {closure}")),
    });
    let only_empty = pool.object.spec.disruption.consolidation_policy == ConsolidationPolicy::WhenEmpty;
    let policy = match pool.consolidate_after() {
        None => Some("consolidateAfter: Never"),
        Some(_) => (only_empty && reason != Reason::Empty).then_some("consolidationPolicy: WhenEmpty"),
    };
    closures.chain(policy.map(|policy| ("policy", format!("{policy} in NodePool {name}")))).collect()
}
