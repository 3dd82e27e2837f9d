//! Warns of commitments that are declared and have no effect.

use std::time::Duration;

use futures::StreamExt;
use joiner_planner::model::bad_commitments;
use tokio::time::{sleep, timeout};

use crate::{Event, Kind, Object, Tenure};

const EVERY: Duration = Duration::from_mins(30);
/// Pools change with every node that comes or goes.
const PAUSE: Duration = Duration::from_secs(2);

pub(super) async fn report_faults(tenure: Tenure) {
    let replica = tenure.replica();
    let mut changes = replica.subscribe([Kind::Pools.any()]);
    while !matches!(timeout(EVERY, changes.next()).await, Ok(None)) {
        let cluster = replica.snapshot();
        for pool in cluster.pools.values() {
            for fault in bad_commitments(&cluster, pool).iter().map(ToString::to_string) {
                replica.record(Event::warning(pool.target(), "InvalidAnnotation", &fault).keyed(&fault).every(EVERY));
            }
        }
        drop(cluster);
        sleep(PAUSE).await;
    }
}
