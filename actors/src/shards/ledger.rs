//! What this replica knows of the Leases, and whether that lets it act. Only the local monotonic clock is read.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::RENEW_EVERY;
use super::lease::{Identity, Lease, Subject};
use crate::api::Api;
use crate::cluster::Mirror;
use crate::replica::lock;
use crate::{Epoch, Kind, Replica};

/// Short of the 15 s after which Karpenter may take the Lease, and beyond the 10 s after which survivors do.
const DUTIES_TRUSTED: Duration = Duration::from_secs(13);

#[derive(Default)]
pub(crate) struct Ledger {
    book: Mutex<Book>,
    left: Notify,
}

#[derive(Default)]
pub(super) struct Book {
    pub leases: BTreeMap<Subject, Seen>,
    pub listed: bool,
    /// The watch has delivered everything up to this version.
    cursor: u64,
    /// The writes to this replica's member Lease that the watch has yet to deliver.
    unechoed: VecDeque<OwnWrite>,
    /// When the latest of those writes that has been answered was sent.
    last_answered: Option<Instant>,
    pub me: Identity,
    pub permit: Permit,
    pub leaving: bool,
    /// The running tenures.
    pub held: BTreeMap<Subject, Epoch>,
}

struct OwnWrite {
    version: u64,
    sent: Instant,
    answered: Instant,
}

#[derive(Default, Clone, Copy, PartialEq)]
pub(super) enum Permit {
    #[default]
    None,
    /// While the member Lease is surely ours, and the duties Lease surely a Joiner's.
    Until(Instant),
    /// There is no election.
    Always,
    /// The replica has stopped.
    Never,
}

#[derive(Clone)]
pub(super) struct Seen {
    pub lease: Lease,
    /// This version was written no later than this, which is what expiry counts from.
    pub since: Instant,
    /// It was written about then or later, which is what trust counts from.
    pub written: Option<Instant>,
    /// When it was last known to be the newest.
    confirmed: Instant,
}

/// How a version came to be known.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Watch,
    Read { sent: Instant },
    OwnWrite { sent: Instant },
}

impl Ledger {
    pub(super) fn book(&self) -> MutexGuard<'_, Book> {
        lock(&self.book)
    }

    pub fn may_act(&self) -> bool {
        self.book().may_act()
    }

    pub fn epoch(&self, pool: &str) -> Option<Epoch> {
        self.book().leases.get(&Subject::Pool(pool.into())).map(|seen| seen.lease.epoch)
    }

    pub fn forbid(&self) {
        self.book().permit = Permit::Never;
    }

    pub async fn leave(&self, replica: &Replica) {
        self.book().leaving = true;
        replica.0.hub.publish(Kind::Leases);
        self.left.notified().await;
    }

    pub(super) fn has_left(&self) {
        self.left.notify_one();
    }
}

impl Book {
    pub fn may_act(&self) -> bool {
        match self.permit {
            Permit::None | Permit::Never => false,
            Permit::Always => true,
            Permit::Until(deadline) => Instant::now() < deadline && self.joiner_has_duties(),
        }
    }

    pub fn set_permit(&mut self, permit: Permit) {
        if self.permit != Permit::Never {
            self.permit = permit;
        }
    }

    fn joiner_has_duties(&self) -> bool {
        let duties = self.leases.get(&Subject::Duties).filter(|seen| seen.lease.holder.replica().is_some());
        duties.and_then(|seen| seen.written).is_some_and(|written| written.elapsed() < DUTIES_TRUSTED)
    }

    /// Whether its member Lease names it, as far as is known.
    pub fn is_member(&self, identity: &Identity) -> bool {
        let seen = identity.replica().and_then(|name| self.leases.get(&Subject::Member(name.into())));
        seen.is_some_and(|seen| seen.lease.holder == *identity)
    }

    pub fn members(&self) -> impl Iterator<Item = (&SmolStr, &Seen)> {
        self.leases.iter().filter_map(|(subject, seen)| match subject {
            Subject::Member(name) => Some((name, seen)),
            _ => None,
        })
    }

    pub fn pools(&self) -> impl Iterator<Item = (&SmolStr, &Seen)> {
        self.leases.iter().filter_map(|(subject, seen)| match subject {
            Subject::Pool(name) => Some((name, seen)),
            _ => None,
        })
    }

    pub fn note(&mut self, replica: &Replica, lease: Lease, source: Source) {
        let (now, old) = (Instant::now(), self.leases.get_mut(&lease.subject));
        let written = match (source, old) {
            (_, Some(old)) if old.lease.version >= lease.version => {
                match source {
                    _ if old.lease.version > lease.version => {}
                    Source::Watch => {}
                    Source::Read { sent } => old.confirmed = old.confirmed.max(sent),
                    Source::OwnWrite { sent } => old.written = Some(sent),
                }
                return;
            }
            (Source::Watch, _) => {
                // Older than a write of ours that is still on its way back, so the watch is late by at least that.
                let later = self.unechoed.iter().filter(|own| own.version > lease.version).map(|own| own.sent);
                // Or than the next one, of which a slow API server has not told yet.
                let unanswered = self.last_answered.map(|sent| sent + RENEW_EVERY);
                Some(later.chain(unanswered).fold(now, Instant::min))
            }
            (Source::OwnWrite { sent }, _) => Some(sent),
            (Source::Read { .. }, old) => old.map(|old| old.confirmed),
        };
        let confirmed = match source {
            Source::Read { sent } | Source::OwnWrite { sent } => sent,
            Source::Watch => written.unwrap_or(now),
        };
        if matches!(lease.subject, Subject::Member(_)) && lease.holder != self.me && !lease.holder.is_nobody() {
            replica.0.stock.hear(&lease.holder.0, lease.facts.as_deref());
        }
        self.leases.insert(lease.subject.clone(), Seen { lease, since: now, written, confirmed });
        replica.0.hub.publish(Kind::Leases);
    }

    /// Takes in a reply, unless the watch has got past it and may have seen the Lease deleted since.
    pub fn fold(&mut self, replica: &Replica, lease: Lease, source: Source) {
        let cursor = self.cursor;
        self.unechoed.retain(|own| own.version > cursor);
        if let (Source::OwnWrite { sent }, Subject::Member(_)) = (source, &lease.subject) {
            self.last_answered = self.last_answered.max(Some(sent));
            self.unechoed.push_back(OwnWrite { version: lease.version, sent, answered: Instant::now() });
        }
        if lease.version > self.cursor || self.leases.contains_key(&lease.subject) {
            self.note(replica, lease, source);
        }
    }

    /// Forgets a Lease that was deleted at or after this version.
    pub fn strike(&mut self, replica: &Replica, subject: &Subject, version: u64) {
        if self.leases.get(subject).is_some_and(|seen| seen.lease.version <= version) {
            self.leases.remove(subject);
            replica.0.hub.publish(Kind::Leases);
        }
    }
}

pub(super) struct LeaseFeed(pub Replica);

impl Mirror for LeaseFeed {
    type Item = Lease;
    /// Two renewals have been missed.
    const SUSPECT_AFTER: Duration = Duration::from_secs(5);

    fn api(replica: &Replica) -> &Api {
        &replica.0.lease_api
    }

    /// Silence alone may only mean that the renewals are slow, and a new list would be as slow.
    fn is_behind(&self) -> bool {
        let book = self.0.0.ledger.book();
        book.unechoed.iter().any(|own| own.version > book.cursor && own.answered.elapsed() >= RENEW_EVERY)
    }

    fn read(&self, object: &str) -> Option<Lease> {
        Lease::read(&self.0, object)
    }

    fn replace(&self, leases: Vec<Lease>, version: u64, asked: Instant) {
        let (replica, mut book) = (&self.0, self.0.0.ledger.book());
        let restored = version < book.cursor;
        let listed: BTreeMap<_, _> = leases.into_iter().map(|lease| (lease.subject.clone(), lease)).collect();
        book.leases.retain(|subject, seen| !restored && (listed.contains_key(subject) || seen.lease.version > version));
        listed.into_values().for_each(|lease| book.note(replica, lease, Source::Read { sent: asked }));
        book.unechoed.retain(|own| !restored && own.version > version);
        (book.listed, book.cursor) = (true, version);
        replica.0.hub.publish(Kind::Leases);
    }

    fn apply(&self, lease: Lease, deleted: bool) {
        let mut book = self.0.0.ledger.book();
        book.cursor = lease.version;
        if deleted {
            book.strike(&self.0, &lease.subject, lease.version)
        } else {
            book.note(&self.0, lease, Source::Watch)
        }
    }
}

impl Replica {
    /// The pools that this replica may act for this instant.
    pub fn owned_pools(&self) -> Vec<(SmolStr, Epoch)> {
        let book = self.0.ledger.book();
        let pool = |(subject, epoch): (&Subject, &Epoch)| match subject {
            Subject::Pool(name) => Some((name.clone(), *epoch)),
            _ => None,
        };
        if book.may_act() { book.held.iter().filter_map(pool).collect() } else { Vec::new() }
    }

    pub fn owns(&self, pool: &str) -> bool {
        self.holds(&Subject::Pool(pool.into()))
    }

    pub fn holds_duties(&self) -> bool {
        self.holds(&Subject::Duties)
    }

    fn holds(&self, subject: &Subject) -> bool {
        let book = self.0.ledger.book();
        book.may_act() && book.held.contains_key(subject)
    }

    /// How many replicas have a member Lease.
    pub(crate) fn member_count(&self) -> usize {
        self.0.ledger.book().members().count().max(1)
    }

    /// Whether a member holds the pool's Lease.
    pub(crate) fn has_owner(&self, pool: &str) -> bool {
        let (book, subject) = (self.0.ledger.book(), Subject::Pool(pool.into()));
        book.held.contains_key(&subject)
            || book.leases.get(&subject).is_some_and(|seen| book.is_member(&seen.lease.holder))
    }
}
