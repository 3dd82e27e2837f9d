//! `joiner run --shadow`. It installs no recorder of metrics, so no series of Karpenter's is counted twice.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use joiner_actors::Shadow;
use joiner_planner::shadow::{Findings, Tally};
use tokio::runtime::Handle;
use tracing::info;

use super::{assemble, exporter};
use crate::serve::{self, Health};
use crate::settings::Settings;

/// Ends only if it cannot start. It holds nothing, so it may be dropped at any moment.
pub async fn run(settings: Settings, background: Handle) -> anyhow::Result<()> {
    let started = Arc::new(OnceLock::<Shadow>::new());
    let (probed, asked) = (started.clone(), started.clone());
    let findings = move || asked.get()?.findings();
    let scraped = findings.clone();
    serve::start_shadow(&settings, move || health(probed.get()), move |out| write_gauges(scraped(), out), findings)?;

    let (parts, inspector) = background.spawn(assemble(settings, Handle::current())).await??;
    info!(version = env!("CARGO_PKG_VERSION"), "starting in shadow mode, which changes nothing");
    let shadow = started.get_or_init(|| joiner_actors::start_shadow(parts, inspector));
    background.spawn(shadow.vitals.heartbeat("clients"));
    std::future::pending().await
}

fn health(shadow: Option<&Shadow>) -> Health {
    match shadow.and_then(|shadow| shadow.vitals.hung()) {
        Some(thread) => Health::Hung(thread),
        None if shadow.is_some_and(|shadow| shadow.is_ready() && shadow.findings().is_some()) => Health::Ready,
        None => Health::Unready,
    }
}

fn write_gauges(findings: Option<Findings>, out: &mut dyn Write) -> io::Result<()> {
    out.write_all(exporter::process().unwrap_or_default().as_bytes())?;
    let Some(Findings { fleets, mismatches, .. }) = findings else { return Ok(()) };
    let mut gauge = |name: &str, label: &str, series: [(&str, f64); 2]| {
        writeln!(out, "# TYPE {name} gauge")?;
        series.iter().try_for_each(|(value, figure)| writeln!(out, "{name}{{{label}=\"{value}\"}} {figure}"))
    };
    let by_fleet = |of: fn(&Tally) -> f64| [("karpenter", of(&fleets.karpenter)), ("joiner", of(&fleets.joiner))];
    let count = |blocks| mismatches.iter().filter(|mismatch| mismatch.blocks == blocks).count() as f64;
    gauge("joiner_shadow_hourly_cost", "fleet", by_fleet(|tally| tally.hourly))?;
    gauge("joiner_shadow_nodes", "fleet", by_fleet(|tally| tally.nodes as f64))?;
    gauge("joiner_shadow_evictions", "fleet", by_fleet(|tally| tally.evictions as f64))?;
    gauge("joiner_shadow_mismatches", "severity", [("blocker", count(true)), ("warning", count(false))])
}
