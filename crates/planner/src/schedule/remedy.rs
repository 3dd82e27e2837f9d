//! All that keeps a pod from a pool. A refusal names only the first thing, and mending that may not be enough.

use std::sync::Arc;

use joiner_api::tuning::Tuning;
use joiner_api::{Resources, Toleration};
use smol_str::SmolStr;

use super::{Inputs, PoolRefusal, plan};
use crate::model::{Pod, PodClass};
use crate::{Catalog, Snapshot};

/// Nobody would follow a longer list of changes.
const MOST_STEPS: usize = 6;

/// What has to be mended, in turn, for the pool to launch a node for the pod. Each is mended on a copy, and the pod is
/// planned again. `None` if that does not end in a node.
pub fn obstacles(inputs: Inputs, pod: &Pod, pool: &SmolStr) -> Option<Vec<PoolRefusal>> {
    let mut trial = Trial { cluster: inputs.cluster.clone(), catalog: inputs.catalog.clone(), pool };
    trial.cluster.pools = inputs.cluster.pools.get(pool).map(|own| (pool.clone(), own.clone())).into_iter().collect();
    inputs.cluster.unbound_pods().for_each(|other| drop(trial.cluster.remove_pod(&other.key)));
    let (mut class, mut options, mut found) = (PodClass::clone(&pod.class), inputs.options, Vec::new());
    while found.len() <= MOST_STEPS {
        class = class.digested();
        trial.cluster.put_pod(Pod { class: class.clone().into(), unschedulable: true, ..pod.clone() });
        let inputs = Inputs { cluster: &trial.cluster, catalog: &trial.catalog, options, ..inputs };
        let unplaced = plan(inputs, &|other| other.id == class.id).unplaced;
        let Some(unplaced) = unplaced.iter().find(|it| it.pods.iter().any(|other| other.key == pod.key)) else {
            return Some(found);
        };
        let (_, refusal) = unplaced.refusal.by_pool().first().filter(|(_, refusal)| !found.contains(refusal))?;
        found.push(refusal.clone());
        options.relax_min_values |= matches!(refusal, PoolRefusal::MinValues { .. });
        if !trial.mend(&mut class, refusal) {
            return Some(found);
        }
    }
    None
}

struct Trial<'a> {
    cluster: Snapshot,
    catalog: Catalog,
    pool: &'a SmolStr,
}

impl Trial<'_> {
    /// False if only time or a person can mend it, so that nothing more can be found out.
    fn mend(&mut self, class: &mut PodClass, refusal: &PoolRefusal) -> bool {
        let pool = Arc::make_mut(&mut self.cluster.pools[self.pool]);
        match refusal {
            PoolRefusal::Taint(taint) => {
                let (key, operator) = (taint.key.clone(), "Exists".into());
                class.tolerations.push(Toleration { key, operator, ..Toleration::default() });
            }
            PoolRefusal::Label { key, .. } | PoolRefusal::NoTypeMatches { key, .. } => {
                class.node_terms.iter_mut().for_each(|term| drop(term.remove(key)));
            }
            PoolRefusal::TooLarge { .. } => class.requests = Resources::default(),
            PoolRefusal::PortTaken(_) => class.host_ports.clear(),
            PoolRefusal::ShunsDaemon => class.anti_affinity.clear(),
            PoolRefusal::Topology { .. } => (class.spreads, class.affinity, class.anti_affinity) = Default::default(),
            PoolRefusal::Limit { resource, .. } => {
                pool.limits =
                    pool.limits.iter().filter(|(name, _)| *name != resource).map(|(n, a)| (n.clone(), a)).collect();
            }
            PoolRefusal::SharedLimit(_) => {
                (pool.tuning, self.cluster.cluster_max) = (Tuning::default(), Resources::default())
            }
            PoolRefusal::SoldOut => self.catalog.shortages = Default::default(),
            PoolRefusal::MinValues { .. } => {}
            _ => return false,
        }
        true
    }
}
