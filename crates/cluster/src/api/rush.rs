//! Lets a flood of urgent writes go first. The API server serves only so many a second, whoever asks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::ApiError;

const AT_ONCE: usize = 32;
/// So few need no right of way, and one that hangs must hold up nothing else.
const FEW: usize = 10;
/// Well within the time for which the queue hides a message that has been received.
const LONGEST_YIELD: Duration = Duration::from_secs(8);

pub(crate) struct Rush {
    /// Urgent writes that wait or are under way.
    pending: AtomicUsize,
    lanes: Semaphore,
    ebbed: Notify,
}

/// An urgent write's place in the count.
pub(crate) struct Urgent<'a>(&'a Rush);

impl Rush {
    pub fn new() -> Self {
        Self { pending: AtomicUsize::new(0), lanes: Semaphore::new(AT_ONCE), ebbed: Notify::new() }
    }

    pub async fn join(&self) -> Result<(Urgent<'_>, SemaphorePermit<'_>), ApiError> {
        self.pending.fetch_add(1, Ordering::SeqCst);
        let urgent = Urgent(self);
        Ok((urgent, self.lanes.acquire().await.map_err(ApiError::unknown)?))
    }

    pub async fn give_way(&self) {
        let ebbed = self.ebbed.notified();
        if self.pending.load(Ordering::SeqCst) > FEW {
            let _either_way = timeout(LONGEST_YIELD, ebbed).await;
        }
    }
}

impl Drop for Urgent<'_> {
    fn drop(&mut self) {
        if self.0.pending.fetch_sub(1, Ordering::SeqCst) == FEW + 1 {
            self.0.ebbed.notify_waiters();
        }
    }
}
