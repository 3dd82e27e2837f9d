//! What `top` shows, as data. Its fields are the JSON's.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{Quantities, conditions, resources};
use joiner_planner::disruption::budget::{self, Closure};
use joiner_planner::disruption::{self, Leaving, Reason};
use joiner_planner::model::{Claim, Pod, Pool};
use joiner_planner::schedule;
use serde::Serialize;

use crate::explain::{surge_wait, unreadiness};
use crate::gangs::{GangRow, Standing};
use crate::input::Remark;
use crate::output::units::rounded;
use crate::plan::{Bill, Cost, Usage};
use crate::view::{PriceSource, View, offering_of};

pub struct Filter<'a> {
    pub pool: Option<&'a str>,
    /// Of pending pods and gangs.
    pub namespace: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// `Joiner` or `Karpenter`. `None` if neither is known to hold the leader's Lease.
    pub controller: Option<&'static str>,
    pub total: Totals,
    pub pools: Vec<PoolRow>,
    pub nodes: Vec<NodeRow>,
    /// Nodes without a NodeClaim, which are in no figure.
    pub unmanaged_nodes: usize,
    pub pending: Vec<PendingRow>,
    pub disruptions: Vec<DisruptionRow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gangs: Vec<GangRow>,
    pub prices: PriceSource,
    pub warnings: Vec<Remark>,
}

#[derive(Serialize)]
pub struct Totals {
    pub nodes: usize,
    pub pods: usize,
    pub usage: Usage,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Serialize)]
pub struct PoolRow {
    pub name: String,
    pub ready: bool,
    pub owner: Option<String>,
    /// Why it disrupts nothing: it is paused, or its roll has halted.
    pub stopped: Option<String>,
    pub paused: bool,
    pub drifted: usize,
    pub limits: Quantities,
    /// How much of its tightest limit is used.
    #[serde(rename = "limitUsedPercent")]
    pub limit_used: Option<i64>,
    #[serde(flatten)]
    pub total: Totals,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: String,
    pub node_claim: String,
    pub pool: String,
    pub instance_type: String,
    pub capacity_type: String,
    pub zone: String,
    pub status: &'static str,
    pub pods: usize,
    pub usage: Usage,
    /// These two are of its instance alone.
    pub hourly_list_cost: Option<f64>,
    pub hourly_cost: Option<f64>,
    pub bill: Option<Bill>,
    pub age_seconds: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRow {
    pub workload: String,
    pub pods: usize,
    /// False if a node is there or on its way.
    pub stuck: bool,
    pub reason: String,
    pub age_seconds: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionRow {
    pub node: String,
    pub pool: String,
    pub reason: String,
    pub progress: String,
    pub replacements: Vec<String>,
    pub pods_left: usize,
}

impl Overview {
    pub fn new(view: &View, filter: &Filter) -> Self {
        let is_shown = |pool: &str| filter.pool.is_none_or(|only| only == pool);
        let claims = view.cluster.claims().values().filter(|claim| is_shown(&claim.pool)).collect_vec();
        let mut gangs = Standing::all(view);
        gangs.retain(|it| filter.namespace.is_none_or(|only| it.gang.key.key.namespace == only));
        Self {
            controller: view.leader().map(|leader| leader.product()),
            total: Totals::of(view, &claims),
            pools: view
                .cluster
                .pools
                .values()
                .filter(|it| is_shown(&it.name))
                .map(|it| PoolRow::new(view, it))
                .collect(),
            nodes: claims
                .iter()
                .map(|it| NodeRow::new(view, it))
                .sorted_by(|a, b| (&a.pool, &a.name).cmp(&(&b.pool, &b.name)))
                .collect(),
            unmanaged_nodes: view.cluster.nodes().values().filter(|node| view.cluster.claim_of(node).is_none()).count(),
            pending: pending(view, filter, &gangs),
            gangs: gangs.iter().map(Standing::row).collect(),
            disruptions: claims.iter().filter_map(|claim| DisruptionRow::new(view, claim)).collect(),
            prices: view.prices.clone(),
            warnings: view.warnings.clone(),
        }
    }
}

impl Totals {
    fn of(view: &View, claims: &[&Arc<Claim>]) -> Self {
        let (mut usage, mut pods) = (Usage::default(), 0);
        for node in claims.iter().filter_map(|claim| view.cluster.node_of(claim)) {
            usage.cpu_allocatable += node.allocatable.get(resources::CPU);
            usage.memory_allocatable += node.allocatable.get(resources::MEMORY);
            if let Some(tenants) = view.cluster.tenants(&node.name) {
                usage.cpu_requested = usage.cpu_requested.saturating_add(tenants.requests.get(resources::CPU));
                usage.memory_requested = usage.memory_requested.saturating_add(tenants.requests.get(resources::MEMORY));
                pods += tenants.active.len();
            }
        }
        Self { nodes: claims.len(), pods, usage, cost: Cost::of(view, claims.iter().map(|claim| claim.as_ref())) }
    }
}

impl PoolRow {
    fn new(view: &View, pool: &Pool) -> Self {
        let (claims, used) = (
            view.cluster.claims_in(&pool.name).collect_vec(),
            joiner_planner::lifecycle::usage(&view.cluster, &pool.name),
        );
        let share = |(name, limit): (&smol_str::SmolStr, i64)| {
            if limit > 0 { (100.0 * used.get(name) as f64 / limit as f64) as i64 } else { 100 }
        };
        let stop = budget::stop(&view.cluster, pool, Reason::Drifted, view.now);
        Self {
            name: pool.name.to_string(),
            paused: matches!(stop, Some(Closure::Paused(_))),
            stopped: stop.map(|stop| stop.to_string()),
            ready: unreadiness(pool).is_none(),
            owner: view.owner_of(&pool.name).cloned(),
            drifted: claims.iter().filter(|claim| claim.is(conditions::DRIFTED)).count(),
            limits: pool.limits.to_quantities(),
            limit_used: pool.limits.iter().map(share).max(),
            total: Totals::of(view, &claims),
        }
    }
}

/// Karpenter marks a node with the condition and the taint alone.
fn is_leaving(view: &View, claim: &Claim) -> bool {
    let is_tainted = view.cluster.node_of(claim).is_some_and(|node| node.is_tainted_disrupted());
    claim.is_deleting() || claim.leaving_by().is_some() || is_tainted
}

impl NodeRow {
    fn new(view: &View, claim: &Arc<Claim>) -> Self {
        let ([instance_type, capacity_type, zone], price) = (offering_of(&claim.labels), view.price_of(claim));
        let Totals { pods, usage, .. } = Totals::of(view, &[claim]);
        let status = match view.cluster.node_of(claim) {
            _ if claim.is_deleting() => "Draining",
            _ if is_leaving(view, claim) => "Leaving",
            _ if claim.is_rebooting() => "Rebooting",
            _ if !claim.is_launched() => "Launching",
            _ if !claim.is_initialized() => "Starting",
            node if !node.is_some_and(|node| node.is_ready()) => "NotReady",
            _ if claim.is(conditions::DRIFTED) => "Drifted",
            _ => "Ready",
        };
        Self {
            name: view.cluster.node_name(claim).into(),
            node_claim: claim.name.to_string(),
            pool: claim.pool.to_string(),
            hourly_list_cost: price.map(|price| rounded(price.instance_list)),
            hourly_cost: price.map(|price| rounded(price.parts.instance)),
            bill: price.map(|price| Bill::of(&[price])),
            age_seconds: view.now.duration_since(claim.created()).as_secs(),
            instance_type,
            capacity_type,
            zone,
            status,
            pods,
            usage,
        }
    }
}

impl DisruptionRow {
    fn new(view: &View, claim: &Claim) -> Option<Self> {
        is_leaving(view, claim).then_some(())?;
        let command = claim.leaving_by();
        let marked =
            conditions::get(claim.conditions(), conditions::DISRUPTION_REASON).map(|mark| mark.reason.as_str());
        let reason = command
            .map(|it| it.reason.method().name)
            .or(claim.annotation(joiner_api::labels::annotations::DELETED_FOR))
            .or(marked);
        let progress = match command {
            _ if claim.is(conditions::INSTANCE_TERMINATING) => "its instance is terminating".into(),
            _ if claim.is_deleting() => match surge_wait(view, claim) {
                Some(wait) => wait.to_string(),
                None => Leaving::Deleting { reason: None }.to_string(),
            },
            Some(_) => disruption::outlook(view.inputs(), claim).leaving?.to_string(),
            None => "it is tainted, and waits to be drained".into(),
        };
        let node = view.cluster.node_name(claim);
        Some(Self {
            pods_left: view.cluster.pods_on(&node).iter().filter(|pod| pod.is_drained(view.now)).count(),
            node: node.into(),
            pool: claim.pool.to_string(),
            reason: reason.unwrap_or("Deleted").into(),
            replacements: command
                .iter()
                .flat_map(|it| &it.replacements)
                .map(|name| view.cluster.host_name(name).into())
                .collect(),
            progress,
        })
    }
}

/// Whether a pod is stuck, and why it waits.
type Fate = (bool, String);

fn pending(view: &View, filter: &Filter, gangs: &[Standing]) -> Vec<PendingRow> {
    if !view.cluster.unbound_pods().any(|pod| pod.is_active()) {
        return Vec::new();
    }
    let (plan, mut fates) = (schedule::plan(view.inputs(), &|_| true), BTreeMap::new());
    for unplaced in &plan.unplaced {
        let reason = unplaced.refusal.to_string();
        fates.extend(unplaced.pods.iter().map(|pod| (&pod.key, (true, reason.clone()))));
    }
    for launch in &plan.launches {
        fates.extend(
            launch
                .pods
                .iter()
                .map(|pod| (&pod.key, (false, format!("NodePool {} has a node to buy", launch.pool.name)))),
        );
    }
    for placement in &plan.placements {
        let is_coming = view.cluster.claims().get(&placement.host).is_some_and(|claim| !claim.is_initialized());
        fates.insert(
            &placement.pod.key,
            (false, if is_coming { "a node is on its way" } else { "a node has room" }.into()),
        );
    }
    for gang in gangs {
        for (wait, pods) in gang.kept().into_group_map_by(|pod| gang.wait_of(pod)) {
            let fate = (wait.is_stuck(), format!("it {}", gang.describe(wait)));
            fates.extend(pods.into_iter().map(|pod| (&pod.key, fate.clone())));
        }
    }
    let fate = |pod: &Pod| match fates.get(&pod.key) {
        Some(fate) => fate.clone(),
        None if pod.nominated_node.is_some() => (false, "it is nominated for a node".into()),
        None if !pod.unschedulable => (false, "no scheduler has judged it yet".into()),
        None => (true, "it is not for a NodePool".into()),
    };
    let pods = view
        .cluster
        .unbound_pods()
        .filter(|pod| pod.is_active() && filter.namespace.is_none_or(|only| pod.key.namespace == only));
    let row = |((workload, (stuck, reason)), pods): ((String, Fate), Vec<&Arc<Pod>>)| PendingRow {
        age_seconds: pods.iter().map(|pod| view.now.duration_since(pod.created).as_secs()).max().unwrap_or(0),
        pods: pods.len(),
        workload,
        stuck,
        reason,
    };
    let rows = pods.into_group_map_by(|pod| (pod.workload(), fate(pod))).into_iter().map(row);
    rows.sorted_by(|a, b| (!a.stuck, &a.workload, &a.reason).cmp(&(!b.stuck, &b.workload, &b.reason))).collect()
}
