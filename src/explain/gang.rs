//! Where a ProvisioningRequest or a PodGroup stands, and why one of its pods waits.

use itertools::Itertools;
use joiner_api::conditions;
use joiner_planner::model::{Booking, Claim, Gang, GangKey, GangKind, Pod, Refused};

use super::Explanation;
use crate::gangs::{Standing, Wait};
use crate::output::Failure;
use crate::output::units::{age, count, few, suggestion};
use crate::view::View;

pub fn missing(view: &View, GangKey { kind, key }: &GangKey) -> Failure {
    let known = view.cluster.gangs().keys().filter(|it| it.kind == *kind).map(|it| &it.key);
    let (here, elsewhere): (Vec<_>, Vec<_>) = known.partition(|it| it.namespace == key.namespace);
    let hint = match elsewhere.iter().find(|it| it.name == key.name) {
        Some(other) => format!("; there is one in {0}, so try -n {0}", other.namespace),
        None => suggestion(&key.name, here.iter().map(|it| it.name.as_str())),
    };
    let sort = if *kind == GangKind::PodGroup { " with a gang policy" } else { "" };
    Failure::not_found(format!("there is no {} {:?}{sort} in namespace {}{hint}", kind.name(), key.name, key.namespace))
}

pub fn explain(view: &View, gang: &Gang) -> Explanation {
    let (mut it, standing) = (Explanation::new(gang.key.to_string()), Standing::new(view, gang));
    let (phase, booking) = (standing.phase(), &gang.booking);
    let verb = if phase == "Failed" { "has" } else { "is" };
    it.conclude(phase, format!("{verb} {}. {}", phase.to_lowercase(), standing.message()));
    booking.shortfall.iter().for_each(|shortfall| it.reason("Cause", shortfall.reason.name()));
    booking.search.refused.iter().for_each(|refused| it.reason("Refused", offerings(refused)));
    booking.search.answer.iter().for_each(|answer| it.reason("Last answer", &answer.message));
    if let Some(retry) = booking.retry.filter(|_| !booking.is_final()) {
        it.reason("Next try", format!("at {retry:.0}, after {} in a row", count(booking.failures as usize, "failure")));
    }
    it.advise(standing.advice());
    nodes(view, booking, &mut it);
    pods(view, &standing, &mut it);
    if let Some(request) = gang.request() {
        it.fact("Class", &request.spec.provisioning_class_name);
        for set in &request.spec.pod_sets {
            it.fact("Pod set", format!("{} of PodTemplate {}", set.count, set.pod_template_ref.name));
        }
        let end = booking.provisioned.filter(|_| gang.is_served() && !booking.is_final());
        match end.and_then(|since| since.checked_add(Booking::LASTS).ok()) {
            Some(end) if booking.has_expired(view.now) => it.fact("Booking", format!("expired at {end:.0}")),
            Some(end) => it.fact("Booking", format!("expires at {end:.0}, for pods that have not come by then")),
            None => {}
        }
    }
    booking.zone.iter().filter(|_| !booking.seats.is_empty()).for_each(|zone| it.fact("Zone", zone));
    it.fact("Age", age(view.now.duration_since(gang.created())));
    it
}

fn offerings(Refused { pool, zone, capacity_type, types }: &Refused) -> String {
    let types = types.as_ref().map_or("every type".into(), |all| few(&all.iter().collect_vec()));
    let capacity = capacity_type.map(|it| format!(", {}", it.as_str())).unwrap_or_default();
    format!("NodePool {pool} in {}{capacity}: {types}", zone.as_deref().unwrap_or("any zone"))
}

fn nodes(view: &View, booking: &Booking, it: &mut Explanation) {
    const READY: &str = "ready";
    let cluster = &view.cluster;
    let progress = |host: &str| match cluster.claims().get(host) {
        _ if !cluster.is_staying(host) => "gone or leaving",
        Some(claim) if !claim.is_launched() => "not launched",
        Some(claim) if !claim.is(conditions::REGISTERED) => "launched, and not joined",
        Some(claim) if !claim.is_initialized() => "joined, and not initialized",
        _ if cluster.nodes().get(&cluster.host_name(host)).is_some_and(|node| node.is_ready()) => READY,
        _ => "not Ready",
    };
    let by_progress =
        booking.hosts().into_iter().map(|host| (progress(host), cluster.host_name(host))).into_group_map();
    for (progress, names) in by_progress.into_iter().sorted() {
        let text = format!("{} {progress} ({})", names.len(), few(&names));
        if progress == READY {
            it.fact("Nodes", text);
        } else {
            it.reason("Nodes", text);
            it.advise([format!("If this lasts, see `joiner explain node {}`.", names[0])]);
        }
    }
}

fn pods(view: &View, standing: &Standing, it: &mut Explanation) {
    let state = |pod: &Pod| match pod.node {
        _ if !pod.is_active() => "ended",
        Some(_) => "bound",
        None => "pending",
    };
    let members = view.cluster.members(&standing.gang.key).map(|pod| (state(pod), &pod.key.name)).into_group_map();
    it.fact("Needs room for", count(standing.gang.size(), "pod"));
    if members.is_empty() {
        it.fact("Pods", "none exists");
    }
    for (state, names) in members.into_iter().sorted() {
        it.fact("Pods", format!("{} {state} ({})", names.len(), few(&names)));
    }
    for pod in standing.kept().unique_by(|pod| (pod.class.id, standing.wait_of(pod) == Wait::Surplus)) {
        if standing.wait_of(pod) == Wait::Surplus {
            it.reason(format!("Pod {}", pod.key.name), format!("it {}", standing.describe(Wait::Surplus)));
        }
        standing.misfits(pod).iter().for_each(|misfit| it.reason(format!("Pod {}", pod.key.name), misfit));
    }
}

/// For a pod that the gang keeps out of the pools' plans.
pub fn kept(view: &View, gang: &Gang, pod: &Pod, it: &mut Explanation) {
    let standing = Standing::new(view, gang);
    let (wait, GangKey { kind, key }) = (standing.wait_of(pod), &gang.key);
    let state = match wait {
        Wait::Foreign => "Ignored",
        Wait::NoRoom | Wait::Surplus => "Unschedulable",
        Wait::Gathering | Wait::Later | Wait::Coming | Wait::Booked => "Waiting",
    };
    let misfits = standing.misfits(pod);
    let doubt = if misfits.is_empty() { "" } else { ". It differs from its template, and may not fit" };
    it.conclude(state, standing.describe(wait) + doubt);
    misfits.iter().for_each(|misfit| it.reason("Differs", misfit));
    it.advise(standing.advice());
    it.advise([match wait {
        Wait::Surplus => SURPLUS.into(),
        _ if !misfits.is_empty() => MISFIT.into(),
        Wait::Booked => {
            format!(
                "If it stays pending, ask kube-scheduler: kubectl -n {} describe pod {}",
                key.namespace, pod.key.name
            )
        }
        _ => format!("For the whole gang: joiner explain {} {key}", kind.name().to_lowercase()),
    }]);
}

pub const SURPLUS: &str =
    "Make a request with a higher count, or take the consume-provisioning-request annotation off the pod.";
const MISFIT: &str =
    "Room is bought for the template alone. Make a request whose template is like the pod after admission.";

/// Which gang a node was bought for, and which holds it.
pub fn of_node(view: &View, claim: &Claim, it: &mut Explanation) {
    let cluster = &view.cluster;
    claim.gang.iter().for_each(|gang| it.fact("Bought for", gang));
    let holder = cluster
        .node_of(claim)
        .map_or_else(|| cluster.booker(&claim.name), |node| cluster.holder(claim, node, view.now));
    holder.into_iter().for_each(|gang| it.fact("Held for", gang));
}
