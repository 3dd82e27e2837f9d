//! Applies decisions to a copy of the cluster, as if every launch and eviction went as planned.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::conditions::{self, ConditionState};
use joiner_api::{NodeClaim, Resources, labels, taints};
use smol_str::{SmolStr, format_smolstr};

use super::{Decision, Settings, Stage, launch};
use crate::disruption::Reason;
use crate::disruption::replicas::Scaling;
use crate::gang::{self, Review};
use crate::lifecycle::Choice;
use crate::model::{Action, Claim, GangKey, GangPhase, Node, Pod, Pool, ailments};
use crate::relocate::Proposal;
use crate::schedule::{self, Launch, Placement, Plan, Unplaced};
use crate::{Catalog, Snapshot};

/// By then a node that has just joined has settled.
const MOMENT: SignedDuration = SignedDuration::from_secs(15);
/// A budget of one node takes a round for each node of a roll.
const MOST_ROUNDS: usize = 1000;
/// A gang is accepted, then bought for, and then found ready.
const REVIEWS: usize = 3;
const MOST_STATIC_NODES: usize = 5000;

pub struct Forecast<'a> {
    pub cluster: Snapshot,
    pub now: Timestamp,
    /// The nodes that were bought and are still there, by name.
    pub bought: BTreeMap<SmolStr, Purchase>,
    pub steps: Vec<Step>,
    /// The pods that waited at the start.
    pub waiting: usize,
    pub unplaced: Vec<Unplaced>,
    /// The price of the first plan's launches, and what no fleet could beat for their pods. There is no bound, which
    /// is 0, once nodes are bought for gangs too.
    pub first_price: f64,
    pub lower_bound: f64,
    /// The part of that price that commitments already pay.
    pub covered: f64,
    /// Why a pool's node could not be bought.
    pub failures: BTreeMap<SmolStr, String>,
    /// False if there was still more to do when it was stopped.
    pub is_settled: bool,
    settings: &'a Settings,
    catalog: &'a Catalog,
    round: usize,
    purchases: usize,
    reboots: usize,
}

pub struct Purchase {
    /// Cheapest first.
    pub choices: Vec<Choice>,
    /// What the claim asks for.
    pub requests: Resources,
    /// Pods that only hold room, as those of a CapacityBuffer do.
    pub stand_ins: Vec<Arc<Pod>>,
}

/// One disruption.
pub struct Step {
    pub round: usize,
    pub reason: Reason,
    /// Each with its Node's name.
    pub removed: Vec<(SmolStr, Arc<Claim>)>,
    pub added: Vec<Arc<Claim>>,
    pub pods: usize,
    pub price_before: f64,
    pub price_after: f64,
}

impl<'a> Forecast<'a> {
    /// Once the pods that wait have their nodes.
    pub fn provisioned(settings: &'a Settings, cluster: &Snapshot, catalog: &'a Catalog, now: Timestamp) -> Self {
        let mut forecast = Self {
            cluster: cluster.clone(),
            now: now.checked_add(MOMENT).unwrap_or(now),
            bought: BTreeMap::new(),
            steps: Vec::new(),
            waiting: 0,
            unplaced: Vec::new(),
            first_price: 0.0,
            lower_bound: 0.0,
            covered: 0.0,
            failures: BTreeMap::new(),
            is_settled: true,
            settings,
            catalog,
            round: 0,
            purchases: 0,
            reboots: 0,
        };
        for stage in settings.stages().filter(|stage| !disrupts(stage)) {
            let decision = forecast.decide(stage);
            if let Decision::Provision(plan) = &decision {
                forecast.note_first(plan, cluster);
            }
            forecast.apply(decision);
        }
        forecast.book_gangs();
        forecast
    }

    /// Once every `consolidateAfter` has run out, and no more disruption is allowed or worth it. `is_out_of_time` is
    /// asked after each round.
    pub fn settled(
        settings: &'a Settings,
        cluster: &Snapshot,
        catalog: &'a Catalog,
        now: Timestamp,
        mut is_out_of_time: impl FnMut() -> bool,
    ) -> Self {
        let mut forecast = Self::provisioned(settings, &undecided(cluster, now), catalog, now);
        cluster.claims().values().filter(|claim| claim.is_deleting()).for_each(|claim| forecast.remove(claim));
        for round in 1..=MOST_ROUNDS {
            let before = (forecast.steps.len(), forecast.reboots);
            forecast.round = round;
            settings.stages().filter(disrupts).for_each(|stage| forecast.take(stage));
            forecast.is_settled = (forecast.steps.len(), forecast.reboots) == before;
            if forecast.is_settled || is_out_of_time() {
                break;
            }
            // What left may have made room under a limit, or have left pods without a place.
            for stage in settings.stages().filter(|stage| !disrupts(stage)) {
                if stage != Stage::Provision || forecast.cluster.unbound_pods().any(|pod| pod.is_pending()) {
                    forecast.take(stage);
                }
            }
        }
        forecast
    }

    /// A replay changes the cluster and the time between one stage and the next.
    pub fn take(&mut self, stage: Stage) {
        self.apply(self.decide(stage));
    }

    fn decide(&self, stage: Stage) -> Decision {
        stage.decide(self.settings, &self.cluster, self.catalog, self.now)
    }

    fn apply(&mut self, decision: Decision) {
        match decision {
            // No launch fails here, so a pool has no cause to grow slowly.
            Decision::Scale(pools) => pools.into_iter().for_each(|(pool, resize)| self.scale(&pool, resize.scaling)),
            Decision::Provision(plan) => {
                // Every plan places a buffer's pods anew.
                self.bought.values_mut().for_each(|purchase| purchase.stand_ins.retain(|pod| pod.buffer().is_none()));
                self.place(self.catalog, &plan.launches, &plan.placements);
                self.unplaced = plan.unplaced;
            }
            Decision::Disrupt(reason, found) => found.proposals.iter().for_each(|it| self.carry_out(reason, it)),
        }
    }

    fn book_gangs(&mut self) {
        let queue = gang::queue(&self.cluster);
        if queue.is_empty() {
            return;
        }
        let waiting = |this: &Self| schedule::waiting_pods(&this.cluster, this.now).len();
        let (purchases, before) = (self.purchases, waiting(self));
        queue.iter().for_each(|gang| self.book(&gang.key));
        // Past its minimum, a group's pods are planned like any others.
        let released = waiting(self).saturating_sub(before);
        if released > 0 {
            self.waiting += released;
            self.take(Stage::Provision);
        }
        if self.purchases > purchases {
            self.lower_bound = 0.0;
        }
    }

    /// Reviews a gang until its record rests. Time stands still, so a search is taken to have waited long enough.
    fn book(&mut self, key: &GangKey) {
        for _ in 0..REVIEWS {
            let Some(gang) = self.cluster.gangs().get(key).cloned() else { return };
            let (inputs, mut number) = (self.settings.inputs(&self.cluster, self.catalog, self.now), self.purchases);
            let Review { mut booking, plan, .. } = gang::review(inputs, &gang, &mut |_| {
                number += 1;
                new_name(number)
            });
            if booking.phase == GangPhase::Waiting && booking.shortfall.is_none() {
                booking.search.since = booking.search.since.and(Some(Timestamp::UNIX_EPOCH));
            }
            self.cluster.rebook(&gang, booking);
            self.waiting += plan.order.len();
            self.place(self.catalog, &[], &plan.placements);
            for launch in &plan.launches {
                self.buy(self.catalog, |name| gang::claim_for(key, launch, name), &launch.pods);
            }
        }
    }

    fn note_first(&mut self, plan: &Plan, original: &Snapshot) {
        let planned = plan.order.iter().chain(plan.unplaced.iter().flat_map(|it| &it.pods).map(|pod| &pod.key));
        let stand_ins = planned.filter(|key| !original.pods().contains_key(*key)).count();
        self.waiting = schedule::waiting_pods(&self.cluster, self.now).len() + stand_ins;
        self.first_price = plan.launches.iter().map(|launch| launch.price).sum();
        (self.lower_bound, self.covered) = (plan.lower_bound, plan.covered);
    }

    fn scale(&mut self, pool: &Pool, scaling: Scaling) {
        match scaling {
            Scaling::Steady => {}
            Scaling::Delete(claims) => claims.iter().for_each(|claim| self.remove(claim)),
            Scaling::Create(missing) if missing > MOST_STATIC_NODES => {
                let why = format!("a plan buys at most {MOST_STATIC_NODES} of its nodes");
                self.failures.insert(pool.name.clone(), why);
            }
            Scaling::Create(missing) => {
                (0..missing)
                    .for_each(|_| drop(self.buy(self.catalog, |name| schedule::template_claim(pool, name), &[])));
            }
        }
    }

    fn carry_out(&mut self, reason: Reason, proposal: &Proposal) {
        if proposal.action == Action::Reboot {
            return proposal.candidates.iter().for_each(|claim| self.reboot(claim));
        }
        let first = proposal.candidates.first().filter(|_| proposal.action == Action::TerminateFirst);
        let vacated = first.and_then(|claim| self.catalog.vacated_by(claim));
        let removed = proposal.candidates.iter().map(|claim| (self.cluster.node_name(claim), claim.clone())).collect();
        let added = self.place(vacated.as_ref().unwrap_or(self.catalog), &proposal.launches, &proposal.placements);
        proposal.candidates.iter().for_each(|claim| self.remove(claim));
        let (round, &Proposal { price_before, price_after, .. }) = (self.round, proposal);
        self.steps.push(Step { round, reason, removed, added, pods: proposal.order.len(), price_before, price_after });
    }

    fn reboot(&mut self, claim: &Claim) {
        let Some(node) = self.cluster.node_of(claim).cloned() else { return };
        let mut cured = Node::clone(&node);
        cured.conditions.retain(|it| it.kind == "Ready" || ailments(&node).all(|bad| bad.condition != it));
        self.cluster.put_node(cured);
        self.reboots += 1;
    }

    fn place(&mut self, catalog: &Catalog, launches: &[Launch], placements: &[Placement]) -> Vec<Arc<Claim>> {
        for Placement { pod, host } in placements {
            let node = self.cluster.host_name(host);
            // A pod whose claim has no Node yet goes on waiting for it.
            if self.cluster.nodes().contains_key(&node) && !self.bind(pod, &node) {
                self.bought.get_mut(&node).into_iter().for_each(|purchase| purchase.stand_ins.push(pod.clone()));
            }
        }
        launches.iter().filter_map(|launch| self.buy(catalog, |name| launch.to_claim(name), &launch.pods)).collect()
    }

    /// False for a pod that only holds room.
    fn bind(&mut self, pod: &Pod, node: &SmolStr) -> bool {
        let is_real = self.cluster.pods().contains_key(&pod.key);
        if is_real {
            self.cluster.put_pod(Pod { node: Some(node.clone()), unschedulable: false, deletion: None, ..pod.clone() });
        }
        is_real
    }

    fn remove(&mut self, claim: &Claim) {
        let (node, cluster) = (self.cluster.node_name(claim), &mut self.cluster);
        for pod in cluster.pods_on(&node).to_vec() {
            match pod.is_reschedulable() {
                true => cluster.put_pod(Pod { node: None, unschedulable: true, ..Pod::clone(&pod) }),
                false => cluster.remove_pod(&pod.key),
            };
        }
        cluster.remove_node(&node);
        cluster.remove_claim(&claim.name);
        self.bought.remove(&claim.name);
    }

    fn buy(
        &mut self,
        catalog: &Catalog,
        claim_named: impl FnOnce(&str) -> NodeClaim,
        pods: &[Arc<Pod>],
    ) -> Option<Arc<Claim>> {
        self.purchases += 1;
        let name = new_name(self.purchases);
        let object = claim_named(&name);
        let pool = object.metadata.labels.as_ref().and_then(|all| all.get(labels::NODE_POOL)).map(SmolStr::from);
        let since = self.now.checked_sub(MOMENT).unwrap_or(self.now);
        match launch::join(&mut self.cluster, catalog, self.settings.options, object, since) {
            Ok(mut purchase) => {
                purchase.stand_ins = pods.iter().filter(|pod| !self.bind(pod, &name)).cloned().collect();
                self.bought.insert(name.clone(), purchase);
            }
            Err(why) => drop(self.failures.insert(pool.unwrap_or_default(), why.to_string())),
        }
        self.cluster.claims().get(&name).cloned()
    }
}

/// No real object has a space in its name.
fn new_name(number: usize) -> SmolStr {
    format_smolstr!("new {number}")
}

fn disrupts(stage: &Stage) -> bool {
    matches!(stage, Stage::Disrupt(_))
}

/// Commands under way are decided again, every timer has run out, and successors that have not failed are Ready.
fn undecided(cluster: &Snapshot, now: Timestamp) -> Snapshot {
    let mut undecided = cluster.clone();
    for name in cluster.pools.keys() {
        let roll = &mut Arc::make_mut(&mut undecided.pools[name]).roll;
        let is_mending = !std::mem::take(&mut roll.bad).is_empty();
        roll.probations.retain(|_, probation| probation.has_failed() && !is_mending);
    }
    for claim in cluster.claims().values().filter(|claim| !claim.is_deleting()) {
        let mut free = Claim::clone(claim);
        free.command = None;
        let list = &mut free.object.status.get_or_insert_default().conditions;
        conditions::set(list, conditions::CONSOLIDATABLE, ConditionState::yes(), &free.object.metadata, now);
        undecided.put_claim(free);
        if let Some(node) = cluster.node_of(claim).filter(|node| node.is_tainted_disrupted()) {
            let kept = node.taints.iter().filter(|taint| taint.key != taints::DISRUPTED).cloned().collect();
            undecided.put_node(Node { taints: kept, ..Node::clone(node) });
        }
    }
    undecided
}
