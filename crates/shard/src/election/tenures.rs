//! Beginning and ending this replica's tenures.

use super::requests::{Purpose, Verb};
use super::{Action, Election};
use crate::lease::{Epoch, Identity, Lease, Subject};

impl Election {
    pub(super) fn begin(&mut self, subject: Subject, epoch: Epoch) {
        if !self.standing.held.contains_key(&subject) {
            self.spent.remove(&subject);
            self.standing.held.insert(subject.clone(), epoch);
            self.actions.push(Action::Begin(subject, epoch));
        }
    }

    pub(super) fn end_unless(&mut self, keep: impl Fn(&Subject, Epoch) -> bool) {
        for (subject, _) in self.standing.held.clone().iter().filter(|(subject, epoch)| !keep(subject, **epoch)) {
            self.standing.held.remove(subject);
            self.actions.push(Action::End(subject.clone()));
        }
    }

    pub(super) fn end_lost_tenures(&mut self, me: &Identity) {
        let view = self.view().clone();
        self.revoked.retain(|holder| view.leases.values().any(|seen| seen.lease.holder == *holder));
        let duties = view.lease(&Subject::Duties);
        let usurped = duties.is_some_and(|lease| !lease.holder.is_nobody() && lease.holder.replica().is_none());
        self.end_unless(|subject, epoch| {
            let is_mine = view.lease(subject).is_some_and(|lease| lease.holder == *me && lease.epoch == epoch);
            !usurped && (is_mine || matches!(subject, Subject::Member(_)))
        });
    }

    /// Gives a pool's Lease up with these verbs, once its tenure has made its last write.
    pub(super) fn after_last_write(&mut self, lease: &Lease, verbs: impl IntoIterator<Item = Verb>) {
        if self.can_request(&lease.subject) {
            self.spent.insert(lease.subject.clone(), lease.epoch);
            let wind_down = self.standing.held.remove(&lease.subject).map(|_| Verb::WindDown);
            self.request(&lease.subject, Vec::from_iter(wind_down.into_iter().chain(verbs)), Purpose::None);
        }
    }

    /// Answers whether every tenure has ended.
    pub(super) fn wind_down_all(&mut self) -> bool {
        for (subject, _) in std::mem::take(&mut self.standing.held) {
            self.retiring.insert(subject.clone());
            self.send(subject, [Verb::WindDown].into(), Purpose::Retire);
        }
        self.retiring.is_empty() && !self.busy.iter().any(|subject| matches!(subject, Subject::Pool(_)))
    }
}
