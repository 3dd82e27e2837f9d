//! The spreads that kube-scheduler is configured to give to pods that have none. They never show in a pod's spec.

use std::sync::Arc;

use joiner_api::Labels;

use super::Snapshot;
use crate::model::{Key, Pod, PodClass, Selector, Spread};

/// The owners whose selector kube-scheduler reads. `joiner plan` names the Deployment or Rollout above a ReplicaSet.
const OWNERS: [&str; 5] = ["ReplicaSet", "StatefulSet", "ReplicationController", "Deployment", "Rollout"];
/// Labels that differ between the pods of one owner.
const PER_POD: [&str; 5] = [
    "controller-revision-hash",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
];

impl Snapshot {
    /// Their selectors are ignored, as each pod gets its own.
    pub fn set_default_spreads(&mut self, spreads: Arc<[Spread]>) {
        if self.default_spreads != spreads {
            self.default_spreads = spreads;
            self.respread(self.pods.values().cloned().collect());
        }
    }

    /// `None` removes the Service. Answers whether that changed a pod's spreads.
    pub fn set_service_selector(&mut self, key: &Key, selector: Option<Labels>) -> bool {
        let old = match selector {
            Some(selector) => self.service_selectors.insert(key.clone(), selector),
            None => self.service_selectors.remove(key),
        };
        let new = self.service_selectors.get(key).cloned();
        old != new && self.respread_selected(key, [old, new].iter().flatten())
    }

    /// Spreads anew the pods that one of an object's selectors matches.
    pub(super) fn respread_selected<'a>(
        &mut self,
        of: &Key,
        selectors: impl Iterator<Item = &'a Labels> + Clone,
    ) -> bool {
        if self.default_spreads.is_empty() {
            return false;
        }
        let from = self.pods.range(Key::new(of.namespace.clone(), "")..).map(|(_, pod)| pod);
        let near = from.take_while(|pod| pod.key.namespace == of.namespace);
        let selected = near.filter(|pod| selectors.clone().any(|it| !it.is_empty() && selects(it, &pod.class)));
        self.respread(selected.cloned().collect())
    }

    pub fn services(&self) -> impl Iterator<Item = &Key> {
        self.service_selectors.keys()
    }

    /// The pod as kube-scheduler sees it.
    pub fn with_default_spreads(&self, pod: Pod) -> Pod {
        match self.spread_anew(&pod.class) {
            Some(class) => Pod { class: Arc::new(class), ..pod },
            None => pod,
        }
    }

    fn respread(&mut self, mut pods: Vec<Arc<Pod>>) -> bool {
        pods.retain(|pod| self.spread_anew(&pod.class).is_some());
        pods.iter().for_each(|pod| drop(self.put_pod(Pod::clone(pod))));
        !pods.is_empty()
    }

    /// `None` if the class has the right spreads already.
    fn spread_anew(&self, class: &PodClass) -> Option<PodClass> {
        let takes_defaults = !self.default_spreads.is_empty() && class.spreads.is_empty() && class.excess.is_none();
        if !(takes_defaults || class.has_default_spreads) || class.is_tied_to_node() {
            return None;
        }
        let peers = self.peers_of(class);
        let among_peers = |rule: &Spread| Spread { selector: Selector::having(&peers), ..rule.clone() };
        let spreads: Vec<_> = self.default_spreads.iter().filter(|_| !peers.is_empty()).map(among_peers).collect();
        let has_default_spreads = !spreads.is_empty();
        (spreads != class.spreads).then(|| PodClass { spreads, has_default_spreads, ..class.clone() }.digested())
    }

    /// The labels of the pods that it is spread among: those of its owner, and of every Service that selects it.
    fn peers_of(&self, class: &PodClass) -> Labels {
        let mut peers = Labels::new();
        let source =
            class.owner.as_ref().map(|it| (it.kind.clone(), Key::new(class.namespace.clone(), it.name.clone())));
        // Operators relabel a StatefulSet's pods as they run, so only its own selector will do.
        let set = source.filter(|(kind, _)| kind == "StatefulSet").and_then(|source| self.workloads.get(&source));
        if let Some(set) = set.filter(|set| !set.selector.is_empty()) {
            peers = set.selector.clone();
        } else if OWNERS.iter().any(|kind| class.is_owned_by(kind)) {
            // A revision's hash tells its pods, whatever labels one of them has been given since.
            let is_hash = |key: &str| key.ends_with("pod-template-hash");
            let has_hash = class.labels.keys().any(|key| is_hash(key));
            peers = class.labels.clone();
            peers.retain(|key, _| if has_hash { is_hash(key) } else { !PER_POD.contains(&key.as_str()) });
        }
        let services = self.service_selectors.range(Key::new(class.namespace.clone(), "")..);
        for (_, selector) in services.take_while(|(key, _)| key.namespace == class.namespace) {
            if selects(selector, class) {
                peers.extend(selector.clone());
            }
        }
        peers
    }
}

fn selects(selector: &Labels, class: &PodClass) -> bool {
    selector.iter().all(|(key, value)| class.labels.get(key) == Some(value))
}
