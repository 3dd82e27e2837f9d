//! Each pool's bill, split by its pods' requests.

use itertools::Itertools;
use joiner_planner::cost;

use crate::Scope;
use crate::page::{self, Page};

/// The cheaper namespaces of a pool share one series, under a name that no namespace can have.
const MOST_NAMESPACES: usize = 25;
const OTHERS: &str = "(others)";

pub(crate) fn render(scope: &Scope, page: &mut Page) {
    for pool in scope.pools.keys().filter(|name| scope.cluster.pools.contains_key(*name)) {
        let claims = scope.cluster.claims_in(pool).filter(|claim| claim.is_launched()).map(AsRef::as_ref);
        let split = cost::split(&scope.cluster, &scope.catalog, claims, |_, pod| pod.key.namespace.as_str());
        page.add("joiner_idle_dollars_per_hour", &page::labels([("nodepool", pool.as_str())]), split.idle);
        let shares = split.shares.into_iter().map(|(namespace, share)| (namespace, share.hourly));
        let mut shares = shares.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
        if shares.len() > MOST_NAMESPACES {
            let rest = shares.drain(MOST_NAMESPACES..).map(|(_, hourly)| hourly).sum();
            shares.push((OTHERS, rest));
        }
        for (namespace, hourly) in shares {
            // Prometheus gives `namespace` to the scraped pod's own.
            let labels = page::labels([("nodepool", pool.as_str()), ("pod_namespace", namespace)]);
            page.add("joiner_requested_dollars_per_hour", &labels, hourly);
        }
    }
}
