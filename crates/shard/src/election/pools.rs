//! Taking, opening, handing over and retiring the pools' Leases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use smol_str::SmolStr;

use super::Election;
use super::requests::{Purpose, Verb};
use crate::assignment::{Shard, assign};
use crate::lease::{Identity, Lease, Subject};

/// A member that has missed a renewal is given nothing more, though it keeps what it has until it is revoked.
const RESPONSIVE_WITHIN: Duration = Duration::from_secs(4);
/// Pools move freely for this long after a replica comes or goes.
const REGROUPING: Duration = Duration::from_secs(10);
/// Otherwise only an imbalance that has lasted this long moves them, since a burst in one pool soon passes.
const PATIENCE: Duration = Duration::from_secs(60);
/// If the replica that should take a free pool has not done so by then, its view differs, and anyone may.
const ANYONE_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Balance {
    members: BTreeSet<Identity>,
    regrouped: Option<Instant>,
    uneven_since: Option<Instant>,
    free_since: BTreeMap<Subject, Instant>,
}

impl Election {
    pub(super) fn mind_pools(&mut self, me: &Identity) {
        let (view, now) = (self.view().clone(), self.now);
        let members = view.members().map(|(_, seen)| seen.lease.holder.clone()).collect();
        let owners = self.owners(me, &members);
        let is_mine = |pool| view.lease(pool).is_some_and(|lease| lease.holder == *me);
        let uneven = owners.iter().any(|(pool, owner)| is_mine(pool) && owner != me);
        let may_move = self.balance.allows_moves(members, uneven, now);
        let was_free = std::mem::take(&mut self.balance.free_since);
        for (pool, owner) in &owners {
            match view.lease(pool) {
                Some(lease) if lease.holder == *me && owner != me && may_move => {
                    self.after_last_write(lease, [Verb::Grant { old: Some(lease.clone()), to: owner.clone() }]);
                }
                Some(lease) if lease.holder == *me => self.open(lease),
                Some(lease) if !self.is_gone(&lease.holder) => {}
                free => {
                    let since = was_free.get(pool).copied().unwrap_or(now);
                    self.balance.free_since.insert(pool.clone(), since);
                    if owner == me || now - since >= ANYONE_AFTER {
                        self.grant(pool, free.cloned(), me, Purpose::None);
                    }
                }
            }
        }
        let has_duties = self.standing.holds(&Subject::Duties, now);
        for lease in view.leases.values().map(|seen| &seen.lease) {
            let is_unused = matches!(&lease.subject, Subject::Pool(pool) if !self.knows(pool));
            if is_unused && (lease.holder == *me || (has_duties && self.is_gone(&lease.holder))) {
                self.after_last_write(lease, [Verb::ConfirmUnused, Verb::Delete(lease.version)]);
            }
        }
    }

    /// Who should own each pool, leaving out those of members that are late but not yet revoked. A replica that has
    /// restarted under the same name counts as the owner of what its dead self held.
    fn owners(&self, me: &Identity, members: &BTreeSet<Identity>) -> Vec<(Subject, Identity)> {
        let all = self.view().members();
        let responsive = all.filter(|(_, it)| it.lease.holder == *me || self.silence(it.since) < RESPONSIVE_WITHIN);
        let responsive: BTreeMap<SmolStr, _> = responsive.map(|(name, it)| (name.clone(), &it.lease.holder)).collect();
        let shards = self.loads.iter().filter_map(|(pool, load)| {
            let holder = self.view().lease(&Subject::Pool(pool.clone())).map(|lease| &lease.holder);
            let owner = holder.and_then(Identity::replica).filter(|name| responsive.contains_key(*name));
            let is_late = owner.is_none() && holder.is_some_and(|holder| members.contains(holder));
            (!is_late).then(|| Shard { pool: pool.clone(), load: *load, owner: owner.map(Into::into) })
        });
        let owners = assign(&responsive.keys().cloned().collect(), &shards.collect::<Vec<_>>());
        owners.into_iter().map(|(pool, name)| (Subject::Pool(pool), responsive[&name].clone())).collect()
    }

    fn open(&mut self, lease: &Lease) {
        if self.standing.held.contains_key(&lease.subject) {
            return;
        }
        if self.spent.get(&lease.subject) == Some(&lease.epoch) {
            // A handover of this epoch may still be on its way. Moving to the next epoch makes sure that it fails.
            return self.grant(&lease.subject, Some(lease.clone()), &lease.holder, Purpose::None);
        }
        self.request(&lease.subject, [Verb::RefreshPool], Purpose::Open(lease.clone()));
    }

    pub(super) fn opened(&mut self, lease: Lease) {
        let unchanged = self.view().lease(&lease.subject).is_some_and(|newest| newest.version == lease.version);
        if unchanged && self.membership.latest == lease.holder && self.may_act() && !self.membership.is_resigning() {
            self.begin(lease.subject, lease.epoch);
        }
    }
}

impl Balance {
    fn allows_moves(&mut self, members: BTreeSet<Identity>, uneven: bool, now: Instant) -> bool {
        if self.members != members {
            (self.members, self.regrouped) = (members, Some(now));
        }
        self.uneven_since = uneven.then(|| self.uneven_since.unwrap_or(now));
        self.regrouped.is_some_and(|at| now - at < REGROUPING)
            || self.uneven_since.is_some_and(|at| now - at >= PATIENCE)
    }
}
