//! Whose owner plans a pod. Every replica must agree, so limits, shortages and the pod's size play no part.

use smol_str::SmolStr;

use super::demand::Asks;
use super::{reach, supply};
use crate::model::PodClass;
use crate::{Catalog, Snapshot};

/// The first pool that suits the class, or else the first usable one, so that the pod still hears why it waits.
pub fn route(cluster: &Snapshot, catalog: &Catalog, class: &PodClass) -> Option<SmolStr> {
    let asks = Asks {
        requirements: Default::default(),
        tolerations: class.tolerations.clone(),
        tolerates_prefer_no_schedule: true,
        host_ports: Vec::new(),
    };
    let pools = supply::usable_pools(cluster, catalog);
    let suited = pools.iter().find(|(pool, market)| {
        let mut terms = class.node_terms.iter().filter(|term| reach::check_own_labels(pool, market, term).is_ok());
        asks.untolerated(&pool.object.spec.template.spec.taints).is_none()
            && terms.any(|term| reach::narrow(pool, market, &reach::permitted(pool, market), term).is_ok())
    });
    suited.or(pools.first()).map(|(pool, _)| pool.name.clone())
}
