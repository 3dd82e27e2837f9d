//! Joining and resigning, and revoking the members that have fallen silent.

use std::time::Duration;

use actix::Context;
use tokio::time::Instant;
use tracing::{error, info};

use super::lease::{Identity, MEMBER_LASTS, Subject};
use super::ledger::Permit;
use super::renewal::Renewals;
use super::{Shards, requests};

/// Counted from when the last renewal that succeeded was sent. Work pauses sooner, with the permit, but a late renewal
/// still shows that nobody has revoked this replica. This leaves time for two slow requests in a row.
const GIVE_UP_AFTER: Duration = Duration::from_secs(12);
/// A replica whose view has been broken this long leaves its pools to the others.
const UNSYNCED_AT_MOST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Membership {
    term: Option<Term>,
    /// Whether this process has been a member before.
    is_veteran: bool,
    /// The identities that it has tried since it was last a member, that one included.
    own: Vec<Identity>,
    unsynced_since: Option<Instant>,
    replicas: usize,
}

struct Term {
    me: Identity,
    renewals: Renewals,
    resigning: bool,
}

impl Membership {
    pub fn is_resigning(&self) -> bool {
        self.term.as_ref().is_some_and(|term| term.resigning)
    }

    /// How long a Lease has been seen unchanged. Time out of touch does not count: the holder may have been cut off too.
    pub fn silence(&self, since: Instant) -> Duration {
        let in_touch = self.term.as_ref().and_then(|term| term.renewals.in_touch_since());
        in_touch.map_or(Duration::ZERO, |in_touch| since.max(in_touch).elapsed())
    }

    /// `None` once that identity's term is over.
    pub fn renewals_of(&mut self, identity: &Identity) -> Option<&mut Renewals> {
        self.term.as_mut().filter(|term| term.me == *identity).map(|term| &mut term.renewals)
    }
}

impl Shards {
    /// Answers with this replica's identity while it is a member.
    pub(super) fn keep_membership(&mut self, ctx: &mut Context<Self>) -> Option<Identity> {
        let (replica, subject) = (self.replica.clone(), self.own_member_lease());
        let unsynced = &mut self.membership.unsynced_since;
        *unsynced = (!replica.is_synced()).then(|| unsynced.unwrap_or_else(Instant::now));
        let must_go = replica.0.ledger.book().leaving || unsynced.is_some_and(|at| at.elapsed() > UNSYNCED_AT_MOST);
        let lease = self.seen(&subject).map(|seen| seen.lease);
        let Some(term) = &mut self.membership.term else {
            self.join(ctx);
            return None;
        };
        term.resigning |= must_go;
        let (me, age) = (term.me.clone(), term.renewals.age());
        if age >= GIVE_UP_AFTER || lease.as_ref().is_none_or(|lease| lease.holder != me) {
            if term.resigning {
                info!(identity = %me, "left the replicas");
            } else {
                error!(identity = %me, "lost the member lease, stopping all work until it is regained");
                metrics::counter!("joiner_membership_lapses_total").increment(1);
                // Whatever stopped the renewals has held up the watches too.
                replica.0.store.distrust();
            }
            self.membership.term = None;
            replica.0.ledger.book().set_permit(Permit::None);
            self.tenures.end_unless(|_, _| false);
            self.step_soon(ctx);
            return None;
        }
        if let Some(thread) = replica.hung().filter(|_| !term.resigning) {
            error!(thread, "a thread hangs, giving up the pools");
            term.resigning = true;
            replica.0.store.distrust();
        }
        Some(me)
    }

    /// Writing over the member Lease of its own name revokes this replica's dead self.
    fn join(&mut self, ctx: &mut Context<Self>) {
        let (replica, subject) = (self.replica.clone(), self.own_member_lease());
        if self.busy.contains(&subject) {
            return;
        }
        if replica.0.ledger.book().leaving || !replica.is_ready() {
            return self.finish_if_leaving();
        }
        let seen = self.seen(&subject);
        // A younger process has the same name. Taking the Lease back would start a fight that neither could win.
        let is_displaced = seen.as_ref().is_some_and(|seen| {
            let is_live = seen.since.elapsed() < MEMBER_LASTS;
            self.membership.is_veteran && is_live && !self.membership.own.contains(&seen.lease.holder)
        });
        if is_displaced {
            return;
        }
        let me = Identity::new(&replica);
        self.membership.own.push(me.clone());
        replica.0.ledger.book().me = me.clone();
        let joining = requests::grant(replica, subject.clone(), seen.map(|seen| seen.lease), me.clone());
        self.request_then(subject, joining, ctx, move |this, sent| {
            info!(identity = %me, "joined the replicas");
            let renewals = Renewals::new(sent);
            this.replica.0.ledger.book().set_permit(renewals.permit());
            (this.membership.is_veteran, this.membership.own) = (true, vec![me.clone()]);
            this.membership.term = Some(Term { me, renewals, resigning: false });
        });
    }

    /// Deleting the member Lease frees all of this replica's pools in one write. Call it when no tenure is left.
    pub(super) fn resign(&mut self, me: &Identity, ctx: &mut Context<Self>) {
        let subject = self.own_member_lease();
        if self.give_up_duties(me, ctx)
            && self.membership.renewals_of(me).is_some_and(|renewals| renewals.are_quiet())
            && let Some(seen) = self.seen(&subject).filter(|seen| seen.lease.holder == *me)
        {
            self.request(subject, requests::delete(self.replica.clone(), seen.lease), ctx);
        }
    }

    pub(super) fn revoke_silent_members(&mut self, me: &Identity, ctx: &mut Context<Self>) {
        let members: Vec<_> = self.replica.0.ledger.book().members().map(|(_, seen)| seen.clone()).collect();
        if std::mem::replace(&mut self.membership.replicas, members.len()) != members.len() {
            self.replica.cloud().share_limits(members.len() as u32);
        }
        for seen in members {
            if seen.lease.holder != *me && self.membership.silence(seen.since) >= MEMBER_LASTS {
                let (subject, holder) = (seen.lease.subject.clone(), seen.lease.holder.clone());
                self.request_then(subject, requests::delete(self.replica.clone(), seen.lease), ctx, move |this, ()| {
                    info!(identity = %holder, "revoked a silent replica");
                    this.revoked.insert(holder);
                });
            }
        }
    }

    pub(super) fn own_member_lease(&self) -> Subject {
        Subject::Member(self.replica.settings().replica_name.as_str().into())
    }
}
