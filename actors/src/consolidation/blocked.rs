//! Works out, now and then, the savings that a pool's protections and budgets block.

use std::time::Duration;

use actix::Recipient;
use joiner_cluster::Tenure;
use joiner_planner::cost;
use joiner_telemetry::Series;
use tokio::time::{Instant, sleep};

use crate::messages::Post;
use crate::planning::Planner;

/// Often enough for a figure that is read in dollars a month.
const EVERY: Duration = Duration::from_mins(1);
/// All pools together then take a five-hundredth of a thread at most.
const IDLE_FACTOR: u32 = 500;
/// These have a series even when they block nothing.
const USUAL_CAUSES: [&str; 3] = ["pdb", "do_not_disrupt", "budget"];

pub(crate) async fn report_blocked(tenure: Tenure, planner: Planner, gauges: Recipient<Post>) {
    let mut pause = EVERY / 6;
    loop {
        sleep(pause).await;
        let name = tenure.pool().clone();
        let work = planner.guarded(("blocked savings", vec![name.clone()]), move |inputs| {
            let began = Instant::now();
            let blocked = inputs.cluster.pools.get(&name).map(|pool| cost::blocked(inputs, pool)).unwrap_or_default();
            (blocked, began.elapsed() * inputs.cluster.pools.len() as u32)
        });
        let (blocked, cost) = planner.search(work).await.answer;
        let amounts = blocked.iter().map(|it| (it.cause, it.hourly)).chain(USUAL_CAUSES.map(|cause| (cause, 0.0)));
        let series =
            amounts.map(|(cause, hourly)| Series::new(&[("nodepool", tenure.pool()), ("cause", cause)], hourly));
        gauges.do_send(Post::new(&tenure, "joiner_blocked_savings_dollars_per_hour", series));
        pause = EVERY.max(cost * IDLE_FACTOR);
    }
}
