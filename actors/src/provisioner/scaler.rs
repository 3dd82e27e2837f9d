//! Keeps a static pool at its number of replicas.

use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use joiner_cluster::{ApiError, Changes, Kind, Object, Tenure};
use joiner_planner::backoff::Backoff;
use joiner_planner::decide::{Resize, resize};
use joiner_planner::disruption::replicas::Scaling;
use joiner_planner::schedule;
use tracing::{error, info};

use crate::passes::{Alarm, Passes, rest, until};
use crate::writes::{self, Write};

const GATHER: Duration = Duration::from_millis(200);
const REVIEW: Duration = Duration::from_mins(1);

pub(crate) struct Scaler {
    tenure: Tenure,
    /// Passes that had to make changes since the pool was last complete and launched.
    attempts: u32,
    generation: Option<i64>,
    alarm: Alarm,
}

impl Scaler {
    pub fn new(tenure: &Tenure) -> Self {
        Self { tenure: tenure.clone(), attempts: 0, generation: None, alarm: Alarm::default() }
    }

    fn pause(&self) -> Duration {
        Backoff::new(GATHER, REVIEW).doubled(self.attempts)
    }
}

impl Actor for Scaler {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let pool = self.tenure.pool();
        ctx.add_stream(self.tenure.kube().subscribe([Kind::Pools.of(pool), Kind::Claims.of(pool)]));
    }
}

impl StreamHandler<Changes> for Scaler {
    fn handle(&mut self, _: Changes, ctx: &mut Context<Self>) {
        let cluster = self.tenure.kube().snapshot();
        let Some(pool) = cluster.pools.get(self.tenure.pool()).filter(|pool| pool.is_static()) else { return };
        if self.generation != pool.object.metadata.generation {
            (self.generation, self.attempts) = (pool.object.metadata.generation, 0);
        }
        self.wake(self.pause(), ctx);
    }
}

impl Passes for Scaler {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let (tenure, cluster) = (self.tenure.clone(), self.tenure.kube().snapshot());
        let Some(pool) = cluster.pools.get(tenure.pool()).cloned() else { return rest(REVIEW) };
        if !tenure.kube().is_synced() {
            return rest(GATHER * 5);
        }
        let now = tenure.kube().now();
        let Resize { scaling, pause, most_at_once } = resize(&cluster, &pool, now);
        if scaling == Scaling::Steady {
            if cluster.claims_in(&pool.name).all(|claim| claim.is_launched()) {
                self.attempts = 0;
            }
            return rest(REVIEW);
        }
        if let Some(pause) = pause {
            return rest(pause.until.map_or(REVIEW, |end| until(end, now)));
        }
        self.attempts = self.attempts.saturating_add(1);
        let pause = self.pause();
        let work = async move {
            match scaling {
                Scaling::Steady => {}
                Scaling::Create(missing) => {
                    let claim = |_| schedule::template_claim(&pool, &writes::claim_name(tenure.kube(), &pool.name));
                    let claims = (0..missing.min(most_at_once)).map(claim);
                    join_all(claims.map(|claim| writes::create(&tenure, claim, "provisioned"))).await;
                }
                Scaling::Delete(surplus) => {
                    let deletions = surplus.iter().map(|claim| Write::Delete(claim.target()).send(&tenure));
                    for (outcome, claim) in join_all(deletions).await.into_iter().zip(&surplus) {
                        match outcome {
                            Ok(()) => {
                                info!(NodePool = %pool.name, NodeClaim = %claim.name, "deleting surplus nodeclaim")
                            }
                            Err(ApiError::Conflict(_) | ApiError::NotFound) => {}
                            Err(error) => error!(NodeClaim = %claim.name, %error, "Reconciler error"),
                        }
                    }
                }
            }
            pause
        };
        Box::pin(work.into_actor(self))
    }
}
