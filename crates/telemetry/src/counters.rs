//! Counters that more than one actor feeds, and the zero from which each bounded series starts.
//!
//! `increase` misses the step by which a series appears. Only labels that AWS or the API server word are left to appear.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use itertools::{Itertools, iproduct};
use joiner_api::CapacityType;
use joiner_api::duration::Span;
use joiner_api::node_pool::ConsolidationPolicy;
use joiner_planner::Snapshot;
use joiner_planner::disruption::{Reason, Strategy};
use joiner_planner::gang::GIVEN_BACK;
use joiner_planner::lifecycle::Cause;
use joiner_planner::model::{Claim, Fault, Pool};
use metrics::{Label, counter};
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::cloud;

/// The kinds of notice that end a node.
const NOTICES: [&str; 5] = [
    "spot_interrupted",
    "scheduled_change",
    "instance_stopped",
    "instance_terminated",
    "capacity_reservation_interrupted",
];
/// Why the holder of the duties deletes a claim.
const OF_DUTIES: [&str; 6] =
    ["instance_status", "system_status", "event_status", "capacity_block_ending", "garbage_collected", GIVEN_BACK];
const CONTROLLERS: [&str; 6] =
    ["provisioner", "disruption", "nodeclaim.lifecycle", "node.termination", "interruption", "catalog"];

/// The pools whose counters have been started, each with the zones, capacity types and terms that they were started for.
#[derive(Default)]
pub struct PoolCounters(BTreeMap<SmolStr, [BTreeSet<String>; 3]>);

impl PoolCounters {
    pub fn has(&self, pool: &str) -> bool {
        self.0.contains_key(pool)
    }

    pub fn open(&mut self, cluster: &Snapshot, pool: &Pool) {
        let status = cluster.node_classes.get(pool.node_class()).and_then(|class| class.status.as_ref());
        let zones = status.iter().flat_map(|status| &status.subnets).map(|subnet| subnet.zone.clone()).collect();
        let reserves = status.is_some_and(|status| !status.capacity_reservations.is_empty());
        let sold =
            [CapacityType::OnDemand, CapacityType::Spot].into_iter().chain(reserves.then_some(CapacityType::Reserved));
        let allowed = sold
            .map(CapacityType::as_str)
            .filter(|it| pool.requirements.allows(joiner_api::labels::CAPACITY_TYPE, Some(it)));
        let grace = pool.object.spec.template.spec.termination_grace_period.as_ref();
        let terms =
            [zones, allowed.map(Into::into).collect(), [policy(pool), termination_mode(grace)].map(Into::into).into()];
        if self.0.insert(pool.name.clone(), terms.clone()).as_ref() != Some(&terms) {
            let [zones, capacity_types, _] = terms.each_ref().map(|all| all.iter().map(String::as_str).collect_vec());
            open_pool(pool, &zones, &capacity_types, termination_mode(grace));
        }
    }
}

/// Starts a series for each combination of the labels' values.
fn open(name: &'static str, labels: &[(&'static str, &[&str])]) {
    let each = labels.iter().map(|&(key, values)| values.iter().map(move |value| Label::new(key, value.to_string())));
    each.multi_cartesian_product().for_each(|labels| counter!(name, labels).increment(0));
}

fn open_pool(object: &Pool, zones: &[&str], capacity_types: &[&str], mode: &'static str) {
    let name = object.name.as_str();
    let (pool, zone, capacity_type) = (("nodepool", &[name][..]), ("zone", zones), ("capacity_type", capacity_types));
    let voluntary = Reason::ALL.iter().map(|reason| reason.method().label).collect_vec();
    let ends = [&voluntary[..], &Cause::LABELS, &NOTICES, &OF_DUTIES].concat();
    let births = [&voluntary[..], &["provisioned"]].concat();
    for name in [
        "karpenter_nodes_created",
        "karpenter_nodes_drained_total",
        "karpenter_consolidation_pods_evicted_total",
        "karpenter_nodepools_cost_tracker_errors_total",
        "joiner_consolidation_saved_microdollars_per_hour_total",
    ] {
        open(name, &[pool]);
    }
    open("karpenter_nodes_created_total", &[pool, zone]);
    open("karpenter_nodes_terminated_total", &[pool, zone]);
    open("karpenter_nodes_terminated", &[pool, ("reason", &ends)]);
    open(
        "karpenter_nodeclaims_created_total",
        &[("reason", &births), pool, ("min_values_relaxed", &["false", "true"])],
    );
    for (reason, capacity_type) in iproduct!(&ends, capacity_types) {
        count_ends(disruption_labels(reason, name, Some(object), capacity_type, mode), 0, 0);
    }
    [cloud::UNKNOWN, cloud::NO_CAPACITY]
        .into_iter()
        .for_each(|error| cloud::errors("Create", error, name).increment(0));
    let ways = ("terminate_first_reason", &["static-at-limit", "no-reserved-capacity"][..]);
    open(
        "karpenter_voluntary_disruption_terminate_first_decisions_total",
        &[pool, ("reason", &["drifted", "unhealthy"]), ways],
    );
    open("karpenter_nodeclaims_terminated_total", &[pool, capacity_type, zone]);
    open(
        "karpenter_consolidation_moves_total",
        &[("decision", &["approved", "rejected"]), pool, ("policy", &["Balanced"])],
    );
    open("joiner_setbacks_total", &[pool, ("cause", &Fault::ALL.map(Fault::as_str))]);
    for mut labels in decisions() {
        labels.push(Label::new("nodepool", name.to_owned()));
        counter!("karpenter_voluntary_disruption_decisions_by_nodepool_total", labels).increment(0);
    }
}

/// Does the same for the counters of the whole replica.
pub fn open_replica() {
    let messages = [&NOTICES[..], &["rebalance_recommendation", "no_op"]].concat();
    let drains = Reason::ALL.iter().map(|reason| reason.method().name).chain(["Forceful Termination"]).collect_vec();
    counter!("joiner_membership_lapses_total").increment(0);
    counter!("karpenter_interruption_deleted_messages_total").increment(0);
    open("joiner_nodepool_handovers_total", &[("change", &["acquired", "released", "lost"])]);
    open("karpenter_nodes_reboots_total", &[("result", &["succeeded", "provider_error", "recovery_timeout"])]);
    let results = ["updated", "skipped_notfound", "skipped_conflict", "error"];
    open("karpenter_pod_deletion_cost_pod_annotation_writes_total", &[("result", &results)]);
    open("joiner_surges_total", &[("outcome", &["completed", "abandoned", "skipped"])]);
    open("karpenter_interruption_received_messages_total", &[("message_type", &messages)]);
    let categories = ["InstanceStatus", "SystemStatus", "EventStatus"];
    open("karpenter_interruption_instance_status_unhealthy_total", &[("category", &categories)]);
    open("karpenter_pods_drained_total", &[("reason", &drains)]);
    open("karpenter_pods_eviction_requests_total", &[("code", &["200", "404", "409", "429", "500"])]);
    let kinds = ["", "empty", "single", "multi"];
    open("karpenter_voluntary_disruption_failed_validations_total", &[("consolidation_type", &kinds)]);
    open("controller_runtime_reconcile_total", &[("controller", &CONTROLLERS), ("result", &["success", "error"])]);
    open("controller_runtime_reconcile_errors_total", &[("controller", &CONTROLLERS)]);
    for labels in decisions() {
        counter!("karpenter_voluntary_disruption_decisions_total", labels.clone()).increment(0);
        counter!("karpenter_voluntary_disruption_queue_failures_total", labels).increment(0);
    }
    for method in cloud::METHODS {
        cloud::errors(method, cloud::UNKNOWN, "").increment(0);
    }
    let _registered = metrics::histogram!("karpenter_interruption_message_queue_duration_seconds");
}

fn decisions() -> impl Iterator<Item = Vec<Label>> {
    let all = iproduct!(Reason::ALL, [1, 2], [false, true]);
    let possible = all.filter(|(reason, _, replaces)| !(*replaces && reason.strategy() == Strategy::Delete));
    let usual = possible.map(|(&reason, nodes, replaces)| decision_labels(reason, nodes, decision(replaces)));
    let gated =
        [(Reason::Drifted, "terminate-first"), (Reason::Unhealthy, "terminate-first"), (Reason::Unhealthy, "reboot")];
    usual.chain(gated.map(|(reason, decision)| decision_labels(reason, 1, decision)))
}

/// Counts a claim that is deleted, and the pods that it displaces.
pub fn count_disrupted(cluster: &Snapshot, claim: &Claim, reason: &str) {
    let (pool, capacity_type) = (cluster.pools.get(&claim.pool), claim.label(joiner_api::labels::CAPACITY_TYPE));
    let labels = disruption_labels(
        reason,
        &claim.pool,
        pool.map(AsRef::as_ref),
        capacity_type.unwrap_or_default(),
        mode_of(claim),
    );
    let pods = cluster.nodes_of(claim).flat_map(|node| cluster.pods_on(&node.name));
    count_ends(labels, 1, pods.filter(|pod| pod.is_reschedulable()).count() as u64);
}

fn count_ends(labels: [(&'static str, String); 5], claims: u64, pods: u64) {
    counter!("karpenter_nodeclaims_disrupted_total", &labels).increment(claims);
    counter!("karpenter_pods_disruption_initiated_total", &labels).increment(pods);
}

fn disruption_labels(
    reason: &str,
    name: &str,
    pool: Option<&Pool>,
    capacity_type: &str,
    mode: &str,
) -> [(&'static str, String); 5] {
    let saves = Reason::ALL.iter().any(|it| it.saves() && it.method().label == reason);
    let labels = [
        ("reason", reason),
        ("nodepool", name),
        ("capacity_type", capacity_type),
        ("consolidation_policy", pool.filter(|_| saves).map_or("", policy)),
        ("termination_mode", mode),
    ];
    labels.map(|(key, value)| (key, value.to_owned()))
}

fn policy(pool: &Pool) -> &'static str {
    match pool.object.spec.disruption.consolidation_policy {
        ConsolidationPolicy::WhenEmpty => "when_empty",
        ConsolidationPolicy::WhenEmptyOrUnderutilized => "when_empty_or_underutilized",
        ConsolidationPolicy::Balanced => "balanced",
    }
}

/// The label `termination_mode`.
pub fn mode_of(claim: &Claim) -> &'static str {
    termination_mode(claim.object.spec.termination_grace_period.as_ref())
}

fn termination_mode(grace: Option<&Span>) -> &'static str {
    match grace.and_then(Span::duration) {
        None => "graceful",
        Some(Duration::ZERO) => "forceful",
        Some(_) => "eventual",
    }
}

/// Of a command that removes so many nodes.
pub fn decision_labels(reason: Reason, nodes: usize, decision: &'static str) -> Vec<Label> {
    vec![
        Label::new("decision", decision),
        Label::new("reason", reason.method().label),
        Label::new("consolidation_type", consolidation_type(reason, nodes)),
    ]
}

pub fn decision(replaces: bool) -> &'static str {
    if replaces { "replace" } else { "delete" }
}

pub fn consolidation_type(reason: Reason, nodes: usize) -> &'static str {
    match reason.strategy() {
        Strategy::Replace => "",
        Strategy::Delete => "empty",
        Strategy::Repack if nodes > 1 => "multi",
        Strategy::Repack => "single",
    }
}

/// Counts one pass of an actor under the names that dashboards for controller-runtime read.
pub fn reconciled(controller: &'static str, began: Instant, succeeded: bool) {
    let result = if succeeded { "success" } else { "error" };
    counter!("controller_runtime_reconcile_total", "controller" => controller, "result" => result).increment(1);
    counter!("controller_runtime_reconcile_errors_total", "controller" => controller).increment(u64::from(!succeeded));
    metrics::histogram!("controller_runtime_reconcile_time_seconds", "controller" => controller)
        .record(began.elapsed());
}
