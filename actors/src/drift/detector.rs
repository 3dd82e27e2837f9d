//! Keeps the `Drifted` condition of a pool's claims true to the facts.

use std::collections::BTreeSet;
use std::time::Duration;

use actix::prelude::*;
use futures::StreamExt;
use futures::future::join_all;
use joiner_api::conditions::{self, Status};
use joiner_planner::Snapshot;
use joiner_planner::disruption::drift::{self, Verdict};
use joiner_planner::model::Claim;
use smol_str::SmolStr;
use tokio::time::{sleep, timeout};
use tracing::{debug, error};

use super::instances::{self, Listing};
use crate::disruption::passes::{Alarm, Passes, rest};
use crate::disruption::writes::{Write, edit, with_condition};
use crate::{Changes, Kind, Object, Replica, Tenure};

const GATHER: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
const REVIEW: Duration = Duration::from_mins(5);
/// Long enough for the pools of one class to share a listing.
const FRESH: Duration = Duration::from_secs(2);

pub(super) struct Detector {
    tenure: Tenure,
    instances: Listing,
    unchecked: BTreeSet<SmolStr>,
    /// The pool's, so that a change to its status alone can be passed over.
    generation: Option<i64>,
    alarm: Alarm,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Listed(Listing);

impl Detector {
    pub fn new(tenure: &Tenure) -> Self {
        let (instances, unchecked, generation, alarm) = Default::default();
        Self { tenure: tenure.clone(), instances, unchecked, generation, alarm }
    }

    fn check_all(&mut self) {
        let cluster = self.tenure.replica().snapshot();
        self.unchecked.extend(cluster.claims_in(self.tenure.pool()).map(|claim| claim.name.clone()));
    }
}

impl Actor for Detector {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let own = [Kind::Pools, Kind::Claims, Kind::NodeClasses].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.replica().subscribe(own.into_iter().chain([Kind::Catalog.any()])));
        self.tenure.spawn(keep_listed(self.tenure.clone(), ctx.address()));
    }
}

/// A new instance matches its class, so only a change to the class calls for a listing out of turn.
async fn keep_listed(tenure: Tenure, detector: Addr<Detector>) {
    let replica = tenure.replica();
    let mut class_changes = replica.subscribe([Kind::NodeClasses.of(tenure.pool())]);
    loop {
        let changes = timeout(REVIEW, class_changes.next()).await.ok().flatten();
        let max_age = if changes.is_some_and(|changes| !changes.everything) { FRESH } else { REVIEW };
        sleep(FRESH).await;
        if replica.snapshot().claims_in(tenure.pool()).any(|claim| claim.is_launched()) {
            detector.do_send(Listed(instances::list(replica, max_age).await));
        }
    }
}

impl Handler<Listed> for Detector {
    type Result = ();

    fn handle(&mut self, Listed(instances): Listed, ctx: &mut Context<Self>) {
        self.instances = instances;
        self.check_all();
        self.wake(Duration::ZERO, ctx);
    }
}

impl StreamHandler<Changes> for Detector {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.tenure.replica().snapshot();
        let generation = cluster.pools.get(self.tenure.pool()).and_then(|pool| pool.object.metadata.generation);
        let edited = std::mem::replace(&mut self.generation, generation) != generation;
        if edited || changes.has(Kind::NodeClasses) || changes.has(Kind::Catalog) {
            self.check_all();
        }
        self.unchecked.extend(changes.claims);
        self.wake(GATHER, ctx);
    }
}

impl Passes for Detector {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        if !self.tenure.replica().is_synced() {
            return rest(RETRY);
        }
        let (tenure, instances, names) =
            (self.tenure.clone(), self.instances.clone(), std::mem::take(&mut self.unchecked));
        let marking = async move {
            let mark = async |name: SmolStr| {
                let outcome =
                    edit(&tenure, &name, |cluster, claim| correction(tenure.replica(), cluster, claim, &instances));
                let error = outcome.await.err()?;
                error!(controller = "nodeclaim.disruption", NodeClaim = %name, %error, "Reconciler error");
                Some(name)
            };
            join_all(names.into_iter().map(mark)).await
        };
        Box::pin(marking.into_actor(self).map(|failed, this, _| {
            this.unchecked.extend(failed.into_iter().flatten());
            if this.unchecked.is_empty() { REVIEW } else { RETRY }
        }))
    }
}

fn correction(replica: &Replica, cluster: &Snapshot, claim: &Claim, instances: &Listing) -> Option<Write> {
    if claim.is_deleting() {
        return None;
    }
    let instance = joiner_cloud::instance_id(&claim.provider_id).and_then(|id| instances.get(id));
    let drift = match drift::judge(cluster, &replica.catalog(), claim, instance, replica.now()) {
        Verdict::Unknown => return None,
        Verdict::Current => None,
        Verdict::Drifted(drift) => Some(drift),
    };
    let verdict = drift.as_ref().map(|drift| conditions::Verdict::new(Status::True, drift.reason(), drift.to_string()));
    let status = with_condition(replica, claim, conditions::DRIFTED, verdict)?;
    if let Some(drift) = drift {
        debug!(NodeClaim = %claim.name, reason = drift.reason(), "marking drifted");
    }
    Some(Write::Status(claim.target(), status))
}
