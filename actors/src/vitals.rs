//! Whether the replica's threads still get work done. No heartbeat waits for the API server, so a slow one stops none.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::Replica;
use crate::replica::lock;

const BEAT_EVERY: Duration = Duration::from_secs(5);
/// Far longer than taking in the list of a large cluster keeps a thread, even on a throttled CPU.
const HUNG_AFTER: Duration = Duration::from_secs(30);

/// When each thread last ran its heartbeat.
#[derive(Default)]
pub(crate) struct Vitals(Mutex<BTreeMap<&'static str, Instant>>);

impl Replica {
    /// A task for the thread of this name to run for ever. From this call on, the replica hangs whenever it does not.
    pub fn heartbeat(&self, thread: &'static str) -> impl Future<Output = ()> + Send + use<> {
        let replica = self.clone();
        let beat = move || _ = lock(&replica.0.vitals.0).insert(thread, Instant::now());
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
        let silent = lock(&self.0.vitals.0).iter().find(|(_, at)| at.elapsed() > HUNG_AFTER).map(|(name, _)| *name);
        silent.or_else(|| self.0.board.work.is_overdue().then_some("planner"))
    }
}
