//! Keeps the NodePool's hash and status current, and tells every replica when the pool is failing.

use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use joiner_api::conditions;
use joiner_api::node_pool::NodePoolStatus;
use joiner_planner::lifecycle::{self as decide, Cause, LaunchState, Outcomes, POOL_STAMP, Step};
use joiner_planner::model::{Claim, Pool};
use serde_json::{Value, json};
use tokio::time::Instant;
use tracing::error;

use super::fleet::Answer;
use super::perform::Failure;
use super::{Lifecycle, report};
use crate::{Event, Object, Tenure};

const FAILURES_IN_A_ROW: u32 = 3;
const STUCK_IN_A_ROW: u32 = 2;
/// Each outlasts the timeout of the claims that showed the fault, so that their pods go to another pool.
const AFTER_FAILED_LAUNCHES: Duration = Duration::from_mins(6);
const AFTER_TIMEOUTS: Duration = Duration::from_mins(20);

#[derive(Default)]
pub struct PoolState {
    /// Its status may be out of date.
    pub is_stale: bool,
    is_writing: bool,
    outcomes: Outcomes,
    failed_launches: u32,
    /// Nodes in a row that joined and never initialized.
    stuck_nodes: u32,
    /// The generations of the pool and its class when it was reported as failing.
    reported_at: Option<Generations>,
}

type Generations = Option<(Option<i64>, Option<i64>)>;

impl Lifecycle {
    pub(super) fn tend_pool(&mut self, ctx: &mut Context<Self>) {
        self.pool.is_stale = self.pool.is_writing;
        let cluster = self.replica.snapshot();
        let Some(pool) = cluster.pools.get(self.tenure.pool()).filter(|_| !self.pool.is_writing) else { return };
        if let (_, Some(error)) = decide::initialization_timeout(Some(pool)) {
            let message = format!("Ignoring annotation {}: {error}", decide::INITIALIZATION_TIMEOUT);
            self.replica.record(Event::warning(pool.target(), "InvalidAnnotation", message).keyed(error.0));
        }
        self.pool.outcomes.follow(&cluster, pool);
        // An edit may be the cure, and should not have to wait for the pause to end.
        if self.pool.reported_at.is_some_and(|then| then != self.pool.outcomes.generations()) {
            self.absolve();
        }
        let claims = cluster.claims_in(&pool.name).map(AsRef::as_ref);
        let stamp = POOL_STAMP.for_owner(&pool.object.metadata, &pool.hash, claims).map(|stamp| json!(stamp));
        let status = decide::pool_status(&cluster, pool, &self.pool.outcomes, self.replica.now());
        let status = Some(status).filter(|status| pool.object.status.as_ref() != Some(status));
        if stamp.is_none() && status.is_none() {
            return;
        }
        self.pool.is_writing = true;
        ctx.spawn(write(self.tenure.clone(), pool.clone(), stamp, status).into_actor(self).map(
            |outcome, this, ctx| {
                this.pool.is_writing = false;
                match outcome {
                    Ok(()) => {}
                    Err(error) if error.is_routine() => {
                        ctx.run_later(Duration::from_millis(250), Self::tend_pool);
                    }
                    Err(error) => {
                        error!(%error, pool = %this.tenure.pool(), "could not update nodepool");
                        this.pool.is_stale = true;
                    }
                }
            },
        ));
    }

    /// Throttling is the account's trouble and no capacity the offering's, so neither counts against the pool.
    pub(super) fn weigh_launch(&mut self, answer: &Answer, retry_at: Instant) {
        if answer.states.iter().any(|state| matches!(state, LaunchState::Won(_))) {
            self.pool.failed_launches = 0;
            self.launches.paused_until = None;
            self.absolve_if_well();
        } else if answer.failure.as_ref().is_some_and(|failure| failure.reason != "RequestLimitExceeded") {
            self.pool.failed_launches += 1;
            if self.pool.failed_launches >= FAILURES_IN_A_ROW {
                self.launches.paused_until = Some(retry_at);
                self.accuse(AFTER_FAILED_LAUNCHES);
            }
        }
    }

    pub(super) fn weigh_outcome(&mut self, claim: &Claim, step: &Step) {
        let outcomes = &mut self.pool.outcomes;
        match step {
            Step::SetStatus(status) => {
                let [joined, works] =
                    [conditions::REGISTERED, conditions::INITIALIZED].map(|it| report::attains(claim, status, it));
                if joined {
                    outcomes.succeeded();
                }
                if works {
                    self.pool.stuck_nodes = 0;
                }
                if joined || works {
                    self.absolve_if_well();
                }
                return;
            }
            Step::Retire(Cause::InitializationTimeout) => {
                self.pool.stuck_nodes += 1;
                if self.pool.stuck_nodes >= STUCK_IN_A_ROW {
                    self.accuse(AFTER_TIMEOUTS);
                }
                return;
            }
            Step::Retire(Cause::LaunchTimeout) => match conditions::get(claim.conditions(), conditions::LAUNCHED) {
                Some(launched) => outcomes.failed(&launched.reason, &launched.message),
                // It only waited, for room under a limit or for Joiner itself.
                None => return,
            },
            Step::Retire(Cause::RegistrationTimeout) => {
                outcomes.failed("RegistrationFailed", "Its nodes did not join in time")
            }
            _ => return,
        }
        self.pool.is_stale = true;
        if self.pool.outcomes.is_failing() {
            self.accuse(AFTER_TIMEOUTS);
        }
    }

    fn accuse(&mut self, lasts: Duration) {
        if !self.tenure.pool().is_empty() {
            self.pool.reported_at = Some(self.pool.outcomes.generations());
            self.replica.report_failing_pool(self.tenure.pool(), lasts);
        }
    }

    fn absolve_if_well(&mut self) {
        let PoolState { outcomes, failed_launches, stuck_nodes, .. } = &self.pool;
        if !outcomes.is_failing() && *failed_launches < FAILURES_IN_A_ROW && *stuck_nodes < STUCK_IN_A_ROW {
            self.withdraw_accusation();
        }
    }

    fn absolve(&mut self) {
        self.pool.stuck_nodes = 0;
        self.withdraw_accusation();
    }

    fn withdraw_accusation(&mut self) {
        (self.launches.paused_until, self.pool.failed_launches) = (None, 0);
        if self.pool.reported_at.take().is_some() {
            self.replica.report_working_pool(self.tenure.pool());
        }
    }
}

async fn write(
    tenure: Tenure,
    pool: Arc<Pool>,
    stamp: Option<Value>,
    status: Option<NodePoolStatus>,
) -> Result<(), Failure> {
    let mut target = pool.target();
    if let Some(stamp) = stamp {
        target = tenure.patch(target, json!({ "metadata": { "annotations": stamp } })).await?;
    }
    let Some(status) = status else { return Ok(()) };
    let mut patch = json!(status);
    patch["nodeClassObservedGeneration"] = json!(status.node_class_observed_generation);
    let before = pool.object.status.iter().flat_map(|before| before.resources.keys());
    for gone in before.filter(|name| !status.resources.contains_key(*name)) {
        patch["resources"][gone] = Value::Null;
    }
    tenure.patch_status(target, patch).await?;
    let before = pool.object.status.as_ref().map_or(&[][..], |before| &before.conditions);
    report::transitions(tenure.replica(), &pool.target(), before, &status.conditions);
    Ok(())
}
