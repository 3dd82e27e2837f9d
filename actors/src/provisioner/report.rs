//! Tells pods where they will run, or why they cannot.

use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use itertools::Itertools;
use joiner_cluster::{Event, Kube, Object, Tenure};
use joiner_planner::model::{Key, Pod};
use joiner_planner::schedule::{Launch, Plan, PoolRefusal, Refusal, Unplaced};
use joiner_telemetry::Series;
use tracing::{Level, debug, enabled, error, info};

use crate::messages::{Planned, Post};

const REFUSAL_EVERY: Duration = Duration::from_mins(5);
const PODS_LOGGED: usize = 5;
const TYPES_LOGGED: usize = 20;

#[derive(Clone)]
pub(crate) struct Reporter {
    pub tenure: Tenure,
    pub gauges: Recipient<Post>,
    pub plans: Recipient<Planned>,
}

impl Reporter {
    pub(super) fn planned(&self, plan: &Plan, took: Duration) {
        let tenure = &self.tenure;
        let (kube, cluster) = (tenure.kube(), tenure.kube().snapshot());
        metrics::histogram!("karpenter_scheduler_scheduling_duration_seconds", "controller" => "provisioner")
            .record(took);
        let served = plan.launches.iter().flat_map(|launch| &launch.pods);
        let placed = served.clone().chain(plan.placements.iter().map(|placement| &placement.pod));
        let real = |pod: &&Arc<Pod>| !pod.is_virtual();
        let unplaced = plan.unplaced.iter().flat_map(|group| &group.pods).filter(real).cloned().collect();
        self.plans.do_send(Planned { placed: placed.filter(real).cloned().collect(), unplaced, at: kube.now() });
        if !plan.launches.is_empty() {
            let pods = served.clone().take(PODS_LOGGED).map(|pod| &pod.key).join(", ");
            info!(NodePool = %tenure.pool(), Pods = pods, duration = ?took, "found provisionable pod(s)");
            info!(nodeclaims = plan.launches.len(), pods = served.count(), "computed new nodeclaim(s) to fit pod(s)");
        }
        for placement in plan.placements.iter().filter(|placement| !placement.pod.is_virtual()) {
            let claim = cluster.claims().get(&placement.host);
            let node = claim.map_or(Some(&placement.host), |claim| cluster.node_of(claim).map(|node| &node.name));
            let names =
                [claim.map(|claim| format!("nodeclaim/{}", claim.name)), node.map(|node| format!("node/{node}"))];
            nominated(kube, &placement.pod, &names.iter().flatten().join(", "));
        }

        for Unplaced { pods, refusal } in &plan.unplaced {
            log_rejections(pods, refusal);
            if let Some(buffer) = buffer_of(pods) {
                if let Some(buffer) = cluster.buffers().get(&buffer).filter(|_| cause(refusal) != "deferred") {
                    let message = format!("Failed to keep room for {} of its pods, {refusal}", pods.len());
                    kube.record(Event::warning(buffer.target(), "FailedScheduling", message).every(REFUSAL_EVERY));
                }
                continue;
            }
            let (first, why) = (pods.first().map(|pod| pod.key.to_string()), refusal.to_string());
            if matches!(refusal, Refusal::Ignored(_)) {
                debug!(Pod = first, pods = pods.len(), reason = why, "ignoring pod");
            } else {
                error!(Pod = first, pods = pods.len(), error = why, "could not schedule pod");
            }
            let message = format!("Failed to schedule pod, {why}");
            for pod in pods {
                let event = Event::warning(pod.target(), "FailedScheduling", message.clone());
                kube.record(event.keyed(cause(refusal)).every(REFUSAL_EVERY));
            }
        }
        if !plan.unplaced.is_empty() {
            for pool in
                cluster.pools.values().filter(|pool| !pool.is_ready() && !pool.is_static() && !pool.is_deleting())
            {
                error!(NodePool = %pool.name, "ignoring nodepool, not ready");
            }
        }
        if plan.unplaced.iter().any(|group| group.refusal == Refusal::NoUsablePool) {
            info!("no dynamic nodepools found");
        }
        let by_pool = plan.unplaced.iter().flat_map(|group| group.refusal.by_pool());
        let typeless = by_pool.filter(|(_, why)| matches!(why, PoolRefusal::NoTypes | PoolRefusal::MinValues { .. }));
        for (pool, why) in
            typeless.unique_by(|it| &it.0).filter_map(|(name, why)| Some((cluster.pools.get(name)?, why)))
        {
            info!(NodePool = %pool.name, "skipping, nodepool requirements filtered out all instance types");
            let mut message =
                String::from("NodePool requirements filtered out all compatible available instance types");
            if *why != PoolRefusal::NoTypes {
                message += &format!(" due to minValues incompatibility: {why}");
            }
            kube.record(
                Event::warning(pool.target(), "NoCompatibleInstanceTypes", message).every(Duration::from_mins(1)),
            );
        }
        self.unplaced(&plan.unplaced);
    }

    pub(super) fn queued(&self, pods: &[Arc<Pod>]) {
        let count = pods.iter().filter(|pod| !pod.is_virtual() && !self.tenure.pool().is_empty()).count();
        self.post("karpenter_scheduler_queue_depth", [Series::new(&[("controller", "provisioner")], count as f64)]);
    }

    pub(super) fn unplaced(&self, unplaced: &[Unplaced]) {
        let unplaced = || unplaced.iter().filter(|group| buffer_of(&group.pods).is_none());
        let waiting = |Unplaced { pods, refusal }: &Unplaced| {
            Series::new(&[("nodepool", self.tenure.pool()), ("reason", cause(refusal))], pods.len() as f64)
        };
        self.post("joiner_pods_waiting", unplaced().map(waiting));
        let count = |ignored| {
            let groups = unplaced().filter(|group| matches!(group.refusal, Refusal::Ignored(_)) == ignored);
            groups.map(|group| group.pods.len()).sum::<usize>()
        };
        let (ignored, unschedulable) = (count(true), count(false));
        self.post("karpenter_scheduler_ignored_pods_count", [Series::new(&[], ignored as f64)]);
        let series = Series::new(&[("controller", "provisioner")], unschedulable as f64);
        self.post("karpenter_scheduler_unschedulable_pods_count", [series]);
    }

    fn post(&self, gauge: &'static str, series: impl IntoIterator<Item = Series>) {
        self.gauges.do_send(Post::new(&self.tenure, gauge, series));
    }
}

fn buffer_of(pods: &[Arc<Pod>]) -> Option<Key> {
    pods.first()?.buffer()
}

fn log_rejections(pods: &[Arc<Pod>], refusal: &Refusal) {
    let Refusal::Pools(pools) = refusal else { return };
    for pod in pods.iter().take_while(|_| enabled!(Level::DEBUG)) {
        for (pool, reason) in pools {
            debug!(Pod = %pod.key, NodePool = %pool, %reason, "nodepool rejected pod");
        }
    }
}

pub(super) fn launching(kube: &Kube, launch: &Launch, claim: &str) {
    if let Some(commitment) = &launch.commitment {
        info!(NodeClaim = claim, %commitment, "filling commitment");
    }
    if launch.headroom > 0 {
        info!(NodeClaim = claim, pods = launch.headroom, "keeping headroom for expected pod(s)");
    }
    debug!(
        NodeClaim = claim,
        instance_types = launch.instance_types().take(TYPES_LOGGED).map(|kind| &kind.name).join(", "),
        price = launch.price,
        "chose instance types"
    );
    let host = format!("nodeclaim/{claim}");
    launch.pods.iter().filter(|pod| !pod.is_virtual()).for_each(|pod| nominated(kube, pod, &host));
}

fn nominated(kube: &Kube, pod: &Pod, host: &str) {
    kube.record(Event::normal(pod.target(), "Nominated", format!("Pod should schedule on: {host}")));
}

/// The most telling cause, as one of a few words.
fn cause(refusal: &Refusal) -> &'static str {
    let pools = match refusal {
        Refusal::Ignored(_) => return "ignored",
        Refusal::NoUsablePool => return "no_usable_pool",
        Refusal::Pools(pools) => pools,
    };
    let telling = pools.iter().find_map(|(_, refusal)| match refusal {
        PoolRefusal::Limit { .. } | PoolRefusal::SharedLimit(_) => Some("limit"),
        PoolRefusal::BackingOff(_) => Some("backing_off"),
        PoolRefusal::SoldOut => Some("sold_out"),
        PoolRefusal::TooLarge { .. } => Some("too_large"),
        PoolRefusal::Topology { .. } => Some("topology"),
        PoolRefusal::Deferred => Some("deferred"),
        _ => None,
    });
    telling.unwrap_or("incompatible")
}
