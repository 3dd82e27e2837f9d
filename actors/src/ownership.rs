//! What the election allows this replica, for any actor to read. Only the Shards actor changes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::channel::{mpsc, oneshot};
use joiner_shard::{Epoch, Standing, Subject};
use smol_str::SmolStr;
use tokio::sync::watch;
use tokio::time::Instant;

/// A cheap handle.
#[derive(Clone)]
pub struct Ownership {
    standing: watch::Receiver<Standing>,
    shards: mpsc::UnboundedSender<Ask>,
    stopped: Arc<AtomicBool>,
}

/// The Shards actor's end of an [`Ownership`].
pub(crate) struct Source {
    pub standing: watch::Sender<Standing>,
    pub asks: mpsc::UnboundedReceiver<Ask>,
}

/// The messages to the Shards actor.
pub(crate) enum Ask {
    /// Not answered if the read fails.
    FreshEpoch(SmolStr, oneshot::Sender<Option<Epoch>>),
    Leave(oneshot::Sender<()>),
}

#[derive(Debug, thiserror::Error)]
#[error("the pool's Lease could not be read")]
pub struct Unread;

impl Ownership {
    pub(crate) fn new() -> (Self, Source) {
        let ((writer, standing), (shards, asks)) = (watch::channel(Standing::default()), mpsc::unbounded());
        (Self { standing, shards, stopped: Arc::default() }, Source { standing: writer, asks })
    }

    /// Whether the replica's tenures may act this instant.
    pub fn may_act(&self) -> bool {
        self.if_running(Standing::may_act)
    }

    pub fn holds_duties(&self) -> bool {
        self.if_running(|standing, now| standing.holds(&Subject::Duties, now))
    }

    /// The pools that it may act for this instant.
    pub fn owned_pools(&self) -> Vec<(SmolStr, Epoch)> {
        self.if_running(Standing::owned_pools)
    }

    /// For the members, the pools' owners and their epochs, as last heard.
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// The pool's epoch, read from the API server. `None` when the pool has no Lease.
    pub async fn fresh_epoch(&self, pool: &str) -> Result<Option<Epoch>, Unread> {
        self.ask(|reply| Ask::FreshEpoch(pool.into(), reply)).await.ok_or(Unread)
    }

    /// Hands the pools and the duties to the other replicas.
    pub(crate) async fn leave(&self) {
        self.ask(Ask::Leave).await;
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

    async fn ask<T>(&self, ask: impl FnOnce(oneshot::Sender<T>) -> Ask) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.shards.unbounded_send(ask(reply)).ok()?;
        answer.await.ok()
    }
}
