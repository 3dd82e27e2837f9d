//! Joining and resigning, and revoking the members that have fallen silent.

use std::time::{Duration, Instant};

use super::renewal::Renewals;
use super::requests::{Purpose, Verb};
use super::{Action, Election, Health};
use crate::lease::{Identity, MEMBER_LASTS, Subject};
use crate::standing::Permit;

/// Counted from when the last renewal that succeeded was sent. Work pauses sooner, with the permit, but a late renewal
/// still shows that nobody has revoked this replica. This leaves time for two slow requests in a row.
const GIVE_UP_AFTER: Duration = Duration::from_secs(12);
/// A replica whose view has been broken this long leaves its pools to the others.
const UNSYNCED_AT_MOST: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Membership {
    term: Option<Term>,
    /// The identity that this process tried last.
    pub latest: Identity,
    /// Of the next identity.
    seed: u64,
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
    pub fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    pub fn identity(&self) -> Option<Identity> {
        self.term.as_ref().map(|term| term.me.clone())
    }

    pub fn is_resigning(&self) -> bool {
        self.term.as_ref().is_some_and(|term| term.resigning)
    }

    /// `None` once that identity's term is over.
    pub fn renewals_of(&mut self, identity: &Identity) -> Option<&mut Renewals> {
        self.term.as_mut().filter(|term| term.me == *identity).map(|term| &mut term.renewals)
    }
}

impl Election {
    /// Answers with this replica's identity while it is a member.
    pub(super) fn keep_membership(&mut self, health: Health) -> Option<Identity> {
        let (now, unsynced) = (self.now, &mut self.membership.unsynced_since);
        *unsynced = (!health.synced).then(|| unsynced.unwrap_or(now));
        let must_go = self.leaving || unsynced.is_some_and(|at| now - at > UNSYNCED_AT_MOST);
        let holder = self.view().lease(&self.own_subject()).map(|lease| lease.holder.clone());
        let Some(term) = &mut self.membership.term else {
            self.join(health.ready);
            return None;
        };
        term.resigning |= must_go;
        let me = term.me.clone();
        if now - term.renewals.sent >= GIVE_UP_AFTER || holder.as_ref() != Some(&me) {
            self.actions.push(if term.resigning { Action::Resigned(me) } else { Action::Lapsed(me) });
            (self.membership.term, self.standing.permit) = (None, Permit::None);
            self.end_unless(|_, _| false);
            return None;
        }
        if let Some(thread) = health.hung.filter(|_| !term.resigning) {
            term.resigning = true;
            self.actions.push(Action::Hung(thread));
        }
        Some(me)
    }

    /// Writing over the member Lease of its own name revokes this replica's dead self.
    fn join(&mut self, ready: bool) {
        let subject = self.own_subject();
        if self.busy.contains(&subject) {
            return;
        }
        if self.leaving || !ready {
            return self.stop_if_leaving();
        }
        let (seen, membership) = (self.standing.view.leases.get(&subject), &mut self.membership);
        // A younger process has the same name. Taking the Lease back would start a fight that neither could win.
        let is_displaced = seen.is_some_and(|seen| {
            let is_live = self.now - seen.since < MEMBER_LASTS;
            membership.is_veteran && is_live && !membership.own.contains(&seen.lease.holder)
        });
        if !is_displaced {
            let me = Identity::new(self.name.as_deref().unwrap_or_default(), membership.seed);
            (membership.latest, membership.seed) = (me.clone(), membership.seed.wrapping_add(1));
            membership.own.push(me.clone());
            self.grant(&subject, seen.map(|seen| seen.lease.clone()), &me, Purpose::Join(me.clone()));
        }
    }

    pub(super) fn joined(&mut self, me: Identity, sent: Instant) {
        let renewals = Renewals::new(sent, self.now);
        self.standing.permit = renewals.permit();
        self.actions.push(Action::Joined(me.clone()));
        (self.membership.is_veteran, self.membership.own) = (true, vec![me.clone()]);
        self.membership.term = Some(Term { me, renewals, resigning: false });
    }

    /// Deleting the member Lease frees all of this replica's pools in one write. Call it when no tenure is left.
    pub(super) fn resign(&mut self, me: &Identity) {
        if self.give_up_duties(me)
            && self.membership.renewals_of(me).is_some_and(|renewals| renewals.are_quiet())
            && let Some(lease) = self.held_by(&self.own_subject(), me)
        {
            self.request(&lease.subject, [Verb::Delete(lease.version)], Purpose::None);
        }
    }

    pub(super) fn revoke_silent_members(&mut self, me: &Identity) {
        let members: Vec<_> = self.view().members().map(|(_, seen)| (seen.lease.clone(), seen.since)).collect();
        if std::mem::replace(&mut self.membership.replicas, members.len()) != members.len() {
            self.actions.push(Action::Members(members.len()));
        }
        for (lease, since) in members {
            if lease.holder != *me && self.silence(since) >= MEMBER_LASTS {
                self.request(&lease.subject, [Verb::Delete(lease.version)], Purpose::Revoke(lease.holder));
            }
        }
    }

    /// How long a Lease has been seen unchanged. Time out of touch does not count: the holder may have been cut off too.
    pub(super) fn silence(&self, since: Instant) -> Duration {
        let in_touch = self.membership.term.as_ref().and_then(|term| term.renewals.in_touch_since(self.now));
        in_touch.map_or(Duration::ZERO, |in_touch| self.now - since.max(in_touch))
    }

    /// Whether a Lease may be taken from this holder. The view can hold a pool's Lease that is newer than its
    /// members, so the absence of a member is confirmed by a read first.
    pub(super) fn is_gone(&mut self, holder: &Identity) -> bool {
        let Some(name) = holder.replica().filter(|_| !self.revoked.contains(holder)) else { return true };
        if !self.view().is_member(holder) {
            self.request(&Subject::Member(name.into()), [Verb::Get], Purpose::ConfirmGone(holder.clone()));
        }
        false
    }
}
