//! Shortages that are wider than one offering, or that hold for one pool only.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_api::{Offering, Shortage};
use smol_str::SmolStr;

use super::{Shortages, TypeTable};

impl Shortages {
    /// Each quota is spelled out over the types in the tables, so that a plan looks up nothing but names.
    pub fn new(
        shortages: impl IntoIterator<Item = Shortage>,
        quotas: &[SpentQuota],
        of_pools: impl IntoIterator<Item = PoolShortage>,
        type_tables: &BTreeMap<SmolStr, Arc<TypeTable>>,
    ) -> Self {
        let type_tables =
            type_tables.values().filter(|_| !quotas.is_empty()).unique_by(|type_table| Arc::as_ptr(type_table));
        let types = type_tables.flat_map(|type_table| type_table.types()).unique_by(|kind| kind.name.clone());
        let over_quota = types.flat_map(|kind| {
            let spent = quotas.iter().filter(|quota| quota.rules_out(kind)).map(|quota| quota.capacity_type).unique();
            spent.map(|capacity_type| Shortage {
                capacity_type: Some(capacity_type),
                instance_type: Some(kind.name.clone()),
                zone: None,
                node_class: None,
            })
        });
        let by_pool = of_pools.into_iter().map(|own| (own.pool, own.shortage)).into_grouping_map().collect::<Vec<_>>();
        let of_pools = by_pool.into_iter().map(|(pool, own)| (pool, own.into_iter().collect())).collect();
        Self { of_pools, ..shortages.into_iter().chain(over_quota).collect() }
    }

    /// For one pool, or for all.
    pub fn add(&mut self, pool: Option<&SmolStr>, shortage: Shortage) {
        let own = match pool {
            Some(pool) => self.of_pools.entry(pool.clone()).or_default(),
            None => self,
        };
        match shortage.instance_type.clone() {
            Some(name) => own.of_type.entry(name).or_default().push(shortage),
            None => own.of_all_types.push(shortage),
        }
    }

    /// As [`Self::cover`], and with what only this pool avoids.
    pub fn cover_in(&self, pool: &str, node_class: &str, instance_type: &str, offering: &Offering) -> bool {
        let covers = |shortages: &Self| shortages.cover(node_class, instance_type, offering);
        covers(self) || self.of_pools.get(pool).is_some_and(covers)
    }
}
