//! One run of a replica. Its tasks live in a set of their own, so that it can be frozen or killed between any two polls.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::ready;

use actix::Recipient;
use jiff::SignedDuration;
use joiner_actors::messages::{Enrol, Learnt};
use joiner_actors::{Monitor, Parts, Settings, Threads};
use joiner_cloud::simulated::SimulatedCloud;
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio::time::{Instant, sleep_until};

use super::server::ApiServer;
use super::wire::Wire;

/// Dropping it is a SIGKILL.
pub struct Process {
    pub wire: Arc<Wire>,
    pub monitor: Monitor,
    pub catalog: Recipient<Learnt>,
    pub router: Recipient<Enrol>,
    terminate: Option<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Process {
    /// Call it within a `LocalSet`. The replica's wall clock is `skew` ahead of the API server's.
    pub fn start(
        server: &ApiServer,
        cloud: &SimulatedCloud,
        wire: Arc<Wire>,
        settings: Settings,
        skew: SignedDuration,
        seed: u64,
        threads: Threads,
    ) -> Self {
        let (wall, started) = (server.store().now() + skew, Instant::now());
        let parts = Parts {
            settings,
            client: server.client(&wire),
            cloud: Arc::new(cloud.through(wire.clone())),
            clock: Arc::new(move || wall + started.elapsed()),
            seed,
            threads,
        };
        let tasks = LocalSet::new();
        let running = {
            let _inside = tasks.enter();
            joiner_actors::start(parts)
        };
        let (monitor, catalog, router) = (running.monitor.clone(), running.catalog.clone(), running.router.clone());
        let (terminate, terminated) = oneshot::channel();
        let life = async move {
            let main = async {
                match terminated.await {
                    Ok(()) => running.shut_down().await,
                    Err(_) => drop(running),
                }
            };
            tasks.run_until(main).await;
        };
        Self {
            task: spawn_local(unless_frozen(wire.clone(), life)),
            wire,
            monitor,
            catalog,
            router,
            terminate: Some(terminate),
        }
    }

    pub fn render_gauges(&self) -> String {
        let mut text = Vec::new();
        self.monitor.write_gauges(&mut text).unwrap();
        String::from_utf8(text).unwrap()
    }

    /// Sends SIGTERM.
    pub fn terminate(&mut self) {
        if let Some(terminate) = self.terminate.take() {
            terminate.send(()).expect("it runs until told to stop");
        }
    }

    pub fn has_exited(&self) -> bool {
        self.task.is_finished()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn unless_frozen(wire: Arc<Wire>, life: impl Future<Output = ()>) {
    let (mut life, mut thaw) = (pin!(life), pin!(sleep_until(Instant::now())));
    poll_fn(|context| {
        while let Some(end) = wire.frozen_until() {
            thaw.as_mut().reset(end);
            ready!(thaw.as_mut().poll(context));
        }
        wire.trace.set_speaker(&wire.name);
        life.as_mut().poll(context)
    })
    .await;
}
