//! Taking, opening, handing over and retiring the pools' Leases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::Context;
use joiner_planner::sharding::{self, Shard};
use smol_str::SmolStr;
use tokio::time::Instant;

use super::lease::{Identity, Lease, Subject};
use super::{Shards, requests};
use crate::{ApiError, Replica, Resource, Target, cluster};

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
    free_since: BTreeMap<SmolStr, Instant>,
}

/// The Leases at one step.
struct View {
    leases: BTreeMap<SmolStr, Lease>,
    members: BTreeSet<Identity>,
    /// By replica name.
    responsive: BTreeMap<SmolStr, Identity>,
}

impl Shards {
    pub(super) fn mind_pools(&mut self, me: &Identity, ctx: &mut Context<Self>) {
        let view = self.view(me);
        let owners = view.owners(&self.loads);
        let is_mine = |pool: &SmolStr| view.leases.get(pool).is_some_and(|lease| lease.holder == *me);
        let uneven = owners.iter().any(|(pool, owner)| is_mine(pool) && owner != me);
        let may_move = self.balance.allows_moves(&view.members, uneven);
        let mut free_since = BTreeMap::new();
        for (pool, owner) in owners {
            let (subject, lease) = (Subject::Pool(pool.clone()), view.leases.get(&pool).cloned());
            match lease {
                Some(lease) if lease.holder == *me && owner != *me && may_move => self.hand_over(lease, owner, ctx),
                Some(lease) if lease.holder == *me => self.open(&pool, lease, ctx),
                Some(lease) if !self.is_gone(&lease.holder, ctx) => {}
                free => {
                    let since = self.balance.free_since.get(&pool).copied().unwrap_or_else(Instant::now);
                    free_since.insert(pool, since);
                    if owner == *me || since.elapsed() >= ANYONE_AFTER {
                        self.request(
                            subject.clone(),
                            requests::grant(self.replica.clone(), subject, free, me.clone()),
                            ctx,
                        );
                    }
                }
            }
        }
        self.balance.free_since = free_since;
        for (pool, lease) in view.leases {
            let is_unused = !self.loads.contains_key(&pool);
            if is_unused && (lease.holder == *me || (self.replica.holds_duties() && self.is_gone(&lease.holder, ctx))) {
                self.discard(pool, lease, ctx);
            }
        }
    }

    fn view(&self, me: &Identity) -> View {
        let book = self.replica.0.ledger.book();
        let responsive = book
            .members()
            .filter(|(_, seen)| seen.lease.holder == *me || self.membership.silence(seen.since) < RESPONSIVE_WITHIN);
        View {
            leases: book.pools().map(|(pool, seen)| (pool.clone(), seen.lease.clone())).collect(),
            members: book.members().map(|(_, seen)| seen.lease.holder.clone()).collect(),
            responsive: responsive.map(|(name, seen)| (name.clone(), seen.lease.holder.clone())).collect(),
        }
    }

    /// The last owner's final writes may not have come through the watch yet, so the pool is read afresh first.
    fn open(&mut self, pool: &SmolStr, lease: Lease, ctx: &mut Context<Self>) {
        let (replica, subject) = (self.replica.clone(), lease.subject.clone());
        if self.tenures.is_running(&subject) {
            return;
        }
        if self.tenures.is_spent(&subject, lease.epoch) {
            // A handover of this epoch may still be on its way. Moving to the next epoch makes sure that it fails.
            let me = lease.holder.clone();
            return self.request(subject.clone(), requests::grant(replica, subject, Some(lease), me), ctx);
        }
        let pool = pool.clone();
        let reading = async move {
            // Its plans may have made claims in any pool.
            if !replica.waiting(&pool).is_empty() {
                replica.refresh_claims(None).await?;
            }
            cluster::refresh_pool(&replica, &pool).await
        };
        self.request_then(subject.clone(), reading, ctx, move |this, ()| {
            let unchanged = this.seen(&subject).is_some_and(|seen| seen.lease.version == lease.version);
            let still_me = this.replica.0.ledger.book().me == lease.holder && this.replica.0.ledger.may_act();
            if unchanged && still_me && !this.membership.is_resigning() {
                this.tenures.begin(subject, lease.epoch);
            }
        });
    }

    fn hand_over(&mut self, lease: Lease, to: Identity, ctx: &mut Context<Self>) {
        let granting = requests::grant(self.replica.clone(), lease.subject.clone(), Some(lease.clone()), to);
        self.after_last_write(&lease, granting, ctx);
    }

    /// Deletes the Lease of a deleted pool, once the API server agrees that neither it nor any claim of it is left.
    fn discard(&mut self, pool: SmolStr, lease: Lease, ctx: &mut Context<Self>) {
        let (replica, old) = (self.replica.clone(), lease.clone());
        let discarding = async move {
            if is_in_use(&replica, &pool).await? {
                return Err(ApiError::Conflict("the pool is still in use".into()));
            }
            requests::delete(replica, old).await
        };
        self.after_last_write(&lease, discarding, ctx);
    }

    fn after_last_write<T: 'static>(
        &mut self,
        lease: &Lease,
        then: impl Future<Output = Result<T, ApiError>> + 'static,
        ctx: &mut Context<Self>,
    ) {
        if self.can_request(&lease.subject) {
            let tenure = self.tenures.retire(&lease.subject, lease.epoch);
            let request = async move {
                if let Some(tenure) = tenure {
                    tenure.wind_down().await;
                }
                then.await
            };
            self.request(lease.subject.clone(), request, ctx);
        }
    }
}

async fn is_in_use(replica: &Replica, pool: &str) -> Result<bool, ApiError> {
    if !pool.is_empty() {
        match replica.refresh(Target::named(Resource::Pools, pool)).await {
            Ok(_) | Err(ApiError::NotFound) => {}
            Err(error) => return Err(error),
        }
    }
    replica.refresh_claims(Some(pool)).await?;
    let cluster = replica.snapshot();
    Ok(cluster.pools.contains_key(pool) || cluster.claims_in(pool).next().is_some())
}

impl View {
    /// Who should own each pool, leaving out those of members that are late but not yet revoked. A replica that has
    /// restarted under the same name counts as the owner of what its dead self held.
    fn owners(&self, loads: &BTreeMap<SmolStr, u64>) -> BTreeMap<SmolStr, Identity> {
        let shards = loads.iter().filter_map(|(pool, load)| {
            let holder = self.leases.get(pool).map(|lease| &lease.holder);
            let owner = holder.and_then(Identity::replica).filter(|name| self.responsive.contains_key(*name));
            let is_late = owner.is_none() && holder.is_some_and(|holder| self.members.contains(holder));
            (!is_late).then(|| Shard { pool: pool.clone(), load: *load, owner: owner.map(Into::into) })
        });
        let owners = sharding::assign(&self.responsive.keys().cloned().collect(), &shards.collect::<Vec<_>>());
        owners.into_iter().map(|(pool, name)| (pool, self.responsive[&name].clone())).collect()
    }
}

impl Balance {
    fn allows_moves(&mut self, members: &BTreeSet<Identity>, uneven: bool) -> bool {
        if self.members != *members {
            (self.members, self.regrouped) = (members.clone(), Some(Instant::now()));
        }
        self.uneven_since = uneven.then(|| self.uneven_since.unwrap_or_else(Instant::now));
        self.regrouped.is_some_and(|at| at.elapsed() < REGROUPING)
            || self.uneven_since.is_some_and(|at| at.elapsed() >= PATIENCE)
    }
}
