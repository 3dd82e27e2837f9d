//! The rules that must hold after every write, and the state that must be reached once the faults stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use http::Method;
use joiner_api::labels::{self, annotations};
use joiner_api::taints;
use joiner_cloud::simulated::SimulatedCloud;
use joiner_cloud::{Instance, InstanceState};
use joiner_planner::model::ENDS_AT;
use serde_json::Value;

use super::bounds::Bounds;
use super::gangs;
use super::kubernetes::amount;
use super::object::{Object, string};
use super::options::{self, Watch};
use super::rolls;
use super::server::Call;
use super::store::{Address, Change, Store};
use super::surprise::is_agent;
use super::trace::Trace;

/// On a claim whose Node took none of its pods. It times out as one that never initializes does.
const UNFIT: &str = "joiner.sh/unfit";

#[derive(Clone)]
pub struct Referee(Arc<Mutex<Notes>>);

pub struct Notes {
    /// The first rule that was broken.
    pub verdict: Option<String>,
    /// Instances that had a mishap, so that no pool's budget applies to them.
    pub stricken: BTreeSet<String>,
    pub bounds: Bounds,
    pub rolls: rolls::Watch,
    pub gangs: gangs::Watch,
    /// For each launch id, the claims that have carried each ordinal.
    tickets: BTreeMap<String, BTreeMap<u64, BTreeSet<String>>>,
    /// The claim that each instance went to.
    owners: BTreeMap<String, String>,
    /// Claims that were created after their planner had lost its pool, and have no launch id yet.
    belated: BTreeSet<String>,
    /// Instances that Joiner chose to remove.
    chosen: BTreeSet<String>,
    ended: BTreeSet<String>,
    options: Watch,
    trace: Trace,
}

pub type Ruling = Result<(), String>;

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($message)+)),
        }
    };
}
pub(super) use require;

impl Referee {
    pub fn new(trace: &Trace) -> Self {
        Self(Arc::new(Mutex::new(Notes {
            verdict: None,
            stricken: BTreeSet::new(),
            bounds: Bounds::default(),
            rolls: rolls::Watch::default(),
            gangs: gangs::Watch::default(),
            tickets: BTreeMap::new(),
            owners: BTreeMap::new(),
            belated: BTreeSet::new(),
            chosen: BTreeSet::new(),
            ended: BTreeSet::new(),
            options: Watch::default(),
            trace: trace.clone(),
        })))
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().unwrap()
    }
}

impl Notes {
    pub fn rule(&mut self, ruling: Ruling) {
        if let (Err(broken), None) = (ruling, &self.verdict) {
            self.trace.note("BROKEN", &broken);
            self.verdict = Some(broken);
        }
    }

    /// Judges one change that a replica made.
    pub fn judge_write(&mut self, store: &Store, call: &Call, change: &Change) {
        let ruling = match change.plural.as_str() {
            "nodeclaims" => self.judge_claim(store, call, change),
            "pods" => {
                if call.subresource == "eviction" && !is_agent(&change.after) {
                    self.bounds.count_eviction();
                }
                self.judge_pod(store, call, &change.after).and(self.options.judge_pod(
                    store,
                    call,
                    change,
                    &self.stricken,
                ))
            }
            "deployments" | "replicasets" => Err(format!("{} {} was written to", change.plural, change.after.name())),
            _ => Ok(()),
        };
        let ruling = ruling.and(self.rolls.judge_write(store, change, &self.stricken));
        let ruling = ruling.and(self.gangs.judge_write(store, call, change));
        self.rule(ruling);
    }

    fn judge_pod(&self, store: &Store, call: &Call, pod: &Object) -> Ruling {
        let (name, node) = (pod.name(), pod.node_name());
        // A mishap lifts a pod's protections only once its node is down, or is sure to end.
        let host = store.get(&Address::new("nodes", "", node));
        let is_ending = host.map_or(true, |host| !host.is("Ready") || host.label(ENDS_AT).is_some());
        let is_lifted = self.stricken.contains(node) && is_ending;
        if !is_lifted && !options::is_stand_in(pod) {
            require!(call.method != Method::DELETE, "pod {name} was deleted rather than evicted, past any PDB");
            require!(call.subresource != "eviction" || !is_protected(pod), "do-not-disrupt pod {name} was evicted");
        }
        Ok(())
    }

    fn judge_claim(&mut self, store: &Store, call: &Call, change: &Change) -> Ruling {
        let (claim, before) = (&*change.after, change.before.as_deref());
        let (name, ticket) = (claim.name(), record(claim, annotations::LAUNCH));
        if before.is_none() && is_planner_deposed(store, claim) {
            self.belated.insert(name.into());
        }
        if let Some(ordinal) = ticket["ordinal"].as_u64() {
            // The planner's Lease may have gone with its pool since, and then nobody plans in its place.
            let is_fenced = self.belated.remove(name) && is_planner_deposed(store, claim);
            require!(!is_fenced, "claim {name} was admitted although a deposed replica created it");
            let holders = self.tickets.entry(string(&ticket["id"]).into()).or_default().entry(ordinal).or_default();
            holders.insert(name.into());
        }
        let had = before.and_then(Object::instance_id);
        require!(had.is_none() || had == claim.instance_id(), "claim {name} changed its instance from {had:?}");
        if let (None, Some(instance)) = (had, claim.instance_id()) {
            let owner = self.owners.entry(instance.into()).or_insert_with(|| name.into());
            require!(owner == name, "instance {instance} went to both {owner} and {name}");
            within_limit(store, claim)?;
            options::within_group_limit(store, claim)?;
        }
        options::within_zones(store, change)?;
        let instance = claim.instance_id().unwrap_or_default();
        if call.method == Method::DELETE && claim.is("Initialized") && !self.must_go(store, claim) {
            self.gangs.judge_removal(store, call, claim)?;
            let protected = store.all("pods").find(|pod| pod.node_name() == instance && is_protected(pod));
            require!(protected.is_none(), "claim {name} was disrupted although its node has a do-not-disrupt pod");
            self.rolls.judge_disruption(store, call, claim)?;
            if gangs::is_given_back(store, claim) {
                return Ok(());
            }
            require!(claim.annotation(annotations::COMMAND).is_some(), "claim {name} was deleted with no command");
            self.chosen.insert(instance.into());
            self.within_budget(store, claim)?;
            self.options.judge_disruption(store, claim)?;
        }
        Ok(())
    }

    /// Whether something other than Joiner's own choice has doomed the claim.
    fn must_go(&self, store: &Store, claim: &Object) -> bool {
        let instance = claim.instance_id().unwrap_or_default();
        let node = store.get(&Address::new("nodes", "", instance));
        let is_empty = || store.all("pods").all(|pod| pod.node_name() != instance || is_agent(pod));
        self.stricken.contains(instance)
            || (claim.annotation(UNFIT).is_some() && is_empty())
            || node.map_or(true, |node| node.is_deleting())
            || pool_of(store, claim).is_none()
    }

    fn within_budget(&self, store: &Store, claim: &Object) -> Ruling {
        let Some(pool) = pool_of(store, claim) else { return Ok(()) };
        let budget: usize = string(&pool["spec"]["disruption"]["budgets"][0]["nodes"]).parse().expect("a count");
        // A claim whose Node has gone only waits for its finalizer to be removed.
        let has_node = |instance: &str| store.get(&Address::new("nodes", "", instance)).is_ok();
        let chosen = |claim: &Object| claim.instance_id().is_some_and(|id| self.chosen.contains(id) && has_node(id));
        let leaving = claims_in(store, &pool).filter(|claim| chosen(claim) && !claim.is("InstanceTerminating"));
        let leaving: BTreeSet<_> = leaving.map(|claim| gangs::budget_place(store, claim)).collect();
        require!(leaving.len() <= budget, "pool {} has a budget of {budget}, but {leaving:?} are leaving", pool.name());
        Ok(())
    }

    pub fn judge_instances(&mut self, store: &Store, instances: &[Instance]) -> Ruling {
        let mut dealt = BTreeMap::new();
        let mut ordinals = BTreeMap::new();
        for instance in instances {
            let (id, launch) = (instance.id.to_string(), instance.launch_id.clone().unwrap_or_default());
            let ordinal = *ordinals.entry(launch.clone()).and_modify(|ordinal| *ordinal += 1).or_insert(0);
            let claims = self.tickets.get(launch.as_str()).and_then(|tickets| tickets.get(&ordinal));
            require!(claims.is_some(), "instance {id} of launch {launch:?} was bought for no claim");
            // A claim whose instance died before it was recorded is rightly given another.
            let died = instance.state != InstanceState::Running && self.stricken.contains(&id);
            for claim in claims.into_iter().flatten().filter(|_| !died) {
                let other = dealt.insert(claim, id.clone());
                require!(other.is_none(), "claim {claim} got two instances, {id} and {other:?}");
            }
            if instance.state != InstanceState::Running && self.ended.insert(id.clone()) && !self.stricken.contains(&id)
            {
                let victim = store
                    .all("pods")
                    .find(|pod| pod.node_name() == id && !pod.is_deleting() && !is_agent(pod))
                    .map(|pod| pod.name());
                require!(victim.is_none(), "instance {id} was terminated under {victim:?} without a drain");
            }
        }
        self.gangs.judge_instances(store, instances, &dealt, &self.stricken)
    }
}

/// Says what keeps the cluster from being at rest.
pub fn at_rest(store: &Store, cloud: &SimulatedCloud) -> Ruling {
    for pod in store.all("pods") {
        let runs = pod.is("Ready") && !pod.is_deleting() && cloud.is_running(pod.node_name());
        require!(runs, "pod {} is not running", pod.name());
        require!(pod.annotation(options::SURGE).is_none(), "pod {} is left in a surge", pod.name());
    }
    let mut claimed = BTreeSet::new();
    for claim in store.all("nodeclaims") {
        let name = claim.name();
        require!(!claim.is_deleting(), "claim {name} is held by its finalizer");
        require!(claim.is("Initialized"), "claim {name} is not initialized");
        require!(!claim.is("Drifted"), "claim {name} is drifted");
        require!(claim.annotation(annotations::COMMAND).is_none(), "claim {name} is part of a command");
        require!(!claim.is("DisruptionReason"), "claim {name} is marked for disruption");
        require!(claim.instance_id().is_some_and(|id| cloud.is_running(id)), "claim {name} has lost its instance");
        claimed.extend(claim.instance_id());
    }
    for node in store.all("nodes") {
        let name = node.name();
        require!(!node.is_deleting(), "node {name} is held by its finalizer");
        require!(claimed.contains(name), "node {name} has no claim");
        require!(
            !node.taints().any(|key| [taints::DISRUPTED, taints::UNREGISTERED].contains(&key)),
            "node {name} is tainted"
        );
        require!(store.all("pods").any(|pod| pod.node_name() == name && !is_agent(pod)), "node {name} is empty");
    }
    for instance in cloud.instances().iter().filter(|instance| instance.state == InstanceState::Running) {
        require!(claimed.contains(instance.id.as_str()), "instance {} has leaked", instance.id);
    }
    Ok(())
}

fn is_planner_deposed(store: &Store, claim: &Object) -> bool {
    let Some((pool, epoch)) = claim.annotation(annotations::PLANNED_BY).and_then(|text| text.rsplit_once('/')) else {
        return false;
    };
    let name = format!("joiner-pool-{pool}");
    let lease = store.all("leases").find(|lease| lease.name() == name);
    let current = lease.and_then(|lease| lease["spec"]["leaseTransitions"].as_u64());
    current.is_some_and(|current| current > epoch.parse::<u64>().expect("an epoch"))
}

/// A replacement counts in place of the claims that it replaces.
fn within_limit(store: &Store, claim: &Object) -> Ruling {
    let Some(pool) = pool_of(store, claim).filter(|pool| !pool["spec"]["limits"].is_null()) else { return Ok(()) };
    let replaced = replaced(store);
    let counted = claims_in(store, &pool).filter(|claim| !claim.is_deleting() && !replaced.contains(claim.name()));
    let used: i64 = counted.map(|claim| amount(&claim["status"]["capacity"], "cpu")).sum();
    let limit = amount(&pool["spec"]["limits"], "cpu");
    require!(
        claim.is_deleting() || used <= limit,
        "pool {} has {used}m of CPU, over its limit of {limit}m",
        pool.name()
    );
    Ok(())
}

pub fn replaced(store: &Store) -> BTreeSet<&str> {
    let lists = store.all("nodeclaims").filter_map(|claim| claim.annotation(annotations::REPLACES));
    lists.flat_map(|list| list.split(',')).collect()
}

pub fn pool_of(store: &Store, claim: &Object) -> Option<Arc<Object>> {
    store.get(&Address::new("nodepools", "", claim.label(labels::NODE_POOL)?)).ok()
}

pub fn claims_in<'a>(store: &'a Store, pool: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
    store.all("nodeclaims").filter(|claim| claim.label(labels::NODE_POOL) == Some(pool.name()))
}

fn is_protected(pod: &Object) -> bool {
    pod.annotation(annotations::DO_NOT_DISRUPT).is_some() && !pod.is_deleting()
}

pub fn record(claim: &Object, annotation: &str) -> Value {
    claim.annotation(annotation).map_or(Value::Null, |text| serde_json::from_str(text).expect("Joiner writes JSON"))
}
