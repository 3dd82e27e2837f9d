//! Which zone each pending pod is tied to, by its node affinity and its volumes.

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};
use joiner_api::{Requirement, Requirements, labels};
use smol_str::SmolStr;

use crate::Scope;
use crate::page::{self, Page};

const FLEXIBLE: SmolStr = SmolStr::new_static("flexible");
const NONE: SmolStr = SmolStr::new_static("none");

pub(crate) fn render(scope: &Scope, page: &mut Page) {
    let (mut counts, mut by_class) = (BTreeMap::<SmolStr, f64>::new(), BTreeMap::new());
    for pod in scope.cluster.unbound_pods().filter(|pod| pod.is_pending() && !pod.class.shuns_pools()) {
        let zone = match scope.cluster.storage.needs(pod) {
            Ok(needs) if needs.terms.is_empty() => (by_class.entry(pod.class.id))
                .or_insert_with(|| effective_zone(&pod.class.node_terms, &[Requirements::default()]))
                .clone(),
            Ok(needs) => effective_zone(&pod.class.node_terms, &needs.terms),
            // Plans ignore such a pod.
            Err(_) => continue,
        };
        *counts.entry(zone).or_default() += 1.0;
    }
    for (zone, count) in counts {
        let labels = page::labels([("controller", "provisioner"), ("zone", zone.as_str())]);
        page.add("karpenter_scheduler_pending_pods_by_effective_zone_count", &labels, count);
    }
}

/// A node must match one term of each list.
fn effective_zone(of_pod: &[Requirements], of_volumes: &[Requirements]) -> SmolStr {
    let zones = iproduct!(of_pod, of_volumes).filter_map(|(one, other)| {
        let both = [one, other].into_iter().filter_map(|terms| terms.get(labels::ZONE).cloned());
        match both.reduce(|one: Requirement, other| one.intersection(&other)) {
            Some(zones) => zones.is_satisfiable().then(|| zones.single().cloned().unwrap_or(FLEXIBLE)),
            None => Some(FLEXIBLE),
        }
    });
    zones.dedup().at_most_one().map_or(FLEXIBLE, |zone| zone.unwrap_or(NONE))
}
