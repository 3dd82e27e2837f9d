//! A NodePool's status.

use std::collections::VecDeque;

use jiff::Timestamp;
use joiner_api::conditions::{self, ConditionState, Status};
use joiner_api::node_pool::NodePoolStatus;
use joiner_api::{EC2NodeClass, Resources, resources, validation};

use super::usage;
use crate::Snapshot;
use crate::disruption::budget;
use crate::model::Pool;

/// Whether the pool's last few claims registered or timed out.
#[derive(Debug, Clone, Default)]
pub struct Outcomes {
    /// Of the pool and its class. An edit to either may have cured the fault.
    generations: Option<(Option<i64>, Option<i64>)>,
    recent: VecDeque<bool>,
    verdict: Option<ConditionState>,
}

impl Outcomes {
    /// Forgets what an edit has made stale. On first sight it resumes from the pool's condition.
    pub fn follow(&mut self, cluster: &Snapshot, pool: &Pool) {
        let class = cluster.node_classes.get(pool.node_class());
        let current = (pool.object.metadata.generation, class.and_then(|class| class.metadata.generation));
        match self.generations.replace(current) {
            Some(last) if last == current => {}
            Some(_) => *self = Self { generations: self.generations, ..Self::default() },
            None => {
                let status = pool.object.status.as_ref().filter(|s| s.node_class_observed_generation == current.1);
                let told = status.and_then(|s| conditions::get(&s.conditions, conditions::NODE_REGISTRATION_HEALTHY));
                match told.filter(|told| told.observed_generation == current.0) {
                    Some(told) if told.status == "True" => self.succeeded(),
                    Some(told) if told.status == "False" => {
                        self.push(false);
                        self.failed(&told.reason, &told.message);
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn succeeded(&mut self) {
        if !self.push(true) {
            self.verdict = Some(ConditionState::yes());
        }
    }

    pub fn failed(&mut self, reason: &str, message: &str) {
        if self.push(false) {
            self.verdict = Some(ConditionState::no(reason, message));
        }
    }

    pub fn is_failing(&self) -> bool {
        self.recent.iter().filter(|registered| !**registered).count() >= 2
    }

    fn push(&mut self, registered: bool) -> bool {
        self.recent.push_front(registered);
        self.recent.truncate(4);
        self.is_failing()
    }
}

/// The status that the pool should have.
pub fn pool_status(cluster: &Snapshot, pool: &Pool, outcomes: &Outcomes, now: Timestamp) -> NodePoolStatus {
    let (mut status, metadata) = (pool.object.status.clone().unwrap_or_default(), &pool.object.metadata);
    let class = cluster.node_classes.get(pool.node_class());
    let valid = match validation::validate_pool(&pool.object.spec) {
        Ok(()) => ConditionState::yes(),
        Err(faults) => ConditionState::no("NodePoolValidationFailed", faults.to_string()),
    };
    let untried = || ConditionState::unknown("AwaitingReconciliation", "No node has registered since the last change");
    for (kind, verdict) in [
        (conditions::VALIDATION_SUCCEEDED, valid),
        (conditions::NODE_CLASS_READY, class_readiness(pool.node_class(), class.map(AsRef::as_ref))),
        (conditions::NODE_REGISTRATION_HEALTHY, outcomes.verdict.clone().unwrap_or_else(untried)),
    ] {
        conditions::set(&mut status.conditions, kind, verdict, metadata, now);
    }
    match budget::halt(cluster, pool) {
        Some(halt) => {
            let halted = ConditionState::new(Status::True, "SuccessorNotReady", halt.to_string());
            conditions::set(&mut status.conditions, conditions::ROLL_HALTED, halted, metadata, now)
        }
        None => conditions::remove(&mut status.conditions, conditions::ROLL_HALTED),
    };
    conditions::summarize(&mut status.conditions, &conditions::POOL_PARTS, metadata, now);
    status.node_class_observed_generation = class.and_then(|class| class.metadata.generation);
    let used = usage(cluster, &pool.name);
    status.nodes = used.get(resources::NODES);
    // Another spelling of the same amounts is no reason to write.
    if Resources::parse(&status.resources).ok().as_ref() != Some(&used) {
        status.resources = used.to_quantities();
    }
    status
}

fn class_readiness(name: &str, class: Option<&EC2NodeClass>) -> ConditionState {
    let Some(class) = class else {
        return ConditionState::no("NodeClassNotFound", format!("EC2NodeClass {name} does not exist"));
    };
    if class.metadata.deletion_timestamp.is_some() {
        return ConditionState::no("NodeClassTerminating", format!("EC2NodeClass {name} is being deleted"));
    }
    match class.status.as_ref().and_then(|status| conditions::get(&status.conditions, conditions::READY)) {
        Some(ready) if ready.status == "True" => ConditionState::yes(),
        Some(ready) if ready.status == "False" => ConditionState::no(&ready.reason, &ready.message),
        _ => ConditionState::no("NodeClassReadinessUnknown", format!("EC2NodeClass {name} is not resolved yet")),
    }
}
