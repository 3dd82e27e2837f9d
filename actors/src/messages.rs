//! Every message that one actor sends to another. Each says who sends it and who receives it.
//!
//! Changes in the cluster do not travel this way: an actor subscribes to the `joiner_cluster::Kind`s that concern it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr, Context, Handler, Message, MessageResponse, Recipient};
use futures::channel::oneshot::{self, Canceled};
use jiff::Timestamp;
use joiner_cluster::Tenure;
use joiner_planner::disruption::drift::InstanceFacts;
use joiner_planner::disruption::{Cancel, Reason};
use joiner_planner::model::Pod;
use joiner_planner::relocate::Proposal;
use joiner_shard::{Epoch, Subject};
use joiner_telemetry::Series;
use smol_str::SmolStr;

use crate::facts::Fact;

/// Shards → Supervisor. The replica has won a Lease, so its actors are to start. They stop when the tenure ends.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Won(pub Subject, pub Tenure);

/// Lifecycle → Shards. A pool's epoch, read from the API server. `None` when the pool has no Lease.
#[derive(Message)]
#[rtype(result = "Result<Option<Epoch>, Canceled>")]
pub(crate) struct ReadEpoch(pub SmolStr);

/// The process → Shards. Answered once the pools and the duties are handed over.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Leave;

/// The process → Supervisor → Steering. Joiner is stopping, and whatever runs next may not know its marks. Answered
/// once they are off.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Unsteer;

/// Lifecycle, Interruption, Commands → Cataloguer. Facts for every replica, each with how long it holds.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Learnt(pub Vec<(Fact, Duration)>);

impl Learnt {
    /// Returns once the facts are in this replica's catalog.
    pub async fn tell(self, catalog: &Recipient<Self>) {
        if !self.0.is_empty() {
            // actix drops a `send` whose sender has stopped, so that one only marks the place in the queue.
            catalog.do_send(self);
            let _stops_only_with_the_replica = catalog.send(Self(Vec::new())).await;
        }
    }
}

/// Lifecycle → Cataloguer. No instance type of this node class would do for one of its claims.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Unmatched(pub SmolStr);

/// Shards → Cataloguer. What another replica has published on its member Lease.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Heard {
    pub origin: SmolStr,
    pub facts: Option<SmolStr>,
}

/// Provisioner → Router. Asks to be told of a pool's [`Waiting`] pods, now and whenever they change.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Enrol {
    /// Empty for the pods that no pool can plan.
    pub pool: SmolStr,
    pub provisioner: Recipient<Waiting>,
}

/// Router → Provisioner. All the pods that are routed to the pool. Those of buffers come last, and always wait.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Waiting(pub Vec<Arc<Pod>>);

/// Shards → Router. Whether real pods are routed to a pool that is about to be taken over.
#[derive(Message)]
#[rtype(result = "bool")]
pub(crate) struct AnyWaiting(pub SmolStr);

/// Drift, Consolidation, Searches → Budget. How many nodes may a reason plan to remove? Only [`Take`] promises it.
#[derive(Message)]
#[rtype(result = "Offer")]
pub(crate) struct Ask(pub Reason);

#[derive(MessageResponse)]
pub(crate) enum Offer {
    Room(usize),
    Wait(Duration),
}

/// Drift, Consolidation, Searches → Budget.
#[derive(Message)]
#[rtype(result = "Option<Permit>")]
pub(crate) struct Take {
    pub reason: Reason,
    pub claims: BTreeSet<SmolStr>,
}

/// Drift, Consolidation, Searches → Budget. The reason has taken what it wanted of an offer.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Served {
    pub reason: Reason,
    pub staying: Causes,
}

/// The claims that have to stay, each with its cause.
pub(crate) type Causes = BTreeMap<SmolStr, &'static str>;

/// Drift, Consolidation, Searches → Commands.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Start {
    pub reason: Reason,
    pub proposal: Proposal,
    pub permits: Vec<Permit>,
    /// Dropped once the command has asked for its replacements, or has been undone.
    pub begun: oneshot::Sender<()>,
}

/// Commands → Budget, through a [`Permit`]. How the command went.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Ended(pub Reason, pub Result<(), Cancel>);

/// Whoever drops a [`Permit`] → Budget.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Returned(pub BTreeSet<SmolStr>);

/// Leave to remove some claims. It goes back when it is dropped.
pub(crate) struct Permit {
    pub ended: Recipient<Ended>,
    returned: Recipient<Returned>,
    claims: BTreeSet<SmolStr>,
}

impl Permit {
    pub fn new<A>(budget: &Addr<A>, claims: BTreeSet<SmolStr>) -> Self
    where
        A: Actor<Context = Context<A>> + Handler<Ended> + Handler<Returned>,
    {
        Self { ended: budget.clone().recipient(), returned: budget.clone().recipient(), claims }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.returned.do_send(Returned(std::mem::take(&mut self.claims)));
    }
}

/// Supervisor → Searches. Where to turn to disrupt one pool's nodes.
#[derive(Clone, Message)]
#[rtype(result = "()")]
pub(crate) struct PoolAddresses {
    pub pool: SmolStr,
    pub ask: Recipient<Ask>,
    pub take: Recipient<Take>,
    pub served: Recipient<Served>,
    pub start: Recipient<Start>,
}

/// Drift, Consolidation → Searches. A round has ended.
#[derive(Message)]
#[rtype(result = "Rest")]
pub(crate) struct Searched {
    pub pool: SmolStr,
    pub reason: Reason,
    /// The planner's time, if it found nothing.
    pub wasted: Option<Duration>,
}

/// How long the next round waits after one that found nothing.
#[derive(Clone, Copy, Default, MessageResponse)]
pub(crate) struct Rest {
    /// Whatever changes.
    pub at_least: Duration,
    /// If nothing changes. Only what no watch announces can then give it another answer.
    pub at_most: Duration,
}

/// Detector → Inventory. The cluster's instances, listed no longer ago than this.
#[derive(Message)]
#[rtype(result = "Listing")]
pub(crate) struct ListInstances(pub Duration);

/// By instance id.
pub(crate) type Listing = Arc<BTreeMap<SmolStr, InstanceFacts>>;

/// Provisioner, Budget → Metrics. Replaces the tenure's series of a gauge. They go with the tenure.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Post {
    pub tenure: Tenure,
    pub gauge: &'static str,
    pub series: Vec<Series>,
}

impl Post {
    pub fn new(tenure: &Tenure, gauge: &'static str, series: impl IntoIterator<Item = Series>) -> Self {
        Self { tenure: tenure.clone(), gauge, series: series.into_iter().collect() }
    }
}

/// Provisioner → Metrics. The pods that a plan considered.
#[derive(Message)]
#[rtype(result = "()")]
pub(crate) struct Planned {
    pub placed: Vec<Arc<Pod>>,
    pub unplaced: Vec<Arc<Pod>>,
    pub at: Timestamp,
}
