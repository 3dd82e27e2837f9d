//! Tells every replica where the cloud has taken an instance back.

use joiner_api::{CapacityType, Shortage, labels};
use joiner_planner::catalog::Reclaim;
use joiner_planner::model::Claim;

use super::Fact;
use crate::Replica;

impl Replica {
    /// The claim's offering is a shortage for a while. If it is spot, pools that opt in avoid it for longer.
    pub(crate) fn report_reclaimed(&self, claim: &Claim, capacity_type: CapacityType) {
        let Some((kind, zone)) = claim.label(labels::INSTANCE_TYPE).zip(claim.label(labels::ZONE)) else { return };
        let (instance_type, node_class) = (Some(kind.into()), None);
        self.report_shortages([Shortage {
            capacity_type: Some(capacity_type),
            instance_type,
            zone: Some(zone.into()),
            node_class,
        }]);
        let is_wanted = || self.snapshot().pools.values().any(|pool| pool.tuning.spot_avoid_reclaimed);
        if capacity_type == CapacityType::Spot && is_wanted() {
            for mark in Reclaim::marks(kind, zone) {
                let lasts = mark.lasts();
                self.0.stock.report([Fact::Reclaimed(mark)], lasts);
            }
        }
    }
}
