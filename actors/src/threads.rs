//! The threads of a replica. Each lane of planning has its own, because a computation cannot be made to give way.

use std::io;
use std::time::Duration;

use actix::{Arbiter, ArbiterHandle};
use kube::Client;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

const WATCH_NAP: Duration = Duration::from_millis(40);

#[derive(Clone)]
pub enum Threads {
    /// Everything runs on the caller's thread, as a simulation needs.
    Single,
    /// The same, but a computation answers late, by what this makes of a random number.
    Late(fn(u64) -> Duration),
    /// Leases and watches each get an arbiter. A connection is driven by the thread that opened it, so each also
    /// needs a client that no other thread uses.
    Parallel { planning: Planners, lease_client: Client, watch_client: Box<Client> },
}

impl Threads {
    pub fn parallel(planners: usize, lease_client: Client, watch_client: Client) -> io::Result<Self> {
        Ok(Self::Parallel { planning: Planners::new(planners)?, lease_client, watch_client: watch_client.into() })
    }

    /// For the Leases and for the watches.
    pub(crate) fn clients(&self, shared: &Client) -> [Client; 2] {
        match self {
            Self::Single | Self::Late(_) => [shared.clone(), shared.clone()],
            Self::Parallel { lease_client, watch_client, .. } => [lease_client.clone(), Client::clone(watch_client)],
        }
    }

    pub(crate) fn place(&self) -> Place {
        Place(matches!(self, Self::Parallel { .. }).then(|| Arbiter::new().handle()))
    }

    /// Its thread naps whenever it runs out of work, so that a busy watch is read many events at a time. Waking for each
    /// would cost more than reading it.
    pub(crate) fn place_for_watches(&self) -> Place {
        let runtime = || {
            let mut builder = Builder::new_current_thread();
            builder.enable_all().on_thread_park(|| std::thread::sleep(WATCH_NAP));
            builder.build().expect("the watches need a runtime")
        };
        Place(matches!(self, Self::Parallel { .. }).then(|| Arbiter::with_tokio_rt(runtime).handle()))
    }
}

/// The arbiter on which some actors run. `None` is the only thread there is.
#[derive(Clone)]
pub(crate) struct Place(Option<ArbiterHandle>);

impl Place {
    pub fn run(&self, start: impl FnOnce() + Send + 'static) {
        match &self.0 {
            Some(arbiter) => drop(arbiter.spawn_fn(start)),
            None => start(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    /// Pending pods and launches, and what they need.
    Urgent,
    /// Searches for nodes to remove or replace.
    Search,
}

impl Lane {
    /// When a computation counts as stuck. In the largest clusters either kind takes seconds.
    pub fn limit(self) -> Duration {
        match self {
            Self::Urgent => Duration::from_mins(2),
            Self::Search => Duration::from_mins(10),
        }
    }
}

#[derive(Clone)]
pub struct Planners {
    urgent: Handle,
    search: Handle,
}

impl Planners {
    /// Searches get one thread fewer, to leave a CPU for what is urgent.
    pub(crate) fn new(threads: usize) -> io::Result<Self> {
        Ok(Self { urgent: pool("planner", threads)?, search: pool("searcher", threads.saturating_sub(1))? })
    }

    /// Queues the work at once, and skips it if nobody waits for it when its turn comes.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        let threads = match lane {
            Lane::Urgent => &self.urgent,
            Lane::Search => &self.search,
        };
        threads.spawn_blocking(move || {
            if !sender.is_closed() {
                let _ = sender.send(work());
            }
        });
        receiver
    }
}

fn pool(name: &str, threads: usize) -> io::Result<Handle> {
    // Tokio's blocking threads sleep when idle, where those of a work-stealing pool would first spin.
    let mut builder = Builder::new_current_thread();
    builder.max_blocking_threads(threads.max(1)).thread_name(name).thread_keep_alive(Duration::from_hours(24));
    // A runtime cannot be dropped inside another, and this one serves until the process ends.
    Ok(Box::leak(Box::new(builder.build()?)).handle().clone())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn with_one_thread_a_plan_overtakes_every_search() {
        let (planners, (planned, plan)) = (Planners::new(1).unwrap(), mpsc::channel());
        let running = planners.run(Lane::Search, move || plan.recv_timeout(Duration::from_secs(60)));
        let _queued = planners.run(Lane::Search, || ());
        let _urgent = planners.run(Lane::Urgent, move || planned.send(()));
        assert_eq!(running.blocking_recv(), Ok(Ok(())));
    }
}
