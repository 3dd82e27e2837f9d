//! Starts a whole replica.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use actix::{Arbiter, ArbiterHandle};
use joiner_cloud::Cloud;
use kube::Client;
use tokio::runtime::Builder;

use crate::planning::Planners;
use crate::{Clock, Ownership, Replica, Settings, Tenure};
use crate::{catalog, cluster, duties, events, interruption, lifecycle, metrics, provisioner, router, shards};

/// How long a departing replica tries to hand its pools over. After that the others take them as from a dead one.
/// It takes up to four requests in a row, and a pod is given 30 s to stop.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(25);
const WATCH_NAP: Duration = Duration::from_millis(40);

/// All that a replica takes from the outside world.
pub struct Parts {
    pub settings: Settings,
    /// Must not retry on its own.
    pub client: Client,
    pub cloud: Arc<dyn Cloud>,
    pub clock: Clock,
    /// Different for each replica and each restart.
    pub seed: u64,
    pub threads: Threads,
}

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

    fn place(&self) -> Place {
        Place(matches!(self, Self::Parallel { .. }).then(|| Arbiter::new().handle()))
    }

    /// Its thread naps whenever it runs out of work, so that a busy watch is read many events at a time. Waking for each
    /// would cost more than reading it.
    fn place_for_watches(&self) -> Place {
        let runtime = || {
            let mut builder = Builder::new_current_thread();
            builder.enable_all().on_thread_park(|| std::thread::sleep(WATCH_NAP));
            builder.build().expect("the watches need a runtime")
        };
        Place(matches!(self, Self::Parallel { .. }).then(|| Arbiter::with_tokio_rt(runtime).handle()))
    }

    fn here(&self) -> Place {
        Place(matches!(self, Self::Parallel { .. }).then(Arbiter::current))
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

/// A running replica. Dropping it stops every actor at once and releases nothing, like a crash.
pub struct Running {
    life: Tenure,
}

/// Call it inside an actix `System`.
pub fn start(parts: Parts) -> Running {
    let threads = parts.threads.clone();
    let (ownership, source) = Ownership::new();
    let replica = Replica::new(parts, ownership);
    let life = Tenure::new(&replica, "".into(), 0);
    let (watching, leasing, workplace) = (life.clone(), life.clone(), threads.here());
    let [of_actors, of_watches, of_leases] = ["actors", "watches", "leases"].map(|thread| replica.heartbeat(thread));
    life.spawn(of_actors);
    threads.place_for_watches().run(move || {
        watching.spawn(of_watches);
        cluster::start(watching.replica(), &watching);
    });
    threads.place().run(move || {
        leasing.spawn(of_leases);
        shards::start(leasing.replica(), &leasing, workplace, source);
    });
    events::start(&replica, &life);
    catalog::start(&replica, &life);
    router::start(&replica, &life);
    metrics::start(&replica, &life);
    Running { life }
}

impl Running {
    pub fn replica(&self) -> &Replica {
        self.life.replica()
    }

    /// Finishes the writes under way, hands the pools and the duties to the other replicas, and stops.
    pub async fn shut_down(self) {
        if tokio::time::timeout(HANDOVER_DEADLINE, self.replica().0.ownership.leave()).await.is_err() {
            tracing::error!("stopping before the handover is complete");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.replica().0.ownership.forbid();
        self.life.end();
    }
}

/// What a tenure is for.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Role {
    Member,
    Duties,
    Pool,
}

impl Role {
    pub fn start_actors(self, tenure: &Tenure) {
        let replica = tenure.replica();
        match self {
            Self::Member => interruption::start(replica, tenure),
            Self::Duties => {
                duties::start(replica, tenure);
                // Tells the pods that are routed to no pool why they wait.
                provisioner::start(replica, tenure);
            }
            Self::Pool => {
                lifecycle::start(replica, tenure);
                // Claims made without a pool are launched and terminated, but never planned or disrupted.
                if !tenure.pool().is_empty() {
                    metrics::open_pool(tenure.pool());
                    provisioner::start(replica, tenure);
                    crate::disruption::start(replica, tenure);
                }
            }
        }
    }
}
