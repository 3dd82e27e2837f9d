//! Keeps the `Drifted` condition of a pool's claims true to the facts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures::StreamExt;
use futures::future::join_all;
use joiner_api::conditions::{self, Status};
use joiner_api::labels::annotations;
use joiner_cluster::{ApiError, Changes, Kind, Kube, Object, Tenure};
use joiner_planner::disruption::drift::{self, DriftStatus, Judge, Refused};
use joiner_planner::model::{Claim, Pool};
use serde_json::json;
use smol_str::SmolStr;
use tokio::time::{sleep, timeout};
use tracing::{debug, error};

use crate::Stock;
use crate::messages::{ListInstances, Listing};
use crate::passes::{Agenda, Alarm, Passes, rest, until};
use crate::planning::alone;
use crate::spawn::Spawn;
use crate::writes::{Write, edit, with_condition};

const GATHER: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
const REVIEW: Duration = Duration::from_mins(5);
/// Long enough for the pools of one class to share a listing.
const FRESH: Duration = Duration::from_secs(2);
const DAEMONS_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Detector {
    tenure: Tenure,
    stock: Stock,
    inventory: Recipient<ListInstances>,
    instances: Listing,
    agenda: Agenda,
    /// As last seen, so that a change to its status alone can be passed over.
    pool: Option<Arc<Pool>>,
    alarm: Alarm,
}

/// From its own task, as is the next.
#[derive(Message)]
#[rtype(result = "()")]
struct Listed(Listing);

#[derive(Message)]
#[rtype(result = "()")]
struct DaemonsChanged(BTreeSet<SmolStr>);

impl Detector {
    pub fn new(tenure: &Tenure, stock: Stock, inventory: Recipient<ListInstances>) -> Self {
        let (instances, agenda, pool, alarm) = Default::default();
        Self { tenure: tenure.clone(), stock, inventory, instances, agenda, pool, alarm }
    }

    fn check_all(&mut self) {
        let cluster = self.tenure.kube().snapshot();
        self.agenda.look_at(cluster.claims_in(self.tenure.pool()).map(|claim| claim.name.clone()));
    }
}

impl Actor for Detector {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let own = [Kind::Pools, Kind::Claims, Kind::NodeClasses].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.kube().subscribe(own.into_iter().chain([Kind::Catalog.any()])));
        self.tenure.spawn(keep_listed(self.tenure.clone(), self.inventory.clone(), ctx.address()));
        self.tenure.spawn(watch_daemons(self.tenure.clone(), ctx.address()));
    }
}

/// A new instance matches its class, so only a change to the class calls for a listing out of turn.
async fn keep_listed(tenure: Tenure, inventory: Recipient<ListInstances>, detector: Addr<Detector>) {
    let kube = tenure.kube();
    let mut class_changes = kube.subscribe([Kind::NodeClasses.of(tenure.pool())]);
    loop {
        let changes = timeout(REVIEW, class_changes.next()).await.ok().flatten();
        let max_age = if changes.is_some_and(|changes| !changes.everything) { FRESH } else { REVIEW };
        sleep(FRESH).await;
        if kube.snapshot().claims_in(tenure.pool()).any(|claim| claim.is_launched())
            && let Ok(listing) = inventory.send(ListInstances(max_age)).await
        {
            detector.do_send(Listed(listing));
        }
    }
}

/// A DaemonSet's waiting pod belongs to no pool, so each pool looks for those that are meant for its nodes.
async fn watch_daemons(tenure: Tenure, detector: Addr<Detector>) {
    let (kube, pool) = (tenure.kube(), tenure.pool());
    let own = [Kind::Pools, Kind::Nodes, Kind::Pods].map(|kind| kind.of(pool));
    let mut changes = kube.subscribe(own.into_iter().chain([Kind::Unbound.any(), Kind::Constraints.any()]));
    let awaited = || {
        let cluster = kube.snapshot();
        let refused = Refused::find(&cluster);
        refused.claims(&cluster).filter(|claim| claim.pool == *pool).map(|claim| claim.name.clone()).collect()
    };
    let mut before = BTreeSet::new();
    while changes.next().await.is_some() {
        while let Err(error) = note_daemons_since(&tenure).await {
            debug!(NodePool = %pool, %error, "could not note since when daemonset pods count");
            sleep(RETRY).await;
        }
        let now: BTreeSet<SmolStr> = awaited();
        let concerned = &before | &now;
        if !concerned.is_empty() {
            detector.do_send(DaemonsChanged(concerned));
        }
        before = now;
        sleep(DAEMONS_EVERY).await;
    }
}

async fn note_daemons_since(tenure: &Tenure) -> Result<(), ApiError> {
    let pool = tenure.kube().snapshot().pools.get(tenure.pool()).cloned();
    let Some(pool) = pool.filter(|pool| drift::daemons_since_is_due(pool)) else { return Ok(()) };
    let notes = json!({ annotations::DAEMONS_SINCE: format!("{:.0}", tenure.kube().now()) });
    match Write::Patch(pool.target(), json!({ "metadata": { "annotations": notes } })).send(tenure).await {
        // The change that caused it is announced, and leads here again.
        Err(ApiError::Conflict(_)) => Ok(()),
        outcome => outcome,
    }
}

impl Handler<DaemonsChanged> for Detector {
    type Result = ();

    fn handle(&mut self, DaemonsChanged(claims): DaemonsChanged, ctx: &mut Context<Self>) {
        self.agenda.look_at(claims);
        self.wake(GATHER, ctx);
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
        let cluster = self.tenure.kube().snapshot();
        let before = std::mem::replace(&mut self.pool, cluster.pools.get(self.tenure.pool()).cloned());
        let edited = before.zip(self.pool.as_ref()).is_none_or(|(old, new)| {
            old.object.metadata.generation != new.object.metadata.generation || old.tuning != new.tuning
        });
        if edited || changes.has(Kind::NodeClasses) || changes.has(Kind::Catalog) {
            self.check_all();
        }
        self.agenda.look_at(changes.claims);
        self.wake(GATHER, ctx);
    }
}

impl Passes for Detector {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        if !self.tenure.kube().is_synced() {
            return rest(RETRY);
        }
        let (tenure, stock, instances) = (self.tenure.clone(), self.stock.clone(), self.instances.clone());
        let kube = tenure.kube();
        let (cluster, catalog, now) = (kube.snapshot(), stock.catalog(), kube.now());
        let (judge, mut outdated) = (Judge::new(&cluster, &catalog, now), Vec::new());
        let timetable = cluster.pools.get(tenure.pool()).map(|pool| judge.timetable(pool)).unwrap_or_default();
        // Any claim that comes or goes can move the times of the others.
        let unmarked = || timetable.iter().filter(|(name, _)| !cluster.claims()[*name].is(conditions::DRIFTED));
        self.agenda.look_at(unmarked().filter(|(_, start)| *start <= now).map(|(name, _)| name.clone()));
        let next_start = unmarked().map(|(_, start)| start).filter(|start| *start > now).min();
        for claim in self.agenda.take_due(now).iter().filter_map(|name| cluster.claims().get(name)) {
            let expiry = cluster.pools.get(&claim.pool).and_then(|pool| drift::expires_gently(claim, pool));
            self.agenda.set(claim.name.clone(), expiry.filter(|time| *time > now));
            let is_outdated = || correction(kube, &judge, claim, &instances).map(|_| claim.name.clone());
            outdated.extend(alone(kube, "drift", Some(&**claim), is_outdated));
        }
        let marking = async move {
            let kube = tenure.kube();
            let mark = async |name: SmolStr| {
                let outcome = edit(&tenure, &name, |cluster, claim| {
                    let catalog = stock.catalog();
                    let judge = Judge::new(cluster, &catalog, kube.now()).keeping_to(&claim.pool, timetable.clone());
                    correction(kube, &judge, claim, &instances)
                });
                match outcome.await {
                    Ok(_) => {
                        log_mark(kube, &name);
                        None
                    }
                    Err(error) => {
                        error!(controller = "nodeclaim.disruption", NodeClaim = %name, %error, "Reconciler error");
                        Some(name)
                    }
                }
            };
            join_all(outdated.into_iter().map(mark)).await
        };
        Box::pin(marking.into_actor(self).map(move |failed, this, _| {
            let pause = if failed.iter().any(Option::is_some) { RETRY } else { GATHER };
            this.agenda.look_at(failed.into_iter().flatten());
            let now = this.tenure.kube().now();
            this.agenda.wait(now, pause, next_start.map_or(REVIEW, |start| until(start, now).clamp(pause, REVIEW)))
        }))
    }
}

fn log_mark(kube: &Kube, name: &str) {
    let cluster = kube.snapshot();
    if let Some(mark) = cluster.claims().get(name).and_then(|c| conditions::get(c.conditions(), conditions::DRIFTED)) {
        debug!(NodeClaim = name, reason = %mark.reason, "marking drifted");
    }
}

fn correction(kube: &Kube, judge: &Judge, claim: &Claim, instances: &Listing) -> Option<Write> {
    if claim.is_deleting() {
        return None;
    }
    let instance = joiner_cloud::instance_id(&claim.provider_id).and_then(|id| instances.get(id));
    let drift = match judge.verdict(claim, instance) {
        DriftStatus::Unknown => return None,
        DriftStatus::Current => None,
        DriftStatus::Drifted(drift) => Some(drift),
    };
    let verdict =
        drift.as_ref().map(|drift| conditions::ConditionState::new(Status::True, drift.reason(), drift.to_string()));
    let status = with_condition(kube, claim, conditions::DRIFTED, verdict)?;
    Some(Write::Status(claim.target(), status))
}
