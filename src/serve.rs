//! `/healthz`, `/readyz`, `/metrics` and a shadow's findings. They are served from a thread of their own, so that a
//! probe is answered whatever the actors do.

mod stream;

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use joiner_planner::shadow::Findings;

use crate::settings::Settings;

const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// Further scrapes wait their turn.
const SCRAPES_AT_ONCE: usize = 8;

/// Where the two servers listen.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub probes: SocketAddr,
    pub metrics: SocketAddr,
}

/// What the probes are told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// Alive, and perhaps waiting for the API server.
    Unready,
    Ready,
    /// The thread of this name hangs, and only a restart may help.
    Hung(&'static str),
}

/// Serves until the process ends. `health` must not block; `write_metrics` may, and is held to its reader's pace.
pub fn start(
    settings: &Settings,
    health: impl Fn() -> Health + Send + Sync + 'static,
    write_metrics: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) -> anyhow::Result<Addresses> {
    start_with(settings, probes(Arc::new(health)), metrics(write_metrics))
}

/// The same, with the findings beside the metrics. `findings` must not block.
pub fn start_shadow(
    settings: &Settings,
    health: impl Fn() -> Health + Send + Sync + 'static,
    write_metrics: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    findings: impl Fn() -> Option<Findings> + Clone + Send + Sync + 'static,
) -> anyhow::Result<Addresses> {
    let answer = move || async move {
        let json = findings().and_then(|findings| serde_json::to_string(&findings).ok());
        json.map(|json| ([(header::CONTENT_TYPE, "application/json")], json))
            .ok_or((StatusCode::SERVICE_UNAVAILABLE, "the shadow has yet to read the cluster and the account"))
    };
    start_with(settings, probes(Arc::new(health)), metrics(write_metrics).route(Findings::PATH, get(answer)))
}

fn start_with(settings: &Settings, probes: Router, metrics: Router) -> anyhow::Result<Addresses> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(SCRAPES_AT_ONCE).enable_all().build()?;
    let handle = runtime.handle().clone();
    // First, because dropping a runtime within another panics, and would hide why a port could not be had.
    std::thread::Builder::new().name("serve".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    let serve = |port, setting: &str, routes: Router| -> anyhow::Result<SocketAddr> {
        let _within = handle.enter();
        let listener = listen(settings, port).with_context(|| format!("cannot listen on {setting} {port}"))?;
        let address = listener.local_addr()?;
        handle.spawn(axum::serve(listener, routes).into_future());
        Ok(address)
    };
    let addresses = Addresses {
        probes: serve(settings.health_probe_port, "--health-probe-port (HEALTH_PROBE_PORT)", probes)?,
        metrics: serve(settings.metrics_port, "--metrics-port (METRICS_PORT)", metrics)?,
    };
    tracing::info!(probes = %addresses.probes, metrics = %addresses.metrics, "serving");
    Ok(addresses)
}

fn listen(settings: &Settings, port: u16) -> io::Result<tokio::net::TcpListener> {
    let listener = match settings.bind_address {
        Some(address) => TcpListener::bind((address, port))?,
        // An IPv6 socket takes IPv4 as well, but some kernels have no IPv6.
        None => TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
            .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))?,
    };
    listener.set_nonblocking(true)?;
    tokio::net::TcpListener::from_std(listener)
}

fn probes(health: Arc<dyn Fn() -> Health + Send + Sync>) -> Router {
    let probe = |needs_ready: bool| {
        let health = health.clone();
        get(move || async move {
            match health() {
                Health::Hung(thread) => (StatusCode::SERVICE_UNAVAILABLE, format!("thread {thread} hangs")),
                Health::Unready if needs_ready => (StatusCode::SERVICE_UNAVAILABLE, "not ready".into()),
                Health::Unready | Health::Ready => (StatusCode::OK, "ok".into()),
            }
        })
    };
    Router::new().route("/healthz", probe(false)).route("/readyz", probe(true))
}

fn metrics(write: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static) -> Router {
    let write = Arc::new(write);
    let scrape =
        move || async move { ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], stream::body(move |out| write(out))) };
    Router::new().route("/metrics", get(scrape))
}
