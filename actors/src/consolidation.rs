//! Removes a pool's empty nodes, and moves pods onto fewer or cheaper ones.
//!
//! Each pool looks among its own nodes when they change. Moves that take nodes from several pools, or that a change
//! elsewhere made possible, are looked for once for all of the replica's pools.

mod timers;

use std::time::Duration;

use actix::prelude::*;
use futures::{FutureExt, StreamExt};
use joiner_planner::disruption::{Reason, Strategy};
use tokio::time::{Instant, sleep};

use self::timers::Timers;
use crate::disruption::passes::{Alarm, Passes, Window, doubling};
use crate::disruption::round::{self, Outcome};
use crate::disruption::{Desk, idle_after};
use crate::{Changes, Kind, Replica, Tenure};

/// A scale-down is seen whole, so that no pod is moved twice.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_mins(5);
const ACROSS_POOLS_EVERY: Duration = Duration::from_secs(5);

pub(crate) fn start(tenure: &Tenure, desk: Desk, reasons: &[Reason]) {
    tenure.start(Timers::new(tenure));
    tenure.start(Consolidation {
        tenure: tenure.clone(),
        desk,
        window: Window::new(tenure.replica().jitter(QUIET), LONGEST_WINDOW),
        searches: reasons.iter().copied().map(Search::new).collect(),
        alarm: Alarm::default(),
    });
    for &reason in reasons.iter().filter(|reason| reason.strategy() == Strategy::Repack) {
        tenure.spawn(across_pools(tenure.clone(), reason));
    }
}

struct Consolidation {
    tenure: Tenure,
    desk: Desk,
    window: Window,
    /// In the order in which they run.
    searches: Vec<Search>,
    alarm: Alarm,
}

/// When to look for one reason's nodes.
struct Search {
    reason: Reason,
    last: Outcome,
    is_running: bool,
    changed_meanwhile: bool,
    /// Rounds in a row that found nothing.
    fruitless: u32,
    due: Instant,
    /// A change brings the next round forward to this, and no further.
    not_before: Instant,
}

impl Search {
    fn new(reason: Reason) -> Self {
        let (last, now) = (Outcome::NoSubjects, Instant::now());
        Self { reason, last, is_running: false, changed_meanwhile: false, fruitless: 0, due: now, not_before: now }
    }

    fn changed(&mut self) {
        self.changed_meanwhile |= self.is_running;
        self.due = self.due.min(self.not_before);
    }

    /// Whoever is queueing for the budget must keep asking, or lose its place.
    fn is_queueing(&self) -> bool {
        matches!(self.last, Outcome::Wait(time) if time < QUIET)
    }

    /// Answers with the longest that the next round may wait.
    fn ended(&mut self, outcome: Outcome, replica: &Replica) -> Duration {
        let desks = &replica.0.desks;
        let is_fruitless = matches!(outcome, Outcome::Fruitless { .. });
        let pause = match outcome {
            Outcome::Fruitless { cost, .. } => doubling(QUIET, self.fruitless, LONGEST_PAUSE)
                .max(desks.pause_for(self.reason, idle_after(replica, cost))),
            _ => Duration::ZERO,
        };
        self.not_before = Instant::now() + pause;
        self.fruitless = if is_fruitless { self.fruitless.saturating_add(1) } else { 0 };
        (self.last, self.is_running) = (outcome, false);
        match outcome {
            Outcome::Wait(time) => time,
            Outcome::Proposed => QUIET,
            Outcome::Fruitless { passing: true, .. } => pause,
            Outcome::Fruitless { ends, cost, .. } => desks.rest_for(cost).min(ends.unwrap_or(Duration::MAX)).max(pause),
            Outcome::NoSubjects => AT_REST,
        }
    }
}

impl Consolidation {
    fn wait_for(&self, search: &Search) -> Duration {
        let window = self.window.remaining().filter(|_| !search.is_queueing());
        (search.due - Instant::now()).max(window.unwrap_or_default())
    }

    fn wait(&self) -> Duration {
        self.searches.iter().map(|search| self.wait_for(search)).min().unwrap_or(AT_REST)
    }

    fn ended(&mut self, index: usize, outcome: Outcome) {
        let (search, replica) = (&mut self.searches[index], self.tenure.replica());
        search.due = Instant::now() + replica.jitter(search.ended(outcome, replica));
        if std::mem::take(&mut search.changed_meanwhile) {
            search.changed();
        }
        if search.reason.strategy() == Strategy::Repack {
            replica.0.desks.set_resting(&self.desk, matches!(outcome, Outcome::Fruitless { .. }));
        }
    }
}

impl Actor for Consolidation {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let own = [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.replica().subscribe(own.into_iter().chain([Kind::Catalog.any(), Kind::Pdbs.any()])));
    }
}

impl StreamHandler<Changes> for Consolidation {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let terms_changed = changes.has(Kind::Pools) || changes.has(Kind::Catalog);
        let concerns_pool = terms_changed || !changes.claims.is_empty();
        if concerns_pool {
            self.window.extend();
        }
        let cluster = self.tenure.replica().snapshot();
        for search in &mut self.searches {
            if terms_changed {
                search.fruitless = 0;
            }
            if (search.is_running && concerns_pool) || search.last.is_outdated_by(&changes, &cluster, search.reason) {
                search.changed();
            }
        }
        self.wake(self.wait(), ctx);
    }
}

impl Passes for Consolidation {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let due: Vec<_> = self.searches.iter().map(|search| self.wait_for(search).is_zero()).collect();
        let mut reasons = Vec::new();
        for (index, search) in self.searches.iter_mut().enumerate().filter(|(index, _)| due[*index]) {
            (search.due, search.not_before) = (Instant::now() + AT_REST, Instant::now());
            search.is_running = true;
            reasons.push((index, search.reason));
        }
        if self.window.remaining().is_none() {
            self.window.close();
        }
        let (replica, desks) = (self.tenure.replica().clone(), [self.desk.clone()]);
        let rounds = async move {
            let mut ended = Vec::new();
            for (index, reason) in reasons {
                ended.push((index, round::run(&replica, reason, &desks).await));
            }
            ended
        };
        Box::pin(rounds.into_actor(self).map(|ended, this, _| {
            for (index, outcome) in ended {
                this.ended(index, outcome);
            }
            this.wait()
        }))
    }
}

/// Only the first of the replica's pools does this, for all those that found nothing on their own.
async fn across_pools(tenure: Tenure, reason: Reason) {
    const RELEVANT: [Kind; 7] =
        [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Shortages, Kind::Pdbs, Kind::Constraints];
    let (replica, desks) = (tenure.replica(), &tenure.replica().0.desks);
    let mut subscription = None;
    loop {
        sleep(replica.jitter(ACROSS_POOLS_EVERY)).await;
        if !desks.is_first(tenure.pool()) {
            subscription = None;
            continue;
        }
        let changes = subscription.get_or_insert_with(|| replica.subscribe(RELEVANT.map(Kind::any)));
        let is_due = changes.next().now_or_never().is_some() | desks.any_newly_resting();
        if is_due && let Outcome::Fruitless { cost, .. } = round::run(replica, reason, &desks.resting()).await {
            sleep(idle_after(replica, cost)).await;
        }
    }
}
