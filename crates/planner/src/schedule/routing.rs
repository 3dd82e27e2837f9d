//! Whose owner plans a pod. Every replica must agree, so limits, shortages and the pod's size play no part.

use jiff::Timestamp;
use smol_str::SmolStr;

use super::demand::Asks;
use super::{reach, supply};
use crate::catalog::Market;
use crate::model::{PodClass, Pool};
use crate::{Catalog, Snapshot};

/// The first pool that suits the class, or else the first usable one, so that the pod still hears why it waits.
pub fn route(cluster: &Snapshot, catalog: &Catalog, class: &PodClass) -> Option<SmolStr> {
    let pools = supply::usable_pools(cluster, catalog);
    let suited = pools.iter().find(|(pool, market)| suits(pool, market, class));
    suited.or(pools.first()).map(|(pool, _)| pool.name.clone())
}

/// Whether a pool other than this one suits the class, and is not backing off from it.
pub fn has_other_pool(cluster: &Snapshot, catalog: &Catalog, class: &PodClass, than: &str, now: Timestamp) -> bool {
    supply::usable_pools(cluster, catalog).into_iter().any(|(pool, market)| {
        pool.name != than
            && cluster.setbacks(&pool.name).braking(class.kin, now).is_none()
            && suits(pool, market, class)
    })
}

fn suits(pool: &Pool, market: &Market, class: &PodClass) -> bool {
    let asks = Asks {
        requirements: Default::default(),
        tolerations: class.tolerations.clone(),
        tolerates_prefer_no_schedule: true,
        daemon_tolerations: None,
        host_ports: Vec::new(),
    };
    let mut terms = class.node_terms.iter().filter(|term| reach::check_own_labels(pool, market, term).is_ok());
    asks.untolerated(&pool.object.spec.template.spec.taints).is_none()
        && terms.any(|term| reach::narrow(pool, market, &reach::permitted(pool, market), term).is_ok())
}
