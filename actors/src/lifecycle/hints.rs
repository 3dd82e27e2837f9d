//! Holds new Nodes closed for a moment, nominates the pods that they were bought for, and opens them together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures::{StreamExt, stream};
use joiner_api::conditions;
use joiner_planner::lifecycle::{Hint, awaits_siblings, hints, is_worth_repeating};
use joiner_planner::model::Claim;
use serde_json::json;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{debug, info};

use super::{Lifecycle, Name};
use crate::{ApiError, Object, Tenure};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const WAIT_FOR_SIBLINGS: Duration = Duration::from_secs(2);
/// No Node stays closed for longer, however many pods are left without a hint.
const HOLD_AT_MOST: Duration = Duration::from_secs(6);
/// The scheduler drops the hint of a pod that it tries a moment before the pod's Node opens, and tries it again only
/// after the others. So there is time to write it again.
const REPEAT_AFTER: [Duration; 3] = [Duration::from_millis(200), Duration::from_millis(400), Duration::from_secs(1)];
const WRITES_AT_ONCE: usize = 20;
pub(crate) const OFF_WHEN_FORBIDDEN: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct Hints {
    /// Claims whose Node waits for the next opening.
    waiting: BTreeSet<SmolStr>,
    /// When the first of them began to wait.
    since: Option<Instant>,
    is_nominating: bool,
    off_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Unseen,
    Held,
    Open,
}

impl Lifecycle {
    /// Whether the claim's Node must wait before it registers. The claim is examined again when it may.
    pub(super) fn holds_back(&mut self, claim: &Claim, ctx: &mut Context<Self>) -> bool {
        let is_on = self.replica.settings().gates.placement_hints
            && self.hints.off_until.is_none_or(|end| Instant::now() >= end);
        let Some(track) = self.track(claim) else { return false };
        if track.gate == Gate::Unseen && is_on && !claim.seats.is_empty() && !claim.is(conditions::REGISTERED) {
            track.gate = Gate::Held;
            self.hints.waiting.insert(claim.name.clone());
            if self.hints.since.is_none() {
                self.hints.since = Some(Instant::now());
                ctx.run_later(Duration::ZERO, Self::consider_opening);
            }
            return true;
        }
        track.gate == Gate::Held
    }

    fn consider_opening(&mut self, ctx: &mut Context<Self>) {
        let (Some(since), cluster) = (self.hints.since, self.replica.snapshot()) else { return };
        let claims: Vec<_> = self.hints.waiting.iter().filter_map(|name| cluster.claims().get(name)).cloned().collect();
        let is_worth_waiting = || {
            let has_pods = cluster.unbound_pods().any(|pod| pod.is_pending());
            has_pods
                && since.elapsed() < WAIT_FOR_SIBLINGS
                && claims.first().is_some_and(|c| awaits_siblings(&cluster, c))
        };
        if self.hints.is_nominating || is_worth_waiting() {
            ctx.run_later(LOOK_EVERY, Self::consider_opening);
            return;
        }
        self.hints = Hints { is_nominating: true, off_until: self.hints.off_until, ..Hints::default() };
        let work = timeout_at(since + HOLD_AT_MOST, nominate(self.tenure.clone(), claims.clone(), |_| true));
        ctx.spawn(work.into_actor(self).map(move |outcome, this, ctx| {
            this.hints.is_nominating = false;
            this.replica.0.store.set_unhinted(matches!(outcome, Ok(Err(_))));
            if let Ok(Err(error)) = outcome {
                info!(%error, "placement hints are off, because pods/status may not be patched");
                this.hints.off_until = Some(Instant::now() + OFF_WHEN_FORBIDDEN);
            } else {
                this.tenure.spawn(repeat(this.tenure.clone(), claims.clone()));
            }
            for claim in claims {
                if let Some(track) = this.track(&claim) {
                    track.gate = Gate::Open;
                }
                this.examine(Name::Claim(claim.name.clone()), ctx);
            }
        }));
    }
}

async fn repeat(tenure: Tenure, claims: Vec<Arc<Claim>>) {
    for wait in REPEAT_AFTER {
        sleep(wait).await;
        if nominate(tenure.clone(), claims.clone(), is_worth_repeating).await.is_err() {
            return;
        }
    }
}

/// Fails only when hints are forbidden.
async fn nominate(tenure: Tenure, claims: Vec<Arc<Claim>>, wanted: fn(&Hint) -> bool) -> Result<(), ApiError> {
    let (replica, cluster) = (tenure.replica(), tenure.replica().snapshot());
    let write = async |Hint { pod, node }| {
        // The scheduler may have bound or nominated it while this hint waited its turn.
        if !replica.snapshot().pods().get(&pod.key).is_some_and(|latest| latest.is_pending()) {
            return Ok(());
        }
        tenure.patch_status(pod.target(), json!({ "nominatedNodeName": node })).await.map(drop)
    };
    let all = replica.compute(move || hints(&cluster, &claims)).await;
    let mut writes = stream::iter(all.into_iter().filter(wanted)).map(write).buffered(WRITES_AT_ONCE);
    while let Some(outcome) = writes.next().await {
        match outcome {
            Err(error) if error.code() == Some(403) => return Err(error),
            Err(error) => debug!(%error, "could not nominate pod"),
            Ok(()) => {}
        }
    }
    Ok(())
}
