//! The threads that run the planner. Each lane has its own, because a computation cannot be made to give way.

use std::io;
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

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
