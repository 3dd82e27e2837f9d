//! The Gangs actor: finds room for ProvisioningRequests and PodGroups, one after another.
//!
//! There is one in the cluster, as a gang may span pools and two gangs must not buy against each other. It remembers
//! nothing that matters: each step is a gang's new claims, then its record, then what is given back, then its status.

mod report;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures::future::join_all;
use itertools::Itertools;
use joiner_api::labels::annotations;
use joiner_cluster::{ApiError, Changes, Kind, Object, Resource, Target, Tenure};
use joiner_planner::backoff::Backoff;
use joiner_planner::gang::{self, Review};
use joiner_planner::model::{Claim, Gang, GangKey, Key, Obstacle};
use serde_json::json;
use smol_str::SmolStr;
use tokio::time::Instant;
use tracing::error;

use crate::Stock;
use crate::messages::Post;
use crate::passes::{Alarm, Passes, rest};
use crate::planning::{Planner, alone};
use crate::writes::{self, Write};

/// Lets the answers of one launch gather.
const GATHER: Duration = Duration::from_millis(200);
/// Deadlines, pods and Nodes are looked at this often while there are gangs.
const TICK: Duration = Duration::from_secs(2);
const AT_REST: Duration = Duration::from_mins(1);
/// For a gang whose writes fail, as an admission policy may have them do for ever.
const RETRIES: Backoff = Backoff::new(GATHER, AT_REST);

pub(crate) struct Gangs {
    worker: Worker,
    gauges: Recipient<Post>,
    state: State,
    /// A long pass is followed by a rest, so that changes gather.
    not_before: Instant,
    alarm: Alarm,
}

#[derive(Default)]
struct State {
    /// The claims have been listed in this tenure, so none of a predecessor's can be taken for lost.
    knows_all_claims: bool,
    /// How many steps in a row have failed, and when to try the next.
    failing: BTreeMap<GangKey, (u32, Instant)>,
}

#[derive(Clone)]
struct Worker {
    tenure: Tenure,
    planner: Planner,
    stock: Stock,
}

impl Gangs {
    pub fn new(tenure: &Tenure, planner: Planner, stock: Stock, gauges: Recipient<Post>) -> Self {
        let worker = Worker { tenure: tenure.clone(), planner, stock };
        Self { worker, gauges, state: State::default(), not_before: Instant::now(), alarm: Alarm::default() }
    }
}

impl Actor for Gangs {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        report::open_counters();
        ctx.add_stream(self.worker.tenure.kube().subscribe([Kind::Gangs, Kind::Claims].map(Kind::any)));
    }
}

impl StreamHandler<Changes> for Gangs {
    fn handle(&mut self, changes: Changes, ctx: &mut Context<Self>) {
        let cluster = self.worker.tenure.kube().snapshot();
        let concerns_a_gang = |name: &SmolStr| {
            cluster.booker(name).is_some() || cluster.claims().get(name).is_some_and(|claim| claim.gang.is_some())
        };
        if changes.has(Kind::Gangs) || changes.claims.iter().any(concerns_a_gang) {
            self.wake(GATHER.max(self.not_before - Instant::now()), ctx);
        }
    }
}

impl Passes for Gangs {
    fn alarm(&mut self) -> &mut Alarm {
        &mut self.alarm
    }

    fn pass(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Duration> {
        let (worker, began) = (self.worker.clone(), Instant::now());
        let (kube, cluster) = (worker.tenure.kube(), worker.tenure.kube().snapshot());
        self.gauges.do_send(report::gauge(&worker.tenure, &cluster));
        if cluster.gangs().is_empty() && gang::surplus(&cluster, kube.now()).next().is_none() {
            return rest(AT_REST);
        } else if !kube.is_synced() || worker.stock.revision() == 0 || !worker.tenure.is_valid() {
            return rest(TICK / 2);
        }
        let state = std::mem::take(&mut self.state);
        Box::pin(worker.run(state).into_actor(self).map(move |state, this, _| {
            (this.state, this.not_before) = (state, Instant::now() + began.elapsed().min(TICK));
            TICK
        }))
    }
}

impl Worker {
    async fn run(self, mut state: State) -> State {
        let kube = self.tenure.kube();
        state.knows_all_claims = state.knows_all_claims || kube.refresh_claims(None).await.is_ok();
        if !state.knows_all_claims {
            return state;
        }
        let mut failing = BTreeMap::new();
        self.give_back(None).await;
        for gang in gang::queue(&kube.snapshot()) {
            let (failures, due) = state.failing.get(&gang.key).copied().unwrap_or((0, Instant::now()));
            if Instant::now() < due {
                failing.insert(gang.key.clone(), (failures, due));
            } else if let Err(error) = self.step(&gang.key).await {
                report::failed(kube, &gang, error);
                failing.insert(gang.key.clone(), (failures + 1, Instant::now() + RETRIES.doubled(failures)));
            }
        }
        State { failing, ..state }
    }

    async fn step(&self, key: &GangKey) -> Result<(), ApiError> {
        let (kube, own) = (self.tenure.kube().clone(), key.clone());
        let reviewed = self.planner.decide(move |inputs| {
            let gang = inputs.cluster.gangs().get(&own)?.clone();
            let work = || Some(gang::review(inputs, &gang, &mut |pool| writes::claim_name(&kube, pool)));
            let review = alone(&kube, "gangs", Some(&*gang), work)?;
            Some((gang::unseen_nodes(inputs.cluster, &gang.booking, &review.booking), review, gang))
        });
        let Some((unseen, review, gang)) = reviewed.await else { return Ok(()) };
        if self.finds_any(&unseen).await? || (review.booking != gang.booking && self.finds_templates(&gang).await) {
            return Ok(());
        }
        if review.booking != gang.booking {
            let committed = self.commit(&gang, &review).await;
            self.give_back(Some(key)).await;
            committed?;
        }
        let (kube, cluster) = (self.tenure.kube(), self.tenure.kube().snapshot());
        let Some(gang) = cluster.gangs().get(key) else { return Ok(()) };
        report::waiting_pods(kube, &cluster, gang);
        let Some((status, request)) = gang::request_status(gang, kube.now()).zip(gang.request()) else { return Ok(()) };
        if status == request.status {
            return Ok(());
        }
        // A merge patch removes a key only if it names it.
        let gone = request.status.provisioning_class_details.keys().map(|key| (key, None));
        let details = status.provisioning_class_details.iter().map(|(key, value)| (key, Some(value)));
        let details: BTreeMap<_, _> = gone.chain(details).collect();
        let patch = json!({ "conditions": status.conditions, "provisioningClassDetails": details });
        Write::Status(gang.target(), patch).send(&self.tenure).await
    }

    /// The watch of Nodes may be far behind that of claims, and the whole gang would be bought again.
    async fn finds_any(&self, nodes: &[SmolStr]) -> Result<bool, ApiError> {
        let reads = nodes.iter().map(|name| self.tenure.kube().refresh(Target::named(Resource::Nodes, name.as_str())));
        let found = join_all(reads).await.into_iter().filter(|read| !matches!(read, Err(ApiError::NotFound)));
        Ok(!found.collect::<Result<Vec<_>, _>>()?.is_empty())
    }

    /// A request fails for good if it lacks one, so that must not rest on a watch.
    async fn finds_templates(&self, gang: &Gang) -> bool {
        let kube = self.tenure.kube();
        let lacks = |gang: &Gang| {
            let fault = gang.request().and_then(|request| request.terms.as_ref().err());
            fault.is_some_and(|fault| fault.reason == Obstacle::PodTemplateNotFound)
        };
        let Some(request) = gang.request().filter(|_| lacks(gang)) else { return false };
        // Any text may stand for a name, and must not reach a path.
        let names = request.spec.pod_sets.iter().map(|set| set.pod_template_ref.name.as_str());
        let names = names
            .filter(|name| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c)));
        let keys = names.map(|name| Key::new(gang.key.key.namespace.clone(), name));
        join_all(keys.map(|key| kube.refresh(Target { key, ..Target::named(Resource::PodTemplates, "") }))).await;
        kube.snapshot().gangs().get(&gang.key).is_some_and(|gang| !lacks(gang))
    }

    /// The record is written only at the version that was reviewed, and until then none of the claims is launched.
    async fn commit(&self, gang: &Gang, Review { booking, plan, names }: &Review) -> Result<(), ApiError> {
        let claims = plan.launches.iter().zip(names).map(|(launch, name)| gang::claim_for(&gang.key, launch, name));
        if join_all(claims.map(|claim| writes::create(&self.tenure, claim, "provisioned"))).await.contains(&false) {
            return Err(ApiError::Conflict("not all of its NodeClaims could be created".into()));
        }
        let patch = json!({ "metadata": { "annotations": { annotations::BOOKING: json!(booking).to_string() } } });
        Write::Patch(gang.target(), patch).send(&self.tenure).await?;
        report::rebooked(self.tenure.kube(), gang, booking, &plan.launches);
        Ok(())
    }

    /// The surplus of one gang, or of all.
    async fn give_back(&self, only: Option<&GangKey>) {
        let kube = self.tenure.kube();
        let surplus = || -> Vec<Arc<Claim>> {
            let is_meant = |claim: &&Arc<Claim>| only.is_none_or(|key| claim.gang.as_deref() == Some(key));
            gang::surplus(&kube.snapshot(), kube.now()).filter(is_meant).cloned().collect()
        };
        let suspects = surplus();
        // A watch can stall without failing, and would hide the record that names them, or a pod that has come.
        let mut confirmed = Vec::new();
        for key in suspects.iter().filter_map(|claim| claim.gang.clone()).unique() {
            let target = kube.snapshot().gangs().get(&*key).map_or_else(|| Target::of_gang(&key), |gang| gang.target());
            confirmed.extend(matches!(kube.refresh(target).await, Ok(_) | Err(ApiError::NotFound)).then_some(key));
        }
        let retire = async |claim: &Arc<Claim>| {
            if let Some(node) = claim.node_name().filter(|_| claim.is_initialized()) {
                kube.refresh_pods(node).await?;
            }
            match kube.snapshot().claims().get(&claim.name).cloned() {
                Some(claim) if gang::is_surplus(&kube.snapshot(), &claim, kube.now()) => {
                    writes::retire(&self.tenure, &claim, claim.target(), gang::GIVEN_BACK).await
                }
                _ => Ok(()),
            }
        };
        let due = suspects.iter().filter(|claim| claim.gang.as_ref().is_some_and(|key| confirmed.contains(key)));
        let failures = join_all(due.map(retire)).await.into_iter().filter_map(Result::err).map(writes::Failure::from);
        for error in failures.filter(|failure| !failure.is_routine()).take(1) {
            error!(%error, "could not give back a gang's nodeclaim");
        }
    }
}
