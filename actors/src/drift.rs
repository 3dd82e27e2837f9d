//! Replaces a pool's drifted nodes, as fast as its budgets allow. Repair has such an actor too.

mod detector;
mod health_gate;

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use joiner_cluster::Changes;
use joiner_planner::backoff::Backoff;
use joiner_planner::disruption::Reason;
use tokio::time::Instant;

pub(crate) use self::detector::Detector;
pub(crate) use self::health_gate::HealthGate;
use crate::Settings;
use crate::disruption::Searcher;
use crate::disruption::round::Outcome;
use crate::messages::Rest;
use crate::passes::{Alarm, Passes, rest};

/// Lets the claims that one edit drifts be marked together, so that the empty ones go first.
const GATHER: Duration = Duration::from_millis(300);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Room in another pool, or a protection that runs out, is not announced.
const WHILE_STUCK: Duration = Duration::from_secs(30);
/// Unless a search is so dear that this many times its cost is longer.
const STUCK_FACTOR: u32 = 200;
const AT_REST: Duration = Duration::from_mins(5);

pub(crate) struct Drift {
    searcher: Searcher,
    reason: Reason,
    settings: Arc<Settings>,
    /// Rounds in a row in which every drifted node had to stay.
    fruitless: u32,
    /// `None` while a round is under way.
    last: Option<Outcome>,
    not_before: Instant,
    alarm: Alarm,
}

impl Drift {
    pub fn new(searcher: Searcher, reason: Reason, settings: Arc<Settings>) -> Self {
        let (not_before, alarm) = (Instant::now(), Alarm::default());
        Self { searcher, reason, settings, fruitless: 0, last: None, not_before, alarm }
    }

    fn pause(&self) -> Duration {
        Backoff::new(GATHER, LONGEST_PAUSE).doubled(self.fruitless).max(self.not_before - Instant::now())
    }

    fn after(&mut self, outcome: Outcome, rest: Rest) -> Duration {
        let is_fruitless = matches!(outcome, Outcome::Fruitless { .. });
        self.fruitless = if is_fruitless { self.fruitless.saturating_add(1) } else { 0 };
        self.last = Some(outcome);
        if is_fruitless {
            self.not_before = Instant::now() + rest.at_least;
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
        ctx.add_stream(self.searcher.subscribe());
    }
}

impl StreamHandler<Changes> for Drift {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.searcher.kube.snapshot();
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
        let cluster = self.searcher.kube.snapshot();
        if cluster.pools.get(self.searcher.name()).is_some_and(|pool| !self.settings.planner.manages(pool)) {
            return rest(AT_REST);
        }
        self.last = None;
        let round = self.searcher.clone().search(self.reason);
        Box::pin(round.into_actor(self).map(|(outcome, rest), this, _| this.after(outcome, rest)))
    }
}
