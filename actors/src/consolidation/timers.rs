//! Keeps `lastPodEventTime` and the `Consolidatable` condition of a pool's claims.

use std::collections::BTreeMap;
use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use jiff::Timestamp;
use joiner_api::conditions::{self, ConditionState};
use joiner_cluster::{Changes, Kind, Kube, Object, Tenure};
use joiner_planner::Snapshot;
use joiner_planner::disruption::timers::Activity;
use joiner_planner::model::Claim;
use serde_json::json;
use smol_str::SmolStr;
use tracing::{debug, error};

use crate::disruption::report;
use crate::passes::{Agenda, Alarm, Passes, rest};
use crate::writes::{Write, edit, with_condition};

const GATHER: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(2);
const AT_REST: Duration = Duration::from_mins(5);

pub(crate) struct Timers {
    tenure: Tenure,
    /// By claim, for those that have a Node and are not deleting.
    activity: BTreeMap<SmolStr, Activity>,
    agenda: Agenda,
    /// The pool's, so that a change to its status alone can be passed over.
    generation: Option<i64>,
    alarm: Alarm,
}

impl Timers {
    pub fn new(tenure: &Tenure) -> Self {
        let (activity, agenda, generation, alarm) = Default::default();
        Self { tenure: tenure.clone(), activity, agenda, generation, alarm }
    }
}

impl Actor for Timers {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let own = [Kind::Pools, Kind::Claims, Kind::Nodes, Kind::Pods].map(|kind| kind.of(self.tenure.pool()));
        ctx.add_stream(self.tenure.kube().subscribe(own));
    }
}

impl StreamHandler<Changes> for Timers {
    fn handle(&mut self, Changes { everything, mut claims, .. }: Changes, ctx: &mut Context<Self>) {
        let (cluster, now, pool) = (self.tenure.kube().snapshot(), self.tenure.kube().now(), self.tenure.pool());
        let generation = cluster.pools.get(pool).and_then(|pool| pool.object.metadata.generation);
        if (std::mem::replace(&mut self.generation, generation) != generation) || everything {
            claims.extend(cluster.claims_in(pool).map(|claim| claim.name.clone()));
        }
        for name in claims {
            let claim = cluster.claims().get(&name).filter(|claim| claim.pool == *pool && !claim.is_deleting());
            let Some(node) = claim.and_then(|claim| cluster.node_of(claim)) else {
                self.activity.remove(&name);
                self.agenda.set(name, None);
                continue;
            };
            let pods = cluster.pods_on(&node.name);
            self.agenda.look_at([name.clone()]);
            self.activity.entry(name).or_insert_with(|| Activity::first_seen(pods, now)).observe(pods, now);
            pods.iter().filter(|pod| pod.is_active()).for_each(|pod| report::protection(self.tenure.kube(), pod));
        }
        self.wake(GATHER, ctx);
    }
}

impl Passes for Timers {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let tenure = self.tenure.clone();
        if !tenure.kube().is_synced() {
            return rest(RETRY);
        }
        let (cluster, now) = (tenure.kube().snapshot(), tenure.kube().now());
        let mut due = Vec::new();
        for name in self.agenda.take_due(now) {
            let Some((claim, activity)) = cluster.claims().get(&name).zip(self.activity.get(&name)) else { continue };
            match next_write(&cluster, claim, activity, now) {
                Some(time) if time <= now => due.push((name, *activity)),
                later => self.agenda.set(name, later),
            }
        }
        let writing = async move {
            let kube = tenure.kube();
            let writes = due.iter().map(|(name, activity)| {
                edit(&tenure, name, |cluster, claim| correction(kube, cluster, claim, activity))
            });
            let failure = join_all(writes).await.into_iter().find_map(Result::err);
            if let Some(error) = &failure {
                error!(controller = "nodeclaim.disruption", NodePool = %tenure.pool(), %error, "Reconciler error");
            }
            (due, if failure.is_some() { RETRY } else { GATHER })
        };
        Box::pin(writing.into_actor(self).map(|(written, pause), this, _| {
            this.agenda.look_at(written.into_iter().map(|(name, _)| name));
            this.agenda.wait(this.tenure.kube().now(), pause, AT_REST)
        }))
    }
}

fn consolidatable_at(cluster: &Snapshot, claim: &Claim, activity: &Activity) -> Option<Timestamp> {
    activity.consolidatable_at(claim, cluster.pools.get(&claim.pool)?)
}

/// When the claim's status will next be out of date, if nothing happens before.
fn next_write(cluster: &Snapshot, claim: &Claim, activity: &Activity, now: Timestamp) -> Option<Timestamp> {
    let ripe = consolidatable_at(cluster, claim, activity);
    let turns = match claim.is(conditions::CONSOLIDATABLE) {
        true => ripe.is_none_or(|time| time > now).then_some(now),
        false => ripe,
    };
    turns.into_iter().chain(activity.unstored(claim).map(|(_, from)| from)).min()
}

fn correction(kube: &Kube, cluster: &Snapshot, claim: &Claim, activity: &Activity) -> Option<Write> {
    let now = kube.now();
    next_write(cluster, claim, activity, now).filter(|time| *time <= now && !claim.is_deleting())?;
    let is_ripe = consolidatable_at(cluster, claim, activity).is_some_and(|time| time <= now);
    if is_ripe && !claim.is(conditions::CONSOLIDATABLE) {
        debug!(NodeClaim = %claim.name, "marking consolidatable");
    }
    let changed = with_condition(kube, claim, conditions::CONSOLIDATABLE, is_ripe.then(ConditionState::yes));
    let mut status = changed.unwrap_or_else(|| json!({}));
    if let Some((event, _)) = activity.unstored(claim) {
        status["lastPodEventTime"] = format!("{event:.0}").into();
    }
    Some(Write::Status(claim.target(), status))
}
