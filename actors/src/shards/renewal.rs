//! Renews the member Lease, and with it the permit to act.
//!
//! The others revoke a member only after its Lease has stood unchanged for `MEMBER_LASTS`. So any write that changes the
//! Lease while it names this replica gives a permit, counted from when the write was sent.
//!
//! An update names the last version, so it must wait for the last reply, and the permit would have to outlast two round
//! trips. When a renewal is overdue, patches that name no version go alongside, and one round trip is enough.

use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::time::Instant;
use tracing::debug;

use super::lease::Identity;
use super::ledger::Permit;
use super::{RENEW_EVERY, Shards, requests};

/// The rest of the Lease's time is the margin for writes still on their way.
pub(super) const PERMIT_LASTS: Duration = Duration::from_secs(7);
/// How soon after a renewal another may be sent to carry news of a shortage.
const NEWS_EVERY: Duration = Duration::from_millis(250);
/// The update that was due has been given a second.
const OVERDUE_AFTER: Duration = Duration::from_secs(3);
/// Every second step. The permit then holds without a break while requests take less than 6 s.
const TOUCH_EVERY: Duration = Duration::from_millis(900);

pub(super) struct Renewals {
    /// When the latest one that succeeded was sent.
    sent: Instant,
    /// When one last succeeded.
    answered: Instant,
    in_touch_since: Instant,
    touched: Instant,
    touches_under_way: usize,
}

impl Renewals {
    /// `sent` is when the write that made this replica a member was.
    pub fn new(sent: Instant) -> Self {
        Self { sent, answered: Instant::now(), in_touch_since: sent, touched: sent, touches_under_way: 0 }
    }

    pub fn age(&self) -> Duration {
        self.sent.elapsed()
    }

    pub fn permit(&self) -> Permit {
        Permit::Until(self.sent + PERMIT_LASTS)
    }

    /// Since when the API server has been answering, if it is.
    pub fn in_touch_since(&self) -> Option<Instant> {
        (self.answered.elapsed() < PERMIT_LASTS).then_some(self.in_touch_since)
    }

    /// Whether no patch is left that could change the Lease's version.
    pub fn are_quiet(&self) -> bool {
        self.touches_under_way == 0
    }

    fn succeeded(&mut self, sent: Instant) {
        self.in_touch_since = self.in_touch_since().unwrap_or(sent);
        (self.sent, self.answered) = (self.sent.max(sent), Instant::now());
    }
}

impl Shards {
    pub(super) fn renew(&mut self, me: &Identity, ctx: &mut Context<Self>) {
        let (replica, subject) = (self.replica.clone(), self.own_member_lease());
        let Some(renewals) = self.membership.renewals_of(me) else { return };
        let age = renewals.age();
        // An update that is not under way yet is given its chance first.
        if age >= OVERDUE_AFTER && renewals.touched.elapsed() >= TOUCH_EVERY && self.busy.contains(&subject) {
            (renewals.touched, renewals.touches_under_way) = (Instant::now(), renewals.touches_under_way + 1);
            let (touching, me) = (requests::touch(replica.clone(), subject.clone(), me.clone()), me.clone());
            ctx.spawn(touching.into_actor(self).map(move |outcome, this, ctx| {
                this.membership.renewals_of(&me).into_iter().for_each(|it| it.touches_under_way -= 1);
                match outcome {
                    Ok(sent) => this.renewed(&me, sent),
                    Err(error) => debug!(%error, "failed patching the member lease"),
                }
                this.step_soon(ctx);
            }));
        }
        if age >= RENEW_EVERY || (age >= NEWS_EVERY && replica.0.stock.has_news()) {
            // The watch may have brought a revocation since this step began, and an update must not undo it.
            let Some(own) = self.seen(&subject).filter(|seen| seen.lease.holder == *me) else { return };
            let (updating, me) = (requests::grant(replica, subject.clone(), Some(own.lease), me.clone()), me.clone());
            self.request_then(subject, updating, ctx, move |this, sent| this.renewed(&me, sent));
        }
    }

    fn renewed(&mut self, me: &Identity, sent: Instant) {
        if let Some(renewals) = self.membership.renewals_of(me) {
            renewals.succeeded(sent);
            self.replica.0.ledger.book().set_permit(renewals.permit());
        }
    }
}
