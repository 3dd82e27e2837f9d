//! The planning threads, under the names that dashboards for controller-runtime's workers and queues read.

use std::sync::Mutex;
use std::time::Duration;

use metrics::{counter, histogram};
use tokio::time::Instant;

use super::page::{self, Page};
use crate::replica::lock;

const LABELS: [(&str, &str); 2] = [("name", "planner"), ("controller", "planner")];

/// When each computation that is running began, and how long it may take.
#[derive(Default)]
pub(crate) struct Work(Mutex<Vec<(Instant, Duration)>>);

impl Work {
    pub fn time<T>(&self, queued: Instant, limit: Duration, compute: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        lock(&self.0).push((began, limit));
        let outcome = compute();
        let mut running = lock(&self.0);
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

    pub fn is_overdue(&self) -> bool {
        lock(&self.0).iter().any(|(began, limit)| began.elapsed() > *limit)
    }

    pub(super) fn render(&self, page: &mut Page) {
        let ages: Vec<_> = lock(&self.0).iter().map(|(began, _)| began.elapsed().as_secs_f64()).collect();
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
        let (work, minute) = (Work::default(), Duration::from_mins(1));
        let overdue_later = || {
            // The first poll moves the clock.
            tokio::time::advance(minute).now_or_never();
            work.is_overdue()
        };
        assert_eq!(work.time(Instant::now(), minute, || [overdue_later(), overdue_later()]), [false, true]);
        assert!(!work.is_overdue());
    }
}
