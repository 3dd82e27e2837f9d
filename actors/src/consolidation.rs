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
use crate::disruption::passes::{Alarm, Passes, Window, doubling};
use crate::disruption::round::{self, Outcome};
use crate::{Changes, Kind, Tenure};

/// A scale-down is seen whole, so that no pod is moved twice.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_mins(5);
const ACROSS_POOLS_EVERY: Duration = Duration::from_secs(5);
/// A search that finds nothing is followed by a pause this many times as long as it took.
const IDLE_FACTOR: u32 = 5;

pub(crate) fn start(tenure: &Tenure, desk: Desk) {
    tenure.start(Timers::new(tenure));
    tenure.start(Consolidation {
        tenure: tenure.clone(),
        desk,
        window: Window::new(tenure.replica().jitter(QUIET), LONGEST_WINDOW),
        searches: [Reason::Empty, Reason::Underutilized].map(Search::new),
        alarm: Alarm::default(),
    });
    tenure.spawn(across_pools(tenure.clone()));
}

struct Consolidation {
    tenure: Tenure,
    desk: Desk,
    window: Window,
    /// Empty nodes go first, so that no pod is moved onto one.
    searches: [Search; 2],
    alarm: Alarm,
}

/// When to look for one reason's nodes.
struct Search {
    reason: Reason,
    last: Outcome,
    /// Rounds in a row that found nothing.
    fruitless: u32,
    due: Instant,
    /// A change brings the next round forward to this, and no further.
    not_before: Instant,
}

impl Search {
    fn new(reason: Reason) -> Self {
        Self { reason, last: Outcome::NoSubjects, fruitless: 0, due: Instant::now(), not_before: Instant::now() }
    }

    fn changed(&mut self) {
        self.due = self.due.min(self.not_before);
    }

    /// Whoever is queueing for the budget must keep asking, or lose its place.
    fn is_queueing(&self) -> bool {
        matches!(self.last, Outcome::Wait(time) if time < QUIET)
    }

    /// Answers with the longest that the next round may wait.
    fn ended(&mut self, outcome: Outcome, took: Duration) -> Duration {
        let is_fruitless = matches!(outcome, Outcome::Fruitless { .. });
        let pause = doubling(QUIET, self.fruitless, LONGEST_PAUSE).max(took * IDLE_FACTOR);
        self.not_before = Instant::now() + if is_fruitless { pause } else { Duration::ZERO };
        self.fruitless = if is_fruitless { self.fruitless.saturating_add(1) } else { 0 };
        self.last = outcome;
        match outcome {
            Outcome::Wait(time) => time,
            Outcome::Proposed => QUIET,
            Outcome::Fruitless { passing: true, .. } => pause,
            Outcome::NoSubjects | Outcome::Fruitless { .. } => AT_REST,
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

    fn ended(&mut self, index: usize, outcome: Outcome, took: Duration) {
        let (search, replica) = (&mut self.searches[index], self.tenure.replica());
        let changed_meanwhile = search.due <= Instant::now();
        search.due = Instant::now() + replica.jitter(search.ended(outcome, took));
        if changed_meanwhile {
            search.changed();
        }
        if search.reason == Reason::Underutilized {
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
        for search in &mut self.searches {
            if terms_changed {
                search.fruitless = 0;
            }
            if concerns_pool || matches!(search.last, Outcome::Fruitless { pdbs: true, .. }) {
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
        let due = self.searches.each_ref().map(|search| self.wait_for(search).is_zero());
        let mut reasons = Vec::new();
        for (index, search) in self.searches.iter_mut().enumerate().filter(|(index, _)| due[*index]) {
            (search.due, search.not_before) = (Instant::now() + AT_REST, Instant::now());
            reasons.push((index, search.reason));
        }
        if self.window.remaining().is_none() {
            self.window.close();
        }
        let (replica, desks) = (self.tenure.replica().clone(), [self.desk.clone()]);
        let rounds = async move {
            let mut ended = Vec::new();
            for (index, reason) in reasons {
                let began = Instant::now();
                ended.push((index, round::run(&replica, reason, &desks).await, began.elapsed()));
            }
            ended
        };
        Box::pin(rounds.into_actor(self).map(|ended, this, _| {
            for (index, outcome, took) in ended {
                this.ended(index, outcome, took);
            }
            this.wait()
        }))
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
