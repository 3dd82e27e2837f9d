//! Whether a replica's threads still get work done. No heartbeat waits for the API server, so a slow one stops none.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use metrics::{counter, histogram};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::page::{self, Page};

const BEAT_EVERY: Duration = Duration::from_secs(5);
/// Far longer than taking in the list of a large cluster keeps a thread, even on a throttled CPU.
const HUNG_AFTER: Duration = Duration::from_secs(30);
/// The planning threads go under the names that dashboards for controller-runtime's workers and queues read.
const LABELS: [(&str, &str); 2] = [("name", "planner"), ("controller", "planner")];

/// A cheap handle.
#[derive(Clone, Default)]
pub struct Vitals {
    /// When each thread last ran its heartbeat.
    beats: Arc<DashMap<&'static str, Instant>>,
    /// When each computation that is running began, and how long it may take.
    running: Arc<Mutex<Vec<(Instant, Duration)>>>,
}

impl Vitals {
    /// A task for the thread of this name to run for ever. From this call on, the replica hangs whenever it does not.
    pub fn heartbeat(&self, thread: &'static str) -> impl Future<Output = ()> + Send + use<> {
        let beats = self.beats.clone();
        let beat = move || _ = beats.insert(thread, Instant::now());
        beat();
        async move {
            loop {
                beat();
                sleep(BEAT_EVERY).await;
            }
        }
    }

    /// The name of a thread that hangs. It takes no lock that such a thread could hold.
    pub fn hung(&self) -> Option<&'static str> {
        let silent = self.beats.iter().filter(|beat| beat.elapsed() > HUNG_AFTER).map(|beat| *beat.key()).min();
        silent.or_else(|| self.is_overdue().then_some("planner"))
    }

    pub fn time<T>(&self, queued: Instant, limit: Duration, compute: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        self.running.lock().push((began, limit));
        let outcome = compute();
        let mut running = self.running.lock();
        if let Some(place) = running.iter().position(|other| *other == (began, limit)) {
            running.swap_remove(place);
        }
        drop(running);
        let (waited, took) = (began - queued, began.elapsed());
        histogram!("joiner_planning_wait_seconds").record(waited);
        histogram!("joiner_planning_seconds").record(took);
        counter!("workqueue_adds_total", &LABELS).increment(1);
        histogram!("workqueue_queue_duration_seconds", &LABELS).record(waited);
        histogram!("workqueue_work_duration_seconds", &LABELS).record(took);
        outcome
    }

    fn is_overdue(&self) -> bool {
        self.running.lock().iter().any(|(began, limit)| began.elapsed() > *limit)
    }

    pub(crate) fn render(&self, page: &mut Page) {
        let ages: Vec<_> = self.running.lock().iter().map(|(began, _)| began.elapsed().as_secs_f64()).collect();
        let (total, longest) = ages.iter().fold((0.0, 0.0), |(total, longest), age| (total + age, age.max(longest)));
        let (queue, controller) = (page::labels(LABELS), page::labels([LABELS[1]]));
        page.add("workqueue_unfinished_work_seconds", &queue, total);
        page.add("workqueue_longest_running_processor_seconds", &queue, longest);
        page.add("controller_runtime_active_workers", &controller, ages.len() as f64);
        page.add("karpenter_scheduler_unfinished_work_seconds", &controller, longest);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_computation_is_overdue_only_while_it_runs_past_its_limit() {
        let (work, minute) = (Vitals::default(), Duration::from_mins(1));
        let overdue_later = || {
            // The first poll moves the clock.
            tokio::time::advance(minute).now_or_never();
            work.is_overdue()
        };
        assert_eq!(work.time(Instant::now(), minute, || [overdue_later(), overdue_later()]), [false, true]);
        assert!(!work.is_overdue());
    }
}
