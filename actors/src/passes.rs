//! Actors that work in passes: one at a time, and as early as anything has asked for.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, ResponseActFuture, SpawnHandle};
use jiff::Timestamp;
use smol_str::SmolStr;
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

    /// Whether it has been extended since it was last closed.
    pub fn is_used(&self) -> bool {
        self.first_and_last.is_some()
    }

    pub fn close(&mut self) {
        self.first_and_last = None;
    }
}

/// When each claim is next to be looked at, so that a pass costs in proportion to the claims that are due.
#[derive(Default)]
pub(crate) struct Agenda {
    times: BTreeMap<SmolStr, Timestamp>,
    order: BTreeSet<(Timestamp, SmolStr)>,
}

impl Agenda {
    /// `None` takes the claim off.
    pub fn set(&mut self, claim: SmolStr, time: Option<Timestamp>) {
        if let Some(earlier) = self.times.remove(&claim) {
            self.order.remove(&(earlier, claim.clone()));
        }
        if let Some(time) = time {
            self.times.insert(claim.clone(), time);
            self.order.insert((time, claim));
        }
    }

    pub fn look_at(&mut self, claims: impl IntoIterator<Item = SmolStr>) {
        claims.into_iter().for_each(|claim| self.set(claim, Some(Timestamp::MIN)));
    }

    pub fn take_due(&mut self, now: Timestamp) -> Vec<SmolStr> {
        let due: Vec<_> =
            self.order.iter().take_while(|(time, _)| *time <= now).map(|(_, claim)| claim.clone()).collect();
        due.iter().for_each(|claim| self.set(claim.clone(), None));
        due
    }

    /// Until the next claim is due, within bounds. Timers do not follow the wall clock when that is set.
    pub fn wait(&self, now: Timestamp, least: Duration, most: Duration) -> Duration {
        self.order.first().map_or(most, |(time, _)| until(*time, now).clamp(least, most))
    }
}

/// Zero for a time that has passed.
pub(crate) fn until(time: Timestamp, now: Timestamp) -> Duration {
    time.duration_since(now).try_into().unwrap_or_default()
}
