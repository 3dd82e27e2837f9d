//! Warns of commitments that are declared and have no effect.

use std::time::Duration;

use futures::StreamExt;
use joiner_cluster::{Event, Kind, Kube, Object};
use joiner_planner::model::bad_commitments;
use tokio::time::{sleep, timeout};

const EVERY: Duration = Duration::from_mins(30);
/// Pools change with every node that comes or goes.
const PAUSE: Duration = Duration::from_secs(2);

pub(crate) async fn report_bad_commitments(kube: Kube) {
    let mut changes = kube.subscribe([Kind::Pools.any()]);
    while !matches!(timeout(EVERY, changes.next()).await, Ok(None)) {
        let cluster = kube.snapshot();
        for pool in cluster.pools.values() {
            for fault in bad_commitments(&cluster, pool).iter().map(ToString::to_string) {
                kube.record(Event::warning(pool.target(), "InvalidAnnotation", &fault).keyed(&fault).every(EVERY));
            }
        }
        drop(cluster);
        sleep(PAUSE).await;
    }
}
