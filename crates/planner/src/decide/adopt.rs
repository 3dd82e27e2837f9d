//! The writes with which Joiner takes a cluster over and keeps its conditions, made to a copy.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::labels::annotations;
use joiner_api::{EC2NodeClass, NodeClaim, hash};

use crate::disruption::drift::{DriftStatus, InstanceFacts, Judge};
use crate::disruption::timers::Activity;
use crate::lifecycle::{CLASS_STAMP, Stamp};
use crate::model::Claim;
use crate::{Catalog, Snapshot};

/// Only for what a [`Claim`] does not keep a copy of.
pub(crate) fn amend(cluster: &mut Snapshot, claim: &Claim, change: impl FnOnce(&mut NodeClaim)) {
    let mut claim = claim.clone();
    change(&mut claim.object);
    cluster.put_claim(claim);
}

/// Karpenter's hashes have another version. Claims get Joiner's, so that only a later edit makes them differ.
pub fn restamp(cluster: &mut Snapshot) {
    for claim in cluster.claims().clone().values() {
        let (pool, class) = (cluster.pools.get(&claim.pool), cluster.node_classes.get(claim.node_class()));
        let of_pool = pool.map(|pool| Stamp::restamp_for_pool(claim, pool));
        let of_class = class
            .filter(|_| CLASS_STAMP.is_foreign(claim))
            .map(|class| CLASS_STAMP.restamp(claim, &class.metadata, &hash::class_stamp(class)));
        let stamps: Vec<_> = of_pool.into_iter().chain(of_class).flatten().map(|(key, it)| (key.into(), it)).collect();
        if !stamps.is_empty() {
            amend(cluster, claim, |object| object.metadata.annotations.get_or_insert_default().extend(stamps));
        }
    }
}

/// [`restamp`] must come first, as it reads the old stamp. A class that is not accepted keeps that one.
pub fn stamp_class(class: &mut EC2NodeClass, is_accepted: bool) {
    let mut stamp = if is_accepted { CLASS_STAMP.of(&hash::class_stamp(class)) } else { Default::default() };
    stamp.insert(annotations::HASH_BASELINE, hash::baseline(class));
    class.metadata.annotations.get_or_insert_default().extend(stamp.into_iter().map(|(key, it)| (key.into(), it)));
}

pub(crate) fn stamp_classes(cluster: &mut Snapshot) {
    for name in cluster.node_classes.clone().keys() {
        stamp_class(Arc::make_mut(&mut cluster.node_classes[name]), true);
    }
}

pub(crate) fn mark_drift<'i>(
    cluster: &mut Snapshot,
    catalog: &Catalog,
    instance_of: impl Fn(&Claim) -> Option<&'i InstanceFacts>,
    now: Timestamp,
) {
    let before = cluster.clone();
    let judge = Judge::new(&before, catalog, now);
    for claim in before.claims().values().filter(|claim| !claim.is_deleting()) {
        let verdict = match judge.verdict(claim, instance_of(claim)) {
            DriftStatus::Drifted(drift) => Some(ConditionState::new(Status::True, drift.reason(), drift.to_string())),
            DriftStatus::Current if claim.is(conditions::DRIFTED) => None,
            DriftStatus::Current | DriftStatus::Unknown => continue,
        };
        set_condition(cluster, claim, conditions::DRIFTED, verdict, now);
    }
}

pub fn run_timers(cluster: &mut Snapshot, now: Timestamp) {
    let before = cluster.clone();
    for claim in before.claims().values() {
        let Some((node, pool)) = before.node_of(claim).zip(before.pools.get(&claim.pool)) else { continue };
        let due = Activity::first_seen(before.pods_on(&node.name), now).consolidatable_at(claim, pool);
        let is_due = due.is_some_and(|due| due <= now);
        if is_due != claim.is(conditions::CONSOLIDATABLE) {
            let verdict = if is_due { ConditionState::yes() } else { ConditionState::no("NotYet", "") };
            set_condition(cluster, claim, conditions::CONSOLIDATABLE, Some(verdict), now);
        }
    }
}

/// `None` removes it.
pub fn set_condition(cluster: &mut Snapshot, claim: &Claim, kind: &str, to: Option<ConditionState>, now: Timestamp) {
    amend(cluster, claim, |object| {
        let list = &mut object.status.get_or_insert_default().conditions;
        match to {
            Some(verdict) => conditions::set(list, kind, verdict, &object.metadata, now),
            None => conditions::remove(list, kind),
        };
    });
}
