//! The writes with which Joiner takes a cluster over, made to a copy: hashes, statuses and conditions.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::ec2_node_class::KubeletFault;
use joiner_api::labels::annotations;
use joiner_api::{EC2NodeClass, NodeClaim, hash};
use joiner_cloud::{CatalogFile, TypeSettings};
use joiner_planner::Snapshot;
use joiner_planner::disruption::drift::{self, Drift, Judge};
use joiner_planner::disruption::timers::Activity;
use joiner_planner::lifecycle::{CLASS_STAMP, Outcomes, Stamp, pool_status};
use joiner_planner::model::Claim;
use kube::ResourceExt;

use super::View;

/// Only for annotations and for conditions that a [`Claim`] does not keep a copy of.
fn amend(cluster: &mut Snapshot, claim: &Claim, change: impl FnOnce(&mut NodeClaim)) {
    let mut claim = claim.clone();
    change(&mut claim.object);
    cluster.put_claim(claim);
}

/// Karpenter's hashes have another version. Claims get Joiner's, so that only a later edit makes them differ.
pub(super) fn restamp(cluster: &mut Snapshot) {
    for claim in cluster.claims().clone().values() {
        let (pool, class) = (cluster.pools.get(&claim.pool), cluster.node_classes.get(claim.node_class()));
        let of_pool = pool.map(|pool| Stamp::restamp_for_pool(claim, pool));
        let of_class = class
            .filter(|_| CLASS_STAMP.is_foreign(claim))
            .map(|class| CLASS_STAMP.restamp(claim, &class.metadata, &hash::class_stamp(class)));
        let stamps: Vec<_> = of_pool.into_iter().chain(of_class).flatten().map(|(key, it)| (key.into(), it)).collect();
        if !stamps.is_empty() {
            amend(cluster, claim, |object| object.annotations_mut().extend(stamps));
        }
    }
}

pub(super) fn unresolved(cluster: &Snapshot) -> impl Iterator<Item = String> {
    let unseen = cluster
        .node_classes
        .iter()
        .filter(|(_, class)| class.status.as_ref().is_none_or(|it| it.conditions.is_empty()));
    unseen.map(|(name, _)| {
        format!("No controller has resolved EC2NodeClass {name}. It is taken to be ready in every zone.")
    })
}

/// A class that a controller has judged keeps its verdict, but for its kubelet settings. Any other is taken to find
/// what it selects.
pub(super) fn resolve(cluster: &mut Snapshot, catalog: &CatalogFile, settings: &TypeSettings, now: Timestamp) {
    for (name, class) in cluster.node_classes.clone() {
        let mut class = catalog.resolve(&class);
        let verdict = catalog.check_kubelet(&class, settings);
        let mut stamp = if verdict.is_ok() { CLASS_STAMP.of(&hash::class_stamp(&class)) } else { Default::default() };
        stamp.insert(annotations::HASH_BASELINE, hash::baseline(&class));
        class.annotations_mut().extend(stamp.into_iter().map(|(key, value)| (key.into(), value)));
        let list = &mut class.status.get_or_insert_default().conditions;
        if list.is_empty() {
            conditions::set(list, conditions::READY, ConditionState::yes(), &class.metadata, now);
        }
        judge_kubelet(&mut class, verdict, now);
        cluster.node_classes.insert(name, Arc::new(class));
    }
    for (name, mut pool) in cluster.pools.clone() {
        let mut outcomes = Outcomes::default();
        outcomes.follow(cluster, &pool);
        let status = pool_status(cluster, &pool, &outcomes, now);
        Arc::make_mut(&mut pool).object.status = Some(status);
        cluster.pools.insert(name, pool);
    }
}

fn judge_kubelet(class: &mut EC2NodeClass, verdict: Result<(), KubeletFault>, now: Timestamp) {
    let was_at_fault = kubelet_fault(class).is_some();
    let state = match verdict {
        Err(fault) => ConditionState::no(fault.reason, fault.to_string()),
        Ok(()) if was_at_fault => ConditionState::yes(),
        Ok(()) => return,
    };
    let list = &mut class.status.get_or_insert_default().conditions;
    conditions::set(list, conditions::VALIDATION_SUCCEEDED, state, &class.metadata, now);
    let known: Vec<_> = conditions::CLASS_PARTS.into_iter().filter(|it| conditions::get(list, it).is_some()).collect();
    conditions::summarize(list, &known, &class.metadata, now);
}

/// What the class's condition says against its kubelet settings.
pub fn kubelet_fault(class: &EC2NodeClass) -> Option<&str> {
    let found = conditions::get(&class.status.as_ref()?.conditions, conditions::VALIDATION_SUCCEEDED)?;
    (found.status == "False" && KubeletFault::gives(&found.reason)).then_some(&found.message)
}

/// A mark that a controller has set stays: it can see instances, which these commands cannot.
pub(super) fn judge_drift(view: &mut View) {
    let before = view.cluster.clone();
    let judge = Judge::new(&before, &view.catalog, view.now);
    for claim in before.claims().values().filter(|claim| !claim.is(conditions::DRIFTED) && !claim.is_deleting()) {
        match judge.verdict(claim, None) {
            // These prices are not the account's own, so a type that they lack may be on sale all the same.
            drift::DriftStatus::Drifted(drift) if !matches!(drift, Drift::InstanceType { .. }) => {
                let verdict = ConditionState::new(Status::True, drift.reason(), drift.to_string());
                set_condition(&mut view.cluster, claim, conditions::DRIFTED, verdict, view.now);
            }
            _ => {}
        }
    }
}

pub(super) fn run_timers(view: &mut View) {
    let before = view.cluster.clone();
    for claim in before.claims().values() {
        let Some((node, pool)) = before.node_of(claim).zip(before.pools.get(&claim.pool)) else { continue };
        let due = Activity::first_seen(before.pods_on(&node.name), view.now).consolidatable_at(claim, pool);
        let is_due = due.is_some_and(|due| due <= view.now);
        if is_due != claim.is(conditions::CONSOLIDATABLE) {
            let verdict = if is_due { ConditionState::yes() } else { ConditionState::no("NotYet", "") };
            set_condition(&mut view.cluster, claim, conditions::CONSOLIDATABLE, verdict, view.now);
        }
    }
}

fn set_condition(cluster: &mut Snapshot, claim: &Claim, kind: &str, verdict: ConditionState, now: Timestamp) {
    amend(cluster, claim, |object| {
        conditions::set(&mut object.status.get_or_insert_default().conditions, kind, verdict, &object.metadata, now);
    });
}
