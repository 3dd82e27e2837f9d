//! Replaces a pool's drifted nodes, as fast as its budgets allow. Each reason of upkeep has such an actor.

mod detector;
mod instances;

use std::time::Duration;

use actix::prelude::*;
use joiner_planner::disruption::Reason;
use tokio::time::Instant;

use self::detector::Detector;
pub(crate) use self::instances::Instances;
use crate::disruption::passes::{Alarm, Passes, doubling, rest};
use crate::disruption::round::{self, Outcome};
use crate::disruption::{Desk, IDLE_FACTOR};
use crate::{Changes, Kind, Tenure};

/// Lets the claims that one edit drifts be marked together, so that the empty ones go first.
const GATHER: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Room in another pool, or a protection that runs out, is not announced.
const WHILE_STUCK: Duration = Duration::from_secs(30);
/// Unless a search is so dear that this many times its cost is longer.
const STUCK_FACTOR: u32 = 200;
const AT_REST: Duration = Duration::from_mins(5);

pub(crate) fn start(tenure: &Tenure, desk: &Desk, reasons: &[Reason]) {
    tenure.start(Detector::new(tenure));
    for &reason in reasons {
        tenure.start(Drift {
            tenure: tenure.clone(),
            desk: desk.clone(),
            reason,
            fruitless: 0,
            last: None,
            not_before: Instant::now(),
            alarm: Alarm::default(),
        });
    }
}

struct Drift {
    tenure: Tenure,
    desk: Desk,
    reason: Reason,
    /// Rounds in a row in which every drifted node had to stay.
    fruitless: u32,
    /// `None` while a round is under way.
    last: Option<Outcome>,
    not_before: Instant,
    alarm: Alarm,
}

impl Drift {
    fn pause(&self) -> Duration {
        doubling(GATHER, self.fruitless, LONGEST_PAUSE).max(self.not_before - Instant::now())
    }

    fn after(&mut self, outcome: Outcome) -> Duration {
        let is_fruitless = matches!(outcome, Outcome::Fruitless { .. });
        self.fruitless = if is_fruitless { self.fruitless.saturating_add(1) } else { 0 };
        self.last = Some(outcome);
        if let Outcome::Fruitless { cost, .. } = outcome {
            self.not_before = Instant::now() + self.tenure.replica().0.desks.pause_for(self.reason, cost * IDLE_FACTOR);
        }
        match outcome {
            Outcome::NoSubjects => AT_REST,
            Outcome::Wait(time) => time,
            Outcome::Proposed | Outcome::Fruitless { passing: true, .. } => self.pause(),
            Outcome::Fruitless { ends, cost, .. } => {
                WHILE_STUCK.max(cost * STUCK_FACTOR).min(ends.unwrap_or(AT_REST)).max(self.pause())
            }
        }
    }
}

impl Actor for Drift {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let own = [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.replica().subscribe(own.into_iter().chain([Kind::Catalog.any(), Kind::Pdbs.any()])));
    }
}

impl StreamHandler<Changes> for Drift {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.tenure.replica().snapshot();
        if self.last.is_none_or(|last| last.is_outdated_by(&changes, &cluster, self.reason)) {
            self.wake(self.pause(), ctx);
        }
    }
}

impl Passes for Drift {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let (tenure, desk, reason) = (self.tenure.clone(), self.desk.clone(), self.reason);
        let (cluster, settings) = (tenure.replica().snapshot(), &tenure.replica().settings().planner);
        if cluster.pools.get(tenure.pool()).is_some_and(|pool| !settings.manages(pool)) {
            return rest(AT_REST);
        }
        self.last = None;
        let round = async move { round::run(tenure.replica(), reason, &[desk]).await };
        Box::pin(round.into_actor(self).map(|outcome, this, _| this.after(outcome)))
    }
}
