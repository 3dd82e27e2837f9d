//! Which pods need a place, and which of those a plan has to know of. In a burst over many pools, most wait for nodes
//! that its own pods cannot use.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::{Requirements, labels};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::LeavingBy;
use crate::Snapshot;
use crate::model::{ClassId, Pod, PodClass, Selector, is_held};

/// Pending pods, and the pods that must leave deleting nodes, but for those that get their room as a gang.
pub fn waiting_pods(cluster: &Snapshot, now: Timestamp) -> Vec<Arc<Pod>> {
    let of_claims = cluster.claims().values().filter(|claim| claim.is_deleting()).filter_map(|c| cluster.node_of(c));
    let unclaimed = cluster.nodes().values().filter(|node| node.deletion.is_some() && cluster.claim_of(node).is_none());
    let mut leaving: Vec<_> = of_claims.chain(unclaimed).map(|node| &node.name).collect();
    leaving.sort();
    leaving.dedup();
    let displaced = leaving.into_iter().flat_map(|node| displaced_pods(cluster, node, now));
    let (pending, mut is_kept) = (cluster.unbound_pods().filter(|pod| pod.is_pending()), cluster.kept_by_gangs(now));
    pending.chain(displaced).filter(|pod| !is_kept(pod)).cloned().collect()
}

/// The pods that will need another place if the node goes.
pub(crate) fn displaced_pods<'a>(
    cluster: &'a Snapshot,
    node: &str,
    now: Timestamp,
) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    cluster.pods_on(node).iter().filter(move |pod| has_successor(pod) && !is_held(cluster, pod, now))
}

/// The pods of nodes that a command holds but has not deleted yet.
pub(crate) fn commanded_pods(cluster: &Snapshot, leaving_by: &LeavingBy) -> Vec<Arc<Pod>> {
    let held = cluster.claims().values().filter(|claim| !claim.is_deleting() && leaving_by(claim).is_some());
    let tenants = held.filter_map(|claim| cluster.node_of(claim)).flat_map(|node| cluster.pods_on(&node.name));
    tenants.filter(|pod| has_successor(pod)).cloned().collect()
}

fn has_successor(pod: &Pod) -> bool {
    pod.is_reschedulable() && !pod.is_bare()
}

/// The `wanted` classes, and all that could take room from them, count them or be counted by them, directly or in turn.
pub(crate) fn concerned_classes<'p>(
    pods: impl Iterator<Item = &'p Arc<Pod>>,
    wanted: impl Fn(&PodClass) -> bool,
) -> FxHashSet<ClassId> {
    let all: FxHashMap<ClassId, &PodClass> = pods.map(|pod| (pod.class.id, pod.class.as_ref())).collect();
    let (mut newcomers, mut others): (Vec<_>, Vec<_>) =
        all.into_values().partition(|class| wanted(class) || reaches_past_its_node(class));
    let (mut concerned, mut ground) = (FxHashSet::default(), Ground::default());
    while !newcomers.is_empty() {
        concerned.extend(newcomers.iter().map(|class| class.id));
        if !others.is_empty() {
            newcomers.iter().for_each(|class| ground.add(class));
        }
        let mut overlaps: FxHashMap<&[Requirements], bool> = FxHashMap::default();
        let is_concerned = |&mut class: &mut &'p PodClass| {
            ground.may_count(class)
                || ground.may_be_counted_by(class)
                || *overlaps.entry(&class.node_terms).or_insert_with_key(|terms| ground.may_share_a_node(terms))
        };
        newcomers = others.extract_if(.., is_concerned).collect();
    }
    concerned
}

/// A device may serve many nodes, and anti-affinity closes a whole domain.
fn reaches_past_its_node(class: &PodClass) -> bool {
    class.uses_device_claims || class.anti_affinity.iter().any(|term| term.key != labels::HOSTNAME)
}

fn selectors(class: &PodClass) -> impl Iterator<Item = &Selector> {
    let preferences =
        class.preferred_affinity.iter().chain(&class.preferred_anti_affinity).map(|preference| &preference.term);
    let terms = class.affinity.iter().chain(&class.anti_affinity).chain(preferences).map(|term| &term.selector);
    terms.chain(class.spreads.iter().map(|spread| &spread.selector))
}

/// The nodes that some classes may run on, the pods that they count, and their own labels.
#[derive(Default)]
struct Ground<'p> {
    terms: FxHashSet<&'p Requirements>,
    /// Of each selector, one label that it requires.
    anchors: FxHashSet<(&'p str, &'p str)>,
    has_unanchored: bool,
    labels: FxHashSet<(&'p str, &'p str)>,
}

impl<'p> Ground<'p> {
    fn add(&mut self, class: &'p PodClass) {
        self.terms.extend(&class.node_terms);
        self.labels.extend(class.label_pairs());
        for selector in selectors(class) {
            match selector.anchors().next() {
                Some(anchor) => drop(self.anchors.insert(anchor)),
                None => self.has_unanchored = true,
            }
        }
    }

    fn may_count(&self, class: &PodClass) -> bool {
        self.has_unanchored || class.label_pairs().any(|pair| self.anchors.contains(&pair))
    }

    fn may_be_counted_by(&self, class: &PodClass) -> bool {
        selectors(class).any(|selector| selector.anchors().all(|anchor| self.labels.contains(&anchor)))
    }

    fn may_share_a_node(&self, terms: &[Requirements]) -> bool {
        itertools::iproduct!(terms, &self.terms).any(|(term, own)| term.overlaps(own))
    }
}
