//! Holds new Nodes closed for a moment, nominates the pods that they were bought for, and opens them together.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use futures::{StreamExt, stream};
use joiner_cluster::{ApiError, Object, Tenure};
use joiner_planner::lifecycle::{HOLD_AT_MOST, Hint, HintRound, hints, is_contested, is_worth_repeating, opens_last};
use joiner_planner::model::Claim;
use serde_json::json;
use smol_str::SmolStr;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{debug, info};

use super::{Lifecycle, Name};
use crate::planning::{Planner, alone};
use crate::spawn::Spawn;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// The scheduler drops the hint of a pod that it tries a moment before the pod's Node opens, and tries it again only
/// after the others. So there is time to write it again.
const REPEAT_AFTER: [Duration; 3] = [Duration::from_millis(200), Duration::from_millis(400), Duration::from_secs(1)];
/// A hint that takes longer has met a webhook that hangs or a slow API server, and the Nodes open without the rest.
const ANSWER_WITHIN: Duration = Duration::from_secs(3);
const WRITES_AT_ONCE: usize = 20;
/// A missing right is seldom granted soon, and each try holds Nodes closed for nothing.
pub(crate) const OFF_WHEN_FORBIDDEN: Duration = Duration::from_mins(30);

#[derive(Default)]
pub struct Hints {
    /// Claims whose Node waits for the next opening.
    waiting: BTreeSet<SmolStr>,
    /// When the first of them began to wait.
    since: Option<Instant>,
    off_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Unseen,
    Held,
    Open,
}

impl Lifecycle {
    /// Whether the claim's Node must wait before it opens. The claim is examined again when it may.
    pub(super) fn holds_back(&mut self, claim: &Claim, ctx: &mut Context<Self>) -> bool {
        let is_on =
            self.settings.planner.placement_hints && self.hints.off_until.is_none_or(|end| Instant::now() >= end);
        let (cluster, now) = (self.kube.snapshot(), self.kube.now());
        let Some(track) = self.track(claim) else { return false };
        if track.gate == Gate::Unseen && is_on && !claim.is_initialized() {
            if !is_contested(&cluster, claim) {
                track.gate = Gate::Open;
                return false;
            }
            // It is examined on every tick until it has initialized.
            if opens_last(&cluster, claim, now) {
                return true;
            }
            track.gate = Gate::Held;
            self.hints.waiting.insert(claim.name.clone());
            if self.hints.since.is_none() {
                self.hints.since = Some(Instant::now());
                ctx.run_later(Duration::ZERO, Self::hint_round);
            }
            return true;
        }
        track.gate == Gate::Held
    }

    fn held(&self) -> Vec<Arc<Claim>> {
        let cluster = self.kube.snapshot();
        self.hints.waiting.iter().filter_map(|name| cluster.claims().get(name)).cloned().collect()
    }

    /// Hints are written while the Nodes wait. Meanwhile more Nodes join, and the scheduler drops the hint of any pod
    /// that it tries, so rounds follow each other until one has little to do.
    fn hint_round(&mut self, ctx: &mut Context<Self>) {
        let Some(since) = self.hints.since else { return };
        let (claims, waiting) = (self.held(), self.hints.waiting.len());
        let work =
            timeout_at(since + HOLD_AT_MOST, nominate(self.tenure.clone(), self.planner.clone(), claims, |_| true));
        ctx.spawn(work.into_actor(self).map(move |outcome, this, ctx| {
            this.kube.amend(|cluster| cluster.unhinted = matches!(outcome, Ok(Err(_))));
            match outcome {
                Ok(Err(error)) => {
                    info!(%error, "placement hints are off, because pods/status may not be patched");
                    this.hints.off_until = Some(Instant::now() + OFF_WHEN_FORBIDDEN);
                }
                Ok(Ok(hints)) if this.needs_another_round(since, hints, this.hints.waiting.len() - waiting) => {
                    ctx.run_later(LOOK_EVERY, Self::hint_round);
                    return;
                }
                _ => this.tenure.spawn(repeat(this.tenure.clone(), this.planner.clone(), this.held())),
            }
            this.open(ctx);
        }));
    }

    fn needs_another_round(&self, since: Instant, hints: usize, newcomers: usize) -> bool {
        HintRound { waited: since.elapsed(), hints, newcomers }.needs_another(&self.kube.snapshot(), &self.held())
    }

    fn open(&mut self, ctx: &mut Context<Self>) {
        let claims = self.held();
        self.hints = Hints { off_until: self.hints.off_until, ..Hints::default() };
        for claim in claims {
            if let Some(track) = self.track(&claim) {
                track.gate = Gate::Open;
            }
            self.examine(Name::Claim(claim.name.clone()), ctx);
        }
    }
}

async fn repeat(tenure: Tenure, planner: Planner, claims: Vec<Arc<Claim>>) {
    for wait in REPEAT_AFTER {
        sleep(wait).await;
        if nominate(tenure.clone(), planner.clone(), claims.clone(), is_worth_repeating).await.is_err() {
            return;
        }
    }
}

/// Answers with how many hints were due. Fails only when they are forbidden.
async fn nominate(
    tenure: Tenure,
    planner: Planner,
    claims: Vec<Arc<Claim>>,
    wanted: fn(&Hint) -> bool,
) -> Result<usize, ApiError> {
    let (kube, cluster) = (tenure.kube(), tenure.kube().snapshot());
    let write = async |Hint { pod, node }| {
        // The scheduler may have bound or nominated it while this hint waited its turn.
        if !kube.snapshot().pods().get(&pod.key).is_some_and(|latest| latest.is_pending()) {
            return Ok(());
        }
        tenure.patch_status(pod.target(), json!({ "nominatedNodeName": node })).await.map(drop)
    };
    let (own, first) = (kube.clone(), claims.first().cloned());
    let work = move || alone(&own, "hints", first.as_deref(), || hints(&cluster, &claims));
    let all = planner.compute(work).await;
    let all: Vec<_> = all.into_iter().filter(wanted).collect();
    let count = all.len();
    let mut writes = stream::iter(all).map(write).buffered(WRITES_AT_ONCE);
    for _ in 0..count {
        let Ok(Some(outcome)) = timeout(ANSWER_WITHIN, writes.next()).await else { return Ok(0) };
        match outcome {
            Err(error) if error.code() == Some(403) => return Err(error),
            Err(error) => debug!(%error, "could not nominate pod"),
            Ok(()) => {}
        }
    }
    Ok(count)
}
