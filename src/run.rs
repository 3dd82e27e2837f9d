//! Wires the actors to a cloud, and runs them until the process is told to stop.

#[cfg(feature = "aws")]
mod aws;
mod exporter;
mod shadow;

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use clap::ValueEnum;
use jiff::Timestamp;
use joiner_actors::{Gates, Monitor, Parts, Threads};
use joiner_cloud::simulated::{self, SimulatedCloud};
use joiner_cloud::{Cloud, Inspector};
use joiner_cluster::follow_config_map;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client, Config};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{error, info};

use self::exporter::Exporter;
use crate::logs;
use crate::serve::{self, Health};
use crate::settings::{CloudKind, LogLevel, Settings};

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let background = start_background()?;
    if settings.shadow {
        return tokio::select! {
            failure = shadow::run(settings, background) => failure,
            () = stop() => Ok(()),
        };
    }
    let exporter = Exporter::install(&background)?;
    let started = Arc::new(OnceLock::<Monitor>::new());
    let (probed, scraped) = (started.clone(), started.clone());
    serve::start(&settings, move || health(probed.get()), move |out| exporter.write(scraped.get(), out))?;

    let (parts, _) = tokio::select! {
        parts = background.spawn(assemble(settings.clone(), Handle::current())) => parts??,
        () = stop() => return Ok(()),
    };
    info!(version = env!("CARGO_PKG_VERSION"), replica = parts.settings.replica_name, "starting");
    actix::spawn(follow_log_level(
        Api::namespaced(parts.client.clone(), &parts.settings.namespace),
        settings.log_level,
    ));
    let running = joiner_actors::start(parts);
    background.spawn(started.get_or_init(|| running.monitor.clone()).vitals.heartbeat("clients"));
    stop().await;
    info!("handing over before stopping");
    running.shut_down().await;
    Ok(())
}

fn health(monitor: Option<&Monitor>) -> Health {
    match monitor.and_then(|monitor| monitor.vitals.hung()) {
        Some(thread) => Health::Hung(thread),
        None if monitor.is_some_and(Monitor::is_ready) => Health::Ready,
        None => Health::Unready,
    }
}

/// Runs the other clients' own tasks, so that a busy arbiter holds up no request of another.
fn start_background() -> std::io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("clients".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Only a shadow on AWS gets an inspector.
async fn assemble(settings: Settings, workplace: Handle) -> anyhow::Result<(Parts, Option<Arc<dyn Inspector>>)> {
    let mut config = Config::infer().await.context("cannot find the cluster: set KUBECONFIG, or run in a pod")?;
    // Its retries would stall an eviction that a budget refuses, and send a fenced write long after the check.
    config.default_retry = false;
    let connect = || Client::try_from(config.clone()).context("cannot use the cluster's credentials");
    let namespace = settings.leader_election_namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
    let (cloud, inspector): (Arc<dyn Cloud>, _) = match settings.cloud {
        // An account of its own, with no kubelets: they would write.
        CloudKind::Simulated if settings.shadow => {
            (Arc::new(SimulatedCloud::new(simulated::Options::live(settings.for_types()))), None)
        }
        CloudKind::Simulated => (Arc::new(simulate(&settings, connect()?, &namespace).await?), None),
        #[cfg(feature = "aws")]
        CloudKind::Aws => aws::connect(&settings, &config, connect()?).await?,
        #[cfg(not(feature = "aws"))]
        CloudKind::Aws => anyhow::bail!("this build has no AWS support"),
    };
    // With a single thread, one pool's large plan would hold up another's pending pods.
    let planners = settings.cpus().max(2);
    metrics::gauge!("controller_runtime_max_concurrent_reconciles", "controller" => "planner").set(planners as f64);
    // A client passes each request through a task, which is best on the thread that makes them.
    let client = {
        let _there = workplace.enter();
        connect()?
    };
    let parts = Parts {
        settings: for_actors(&settings, namespace)?,
        client,
        cloud,
        clock: Arc::new(Timestamp::now),
        // The standard library keys each hasher from the system's entropy.
        seed: RandomState::new().hash_one(std::process::id()),
        threads: Threads::parallel(planners, connect()?, connect()?)?,
    };
    Ok((parts, inspector))
}

async fn simulate(settings: &Settings, client: Client, namespace: &str) -> anyhow::Result<SimulatedCloud> {
    let options = simulated::Options::live(settings.for_types());
    // A node is Ready within two seconds, which keeps the demo and the tests quick.
    let cloud = SimulatedCloud::new(simulated::Options { boot_time: Duration::from_millis(400), ..options });
    tokio::spawn(simulated::start(&cloud, client, namespace).await?);
    Ok(cloud)
}

fn for_actors(settings: &Settings, namespace: String) -> anyhow::Result<joiner_actors::Settings> {
    let host_name = || std::fs::read_to_string("/proc/sys/kernel/hostname").or_else(|_| std::env::var("HOSTNAME"));
    let replica_name = match &settings.pod_name {
        Some(name) => name.clone(),
        None => host_name().context("cannot read the host's name: set --pod-name (POD_NAME)")?.trim().to_owned(),
    };
    let gates = &settings.planning.feature_gates;
    Ok(joiner_actors::Settings {
        cluster_name: settings.aws.cluster_name.clone(),
        replica_name,
        namespace,
        leader_election: !settings.disable_leader_election,
        duties_lease: settings.leader_election_name.clone(),
        batch_idle: settings.batch_idle_duration,
        batch_max: settings.batch_max_duration,
        planner: settings.planning.for_planner(),
        kube_qps: settings.kube_client_qps,
        kube_burst: settings.kube_client_burst,
        state_metrics: !settings.disable_cluster_state_observability,
        has_queue: settings.cloud == CloudKind::Simulated || settings.aws.interruption_queue.is_some(),
        gates: Gates {
            reserved_capacity: gates.reserved_capacity,
            legacy_repair: gates.node_repair && settings.planning.legacy_node_repair,
            node_overlay: gates.node_overlay,
            capacity_buffer: gates.capacity_buffer,
        },
    })
}

async fn follow_log_level(maps: Api<ConfigMap>, configured: LogLevel) {
    const CONFIG_MAP: &str = "karpenter-global-settings";
    let mut current = None::<String>;
    let apply = |value: Option<&str>| {
        let value = value.filter(|text| !text.is_empty());
        if std::mem::replace(&mut current, value.map(Into::into)).as_deref() == value {
            return;
        }
        let level = value.map_or(Ok(configured), |text| LogLevel::from_str(text.trim(), true));
        logs::set_level(*level.as_ref().unwrap_or(&configured));
        match level {
            Ok(level) => info!(log_level = ?level, "changed the log level"),
            Err(_) => error!(value, config_map = CONFIG_MAP, "ignoring logLevel: it must be debug, info or error"),
        }
    };
    follow_config_map(maps, CONFIG_MAP, "logLevel", apply).await;
}
