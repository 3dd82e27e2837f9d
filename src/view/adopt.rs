//! The writes with which Joiner takes a cluster over, made to a copy: hashes, statuses and conditions.

use std::sync::Arc;

use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::ec2_node_class::KubeletFault;
use joiner_cloud::{CatalogFile, TypeSettings};
use joiner_planner::Snapshot;
pub(super) use joiner_planner::decide::adopt::{restamp, run_timers};
use joiner_planner::decide::adopt::{set_condition, stamp_class};
use joiner_planner::disruption::drift::{self, Drift, Judge};
use joiner_planner::lifecycle::{Outcomes, pool_status};

use super::View;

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
        stamp_class(&mut class, verdict.is_ok());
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
                set_condition(&mut view.cluster, claim, conditions::DRIFTED, Some(verdict), view.now);
            }
            _ => {}
        }
    }
}
