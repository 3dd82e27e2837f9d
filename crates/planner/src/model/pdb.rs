//! A PodDisruptionBudget.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Claim, Key, Pod, Selector, Snapshot};

#[derive(Debug, Clone, PartialEq)]
pub struct Pdb {
    pub key: Key,
    pub selector: Selector,
    /// How many evictions it allows right now.
    pub allowed: u32,
    /// Its spec can never allow one.
    pub forbids_all: bool,
    always_allows_unhealthy: bool,
}

impl Pdb {
    pub fn new(budget: PodDisruptionBudget) -> Self {
        let (metadata, spec) = (budget.metadata, budget.spec.unwrap_or_default());
        let is = |amount: &Option<IntOrString>, text: &str| *amount == Some(IntOrString::String(text.into()));
        // The Eviction API refuses while the status lags the spec.
        let status = budget.status.filter(|status| status.observed_generation >= metadata.generation);
        let allowed: Option<i32> = status.and_then(|status| status.disruptions_allowed);
        Self {
            key: Key::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()),
            selector: Selector::new(spec.selector.as_ref()),
            allowed: allowed.unwrap_or(0).max(0).unsigned_abs(),
            forbids_all: spec.max_unavailable == Some(IntOrString::Int(0))
                || is(&spec.max_unavailable, "0%")
                || is(&spec.min_available, "100%"),
            always_allows_unhealthy: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow"),
        }
    }

    /// Whether evicting this pod of its own uses none of the allowance.
    pub fn exempts(&self, pod: &Pod) -> bool {
        self.always_allows_unhealthy && pod.ready == Some(false)
    }
}

/// How many evictions draining the claim's node takes from each PDB.
pub fn guarded_evictions(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> BTreeMap<Key, u32> {
    let mut counts = BTreeMap::new();
    let pods = cluster.node_of(claim).map_or(&[][..], |node| cluster.pods_on(&node.name));
    for pod in pods.iter().filter(|pod| pod.is_active() && pod.is_drained(now)) {
        for pdb in cluster.pdbs_of(pod).filter(|pdb| !pdb.exempts(pod)) {
            *counts.entry(pdb.key.clone()).or_default() += 1;
        }
    }
    counts
}
