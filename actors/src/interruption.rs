//! The Interruption actor: reads the cloud's queue, and deletes the claims whose instances are about to go.
//!
//! Any replica may act on any message, because deleting a claim is right whoever owns its pool. A message is deleted
//! only once it has been acted on, and one that comes twice finds its claim already deleted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, WrapFuture};
use futures::future::join_all;
use joiner_api::{CapacityType, Shortage, labels};
use joiner_cloud::notice::Halt;
use joiner_cloud::{Notice, QueueMessage, instance_id};
use joiner_planner::Snapshot;
use joiner_planner::lifecycle::unresolved_launches;
use joiner_planner::model::Claim;
use metrics::{counter, histogram};
use tokio::time::sleep;
use tracing::{error, info};

use crate::lifecycle::{backoff, on_both, retire};
use crate::{ApiError, Event, Object, Replica, Tenure};

/// The queue hands out ten messages at a time, and a reclaimed spot pool sends hundreds.
const READERS: usize = 4;
/// How long a message about an unknown instance is kept while that instance may be one whose launch is unrecorded.
const LAUNCH_LAG_SECONDS: i64 = 60;

pub(crate) fn start(_replica: &Replica, tenure: &Tenure) {
    tenure.start(Interruption { tenure: tenure.clone() });
}

struct Interruption {
    tenure: Tenure,
}

impl Actor for Interruption {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        for _ in 0..READERS {
            ctx.spawn(read(self.tenure.clone()).into_actor(self));
        }
    }
}

async fn read(tenure: Tenure) {
    let (replica, mut failures) = (tenure.replica(), 0);
    loop {
        // A message that is received and not acted on is hidden from the other replicas meanwhile.
        if !tenure.is_valid() || !replica.is_synced() {
            sleep(Duration::from_millis(250)).await;
            continue;
        }
        match replica.cloud().receive_notices().await {
            Ok(None) => return,
            Ok(Some(messages)) if messages.is_empty() => sleep(Duration::from_millis(50)).await,
            Ok(Some(messages)) => {
                failures = 0;
                settle(&tenure, &messages).await;
            }
            Err(error) => {
                error!(%error, "could not read the interruption queue");
                sleep(backoff(Duration::from_secs(1), failures, Duration::from_secs(15))).await;
                failures += 1;
            }
        }
    }
}

async fn settle(tenure: &Tenure, messages: &[QueueMessage]) {
    let cluster = tenure.replica().snapshot();
    let claims = claims_by_instance(&cluster);
    let handled = join_all(messages.iter().map(|message| handle(tenure, &cluster, &claims, message))).await;
    let done = messages.iter().zip(handled).filter(|(_, is_handled)| *is_handled);
    let receipts: Vec<_> = done.map(|(message, _)| message.receipt.clone()).collect();
    if receipts.is_empty() {
        return;
    }
    match tenure.replica().cloud().acknowledge(&receipts).await {
        Ok(()) => counter!("karpenter_interruption_deleted_messages_total").increment(receipts.len() as u64),
        Err(error) => error!(%error, "could not delete interruption messages"),
    }
}

pub(crate) fn claims_by_instance(cluster: &Snapshot) -> BTreeMap<&str, &Arc<Claim>> {
    cluster.claims().values().filter_map(|claim| Some((instance_id(&claim.provider_id)?, claim))).collect()
}

/// Answers whether the message is done with. If not, the queue delivers it again.
async fn handle(
    tenure: &Tenure,
    cluster: &Snapshot,
    claims: &BTreeMap<&str, &Arc<Claim>>,
    message: &QueueMessage,
) -> bool {
    let (replica, notice) = (tenure.replica(), Notice::parse(&message.body));
    if let Notice::Malformed { cause } = &notice {
        error!(error = %cause, "dropping a malformed interruption message");
    }
    let named: Vec<_> = notice.instance_ids().iter().filter_map(|id| claims.get(id.as_str())).collect();
    let mut is_handled = true;
    for (claim, outcome) in named.iter().zip(join_all(named.iter().map(|claim| heed(tenure, claim, &notice))).await) {
        if let Err(error) = outcome {
            error!(%error, claim = %claim.name, "could not act on an interruption message");
            is_handled = false;
        }
    }
    let age = message.sent_at.map(|sent| replica.now().duration_since(sent));
    if named.len() < notice.instance_ids().len() {
        let is_recent = age.is_some_and(|age| age.as_secs() < LAUNCH_LAG_SECONDS);
        is_handled &= replica.is_synced() && (!is_recent || unresolved_launches(cluster).is_empty());
    }
    if is_handled {
        counter!("karpenter_interruption_received_messages_total", "message_type" => kind(&notice)).increment(1);
        if let Some(age) = age {
            histogram!("karpenter_interruption_message_queue_duration_seconds").record(age.as_secs_f64().max(0.0));
        }
    }
    is_handled
}

async fn heed(tenure: &Tenure, claim: &Claim, notice: &Notice) -> Result<(), ApiError> {
    let replica = tenure.replica();
    let (reason, message) = match notice {
        Notice::SpotWarning { .. } => {
            replica.report_shortages(reclaimed_offering(claim));
            ("SpotInterrupted", "EC2 will reclaim the spot instance in two minutes")
        }
        Notice::ReservationInterruption { .. } => {
            ("CapacityReservationInstanceInterrupted", "The owner of the capacity reservation is taking it back")
        }
        Notice::ScheduledChange { .. } => ("InstanceUnhealthy", "AWS has scheduled maintenance for the instance"),
        Notice::StateChange { state: Halt::Stopped, .. } => ("InstanceStopping", "The instance is stopping"),
        Notice::StateChange { state: Halt::Terminated, .. } => ("InstanceTerminating", "The instance is terminating"),
        Notice::Rebalance { .. } => {
            let message = "The spot instance is at a raised risk of being reclaimed";
            on_both(replica, claim, |about| Event::normal(about, "SpotRebalanceRecommendation", message));
            return Ok(());
        }
        Notice::Foreign | Notice::Malformed { .. } => return Ok(()),
    };
    interrupt(tenure, claim, kind(notice), reason, message).await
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
    on_both(tenure.replica(), claim, |about| Event::warning(about, reason, message));
    on_both(tenure.replica(), claim, |about| {
        Event::warning(about, "TerminatingOnInterruption", "Draining the node because of an interruption")
    });
    Ok(())
}

fn reclaimed_offering(claim: &Claim) -> Option<Shortage> {
    Some(Shortage {
        capacity_type: Some(CapacityType::Spot),
        instance_type: Some(claim.label(labels::INSTANCE_TYPE)?.into()),
        zone: Some(claim.label(labels::ZONE)?.into()),
        node_class: None,
    })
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
