//! What the election allows a replica, and what it knows of the others.

use std::time::{Duration, Instant};

use imbl::OrdMap;
use smol_str::SmolStr;

use crate::lease::{Epoch, Subject};
use crate::view::View;

/// Short of the 15 s after which Karpenter may take the Lease, and beyond the 10 s after which survivors do.
const DUTIES_TRUSTED: Duration = Duration::from_secs(13);

/// Cheap to clone. Its leave to act runs out by itself, so a copy stays safe when the election stops being stepped.
#[derive(Clone, Default)]
pub struct Standing {
    pub(crate) view: View,
    pub(crate) permit: Permit,
    /// The running tenures.
    pub(crate) held: OrdMap<Subject, Epoch>,
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Permit {
    #[default]
    None,
    /// While the member Lease is surely ours, and the duties Lease surely a Joiner's.
    Until(Instant),
    /// There is no election.
    Always,
}

impl Standing {
    pub fn may_act(&self, now: Instant) -> bool {
        match self.permit {
            Permit::None => false,
            Permit::Always => true,
            Permit::Until(deadline) => {
                let duties = self.view.leases.get(&Subject::Duties).filter(|it| it.lease.holder.replica().is_some());
                now < deadline && duties.and_then(|it| it.written).is_some_and(|at| now - at < DUTIES_TRUSTED)
            }
        }
    }

    pub fn holds(&self, subject: &Subject, now: Instant) -> bool {
        self.may_act(now) && self.held.contains_key(subject)
    }

    /// The pools that the replica may act for.
    pub fn owned_pools(&self, now: Instant) -> Vec<(SmolStr, Epoch)> {
        let pool = |(subject, epoch): (&Subject, &Epoch)| match subject {
            Subject::Pool(name) => Some((name.clone(), *epoch)),
            _ => None,
        };
        if self.may_act(now) { self.held.iter().filter_map(pool).collect() } else { Vec::new() }
    }

    /// The newest that the replica has heard of.
    pub fn epoch(&self, pool: &str) -> Option<Epoch> {
        self.view.lease(&Subject::Pool(pool.into())).map(|lease| lease.epoch)
    }

    /// How many replicas have a member Lease.
    pub fn members(&self) -> usize {
        self.view.members().count()
    }

    /// Whether a member holds the pool's Lease.
    pub fn has_owner(&self, pool: &str) -> bool {
        let subject = Subject::Pool(pool.into());
        self.held.contains_key(&subject) || self.view.lease(&subject).is_some_and(|it| self.view.is_member(&it.holder))
    }

    /// Whether the watch of Leases has missed a write, so that they should be listed again.
    pub fn is_watch_behind(&self, now: Instant) -> bool {
        self.view.is_behind(now)
    }
}
