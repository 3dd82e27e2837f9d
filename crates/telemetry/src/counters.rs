//! Counters that more than one actor feeds, or that must exist before anything feeds them.

use joiner_planner::disruption::Reason;
use tokio::time::Instant;

use crate::cloud;

/// Starts a pool's counters at zero, so that `increase` sees their first step.
pub fn open_pool(pool: &str) {
    let pool = pool.to_owned();
    metrics::counter!("karpenter_nodes_created", "nodepool" => pool.clone()).increment(0);
    metrics::counter!("karpenter_nodes_terminated", "nodepool" => pool.clone(), "reason" => "deleted").increment(0);
    metrics::counter!("karpenter_consolidation_pods_evicted_total", "nodepool" => pool.clone()).increment(0);
    metrics::counter!("karpenter_nodepools_cost_tracker_errors_total", "nodepool" => pool.clone()).increment(0);
    let savings = Reason::ALL.iter().filter(|reason| reason.saves()).map(|reason| reason.method().label);
    for reason in savings.chain(["insufficient_capacity", "launch_timeout", "nodeclass_not_ready"]) {
        for capacity_type in ["on-demand", "spot"] {
            let labels =
                [("reason", reason.into()), ("nodepool", pool.clone()), ("capacity_type", capacity_type.into())];
            metrics::counter!("karpenter_nodeclaims_disrupted_total", &labels).increment(0);
        }
    }
}

/// Does the same for the counters of the whole replica that alerts read.
pub fn open_replica() {
    const MESSAGE_TYPES: [&str; 6] = [
        "spot_interrupted",
        "rebalance_recommendation",
        "scheduled_change",
        "instance_stopped",
        "instance_terminated",
        "no_op",
    ];
    metrics::counter!("joiner_membership_lapses_total").increment(0);
    for change in ["acquired", "released", "lost"] {
        metrics::counter!("joiner_nodepool_handovers_total", "change" => change).increment(0);
    }
    for method in cloud::METHODS {
        cloud::errors(method, "").increment(0);
    }
    for kind in MESSAGE_TYPES {
        metrics::counter!("karpenter_interruption_received_messages_total", "message_type" => kind).increment(0);
    }
    let _registered = metrics::histogram!("karpenter_interruption_message_queue_duration_seconds");
}

/// Counts one pass of an actor under the names that dashboards for controller-runtime read.
pub fn reconciled(controller: &'static str, began: Instant, succeeded: bool) {
    let result = if succeeded { "success" } else { "error" };
    metrics::counter!("controller_runtime_reconcile_total", "controller" => controller, "result" => result)
        .increment(1);
    metrics::counter!("controller_runtime_reconcile_errors_total", "controller" => controller)
        .increment(u64::from(!succeeded));
    metrics::histogram!("controller_runtime_reconcile_time_seconds", "controller" => controller)
        .record(began.elapsed());
}
