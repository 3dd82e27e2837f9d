//! A node that exists or is on its way, as the planner sees it.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{Effect, Labels, Resources, Taint, labels};
use smol_str::SmolStr;

use super::amounts::{self, Amounts, Axes, UNLIMITED};
use super::supply::Daemon;
use crate::Snapshot;
use crate::model::{Claim, Command, Key, Node, Pod};

/// Tells which command, if any, counts as removing a claim.
pub(crate) type LeavingBy<'f> = dyn for<'c> Fn(&'c Claim) -> Option<&'c Command> + 'f;

pub(crate) struct Slot<'a> {
    /// The claim's name, or the Node's if it has no claim.
    pub name: SmolStr,
    pub claim: Option<&'a Arc<Claim>>,
    pub node: Option<&'a Arc<Node>>,
    pub leaving: bool,
    pub(super) labels: Cow<'a, Labels>,
    pub(super) taints: Cow<'a, [Taint]>,
    pub(super) tenants: &'a [Arc<Pod>],
}

impl<'a> Slot<'a> {
    /// In the order in which they are filled: working nodes first.
    pub(super) fn all(cluster: &'a Snapshot, leaving_by: &LeavingBy) -> Vec<Self> {
        let is_first = |claim: &&Arc<Claim>| {
            let first = cluster.claims_with(&claim.provider_id).next();
            first.is_none_or(|first| first.name == claim.name)
        };
        let claimed = cluster.claims().values().filter(is_first).map(|c| Self::of_claim(cluster, c, leaving_by));
        let unclaimed = cluster.nodes().values().filter(|node| cluster.claim_of(node).is_none());
        let mut slots: Vec<_> = unclaimed.map(|node| Self::of_node(cluster, node)).chain(claimed).collect();
        slots.sort_by_key(|slot| !slot.is_initialized());
        slots
    }

    fn of_node(cluster: &'a Snapshot, node: &'a Arc<Node>) -> Self {
        Self {
            name: node.name.clone(),
            claim: None,
            node: Some(node),
            leaving: node.deletion.is_some(),
            labels: Cow::Borrowed(&node.labels),
            taints: Cow::Borrowed(&node.taints),
            tenants: cluster.pods_on(&node.name),
        }
    }

    fn of_claim(cluster: &'a Snapshot, claim: &'a Arc<Claim>, leaving_by: &LeavingBy) -> Self {
        let node = cluster.node_of(claim);
        let spec = &claim.object.spec;
        let (mut labels, mut taints) = match node.filter(|node| node.labels.contains_key(labels::REGISTERED)) {
            Some(node) => (Cow::Borrowed(&node.labels), Cow::Borrowed(&node.taints[..])),
            None => (Cow::Borrowed(&claim.labels), Cow::Borrowed(&spec.taints[..])),
        };
        if !claim.is_initialized() {
            let passing = |taint: &Taint| taint.is_ephemeral() || spec.startup_taints.iter().any(|t| t.is_same(taint));
            taints.to_mut().retain(|taint| !passing(taint));
            let settled = claim.requirements.iter().filter_map(|(key, wanted)| Some((key, wanted.single()?)));
            let labels = labels.to_mut();
            labels.extend(settled.map(|(key, value)| (key.clone(), value.clone())));
            labels.extend([labels::REGISTERED, labels::INITIALIZED].map(|key| (key.into(), "true".into())));
            labels.entry(labels::HOSTNAME.into()).or_insert_with(|| claim.name.clone());
        }
        Self {
            name: claim.name.clone(),
            claim: Some(claim),
            node,
            leaving: claim.is_deleting() || leaving_by(claim).is_some() || node.is_some_and(|n| n.deletion.is_some()),
            labels,
            taints,
            tenants: node.map_or(&[], |node| cluster.pods_on(&node.name)),
        }
    }

    pub fn is_initialized(&self) -> bool {
        self.claim.is_none_or(|claim| claim.is_initialized())
    }

    /// Until then its size and most of its labels are open, and it takes only the pods that it was planned for.
    pub(super) fn is_launched(&self) -> bool {
        self.claim.is_none_or(|claim| claim.is_launched())
    }

    pub(super) fn label(&self, key: &str) -> Option<&SmolStr> {
        self.labels.get(key)
    }

    pub(super) fn runs(&self, daemon: &Daemon) -> bool {
        let mut hard = self.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
        hard.all(|taint| taint.is_tolerated_by(&daemon.class.tolerations))
            && daemon.terms.iter().any(|term| term.matches(&self.labels))
    }

    /// What is left once its pods, and the daemons that are yet to come, have theirs.
    pub(super) fn free(&self, cluster: &Snapshot, axes: &Axes, daemons: &[&Daemon]) -> Amounts {
        if !self.is_launched() {
            return axes.amounts(|_| UNLIMITED, |_| UNLIMITED);
        }
        let promised = self.claim.filter(|claim| !claim.is_initialized()).map(|claim| &claim.allocatable);
        let allocatable = |name: &str| {
            let reported = self.node.map(|node| node.allocatable.get(name)).filter(|&amount| amount > 0);
            reported.or(promised.map(|promised| promised.get(name))).unwrap_or(0)
        };
        let nothing = Resources::default();
        let tenants = self.node.and_then(|node| cluster.tenants(&node.name));
        let (used, by_daemons) = tenants.map_or((&nothing, &nothing), |t| (&t.requests, &t.daemon_requests));
        if used.iter().any(|(name, amount)| amount > 0 && amount > allocatable(name)) {
            return axes.amounts(|_| 0, |_| 0);
        }
        let resource = |name: &str| {
            let all_daemons = daemons.iter().fold(0, |sum: i64, d| sum.saturating_add(d.class.requests.get(name)));
            (allocatable(name) - used.get(name)).saturating_sub((all_daemons - by_daemons.get(name)).max(0))
        };
        let limits = self.node.and_then(|node| cluster.storage.attach_limits.get(&node.name));
        let attached = if axes.has_volumes() { self.attached(cluster) } else { Resources::default() };
        let volumes = |driver: &str| {
            let assumed = if self.is_initialized() { UNLIMITED } else { amounts::volumes_of_a_new_node(driver) };
            limits.and_then(|limits| limits.stated(driver)).unwrap_or(assumed) - attached.get(driver)
        };
        axes.amounts(resource, volumes)
    }

    fn attached(&self, cluster: &Snapshot) -> Resources {
        let pods = self.tenants.iter().filter(|pod| !pod.is_terminal());
        let claims = pods.flat_map(|pod| pod.volume_claims.iter().map(|name| (&pod.key.namespace, name)));
        let mut attached = Resources::default();
        for (namespace, name) in claims.sorted().dedup() {
            if let Some(driver) = cluster.storage.driver(&Key::new(namespace.clone(), name.clone())) {
                attached.set(driver.clone(), attached.get(driver) + 1);
            }
        }
        attached
    }
}
