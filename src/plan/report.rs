//! A plan as data. The text and the page are drawn from it, and its fields are the JSON's.

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_api::{Quantities, resources};
use joiner_planner::decide::{Forecast, Purchase};
use joiner_planner::model::Claim;
use serde::Serialize;

use super::changes::Changes;
use super::cost::Cost;
use super::gangs::Gangs;
use super::warnings;
use crate::explain::Stuck;
use crate::gangs::GangRow;
use crate::input::{Input, Remark};
use crate::output::units::{rounded, total};
use crate::view::{PriceSource, View, offering_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub summary: Summary,
    pub prices: PriceSource,
    /// The nodes to buy.
    pub nodes: Vec<NewNode>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gangs: Vec<GangRow>,
    pub unplaced: Vec<Stuck>,
    pub cluster: Option<Changes>,
    pub assumptions: Vec<String>,
    pub warnings: Vec<Remark>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub nodes: usize,
    /// Those that wait for a node.
    pub pods: usize,
    pub unplaced_pods: usize,
    #[serde(flatten)]
    pub cost: Cost,
    /// On the whole bill of the nodes that waiting pods need. `None` if they need none, or if a gang does.
    pub lower_bound: Option<f64>,
    pub above_lower_bound_percent: Option<f64>,
    /// What commitments already pay of the nodes for waiting pods.
    pub hourly_covered: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewNode {
    pub pool: String,
    pub instance_type: String,
    pub capacity_type: String,
    /// Where the type has this price, among the zones that the claim allows.
    pub zones: Vec<String>,
    #[serde(flatten)]
    pub cost: Cost,
    /// Without daemons.
    pub pods: usize,
    pub workloads: BTreeMap<String, usize>,
    /// As in the NodeClaim.
    pub requests: Quantities,
    pub usage: Usage,
    /// The next cheapest types that EC2 could launch in its place.
    pub alternatives: Vec<String>,
}

/// With daemons, in millicores and bytes.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    pub cpu_requested: i64,
    pub cpu_allocatable: i64,
    pub memory_requested: i64,
    pub memory_allocatable: i64,
}

impl Report {
    pub fn new(view: &View, input: &Input, forecast: &Forecast, cluster: Option<Changes>) -> Self {
        let after = view.after(forecast);
        let claims = forecast.bought.iter().filter_map(|(name, it)| Some((after.cluster.claims().get(name)?, it)));
        let mut nodes = claims.clone().map(|(claim, purchase)| NewNode::new(&after, claim, purchase)).collect_vec();
        nodes.sort_by(|a, b| {
            let dearest_first = b.cost.bill.hourly.total_cmp(&a.cost.bill.hourly);
            a.pool
                .cmp(&b.pool)
                .then(dearest_first)
                .then_with(|| (&a.instance_type, &a.zones).cmp(&(&b.instance_type, &b.zones)))
        });
        let gangs = Gangs::new(view, &after, input);
        let left_by_gangs: usize = gangs.unplaced.iter().map(|stuck| stuck.pods).sum();
        let unplaced = Stuck::all(&after, &forecast.unplaced).into_iter().chain(gangs.unplaced).collect_vec();
        let lower_bound = Some(rounded(forecast.lower_bound)).filter(|bound| *bound > 0.0);
        let above = |bound: f64| (1000.0 * (forecast.first_price / bound - 1.0).max(0.0)).round() / 10.0;
        Self {
            summary: Summary {
                nodes: nodes.len(),
                pods: forecast.waiting + left_by_gangs,
                unplaced_pods: unplaced.iter().map(|stuck| stuck.pods).sum(),
                cost: Cost::of(&after, claims.map(|(claim, _)| claim.as_ref())),
                lower_bound,
                above_lower_bound_percent: lower_bound.map(above),
                hourly_covered: rounded(forecast.covered),
            },
            prices: view.prices.clone(),
            warnings: view
                .warnings
                .iter()
                .cloned()
                .chain(warnings::all(view, input, forecast))
                .chain(gangs.warnings)
                .collect(),
            assumptions: view.assumptions.iter().cloned().chain(warnings::gates_assumed(view)).collect(),
            gangs: gangs.rows,
            nodes,
            unplaced,
            cluster,
        }
    }
}

impl NewNode {
    fn new(view: &View, claim: &Claim, purchase: &Purchase) -> Self {
        let [instance_type, capacity_type, _] = offering_of(&claim.labels);
        let (same, others): (Vec<_>, Vec<_>) =
            purchase.choices.iter().partition(|it| it.instance_type.name == instance_type);
        let cheapest = same.iter().filter(|choice| choice.price == same[0].price);
        let pods = view.cluster.pods_on(&claim.name).iter().chain(&purchase.stand_ins);
        let workloads: BTreeMap<_, _> =
            pods.clone().filter(|pod| !pod.class.is_daemon()).counts_by(|pod| pod.workload()).into_iter().collect();
        let requested = |name: &str| pods.clone().map(|pod| pod.class.requests.get(name)).sum();
        Self {
            pool: claim.pool.to_string(),
            zones: cheapest.map(|choice| choice.zone.to_string()).sorted().dedup().collect(),
            alternatives: others.iter().map(|choice| choice.instance_type.name.to_string()).unique().take(5).collect(),
            cost: Cost::of(view, [claim]),
            pods: workloads.values().sum(),
            requests: purchase.requests.to_quantities(),
            usage: Usage {
                cpu_requested: requested(resources::CPU),
                cpu_allocatable: claim.allocatable.get(resources::CPU),
                memory_requested: requested(resources::MEMORY),
                memory_allocatable: claim.allocatable.get(resources::MEMORY),
            },
            instance_type,
            capacity_type,
            workloads,
        }
    }
}

/// Nodes that differ only in their pods.
pub struct Group<'a> {
    pub first: &'a NewNode,
    pub nodes: usize,
    pub pods: usize,
    pub usage: Usage,
    pub hourly_cost: f64,
    pub hourly_list_cost: f64,
}

impl<'a> Group<'a> {
    /// With `singly`, each node is a group of its own.
    pub fn all(nodes: &'a [NewNode], singly: bool) -> Vec<Self> {
        let key = |node: &'a NewNode| (&node.pool, &node.instance_type, &node.capacity_type, &node.zones);
        let runs = (0..nodes.len()).chunk_by(|&index| (key(&nodes[index]), singly.then_some(index)));
        runs.into_iter().map(|(_, run)| Self::new(&run.map(|index| &nodes[index]).collect_vec())).collect()
    }

    fn new(nodes: &[&'a NewNode]) -> Self {
        let sum = |part: fn(&Usage) -> i64| nodes.iter().map(|node| part(&node.usage)).sum();
        Self {
            first: nodes[0],
            nodes: nodes.len(),
            pods: nodes.iter().map(|node| node.pods).sum(),
            usage: Usage {
                cpu_requested: sum(|it| it.cpu_requested),
                cpu_allocatable: sum(|it| it.cpu_allocatable),
                memory_requested: sum(|it| it.memory_requested),
                memory_allocatable: sum(|it| it.memory_allocatable),
            },
            hourly_cost: total(nodes.iter().map(|node| node.cost.bill.hourly)),
            hourly_list_cost: total(nodes.iter().map(|node| node.cost.bill.hourly_list)),
        }
    }

    pub fn zone(&self) -> String {
        match &self.first.zones[..] {
            [only] => only.clone(),
            several => format!("any of {}", several.len()),
        }
    }
}
