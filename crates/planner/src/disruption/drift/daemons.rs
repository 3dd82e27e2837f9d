//! Nodes that are too full for a DaemonSet's pod.
//!
//! Replacing one must help, or it would never end. So a type must exist that holds all of the node's daemons, and a node
//! that was itself launched to make room for a DaemonSet is not replaced for the same template again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use joiner_api::labels::annotations;
use joiner_api::{Effect, InstanceType, Offering, Resources, Taint};

use crate::model::{Claim, ClassId, DaemonSet, Key, Node, PodClass, Pool};
use crate::{Catalog, Snapshot};

/// The DaemonSets of which kube-scheduler has refused a pod, each with that pod's class.
pub struct Refused<'a>(BTreeMap<&'a Key, (&'a DaemonSet, &'a PodClass)>);

impl<'a> Refused<'a> {
    pub fn find(cluster: &'a Snapshot) -> Self {
        let stuck = cluster.unbound_pods().filter(|pod| pod.unschedulable && pod.nominated_node.is_none());
        let daemons = stuck.filter(|pod| pod.is_active() && pod.class.is_daemon()).filter_map(|pod| {
            let key = Key::new(pod.key.namespace.clone(), pod.class.owner.as_ref()?.name.clone());
            // No new node is sized for a pod that names its nodes or claims devices.
            let is_planned = |set: &&DaemonSet| !set.template.names_nodes && !pod.class.uses_device_claims;
            cluster.daemon_sets.get(&key).filter(is_planned).map(|set| (&set.key, (set, &*pod.class)))
        });
        Self(daemons.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first DaemonSet that replacing the claim would make room for.
    pub(super) fn cured(&self, cluster: &Snapshot, catalog: &Catalog, claim: &Claim, pool: &Pool) -> Option<&'a Key> {
        let node = cluster.node_of(claim).filter(|_| !self.is_empty() && claim.is_initialized())?;
        let tried = made_room_for(claim);
        let mut crowded = self.crowded_out(cluster, node).filter(|set| !tried.contains(&set.template.id));
        crowded.find(|set| could_hold(cluster, catalog, pool, node, set)).map(|set| &set.key)
    }

    /// The refused DaemonSets that belong on the node, have no pod there, and do not fit beside those that are.
    fn crowded_out(&self, cluster: &Snapshot, node: &Node) -> impl Iterator<Item = &'a DaemonSet> {
        let pods = cluster.pods_on(&node.name);
        let lacks_room = move |(set, class): &&(&DaemonSet, &PodClass)| {
            let is_own = |other: &PodClass| {
                let is_named = other.owner.as_ref().is_some_and(|owner| owner.name == set.key.name);
                other.is_daemon() && other.namespace == set.key.namespace && is_named
            };
            if !belongs(set, class, node) || pods.iter().any(|pod| is_own(&pod.class)) {
                return false;
            }
            let mut free = node.allocatable.clone();
            pods.iter().filter(|pod| pod.is_active()).for_each(|pod| free.subtract(&pod.class.requests));
            class.requests.iter().any(|(name, amount)| amount > 0 && amount > free.get(name))
        };
        self.0.values().filter(lacks_room).map(|(set, _)| *set)
    }
}

/// The value of [`annotations::ROOM_FOR`] for the claims that replace these.
pub fn room_for(cluster: &Snapshot, replaced: &[Arc<Claim>]) -> Option<String> {
    let opted_in = |claim: &&Arc<Claim>| cluster.pools.get(&claim.pool).is_some_and(|p| p.tuning.drift_for_daemonsets);
    let mut templates = BTreeSet::new();
    for claim in replaced.iter().filter(opted_in) {
        // Handed down, or two DaemonSets could take turns.
        let is_current = |id: &ClassId| cluster.daemon_sets.values().any(|set| set.template.id == *id);
        templates.extend(made_room_for(claim).into_iter().filter(is_current));
        if let Some(node) = cluster.node_of(claim) {
            templates.extend(Refused::find(cluster).crowded_out(cluster, node).map(|set| set.template.id));
        }
    }
    (!templates.is_empty()).then(|| serde_json::json!(templates).to_string())
}

fn made_room_for(claim: &Claim) -> BTreeSet<ClassId> {
    claim.annotation(annotations::ROOM_FOR).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The taint of a command that has begun does not count, or the command would lose its reason.
fn belongs(set: &DaemonSet, class: &PodClass, node: &Node) -> bool {
    let is_hard = |taint: &&Taint| taint.effect != Effect::PreferNoSchedule && !taint.is_same(&Taint::disrupted());
    node.taints.iter().filter(is_hard).all(|taint| taint.is_tolerated_by(&class.tolerations))
        && set.template.node_terms.iter().any(|term| term.matches(&node.labels))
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
    let serves = |kind: &InstanceType, offering: &Offering| {
        // What neither the type nor the offering decides is as on this node.
        let label = |key: &str| kind.label(offering, key).or_else(|| node.labels.get(key).map(|value| value.as_str()));
        pool.requirements.first_unmet(label).is_none()
            && wanted.template.node_terms.iter().any(|term| term.first_unmet(label).is_none())
    };
    let types = catalog.market(&pool.name).map_or(&[][..], |market| market.types());
    let mut roomy = types.iter().filter(|kind| needed.fits_in(&kind.allocatable));
    roomy.any(|kind| kind.offerings.iter().any(|offering| serves(kind, offering)))
}
