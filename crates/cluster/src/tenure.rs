//! The right to act for one pool, or for the cluster, from one handover to the next.

mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use smol_str::SmolStr;
use tokio::sync::SetOnce;

use crate::Kube;
use crate::api::PoolLanes;

/// Enough for an API server that takes 5 s a request. A write that takes longer is left to its preconditions.
const LAST_WRITES_TAKE: Duration = Duration::from_secs(7);

/// A cheap handle, through which all writes go.
#[derive(Clone)]
pub struct Tenure(Arc<State>);

struct State {
    kube: Kube,
    pool: SmolStr,
    epoch: u32,
    fence: Box<dyn Fn() -> bool + Send + Sync>,
    closed: AtomicBool,
    ended: SetOnce<()>,
    lanes: PoolLanes,
}

impl Tenure {
    /// `fence` says whether the replica may act this instant.
    pub fn new(kube: &Kube, pool: SmolStr, epoch: u32, fence: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let (kube, fence, closed, ended) = (kube.clone(), Box::new(fence), AtomicBool::new(false), SetOnce::new());
        Self(Arc::new(State { kube, pool, epoch, fence, closed, ended, lanes: PoolLanes::new() }))
    }

    pub fn kube(&self) -> &Kube {
        &self.0.kube
    }

    /// Empty for the tenure of claims that have no pool, of the duties, and of the replica itself.
    pub fn pool(&self) -> &SmolStr {
        &self.0.pool
    }

    /// How many times the pool has changed hands.
    pub fn epoch(&self) -> u32 {
        self.0.epoch
    }

    /// Whether it may act this instant. A refusal may pass, so retry later: if the tenure is over, its work is stopped.
    pub fn is_valid(&self) -> bool {
        !self.0.closed.load(Ordering::SeqCst) && (self.0.fence)()
    }

    pub fn has_ended(&self) -> bool {
        self.0.ended.initialized()
    }

    pub async fn ended(&self) {
        self.0.ended.wait().await;
    }

    /// Refuses new writes.
    pub fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
    }

    /// Refuses new writes, waits for those under way, and ends. It also ends if the wait is dropped.
    pub async fn wind_down(&self) {
        struct Ending<'a>(&'a Tenure);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.end();
            }
        }
        let _ending = Ending(self);
        self.close();
        let _all = tokio::time::timeout(LAST_WRITES_TAKE, self.0.lanes.emptied()).await;
    }

    pub fn end(&self) {
        self.close();
        let _may_have_ended = self.0.ended.set(());
    }
}

impl PartialEq for Tenure {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
