//! Tells pods where they will run, or why they cannot.

use std::time::Duration;

use itertools::Itertools;
use joiner_planner::model::Pod;
use joiner_planner::schedule::{Launch, Plan, PoolRefusal, Refusal, Unplaced};
use tracing::{debug, error, info};

use crate::{Event, Object, Replica, Series, Tenure};

const REFUSAL_EVERY: Duration = Duration::from_mins(5);
const PODS_LOGGED: usize = 5;

pub(super) fn planned(tenure: &Tenure, plan: &Plan, took: Duration) {
    let (replica, cluster) = (tenure.replica(), tenure.replica().snapshot());
    metrics::histogram!("karpenter_scheduler_scheduling_duration_seconds", "controller" => "provisioner").record(took);
    let served = plan.launches.iter().flat_map(|launch| &launch.pods);
    tenure.judged(served.clone().chain(plan.placements.iter().map(|placement| &placement.pod)), true);
    if !plan.launches.is_empty() {
        let pods = served.clone().take(PODS_LOGGED).map(|pod| &pod.key).join(", ");
        info!(NodePool = %tenure.pool(), Pods = pods, duration = ?took, "found provisionable pod(s)");
        info!(nodeclaims = plan.launches.len(), pods = served.count(), "computed new nodeclaim(s) to fit pod(s)");
    }
    for placement in &plan.placements {
        let claim = cluster.claims().get(&placement.host);
        let node = claim.map_or(Some(&placement.host), |claim| cluster.node_of(claim).map(|node| &node.name));
        let names = [claim.map(|claim| format!("nodeclaim/{}", claim.name)), node.map(|node| format!("node/{node}"))];
        nominated(replica, &placement.pod, &names.iter().flatten().join(", "));
    }

    for Unplaced { pods, refusal } in &plan.unplaced {
        tenure.judged(pods, false);
        let (first, why) = (pods.first().map(|pod| pod.key.to_string()), refusal.to_string());
        if matches!(refusal, Refusal::Ignored(_)) {
            debug!(Pod = first, pods = pods.len(), reason = why, "ignoring pod");
        } else {
            error!(Pod = first, pods = pods.len(), error = why, "could not schedule pod");
        }
        for pod in pods {
            let message = format!("Failed to schedule pod, {why}");
            replica.record(Event::warning(pod.target(), "FailedScheduling", message).every(REFUSAL_EVERY));
        }
    }
    let by_pool = plan.unplaced.iter().flat_map(|group| match &group.refusal {
        Refusal::Pools(pools) => pools.as_slice(),
        _ => &[],
    });
    let typeless = by_pool.filter(|(_, refusal)| *refusal == PoolRefusal::NoTypes);
    for pool in typeless.filter_map(|(name, _)| cluster.pools.get(name)) {
        let message = "NodePool requirements filtered out all compatible available instance types";
        replica
            .record(Event::warning(pool.target(), "NoCompatibleInstanceTypes", message).every(Duration::from_mins(1)));
    }
    post(tenure, &plan.unplaced);
}

pub(super) fn launching(replica: &Replica, launch: &Launch, claim: &str) {
    let host = format!("nodeclaim/{claim}");
    launch.pods.iter().for_each(|pod| nominated(replica, pod, &host));
}

pub(super) fn nothing_waits(tenure: &Tenure) {
    post(tenure, &[]);
}

fn nominated(replica: &Replica, pod: &Pod, host: &str) {
    replica.record(Event::normal(pod.target(), "Nominated", format!("Pod should schedule on: {host}")));
}

/// The most telling cause, as one of a few words.
fn cause(refusal: &Refusal) -> &'static str {
    let pools = match refusal {
        Refusal::Ignored(_) => return "ignored",
        Refusal::NoUsablePool => return "no_usable_pool",
        Refusal::Pools(pools) => pools,
    };
    let telling = pools.iter().find_map(|(_, refusal)| match refusal {
        PoolRefusal::Limit { .. } => Some("limit"),
        PoolRefusal::SoldOut => Some("sold_out"),
        PoolRefusal::TooLarge { .. } => Some("too_large"),
        PoolRefusal::Topology { .. } => Some("topology"),
        PoolRefusal::Deferred => Some("deferred"),
        _ => None,
    });
    telling.unwrap_or("incompatible")
}

fn post(tenure: &Tenure, unplaced: &[Unplaced]) {
    let waiting = |Unplaced { pods, refusal }: &Unplaced| {
        Series::new(&[("nodepool", tenure.pool()), ("reason", cause(refusal))], pods.len() as f64)
    };
    tenure.post("joiner_pods_waiting", unplaced.iter().map(waiting));
    let count = |ignored| {
        let groups = unplaced.iter().filter(|group| matches!(group.refusal, Refusal::Ignored(_)) == ignored);
        groups.map(|group| group.pods.len()).sum::<usize>()
    };
    let (ignored, unschedulable) = (count(true), count(false));
    tenure.post("karpenter_scheduler_ignored_pods_count", [Series::new(&[], ignored as f64)]);
    let series = Series::new(&[("controller", "provisioner")], unschedulable as f64);
    tenure.post("karpenter_scheduler_unschedulable_pods_count", [series]);
}
