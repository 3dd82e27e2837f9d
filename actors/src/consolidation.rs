//! Removes a pool's empty nodes, and moves pods onto fewer or cheaper ones.
//!
//! Each pool looks among its own nodes when they change. Searches looks for moves that span pools.

mod blocked;
mod steering;
mod timers;

use std::time::Duration;

use actix::prelude::*;
use joiner_cluster::{Changes, Kind};
use joiner_planner::backoff::Backoff;
use joiner_planner::disruption::Reason;
use tokio::time::Instant;

pub(crate) use self::blocked::report_blocked;
pub(crate) use self::steering::Steering;
pub(crate) use self::timers::Timers;
use crate::disruption::Searcher;
use crate::disruption::round::Outcome;
use crate::messages::Rest;
use crate::passes::{Alarm, Passes, Window};

/// A scale-down is seen whole, so that no pod is moved twice.
const QUIET: Duration = Duration::from_secs(1);
const LONGEST_WINDOW: Duration = Duration::from_secs(8);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const AT_REST: Duration = Duration::from_mins(5);

pub(crate) struct Consolidation {
    searcher: Searcher,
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
    fn ended(&mut self, outcome: Outcome, rest: Rest) -> Duration {
        let is_fruitless = matches!(outcome, Outcome::Fruitless { .. });
        let pause = match outcome {
            Outcome::Fruitless { .. } => Backoff::new(QUIET, LONGEST_PAUSE).doubled(self.fruitless).max(rest.at_least),
            _ => Duration::ZERO,
        };
        self.not_before = Instant::now() + pause;
        self.fruitless = if is_fruitless { self.fruitless.saturating_add(1) } else { 0 };
        (self.last, self.is_running) = (outcome, false);
        match outcome {
            Outcome::Wait(time) => time,
            Outcome::Proposed => QUIET,
            Outcome::Fruitless { passing: true, .. } => pause,
            Outcome::Fruitless { ends, .. } => rest.at_most.min(ends.unwrap_or(Duration::MAX)).max(pause),
            Outcome::NoSubjects => AT_REST,
        }
    }
}

impl Consolidation {
    pub fn new(searcher: Searcher, reasons: &[Reason]) -> Self {
        let window = Window::new(searcher.kube.dice().jitter(QUIET), LONGEST_WINDOW);
        Self { searcher, window, searches: reasons.iter().copied().map(Search::new).collect(), alarm: Alarm::default() }
    }

    fn wait_for(&self, search: &Search) -> Duration {
        let window = self.window.remaining().filter(|_| !search.is_queueing());
        (search.due - Instant::now()).max(window.unwrap_or_default())
    }

    fn wait(&self) -> Duration {
        self.searches.iter().map(|search| self.wait_for(search)).min().unwrap_or(AT_REST)
    }

    fn ended(&mut self, index: usize, (outcome, rest): (Outcome, Rest)) {
        let search = &mut self.searches[index];
        search.due = Instant::now() + self.searcher.kube.dice().jitter(search.ended(outcome, rest));
        if std::mem::take(&mut search.changed_meanwhile) {
            search.changed();
        }
    }
}

impl Actor for Consolidation {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.add_stream(self.searcher.subscribe());
    }
}

impl StreamHandler<Changes> for Consolidation {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let terms_changed = changes.has(Kind::Pools) || changes.has(Kind::Catalog);
        let concerns_pool = terms_changed || !changes.claims.is_empty();
        if concerns_pool {
            self.window.extend();
        }
        let cluster = self.searcher.kube.snapshot();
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
        let searcher = self.searcher.clone();
        let rounds = async move {
            let mut ended = Vec::new();
            for (index, reason) in reasons {
                ended.push((index, searcher.clone().search(reason).await));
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
