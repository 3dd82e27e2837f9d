//! Gathers a pool's unlaunched claims, has them admitted, and keeps what their launches answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, Recipient, WrapFuture};
use joiner_api::Resources;
use joiner_api::conditions::ConditionState;
use joiner_cluster::{Event, Object};
use joiner_planner::backoff::Backoff;
use joiner_planner::gang;
use joiner_planner::lifecycle::{Admitter, Batch, Intake, LaunchState, planned_by};
use joiner_planner::model::{Claim, Ticket};
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::error;

use super::fleet::{Answer, Launcher, Recovery};
use super::track::Track;
use super::{Lifecycle, Name};
use crate::messages::{ReadEpoch, Unmatched};
use crate::planning::{Planner, admit, alone};

/// Claims that were planned together arrive within moments of each other, and should share a request.
const GATHER_IDLE: Duration = Duration::from_millis(60);
const GATHER_AT_MOST: Duration = Duration::from_secs(1);
/// Beyond this, claims wait here, where they can still merge, and not in the cloud's rate limiter.
const REQUESTS_AT_ONCE: usize = 24;
/// How far the catalog may lag a class.
const CATALOG_LAG: Duration = Duration::from_secs(5);
/// How long an instance's tags may take to show.
const TAGS_SETTLE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Launches {
    /// When the open window began, and when a claim last joined it.
    window: Option<(Instant, Instant)>,
    is_admitting: bool,
    /// Claims that have been passed over since they were last examined.
    is_behind: bool,
    in_flight: usize,
}

/// The claims that admission is to look at.
#[derive(Default)]
struct Queue {
    fresh: Vec<Arc<Claim>>,
    /// By launch id: those whose instance may exist.
    in_doubt: BTreeMap<SmolStr, (Ticket, Vec<Arc<Claim>>)>,
    charges: BTreeMap<SmolStr, Resources>,
}

impl Lifecycle {
    pub(super) fn want_launch(&mut self, claim: &Claim, ctx: &mut Context<Self>) {
        let now = Instant::now();
        let Some(track) = self.track(claim).filter(|track| now >= track.launch_at) else { return };
        let arrived = track.first_seen;
        match &mut self.launches.window {
            Some((_, latest)) => *latest = arrived.max(*latest),
            None => {
                self.launches.window = Some((now, now));
                ctx.run_later(GATHER_IDLE, Self::close_window);
            }
        }
    }

    fn close_window(&mut self, ctx: &mut Context<Self>) {
        let Some((opened, latest)) = self.launches.window else { return };
        let wait = (latest + GATHER_IDLE).min(opened + GATHER_AT_MOST) - Instant::now();
        if wait.is_zero() {
            self.launches.window = None;
            self.admit(ctx);
        } else {
            ctx.run_later(wait, Self::close_window);
        }
    }

    fn admit(&mut self, ctx: &mut Context<Self>) {
        self.launches.is_behind = self.launches.is_admitting || self.launches.in_flight > REQUESTS_AT_ONCE / 2;
        if self.launches.is_behind || !self.tenure.is_valid() {
            return;
        }
        let queue = self.queue();
        if queue.fresh.is_empty() && queue.in_doubt.is_empty() {
            return;
        }
        self.launches.is_admitting = true;
        let relaxes = self.settings.planner.options.relax_min_values;
        let judging = judge(self.launcher.clone(), self.planner.clone(), self.shards.clone(), relaxes, queue);
        ctx.spawn(judging.into_actor(self).map(|(intake, recoveries), this, ctx| {
            this.launches.is_admitting = false;
            this.dispatch(intake, recoveries, ctx);
        }));
    }

    fn queue(&mut self) -> Queue {
        let (cluster, now, mut queue) = (self.kube.snapshot(), Instant::now(), Queue::default());
        let (setbacks, time) = (cluster.setbacks(self.tenure.pool()), self.kube.now());
        let (mut not_due, may_launch) = (BTreeSet::new(), gang::may_launch(&cluster));
        for claim in cluster.claims_in(self.tenure.pool()).filter(|claim| !claim.is_launched()) {
            let track = self.track(claim);
            let state = track.as_ref().map_or(&LaunchState::Unknown, |track| &track.facts.launch);
            let doubt = Ticket::of(claim).filter(|_| *state == LaunchState::Unknown);
            let is_open = matches!(state, LaunchState::Unknown | LaunchState::Void);
            let is_due = track.as_ref().is_some_and(|track| !track.is_launching && now >= track.launch_at);
            // A void ticket holds its room too, because the pool's next owner would send it.
            let charge = track.and_then(|track| track.charge.clone()).or_else(|| Some(Ticket::of(claim)?.charge()));
            queue.charges.extend(charge.map(|charge| (claim.name.clone(), charge)));
            match doubt {
                Some(ticket) if !is_due => drop(not_due.insert(ticket.id)),
                Some(ticket) => {
                    queue.in_doubt.entry(ticket.id.clone()).or_insert((ticket, Vec::new())).1.push(claim.clone());
                }
                None if !may_launch(claim) => {}
                None if is_open && is_due && !setbacks.rests(&cluster, claim, time) && !claim.is_deleting() => {
                    queue.fresh.push(claim.clone())
                }
                None => {}
            }
        }
        queue.in_doubt.retain(|id, _| !not_due.contains(id));
        queue.fresh.sort_by_key(|claim| claim.created());
        queue
    }

    fn dispatch(&mut self, intake: Intake, recoveries: Vec<Recovery>, ctx: &mut Context<Self>) {
        for recovery in recoveries {
            let since = recovery.claims.iter().filter_map(|claim| Some(self.track(claim)?.in_doubt_since)).max();
            let is_settled = since.is_some_and(|since| since.elapsed() >= TAGS_SETTLE);
            let (claims, charge) = (recovery.claims.clone(), recovery.ticket.charge());
            self.fly(claims, &charge, self.launcher.clone().recover(recovery, is_settled), ctx);
        }
        let Intake { batches, mut refused, unmatched, unresolved } = intake;
        for class in unmatched.iter().map(|(claim, _)| claim.node_class()).collect::<BTreeSet<_>>() {
            self.launcher.sizes.do_send(Unmatched(class.into()));
        }
        let is_overdue = |track: &mut Track| track.first_seen.elapsed() >= CATALOG_LAG;
        refused.extend(unmatched.into_iter().filter(|(claim, _)| self.track(claim).is_some_and(is_overdue)));
        for (claim, verdict) in unresolved {
            if let Some(track) = self.track(&claim).filter(|track| track.first_seen.elapsed() >= CATALOG_LAG) {
                track.facts.failure = Some(verdict.clone());
                self.launch_failed(&claim, &verdict.message);
            }
        }
        for (claim, cause) in refused {
            if let Some(track) = self.track(&claim) {
                track.facts.launch = LaunchState::Refused(cause);
                self.examine(Name::Claim(claim.name.clone()), ctx);
            }
        }
        let room = REQUESTS_AT_ONCE.saturating_sub(self.launches.in_flight);
        let retry_now = self.launches.is_behind;
        self.launches.is_behind = batches.len() > room;
        for batch in batches.into_iter().take(room) {
            let Batch { claims, charge, .. } = batch.clone();
            self.fly(claims, &charge, self.launcher.clone().launch(batch), ctx);
        }
        if retry_now {
            self.admit(ctx);
        }
    }

    fn fly(
        &mut self,
        claims: Vec<Arc<Claim>>,
        charge: &Resources,
        flight: impl Future<Output = Answer> + 'static,
        ctx: &mut Context<Self>,
    ) {
        for claim in &claims {
            if let Some(track) = self.track(claim) {
                (track.is_launching, track.charge) = (true, Some(charge.clone()));
            }
        }
        self.launches.in_flight += 1;
        ctx.spawn(flight.into_actor(self).map(move |answer, this, ctx| this.landed(&claims, answer, ctx)));
    }

    fn landed(&mut self, claims: &[Arc<Claim>], answer: Answer, ctx: &mut Context<Self>) {
        self.launches.in_flight -= 1;
        let now = Instant::now();
        let failures = claims.iter().filter_map(|claim| Some(self.track(claim)?.launch_failures)).max().unwrap_or(0);
        let wait = match answer.failure {
            Some(_) => Backoff::new(Duration::from_secs(1), Duration::from_secs(30)).doubled(failures),
            None if answer.states.contains(&LaunchState::Unknown) => Duration::from_secs(2),
            // Both may have given way, and must not meet again.
            None if answer.gave_way => Duration::from_millis(200 + self.kube.dice().roll() % 2000),
            None => Duration::ZERO,
        };
        if let Some(ConditionState { reason, message, .. }) = &answer.failure {
            error!(pool = %self.tenure.pool(), nodeclaims = claims.len(), %reason, error = %message, "failed launching nodeclaim");
        }
        for (claim, state) in claims.iter().zip(answer.states) {
            let failure = answer.failure.clone().filter(|_| !matches!(state, LaunchState::Won(_)));
            if let Some(failure) = &failure {
                self.kube.record(Event::warning(claim.target(), "LaunchFailed", &failure.message));
            }
            self.weigh_launch(claim, &state, failure.as_ref());
            let Some(track) = self.track(claim) else { continue };
            if matches!(state, LaunchState::Won(_)) {
                track.facts.doom = None;
            }
            if matches!(state, LaunchState::Void | LaunchState::Refused(_)) {
                track.charge = None;
            }
            if answer.is_unacknowledged {
                track.in_doubt_since = now;
            }
            (track.is_launching, track.launch_at, track.facts.launch) = (false, now + wait, state);
            track.launch_failures = failures + u32::from(failure.is_some());
            track.facts.failure = failure;
            self.examine(Name::Claim(claim.name.clone()), ctx);
        }
        if self.launches.is_behind {
            self.admit(ctx);
        }
    }

    pub(super) fn track(&mut self, claim: &Claim) -> Option<&mut Track> {
        self.tracks.get_mut(&Name::Claim(claim.name.clone())).filter(|track| track.uid == claim.uid())
    }
}

async fn judge(
    Launcher { tenure, stock, .. }: Launcher,
    threads: Planner,
    shards: Recipient<ReadEpoch>,
    relax_min_values: bool,
    mut queue: Queue,
) -> (Intake, Vec<Recovery>) {
    let (kube, pool) = (tenure.kube(), tenure.pool().clone());
    let planners: BTreeSet<SmolStr> =
        queue.fresh.iter().filter_map(|claim| Some(planned_by(claim)?.0.into())).collect();
    let mut epochs = BTreeMap::new();
    for planner in planners {
        // Read after the claims were, so that a handover that came before them is seen.
        let epoch = match planner == pool {
            true => Some(tenure.epoch()),
            false => shards.send(ReadEpoch(planner.clone())).await.ok().and_then(Result::ok).unwrap_or_else(|| {
                // The cached epoch may be a deposed planner's. The next tick asks again.
                queue.fresh.retain(|claim| planned_by(claim).is_none_or(|(by, _)| by != planner));
                None
            }),
        };
        epochs.extend(epoch.map(|epoch| (planner, epoch)));
    }
    let claims = queue.fresh.iter().chain(queue.in_doubt.values().flat_map(|(_, claims)| claims));
    let classes: BTreeSet<_> = claims.map(|claim| claim.node_class()).collect();
    let tables = classes.into_iter().filter_map(|class| Some((class.into(), stock.type_table(class)?))).collect();
    let (cluster, catalog) = (kube.snapshot(), stock.catalog());
    let own = kube.clone();
    let work = move || {
        let Queue { fresh, in_doubt, charges } = queue;
        let (cluster, catalog, pool) = (&*cluster, &*catalog, pool.as_str());
        let admitter = Admitter {
            cluster,
            catalog,
            pool,
            type_tables: &tables,
            charges: &charges,
            epochs: &epochs,
            relax_min_values,
        };
        let recovery = |(ticket, claims): (Ticket, Vec<Arc<Claim>>)| {
            let is_wanted = claims.iter().any(|claim| !claim.is_deleting());
            let rebuild =
                || (is_wanted && ticket.is_whole(cluster, pool)).then(|| admitter.rebuild(&ticket, &claims))?;
            let repeat = alone(&own, "admission", claims.first().map(AsRef::as_ref), rebuild);
            Recovery { ticket, claims, repeat }
        };
        (admit(&own, &admitter, &fresh), in_doubt.into_values().map(recovery).collect())
    };
    threads.compute(work).await
}
