//! The Interruption actor: reads the cloud's queue, and deletes the claims whose instances are about to go.
//!
//! Any replica may act on any message, because deleting a claim is right whoever owns its pool. A message is deleted
//! only once it has been acted on, and one that comes twice finds its claim already deleted.
//!
//! A reclaimed spot pool sends hundreds of warnings at once. So the queue is read without waiting for any of them to be
//! acted on, and every Node is tainted before any claim is deleted: a deletion sets off a dozen more writes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Recipient, WrapFuture};
use futures::future::join_all;
use jiff::Timestamp;
use joiner_api::labels::annotations::REBALANCE_ADVISED;
use joiner_api::{CapacityType, conditions};
use joiner_cloud::notice::{Halt, issued_at};
use joiner_cloud::{Cloud, Notice, QueueMessage, instance_id};
use joiner_cluster::{ApiError, Event, Object, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::backoff::Backoff;
use joiner_planner::model::{Claim, ENDS_AT, INTERRUPTED, Node, ends_at, unresolved_launches, warned_at};
use joiner_telemetry::reconciled;
use metrics::{counter, histogram};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tracing::{debug, error, info};

use crate::facts::news;
use crate::messages::Learnt;
use crate::spawn::Spawn;
use crate::writes::{closing, retire};

/// The queue hands out ten messages at a time, and a reclaimed spot pool sends hundreds.
const READERS: usize = 4;
/// More could not be acted on before the queue hands them out again, and are better left to the other replicas.
const BATCHES_AT_ONCE: usize = 100;
/// How long a message about an unknown instance is kept while that instance may be one whose launch is unrecorded.
const LAUNCH_LAG_SECONDS: i64 = 60;

#[derive(Clone)]
pub(crate) struct Interruption {
    pub tenure: Tenure,
    pub cloud: Arc<dyn Cloud>,
    pub catalog: Recipient<Learnt>,
}

impl Actor for Interruption {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let room = Arc::new(Semaphore::new(BATCHES_AT_ONCE));
        for _ in 0..READERS {
            ctx.spawn(self.clone().read(room.clone()).into_actor(self));
        }
    }
}

impl Interruption {
    async fn read(self, room: Arc<Semaphore>) {
        let (tenure, mut failures) = (&self.tenure, 0);
        while let Ok(place) = room.clone().acquire_owned().await {
            // A message that is received and not acted on is hidden from the other replicas meanwhile.
            if !tenure.is_valid() || !tenure.kube().is_synced() {
                sleep(Duration::from_millis(250)).await;
                continue;
            }
            match self.cloud.receive_notices().await {
                Ok(None) => return,
                Ok(Some(messages)) if messages.is_empty() => sleep(Duration::from_millis(50)).await,
                Ok(Some(messages)) => {
                    failures = 0;
                    let this = self.clone();
                    tenure.spawn(async move {
                        this.settle(&messages).await;
                        drop(place);
                    });
                }
                Err(error) => {
                    error!(%error, "could not read the interruption queue");
                    sleep(Backoff::new(Duration::from_secs(1), Duration::from_secs(15)).doubled(failures)).await;
                    failures += 1;
                }
            }
        }
    }

    async fn settle(&self, messages: &[QueueMessage]) {
        let (cluster, began) = (self.tenure.kube().snapshot(), Instant::now());
        let claims = claims_by_instance(&cluster);
        let handled = join_all(messages.iter().map(|message| self.handle(&cluster, &claims, message))).await;
        reconciled("interruption", began, !handled.contains(&false));
        let done = messages.iter().zip(handled).filter(|(_, is_handled)| *is_handled);
        let receipts: Vec<_> = done.map(|(message, _)| message.receipt.clone()).collect();
        if receipts.is_empty() {
            return;
        }
        match self.cloud.acknowledge(&receipts).await {
            Ok(()) => counter!("karpenter_interruption_deleted_messages_total").increment(receipts.len() as u64),
            Err(error) => error!(%error, "could not delete interruption messages"),
        }
    }

    /// Answers whether the message is done with. If not, the queue delivers it again.
    async fn handle(&self, cluster: &Snapshot, claims: &BTreeMap<&str, &Arc<Claim>>, message: &QueueMessage) -> bool {
        let (kube, notice) = (self.tenure.kube(), Notice::parse(&message.body));
        if let Notice::Malformed { cause } = &notice {
            error!(error = %cause, "dropping a malformed interruption message");
        }
        let named: Vec<_> = notice.instance_ids().iter().filter_map(|id| claims.get(id.as_str())).collect();
        let (mut is_handled, sent_at) = (true, issued_at(&message.body, message.sent_at.unwrap_or_else(|| kube.now())));
        let outcomes = join_all(named.iter().map(|claim| self.heed(claim, &notice, sent_at))).await;
        for (claim, outcome) in named.iter().zip(outcomes) {
            if let Err(error) = outcome {
                error!(%error, claim = %claim.name, "could not act on an interruption message");
                is_handled = false;
            }
        }
        let age = message.sent_at.map(|sent| kube.now().duration_since(sent));
        if named.len() < notice.instance_ids().len() {
            is_handled &= warn_strays(&self.tenure, cluster, &notice, sent_at).await;
            let is_recent = age.is_some_and(|age| age.as_secs() < LAUNCH_LAG_SECONDS);
            is_handled &= kube.is_synced() && (!is_recent || unresolved_launches(cluster).is_empty());
        }
        if is_handled {
            counter!("karpenter_interruption_received_messages_total", "message_type" => kind(&notice)).increment(1);
            if let Some(age) = age {
                histogram!("karpenter_interruption_message_queue_duration_seconds").record(age.as_secs_f64().max(0.0));
            }
        }
        is_handled
    }

    async fn heed(&self, claim: &Claim, notice: &Notice, sent_at: Timestamp) -> Result<(), ApiError> {
        let (tenure, kube) = (&self.tenure, self.tenure.kube());
        let (reason, message) = match notice {
            Notice::SpotWarning { .. } => {
                self.avoid(claim, CapacityType::Spot).await;
                ("SpotInterrupted", "EC2 will reclaim the spot instance in two minutes")
            }
            Notice::ReservationInterruption { .. } => {
                self.avoid(claim, CapacityType::Reserved).await;
                ("CapacityReservationInstanceInterrupted", "The owner of the capacity reservation is taking it back")
            }
            Notice::ScheduledChange { .. } => ("InstanceUnhealthy", "AWS has scheduled maintenance for the instance"),
            Notice::StateChange { state: Halt::Stopped, .. } => ("InstanceStopping", "The instance is stopping"),
            Notice::StateChange { state: Halt::Terminated, .. } => {
                ("InstanceTerminating", "The instance is terminating")
            }
            Notice::Rebalance { .. } => {
                let message = "The spot instance is at a raised risk of being reclaimed";
                kube.record_on_both(claim, |about| Event::normal(about, "SpotRebalanceRecommendation", message));
                return self.note_advice(claim).await;
            }
            Notice::Foreign | Notice::Malformed { .. } => return Ok(()),
        };
        let end = notice.ends_at(sent_at);
        // A drain taints the Node in any case, but only the labels tell it and its surges how little time there is.
        let is_timed = end.is_some() || surges(&kube.snapshot(), claim);
        let is_due = claim.is(conditions::REGISTERED)
            && !claim.is(conditions::INSTANCE_TERMINATING)
            && (is_timed || claim.deletion().is_none());
        let closed = if is_due { close(tenure, &claim.provider_id, sent_at, end).await } else { Ok(()) };
        let current = kube.snapshot().claims().get(&claim.name).filter(|it| it.uid() == claim.uid()).cloned();
        if let Some(claim) = current {
            interrupt(tenure, &claim, kind(notice), reason, message).await?;
        }
        closed.or_else(|error| {
            debug!(%error, claim = %claim.name, "could not taint an interrupted node");
            if is_timed { Err(error) } else { Ok(()) }
        })
    }

    /// Drift replaces a claim that has this mark, within the pool's budget.
    async fn note_advice(&self, claim: &Claim) -> Result<(), ApiError> {
        let (tenure, kube) = (&self.tenure, self.tenure.kube());
        let is_wanted = kube.snapshot().pools.get(&claim.pool).is_some_and(|pool| pool.tuning.spot_replace_on_advice);
        if !is_wanted || claim.is_deleting() || claim.annotation(REBALANCE_ADVISED).is_some() {
            return Ok(());
        }
        self.avoid(claim, CapacityType::Spot).await;
        let mark = json!({ "metadata": { "annotations": { REBALANCE_ADVISED: format!("{:.0}", kube.now()) } } });
        match tenure.patch(claim.target().any_version(), mark).await {
            Ok(_) | Err(ApiError::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn avoid(&self, claim: &Claim, capacity_type: CapacityType) {
        Learnt(news::reclaimed(&self.tenure.kube().snapshot(), claim, capacity_type)).tell(&self.catalog).await;
    }
}

pub(crate) fn claims_by_instance(cluster: &Snapshot) -> BTreeMap<&str, &Arc<Claim>> {
    cluster.claims().values().filter_map(|claim| Some((instance_id(&claim.provider_id)?, claim))).collect()
}

/// A Node that has lost its claim is drained in any case, and lacks only the deadline. Answers whether each has it.
async fn warn_strays(tenure: &Tenure, cluster: &Snapshot, notice: &Notice, sent_at: Timestamp) -> bool {
    let Some(end) = notice.ends_at(sent_at) else { return true };
    let is_named = |id: &str| notice.instance_ids().iter().any(|named| named == id);
    let unclaimed = cluster.nodes().values().filter(|node| node.pool().is_some() && cluster.claim_of(node).is_none());
    let named = unclaimed.filter(|node| instance_id(&node.provider_id).is_some_and(is_named));
    join_all(named.map(|node| close(tenure, &node.provider_id, sent_at, Some(end)))).await.iter().all(Result::is_ok)
}

/// Taints the instance's Node, and labels it so that the pool's owner would finish the job in time.
async fn close(tenure: &Tenure, provider_id: &str, sent_at: Timestamp, end: Option<Timestamp>) -> Result<(), ApiError> {
    let (kube, mut may_retry) = (tenure.kube(), true);
    let is_sooner =
        |node: &Node| end.is_some_and(|end| ends_at(node).is_none_or(|known| end.as_second() < known.as_second()));
    loop {
        let node = kube.snapshot().nodes_with(provider_id).next().cloned();
        let Some(node) = node.filter(|node| warned_at(node).is_none() || is_sooner(node)) else { return Ok(()) };
        let mut patch = closing(&node);
        patch["metadata"]["labels"][INTERRUPTED] = sent_at.as_second().to_string().into();
        if let Some(end) = end {
            patch["metadata"]["labels"][ENDS_AT] = end.as_second().to_string().into();
        }
        match tenure.patch_urgently(node.target(), patch).await {
            Ok(_) => info!(node = %node.name, "tainted node"),
            Err(ApiError::NotFound) => {}
            Err(ApiError::Conflict(_)) if std::mem::take(&mut may_retry) => {
                kube.refresh_node(&node.name).await?;
                continue;
            }
            Err(error) => return Err(error),
        }
        return Ok(());
    }
}

fn surges(cluster: &Snapshot, claim: &Claim) -> bool {
    cluster.pools.get(&claim.pool).is_some_and(|pool| pool.tuning.evict_surge)
}

/// Deletes the claim whatever the budgets. Its pods are planned anew as soon as it is deleting.
pub(crate) async fn interrupt(
    tenure: &Tenure,
    claim: &Claim,
    kind: &'static str,
    reason: &str,
    message: &str,
) -> Result<(), ApiError> {
    if claim.deletion().is_some() {
        return Ok(());
    }
    match retire(tenure, claim, claim.target().any_version(), kind).await {
        Ok(()) => {}
        Err(ApiError::NotFound | ApiError::Conflict(_)) => return Ok(()),
        Err(error) => return Err(error),
    }
    info!(claim = %claim.name, pool = %claim.pool, kind, "initiating delete from interruption message");
    tenure.kube().record_on_both(claim, |about| Event::warning(about, reason, message));
    tenure.kube().record_on_both(claim, |about| {
        Event::warning(about, "TerminatingOnInterruption", "Draining the node because of an interruption")
    });
    Ok(())
}

fn kind(notice: &Notice) -> &'static str {
    match notice {
        Notice::SpotWarning { .. } => "spot_interrupted",
        Notice::Rebalance { .. } => "rebalance_recommendation",
        Notice::ScheduledChange { .. } => "scheduled_change",
        Notice::StateChange { state: Halt::Stopped, .. } => "instance_stopped",
        Notice::StateChange { state: Halt::Terminated, .. } => "instance_terminated",
        Notice::ReservationInterruption { .. } => "capacity_reservation_interrupted",
        Notice::Foreign | Notice::Malformed { .. } => "no_op",
    }
}
