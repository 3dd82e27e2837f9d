//! The right to act for one pool, or for the cluster, from one handover to the next.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, WrapFuture};
use futures::future;
use joiner_planner::model::Pod;
use smol_str::SmolStr;
use tokio::sync::Notify;

use crate::api::PoolLanes;
use crate::{Epoch, Replica, Series};

/// Enough for an API server that takes 5 s a request. A write that takes longer is left to its preconditions.
const LAST_WRITES_TAKE: Duration = Duration::from_secs(7);

/// A cheap handle. All writes go through one: see the methods in [`crate::api`].
#[derive(Clone)]
pub struct Tenure(Arc<State>);

struct State {
    replica: Replica,
    id: u64,
    pool: SmolStr,
    epoch: Epoch,
    closed: AtomicBool,
    ended: AtomicBool,
    ending: Notify,
    lanes: PoolLanes,
}

impl Tenure {
    pub(crate) fn new(replica: &Replica, pool: SmolStr, epoch: Epoch) -> Self {
        Self(Arc::new(State {
            replica: replica.clone(),
            id: replica.0.board.open(),
            pool,
            epoch,
            closed: AtomicBool::new(false),
            ended: AtomicBool::new(false),
            ending: Notify::new(),
            lanes: PoolLanes::new(),
        }))
    }

    pub fn replica(&self) -> &Replica {
        &self.0.replica
    }

    /// Empty for the tenure of claims that have no pool, of the duties, and of the replica itself.
    pub fn pool(&self) -> &SmolStr {
        &self.0.pool
    }

    pub fn epoch(&self) -> Epoch {
        self.0.epoch
    }

    /// Whether it may act this instant. Ask before each call that changes the cloud; writes ask for themselves.
    /// A refusal may pass, so retry later: if the tenure is over, its actors are stopped anyway.
    pub fn is_valid(&self) -> bool {
        !self.0.closed.load(Ordering::SeqCst) && self.0.replica.0.ownership.may_act()
    }

    /// Starts an actor on the current arbiter. It stops with the tenure, and drops all that it gave to `ctx.spawn`.
    pub fn start<A: Actor<Context = Context<A>>>(&self, actor: A) -> Addr<A> {
        let tenure = self.clone();
        A::create(|ctx| {
            stop_after(async move { tenure.ended().await }, &actor, ctx);
            actor
        })
    }

    /// Runs a task on the current arbiter until it finishes or the tenure ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let tenure = self.clone();
        actix::spawn(async move {
            future::select(pin!(tenure.ended()), pin!(task)).await;
        });
    }

    /// Replaces this tenure's series of a gauge. They go with the tenure, and equal labels are summed over pools.
    pub fn post(&self, gauge: &'static str, series: impl IntoIterator<Item = Series>) {
        self.0.replica.0.board.post(self.0.id, gauge, series.into_iter().collect());
    }

    /// Tells Metrics that a plan considered these pods, and whether it found them a place.
    pub fn judged<'a>(&self, pods: impl IntoIterator<Item = &'a Arc<Pod>>, placed: bool) {
        self.0.replica.0.board.judged(pods, placed, self.0.replica.now());
    }

    pub async fn ended(&self) {
        let ending = self.0.ending.notified();
        if !self.0.ended.load(Ordering::SeqCst) {
            ending.await;
        }
    }

    pub(crate) fn lanes(&self) -> &PoolLanes {
        &self.0.lanes
    }

    pub(crate) fn close(&self) {
        self.0.closed.store(true, Ordering::SeqCst);
    }

    /// Refuses new writes, waits for those under way, and ends. It also ends if the wait is dropped.
    pub(crate) async fn wind_down(&self) {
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

    pub(crate) fn end(&self) {
        self.close();
        self.0.ended.store(true, Ordering::SeqCst);
        self.0.ending.notify_waiters();
        self.0.replica.0.board.close(self.0.id);
    }
}

/// Not `terminate`: actix then polls for ever, without yielding, if the actor has just cancelled a future.
fn stop_after<A: Actor<Context = Context<A>>>(
    end: impl Future<Output = ()> + 'static,
    actor: &A,
    ctx: &mut Context<A>,
) {
    ctx.spawn(end.into_actor(actor).map(|(), _, ctx| ctx.stop()));
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    struct Timed;

    impl Actor for Timed {
        type Context = Context<Self>;

        fn started(&mut self, ctx: &mut Context<Self>) {
            let (ending, ended) = tokio::sync::oneshot::channel::<()>();
            // A finished future's place goes to the last one, so the end is seen right after the cancellation.
            ctx.spawn(future::ready(()).into_actor(self).map(move |(), _, ctx| {
                let timer = ctx.run_later(Duration::from_hours(1), |_, _| {});
                ctx.cancel_future(timer);
                drop(ending);
            }));
            ctx.spawn(future::pending().into_actor(self));
            stop_after(async { drop(ended.await) }, self, ctx);
        }
    }

    #[test]
    fn an_actor_that_has_just_cancelled_a_timer_stops() {
        let (stopped, has_stopped) = mpsc::channel();
        std::thread::spawn(move || {
            actix::System::new().block_on(async {
                let address = Timed.start();
                while address.connected() {
                    tokio::task::yield_now().await;
                }
            });
            stopped.send(()).unwrap();
        });
        assert_eq!(has_stopped.recv_timeout(Duration::from_secs(60)), Ok(()));
    }
}
