//! Who holds a place in each capacity reservation, and what becomes of a node when its reservation ends.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use joiner_api::ec2_node_class::CapacityReservation;
use joiner_api::{CapacityType, labels};
use smol_str::{SmolStr, ToSmolStr};

use crate::Snapshot;
use crate::model::Claim;

/// EC2 is eventually consistent, so what it says of a younger instance's reservation is not believed.
const SETTLED_AFTER: SignedDuration = SignedDuration::from_mins(1);
/// How long a class may take to say that a block is expiring before its nodes are drained regardless.
const STATUS_LAG: SignedDuration = SignedDuration::from_mins(2);

/// The launched claims in reservations, as the reservation's id and the claim's provider id.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Occupancy(BTreeSet<(SmolStr, SmolStr)>);

impl Occupancy {
    pub fn of(cluster: &Snapshot) -> Self {
        let launched = cluster.claims().values().filter(|claim| claim.is_launched());
        Self(
            launched
                .filter_map(|it| Some((it.labels.get(labels::RESERVATION_ID)?.clone(), it.provider_id.clone())))
                .collect(),
        )
    }

    /// Takes the claims that have launched since `then` off the counts that were made then, whoever launched them.
    pub fn deduct_since(&self, then: &Self, free: &mut BTreeMap<SmolStr, u32>) {
        for (id, _) in self.0.difference(&then.0) {
            free.entry(id.clone()).and_modify(|free| *free = free.saturating_sub(1));
        }
    }

    /// Whether a place may have come free. Only the cloud can tell if it has.
    pub fn has_lost_since(&self, then: &Self) -> bool {
        !then.0.is_subset(&self.0)
    }
}

/// Where the cloud says that a running instance is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Whereabouts {
    pub capacity_type: CapacityType,
    pub placement_group: Option<SmolStr>,
    pub partition: Option<u32>,
    pub launched_at: Timestamp,
}

/// The labels to change on a claim and its Node. `None` removes one.
pub type Relabelling = BTreeMap<&'static str, Option<SmolStr>>;

/// Whether the claim's labels may come to differ from its instance.
pub fn may_need_relabelling(cluster: &Snapshot, claim: &Claim) -> bool {
    let is_placed = || {
        cluster.node_classes.get(claim.node_class()).is_some_and(|class| class.spec.placement_group_selector.is_some())
    };
    claim.is_launched() && !claim.is_deleting() && (is_reserved(claim) || is_placed())
}

/// An instance outlives its reservation as an on-demand one, and EC2 tells the partition that it chose only later.
pub fn relabelling(claim: &Claim, instance: &Whereabouts, now: Timestamp) -> Relabelling {
    let placement = [
        (labels::PLACEMENT_GROUP_ID, instance.placement_group.clone()),
        (labels::PLACEMENT_GROUP_PARTITION, instance.partition.map(|number| number.to_smolstr())),
    ];
    let is_missing =
        |(key, value): &(&str, Option<SmolStr>)| value.is_some() && claim.label(key).is_none_or(str::is_empty);
    let mut changes: Relabelling = placement.into_iter().filter(is_missing).collect();
    let is_settled = now.duration_since(instance.launched_at) >= SETTLED_AFTER;
    if is_reserved(claim) && instance.capacity_type == CapacityType::OnDemand && is_settled {
        changes.insert(labels::CAPACITY_TYPE, Some(CapacityType::OnDemand.as_str().into()));
        changes.extend([(labels::RESERVATION_ID, None), (labels::RESERVATION_TYPE, None)]);
    }
    changes
}

/// The claims to drain because EC2 is about to end their capacity block, each with the block's id.
pub fn in_ending_blocks(cluster: &Snapshot, now: Timestamp) -> Vec<(&Claim, &str)> {
    // The status is what takes a block off sale. Drained any sooner, a node would be replaced within its block.
    let is_due = |held: &&CapacityReservation| held.is_expiring() || held.is_ending(now - STATUS_LAG);
    let statuses = cluster.node_classes.values().flat_map(|class| &class.status);
    let ending = statuses.flat_map(|status| &status.capacity_reservations).filter(is_due);
    let ending: BTreeSet<&str> = ending.map(|held| held.id.as_str()).collect();
    if ending.is_empty() {
        return Vec::new();
    }
    let claims = cluster.claims().values().filter(|claim| claim.deletion().is_none());
    claims.filter_map(|claim| Some((&**claim, *ending.get(claim.label(labels::RESERVATION_ID)?)?))).collect()
}

fn is_reserved(claim: &Claim) -> bool {
    claim.label(labels::CAPACITY_TYPE) == Some(CapacityType::Reserved.as_str())
}
