//! What would become of a cluster: its drift, its consolidation, what stays, and the cost before and after.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::conditions;
use joiner_planner::decide::{Forecast, Step};
use joiner_planner::disruption::{self, Hindrance, Reason};
use joiner_planner::model::Claim;
use joiner_planner::relocate::Stay;
use serde::Serialize;

use super::cost::{Bill, Cost};
use crate::explain::remedies;
use crate::output::units::rounded;
use crate::view::{Edit, View, offering_of};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Changes {
    pub edits: Vec<Edit>,
    pub before: Fleet,
    pub after: Fleet,
    /// Where the cluster would settle if the files were not applied.
    pub without_edits: Option<Fleet>,
    pub pools: Vec<PoolChange>,
    pub drift: Vec<Drifted>,
    pub consolidation: Vec<Move>,
    pub stays: Vec<Staying>,
    /// How many times the budgets would be filled and emptied.
    pub rounds: usize,
    pub settled: bool,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct Fleet {
    pub nodes: usize,
    #[serde(flatten)]
    pub cost: Cost,
}

#[derive(Serialize)]
pub struct PoolChange {
    pub name: String,
    pub before: Fleet,
    pub after: Fleet,
}

/// A node that is there now.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Existing {
    pub node: String,
    pub node_claim: String,
    pub pool: String,
    pub instance_type: String,
    pub capacity_type: String,
    /// Of its instance alone.
    pub hourly_cost: Option<f64>,
    pub bill: Option<Bill>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drifted {
    #[serde(flatten)]
    pub it: Existing,
    pub reason: String,
    pub message: String,
    /// False if it has drifted without them.
    pub by_edits: bool,
    /// False if it is among those that stay.
    pub replaced: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub round: usize,
    pub reason: Reason,
    /// A node that an earlier step bought is named `new` and a number.
    pub remove: Vec<String>,
    pub remove_types: Vec<String>,
    pub add_types: Vec<String>,
    pub pods: usize,
    pub hourly_saving: f64,
    pub waits_for_consolidate_after: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Staying {
    #[serde(flatten)]
    pub it: Existing,
    /// False if it stays only because nothing cheaper holds its pods.
    pub blocked: bool,
    pub reasons: Vec<String>,
    pub advice: Vec<String>,
}

impl Changes {
    pub fn new(today: &View, edited: &View, forecast: &Forecast, edits: Vec<Edit>, unedited: Option<&View>) -> Self {
        let after = &edited.after(forecast);
        let named = [today, after].into_iter().flat_map(|view| view.cluster.claims().values().map(|claim| &claim.pool));
        let pools: BTreeSet<_> = named.chain(after.cluster.pools.keys()).collect();
        let change = |name: &smol_str::SmolStr| PoolChange {
            name: name.to_string(),
            before: Fleet::of(today, today.cluster.claims_in(name)),
            after: Fleet::of(after, after.cluster.claims_in(name)),
        };
        let whole = |view: &View| Fleet::of(view, view.cluster.claims().values());
        let drifted = |claim: &Arc<Claim>| {
            let mark = conditions::get(claim.conditions(), conditions::DRIFTED).filter(|mark| mark.status == "True")?;
            Some(Drifted {
                it: Existing::new(edited, claim),
                message: if mark.message.is_empty() { &mark.reason } else { &mark.message }.clone(),
                reason: mark.reason.clone(),
                by_edits: !today.cluster.claims().get(&claim.name)?.is(conditions::DRIFTED),
                replaced: !after.cluster.claims().contains_key(&claim.name),
            })
        };
        let moves = forecast.steps.iter().filter(|step| step.reason.saves());
        Self {
            edits,
            before: whole(today),
            after: whole(after),
            without_edits: unedited.map(whole),
            pools: pools.into_iter().map(change).collect(),
            drift: edited
                .cluster
                .claims()
                .values()
                .filter_map(drifted)
                .sorted_by_key(|drift| drift.it.node.clone())
                .collect(),
            consolidation: moves.map(|step| Move::new(edited, step)).collect(),
            stays: stays(after, forecast),
            rounds: forecast.steps.last().map_or(0, |step| step.round),
            settled: forecast.is_settled,
        }
    }
}

fn stays(view: &View, forecast: &Forecast) -> Vec<Staying> {
    let old =
        view.cluster.claims().values().filter(|it| it.is_initialized() && !forecast.bought.contains_key(&it.name));
    let is_fair = |hindrance: &Hindrance| {
        matches!(
            hindrance,
            Hindrance::OthersFirst | Hindrance::NoMove(Stay::NothingCheaper { .. } | Stay::TooFewCheaperTypes)
        )
    };
    let old = old.collect_vec();
    let staying =
        old.iter().zip(disruption::outlooks(view.inputs(), old.iter().copied())).filter_map(|(claim, outlook)| {
            let hindrances = &outlook.leading(&view.cluster, claim)?.hindrances;
            Some(Staying {
                it: Existing::new(view, claim),
                blocked: !hindrances.first().is_none_or(is_fair),
                reasons: hindrances.iter().map(ToString::to_string).collect(),
                advice: remedies(view, claim, hindrances),
            })
        });
    let price = |stay: &Staying| stay.it.hourly_bill().unwrap_or(0.0);
    staying.sorted_by(|a, b| b.blocked.cmp(&a.blocked).then(price(b).total_cmp(&price(a)))).collect()
}

impl Fleet {
    fn of<'a>(view: &View, claims: impl Iterator<Item = &'a Arc<Claim>>) -> Self {
        let claims = claims.map(Arc::as_ref).collect_vec();
        Self { nodes: claims.len(), cost: Cost::of(view, claims) }
    }
}

impl Existing {
    pub fn hourly_bill(&self) -> Option<f64> {
        self.bill.map(|bill| bill.hourly)
    }

    fn new(view: &View, claim: &Claim) -> Self {
        let bill = view.price_of(claim).map(|price| Bill::of(&[price]));
        let [instance_type, capacity_type, _] = offering_of(&claim.labels);
        Self {
            node: view.cluster.node_name(claim).into(),
            node_claim: claim.name.to_string(),
            pool: claim.pool.to_string(),
            hourly_cost: bill.map(|bill| bill.instances),
            bill,
            instance_type,
            capacity_type,
        }
    }
}

impl Move {
    fn new(view: &View, step: &Step) -> Self {
        let type_of = |claim: &Arc<Claim>| offering_of(&claim.labels)[0].clone();
        let waits =
            |claim: &Claim| view.cluster.claims().get(&claim.name).is_some_and(|it| !it.is(conditions::CONSOLIDATABLE));
        Self {
            round: step.round,
            reason: step.reason,
            remove: step.removed.iter().map(|(node, _)| node.to_string()).collect(),
            remove_types: step.removed.iter().map(|(_, claim)| type_of(claim)).collect(),
            add_types: step.added.iter().map(type_of).collect(),
            pods: step.pods,
            hourly_saving: rounded(step.price_before - step.price_after),
            waits_for_consolidate_after: step.removed.iter().any(|(_, claim)| waits(claim)),
        }
    }
}
