//! The duties Lease. It is Karpenter's own leader election, so holding it also keeps Karpenter out.

use actix::Context;

use super::lease::{Identity, Lease, Subject};
use super::{RENEW_EVERY, Shards, requests};

impl Shards {
    pub(super) fn mind_duties(&mut self, me: &Identity, ctx: &mut Context<Self>) {
        let (seen, resigning) = (self.seen(&Subject::Duties), self.membership.is_resigning());
        let should_write = match &seen {
            None => !resigning,
            Some(seen) if seen.lease.holder == *me => {
                if !resigning && self.replica.0.ledger.may_act() {
                    self.tenures.begin(Subject::Duties, seen.lease.epoch);
                }
                // From when it was sent, or a slow reply would add its time twice.
                seen.written.is_none_or(|written| written.elapsed() >= RENEW_EVERY)
            }
            Some(_) if resigning => false,
            // The write names the version seen, so it fails if the holder has renewed meanwhile.
            Some(seen) if seen.since.elapsed() >= seen.lease.lasts => true,
            Some(seen) => {
                let holder = &seen.lease.holder;
                holder.is_nobody() || (holder.replica().is_some() && self.is_gone(holder, ctx))
            }
        };
        if should_write {
            self.grant_duties(seen.map(|seen| seen.lease), me.clone(), ctx);
        }
    }

    /// Passes the Lease straight to another member, so that Karpenter finds it free only when the last Joiner has gone.
    /// Answers whether that is done.
    pub(super) fn give_up_duties(&mut self, me: &Identity, ctx: &mut Context<Self>) -> bool {
        let Some(seen) = self.seen(&Subject::Duties).filter(|seen| seen.lease.holder == *me) else {
            return !self.busy.contains(&Subject::Duties);
        };
        let heir = {
            let book = self.replica.0.ledger.book();
            let others = book.members().map(|(_, seen)| seen).filter(|seen| seen.lease.holder != *me);
            others.max_by_key(|seen| seen.since).map(|seen| seen.lease.holder.clone())
        };
        self.grant_duties(Some(seen.lease), heir.unwrap_or_default(), ctx);
        false
    }

    fn grant_duties(&mut self, old: Option<Lease>, to: Identity, ctx: &mut Context<Self>) {
        self.request(Subject::Duties, requests::grant(self.replica.clone(), Subject::Duties, old, to), ctx);
    }
}
