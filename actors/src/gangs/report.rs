//! Tells of gangs: in events, in the log and in metrics.

use std::time::Duration;

use itertools::iproduct;
use joiner_cluster::{ApiError, Event, Kube, Object, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::gang;
use joiner_planner::model::{Booking, Gang, GangKind, GangPhase, Obstacle, Shortfall};
use joiner_planner::schedule::Launch;
use joiner_telemetry::Series;
use metrics::{counter, histogram};
use tracing::{error, info};

use crate::messages::Post;
use crate::writes::Failure;

const REMIND_EVERY: Duration = Duration::from_mins(5);
/// A gang's pods all wait for the same cause, and thousands of events would crowd out all others.
const PODS_TOLD: usize = 20;

pub(super) fn gauge(tenure: &Tenure, cluster: &Snapshot) -> Post {
    let served = || cluster.gangs().values().filter(|gang| gang.is_served());
    let series = iproduct!(GangKind::ALL, GangPhase::ALL).map(|(kind, phase)| {
        let count = served().filter(|gang| gang.key.kind == kind && gang.booking.phase == phase).count();
        Series::new(&[("kind", kind.name()), ("phase", phase.label())], count as f64)
    });
    Post::new(tenure, "joiner_gangs", series)
}

fn count_failures(kind: GangKind, obstacle: Obstacle, failures: u64) {
    counter!("joiner_gang_failures_total", "kind" => kind.name(), "reason" => obstacle.name()).increment(failures);
}

pub(super) fn open_counters() {
    iproduct!(GangKind::ALL, Obstacle::ALL).for_each(|(kind, obstacle)| count_failures(kind, obstacle, 0));
}

/// Its record has been written.
pub(super) fn rebooked(kube: &Kube, old: &Gang, booking: &Booking, launches: &[Launch]) {
    let (gang, before) = (Gang { booking: booking.clone(), ..old.clone() }, &old.booking);
    let (kind, message) = (gang.key.kind, gang::summary(&gang));
    let tell = |event: Event| kube.record(event.keyed(&message).every(Duration::from_secs(10)));
    if !launches.is_empty() {
        let price: f64 = launches.iter().map(|launch| launch.price).sum();
        let zone = booking.zone.as_deref().unwrap_or("any zone");
        info!(gang = %gang.key, nodeclaims = launches.len(), zone, price, "buying nodes for gang");
        let purpose = if booking.provisioned.is_some() { "Replacing" } else { "Provisioning" };
        let message = format!("Launching {} nodes in {zone} for ${price:.2}/h", launches.len());
        kube.record(Event::normal(gang.target(), purpose, &message).keyed(message).every(Duration::from_secs(1)));
    }
    if let Some(since) = before.search.since.filter(|_| booking.ready.is_some() && booking.ready != before.ready) {
        let seconds = kube.now().duration_since(since).as_secs_f64().max(0.0);
        histogram!("joiner_gang_provisioning_duration_seconds", "kind" => kind.name()).record(seconds);
        info!(gang = %gang.key, nodes = booking.hosts().len(), "booked room for gang");
        tell(Event::normal(gang.target(), "Provisioned", &message));
    }
    // A check that finds no room is repeated for days.
    let is_repeat = |it: &Shortfall| it.reason == Obstacle::CapacityIsNotFound || booking.failures == before.failures;
    let is_news = booking.is_final() || !before.shortfall.as_ref().is_some_and(is_repeat);
    if let Some(shortfall) = booking.shortfall.as_ref().filter(|_| is_news) {
        count_failures(kind, shortfall.reason, 1);
        error!(gang = %gang.key, reason = shortfall.reason.name(), error = message, "could not find room for gang");
        tell(Event::warning(gang.target(), &shortfall.reason.name(), &message));
    }
}

/// No pool's plan has them, so nobody else says why they wait.
pub(super) fn waiting_pods(kube: &Kube, cluster: &Snapshot, gang: &Gang) {
    let Some(shortfall) = &gang.booking.shortfall else { return };
    let message = format!("Failed to schedule pod, {} has no room: {}", gang.key, shortfall.message);
    for pod in cluster.members(&gang.key).filter(|pod| pod.is_pending()).take(PODS_TOLD) {
        let event = Event::warning(pod.target(), "FailedScheduling", &message);
        kube.record(event.keyed(shortfall.reason.name()).every(REMIND_EVERY));
    }
}

pub(super) fn failed(kube: &Kube, gang: &Gang, error: ApiError) {
    let error = Failure::from(error);
    if !error.is_routine() {
        error!(%error, gang = %gang.key, "could not update gang");
        kube.record(Event::warning(gang.target(), "FailedUpdate", format!("Joiner cannot write to it: {error}")));
    }
}
