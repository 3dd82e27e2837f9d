//! Nodes that are too full for a DaemonSet's pod.
//!
//! Replacing one must help, or it would never end. So a type must exist that holds all of the node's daemons, and a node
//! that was itself launched to make room for a DaemonSet is not replaced for the same template again.
//! A pod that was waiting before Joiner took the pool over has no node replaced: a swap or an upgrade starts no roll.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::labels::annotations;
use joiner_api::{InstanceType, Offering, Resources, Taint, hash};
use smol_str::SmolStr;

use crate::model::{Claim, ClassId, DaemonSet, Key, Node, Pod, PodClass, Pool};
use crate::schedule::NodeFilter;
use crate::{Catalog, Snapshot};

/// By node: the DaemonSet pods for it that kube-scheduler has refused.
pub struct Refused<'a>(BTreeMap<&'a SmolStr, Vec<(&'a DaemonSet, &'a Pod)>>);

impl<'a> Refused<'a> {
    pub fn find(cluster: &'a Snapshot) -> Self {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for pod in cluster.unbound_pods().filter(|pod| pod.unschedulable && pod.nominated_node.is_none()) {
            let Some((node, owner)) = pod.destined_node.as_ref().zip(pod.class.owner.as_ref()) else { continue };
            // No new node is sized for a pod that names its nodes or claims devices.
            let is_planned = |set: &&DaemonSet| !set.template.names_nodes && !pod.class.uses_device_claims;
            let set = cluster.daemon_sets.get(&Key::new(pod.key.namespace.clone(), owner.name.clone()));
            if let Some(set) = set.filter(is_planned).filter(|_| pod.is_active()) {
                by_node.entry(node).or_default().push((set, &**pod));
            }
        }
        Self(by_node)
    }

    /// The claims of the nodes that such pods wait for.
    pub fn claims(&self, cluster: &'a Snapshot) -> impl Iterator<Item = &'a Arc<Claim>> {
        self.0.keys().filter_map(|name| cluster.claim_of(cluster.nodes().get(*name)?))
    }

    /// The pods that lack room on a node, which stays because they were waiting before Joiner took its pool over.
    pub fn inherited(&self, cluster: &'a Snapshot) -> Vec<&'a Pod> {
        let nodes = self
            .claims(cluster)
            .filter(|claim| !claim.is_deleting())
            .filter_map(|claim| Some((claim, cluster.node_of(claim)?, cluster.pools.get(&claim.pool)?)));
        let mut pods = Vec::new();
        for (claim, node, pool) in nodes {
            let waiting = self.crowded_out(cluster, node).into_iter().map(|(_, pod)| pod);
            pods.extend(waiting.filter(|pod| !counts(pod, claim, pool)));
        }
        pods
    }

    /// The first DaemonSet that replacing the claim would make room for.
    pub(super) fn cured(&self, cluster: &Snapshot, catalog: &Catalog, claim: &Claim, pool: &Pool) -> Option<&'a Key> {
        let node = cluster.node_of(claim).filter(|node| self.0.contains_key(&node.name) && claim.is_initialized())?;
        let tried = made_room_for(claim);
        let crowded = self.crowded_out(cluster, node).into_iter().filter(|(_, pod)| counts(pod, claim, pool));
        let mut untried = crowded.map(|(set, _)| set).filter(|set| !tried.contains(&set.template.id));
        untried.find(|set| could_hold(cluster, catalog, pool, node, set)).map(|set| &set.key)
    }

    /// The refused DaemonSets that belong on the node, have no pod there, and do not fit beside those that are.
    fn crowded_out(&self, cluster: &Snapshot, node: &Node) -> Vec<(&'a DaemonSet, &'a Pod)> {
        let pods = cluster.pods_on(&node.name);
        let lacks_room = |(set, refused): &(&DaemonSet, &Pod)| {
            let is_own = |other: &PodClass| {
                let is_named = other.owner.as_ref().is_some_and(|owner| owner.name == set.key.name);
                other.is_daemon() && other.namespace == set.key.namespace && is_named
            };
            if !belongs(set, &refused.class, node) || pods.iter().any(|pod| is_own(&pod.class)) {
                return false;
            }
            let mut free = node.allocatable.clone();
            pods.iter().filter(|pod| pod.is_active()).for_each(|pod| free.subtract(&pod.class.requests));
            refused.class.requests.iter().any(|(name, amount)| amount > 0 && amount > free.get(name))
        };
        self.0.get(&node.name).into_iter().flatten().copied().filter(lacks_room).collect()
    }
}

/// A roll that has begun goes on, whoever began it.
fn counts(pod: &Pod, claim: &Claim, pool: &Pool) -> bool {
    super::is_for_daemon_set(claim) || daemons_since(pool).is_some_and(|since| pod.created > since)
}

/// Void while the pool has another controller's stamp, since that one has run it meanwhile.
fn daemons_since(pool: &Pool) -> Option<Timestamp> {
    pool.annotation(annotations::DAEMONS_SINCE).filter(|_| is_ours(pool))?.parse().ok()
}

/// Whether the pool's owner should set [`annotations::DAEMONS_SINCE`] to the present time.
pub fn daemons_since_is_due(pool: &Pool) -> bool {
    is_ours(pool) && daemons_since(pool).is_none()
}

fn is_ours(pool: &Pool) -> bool {
    pool.annotation(annotations::POOL_HASH_VERSION) == Some(hash::VERSION)
}

/// The value of [`annotations::ROOM_FOR`] for the claims that replace these.
pub fn room_for(cluster: &Snapshot, replaced: &[Arc<Claim>]) -> Option<String> {
    let (refused, mut templates) = (Refused::find(cluster), BTreeSet::new());
    for claim in replaced {
        // Handed down, or two DaemonSets could take turns.
        let is_current = |id: &ClassId| cluster.daemon_sets.values().any(|set| set.template.id == *id);
        templates.extend(made_room_for(claim).into_iter().filter(is_current));
        if let Some(node) = cluster.node_of(claim) {
            templates.extend(refused.crowded_out(cluster, node).into_iter().map(|(set, _)| set.template.id));
        }
    }
    (!templates.is_empty()).then(|| serde_json::json!(templates).to_string())
}

fn made_room_for(claim: &Claim) -> BTreeSet<ClassId> {
    claim.annotation(annotations::ROOM_FOR).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The taint of a command that has begun does not count, or the command would lose its reason.
fn belongs(set: &DaemonSet, class: &PodClass, node: &Node) -> bool {
    let taints = || node.taints.iter().filter(|taint| !taint.is_same(&Taint::disrupted()));
    let filters = NodeFilter::for_terms(class, &set.template.node_terms);
    filters.iter().any(|filter| filter.check_node(taints(), |key| node.labels.get(key)).is_ok())
}

/// Whether the pool sells a type that runs `wanted` and has room for all of this node's daemons. A static pool does not
/// size its nodes, so there the node's own type must do.
fn could_hold(cluster: &Snapshot, catalog: &Catalog, pool: &Pool, node: &Node, wanted: &DaemonSet) -> bool {
    let mut needed = Resources::default();
    for set in cluster.daemon_sets.values() {
        let class = cluster.newest_daemon(set).unwrap_or(&set.template);
        if belongs(set, class, node) {
            needed.add(&class.requests);
        }
    }
    if pool.is_static() {
        return needed.fits_in(&node.allocatable);
    }
    let filters = NodeFilter::for_terms(&wanted.template, &wanted.template.node_terms);
    let serves = |kind: &InstanceType, offering: &Offering| {
        // What neither the type nor the offering decides is as on this node.
        let label = |key: &str| kind.label(offering, key).or_else(|| node.labels.get(key).map(|value| value.as_str()));
        pool.requirements.first_unmet(label).is_none()
            && filters.iter().any(|filter| filter.check([], |key, wanted| wanted.allows(label(key))).is_ok())
    };
    let types = catalog.market(&pool.name).map_or(&[][..], |market| market.types());
    let mut roomy = types.iter().filter(|kind| needed.fits_in(&kind.allocatable));
    roomy.any(|kind| kind.offerings.iter().any(|offering| serves(kind, offering)))
}
