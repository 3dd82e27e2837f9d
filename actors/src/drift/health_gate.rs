//! Keeps the record of a pool's roll, by which every replica knows what it waits for and whether it has halted.

use std::time::Duration;

use actix::prelude::*;
use joiner_api::conditions;
use joiner_api::labels::annotations::ROLL;
use joiner_cluster::{Changes, Event, Kind, Object, Tenure};
use joiner_planner::disruption::{budget, roll};
use serde_json::json;
use tokio::time::Instant;
use tracing::{error, warn};

use crate::passes::{Alarm, Passes, rest};
use crate::planning::Planner;
use crate::writes::{Failure, Write};

/// Lets the commands of one round share a write.
const GATHER: Duration = Duration::from_millis(200);
/// Successors may land in any pool, so they are looked for and not waited for.
const ON_PROBATION: Duration = Duration::from_secs(1);
/// A pass is followed by a pause this many times as long as it computed.
const IDLE_FACTOR: u32 = 20;
/// Within the hour for which Kubernetes keeps an event.
const AT_REST: Duration = Duration::from_mins(30);

pub(crate) struct HealthGate {
    tenure: Tenure,
    planner: Planner,
    not_before: Instant,
    alarm: Alarm,
}

impl HealthGate {
    pub fn new(tenure: &Tenure, planner: Planner) -> Self {
        Self { tenure: tenure.clone(), planner, not_before: Instant::now(), alarm: Alarm::default() }
    }
}

impl Actor for HealthGate {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let pool = self.tenure.pool();
        ctx.add_stream(self.tenure.kube().subscribe([Kind::Pools.of(pool), Kind::Claims.of(pool)]));
    }
}

impl StreamHandler<Changes> for HealthGate {
    fn handle(&mut self, _: Changes, ctx: &mut Context<Self>) {
        self.wake(GATHER.max(self.not_before - Instant::now()), ctx);
    }
}

impl Passes for HealthGate {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let (tenure, planner) = (self.tenure.clone(), self.planner.clone());
        let (kube, cluster) = (tenure.kube(), tenure.kube().snapshot());
        let Some(pool) = cluster.pools.get(tenure.pool()) else { return rest(AT_REST) };
        if pool.roll.left == 0 && !cluster.claims_in(&pool.name).any(|claim| claim.is(conditions::DRIFTED)) {
            return rest(AT_REST);
        }
        // A view that is behind may show a successor that has failed as Ready, or none at all.
        if !kube.is_synced() {
            return rest(ON_PROBATION);
        }
        if let Some(halt) = budget::halt(&cluster, pool) {
            let message = format!("The roll has halted: {halt}. Undo or mend the edit, or run `joiner resume`");
            let event = Event::warning(pool.target(), conditions::ROLL_HALTED, message);
            kube.record(event.keyed(&halt.pod).every(AT_REST / 2));
        }
        Box::pin(async move { review(&tenure, &planner).await }.into_actor(self).map(|(wait, pause), this, _| {
            this.not_before = Instant::now() + pause;
            wait.max(pause)
        }))
    }
}

/// Answers with the longest and the shortest wait for the next pass.
async fn review(tenure: &Tenure, planner: &Planner) -> (Duration, Duration) {
    let name = tenure.pool().clone();
    let work = planner.guarded(("health gate", vec![name.clone()]), move |inputs| {
        let (began, pool) = (Instant::now(), inputs.cluster.pools.get(&name)?);
        Some((pool.clone(), roll::review(inputs.cluster, inputs.catalog, pool, inputs.now), began.elapsed()))
    });
    let Some((pool, roll, cost)) = planner.search(work).await.answer else { return (ON_PROBATION, ON_PROBATION) };
    if roll != pool.roll {
        let patch = json!({ "metadata": { "annotations": { ROLL: json!(roll).to_string() } } });
        match Write::Patch(pool.target(), patch).send(tenure).await.map_err(Failure::from) {
            Ok(()) => {}
            Err(failure) if failure.is_routine() => return (GATHER, GATHER),
            Err(error) => {
                error!(controller = "health gate", NodePool = %pool.name, %error, "Reconciler error");
                return (ON_PROBATION, ON_PROBATION * 2);
            }
        }
        if let Some(halt) = roll.halt.as_ref().filter(|_| pool.roll.halt.is_none()) {
            warn!(NodePool = %pool.name, Pod = halt.pod, Node = halt.node.as_deref(), "halted a roll");
        }
    }
    (if roll.probations.is_empty() { AT_REST } else { ON_PROBATION }, cost * IDLE_FACTOR)
}
