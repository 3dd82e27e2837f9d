//! Why a pod waits, or what it means for the node that it runs on.

use std::sync::Arc;

use itertools::Itertools;
use joiner_api::conditions;
use joiner_api::labels::{self, annotations::DO_NOT_DISRUPT};
use joiner_planner::disruption::drift::Refused;
use joiner_planner::history::Entry;
use joiner_planner::model::{Key, Pod, Protection};
use joiner_planner::schedule::{self, Launch};

use super::{Explanation, Stuck, gang, node};
use crate::input::Remark;
use crate::output::Failure;
use crate::output::units::{age, count, few, hourly, suggestion};
use crate::view::{View, offering_of};

pub fn missing(view: &View, key: &Key) -> Failure {
    let (here, elsewhere): (Vec<_>, Vec<_>) = view.cluster.pods().keys().partition(|it| it.namespace == key.namespace);
    let longer = here.iter().filter(|it| it.name.starts_with(key.name.as_str())).map(|it| &it.name).collect_vec();
    let hint = match elsewhere.iter().find(|it| it.name == key.name) {
        Some(other) => format!("; there is one in {0}, so try -n {0}", other.namespace),
        None if !longer.is_empty() => format!("; these start alike: {}", few(&longer)),
        None => suggestion(&key.name, here.iter().map(|it| it.name.as_str())),
    };
    Failure::not_found(format!("there is no pod {:?} in namespace {}{hint}", key.name, key.namespace))
}

pub fn explain(view: &View, history: &[Entry], pod: &Arc<Pod>) -> Explanation {
    let mut it = Explanation::new(format!("Pod {}", pod.key));
    it.fact("Workload", pod.workload());
    it.fact("Requests", &pod.class.requests);
    for term in pod.class.node_terms.iter().filter(|term| !term.is_empty()) {
        it.fact("Selects", term.iter().map(|(key, wanted)| format!("{key} {wanted}")).join(", "));
    }
    it.fact("Age", age(view.now.duration_since(pod.created)));
    if let Some(entry) = history.iter().rfind(|entry| entry.gave_rise_to(pod)) {
        it.fact("Made after", format!("node {} {}", entry.node, super::departure(entry, view.now)));
    }
    if pod.protection == Protection::Invalid {
        let why = format!("{DO_NOT_DISRUPT} protects nothing: its value must be \"true\" or a duration such as 2h");
        it.warnings.push(Remark::about(&it.object, why));
    }
    let its_gang = pod.gang.as_deref().and_then(|key| view.cluster.gangs().get(key));
    if let Some(key) = &pod.gang {
        let note = if its_gang.is_none() { ", which is not seen as a gang, so the pod is planned alone" } else { "" };
        it.fact("Gang", format!("{key}{note}"));
    }
    match (&pod.node, &pod.nominated_node) {
        _ if pod.is_terminal() => it.conclude("Ended", format!("has ended ({}), and needs no node", pod.phase)),
        _ if pod.deletion.is_some() => it.conclude("Ended", "is being deleted, and needs no node"),
        (Some(node), _) => bound(view, pod, node, &mut it),
        _ if pod.class.is_tied_to_node() => tied(view, pod, &mut it),
        _ if pod.class.shuns_pools() => {
            it.conclude(
                "Ignored",
                format!("asks for a node without the label {}, so no NodePool can help", labels::NODE_POOL),
            );
            it.advise(["Add such a node by other means, or take that rule out of the pod's node affinity.".into()]);
        }
        (None, Some(node)) => {
            it.conclude("Waiting", format!("is nominated for node {node}, and waits for kube-scheduler"))
        }
        (None, None) => match its_gang.filter(|its| its.keeps_its_pods(&view.cluster, view.now)) {
            Some(its) => gang::kept(view, its, pod, &mut it),
            None => pending(view, pod, &mut it),
        },
    }
    it
}

fn bound(view: &View, pod: &Pod, name: &str, it: &mut Explanation) {
    let node = view.cluster.nodes().get(name);
    let origin = node.and_then(|node| Some(format!(" ({}, NodePool {})", offering_of(&node.labels)[0], node.pool()?)));
    let verb = if pod.phase == "Running" { "runs on" } else { "is bound to" };
    it.conclude("Bound", format!("{verb} node {name}{}", origin.unwrap_or_default()));
    if pod.phase == "Pending" {
        it.advise([format!(
            "It does not wait for a node. See: kubectl -n {} describe pod {}",
            pod.key.namespace, pod.key.name
        )]);
    }
    if pod.is_protected(view.now) {
        it.reason("Holds its node", format!("it has the {DO_NOT_DISRUPT} annotation"));
    }
    if let Some(claim) = view.cluster.storage.pins(pod) {
        it.reason("Holds its node", format!("PersistentVolumeClaim {claim} is bound to a local volume"));
    }
    if pod.is_bare() {
        it.reason("Holds its node", "it has no controller, so nothing would make it again");
    }
    for pdb in view.cluster.pdbs_of(pod) {
        let text = format!("PodDisruptionBudget {} allows {}", pdb.key, count(pdb.allowed as usize, "eviction"));
        if pdb.allowed == 0 && !pdb.exempts(pod) { it.reason("Holds its node", text) } else { it.fact("Budget", text) }
    }
    if let Some(claim) = node.and_then(|node| view.cluster.claim_of(node)) {
        if let Some(wait) = node::surge_wait(view, claim).filter(|wait| wait.pod == pod.key) {
            it.reason("Holds its node", wait);
        }
        it.fact("Node", node::explain(view, claim, true).answer);
    }
}

fn tied(view: &View, pod: &Pod, it: &mut Explanation) {
    it.conclude("Ignored", "belongs to one node, so no node is bought for it");
    let cause = pod.workload();
    let crowded = view.cluster.claims().values().filter(|claim| {
        let mark = conditions::get(claim.conditions(), conditions::DRIFTED);
        mark.is_some_and(|mark| mark.status == "True" && mark.message.ends_with(cause.as_str()))
    });
    let nodes = crowded.map(|claim| view.cluster.node_name(claim)).collect_vec();
    if !nodes.is_empty() {
        it.reason("Drift", format!("{} will be replaced, within the budgets, to make room for {cause}", few(&nodes)));
        return it.advise([format!("If this lasts, see `joiner explain node {}`.", nodes[0])]);
    }
    if Refused::find(&view.cluster).inherited(&view.cluster).iter().any(|other| other.key == pod.key) {
        let (why, remedy) = inherited_daemon(pod);
        it.reason("No room", why);
        it.advise([remedy]);
    }
    it.advise(["Make room on that node, or give the DaemonSet a PriorityClass that lets it preempt.".into()]);
}

/// Why the node of a DaemonSet's pod is not replaced for it, and what to do.
pub fn inherited_daemon(pod: &Pod) -> (String, String) {
    let (Key { namespace, name }, node) = (&pod.key, pod.destined_node.as_deref().unwrap_or_default());
    (
        format!("node {node} is too full for it, and stays because the pod was waiting before a swap or an upgrade"),
        format!("To have the node replaced: kubectl -n {namespace} delete pod {name}"),
    )
}

fn pending(view: &View, pod: &Arc<Pod>, it: &mut Explanation) {
    let mut view = view.clone();
    view.cluster.put_pod(Pod { unschedulable: true, ..Pod::clone(pod) });
    let plan = schedule::plan(view.inputs(), &|_| true);
    let holds_it = |pods: &[Arc<Pod>]| pods.iter().any(|other| other.key == pod.key);
    if let Some(unplaced) = plan.unplaced.iter().find(|unplaced| holds_it(&unplaced.pods)) {
        let stuck = Stuck::new(&view, pod, &unplaced.refusal);
        let answer = match &stuck.pools[..] {
            [] => stuck.message.clone(),
            [only] => format!("NodePool {} cannot take it: {}", only.pool, only.reason),
            [first, ..] => format!("no NodePool can take it. Nearest is {}: {}", first.pool, first.reason),
        };
        it.conclude("Unschedulable", format!("is pending: {answer}"));
        stuck.pools.iter().for_each(|pool| it.reason(format!("NodePool {}", pool.pool), &pool.reason));
        it.advise(stuck.advice);
    } else if let Some(launch) = plan.launches.iter().find(|launch| holds_it(&launch.pods)) {
        to_launch(&view, launch, it);
    } else if let Some(placement) = plan.placements.iter().find(|placement| placement.pod.key == pod.key) {
        match view.cluster.claims().get(&placement.host).filter(|claim| !claim.is_initialized()) {
            Some(claim) => {
                it.conclude("Waiting", format!("waits for NodeClaim {}, which is on its way", claim.name));
                let of_claim = node::explain(&view, claim, false);
                it.reason("NodeClaim", of_claim.answer);
                it.advise(of_claim.advice);
            }
            None => {
                it.conclude(
                    "Waiting",
                    format!(
                        "has room on node {}, so no node is bought for it",
                        view.cluster.host_name(&placement.host)
                    ),
                );
                it.advise([format!(
                    "If it stays pending, ask kube-scheduler: kubectl -n {} describe pod {}",
                    pod.key.namespace, pod.key.name
                )]);
            }
        }
    } else {
        it.conclude("Ignored", "is pending, and is left out of every plan");
    }
    if !pod.unschedulable {
        let (state, outcome) = (std::mem::take(&mut it.state), std::mem::take(&mut it.answer));
        it.conclude("Unseen", "has not been found unschedulable by a scheduler, and nothing is bought until it is");
        it.reason(format!("After that ({state})"), outcome);
        it.advise(["Check its spec.schedulingGates and spec.schedulerName.".into()]);
    }
}

fn to_launch(view: &View, launch: &Launch, it: &mut Explanation) {
    let types = launch.instance_types().map(|kind| &kind.name).collect_vec();
    let cheapest = types.first().map_or("a node", |name| name.as_str());
    it.conclude(
        "Launching",
        format!(
            "fits a new node: NodePool {} would buy {cheapest} at {} an hour",
            launch.pool.name,
            hourly(launch.price)
        ),
    );
    let setbacks = view.cluster.setbacks(&launch.pool.name);
    if let Some(streak) = launch.pods.iter().find_map(|pod| setbacks.braking(pod.class.kin, view.now)) {
        let last = setbacks.message(streak.fault);
        it.reason("Earlier tries", format!("{} in a row have failed. Last: {last}", streak.rounds));
    }
    if let Some(commitment) = &launch.commitment {
        it.reason("Commitment", format!("the node is bought to fill {commitment}"));
    }
    it.fact("Types", few(&types));
    it.fact("Pods on it", launch.pods.len());
    it.advise(["If no NodeClaim appears within about 10 seconds, run `joiner doctor`.".into()]);
    it.prices = Some(view.prices.clone());
}
