//! What the history says of a node or a pod that is no longer there.

use jiff::Timestamp;
use joiner_planner::history::{Change, Entry};
use joiner_planner::model::Key;

use super::Explanation;
use crate::output::units::{age, change, few, hourly};
use crate::view::View;

/// Such as `went 2h ago (drifted: the EC2NodeClass has changed)`.
pub fn departure(entry: &Entry, now: Timestamp) -> String {
    format!("went {} ago ({})", age(now.duration_since(entry.at)), why(entry))
}

fn why(Entry { reason, detail, .. }: &Entry) -> String {
    if detail.is_empty() { reason.to_string() } else { format!("{reason}: {detail}") }
}

pub fn node(view: &View, history: &[Entry], name: &str) -> Option<Explanation> {
    // A private address, and so a Node's name, can be used again.
    let last = history.iter().rfind(|entry| entry.node == name || entry.node_claim == name)?;
    let mut it = Explanation::new(format!("{} {name}", if last.node == name { "Node" } else { "NodeClaim" }));
    match last.change {
        Change::Went => it.conclude("Gone", departure(last, view.now)),
        Change::Came => it.conclude("Gone", "has gone, and Joiner did not see it go"),
    }
    for entry in history.iter().filter(|entry| entry.node_claim == last.node_claim) {
        it.reason(format!("{:?}", entry.change), format!("at {:.0} ({})", entry.at, why(entry)));
    }
    it.fact("NodePool", &last.pool);
    it.fact("Instance", format!("{}, {}, {}", last.instance_type, last.capacity_type, last.zone));
    last.hourly_cost.into_iter().for_each(|price| it.fact("Price", format!("{} an hour", hourly(price))));
    last.hourly_saving.into_iter().for_each(|saving| it.fact("Its going", change(saving, 0.0)));
    for (workload, pods) in last.pods.iter().filter(|(_, pods)| !pods.names.is_empty()) {
        it.fact(workload, few(&pods.names));
    }
    Some(it)
}

pub fn pod(view: &View, history: &[Entry], key: &Key) -> Option<Explanation> {
    let within = format!(" {}/", key.namespace);
    let had_it =
        |entry: &&Entry| entry.pods.iter().any(|(of, pods)| of.contains(&within) && pods.names.contains(&key.name));
    let last = history.iter().rfind(had_it)?;
    let mut it = Explanation::new(format!("Pod {key}"));
    it.conclude("Gone", format!("was moved when node {} {}", last.node, departure(last, view.now)));
    Some(it)
}
