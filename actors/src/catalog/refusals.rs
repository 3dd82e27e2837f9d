//! Tells every replica what a launch has found that the cloud will not sell.

use std::time::Duration;

use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_api::{CapacityType, labels};
use joiner_cloud::Launched;
use smol_str::SmolStr;

use super::Fact;
use crate::Replica;
use crate::replica::SHORTAGE_LASTS;

/// Long enough for the refused pods to be planned again, even on a slow API server. Pods that can use only spot wait
/// this long before smaller types are tried for them.
const ALL_SIZES_LAST: Duration = Duration::from_secs(45);

impl Replica {
    pub(crate) fn report_refusals(&self, pool: &SmolStr, launched: &Launched) {
        let Launched { shortages, quotas, failing, refusal, .. } = launched;
        let own = failing.iter().map(|shortage| PoolShortage { pool: pool.clone(), shortage: shortage.clone() });
        let facts = (shortages.iter().cloned().map(Fact::Shortage))
            .chain(quotas.iter().cloned().map(Fact::SpentQuota))
            .chain(own.map(Fact::PoolShortage));
        let facts: Vec<_> = facts.collect();
        if facts.is_empty() {
            return;
        }
        self.0.stock.report(facts, SHORTAGE_LASTS);
        // Finding what is left of a quota takes a round of launches for each size. Pods that could have on-demand
        // nodes should not wait for that.
        let on_demand = Some(CapacityType::OnDemand.as_str());
        let has_fallback =
            self.snapshot().pools.values().any(|it| it.requirements.allows(labels::CAPACITY_TYPE, on_demand));
        let spot = quotas.iter().filter(|quota| quota.capacity_type == CapacityType::Spot && quota.vcpus > 1);
        if refusal.is_some() && has_fallback {
            let all_sizes = spot.map(|quota| Fact::SpentQuota(SpentQuota { vcpus: 0, ..quota.clone() }));
            self.0.stock.report(all_sizes, ALL_SIZES_LAST);
        }
    }
}
