//! Removes the pods that drains name. Each pod has its own retries, so a refused one holds up no other.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use joiner_cluster::{ApiError, Object};
use joiner_planner::Snapshot;
use joiner_planner::backoff::Backoff;
use joiner_planner::lifecycle::{Means, Removal};
use joiner_planner::model::Key;
use smol_str::SmolStr;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use tracing::error;

use super::{Lifecycle, Subject, report};

/// Long enough for the watch to show a removal that was accepted.
const ECHO: Duration = Duration::from_secs(10);

/// How long a voluntary eviction that has no answer yet holds up the next.
const HEAD_START: Duration = Duration::from_millis(50);

/// How long a deletion at a deadline waits for the eviction that is tried first.
const LAST_TRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Evictions {
    /// By the pod's key and uid.
    attempts: BTreeMap<(Key, SmolStr), Attempt>,
    /// Closes when the latest voluntary eviction has had its turn. They go in order, because plans count on it.
    last_in_line: Option<oneshot::Receiver<()>>,
}

struct Attempt {
    was_forced: bool,
    was_refused: bool,
    failures: u32,
    /// `None` while it is under way.
    finished: Option<Instant>,
}

impl Evictions {
    pub fn forget_departed(&mut self, cluster: &Snapshot) {
        self.attempts.retain(|(key, uid), _| cluster.pods().get(key).is_some_and(|pod| pod.uid == *uid));
    }
}

impl Attempt {
    fn may_repeat(&self, is_forced: bool, has_allowance: impl FnOnce() -> bool) -> bool {
        // A deadline does not wait for an eviction that hangs.
        if is_forced && !self.was_forced {
            return true;
        }
        let wait = match self.failures {
            0 => ECHO,
            // The budget that refused shows room again, so the long wait would only slow the drain.
            _ if self.was_refused && has_allowance() => {
                Backoff::new(Duration::from_millis(100), ECHO / 5).doubled(self.failures)
            }
            failures => Backoff::new(Duration::from_millis(100), ECHO).doubled(failures),
        };
        self.finished.is_some_and(|at| at.elapsed() >= wait)
    }
}

impl Lifecycle {
    pub(super) fn remove_pods(&mut self, subject: &Subject, removals: Vec<Removal>, ctx: &mut Context<Self>) {
        for Removal { pod, means } in removals {
            let (id, was_forced) = ((pod.key.clone(), pod.uid.clone()), means != Means::Evict);
            let has_allowance = || self.kube.snapshot().pdbs_of(&pod).all(|pdb| pdb.allowed > 0);
            let last = self.evictions.attempts.get(&id);
            if last.is_some_and(|last| !last.may_repeat(was_forced, has_allowance)) {
                continue;
            }
            let failures = last.map_or(0, |last| last.failures);
            self.evictions
                .attempts
                .insert(id.clone(), Attempt { was_forced, was_refused: false, failures, finished: None });
            let (tenure, target, subject) = (self.tenure.clone(), pod.target(), subject.clone());
            let is_active = pod.is_active();
            let call = async move {
                match means {
                    Means::Evict => tenure.evict(target).await,
                    Means::Delete { grace_seconds } => {
                        // Only an eviction marks the pod as disrupted, which spares a Job one of its retries.
                        if is_active {
                            let _may_be_refused = timeout(LAST_TRY, tenure.evict(target.clone())).await;
                        }
                        tenure.delete_within(target, grace_seconds.into()).await
                    }
                }
            };
            let (turn, line) = oneshot::channel();
            let is_voluntary = !was_forced && subject.claim().is_some_and(|claim| claim.leaving_by().is_some());
            let ahead = is_voluntary.then(|| self.evictions.last_in_line.replace(line)).flatten();
            ctx.spawn(in_turn(ahead, turn, call).into_actor(self).map(move |outcome, this, _| {
                report::removal(&this.kube, &subject, &pod, means, &outcome);
                let is_over = matches!(outcome, Ok(()) | Err(ApiError::NotFound | ApiError::Conflict(_)));
                let was_refused = outcome.as_ref().is_err_and(|error| error.code() == Some(429));
                if let (Err(error), false, 0) = (&outcome, is_over || was_refused, failures) {
                    error!(%error, pod = %pod.key, "could not evict pod");
                }
                let failures = if is_over { 0 } else { failures + 1 };
                if let Some(attempt) = this.evictions.attempts.get_mut(&id).filter(|it| it.was_forced == was_forced) {
                    *attempt = Attempt { was_forced, was_refused, failures, finished: Some(Instant::now()) };
                }
            }));
        }
    }
}

async fn in_turn<T>(
    ahead: Option<oneshot::Receiver<()>>,
    turn: oneshot::Sender<()>,
    call: impl Future<Output = T>,
) -> T {
    if let Some(ahead) = ahead {
        let _closed = ahead.await;
    }
    let mut call = pin!(call);
    let early = timeout(HEAD_START, &mut call).await;
    drop(turn);
    match early {
        Ok(outcome) => outcome,
        Err(_) => call.await,
    }
}
