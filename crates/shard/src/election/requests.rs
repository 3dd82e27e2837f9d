//! What the election asks of its driver, and what follows from each answer.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Action, Election};
use crate::lease::{Identity, Lease, Subject};
use crate::view::{Source, View};

const RETRY_AFTER: Duration = Duration::from_millis(400);
/// Of the requests about pools. Renewals are never held back.
const REQUESTS_AT_ONCE: usize = 32;

#[derive(Debug)]
pub struct Request {
    pub subject: Subject,
    pub verb: Verb,
    /// The version of the Lease that was known when it was made.
    known: Option<u64>,
    /// Each is asked for when the one before has succeeded.
    next: VecDeque<Verb>,
    purpose: Purpose,
}

/// Kubernetes' FlowSchema for leader election covers get, create and update, so those are used wherever they will do.
#[derive(Debug)]
pub enum Verb {
    Get,
    /// Update the Lease if it is still `old`, or create it.
    Grant {
        old: Option<Lease>,
        to: Identity,
    },
    /// Renew a member Lease without naming a version, so that several such writes can be under way.
    Touch,
    /// Delete the Lease if it still has this version.
    Delete(u64),
    /// Refuse the tenure's new writes from now on, wait for those under way, and end it.
    WindDown,
    /// Read the pool afresh: its last owner's final writes may not have come through the watch yet.
    RefreshPool,
    /// Succeed only if the API server has neither the pool nor any claim of it.
    ConfirmUnused,
    Wait(Duration),
}

#[derive(Debug)]
pub enum Reply {
    /// Answers `Get`, `Grant` and `Touch`.
    Lease(Lease),
    /// Answers the other verbs.
    Done,
    NotFound,
    Conflict,
    /// A write may have taken effect, or may yet.
    Failed,
}

/// What follows when a request's last verb has succeeded.
#[derive(Debug)]
pub(super) enum Purpose {
    None,
    Join(Identity),
    Renew(Identity),
    Revoke(Identity),
    ConfirmGone(Identity),
    Open(Lease),
    /// These three go alongside any other request about their Lease, and are not tried again.
    Touch(Identity),
    Retire,
    Look,
}

impl Election {
    /// Reads a pool's Lease for another actor. Answer it like any other request.
    pub fn look_up(&self, pool: &str) -> Box<Request> {
        self.prepare(Subject::Pool(pool.into()), Verb::Get, VecDeque::new(), Purpose::Look)
    }

    /// Does nothing while another request about the Lease is under way, or has just failed: a later tick asks again.
    pub(super) fn request(&mut self, subject: &Subject, verbs: impl Into<VecDeque<Verb>>, purpose: Purpose) {
        if self.can_request(subject) {
            self.busy.insert(subject.clone());
            self.send(subject.clone(), verbs.into(), purpose);
        }
    }

    pub(super) fn can_request(&self, subject: &Subject) -> bool {
        let crowded = matches!(subject, Subject::Pool(_)) && self.busy.len() >= REQUESTS_AT_ONCE;
        !crowded && !self.busy.contains(subject)
    }

    pub(super) fn grant(&mut self, subject: &Subject, old: Option<Lease>, to: &Identity, purpose: Purpose) {
        self.request(subject, [Verb::Grant { old, to: to.clone() }], purpose);
    }

    pub(super) fn send(&mut self, subject: Subject, mut verbs: VecDeque<Verb>, purpose: Purpose) {
        let request = verbs.pop_front().map(|verb| self.prepare(subject, verb, verbs, purpose));
        self.actions.extend(request.map(Action::Request));
    }

    fn prepare(&self, subject: Subject, verb: Verb, next: VecDeque<Verb>, purpose: Purpose) -> Box<Request> {
        let known = match &verb {
            Verb::Grant { old, .. } => old.as_ref().map(|old| old.version),
            Verb::Delete(version) => Some(*version),
            _ => self.view().lease(&subject).map(|lease| lease.version),
        };
        Box::new(Request { subject, verb, known, next, purpose })
    }

    pub(super) fn answered(&mut self, request: Request, sent: Instant, reply: Reply) {
        let Request { subject, verb, known, next, purpose } = request;
        let (succeeded, holder) = match (&verb, &reply) {
            (_, Reply::Lease(lease)) => {
                let source = if matches!(verb, Verb::Get) { Source::Read { sent } } else { Source::OwnWrite { sent } };
                self.learn(View::note_reply, lease, source);
                (true, Some(&lease.holder))
            }
            (Verb::Get, Reply::NotFound) | (Verb::Delete(_), Reply::Done | Reply::NotFound) => {
                self.standing.view.forget(&subject, known.unwrap_or(0));
                (true, None)
            }
            _ => (matches!(reply, Reply::Done), None),
        };
        match purpose {
            Purpose::Touch(me) => self.touched(&me, (holder == Some(&me)).then_some(sent)),
            Purpose::Retire => drop(self.retiring.remove(&subject)),
            Purpose::Look => {}
            _ if !succeeded => {
                // A write that lost a race shows that the view was behind, and the watch may be slow to mend it.
                let is_behind = matches!(verb, Verb::Grant { .. } | Verb::Delete(_))
                    && matches!(reply, Reply::Conflict | Reply::NotFound)
                    && self.view().lease(&subject).map(|lease| lease.version) == known;
                let verbs = is_behind.then_some(Verb::Get).into_iter().chain([Verb::Wait(RETRY_AFTER)]);
                self.send(subject, verbs.collect(), Purpose::None);
            }
            _ if !next.is_empty() => self.send(subject, next, purpose),
            _ => {
                self.busy.remove(&subject);
                self.achieve(purpose, sent, holder);
            }
        }
    }

    fn achieve(&mut self, purpose: Purpose, sent: Instant, holder: Option<&Identity>) {
        match purpose {
            Purpose::Join(me) => self.joined(me, sent),
            Purpose::Renew(me) => self.renewed(&me, sent),
            Purpose::Open(lease) => self.opened(lease),
            Purpose::Revoke(member) => {
                self.revoked.insert(member.clone());
                self.actions.push(Action::Revoked(member));
            }
            Purpose::ConfirmGone(member) if holder != Some(&member) => drop(self.revoked.insert(member)),
            _ => {}
        }
    }
}
