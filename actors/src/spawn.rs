//! Actors and tasks that last as long as a tenure.

use std::pin::pin;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, WrapFuture};
use futures::future;
use joiner_cluster::Tenure;

pub(crate) trait Spawn {
    /// Starts an actor on the current arbiter. It stops with the tenure, and drops all that it gave to `ctx.spawn`.
    fn start<A: Actor<Context = Context<A>>>(&self, actor: A) -> Addr<A> {
        self.run(actor, Context::new())
    }

    /// The same, in a context whose address may have been handed out already.
    fn run<A: Actor<Context = Context<A>>>(&self, actor: A, ctx: Context<A>) -> Addr<A>;

    /// Runs a task on the current arbiter until it finishes or the tenure ends.
    fn spawn(&self, task: impl Future<Output = ()> + 'static);
}

impl Spawn for Tenure {
    fn run<A: Actor<Context = Context<A>>>(&self, actor: A, mut ctx: Context<A>) -> Addr<A> {
        let tenure = self.clone();
        stop_after(async move { tenure.ended().await }, &actor, &mut ctx);
        ctx.run(actor)
    }

    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let tenure = self.clone();
        actix::spawn(async move {
            future::select(pin!(tenure.ended()), pin!(task)).await;
        });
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
    use std::time::Duration;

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
