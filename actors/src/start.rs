//! Starts a whole replica.

use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, Context, Recipient};
use futures::future;
use joiner_cloud::Cloud;
use joiner_cluster::{Api, Clock, Dice, Kube, Rate, Resource, Tenure};
use joiner_planner::Snapshot;
use joiner_telemetry::{Metered, Vitals};
use kube::Client;
use tokio::sync::watch;

use crate::catalog::Cataloguer;
use crate::inventory::Inventory;
use crate::messages::{Enrol, Learnt, Leave, Unsteer};
use crate::metrics::Metrics;
use crate::planning::Planner;
use crate::router::Router;
use crate::searches::Searches;
use crate::shards::{Requests, Shards};
use crate::spawn::Spawn;
use crate::supervisor::Supervisor;
use crate::{Monitor, Ownership, Settings, Stock, Threads};

/// How long a departing replica tries to hand its pools over. After that the others take them as from a dead one.
/// It takes up to four requests in a row, and a pod is given 30 s to stop.
const HANDOVER_DEADLINE: Duration = Duration::from_secs(25);

/// What those 30 s leave for taking the steering marks off first, and writing the history.
const UNSTEER_DEADLINE: Duration = Duration::from_secs(3);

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

/// A running replica. Dropping it stops every actor at once and releases nothing, like a crash.
pub struct Running {
    pub monitor: Monitor,
    pub catalog: Recipient<Learnt>,
    pub router: Recipient<Enrol>,
    shards: Addr<Shards>,
    supervisor: Addr<Supervisor>,
    life: Tenure,
}

/// Call it inside an actix `System`.
pub fn start(Parts { settings, client, cloud, clock, seed, threads }: Parts) -> Running {
    let api = |client| Api::new(client, Rate { per_second: settings.kube_qps, burst: settings.kube_burst });
    let [lease_api, watch_api] = threads.clients(&client).map(api);
    let watched = Resource::ALL.into_iter().filter(|&resource| settings.watches(resource)).collect();
    let mut blank = Snapshot::default();
    settings.planner.impose(&mut blank);
    let kube = Kube::new(api(client), settings.namespace.clone(), watched, blank, clock, Dice::new(seed));

    let (settings, cloud) = (Arc::new(settings), Arc::new(Metered(cloud)) as Arc<dyn Cloud>);
    let (stocker, reader, elector) = (watch::Sender::default(), watch::Sender::default(), watch::Sender::default());
    let (stock, ownership, vitals) =
        (Stock(stocker.subscribe()), Ownership::new(elector.subscribe()), Vitals::default());
    let planner = Planner::new(kube.clone(), stock.clone(), settings.clone(), threads.clone(), vitals.clone());
    let monitor = Monitor {
        kube: kube.clone(),
        stock: stock.clone(),
        ownership: ownership.clone(),
        vitals: vitals.clone(),
        planner: planner.clone(),
        readings: reader.subscribe(),
        settings: settings.clone(),
    };

    // It writes nothing, and only says how long the replica's own actors last.
    let life = Tenure::new(&kube, "".into(), 0, || false);
    life.spawn(vitals.heartbeat("actors"));
    life.spawn(kube.clone().send_events());
    life.spawn(kube.clone().keep_history());
    let catalog = Cataloguer::new(kube.clone(), cloud.clone(), planner.clone(), ownership.clone(), &settings, stocker);
    let catalog = life.start(catalog);
    let router = life.start(Router::new(kube.clone(), planner.clone(), stock.clone(), settings.batch_idle));
    // Shards and the Supervisor each need the other's address.
    let (shards, mailbox) = actix::dev::channel::channel(0);
    let shards = Addr::new(shards);
    let supervisor = life.start(Supervisor {
        metrics: life.start(Metrics::new(kube.clone(), stock.clone(), ownership.clone(), reader, settings.has_queue)),
        searches: life.start(Searches::new(kube.clone(), planner.clone())),
        inventory: life.start(Inventory::new(cloud.clone())),
        catalog: catalog.clone().recipient(),
        sizes: catalog.clone().recipient(),
        router: router.clone().recipient(),
        shards: shards.clone().recipient(),
        settings: settings.clone(),
        cloud: cloud.clone(),
        stock: stock.clone(),
        planner,
        steering: Some(Vec::new()),
    });
    let winner = supervisor.clone().recipient();

    let (watching, heartbeat) = (life.clone(), vitals.heartbeat("watches"));
    threads.place_for_watches().run(move || {
        watching.spawn(heartbeat);
        watching.kube().watches(watch_api).for_each(|watch| watching.spawn(watch));
    });
    let requests = Requests::new(kube, lease_api, &settings, stock, router.clone().recipient());
    let (leasing, heartbeat, heard) = (life.clone(), vitals.heartbeat("leases"), catalog.clone().recipient());
    threads.place().run(move || {
        leasing.spawn(heartbeat);
        let shards = Shards::new(requests, cloud, vitals, ownership, elector, winner, heard);
        leasing.run(shards, Context::with_receiver(mailbox));
    });
    Running { monitor, catalog: catalog.recipient(), router: router.recipient(), shards, supervisor, life }
}

impl Running {
    /// Finishes the writes under way, hands the pools and the duties to the other replicas, and stops.
    pub async fn shut_down(self) {
        let last_writes = future::join(self.supervisor.send(Unsteer), self.monitor.kube.flush_history());
        if tokio::time::timeout(UNSTEER_DEADLINE, last_writes).await.is_err() {
            tracing::error!("stopping before all steering marks are off and the history is written");
        }
        if tokio::time::timeout(HANDOVER_DEADLINE, self.shards.send(Leave)).await.is_err() {
            tracing::error!("stopping before the handover is complete");
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.monitor.ownership.forbid();
        self.life.end();
    }
}
