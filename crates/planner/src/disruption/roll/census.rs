//! Counts the Ready pods of workloads. A namespace's pods are gone through once, when it is first asked about.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use rustc_hash::FxHashMap;
use sha2::{Digest, Sha256};
use smol_str::{SmolStr, format_smolstr};

use crate::Snapshot;
use crate::model::{Claim, Key, Pod, PodClass, Probation, Readiness};

/// A probation's time is by a replica's clock, and a pod's by the API server's.
const SKEW: SignedDuration = SignedDuration::from_mins(2);

/// The claim's pods that are to have Ready successors.
pub(super) fn serving<'a>(cluster: &'a Snapshot, claim: &Claim) -> impl Iterator<Item = &'a Arc<Pod>> + use<'a> {
    let pods = cluster.node_of(claim).into_iter().flat_map(|node| cluster.pods_on(&node.name));
    pods.filter(|pod| pod.is_active() && pod.ready == Some(true) && pod.has_controller && !pod.class.is_tied_to_node())
}

/// A ReplicaSet counts on its own, so that a bad release of an app is not laid to the nodes.
fn digest(class: &PodClass) -> SmolStr {
    let owner = class.owner.as_ref().map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default();
    let digest = Sha256::digest(owner);
    format_smolstr!("{:08x}", u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]))
}

#[derive(Default)]
struct Workload<'a> {
    ready: u32,
    unready: Vec<&'a Arc<Pod>>,
    /// The newest pod that has ended in failure, as those of a Job do.
    failed: Option<&'a Arc<Pod>>,
    /// When the newest pod that is Ready or has succeeded was created.
    good: Option<Timestamp>,
}

pub(super) struct Census<'a> {
    cluster: &'a Snapshot,
    namespaces: BTreeMap<SmolStr, FxHashMap<SmolStr, Workload<'a>>>,
}

impl<'a> Census<'a> {
    pub fn new(cluster: &'a Snapshot) -> Self {
        Self { cluster, namespaces: BTreeMap::new() }
    }

    /// How the workloads of the claim's pods stand. Where another drain has set one back, it is as before that drain.
    pub fn before(&mut self, claim: &Claim) -> BTreeMap<SmolStr, BTreeMap<SmolStr, Readiness>> {
        let (cluster, mut before) = (self.cluster, BTreeMap::<_, BTreeMap<_, _>>::new());
        let all = cluster.pools.values().flat_map(|pool| &pool.roll.probations);
        let begun = all.filter(|(name, _)| cluster.claims().get(*name).is_none_or(|claim| claim.is_deleting()));
        let begun: Vec<_> = begun.map(|(_, probation)| probation).collect();
        for pod in serving(cluster, claim) {
            let (namespace, id) = (&pod.key.namespace, digest(&pod.class));
            let now = self.of(namespace, &id);
            let now = Readiness(now.ready, now.unready.len() as u32);
            let earlier = begun.iter().filter_map(|probation| probation.before.get(namespace)?.get(&id));
            let best = earlier.fold(now, |a, b| Readiness(a.0.max(b.0), a.1.min(b.1)));
            before.entry(namespace.clone()).or_default().insert(id, best);
        }
        before
    }

    /// Whether some workload has fewer Ready pods than before, and the pods that are taken for the missing successors.
    pub fn shortfall(&mut self, probation: &Probation, draining: Option<&Claim>) -> (bool, Vec<&'a Arc<Pod>>) {
        let (cluster, mut is_short, mut suspects) = (self.cluster, false, Vec::new());
        let own = draining.and_then(|claim| Some(&cluster.node_of(claim)?.name));
        for (namespace, workloads) in &probation.before {
            for (id, &Readiness(ready, unready)) in workloads {
                let now = self.of(namespace, id);
                if now.ready < ready {
                    is_short = true;
                    let newest = now.unready.iter().take(now.unready.len().saturating_sub(unready as usize));
                    let failed = now.failed.iter().filter(|pod| now.good < Some(pod.created));
                    let is_successor = |pod: &&&Arc<Pod>| {
                        probation.at.duration_since(pod.created) <= SKEW && (own.is_none() || pod.node.as_ref() != own)
                    };
                    suspects.extend(newest.chain(failed).filter(is_successor));
                }
            }
        }
        (is_short, suspects)
    }

    fn of(&mut self, namespace: &SmolStr, id: &SmolStr) -> &Workload<'a> {
        let cluster = self.cluster;
        let workloads = self.namespaces.entry(namespace.clone()).or_insert_with(|| {
            let (mut ids, mut workloads) = (FxHashMap::default(), FxHashMap::<_, Workload>::default());
            let from = cluster.pods().range(Key::new(namespace.clone(), "")..).map(|(_, pod)| pod);
            for pod in from.take_while(|pod| pod.key.namespace == *namespace).filter(|pod| pod.deletion.is_none()) {
                let id = ids.entry(pod.class.id).or_insert_with(|| digest(&pod.class));
                let workload = workloads.entry(id.clone()).or_default();
                let is_ready = pod.is_active() && pod.ready == Some(true);
                if is_ready || pod.phase == "Succeeded" {
                    workload.ready += u32::from(is_ready);
                    workload.good = workload.good.max(Some(pod.created));
                } else if pod.is_active() {
                    workload.unready.push(pod);
                } else if workload.failed.is_none_or(|other| other.created < pod.created) {
                    workload.failed = Some(pod);
                }
            }
            workloads.values_mut().for_each(|it| it.unready.sort_by_key(|pod| Reverse(pod.created)));
            workloads
        });
        workloads.entry(id.clone()).or_default()
    }
}
