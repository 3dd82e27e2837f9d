//! Renews the member Lease, and with it the permit to act.
//!
//! The others revoke a member only after its Lease has stood unchanged for `MEMBER_LASTS`. So any write that changes the
//! Lease while it names this replica gives a permit, counted from when the write was sent.
//!
//! An update names the last version, so it must wait for the last reply, and the permit would have to outlast two round
//! trips. When a renewal is overdue, patches that name no version go alongside, and one round trip is enough.

use std::time::{Duration, Instant};

use super::Election;
use super::requests::{Purpose, Verb};
use crate::lease::{Identity, RENEW_EVERY};
use crate::standing::Permit;

/// The rest of the Lease's time is the margin for writes still on their way.
pub const PERMIT_LASTS: Duration = Duration::from_secs(7);
/// How soon after a renewal another may be sent to carry news of a shortage.
const NEWS_EVERY: Duration = Duration::from_millis(250);
/// The update that was due has been given a second.
const OVERDUE_AFTER: Duration = Duration::from_secs(3);
/// Every second tick. The permit then holds without a break while requests take less than 6 s.
const TOUCH_EVERY: Duration = Duration::from_millis(900);

pub(super) struct Renewals {
    /// When the latest one that succeeded was sent.
    pub sent: Instant,
    /// When one last succeeded.
    answered: Instant,
    in_touch_since: Instant,
    touched: Instant,
    touches_under_way: usize,
}

impl Renewals {
    /// The times are those of the write that made this replica a member.
    pub fn new(sent: Instant, answered: Instant) -> Self {
        Self { sent, answered, in_touch_since: sent, touched: sent, touches_under_way: 0 }
    }

    pub fn permit(&self) -> Permit {
        Permit::Until(self.sent + PERMIT_LASTS)
    }

    /// Since when the API server has been answering, if it is.
    pub fn in_touch_since(&self, now: Instant) -> Option<Instant> {
        (now - self.answered < PERMIT_LASTS).then_some(self.in_touch_since)
    }

    /// Whether no patch is left that could change the Lease's version.
    pub fn are_quiet(&self) -> bool {
        self.touches_under_way == 0
    }
}

impl Election {
    pub(super) fn renew(&mut self, me: &Identity, has_news: bool) {
        let (now, subject) = (self.now, self.own_subject());
        let Some(renewals) = self.membership.renewals_of(me) else { return };
        let age = now - renewals.sent;
        // An update that is not under way yet is given its chance first.
        if age >= OVERDUE_AFTER && now - renewals.touched >= TOUCH_EVERY && self.busy.contains(&subject) {
            (renewals.touched, renewals.touches_under_way) = (now, renewals.touches_under_way + 1);
            self.send(subject.clone(), [Verb::Touch].into(), Purpose::Touch(me.clone()));
        }
        if (age >= RENEW_EVERY || (age >= NEWS_EVERY && has_news))
            && let Some(own) = self.held_by(&subject, me)
        {
            self.grant(&subject, Some(own), me, Purpose::Renew(me.clone()));
        }
    }

    /// `sent` is given if the patch found the Lease still naming `me`.
    pub(super) fn touched(&mut self, me: &Identity, sent: Option<Instant>) {
        self.membership.renewals_of(me).into_iter().for_each(|renewals| renewals.touches_under_way -= 1);
        sent.into_iter().for_each(|sent| self.renewed(me, sent));
    }

    pub(super) fn renewed(&mut self, me: &Identity, sent: Instant) {
        if let Some(renewals) = self.membership.renewals_of(me) {
            renewals.in_touch_since = renewals.in_touch_since(self.now).unwrap_or(sent);
            (renewals.sent, renewals.answered) = (renewals.sent.max(sent), self.now);
            self.standing.permit = renewals.permit();
        }
    }
}
