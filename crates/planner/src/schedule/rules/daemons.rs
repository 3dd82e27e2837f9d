//! Where DaemonSets run, and the required affinities that they meet by running there.

use std::rc::Rc;
use std::sync::Arc;

use joiner_api::{Operator, Requirement, Requirements, Taint, Toleration, labels};
use smol_str::SmolStr;

use super::counters::selects;
use super::node::NodeFilter;
use crate::Snapshot;
use crate::model::{DaemonSet, PodClass, both};

/// Each repeats every way to place the pod. A DaemonSet rarely has more than one node term.
const MOST_AFFINITIES: usize = 4;

/// A DaemonSet's next pod.
pub struct Daemon {
    pub class: Arc<PodClass>,
    pub(crate) filters: Vec<NodeFilter>,
}

impl Daemon {
    /// The newest pod shows what admission adds, but its node affinity names its own node.
    pub fn of(cluster: &Snapshot, set: &DaemonSet) -> Self {
        let class = cluster.newest_daemon(set).unwrap_or(&set.template).clone();
        let mut filters = NodeFilter::for_terms(&class, &set.template.node_terms);
        // The DaemonSet controller adds this to every pod.
        let cordon = Toleration { key: Taint::cordon().key, operator: "Exists".into(), ..Toleration::default() };
        filters.iter_mut().for_each(|filter| filter.tolerations.push(cordon.clone()));
        Self { class, filters }
    }

    pub fn all(cluster: &Snapshot) -> Rc<[Self]> {
        let all = cluster.daemon_sets.values().map(|set| Self::of(cluster, set));
        all.filter(|daemon| daemon.is_planned(cluster)).collect()
    }

    /// Whether it lands on a node with these labels and taints.
    pub fn belongs<'l>(&self, label: impl Fn(&str) -> Option<&'l SmolStr>, taints: &[Taint]) -> bool {
        self.filters.iter().any(|filter| filter.check_node(taints, &label).is_ok())
    }

    fn is_planned(&self, cluster: &Snapshot) -> bool {
        cluster.devices.enabled || !self.class.uses_device_claims
    }
}

/// The nodes that one node term of a DaemonSet selects. The DaemonSet's pod meets a required affinity on each.
pub(crate) struct DaemonAffinity {
    pub term: Requirements,
    pub tolerations: Vec<Toleration>,
}

pub(crate) fn daemon_affinities(cluster: &Snapshot, class: &PodClass) -> Vec<DaemonAffinity> {
    if class.affinity.is_empty() {
        return Vec::new();
    }
    // A node without the key is in no domain, whatever runs there.
    let mut keys = Requirements::default();
    for term in class.affinity.iter().filter(|term| term.key != labels::HOSTNAME && !labels::is_well_known(&term.key)) {
        keys.add(&term.key, Requirement::new(Operator::Exists, [""; 0]));
    }
    let is_sought = |daemon: &Daemon| {
        daemon.is_planned(cluster) && class.affinity.iter().all(|term| selects(cluster, term, &daemon.class))
    };
    let sets = cluster.daemon_sets.values().filter(|set| !set.template.names_nodes);
    let mut all = Vec::new();
    for (set, daemon) in sets.map(|set| (set, Daemon::of(cluster, set))).filter(|(_, daemon)| is_sought(daemon)) {
        // Admission may have added to the selector.
        for mut term in both(&set.template.node_terms, &daemon.class.node_terms).unwrap_or_default() {
            term.add_all(&keys);
            all.push(DaemonAffinity { term, tolerations: daemon.class.tolerations.clone() });
        }
    }
    all.truncate(MOST_AFFINITIES);
    all
}
