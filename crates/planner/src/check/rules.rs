//! The names of all rules, and those that concern one node alone, which hold or fail in any order of binding.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::Resources;

use super::site::{Machine, Site};
use crate::Snapshot;
use crate::model::{DaemonSet, HostPort, Key, Pod, PodClass};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    /// Names the objects and the cause, for a person.
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    /// A pod is left out, placed twice, or had no need of a place.
    Accounting,
    /// The host is missing, leaving or unfit to take pods.
    Host,
    /// The claim is at odds with its pool, the catalog or its pods.
    Claim,
    Resources,
    NodeAffinity,
    Taints,
    HostPorts,
    Volumes,
    AttachLimit,
    Spread,
    Affinity,
    AntiAffinity,
    Limits,
    MinValues,
    Reservation,
    Devices,
    Commitment,
    DisruptionBudget,
    Price,
}

impl Rule {
    pub(super) fn broken(self, detail: String) -> Violation {
        Violation { rule: self, detail }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.rule, self.detail)
    }
}

pub(super) fn judge(cluster: &Snapshot, site: &Site, arrivals: &[Arc<Pod>]) -> Vec<Violation> {
    let mut violations = Vec::new();
    for pod in arrivals.iter().unique_by(|pod| pod.class.id) {
        violations.extend(node_affinity(site, pod));
        let barred = |taint| Rule::Taints.broken(format!("{} does not tolerate {taint} on {}", pod.key, site.name));
        violations.extend(site.barrier(&pod.class.tolerations).map(barred));
        if pod.class.uses_device_claims && !cluster.devices.enabled {
            violations.push(Rule::Resources.broken(format!("{} has ResourceClaims, which are ignored", pod.key)));
        }
    }
    violations.extend(arrivals.iter().filter_map(|pod| volumes(cluster, site, pod)));
    violations.extend(attach_limits(cluster, site, arrivals));
    violations.extend(resources(cluster, site, arrivals));
    violations.extend(host_ports(cluster, site, arrivals));
    violations
}

fn node_affinity(site: &Site, pod: &Pod) -> Option<Violation> {
    let terms = &pod.class.node_terms;
    if terms.iter().any(|term| term.is_empty()) {
        return None;
    }
    let misfit = site.machines().find(|machine| !machine.meets_any(terms))?;
    Some(Rule::NodeAffinity.broken(format!("{} does not select {}", pod.key, site.describe(misfit))))
}

fn volumes(cluster: &Snapshot, site: &Site, pod: &Pod) -> Option<Violation> {
    let terms = match cluster.storage.needs(pod) {
        Ok(needs) => Some(needs.terms).filter(|terms| !terms.is_empty())?,
        Err(why) => return Some(Rule::Volumes.broken(format!("{} is placed, but {why}", pod.key))),
    };
    let misfit = site.machines().find(|machine| !machine.meets_any(&terms))?;
    Some(Rule::Volumes.broken(format!("{} cannot reach its volumes from {}", pod.key, site.describe(misfit))))
}

fn attach_limits(cluster: &Snapshot, site: &Site, arrivals: &[Arc<Pod>]) -> Option<Violation> {
    let limits = cluster.storage.attach_limits.get(&site.node?.name)?;
    let mounted = |pods: &[Arc<Pod>], driver: &str| -> BTreeSet<Key> {
        let of_pod =
            |pod: &Arc<Pod>| pod.volume_claims.iter().map(|name| Key::new(&*pod.key.namespace, &**name)).collect_vec();
        let claims = pods.iter().flat_map(of_pod);
        claims.filter(|claim| cluster.storage.attached_by(claim).is_some_and(|own| own == driver)).collect()
    };
    limits.iter().find_map(|(driver, limit)| {
        let before = mounted(&site.pods, driver);
        let after = before.union(&mounted(arrivals, driver)).count();
        let over = after > before.len() && after as i64 > limit;
        over.then(|| Rule::AttachLimit.broken(format!("{} attaches {limit} {driver} volumes, not {after}", site.name)))
    })
}

fn resources(cluster: &Snapshot, site: &Site, arrivals: &[Arc<Pod>]) -> Option<Violation> {
    let (mut of_pods, mut of_daemons) = (Resources::default(), Resources::default());
    for pod in site.pods.iter().chain(arrivals) {
        if pod.class.is_daemon() { &mut of_daemons } else { &mut of_pods }.add(&pod.class.requests);
    }
    site.machines().find_map(|machine| {
        let mut held = Resources::default();
        for (_, class) in daemons(cluster, site, machine) {
            held.add(&class.requests);
        }
        held.raise_to(&of_daemons);
        // A daemon that an existing node cannot hold keeps off only the pods that ask for the same resource.
        let counts =
            |name: &str| !site.purchases().is_empty() || arrivals.iter().any(|it| it.class.requests.get(name) > 0);
        let needed =
            |name: &str| of_pods.get(name).saturating_add(if counts(name) { &held } else { &of_daemons }.get(name));
        let (name, _) =
            of_pods.iter().chain(held.iter()).find(|(name, _)| needed(name) > machine.allocatable.get(name))?;
        let (has, place) = (machine.allocatable.get(name), site.describe(machine));
        Some(Rule::Resources.broken(format!("{place} has {has} of {name}, and its pods need {}", needed(name))))
    })
}

fn host_ports(cluster: &Snapshot, site: &Site, arrivals: &[Arc<Pod>]) -> Option<Violation> {
    let listening = arrivals.iter().enumerate().filter(|(_, pod)| !pod.class.host_ports.is_empty());
    listening.into_iter().find_map(|(index, pod)| {
        let neighbours = site.pods.iter().chain(&arrivals[..index]).map(|other| (&other.key, &*other.class));
        let mut holders = neighbours.chain(site.machines().flat_map(|machine| daemons(cluster, site, machine)));
        let taken = |(holder, class): (&Key, &PodClass)| {
            let mut pairs = pod.class.host_ports.iter().cartesian_product(&class.host_ports);
            let (port, _) = pairs.find(|(ours, theirs)| clash(ours, theirs))?;
            Some(Rule::HostPorts.broken(format!("{} and {holder} both need port {port} on {}", pod.key, site.name)))
        };
        holders.find_map(taken)
    })
}

fn clash(a: &HostPort, b: &HostPort) -> bool {
    let apart = a.address.as_ref().zip(b.address.as_ref()).is_some_and(|(a, b)| a != b);
    a.port == b.port && a.protocol == b.protocol && !apart
}

/// The DaemonSets that run on a machine. A pod shows what admission adds, but its node affinity names its own node.
pub(super) fn daemons<'s>(
    cluster: &'s Snapshot,
    site: &'s Site,
    machine: Machine<'s>,
) -> impl Iterator<Item = (&'s Key, &'s PodClass)> {
    cluster.daemon_sets.values().filter_map(move |set: &DaemonSet| {
        let class = cluster.newest_daemon(set).unwrap_or(&set.template);
        let selected = machine.meets_any(&set.template.node_terms) && machine.meets_any(&class.node_terms);
        (selected
            && site.barrier(&class.tolerations).is_none()
            && (cluster.devices.enabled || !class.uses_device_claims))
            .then_some((&set.key, &**class))
    })
}
