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
    /// How many pods were healthy when `allowed` was worked out.
    pub healthy: u32,
    /// How many pods there should be.
    pub expected: u32,
    /// It wants as many healthy pods as there are, so no wait makes it allow an eviction.
    pub has_no_slack: bool,
    /// Since when it has allowed none, if its status says.
    pub shut_since: Option<Timestamp>,
    /// Since when it has allowed some, likewise.
    pub open_since: Option<Timestamp>,
    /// By its policy, or because it has as many healthy pods as it wants.
    allows_unhealthy: bool,
}

impl Pdb {
    pub fn new(budget: PodDisruptionBudget) -> Self {
        let (metadata, spec) = (budget.metadata, budget.spec.unwrap_or_default());
        let is = |amount: &Option<IntOrString>, text: &str| *amount == Some(IntOrString::String(text.into()));
        let mut conditions = budget.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let allowance = conditions.find(|it| it.type_ == "DisruptionAllowed");
        let since = |status| allowance.filter(|it| it.status == status).map(|it| it.last_transition_time.0);
        let (shut_since, open_since) = (since("False"), since("True"));
        // The Eviction API refuses while the status lags the spec.
        let status = budget.status.filter(|status| status.observed_generation >= metadata.generation);
        let status = status.unwrap_or_default();
        let count = |number: Option<i32>| number.unwrap_or(0).max(0).unsigned_abs();
        Self {
            key: Key::new(metadata.namespace.unwrap_or_default(), metadata.name.unwrap_or_default()),
            selector: Selector::new(spec.selector.as_ref()),
            allowed: count(status.disruptions_allowed),
            healthy: count(status.current_healthy),
            expected: count(status.expected_pods),
            has_no_slack: status.expected_pods > Some(0) && status.desired_healthy >= status.expected_pods,
            shut_since,
            open_since,
            forbids_all: spec.max_unavailable == Some(IntOrString::Int(0))
                || is(&spec.max_unavailable, "0%")
                || is(&spec.min_available, "100%"),
            allows_unhealthy: spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
                || (status.desired_healthy > Some(0) && status.current_healthy >= status.desired_healthy),
        }
    }

    /// Whether evicting this pod of its own uses none of the allowance.
    pub fn exempts(&self, pod: &Pod) -> bool {
        (pod.node.is_some() && pod.phase == "Pending") || (self.allows_unhealthy && pod.ready == Some(false))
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
