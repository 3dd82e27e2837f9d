//! DaemonSets as the pods that a required affinity seeks. On a node where one is sure to run, the affinity is met.

use joiner_api::{Operator, Requirement, Requirements, Toleration, labels};

use super::census::selects;
use super::supply::Daemon;
use crate::Snapshot;
use crate::model::{PodClass, both};

/// Each repeats every way to place the pod. A DaemonSet rarely has more than one node term.
const MOST_ESCORTS: usize = 4;

/// The nodes that one node term of a DaemonSet selects.
pub(super) struct Escort {
    pub term: Requirements,
    pub tolerations: Vec<Toleration>,
}

pub(super) fn escorts(cluster: &Snapshot, class: &PodClass) -> Vec<Escort> {
    if class.affinity.is_empty() {
        return Vec::new();
    }
    // A node without the key is in no domain, whatever runs there.
    let mut keys = Requirements::default();
    for term in class.affinity.iter().filter(|term| term.key != labels::HOSTNAME && !labels::is_well_known(&term.key)) {
        keys.add(&term.key, Requirement::new(Operator::Exists, [""; 0]));
    }
    let is_sought = |daemon: &Daemon| {
        (cluster.devices.enabled || !daemon.class.uses_device_claims)
            && class.affinity.iter().all(|term| selects(cluster, term, &daemon.class))
    };
    let sets = cluster.daemon_sets.values().filter(|set| !set.template.names_nodes);
    let mut all = Vec::new();
    for daemon in sets.map(|set| Daemon::of(cluster, set)).filter(is_sought) {
        // Admission may have added to the selector.
        for mut term in both(&daemon.terms, &daemon.class.node_terms).unwrap_or_default() {
            term.add_all(&keys);
            all.push(Escort { term, tolerations: daemon.class.tolerations.clone() });
        }
    }
    all.truncate(MOST_ESCORTS);
    all
}
