//! A node's life, from admission to termination.

mod admission;
mod delivery;
mod garbage;
mod health;
mod hints;
mod holds;
mod limits;
mod options;
mod places;
mod pool_status;
mod reboot;
mod reclaims;
mod sizes;
mod soak;
mod startup;
mod surge;
mod termination;

use std::collections::BTreeMap;
use std::sync::Arc;

use joiner_api::{EC2NodeClass, conditions};
use joiner_planner::lifecycle::{Admitter, Facts, Intake, Next, Policy, Step, next};
use serde_json::{Value, json};

use crate::fixtures::*;

/// The node class `default`, with this status for its `Ready` condition.
struct Class(&'static str);

impl Part for Class {
    fn add_to(self, cluster: &mut Cluster) {
        let ready =
            json!({ "type": "Ready", "status": self.0, "reason": "Why", "message": "", "lastTransitionTime": NOW });
        let status = serde_json::from_value(json!({ "conditions": [ready] })).unwrap();
        cluster.snapshot.node_classes.insert("default".into(), Arc::new(EC2NodeClass { status, ..Default::default() }));
    }
}

/// An unlaunched claim that any type with these CPUs would serve.
fn planned(name: &str, cpus: &str) -> NodeBuilder {
    requiring(
        node(name).stage(Stage::Planned).created(ago(1)),
        json!([expression(CAPACITY_TYPE, "In", &["on-demand"])]),
    )
    .patch_claim(json!({ "spec": { "resources": { "requests": { "cpu": cpus } } } }))
}

fn requiring(claim: NodeBuilder, requirements: Value) -> NodeBuilder {
    claim.patch_claim(json!({ "spec": { "requirements": requirements } }))
}

const CAPACITY_TYPE: &str = joiner_api::labels::CAPACITY_TYPE;

/// Hands `read` the admitter of pool `default`, whose epoch is 5.
fn admitting<T>(cluster: &Cluster, read: impl FnOnce(Admitter) -> T) -> T {
    read(Admitter {
        cluster: &cluster.snapshot,
        catalog: &cluster.catalog(),
        pool: "default",
        type_tables: &BTreeMap::from([("default".into(), cluster.type_table.clone())]),
        charges: &BTreeMap::new(),
        epochs: &BTreeMap::from([("default".into(), 5)]),
        relax_min_values: false,
    })
}

fn admit(cluster: &Cluster) -> Intake {
    let claims: Vec<_> = cluster.snapshot.claims().values().filter(|claim| !claim.is_launched()).cloned().collect();
    admitting(cluster, |admitter| admitter.admit(&claims))
}

/// What is next for claim `a`.
fn decide(cluster: &Cluster, facts: Facts, policy: Policy) -> Next {
    next(&cluster.snapshot, &cluster.claim("a"), &facts, policy, NOW)
}

fn step(cluster: &Cluster) -> Option<Step> {
    decide(cluster, Facts::default(), Policy::default()).step
}

/// The status and reason that a step gives to a condition, as `Status Reason`.
#[track_caller]
fn says(step: &Option<Step>, kind: &str) -> String {
    let Some(Step::SetStatus(status)) = step else { panic!("not a status: {step:?}") };
    conditions::get(&status.conditions, kind)
        .map(|found| format!("{} {}", found.status, found.reason))
        .unwrap_or_default()
}
