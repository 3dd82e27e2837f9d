//! Whose owner plans a pod. Every replica must agree, so limits, shortages and the pod's size play no part.

use jiff::Timestamp;
use smol_str::SmolStr;

use super::problem::{check_template, narrow, permitted_offers, usable_pools};
use super::rules::NodeFilter;
use crate::catalog::Market;
use crate::model::{PodClass, Pool};
use crate::{Catalog, Snapshot};

/// The first pool that suits the class, or else the first usable one, so that the pod still hears why it waits.
pub fn route(cluster: &Snapshot, catalog: &Catalog, class: &PodClass) -> Option<SmolStr> {
    let pools = usable_pools(cluster, catalog);
    let filters = NodeFilter::for_terms(class, &class.node_terms);
    let suited = pools.iter().find(|(pool, market)| suits(pool, market, &filters));
    suited.or(pools.first()).map(|(pool, _)| pool.name.clone())
}

/// Whether a pool other than this one suits the class, and is not backing off from it.
pub fn has_other_pool(cluster: &Snapshot, catalog: &Catalog, class: &PodClass, than: &str, now: Timestamp) -> bool {
    let filters = NodeFilter::for_terms(class, &class.node_terms);
    usable_pools(cluster, catalog).into_iter().any(|(pool, market)| {
        pool.name != than
            && cluster.setbacks(&pool.name).braking(class.kin, now).is_none()
            && suits(pool, market, &filters)
    })
}

fn suits(pool: &Pool, market: &Market, filters: &[NodeFilter]) -> bool {
    let mut likely = filters.iter().filter(|filter| check_template(pool, market, filter).is_ok());
    likely.any(|filter| narrow(pool, market, &permitted_offers(pool, market), filter).is_ok())
}
