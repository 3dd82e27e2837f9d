//! `/healthz`, `/readyz` and `/metrics`. They are served from a thread of their own, so a busy actor fails no probe.

mod stream;

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;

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

/// As [`start_streaming`], for a page that is small enough to hold whole.
pub fn start(
    settings: &Settings,
    is_ready: impl Fn() -> bool + Send + Sync + 'static,
    render_metrics: impl Fn() -> String + Send + Sync + 'static,
) -> anyhow::Result<Addresses> {
    start_streaming(settings, is_ready, move |out| out.write_all(render_metrics().as_bytes()))
}

/// Serves until the process ends. `is_ready` must not block; `write_metrics` may, and is held to its reader's pace.
pub fn start_streaming(
    settings: &Settings,
    is_ready: impl Fn() -> bool + Send + Sync + 'static,
    write_metrics: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
) -> anyhow::Result<Addresses> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().max_blocking_threads(SCRAPES_AT_ONCE).enable_all().build()?;
    let serve = |port, setting: &str, routes: Router| -> anyhow::Result<SocketAddr> {
        let _within = runtime.enter();
        let listener = listen(settings, port).with_context(|| format!("cannot listen on {setting} {port}"))?;
        let address = listener.local_addr()?;
        runtime.spawn(axum::serve(listener, routes).into_future());
        Ok(address)
    };
    let addresses = Addresses {
        probes: serve(
            settings.health_probe_port,
            "--health-probe-port (HEALTH_PROBE_PORT)",
            probes(Arc::new(is_ready)),
        )?,
        metrics: serve(settings.metrics_port, "--metrics-port (METRICS_PORT)", metrics(write_metrics))?,
    };
    std::thread::Builder::new().name("serve".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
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

fn probes(is_ready: Arc<dyn Fn() -> bool + Send + Sync>) -> Router {
    let readiness = move || async move {
        if is_ready() { (StatusCode::OK, "ok") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready") }
    };
    Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness))
}

fn metrics(write: impl Fn(&mut dyn Write) -> io::Result<()> + Send + Sync + 'static) -> Router {
    let write = Arc::new(write);
    let scrape =
        move || async move { ([(header::CONTENT_TYPE, PROMETHEUS_TEXT)], stream::body(move |out| write(out))) };
    Router::new().route("/metrics", get(scrape))
}
