//! The Searches actor: shares the planner's time among the pools' searches, and looks for moves that span pools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use actix::prelude::*;
use futures::{FutureExt, StreamExt};
use joiner_cluster::{Kind, Kube, Subscription};
use joiner_planner::disruption::{Reason, Strategy};
use smol_str::SmolStr;
use tokio::time::Instant;

use crate::disruption::round;
use crate::messages::{PoolAddresses, Rest, Searched};
use crate::passes::{Alarm, Passes, rest};
use crate::planning::Planner;

/// A search that finds nothing is paid for by a pause this many times as long as it took.
const IDLE_FACTOR: u32 = 5;
/// A search first plans the pods that wait, and is soon outdated as they are bound. So each hundred of them adds the
/// pause again, up to a limit.
const PODS_PER_PAUSE: usize = 100;
const MOST_PAUSES: u32 = 40;
/// As `IDLE_FACTOR`, for a search that no change has called for.
const REST_FACTOR: u32 = 1000;
const SHORTEST_REST: Duration = Duration::from_mins(5);
const LONGEST_REST: Duration = Duration::from_hours(1);
const LONGEST_QUEUE: Duration = Duration::from_mins(2);
/// A search across pools is dearer than one within a pool, so it follows a timer and not each change.
const ACROSS_POOLS_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Searches {
    kube: Kube,
    planner: Planner,
    /// Those that this replica owns, each with the reasons for which it has found nothing among its own nodes.
    pools: BTreeMap<SmolStr, (PoolAddresses, BTreeSet<Reason>)>,
    /// A pool has come to rest since the last search across pools.
    newly_resting: bool,
    changes: Subscription,
    /// When each reason's searches that found nothing have been paid for.
    paid_at: BTreeMap<Reason, Instant>,
    alarm: Alarm,
}

impl Searches {
    pub fn new(kube: Kube, planner: Planner) -> Self {
        let kinds =
            [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods, Kind::Shortages, Kind::Pdbs, Kind::Constraints];
        // Pods that wait may call for a merge, under `limits.nodes`.
        let changes = kube.subscribe(kinds.into_iter().chain([Kind::Unbound]).map(Kind::any));
        let (pools, newly_resting, paid_at, alarm) = Default::default();
        Self { kube, planner, pools, newly_resting, changes, paid_at, alarm }
    }

    /// The pause that pays for a search that took so long and found nothing.
    fn idle_after(&self, reason: Reason, cost: Duration) -> Duration {
        let waiting = if reason.saves() { self.kube.snapshot().unbound_count() } else { 0 };
        cost * IDLE_FACTOR * u32::try_from(1 + waiting / PODS_PER_PAUSE).unwrap_or(u32::MAX).min(MOST_PAUSES)
    }
}

impl Actor for Searches {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.wake(ACROSS_POOLS_EVERY, ctx);
    }
}

impl Handler<PoolAddresses> for Searches {
    type Result = ();

    fn handle(&mut self, addresses: PoolAddresses, _: &mut Context<Self>) {
        self.pools.insert(addresses.pool.clone(), (addresses, BTreeSet::new()));
    }
}

impl Handler<Searched> for Searches {
    type Result = Rest;

    fn handle(&mut self, Searched { pool, reason, wasted }: Searched, _: &mut Context<Self>) -> Rest {
        if let Some((_, resting)) = self.pools.get_mut(&pool).filter(|_| reason.strategy() == Strategy::Repack) {
            match wasted {
                Some(_) => self.newly_resting |= resting.insert(reason),
                None => drop(resting.remove(&reason)),
            }
        }
        let Some(cost) = wasted else { return Rest::default() };
        // The pools queue, so that together they spend no more on such searches than one pool would.
        let now = Instant::now();
        let ahead = self.paid_at.get(&reason).map_or(Duration::ZERO, |time| *time - now).min(LONGEST_QUEUE);
        let at_least = ahead + self.idle_after(reason, cost);
        self.paid_at.insert(reason, now + at_least);
        let pools = u32::try_from(self.pools.len()).unwrap_or(u32::MAX);
        let at_most = cost.saturating_mul(REST_FACTOR).saturating_mul(pools).clamp(SHORTEST_REST, LONGEST_REST);
        Rest { at_least, at_most }
    }
}

/// Looks once, for all the pools that are at rest, for moves that take nodes from several of them, or that a change
/// elsewhere has made possible.
impl Passes for Searches {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        self.pools.retain(|_, (addresses, _)| addresses.ask.connected());
        let pause = self.kube.dice().jitter(ACROSS_POOLS_EVERY);
        if !(self.changes.next().now_or_never().is_some() | std::mem::take(&mut self.newly_resting)) {
            return rest(pause);
        }
        let mut resting = BTreeMap::<Reason, Vec<_>>::new();
        for (addresses, reasons) in self.pools.values() {
            reasons.iter().for_each(|&reason| resting.entry(reason).or_default().push(addresses.clone()));
        }
        let (kube, planner) = (self.kube.clone(), self.planner.clone());
        let rounds = async move {
            let mut wasted = Vec::new();
            for (reason, pools) in resting {
                wasted.extend(round::run(&kube, &planner, reason, &pools).await.wasted().map(|cost| (reason, cost)));
            }
            wasted
        };
        Box::pin(rounds.into_actor(self).map(move |wasted, this, _| {
            pause + wasted.into_iter().map(|(reason, cost)| this.idle_after(reason, cost)).sum::<Duration>()
        }))
    }
}
