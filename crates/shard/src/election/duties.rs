//! The duties Lease. It is Karpenter's own leader election, so holding it also keeps Karpenter out.

use super::Election;
use super::requests::Purpose;
use crate::lease::{Identity, RENEW_EVERY, Subject};

impl Election {
    pub(super) fn mind_duties(&mut self, me: &Identity) {
        let (seen, resigning) = (self.view().leases.get(&Subject::Duties).cloned(), self.membership.is_resigning());
        let should_write = match &seen {
            None => !resigning,
            Some(seen) if seen.lease.holder == *me => {
                if !resigning && self.may_act() {
                    self.begin(Subject::Duties, seen.lease.epoch);
                }
                // From when it was sent, or a slow reply would add its time twice.
                seen.written.is_none_or(|written| self.now - written >= RENEW_EVERY)
            }
            Some(_) if resigning => false,
            // The write names the version seen, so it fails if the holder has renewed meanwhile.
            Some(seen) if self.now - seen.since >= seen.lease.lasts => true,
            Some(seen) => {
                let holder = &seen.lease.holder;
                holder.is_nobody() || (holder.replica().is_some() && self.is_gone(holder))
            }
        };
        if should_write {
            self.grant(&Subject::Duties, seen.map(|seen| seen.lease), me, Purpose::None);
        }
    }

    /// Passes the Lease straight to another member, so that Karpenter finds it free only when the last Joiner has gone.
    /// Answers whether that is done.
    pub(super) fn give_up_duties(&mut self, me: &Identity) -> bool {
        let Some(lease) = self.held_by(&Subject::Duties, me) else { return !self.busy.contains(&Subject::Duties) };
        let others = self.view().members().map(|(_, seen)| seen).filter(|seen| seen.lease.holder != *me);
        let heir = others.max_by_key(|seen| seen.since).map(|seen| seen.lease.holder.clone());
        self.grant(&Subject::Duties, Some(lease), &heir.unwrap_or_default(), Purpose::None);
        false
    }
}
