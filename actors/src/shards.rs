//! The Shards actor: keeps this replica a member, and starts and stops actors as Leases come and go.
//!
//! Each step looks at the ledger and starts the writes that it calls for, at most one a Lease. What a write achieved
//! is learned from the ledger too, so a lost reply is no different from another replica's write. See `docs/sharding.md`.

mod duties;
mod lease;
mod ledger;
mod membership;
mod pools;
mod renewal;
mod requests;
mod tenures;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, StreamHandler, WrapFuture};
use joiner_planner::sharding;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep};
use tracing::{debug, error};

use self::lease::{Identity, Subject};
pub(crate) use self::ledger::Ledger;
use self::ledger::{LeaseFeed, Permit, Seen};
use self::membership::Membership;
use self::pools::Balance;
pub(crate) use self::requests::fresh_epoch;
use self::tenures::Tenures;
use crate::start::Place;
use crate::{ApiError, Changes, Kind, Replica, Tenure, cluster};

const STEP_EVERY: Duration = Duration::from_millis(500);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_millis(400);
const WEIGH_EVERY: Duration = Duration::from_secs(10);
const COMPLAIN_EVERY: Duration = Duration::from_secs(30);
/// Of the requests about pools. Renewals are never held back.
const REQUESTS_AT_ONCE: usize = 32;

pub(crate) fn start(replica: &Replica, life: &Tenure, workplace: Place) {
    if replica.settings().leader_election {
        life.spawn(cluster::follow(replica.clone(), lease::collection(replica), LeaseFeed(replica.clone())));
    }
    life.start(Shards {
        replica: replica.clone(),
        membership: Membership::default(),
        tenures: Tenures::new(replica, workplace),
        balance: Balance::default(),
        loads: BTreeMap::new(),
        busy: BTreeSet::new(),
        revoked: BTreeSet::new(),
        step_queued: false,
        complained: None,
    });
}

struct Shards {
    replica: Replica,
    membership: Membership,
    tenures: Tenures,
    balance: Balance,
    /// Of every pool that needs an owner.
    loads: BTreeMap<SmolStr, u64>,
    /// The Leases with a request under way.
    busy: BTreeSet<Subject>,
    /// Holders that the API server itself has shown to be members no longer.
    revoked: BTreeSet<Identity>,
    step_queued: bool,
    complained: Option<Instant>,
}

impl Actor for Shards {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let kinds = [Kind::Leases, Kind::Pools, Kind::Claims, Kind::Sync, Kind::Catalog, Kind::Shortages];
        ctx.add_stream(self.replica.subscribe(kinds.map(Kind::any)));
        ctx.run_interval(STEP_EVERY, Self::step);
        ctx.run_interval(WEIGH_EVERY, |this, _| this.weigh());
    }
}

impl StreamHandler<Changes> for Shards {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.replica.snapshot();
        let came_or_went = |pool| cluster.pools.contains_key(pool) != self.loads.contains_key(pool);
        let mut claims = changes.claims.iter().filter_map(|name| cluster.claims().get(name));
        let pools_differ = changes.has(Kind::Sync)
            || changes.keys(Kind::Pools).any(came_or_went)
            || claims.any(|claim| !self.loads.contains_key(&claim.pool));
        if pools_differ {
            self.weigh();
        }
        if pools_differ || [Kind::Leases, Kind::Catalog, Kind::Shortages].into_iter().any(|kind| changes.has(kind)) {
            self.step_soon(ctx);
        }
    }
}

impl Shards {
    fn weigh(&mut self) {
        self.loads = sharding::loads(&self.replica.snapshot());
    }

    /// Lets the replies of a batch of requests share one step.
    fn step_soon(&mut self, ctx: &mut Context<Self>) {
        if !std::mem::replace(&mut self.step_queued, true) {
            ctx.run_later(Duration::from_millis(5), |this, ctx| {
                this.step_queued = false;
                this.step(ctx);
            });
        }
    }

    fn step(&mut self, ctx: &mut Context<Self>) {
        if !self.replica.settings().leader_election {
            return self.step_alone(ctx);
        }
        if !self.replica.0.ledger.book().listed {
            return self.finish_if_leaving();
        }
        let Some(me) = self.keep_membership(ctx) else { return };
        self.end_lost_tenures(&me);
        let resigning = self.membership.is_resigning();
        // Nothing is renewed from here on, or the last writes would always name a version that is past.
        if resigning && self.wind_down_all(ctx) {
            return self.resign(&me, ctx);
        }
        self.renew(&me, ctx);
        self.revoke_silent_members(&me, ctx);
        self.mind_duties(&me, ctx);
        if !resigning && self.replica.0.ledger.may_act() {
            self.tenures.begin(Subject::Member(SmolStr::default()), 0);
            self.mind_pools(&me, ctx);
        }
    }

    /// Without an election every pool is this replica's, and its epoch never changes.
    fn step_alone(&mut self, ctx: &mut Context<Self>) {
        if self.replica.0.ledger.book().leaving {
            if self.wind_down_all(ctx) {
                self.finish_if_leaving();
            }
        } else if self.replica.is_ready() {
            self.replica.0.ledger.book().set_permit(Permit::Always);
            let pools = self.loads.keys().cloned().map(Subject::Pool);
            let wanted: BTreeSet<_> = pools.chain([Subject::Duties, Subject::Member(SmolStr::default())]).collect();
            self.tenures.end_unless(|subject, _| wanted.contains(subject));
            wanted.into_iter().for_each(|subject| self.tenures.begin(subject, 0));
        }
    }

    fn finish_if_leaving(&self) {
        if self.replica.0.ledger.book().leaving {
            self.replica.0.ledger.has_left();
        }
    }

    /// Answers whether every tenure has ended.
    fn wind_down_all(&mut self, ctx: &mut Context<Self>) -> bool {
        for (subject, tenure) in self.tenures.retire_all() {
            ctx.spawn(async move { tenure.wind_down().await }.into_actor(self).map(move |(), this, ctx| {
                this.tenures.retired(&subject);
                this.step_soon(ctx);
            }));
        }
        self.tenures.is_empty() && !self.busy.iter().any(|subject| matches!(subject, Subject::Pool(_)))
    }

    fn end_lost_tenures(&mut self, me: &Identity) {
        let leases: BTreeMap<_, _> = {
            let book = self.replica.0.ledger.book();
            self.revoked.retain(|holder| book.leases.values().any(|seen| seen.lease.holder == *holder));
            let mine = book.leases.iter().filter(|(_, seen)| seen.lease.holder == *me);
            mine.map(|(subject, seen)| (subject.clone(), seen.lease.epoch)).collect()
        };
        let usurped = self.seen(&Subject::Duties).is_some_and(|seen| {
            let holder = &seen.lease.holder;
            !holder.is_nobody() && holder.replica().is_none()
        });
        self.tenures.end_unless(|subject, epoch| {
            !usurped && (matches!(subject, Subject::Member(_)) || leases.get(subject) == Some(&epoch))
        });
    }

    fn seen(&self, subject: &Subject) -> Option<Seen> {
        self.replica.0.ledger.book().leases.get(subject).cloned()
    }

    /// Whether a Lease may be taken from this holder. The ledger can hold a pool's Lease that is newer than its view
    /// of the members, so the absence of a member is confirmed by a read first.
    fn is_gone(&mut self, holder: &Identity, ctx: &mut Context<Self>) -> bool {
        let Some(name) = holder.replica().filter(|_| !self.revoked.contains(holder)) else { return true };
        if !self.replica.0.ledger.book().is_member(holder) {
            let (replica, member, holder) = (self.replica.clone(), Subject::Member(name.into()), holder.clone());
            let subject = member.clone();
            let read = async move { requests::read(&replica, &member).await };
            self.request_then(subject, read, ctx, move |this, lease| {
                if lease.is_none_or(|lease| lease.holder != holder) {
                    this.revoked.insert(holder);
                }
            });
        }
        false
    }

    fn request<T: 'static>(
        &mut self,
        subject: Subject,
        request: impl Future<Output = Result<T, ApiError>> + 'static,
        ctx: &mut Context<Self>,
    ) {
        self.request_then(subject, request, ctx, |_, _| {});
    }

    /// Does nothing while another request about the Lease is under way, or has just failed: a later step asks again.
    fn request_then<T: 'static>(
        &mut self,
        subject: Subject,
        request: impl Future<Output = Result<T, ApiError>> + 'static,
        ctx: &mut Context<Self>,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        if !self.can_request(&subject) {
            return;
        }
        self.busy.insert(subject.clone());
        let attempt = async move {
            let outcome = request.await;
            if outcome.is_err() {
                sleep(RETRY_AFTER).await;
            }
            outcome
        };
        ctx.spawn(attempt.into_actor(self).map(move |outcome, this, ctx| {
            this.busy.remove(&subject);
            match outcome {
                Ok(value) => then(this, value),
                Err(error) => this.complain(&subject, &error),
            }
            this.step_soon(ctx);
        }));
    }

    fn can_request(&self, subject: &Subject) -> bool {
        let crowded = matches!(subject, Subject::Pool(_)) && self.busy.len() >= REQUESTS_AT_ONCE;
        !crowded && !self.busy.contains(subject)
    }

    fn complain(&mut self, subject: &Subject, error: &ApiError) {
        let lease = subject.lease_name(&self.replica);
        if matches!(error, ApiError::Conflict(_)) || self.complained.is_some_and(|at| at.elapsed() < COMPLAIN_EVERY) {
            debug!(%error, lease, "failed updating a lease");
        } else {
            self.complained = Some(Instant::now());
            error!(%error, lease, "failed updating a lease");
        }
    }
}
