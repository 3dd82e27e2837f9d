//! Polling.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep, timeout};

/// Generous, because only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(250);

/// Waits for `what` to become true. An error ends the wait at once.
pub async fn until(what: &str, mut is_true: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !is_true().await? {
            sleep(POLL).await;
        }
        Ok(())
    };
    timeout(PATIENCE, poll).await.with_context(|| format!("gave up waiting until {what}"))?
}

/// Fails if `what` is found false within this many seconds.
pub async fn holds_for(seconds: u64, what: &str, mut is_true: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while start.elapsed().as_secs() < seconds {
        ensure!(is_true().await?, "after {:.1?} it was no longer true that {what}", start.elapsed());
        sleep(POLL).await;
    }
    Ok(())
}
