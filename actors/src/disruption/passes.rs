//! Actors that work in passes: one at a time, and as early as anything has asked for.

use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, ResponseActFuture, SpawnHandle};
use tokio::time::Instant;

pub(crate) trait Passes: Actor<Context = Context<Self>> {
    fn alarm(&mut self) -> &mut Alarm;

    /// Answers with the longest that the next pass may wait.
    fn pass(&mut self, ctx: &mut Context<Self>) -> ResponseActFuture<Self, Duration>;

    /// Makes sure that a pass starts within `wait`, or else as soon as the one under way ends.
    fn wake(&mut self, wait: Duration, ctx: &mut Context<Self>) {
        let (alarm, now) = (self.alarm(), Instant::now());
        let due = alarm.due.map_or(now + wait, |due| due.min(now + wait));
        let is_set = alarm.due.replace(due) == Some(due) && alarm.timer.is_some();
        if alarm.busy || is_set {
            return;
        }
        let timer = ctx.run_later(due - now, |actor, ctx| {
            *actor.alarm() = Alarm { busy: true, ..Alarm::default() };
            let pass = actor.pass(ctx).map(|wait, actor, ctx| {
                actor.alarm().busy = false;
                actor.wake(wait, ctx);
            });
            ctx.spawn(pass);
        });
        if let Some(later) = alarm.timer.replace(timer) {
            ctx.cancel_future(later);
        }
    }
}

#[derive(Default)]
pub(crate) struct Alarm {
    due: Option<Instant>,
    timer: Option<SpawnHandle>,
    busy: bool,
}

/// A pass that has nothing to do yet.
pub(crate) fn rest<A: Actor>(wait: Duration) -> ResponseActFuture<A, Duration> {
    Box::pin(actix::fut::ready(wait))
}

/// Gathers a burst of changes. It closes once they pause for `idle`, or `longest` after the first.
pub(crate) struct Window {
    idle: Duration,
    longest: Duration,
    first_and_last: Option<(Instant, Instant)>,
}

impl Window {
    pub fn new(idle: Duration, longest: Duration) -> Self {
        Self { idle, longest, first_and_last: None }
    }

    /// Answers with the time left.
    pub fn extend(&mut self) -> Duration {
        let now = Instant::now();
        self.first_and_last = Some((self.first_and_last.map_or(now, |(first, _)| first), now));
        self.remaining().unwrap_or_default()
    }

    /// `None` once it has closed.
    pub fn remaining(&self) -> Option<Duration> {
        let (first, last) = self.first_and_last?;
        Some((last + self.idle).min(first + self.longest) - Instant::now()).filter(|left| !left.is_zero())
    }

    pub fn close(&mut self) {
        self.first_and_last = None;
    }
}

/// Doubles from `first` with each repeat, up to `longest`.
pub(crate) fn doubling(first: Duration, repeats: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(repeats)).min(longest)
}
