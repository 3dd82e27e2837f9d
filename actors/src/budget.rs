//! Hands out a pool's permits. No voluntary disruption starts without one.
//!
//! What is in use is read from the cluster for each permit. Only the permits themselves are remembered, to cover the moment
//! before a command's record is written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use itertools::Itertools;
use joiner_cluster::{Changes, Event, Kind, Object, Tenure};
use joiner_planner::disruption::budget::{self, Backoff, Closure, Turns, Usage, wave};
use joiner_planner::disruption::{Reason, is_subject};
use joiner_planner::model::Pool;
use joiner_telemetry::Series;
use smol_str::SmolStr;

use crate::messages::{Ask, Causes, Ended, Offer, Permit, Post, Returned, Served, Take};
use crate::passes::{Alarm, Passes, rest, until};

/// Often enough to keep a place in the queue.
const ASK_AGAIN: Duration = Duration::from_millis(500);
/// A closed budget opens by an edit, which is noticed anyway, or at a time that is known. This only repeats the event.
const ASK_AGAIN_WHEN_CLOSED: Duration = Duration::from_mins(1);
/// Each asking counts all of the cluster's claims, and every pool may be waiting.
const ASK_AGAIN_FOR_WAVE: Duration = Duration::from_secs(2);
const GAUGE_DELAY: Duration = Duration::from_secs(2);
/// Within the hour for which Kubernetes keeps an event.
const REMIND: Duration = Duration::from_mins(30);

pub(crate) struct Budget {
    tenure: Tenure,
    gauges: Recipient<Post>,
    permitted: BTreeSet<SmolStr>,
    turns: Turns,
    backoffs: BTreeMap<Reason, Backoff>,
    staying: BTreeMap<Reason, Causes>,
    /// A reason that queues asks often, and mostly nothing has changed.
    last_count: Option<Usage>,
    alarm: Alarm,
}

impl Budget {
    pub fn new(tenure: &Tenure, gauges: Recipient<Post>) -> Self {
        let (permitted, turns, backoffs, staying, last_count, alarm) = Default::default();
        Self { tenure: tenure.clone(), gauges, permitted, turns, backoffs, staying, last_count, alarm }
    }

    fn standing(&mut self) -> Option<(Arc<Pool>, Usage)> {
        let cluster = self.tenure.kube().snapshot();
        let pool = cluster.pools.get(self.tenure.pool())?;
        Some((pool.clone(), *self.last_count.get_or_insert_with(|| Usage::of(&cluster, &pool.name, &self.permitted))))
    }

    fn changed(&mut self, ctx: &mut Context<Self>) {
        self.last_count = None;
        self.wake(GAUGE_DELAY, ctx);
    }

    fn explain_closed(&self, pool: &Pool, reason: Reason, closure: &Closure) {
        let message = format!("No allowed disruptions for disruption reason {reason}");
        let event = match closure {
            Closure::Unreadable(bad) => Event::warning(pool.target(), "DisruptionBlocked", format!("{message}: {bad}")),
            _ => Event::normal(
                pool.target(),
                "DisruptionBlocked",
                format!("{message} due to blocking budget: {closure}"),
            ),
        };
        self.tenure.kube().record(event.keyed(reason.method().name).every(Duration::from_mins(1)));
    }

    fn report_bad_values(&self, pool: &Pool) {
        for message in pool.tuning.bad.iter().map(ToString::to_string) {
            let event = Event::warning(pool.target(), "InvalidAnnotation", &message);
            self.tenure.kube().record(event.keyed(message).every(REMIND / 2));
        }
    }

    fn post_gauges(&mut self) {
        let (standing, cluster, now) = (self.standing(), self.tenure.kube().snapshot(), self.tenure.kube().now());
        let post = |gauge, value: &dyn Fn(&Pool, Usage, Reason) -> usize| {
            let series = standing.iter().flat_map(|(pool, usage)| {
                Reason::ALL.iter().map(move |&reason| {
                    let value = value(pool, *usage, reason).min(i32::MAX as usize);
                    Series::new(&[("nodepool", &pool.name), ("reason", reason.method().label)], value as f64)
                })
            });
            self.gauges.do_send(Post::new(&self.tenure, gauge, series));
        };
        post("karpenter_nodepools_allowed_disruptions", &|pool, usage, reason| {
            usage.limit(&cluster, pool, reason, now)
        });
        post("karpenter_nodepools_nodes_consuming_budgets", &|_, usage, reason| usage.taken(reason));

        let count = |&reason: &Reason| {
            let subjects =
                cluster.claims_in(self.tenure.pool()).filter(|claim| is_subject(&cluster, claim, reason)).count();
            Series::new(&[("reason", reason.method().label)], subjects as f64)
        };
        let eligible: Vec<_> = Reason::ALL.iter().map(count).collect();
        for (&reason, causes) in &mut self.staying {
            causes.retain(|name, _| cluster.claims().get(name).is_some_and(|it| is_subject(&cluster, it, reason)));
        }
        // A node that stays for several reasons counts under the first.
        let staying = Reason::ALL.iter().filter_map(|reason| self.staying.get(reason)).flatten().unique_by(|it| it.0);
        let series = |(_, cause): (_, &&str)| Series::new(&[("nodepool", self.tenure.pool()), ("reason", cause)], 1.0);
        self.gauges.do_send(Post::new(&self.tenure, "joiner_nodes_staying", staying.map(series)));
        self.gauges.do_send(Post::new(&self.tenure, "karpenter_voluntary_disruption_eligible_nodes", eligible));
    }
}

impl Actor for Budget {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.wake(Duration::ZERO, ctx);
        let own = [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.kube().subscribe(own));
    }
}

impl StreamHandler<Changes> for Budget {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        // Pods bear only on the gauge of eligible nodes.
        if [Kind::Pools, Kind::Claims, Kind::Nodes].into_iter().any(|kind| changes.has(kind)) {
            self.last_count = None;
        }
        self.wake(GAUGE_DELAY, ctx);
    }
}

impl Passes for Budget {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        self.post_gauges();
        let Some((pool, _)) = self.standing() else { return rest(REMIND) };
        let is_paused = self.tenure.kube().snapshot().pauses.of(&pool.name, self.tenure.kube().now()).is_some();
        self.report_bad_values(&pool);
        // Schedules and dates turn on the minute.
        let to_next_minute = Duration::from_secs(60 - self.tenure.kube().now().as_second().unsigned_abs() % 60);
        rest(if is_paused || budget::follows_the_clock(&pool) { to_next_minute } else { REMIND })
    }
}

impl Handler<Ask> for Budget {
    type Result = Offer;

    fn handle(&mut self, Ask(reason): Ask, _: &mut Context<Self>) -> Offer {
        let Some((pool, usage)) = self.standing() else { return Offer::Wait(ASK_AGAIN_WHEN_CLOSED) };
        let (kube, cluster, now) = (self.tenure.kube(), self.tenure.kube().snapshot(), self.tenure.kube().now());
        if let Some((closure, ends)) = budget::closed(&cluster, &pool, reason, now).first() {
            self.explain_closed(&pool, reason, closure);
            let wait = ends.map_or(ASK_AGAIN_WHEN_CLOSED, |ends| until(ends, now));
            return Offer::Wait(wait.clamp(ASK_AGAIN, ASK_AGAIN_WHEN_CLOSED));
        }
        if let Some(pause) = self.backoffs.get(&reason).and_then(|backoff| backoff.remaining(now)) {
            return Offer::Wait(kube.dice().jitter(pause.unsigned_abs()));
        }
        let this_hour = budget::left_this_hour(&cluster, &pool, &self.permitted, now);
        match self.turns.ask(reason, |reason| usage.room(&cluster, &pool, reason, now).min(this_hour), now) {
            0 => Offer::Wait(ASK_AGAIN),
            room => wave::room(&cluster, &pool, reason, now).map_or_else(
                |_| {
                    // The other reasons may have the pool's places meanwhile.
                    self.turns.served(reason);
                    Offer::Wait(kube.dice().jitter(ASK_AGAIN_FOR_WAVE))
                },
                |of_wave| Offer::Room(room.min(of_wave)),
            ),
        }
    }
}

impl Handler<Take> for Budget {
    type Result = Option<Permit>;

    fn handle(&mut self, Take { reason, claims }: Take, ctx: &mut Context<Self>) -> Option<Permit> {
        let (cluster, now) = (self.tenure.kube().snapshot(), self.tenure.kube().now());
        if !budget::admits(&cluster, cluster.pools.get(self.tenure.pool())?, reason, &self.permitted, &claims, now) {
            return None;
        }
        self.changed(ctx);
        self.permitted.extend(claims.iter().cloned());
        Some(Permit::new(&ctx.address(), claims))
    }
}

impl Handler<Served> for Budget {
    type Result = ();

    fn handle(&mut self, Served { reason, staying }: Served, ctx: &mut Context<Self>) {
        self.turns.served(reason);
        if self.staying.get(&reason) != Some(&staying) {
            self.staying.insert(reason, staying);
            self.wake(GAUGE_DELAY, ctx);
        }
    }
}

impl Handler<Ended> for Budget {
    type Result = ();

    fn handle(&mut self, Ended(reason, outcome): Ended, _: &mut Context<Self>) {
        let backoff = self.backoffs.entry(reason).or_default();
        match outcome {
            Ok(()) => backoff.succeeded(),
            Err(cancel) => backoff.cancelled(&cancel, self.tenure.kube().now()),
        }
    }
}

impl Handler<Returned> for Budget {
    type Result = ();

    fn handle(&mut self, Returned(claims): Returned, ctx: &mut Context<Self>) {
        self.changed(ctx);
        for claim in &claims {
            self.permitted.remove(claim);
        }
    }
}
