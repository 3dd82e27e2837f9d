//! The newest version of each Lease that a replica knows, and when it was written by the replica's own clock.

use std::collections::BTreeSet;
use std::time::Instant;

use imbl::OrdMap;
use smol_str::SmolStr;

use crate::lease::{Identity, Lease, RENEW_EVERY, Subject};

#[derive(Clone, Default)]
pub(crate) struct View {
    pub leases: OrdMap<Subject, Seen>,
    pub listed: bool,
    /// The watch has delivered everything up to this version.
    pub cursor: u64,
    /// The writes to this replica's member Lease that the watch has yet to deliver.
    unechoed: Vec<OwnWrite>,
    /// When the latest of those writes that has been answered was sent.
    last_answered: Option<Instant>,
}

#[derive(Clone)]
struct OwnWrite {
    version: u64,
    sent: Instant,
    answered: Instant,
}

#[derive(Clone)]
pub(crate) struct Seen {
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
pub(crate) enum Source {
    Watch,
    Read { sent: Instant },
    OwnWrite { sent: Instant },
}

impl View {
    pub fn lease(&self, subject: &Subject) -> Option<&Lease> {
        self.leases.get(subject).map(|seen| &seen.lease)
    }

    /// Whether its member Lease names it, as far as is known.
    pub fn is_member(&self, identity: &Identity) -> bool {
        let lease = identity.replica().and_then(|name| self.lease(&Subject::Member(name.into())));
        lease.is_some_and(|lease| lease.holder == *identity)
    }

    pub fn members(&self) -> impl Iterator<Item = (&SmolStr, &Seen)> {
        self.leases.iter().filter_map(|(subject, seen)| match subject {
            Subject::Member(name) => Some((name, seen)),
            _ => None,
        })
    }

    /// Whether the watch should have delivered a write by now. Silence alone may only mean that renewals are slow.
    pub fn is_behind(&self, now: Instant) -> bool {
        self.unechoed.iter().any(|own| own.version > self.cursor && now - own.answered >= RENEW_EVERY)
    }

    /// Answers whether the version is news.
    pub fn note(&mut self, lease: &Lease, source: Source, now: Instant) -> bool {
        let written = match (source, self.leases.get_mut(&lease.subject)) {
            (_, Some(old)) if old.lease.version >= lease.version => {
                match source {
                    _ if old.lease.version > lease.version => {}
                    Source::Watch => {}
                    Source::Read { sent } => old.confirmed = old.confirmed.max(sent),
                    Source::OwnWrite { sent } => old.written = Some(sent),
                }
                return false;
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
        self.leases.insert(lease.subject.clone(), Seen { lease: lease.clone(), since: now, written, confirmed });
        true
    }

    /// Notes a reply, unless the watch has got past it and may have seen the Lease deleted since.
    pub fn note_reply(&mut self, lease: &Lease, source: Source, now: Instant) -> bool {
        self.unechoed.retain(|own| own.version > self.cursor);
        if let (Source::OwnWrite { sent }, Subject::Member(_)) = (source, &lease.subject) {
            self.last_answered = self.last_answered.max(Some(sent));
            self.unechoed.push(OwnWrite { version: lease.version, sent, answered: now });
        }
        (lease.version > self.cursor || self.leases.contains_key(&lease.subject)) && self.note(lease, source, now)
    }

    /// Forgets a Lease that was deleted at or after this version.
    pub fn forget(&mut self, subject: &Subject, version: u64) {
        if self.lease(subject).is_some_and(|lease| lease.version <= version) {
            self.leases.remove(subject);
        }
    }

    /// Forgets what a list shows to be gone. One that is older than the watch comes from a restored etcd.
    pub fn relist(&mut self, leases: &[Lease], version: u64) {
        let restored = version < self.cursor;
        let listed: BTreeSet<_> = leases.iter().map(|lease| &lease.subject).collect();
        let stays = |seen: &Seen| !restored && (listed.contains(&seen.lease.subject) || seen.lease.version > version);
        self.leases = std::mem::take(&mut self.leases).into_iter().filter(|(_, seen)| stays(seen)).collect();
        self.unechoed.retain(|own| !restored && own.version > version);
        (self.listed, self.cursor) = (true, version);
    }
}
