//! The data that a node would take with it.

use std::collections::BTreeMap;

use joiner_api::{Requirements, labels};

use crate::Snapshot;
use crate::model::{Key, Node};

type Label<'a> = (&'a str, &'a str);

/// The bound claims of local volumes. A claim holds its node with or without a pod, which may be between restarts.
pub(crate) struct LocalVolumes<'a> {
    cluster: &'a Snapshot,
    /// By the label that names their node, so that a node is compared with its own few.
    by_label: BTreeMap<Label<'a>, Vec<(&'a Key, &'a Requirements)>>,
}

impl<'a> LocalVolumes<'a> {
    pub fn find(cluster: &'a Snapshot) -> Self {
        let (storage, mut by_label) = (&cluster.storage, BTreeMap::<_, Vec<_>>::new());
        for (key, claim) in storage.claims.iter().filter(|(_, claim)| !claim.ephemeral && !claim.lost_or_deleting) {
            let volume = claim.volume.as_ref().and_then(|name| storage.volumes.get(name));
            for term in volume.into_iter().filter(|volume| volume.is_local).flat_map(|volume| &volume.terms) {
                let listed = term.iter().filter_map(|(label, wanted)| Some((label.as_str(), wanted.listed()?)));
                let narrowest =
                    listed.min_by_key(|(label, _)| (*label != labels::HOSTNAME, labels::is_well_known(label)));
                let Some((label, values)) = narrowest else { continue };
                for value in values {
                    by_label.entry((label, value.as_str())).or_default().push((key, term));
                }
            }
        }
        Self { cluster, by_label }
    }

    /// A PersistentVolumeClaim whose data is on the node.
    pub fn on(&self, node: &Node) -> Option<Key> {
        let mut pods = self.cluster.pods_on(&node.name).iter().filter(|pod| pod.is_active());
        let mounted =
            pods.find_map(|pod| Some(Key::new(pod.key.namespace.clone(), self.cluster.storage.pins(pod)?.clone())));
        mounted.or_else(|| {
            let named =
                node.labels.iter().filter_map(|(label, value)| self.by_label.get(&(label.as_str(), value.as_str())));
            named.flatten().find(|(_, term)| term.matches(&node.labels)).map(|(key, _)| Key::clone(key))
        })
    }
}
