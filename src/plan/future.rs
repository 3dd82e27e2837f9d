//! Plays the controller's own decisions on a copy of the cluster, as if every launch and eviction went as planned.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_actors::{Resource, survey};
use joiner_api::conditions::{self, ConditionState};
use joiner_api::labels::{self, annotations};
use joiner_api::{NodeClaim, Offering, Resources, taints};
use joiner_planner::disruption::replicas::{self, Scaling};
use joiner_planner::disruption::{self, Reason};
use joiner_planner::lifecycle::Choice;
use joiner_planner::model::{Claim, Key, Node, Pod};
use joiner_planner::relocate::Proposal;
use joiner_planner::schedule::{self, Daemon, Launch, Placement, Plan, Unplaced};
use serde_json::json;
use smol_str::{SmolStr, format_smolstr};

use crate::view::{View, set_condition};

/// By then a node that has just joined has settled.
const MOMENT: SignedDuration = SignedDuration::from_secs(15);
/// A budget of one node takes a round for each node of a roll.
const MOST_ROUNDS: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(30);
const MOST_STATIC_NODES: usize = 5000;

pub struct Future {
    pub view: View,
    /// The nodes that were bought and are still there, by name.
    pub bought: BTreeMap<SmolStr, Purchase>,
    pub steps: Vec<Step>,
    /// The pods that waited at the start.
    pub waiting: usize,
    pub unplaced: Vec<Unplaced>,
    /// The price of the first plan's launches, and what no fleet could beat for their pods.
    pub first_price: f64,
    pub lower_bound: f64,
    /// The part of that price that commitments already pay.
    pub covered: f64,
    /// Why a pool's node could not be bought.
    pub setbacks: BTreeMap<SmolStr, String>,
    /// False if there was still more to do when time ran out.
    pub is_settled: bool,
    purchases: usize,
}

pub struct Purchase {
    /// Cheapest first.
    pub choices: Vec<Choice>,
    /// What the claim asks for.
    pub requests: Resources,
    /// Pods that only hold room, as those of a CapacityBuffer do.
    pub stand_ins: Vec<Arc<Pod>>,
}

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

impl Future {
    /// Once the pods that wait have their nodes.
    pub fn provisioned(view: &View) -> Self {
        let mut future = Self {
            view: view.clone(),
            bought: BTreeMap::new(),
            steps: Vec::new(),
            waiting: 0,
            unplaced: Vec::new(),
            first_price: 0.0,
            lower_bound: 0.0,
            covered: 0.0,
            setbacks: BTreeMap::new(),
            is_settled: true,
            purchases: 0,
        };
        future.view.now = view.now.checked_add(MOMENT).unwrap_or(view.now);
        future.scale_static_pools();
        future.waiting = schedule::waiting_pods(&future.view.cluster, future.view.now).len();
        let plan = future.provision();
        let planned = plan.order.iter().chain(plan.unplaced.iter().flat_map(|it| &it.pods).map(|pod| &pod.key));
        future.waiting += planned.filter(|key| !view.cluster.pods().contains_key(*key)).count();
        future.first_price = plan.launches.iter().map(|launch| launch.price).sum();
        (future.lower_bound, future.covered) = (plan.lower_bound, plan.covered);
        future
    }

    /// Once every `consolidateAfter` has run out, and no more disruption is allowed or worth it.
    pub fn settled(view: &View) -> Self {
        let (mut future, began) = (Self::provisioned(&undecided(view)), Instant::now());
        for claim in view.cluster.claims().values().filter(|claim| claim.is_deleting()) {
            future.remove(claim);
        }
        for round in 1..=MOST_ROUNDS {
            let before = future.steps.len();
            for reason in [Reason::Empty, Reason::Drifted, Reason::Underutilized] {
                let everyone = future.view.cluster.pools.keys().map(|pool| (pool.clone(), usize::MAX)).collect();
                for proposal in disruption::propose(future.view.inputs(), reason, &everyone).proposals {
                    future.carry_out(round, reason, &proposal);
                }
            }
            future.is_settled = future.steps.len() == before;
            if future.is_settled || began.elapsed() > PATIENCE {
                break;
            }
            // What left may have made room under a limit, or have left pods without a place.
            future.scale_static_pools();
            if future.view.cluster.unbound_pods().any(|pod| pod.is_pending()) {
                future.provision();
            }
        }
        future
    }

    fn provision(&mut self) -> Plan {
        let plan = schedule::plan(self.view.inputs(), &|_| true);
        // Every plan places these anew.
        self.bought.values_mut().for_each(|purchase| purchase.stand_ins.clear());
        self.place(&plan.launches, &plan.placements);
        self.unplaced = plan.unplaced.clone();
        plan
    }

    fn scale_static_pools(&mut self) {
        let pools = self.view.cluster.pools.clone();
        for pool in pools.values().filter(|_| self.view.rules.gates.static_capacity).collect_vec() {
            match replicas::scale(&self.view.cluster, pool, self.view.now) {
                Scaling::Steady => {}
                Scaling::Delete(claims) => claims.iter().for_each(|claim| self.remove(claim)),
                Scaling::Create(missing) if missing > MOST_STATIC_NODES => {
                    self.setbacks
                        .insert(pool.name.clone(), format!("a plan buys at most {MOST_STATIC_NODES} of its nodes"));
                }
                Scaling::Create(missing) => {
                    (0..missing).for_each(|_| drop(self.buy(|name| schedule::template_claim(pool, name), &[])));
                }
            }
        }
    }

    fn carry_out(&mut self, round: usize, reason: Reason, proposal: &Proposal) {
        let removed = proposal.candidates.iter().map(|claim| (self.view.node_name(claim), claim.clone())).collect();
        let added = self.place(&proposal.launches, &proposal.placements);
        proposal.candidates.iter().for_each(|claim| self.remove(claim));
        let Proposal { price_before, price_after, .. } = *proposal;
        self.steps.push(Step { round, reason, removed, added, pods: proposal.order.len(), price_before, price_after });
    }

    fn place(&mut self, launches: &[Launch], placements: &[Placement]) -> Vec<Arc<Claim>> {
        for Placement { pod, host } in placements {
            let node = self.view.host_name(host);
            // A pod whose claim has no Node yet goes on waiting for it.
            if self.view.cluster.nodes().contains_key(&node) && !self.bind(pod, &node) {
                self.bought.get_mut(&node).into_iter().for_each(|purchase| purchase.stand_ins.push(pod.clone()));
            }
        }
        launches.iter().filter_map(|launch| self.buy(|name| launch.to_claim(name), &launch.pods)).collect()
    }

    /// False for a pod that only holds room.
    fn bind(&mut self, pod: &Pod, node: &SmolStr) -> bool {
        let is_real = self.view.cluster.pods().contains_key(&pod.key);
        if is_real {
            self.view.cluster.put_pod(Pod {
                node: Some(node.clone()),
                unschedulable: false,
                deletion: None,
                ..pod.clone()
            });
        }
        is_real
    }

    fn remove(&mut self, claim: &Claim) {
        let (node, cluster) = (self.view.node_name(claim), &mut self.view.cluster);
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

    fn buy(&mut self, claim_named: impl FnOnce(&str) -> NodeClaim, pods: &[Arc<Pod>]) -> Option<Arc<Claim>> {
        self.purchases += 1;
        // No real object has a space in its name.
        let name = format_smolstr!("new {}", self.purchases);
        let object = claim_named(&name);
        let pool = object.metadata.labels.as_ref().and_then(|all| all.get(labels::NODE_POOL)).map(SmolStr::from);
        match self.launch(object) {
            Ok(mut purchase) => {
                purchase.stand_ins = pods.iter().filter(|pod| !self.bind(pod, &name)).cloned().collect();
                self.bought.insert(name.clone(), purchase);
            }
            Err(why) => drop(self.setbacks.insert(pool.unwrap_or_default(), why)),
        }
        self.view.cluster.claims().get(&name).cloned()
    }

    /// Takes the cheapest of the offerings that the controller would ask EC2 for.
    fn launch(&mut self, object: NodeClaim) -> Result<Purchase, String> {
        let mut written = json!(object);
        let claim = Claim::new(object).map_err(|error| error.to_string())?;
        let availability = self.view.availability(&claim.pool).ok_or("its instance types are not known")?;
        let options = availability.options(&claim, &Resources::default()).map_err(|why| why.to_string())?;
        let (View { cluster, now, .. }, name) = (&mut self.view, &claim.name);
        let Choice { instance_type: kind, zone, .. } = &options.choices[0];
        let offering = kind.offerings.iter().find(|it| it.zone == *zone && it.capacity_type == options.capacity_type);
        let mut all = kind.labels.clone();
        all.extend(Offering::KEYS.into_iter().filter_map(|key| Some((key.into(), offering?.label(key)?.into()))));
        all.extend(claim.labels.clone());
        let tenancy = if options.dedicated { "dedicated" } else { "default" };
        let given = [(labels::HOSTNAME, name.as_str()), (labels::TENANCY, tenancy), (labels::INITIALIZED, "true")];
        all.extend(given.map(|(key, value)| (key.into(), value.into())));

        let since = now.checked_sub(MOMENT).unwrap_or(*now);
        let condition =
            |kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": since});
        let (id, capacity, allocatable) =
            (format!("plan://{name}"), kind.capacity.to_quantities(), kind.allocatable.to_quantities());
        let reached =
            [conditions::LAUNCHED, conditions::REGISTERED, conditions::INITIALIZED, conditions::CONSOLIDATABLE];
        for seats in [annotations::POD_CLASSES, annotations::POD_KINS] {
            written["metadata"]["annotations"][seats] = "{}".into();
        }
        (written["metadata"]["labels"], written["metadata"]["creationTimestamp"]) = (json!(all), json!(since));
        written["status"] = json!({
            "providerID": id, "nodeName": name, "capacity": capacity, "allocatable": allocatable,
            "conditions": reached.map(condition),
        });
        let node = json!({
            "metadata": {"name": name, "labels": all, "creationTimestamp": since},
            "spec": {"providerID": id, "taints": claim.object.spec.taints},
            "status": {"capacity": capacity, "allocatable": allocatable, "conditions": [condition(conditions::READY)]},
        });
        survey::put(cluster, Resource::Claims, &written.to_string())?;
        survey::put(cluster, Resource::Nodes, &node.to_string())?;

        let blank = Pod::new(Default::default()).map_err(|error| error.to_string())?;
        for set in cluster.daemon_sets.clone().values() {
            let daemon = Daemon::of(cluster, set);
            if daemon.belongs(|key| all.get(key), &claim.object.spec.taints) {
                let key = Key::new(set.key.namespace.clone(), format_smolstr!("{} on {name}", set.key.name));
                cluster.put_pod(Pod { key, class: daemon.class, node: Some(name.clone()), ..blank.clone() });
            }
        }
        Ok(Purchase { choices: options.choices, requests: claim.requests, stand_ins: Vec::new() })
    }
}

/// Commands under way are decided again, and every timer has run out.
fn undecided(view: &View) -> View {
    let mut undecided = view.clone();
    for claim in view.cluster.claims().values().filter(|claim| !claim.is_deleting()) {
        let mut free = Claim::clone(claim);
        free.command = None;
        set_condition(&mut undecided.cluster, &free, conditions::CONSOLIDATABLE, ConditionState::yes(), view.now);
        if let Some(node) = view.cluster.node_of(claim).filter(|node| node.is_tainted_disrupted()) {
            let kept = node.taints.iter().filter(|taint| taint.key != taints::DISRUPTED).cloned().collect();
            undecided.cluster.put_node(Node { taints: kept, ..Node::clone(node) });
        }
    }
    undecided
}
