//! Why a node is not here yet, why it stays, or why it goes.

use itertools::Itertools;
use joiner_api::labels::annotations::DO_NOT_DISRUPT;
use joiner_api::{conditions, resources, tuning};
use joiner_planner::disruption::{self, Leaving, Motive, Prospect, Strategy};
use joiner_planner::lifecycle::{self, Facts, Holdup, Policy, surge};
use joiner_planner::model::{Claim, Node, ailments, due, holds, reboot};

use super::{Explanation, gang, pool, remedies};
use crate::output::units::{age, count, hourly, percent};
use crate::view::{View, offering_of};

pub fn unclaimed(view: &View, node: &Node) -> Explanation {
    let mut it = Explanation::new(format!("Node {}", node.name));
    if lifecycle::is_stray(&view.cluster, node) {
        it.conclude("Leaving", "has lost its NodeClaim, and is drained before its instance ends");
        draining(view, node, &mut it);
    } else {
        it.conclude("Unmanaged", "has no NodeClaim, so Joiner counts its room but never removes it");
        view.cluster.booker(&node.name).into_iter().for_each(|gang| it.fact("Held for", gang));
    }
    it
}

/// The pod that a node's drain keeps until its stand-in is Ready.
pub fn surge_wait(view: &View, claim: &Claim) -> Option<surge::Wait> {
    if let Some(Holdup::Surge(wait)) = holdup(view, claim) { Some(wait) } else { None }
}

fn holdup(view: &View, claim: &Claim) -> Option<Holdup> {
    lifecycle::next(&view.cluster, claim, &Facts::default(), Policy::default(), view.now).holdup
}

pub fn explain(view: &View, claim: &Claim, as_node: bool) -> Explanation {
    let object =
        if as_node { format!("Node {}", view.cluster.node_name(claim)) } else { format!("NodeClaim {}", claim.name) };
    let (mut it, outlook) = (Explanation::new(object), disruption::outlook(view.inputs(), claim));
    let drift = outlook.drift.as_ref().filter(|_| claim.is(conditions::DRIFTED));
    if let Some(drift) = drift {
        it.reason("Drift", drift);
    }
    health(view, claim, &mut it);
    match (&outlook.leaving, outlook.leading(&view.cluster, claim)) {
        (Some(leaving), _) => departing(view, claim, leaving, &mut it),
        (None, _) if claim.is(conditions::REBOOTING) => rebooting(claim, &mut it),
        (None, Some(prospect)) if claim.is_initialized() && view.cluster.node_of(claim).is_some() => {
            standing(view, claim, prospect, &mut it);
        }
        _ => starting(view, claim, &mut it),
    }
    let image = claim.object.status.as_ref().and_then(|status| status.image_id.as_deref());
    if let Some(note) = pool::soaking(view, &claim.pool).filter(|note| image.is_some_and(|id| note.contains(id))) {
        it.reason("Image", note);
    }
    facts(view, claim, as_node, &mut it);
    if let Some(time) = outlook.expires_gently {
        it.fact("Expires gently", format!("at {time:.0}, within the budgets ({})", tuning::EXPIRE_AFTER));
    }
    if let Some(time) = outlook.replaced_from {
        it.fact("Replaced", format!("from {time:.0}, within the budgets"));
    }
    if let Some(time) = outlook.expires {
        it.fact("Expires", format!("at {time:.0}, whatever the budgets"));
    }
    it.warnings.extend(view.cluster.pools.get(&claim.pool).into_iter().flat_map(|it| pool::bad_annotations(view, it)));
    it
}

fn health(view: &View, claim: &Claim, it: &mut Explanation) {
    let node = view.cluster.node_of(claim).filter(|_| claim.is_initialized());
    let found = node.into_iter().flat_map(|node| ailments(node)).collect_vec();
    found.iter().for_each(|ailment| it.reason("Unhealthy", ailment));
    if !found.is_empty() && !view.cluster.gates.repair && !claim.is_deleting() {
        it.advise(["To repair such nodes within the budgets, turn on NodeRepair, without LEGACY_NODE_REPAIR.".into()]);
    }
    if let Some(last) = claim.reboot_condition().filter(|last| last.status != "True") {
        it.reason("Last reboot", format!("{} at {:.0}: {}", last.reason, last.last_transition_time.0, last.message));
    }
}

fn rebooting(claim: &Claim, it: &mut Explanation) {
    match claim.reboot_condition() {
        Some(state) if state.reason == reboot::ISSUED => {
            it.conclude("Rebooting", "is rebooting, and is replaced unless it comes back Ready")
        }
        _ => it.conclude("Rebooting", "is being drained for a reboot"),
    }
}

fn standing(view: &View, claim: &Claim, prospect: &Prospect, it: &mut Explanation) {
    let what = prospect.reason.method().finding;
    match (prospect.hindrances.first(), &prospect.proposal) {
        (None, _) => it.conclude("Eligible", format!("{what}, and nothing keeps it")),
        (Some(first), None) if prospect.reason.strategy() == Strategy::Repack => {
            it.conclude("Staying", format!("stays: {first}"))
        }
        (Some(first), _) => it.conclude("Staying", format!("{what}, but stays: {first}")),
    }
    let subject = match prospect.reason.method().motive {
        Motive::Savings => "Not consolidated",
        Motive::Upkeep => "Not replaced",
        Motive::Repair => "Not repaired",
    };
    prospect.hindrances.iter().for_each(|hindrance| it.reason(subject, hindrance));
    if let Some(proposal) = &prospect.proposal {
        let types = proposal
            .launches
            .iter()
            .filter_map(|launch| launch.instance_types().next())
            .map(|kind| &kind.name)
            .join(", ");
        it.reason(
            "The move",
            if types.is_empty() { proposal.to_string() } else { format!("{proposal}, buying {types}") },
        );
    }
    it.advise(remedies(view, claim, &prospect.hindrances));
}

fn departing(view: &View, claim: &Claim, leaving: &Leaving, it: &mut Explanation) {
    it.conclude("Leaving", format!("is leaving: {leaving}"));
    if let Some(cause) = claim.annotation(joiner_api::labels::annotations::DELETED_FOR) {
        it.reason("Deleted for", cause);
    }
    let Some(node) = view.cluster.node_of(claim).filter(|_| claim.is_deleting()) else { return };
    draining(view, node, it);
    match holdup(view, claim) {
        Some(Holdup::Surge(wait)) => it.reason("Surge", wait),
        Some(Holdup::Traffic(wait)) => it.reason("Load balancer", wait),
        _ => {}
    }
    for kind in [conditions::VOLUMES_DETACHED, conditions::INSTANCE_TERMINATING] {
        if let Some(found) = conditions::get(claim.conditions(), kind) {
            it.reason(kind, format!("{} {}", found.status, found.message).trim_end());
        }
    }
    let finalizers = lifecycle::other_finalizers(node);
    if claim.is(conditions::INSTANCE_TERMINATING) && !finalizers.is_empty() {
        it.reason("Finalizers", format!("the claim stays while its Node is held by {}", finalizers.join(", ")));
    }
}

fn draining(view: &View, node: &Node, it: &mut Explanation) {
    let left = view.cluster.pods_on(&node.name).iter().filter(|pod| pod.is_drained(view.now)).collect_vec();
    it.reason("Drain", format!("{} left", count(left.len(), "pod")));
    for pod in left.into_iter().filter(|pod| pod.is_active()) {
        let (namespace, name) = (&pod.key.namespace, &pod.key.name);
        if pod.is_protected(view.now) {
            it.reason(format!("Pod {}", pod.key), format!("it has the {DO_NOT_DISRUPT} annotation"));
            it.advise([format!(
                "Let the pod finish, or: kubectl -n {namespace} annotate pod {name} {DO_NOT_DISRUPT}-"
            )]);
        }
        for pdb in view.cluster.pdbs_of(pod).filter(|pdb| pdb.allowed == 0 && !pdb.exempts(pod)) {
            it.reason(format!("Pod {}", pod.key), format!("PodDisruptionBudget {} allows no eviction", pdb.key));
            it.advise([format!(
                "Make more pods of PodDisruptionBudget {} ready, add a replica, or loosen it.",
                pdb.key
            )]);
        }
    }
    for (pod, hold) in holds(&view.cluster, node, view.now) {
        it.reason(format!("Pod {}", pod.key), format!("no room is bought for it, because {hold}"));
    }
    match due(&view.cluster, node, view.now) {
        Some(due) => it.fact("Deadline", due),
        None => it.fact("Deadline", "none, as it has no terminationGracePeriod"),
    }
}

fn starting(view: &View, claim: &Claim, it: &mut Explanation) {
    let Some(step) = conditions::CLAIM_PARTS.into_iter().find(|step| !claim.is(step)) else {
        return it.conclude("Lost", "has lost its Node, and is deleted unless that comes back");
    };
    let (stage, advice) = match step {
        conditions::LAUNCHED => (
            "has no instance yet",
            format!("If this lasts, see `joiner explain nodepool {}` and `joiner doctor`.", claim.pool),
        ),
        conditions::REGISTERED => (
            "has an instance, which has not joined the cluster yet",
            "If this lasts, check the node role's access entry, the security groups and the user data.".into(),
        ),
        _ => (
            "has joined, and is not ready for pods yet",
            "If this lasts, check the network and device plugins, and what removes its startup taints.".into(),
        ),
    };
    let detail = conditions::get(claim.conditions(), step).map(|found| &found.message).filter(|text| !text.is_empty());
    it.conclude("Starting", detail.map_or_else(|| stage.into(), |detail| format!("{stage}: {detail}")));
    for found in conditions::CLAIM_PARTS.into_iter().filter_map(|step| conditions::get(claim.conditions(), step)) {
        let why = if found.status == "True" { String::new() } else { format!(" ({}) {}", found.reason, found.message) };
        it.reason(&found.type_, format!("{}{why}", found.status).trim_end());
    }
    if let Some(why) = view.cluster.pools.get(&claim.pool).and_then(|it| pool::unreadiness(it)) {
        it.reason("NodePool", format!("it is not ready: {why}"));
    }
    it.advise([advice]);
}

fn facts(view: &View, claim: &Claim, as_node: bool, it: &mut Explanation) {
    let node = view.cluster.node_of(claim);
    match node {
        Some(node) if !as_node => it.fact("Node", &node.name),
        Some(_) => it.fact("NodeClaim", &claim.name),
        None => {}
    }
    it.fact("NodePool", &claim.pool);
    gang::of_node(view, claim, it);
    if claim.is_launched() {
        it.fact("Instance", offering_of(&claim.labels).join(", "));
    }
    if let Some(price) = view.price_of(claim) {
        let list = if price.list == price.net {
            String::new()
        } else {
            format!(" after overlays, {} at list price", hourly(price.list))
        };
        it.fact("Price", format!("{} an hour{list}", hourly(price.net)));
        it.prices = Some(view.prices.clone());
    }
    if let Some((node, tenants)) = node.and_then(|node| Some((node, view.cluster.tenants(&node.name)?))) {
        let share = |name| percent(tenants.requests.get(name), node.allocatable.get(name));
        let (cpu, memory) = (share(resources::CPU), share(resources::MEMORY));
        it.fact("Pods", format!("{}, which request {cpu} of its CPU and {memory} of its memory", tenants.active.len()));
    }
    it.fact("Age", age(view.now.duration_since(claim.created())));
}
