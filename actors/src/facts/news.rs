//! The facts that follow from what the cloud has just done, each with how long it holds.

use std::time::Duration;

use joiner_api::instance_type::{PoolShortage, SpentQuota};
use joiner_api::{CapacityType, Shortage, labels};
use joiner_cloud::Launched;
use joiner_planner::Snapshot;
use joiner_planner::catalog::Reclaim;
use joiner_planner::model::Claim;
use smol_str::SmolStr;

use super::Fact;

/// As long as Karpenter avoids an offering that was sold out.
pub const SHORTAGE_LASTS: Duration = Duration::from_mins(3);
/// Long enough for the refused pods to be planned again, even on a slow API server. Pods that can use only spot wait
/// this long before smaller types are tried for them.
const ALL_SIZES_LAST: Duration = Duration::from_secs(45);

/// What a launch has found that the cloud will not sell.
pub(crate) fn refusals(cluster: &Snapshot, pool: &SmolStr, launched: &Launched) -> Vec<(Fact, Duration)> {
    let Launched { shortages, quotas, failing, refusal, .. } = launched;
    let own = failing.iter().map(|shortage| PoolShortage { pool: pool.clone(), shortage: shortage.clone() });
    let facts = (shortages.iter().cloned().map(Fact::Shortage))
        .chain(quotas.iter().cloned().map(Fact::SpentQuota))
        .chain(own.map(Fact::PoolShortage));
    // Finding what is left of a quota takes a round of launches for each size. Pods that could have on-demand
    // nodes should not wait for that.
    let on_demand = Some(CapacityType::OnDemand.as_str());
    let has_fallback = || cluster.pools.values().any(|it| it.requirements.allows(labels::CAPACITY_TYPE, on_demand));
    let spot = quotas.iter().filter(|quota| quota.capacity_type == CapacityType::Spot && quota.vcpus > 1);
    let all_sizes = (spot.filter(|_| refusal.is_some() && has_fallback()))
        .map(|quota| (Fact::SpentQuota(SpentQuota { vcpus: 0, ..quota.clone() }), ALL_SIZES_LAST));
    facts.map(|fact| (fact, SHORTAGE_LASTS)).chain(all_sizes).collect()
}

/// The offering of an instance that is taken back is a shortage. If it is spot, pools that opt in avoid it for longer.
pub(crate) fn reclaimed(cluster: &Snapshot, claim: &Claim, capacity_type: CapacityType) -> Vec<(Fact, Duration)> {
    let Some((kind, zone)) = claim.label(labels::INSTANCE_TYPE).zip(claim.label(labels::ZONE)) else {
        return Vec::new();
    };
    let shortage = Shortage {
        capacity_type: Some(capacity_type),
        instance_type: Some(kind.into()),
        zone: Some(zone.into()),
        node_class: None,
    };
    let mut facts = vec![(Fact::Shortage(shortage), SHORTAGE_LASTS)];
    if capacity_type == CapacityType::Spot && cluster.pools.values().any(|pool| pool.tuning.spot_avoid_reclaimed) {
        facts.extend(Reclaim::marks(kind, zone).into_iter().map(|mark| (Fact::Reclaimed(mark.clone()), mark.lasts())));
    }
    facts
}
