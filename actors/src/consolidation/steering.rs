//! Keeps the soft taints of a pool's Nodes and the deletion costs of their pods, and takes them off when Joiner stops.

use std::time::Duration;

use actix::prelude::*;
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;
use joiner_api::labels::annotations::POD_DELETION_COST;
use joiner_api::{Taint, taints};
use joiner_cluster::{ApiError, Changes, Kind, Object, Tenure};
use joiner_planner::disruption::{self, steer, unsteer};
use joiner_telemetry::Series;
use metrics::counter;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::{debug, error};

use crate::messages::{Post, Unsteer};
use crate::passes::{Alarm, Passes, rest};
use crate::planning::Planner;
use crate::writes::Write;

/// A rollout takes longer than this over each step, so marks that are this old still steer it.
const GATHER: Duration = Duration::from_secs(3);
/// A pass is paid for by a pause this many times as long as it computed, for each pool. All pools together then take
/// a twentieth of a thread at most.
const IDLE_FACTOR: u32 = 20;
/// Protections run out, and budgets open, with no change to the cluster.
const AT_REST: Duration = Duration::from_mins(5);
/// Few, so that they leave the pool's other writes their turn.
const WRITES_AT_ONCE: usize = 4;
/// Many, as the replica has only moments left.
const LAST_WRITES_AT_ONCE: usize = 50;
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const AFTER_REFUSAL: Duration = Duration::from_mins(1);
const PENDING_WRITES: &str = "karpenter_pod_deletion_cost_nodes_with_pending_annotation_writes";

pub(crate) struct Steering {
    tenure: Tenure,
    planner: Planner,
    gauges: Recipient<Post>,
    not_before: Instant,
    alarm: Alarm,
}

impl Steering {
    pub fn new(tenure: &Tenure, planner: Planner, gauges: Recipient<Post>) -> Self {
        Self { tenure: tenure.clone(), planner, gauges, not_before: Instant::now(), alarm: Alarm::default() }
    }
}

impl Actor for Steering {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let own = [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.kube().subscribe(own));
    }
}

impl StreamHandler<Changes> for Steering {
    fn handle(&mut self, _: Changes, ctx: &mut Context<Self>) {
        self.wake(GATHER, ctx);
    }
}

impl Handler<Unsteer> for Steering {
    type Result = AtomicResponse<Self, ()>;

    /// The pass under way goes no further, as the actor attends to nothing else until it stops.
    fn handle(&mut self, _: Unsteer, _: &mut Context<Self>) -> Self::Result {
        let tenure = self.tenure.clone();
        AtomicResponse::new(Box::pin(clear(tenure).into_actor(self).map(|(), _, ctx| ctx.stop())))
    }
}

impl Passes for Steering {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let (tenure, planner, gauges) = (self.tenure.clone(), self.planner.clone(), self.gauges.clone());
        if !tenure.kube().is_synced() || Instant::now() < self.not_before {
            return rest(GATHER);
        }
        let pool = tenure.pool().clone();
        let work = planner.guarded(("steering", [pool.clone()].into()), move |inputs| {
            let began = Instant::now();
            (steer(inputs, &pool), began.elapsed() * inputs.cluster.pools.len() as u32)
        });
        let steering = async move {
            let (marks, cost) = planner.search(work).await.answer;
            if tenure.kube().snapshot().writes_deletion_costs {
                let nodes = marks.costs.iter().map(|(pod, _)| &pod.node).unique().count();
                let series = [Series::new(&[("nodepool", tenure.pool())], nodes as f64)];
                gauges.do_send(Post::new(&tenure, PENDING_WRITES, series));
            }
            (write(&tenure, marks, WRITES_AT_ONCE).await, cost)
        };
        Box::pin(steering.into_actor(self).map(|(failure, cost), this, _| {
            this.not_before = Instant::now() + cost * IDLE_FACTOR;
            let Some(error) = failure else { return AT_REST };
            if is_refusal(&error) {
                error!(controller = "steering", NodePool = %this.tenure.pool(), %error, "Reconciler error");
                this.not_before = Instant::now() + AFTER_REFUSAL;
            } else {
                debug!(NodePool = %this.tenure.pool(), %error, "could not mark a node that is meant to go");
            }
            GATHER
        }))
    }
}

/// Goes on until the snapshot shows no mark, since a write may conflict or cross one of the last pass.
async fn clear(tenure: Tenure) {
    loop {
        let marks = unsteer(&tenure.kube().snapshot(), tenure.pool());
        if marks.taints.is_empty() && marks.costs.is_empty() {
            return;
        }
        if let Some(error) = write(&tenure, marks, LAST_WRITES_AT_ONCE).await.filter(is_refusal) {
            return error!(NodePool = %tenure.pool(), %error, "could not take the steering marks off");
        }
        sleep(LOOK_AGAIN).await;
    }
}

/// A missing right or an admission policy, which would refuse every try alike.
fn is_refusal(error: &ApiError) -> bool {
    error.code().is_some_and(|code| [400, 403, 422].contains(&code))
}

/// The taints go first. Answers with the last failure.
async fn write(tenure: &Tenure, marks: disruption::Steering, at_once: usize) -> Option<ApiError> {
    let taints = marks.taints.iter().map(|(node, wanted)| {
        let others = node.taints.iter().filter(|taint| taint.key != taints::LEAVING_SOON).cloned();
        let all: Vec<_> = others.chain(wanted.then(Taint::leaving_soon)).collect();
        (false, Write::Patch(node.target(), json!({ "spec": { "taints": all } })))
    });
    let costs = marks.costs.iter().map(|(pod, cost)| {
        let annotations = json!({ POD_DELETION_COST: cost.map(|cost| cost.to_string()) });
        (true, Write::Patch(pod.target(), json!({ "metadata": { "annotations": annotations } })))
    });
    let send = |(is_cost, write): (bool, Write)| write.send(tenure).map(move |outcome| (is_cost, outcome));
    let mut outcomes = stream::iter(taints.chain(costs)).map(send).buffer_unordered(at_once);
    let mut failure = None;
    while let Some((is_cost, outcome)) = outcomes.next().await {
        if is_cost {
            let result = match outcome {
                Ok(_) => "updated",
                Err(ApiError::NotFound) => "skipped_notfound",
                Err(ApiError::Conflict(_)) => "skipped_conflict",
                Err(_) => "error",
            };
            counter!("karpenter_pod_deletion_cost_pod_annotation_writes_total", "result" => result).increment(1);
        }
        failure = outcome.err().filter(|error| *error != ApiError::NotFound).or(failure);
    }
    failure
}
