//! Removes a pool's empty nodes, and moves pods onto fewer or cheaper ones.
//!
//! Each pool looks among its own nodes when they change. Moves that take nodes from several pools, or that a change
//! elsewhere made possible, are looked for once for all of the replica's pools.

mod timers;

use std::time::Duration;

use actix::prelude::*;
use futures::{FutureExt, StreamExt};
use joiner_planner::disruption::Reason;
use tokio::time::{Instant, sleep};

use self::timers::Timers;
use crate::disruption::Desk;
use crate::disruption::passes::{Alarm, Passes, Window, doubling, rest};
use crate::disruption::round::{self, Outcome};
use crate::{Changes, Kind, Tenure};

/// A scale-down is seen whole, so that no pod is moved twice.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const AT_REST: Duration = Duration::from_mins(5);
const ACROSS_POOLS_EVERY: Duration = Duration::from_secs(5);
/// A search that finds nothing is followed by a pause this many times as long as it took.
const IDLE_FACTOR: u32 = 10;

pub(crate) fn start(tenure: &Tenure, desk: Desk) {
    tenure.start(Timers::new(tenure));
    tenure.start(Consolidation {
        tenure: tenure.clone(),
        desk,
        window: Window::new(tenure.replica().jitter(QUIET), LONGEST_WINDOW),
        last: [Outcome::NoSubjects; 2],
        fruitless: 0,
        alarm: Alarm::default(),
    });
    tenure.spawn(across_pools(tenure.clone()));
}

struct Consolidation {
    tenure: Tenure,
    desk: Desk,
    window: Window,
    /// Of the last rounds, for emptiness and then for underutilization.
    last: [Outcome; 2],
    /// Searches in a row that found nothing.
    fruitless: u32,
    alarm: Alarm,
}

impl Consolidation {
    fn pause(&self) -> Duration {
        doubling(QUIET / 2, self.fruitless, LONGEST_PAUSE)
    }

    fn after(&mut self, outcomes: [Outcome; 2]) -> Duration {
        self.last = outcomes;
        let is_resting = matches!(outcomes[1], Outcome::Fruitless { .. });
        self.fruitless = if is_resting { self.fruitless.saturating_add(1) } else { 0 };
        self.tenure.replica().0.desks.set_resting(&self.desk, is_resting);
        let waits = outcomes.map(|outcome| match outcome {
            Outcome::Wait(time) => time,
            Outcome::Proposed => QUIET,
            Outcome::Fruitless { passing: true, .. } => self.pause().clamp(QUIET, QUIET * 3),
            Outcome::NoSubjects | Outcome::Fruitless { .. } => self.tenure.replica().jitter(AT_REST),
        });
        waits[0].min(waits[1])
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
        if changes.has(Kind::Pools) || changes.has(Kind::Catalog) {
            self.fruitless = 0;
        } else if changes.claims.is_empty() {
            if self.last.iter().any(|outcome| matches!(outcome, Outcome::Fruitless { pdbs: true, .. })) {
                self.wake(self.pause(), ctx);
            }
            return;
        }
        let wait = self.window.extend().max(self.pause());
        self.wake(wait, ctx);
    }
}

impl Passes for Consolidation {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        // Whoever is queueing for the budget must keep asking, or lose its place.
        let is_queueing = self.last.iter().any(|outcome| matches!(outcome, Outcome::Wait(time) if *time < QUIET));
        if let Some(left) = self.window.remaining().filter(|_| !is_queueing) {
            return rest(left);
        }
        self.window.close();
        let (replica, desks) = (self.tenure.replica().clone(), [self.desk.clone()]);
        let rounds = async move {
            [
                round::run(&replica, Reason::Empty, &desks).await,
                round::run(&replica, Reason::Underutilized, &desks).await,
            ]
        };
        Box::pin(rounds.into_actor(self).map(|outcomes, this, _| this.after(outcomes)))
    }
}

/// Only the first of the replica's pools does this, for all those that found nothing on their own.
async fn across_pools(tenure: Tenure) {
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
        if changes.next().now_or_never().is_some() | desks.any_newly_resting() {
            let began = Instant::now();
            if let Outcome::Fruitless { .. } = round::run(replica, Reason::Underutilized, &desks.resting()).await {
                sleep(began.elapsed() * IDLE_FACTOR).await;
            }
        }
    }
}
