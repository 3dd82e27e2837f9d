//! The page at `/metrics`: counters and histograms from the recorder, then the replica's gauges.

use std::fs;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::Duration;

use jiff::Timestamp;
use joiner_actors::Monitor;
use metrics::gauge;
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};
use tokio::runtime::Handle;

const UPKEEP_EVERY: Duration = Duration::from_secs(5);
/// Linux reports CPU time in hundredths of a second on every architecture that Joiner runs on.
const TICKS_PER_SECOND: f64 = 100.0;
/// A summary's quantiles cover the last ten minutes, as Karpenter's do.
const SUMMARY_SLICES: NonZeroU32 = NonZeroU32::new(5).unwrap();
const SUMMARY_SLICE: Duration = Duration::from_mins(2);
const USER_DATA_SERIES: &str = "karpenter_ec2nodeclasses_userdata_bytes{nodeclass=\"";
/// Until the actors start, which takes an answer from the API server.
const NOT_STARTED: &str = "# TYPE karpenter_cluster_state_synced gauge\nkarpenter_cluster_state_synced 0\n";
const HOUR: f64 = 3600.0;

/// A distribution that no pattern matches is a summary, as Karpenter's pod startup and node termination times are.
const PLAIN_PREFIXES: [&str; 12] = [
    "controller_runtime_",
    "joiner_",
    "karpenter_cloudprovider_batcher_batch_time",
    "karpenter_interruption_",
    "karpenter_pods_bound_",
    "karpenter_pods_pending_",
    "karpenter_pods_provisioning_",
    "karpenter_pods_scheduling_",
    "karpenter_pods_startup_time_",
    "karpenter_provisioner_",
    "karpenter_scheduler_",
    "karpenter_voluntary_disruption_",
];

pub struct Exporter(PrometheusHandle);

impl Exporter {
    pub fn install(background: &Handle) -> anyhow::Result<Self> {
        let mut builder = PrometheusBuilder::new().set_quantiles(&[0.0, 0.5, 0.9, 0.99, 1.0])?;
        builder = builder.set_bucket_count(SUMMARY_SLICES).set_bucket_duration(SUMMARY_SLICE)?;
        for (prefix, bounds) in buckets() {
            builder = builder.set_buckets_for_metric(Matcher::Prefix(prefix.into()), &bounds)?;
        }
        let handle = builder.install_recorder()?;
        let upkept = handle.clone();
        // Observations pile up until they are folded into buckets, which otherwise only a scrape does.
        background.spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_EVERY).await;
                upkept.run_upkeep();
            }
        });
        let arch = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        gauge!("karpenter_build_info", "version" => env!("CARGO_PKG_VERSION"), "goarch" => arch).set(1);
        gauge!("process_start_time_seconds").set(Timestamp::now().as_second() as f64);
        Ok(Self(handle))
    }

    pub fn write(&self, monitor: Option<&Monitor>, out: &mut dyn Write) -> io::Result<()> {
        for line in self.0.render().split_inclusive('\n').filter(|line| !is_stale(line, monitor) && !types_alias(line))
        {
            out.write_all(line.as_bytes())?;
        }
        out.write_all(process().unwrap_or_default().as_bytes())?;
        match monitor {
            Some(monitor) => monitor.write_gauges(out),
            None => out.write_all(NOT_STARTED.as_bytes()),
        }
    }
}

/// Datadog's check takes each of these for the metric that it repeats, and so would count twice. It passes over a
/// series that has no type, and Prometheus needs none.
fn types_alias(line: &str) -> bool {
    const ALIASES: [&str; 4] = [
        "karpenter_nodes_created",
        "karpenter_nodes_terminated",
        "karpenter_pods_startup_time_seconds",
        "karpenter_provisioner_scheduling_duration_seconds",
    ];
    line.strip_prefix("# TYPE ").and_then(|rest| rest.split_once(' ')).is_some_and(|(name, _)| ALIASES.contains(&name))
}

/// The recorder cannot forget a series, but a node class's should come from one replica, and go with the class.
fn is_stale(line: &str, monitor: Option<&Monitor>) -> bool {
    let Some((class, _)) = line.strip_prefix(USER_DATA_SERIES).and_then(|rest| rest.split_once('"')) else {
        return false;
    };
    !monitor.is_some_and(|monitor| {
        monitor.ownership.holds_duties() && monitor.kube.snapshot().node_classes.contains_key(class)
    })
}

fn buckets() -> Vec<(&'static str, Vec<f64>)> {
    let growing = |first: f64, factor: f64, count: i32| (0..count).map(|step| first * factor.powi(step)).collect();
    let plain = stepped(
        &[0.005, 0.01, 0.025, 0.05],
        &[(0.05, 0.5), (0.1, 1.0), (0.25, 2.0), (0.5, 5.0), (1.0, 10.0), (5.0, 30.0), (10.0, 60.0)],
    );
    let plain = [&plain[..], &[120.0, 150.0, 300.0, 450.0, 600.0]].concat();
    let short = vec![0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
    let hours = [0.25, 0.5, 0.75, 1.0, 2.0, 4.0, 6.0, 8.0, 10.0, 12.0, 16.0, 20.0];
    let days = [1.0, 2.0, 3.0, 5.0, 10.0, 15.0, 20.0, 25.0, 30.0].map(|days| 24.0 * days);
    let batch_sizes =
        stepped(&[1.0, 2.0, 4.0, 5.0], &[(5.0, 30.0), (10.0, 100.0), (25.0, 300.0), (50.0, 600.0), (100.0, 1000.0)]);
    let mut buckets = vec![
        ("aws_sdk_go_request_duration", growing(0.01, 1.5, 20)),
        ("client_go_request_duration", growing(0.001, 1.5, 20)),
        ("joiner_gang_provisioning_duration_seconds", growing(1.0, 2.0, 12)),
        ("karpenter_cloudprovider_batcher_batch_size", batch_sizes),
        ("karpenter_cloudprovider_duration", short),
        ("karpenter_consolidation_score", vec![0.1, 0.25, 0.33, 0.5, 1.0, 2.0, 5.0, 10.0]),
        ("karpenter_nodeclaims_instance_termination", growing(1.0, 2.0, 11)),
        ("karpenter_nodeclaims_termination", growing(1.0, 2.0, 12)),
        ("karpenter_nodes_lifetime", hours.into_iter().chain(days).map(|hours| hours * HOUR).collect()),
        ("karpenter_nodes_reboot_", growing(1.0, 2.0, 12)),
        ("workqueue_", (-8..4).map(|power| format!("1e{power}").parse().unwrap_or_default()).collect()),
    ];
    buckets.extend(PLAIN_PREFIXES.map(|prefix| (prefix, plain.clone())));
    buckets
}

/// Goes on from the last of `start`, by each step up to its end.
fn stepped(start: &[f64], steps: &[(f64, f64)]) -> Vec<f64> {
    let mut bounds = start.to_vec();
    for (step, end) in steps {
        while let Some(last) = bounds.last().filter(|last| *last < end) {
            // Rounded, because `le="0.15000000000000002"` would match no dashboard.
            bounds.push(((last + step) * 1000.0).round() / 1000.0);
        }
    }
    bounds
}

/// `None` where there is no `/proc`.
pub(super) fn process() -> Option<String> {
    let (stat, status) = (fs::read_to_string("/proc/self/stat").ok()?, fs::read_to_string("/proc/self/status").ok()?);
    // After the command's name, the twelfth and thirteenth fields are the user and system time.
    let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let cpu = times.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND;
    let bytes = |field: &str| {
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().next()?;
        Some(kibibytes.parse::<f64>().ok()? * 1024.0)
    };
    let limits = fs::read_to_string("/proc/self/limits").ok()?;
    let max_fds = limits.lines().find_map(|line| line.strip_prefix("Max open files")?.split_whitespace().next());
    let series = [
        ("process_cpu_seconds_total", "counter", cpu),
        ("process_resident_memory_bytes", "gauge", bytes("VmRSS:")?),
        ("process_virtual_memory_bytes", "gauge", bytes("VmSize:")?),
        ("process_open_fds", "gauge", fs::read_dir("/proc/self/fd").ok()?.count() as f64),
        ("process_max_fds", "gauge", max_fds?.parse().ok()?),
    ];
    Some(series.map(|(name, kind, value)| format!("# TYPE {name} {kind}\n{name} {value}\n")).concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_repeat_another_lose_their_type() {
        assert!(types_alias("# TYPE karpenter_nodes_created counter\n"));
        assert!(!types_alias("# TYPE karpenter_nodes_created_total counter\n"));
        assert!(!types_alias("karpenter_nodes_created{nodepool=\"web\"} 1\n"));
    }
}
