//! What the election allows this replica, for any actor to read. Only the Shards actor changes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use joiner_shard::{Epoch, Standing, Subject};
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::Instant;

/// A cheap handle.
#[derive(Clone)]
pub struct Ownership {
    standing: watch::Receiver<Standing>,
    stopped: Arc<AtomicBool>,
}

impl Ownership {
    pub(crate) fn new(standing: watch::Receiver<Standing>) -> Self {
        Self { standing, stopped: Arc::default() }
    }

    /// Whether the replica may act for it this instant.
    pub(crate) fn holds(&self, subject: &Subject) -> bool {
        self.if_running(|standing, now| standing.holds(subject, now))
    }

    pub fn holds_duties(&self) -> bool {
        self.holds(&Subject::Duties)
    }

    /// The pools that it may act for this instant.
    pub fn owned_pools(&self) -> Vec<(SmolStr, Epoch)> {
        self.if_running(Standing::owned_pools)
    }

    /// For the members, the pools' owners and their epochs, as last heard.
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// The replica has stopped: nothing may act from this instant on.
    pub(crate) fn forbid(&self) {
        self.stopped.store(true, Ordering::SeqCst);
    }

    fn if_running<T: Default>(&self, read: impl FnOnce(&Standing, std::time::Instant) -> T) -> T {
        if self.stopped.load(Ordering::SeqCst) {
            T::default()
        } else {
            read(&self.standing.borrow(), Instant::now().into())
        }
    }
}
