//! Which nodes may leave, and how a command goes on.

mod adoption;
mod budgets;
mod calendar;
mod candidates;
mod commands;
mod daemons;
mod drift;
mod expiry;
mod losses;
mod options;
mod outlook;
mod repair;
mod replicas;
mod rolls;
mod terminate_first;
mod timers;
mod turns;

use joiner_planner::disruption::drift::{DriftStatus, judge};
use joiner_planner::disruption::{Blocker, Evaluation, Reason, Screen, propose_for_pool};
use joiner_planner::model::{Command, Phase};
use joiner_planner::schedule::{Inputs, Options};
use serde_json::json;

use crate::fixtures::*;

const TAINT: &str = "karpenter.sh/disrupted:NoSchedule";

fn with_inputs<T>(cluster: &Cluster, work: impl FnOnce(Inputs) -> T) -> T {
    work(Inputs { cluster: &cluster.snapshot, catalog: &cluster.catalog(), options: Options::default(), now: NOW })
}

/// With each pool's record of its roll brought up to date, as its owner would at that time.
fn reviewed(cluster: &Cluster, now: jiff::Timestamp) -> Cluster {
    let (mut after, catalog) = (cluster.clone(), cluster.catalog());
    for (name, pool) in &cluster.snapshot.pools {
        let roll = joiner_planner::disruption::roll::review(&cluster.snapshot, &catalog, pool, now);
        std::sync::Arc::make_mut(&mut after.snapshot.pools[name]).roll = roll;
    }
    after
}

fn round(cluster: &Cluster, reason: Reason) -> Evaluation {
    with_inputs(cluster, |inputs| propose_for_pool(inputs, "default", reason))
}

/// The claims that would start to leave, in order.
fn leaving(cluster: &Cluster, reason: Reason) -> Vec<String> {
    let proposals = round(cluster, reason).proposals;
    proposals.iter().flat_map(|proposal| &proposal.candidates).map(|claim| claim.name.to_string()).collect()
}

fn blocker(cluster: &Cluster, claim: &str, reason: Reason) -> Option<Blocker> {
    with_inputs(cluster, |inputs| Screen::new(inputs).check(&cluster.claim(claim), reason).err())
}

/// The pool `default` with these annotations, whose keys lack their `joiner.sh/`.
fn tuned(annotations: &[(&str, &str)]) -> PoolBuilder {
    let annotate = |pool: PoolBuilder, (key, value): &(&str, &str)| {
        pool.patch(json!({ "metadata": { "annotations": { format!("joiner.sh/{key}"): value } } }))
    };
    annotations.iter().fold(pool("default"), annotate)
}

/// A committed command of pool `default`, on one node, that began half a minute ago.
fn command(reason: Reason, replacements: &[&str]) -> Command {
    Command {
        id: "5".into(),
        pool: "default".into(),
        reason,
        phase: Phase::Committed,
        started: ago(30),
        candidates: 1,
        replacements: replacements.iter().map(|&name| name.into()).collect(),
        moves: Vec::new(),
        action: Default::default(),
        grace_seconds: None,
    }
}

fn marked(name: &str, command: &Command) -> NodeBuilder {
    node(name).command(command).taint(TAINT)
}

/// An initialized node with a `Drifted` condition of this reason.
fn drifted_for(reason: &str, node: NodeBuilder) -> NodeBuilder {
    node.patch_claim(json!({ "status": { "conditions": [
        { "type": "Initialized", "status": "True", "reason": "", "message": "", "lastTransitionTime": ago(99) },
        { "type": "Drifted", "status": "True", "reason": reason, "message": "", "lastTransitionTime": NOW },
    ] } }))
}

fn verdict_on(cluster: &Cluster, claim: &str) -> DriftStatus {
    judge(&cluster.snapshot, &cluster.catalog(), &cluster.claim(claim), None, NOW)
}

fn nodes(count: usize) -> Vec<NodeBuilder> {
    (0..count).map(|index| node(&format!("n{index}"))).collect()
}
