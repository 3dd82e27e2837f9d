//! Limits the writes under way, so that those that hang hold up no other kind of write and no other pool.

use std::pin::pin;

use futures::future;
use http::Method;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{ApiError, Resource};

/// The most that one pool has under way in a lane.
const OF_POOL: u32 = 24;
/// So many of those need no place in the replica's share, which other pools may have filled.
const RESERVED: usize = 2;

/// Admission webhooks are registered by resource, subresource and operation, so each of these can hang alone.
#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Claims, Nodes, pools and classes: all that a launch needs.
    Fleet,
    Evictions,
    Nominations,
    PodDeletions,
    PodEdits,
}

impl Lane {
    const ALL: [Self; 5] = [Self::Fleet, Self::Evictions, Self::Nominations, Self::PodDeletions, Self::PodEdits];

    pub fn of(resource: Resource, method: &Method, subresource: &str) -> Self {
        match (resource, subresource) {
            (Resource::Pods, "/eviction") => Self::Evictions,
            (Resource::Pods, "/status") => Self::Nominations,
            (Resource::Pods, _) if method == Method::DELETE => Self::PodDeletions,
            (Resource::Pods, _) => Self::PodEdits,
            _ => Self::Fleet,
        }
    }

    /// A request that hangs keeps its seat in the API server, where Joiner's priority level has about a hundred.
    fn width(self) -> usize {
        if matches!(self, Self::Fleet) { 96 } else { 32 }
    }
}

/// The places that a replica's pools share. First come, first served.
pub(crate) struct SharedLanes([Semaphore; Lane::ALL.len()]);

/// The places of one pool.
pub(crate) struct PoolLanes {
    all: [Semaphore; Lane::ALL.len()],
    reserved: [Semaphore; Lane::ALL.len()],
}

impl SharedLanes {
    pub fn new() -> Self {
        Self(Lane::ALL.map(|lane| Semaphore::new(lane.width())))
    }
}

impl PoolLanes {
    pub fn new() -> Self {
        let each = |places| Lane::ALL.map(|_| Semaphore::new(places));
        Self { all: each(OF_POOL as usize), reserved: each(RESERVED) }
    }

    pub(crate) async fn enter(&self, lane: Lane) -> Result<SemaphorePermit<'_>, ApiError> {
        self.all[lane as usize].acquire().await.map_err(ApiError::unknown)
    }

    /// For a write that has entered.
    pub(crate) async fn turn<'a>(
        &'a self,
        lane: Lane,
        shared: &'a SharedLanes,
    ) -> Result<SemaphorePermit<'a>, ApiError> {
        let (own, shared) = (pin!(self.reserved[lane as usize].acquire()), pin!(shared.0[lane as usize].acquire()));
        future::select(own, shared).await.factor_first().0.map_err(ApiError::unknown)
    }

    /// Waits until every write that has entered is over.
    pub async fn emptied(&self) {
        future::join_all(self.all.iter().map(|lane| lane.acquire_many(OF_POOL))).await;
    }
}
