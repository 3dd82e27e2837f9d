//! A node that exists or is on its way, as the planner sees it.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::{Labels, Requirements, Resources, Taint, conditions, labels, taints};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smol_str::SmolStr;

use super::observed::is_overdue;
use crate::Snapshot;
use crate::model::reboot::is_returning;
use crate::model::{Claim, Command, Node, Pod, Tenants};
use crate::schedule::rules::{Amounts, Axes, Daemon, HostCounts, TopologyIndex, UNLIMITED, amounts, attachments};

/// Tells which command, if any, counts as removing a claim.
pub(crate) type LeavingBy<'f> = dyn for<'c> Fn(&'c Claim) -> Option<&'c Command> + 'f;

pub(crate) struct ExistingNode<'a> {
    /// The claim's name, or the Node's if it has no claim.
    pub name: &'a SmolStr,
    pub claim: Option<&'a Arc<Claim>>,
    /// Its Node, once it has one.
    pub model: Option<&'a Arc<Node>>,
    pub leaving: bool,
    pub initialized: bool,
    /// What its claim promises is still counted on, where its Node has yet to report.
    pub(crate) is_trusted: bool,
    pub(crate) labels: Cow<'a, Labels>,
    /// Those of the first Node that has the same but for the hostname. Reading them spares a cache miss for each node.
    common_labels: Option<&'a Labels>,
    pub(crate) taints: Cow<'a, [Taint]>,
    pub(crate) tenants: &'a Tenants,
}

/// What is left on a node.
#[derive(Clone)]
pub(crate) struct Room {
    pub free: Amounts,
    pub host: HostCounts,
}

/// An initialized claim whose Node has been missing for longer has lost it.
const WATCH_SKEW: SignedDuration = SignedDuration::from_secs(30);

static NOBODY: LazyLock<Tenants> = LazyLock::new(Tenants::default);

impl<'a> ExistingNode<'a> {
    /// In the order in which they are filled: working nodes first, and of those the ones that are to stay.
    ///
    /// Every plan starts here, so the objects are joined by hashing rather than through the snapshot's ordered indexes.
    pub(crate) fn all(cluster: &'a Snapshot, now: Timestamp, leaving_by: &LeavingBy) -> Vec<Self> {
        let tenants: FxHashMap<_, _> = cluster.all_tenants().collect();
        let tenants_of = |node: &Node| tenants.get(&node.name).copied().unwrap_or(&NOBODY);
        let mut owners = FxHashMap::with_capacity_and_hasher(cluster.claims().len(), FxBuildHasher);
        let mut claims: Vec<(&Arc<Claim>, Option<_>)> = Vec::with_capacity(cluster.claims().len());
        for claim in cluster.claims().values() {
            if !claim.is_launched() || *owners.entry(&claim.provider_id).or_insert(claims.len()) == claims.len() {
                claims.push((claim, None));
            }
        }
        let mut nodes = Vec::with_capacity(claims.len());
        let mut firsts = FxHashMap::default();
        for (node, likeness) in cluster.nodes_with_likeness() {
            let common = *firsts.entry(likeness).or_insert(&node.labels);
            match owners.get(&node.provider_id) {
                Some(&owner) => claims[owner].1 = claims[owner].1.or(Some((node, common))),
                None => nodes.push(Self::of_node(node, common, tenants_of(node))),
            }
        }
        let (mut shunned, mut starting) = (Vec::new(), Vec::new());
        for (claim, node) in claims {
            let (node, common_labels) = node.unzip();
            let existing =
                Self::of_claim(cluster, claim, node, node.map_or(&NOBODY, |node| tenants_of(node)), now, leaving_by);
            match existing.initialized {
                true if existing.is_leaving_soon() => shunned.push(Self { common_labels, ..existing }),
                true => nodes.push(Self { common_labels, ..existing }),
                false => starting.push(existing),
            }
        }
        nodes.append(&mut shunned);
        nodes.append(&mut starting);
        nodes
    }

    fn of_node(node: &'a Arc<Node>, common_labels: &'a Labels, tenants: &'a Tenants) -> Self {
        Self {
            name: &node.name,
            claim: None,
            model: Some(node),
            leaving: node.deletion.is_some(),
            initialized: true,
            is_trusted: false,
            labels: Cow::Borrowed(&node.labels),
            common_labels: Some(common_labels),
            taints: Cow::Borrowed(&node.taints),
            tenants,
        }
    }

    fn of_claim(
        cluster: &Snapshot,
        claim: &'a Arc<Claim>,
        node: Option<&'a Arc<Node>>,
        tenants: &'a Tenants,
        now: Timestamp,
        leaving_by: &LeavingBy,
    ) -> Self {
        let spec = &claim.object.spec;
        // Claims and Nodes come by separate watches, so a claim may be ahead of its Node.
        let has_started = claim.is_initialized() && node.is_some_and(|node| node.labelled_initialized);
        let initialized = has_started && !node.is_some_and(|node| is_returning(cluster, claim, node, now));
        let registered = node.filter(|node| has_started || node.labels.contains_key(labels::REGISTERED));
        let (mut labels, mut taints) = match registered {
            Some(node) => (Cow::Borrowed(&node.labels), Cow::Borrowed(&node.taints[..])),
            None => (Cow::Borrowed(&claim.labels), Cow::Borrowed(&spec.taints[..])),
        };
        if !initialized {
            let is_ours = |taint: &Taint| taint.is_cordon() && node.is_some_and(|node| node.awaits_daemons);
            let is_startup = |taint: &Taint| spec.startup_taints.iter().any(|own| own.is_same(taint));
            let is_of_reboot =
                |taint: &Taint| has_started && [taints::REBOOTING, taints::UNREACHABLE].contains(&&*taint.key);
            let passing =
                |taint: &Taint| taint.is_ephemeral() || is_startup(taint) || is_ours(taint) || is_of_reboot(taint);
            taints.to_mut().retain(|taint| !passing(taint));
            let settled = claim.requirements.iter().filter_map(|(key, wanted)| Some((key, wanted.single()?)));
            let labels = labels.to_mut();
            labels.extend(settled.map(|(key, value)| (key.clone(), value.clone())));
            labels.extend([labels::REGISTERED, labels::INITIALIZED].map(|key| (key.into(), "true".into())));
            labels.entry(labels::HOSTNAME.into()).or_insert_with(|| claim.name.clone());
        }
        let since = if node.is_none() { claim.true_since(conditions::INITIALIZED) } else { None };
        let lost = since.is_some_and(|since| now.duration_since(since) > WATCH_SKEW);
        let deleting = claim.is_deleting() || node.is_some_and(|node| node.deletion.is_some());
        let leaving = lost || deleting || leaving_by(claim).is_some();
        // A command that does not count as removing the node would take its taint off again.
        if !leaving && claim.leaving_by().is_some() {
            taints.to_mut().retain(|taint| taint.key != taints::DISRUPTED);
        }
        // No node is bought to keep a pod off it.
        if node.is_some_and(|node| node.is_leaving_soon()) {
            taints.to_mut().retain(|taint| taint.key != taints::LEAVING_SOON);
        }
        Self {
            name: &claim.name,
            claim: Some(claim),
            model: node,
            leaving,
            initialized,
            is_trusted: !initialized && !is_overdue(cluster, claim, now),
            labels,
            common_labels: None,
            taints,
            tenants,
        }
    }

    /// Until then its size and most of its labels are open, and it takes only the pods that it was planned for.
    pub(crate) fn is_launched(&self) -> bool {
        self.claim.is_none_or(|claim| claim.is_launched())
    }

    pub(crate) fn is_leaving_soon(&self) -> bool {
        self.model.is_some_and(|node| node.is_leaving_soon())
    }

    pub(crate) fn label(&self, key: &str) -> Option<&SmolStr> {
        self.common_labels.filter(|_| key != labels::HOSTNAME).unwrap_or(&self.labels).get(key)
    }

    pub(crate) fn meets(&self, term: &Requirements) -> bool {
        term.first_unmet(|key| self.label(key).map(SmolStr::as_str)).is_none()
    }

    /// Whether it meets the term, whatever is launched for it.
    pub(crate) fn is_sure_to_meet(&self, term: &Requirements) -> bool {
        term.iter().all(|(key, wanted)| match self.claim.and_then(|claim| claim.requirements.get(key)) {
            Some(own) => own.intersection(wanted) == *own,
            None => wanted.allows(self.label(key).map(SmolStr::as_str)),
        })
    }

    /// Whether a PDB would hold up its drain until some of its spread pods run elsewhere. kube-scheduler counts the
    /// node's domain all that time, so a move that needs the domain to vanish would never finish.
    pub(crate) fn outlasts_its_first_eviction(&self, cluster: &Snapshot) -> bool {
        let spread =
            self.tenants.pods.iter().filter(|pod| pod.is_active() && pod.class.spreads.iter().any(|s| s.required));
        let guards = spread.flat_map(|pod| cluster.pdbs_of(pod)).sorted_by_key(|pdb| &pdb.key);
        guards.dedup_by_with_count(|a, b| a.key == b.key).any(|(pods, pdb)| pods > pdb.allowed as usize)
    }

    /// What is left once its pods, and the daemons that are yet to come, have theirs.
    pub(crate) fn room(&self, cluster: &Snapshot, axes: &Axes, topology: &TopologyIndex, daemons: &[Daemon]) -> Room {
        let daemons: Vec<_> =
            daemons.iter().filter(|daemon| daemon.belongs(|key| self.label(key), &self.taints)).collect();
        let listeners = daemons.iter().map(|daemon| &daemon.class).filter(|class| !class.host_ports.is_empty());
        let coming = listeners.map(|class| class.id).filter(|id| !self.tenants.active.contains(id));
        // A terminating pod holds its ports until it is gone.
        let closing = self.terminating().filter(|_| !self.is_rebooting());
        let closing = closing.filter(|pod| !pod.class.host_ports.is_empty()).map(|pod| pod.class.id);
        let mut host = HostCounts::default();
        for membership in
            self.tenants.active.iter().copied().chain(coming).chain(closing).filter_map(|id| topology.membership(id))
        {
            host.add(&membership.host, 1);
        }
        Room { free: self.free(cluster, axes, &daemons), host }
    }

    fn terminating(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.tenants.pods.iter().filter(|pod| pod.deletion.is_some() && !pod.is_terminal())
    }

    /// Its terminating pods are gone before it takes any, so their successors can count on their room.
    fn is_rebooting(&self) -> bool {
        self.claim.is_some_and(|claim| claim.is_rebooting())
    }

    fn free(&self, cluster: &Snapshot, axes: &Axes, daemons: &[&Daemon]) -> Amounts {
        if !self.is_launched() {
            return axes.amounts(|_| UNLIMITED, |_| UNLIMITED);
        }
        let allocatable = |name: &str| {
            let reported = self.model.map(|node| node.allocatable.get(name)).filter(|&amount| amount > 0);
            let promising = || self.claim.filter(|_| self.is_trusted || cluster.devices.serves(name));
            reported.or_else(|| Some(promising()?.allocatable.get(name))).unwrap_or(0)
        };
        let (mut used, by_daemons) = (Cow::Borrowed(&self.tenants.requests), &self.tenants.daemon_requests);
        let is_rebooting = self.is_rebooting();
        if is_rebooting {
            self.terminating().for_each(|pod| used.to_mut().subtract(&pod.class.requests));
        }
        if used.iter().any(|(name, amount)| amount > 0 && amount > allocatable(name)) {
            return axes.amounts(|_| 0, |_| 0);
        }
        let resource = |name: &str| {
            let all_daemons = daemons.iter().fold(0, |sum: i64, d| sum.saturating_add(d.class.requests.get(name)));
            (allocatable(name) - used.get(name)).saturating_sub((all_daemons - by_daemons.get(name)).max(0))
        };
        let limits = self.model.and_then(|node| cluster.storage.attach_limits.get(&node.name));
        let running =
            self.tenants.pods.iter().filter(|pod| if is_rebooting { pod.is_active() } else { !pod.is_terminal() });
        let attached = if axes.has_volumes() { attachments(cluster, running) } else { Resources::default() };
        let volumes = |driver: &str| {
            let assumed = if self.initialized { UNLIMITED } else { amounts::volumes_of_a_new_node(driver) };
            limits.and_then(|limits| limits.stated(driver)).unwrap_or(assumed) - attached.get(driver)
        };
        axes.amounts(resource, volumes)
    }
}
