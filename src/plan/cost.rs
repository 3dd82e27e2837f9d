//! What some nodes cost, as the commands report it.

use itertools::Itertools;
use joiner_planner::model::Claim;
use serde::Serialize;

use crate::output::units::{HOURS_A_MONTH, hourly, total};
use crate::view::{Price, View};

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cost {
    /// Of the instances alone, after overlays.
    pub hourly_cost: f64,
    pub monthly_cost: f64,
    pub hourly_list_cost: f64,
    pub bill: Bill,
}

/// The whole bill, which is what people are shown. Its parts are for an hour.
#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bill {
    pub hourly: f64,
    pub monthly: f64,
    /// Without overlays.
    pub hourly_list: f64,
    pub instances: f64,
    pub disks: f64,
    pub addresses: f64,
    pub credits: f64,
}

impl Cost {
    pub fn of<'a>(view: &View, claims: impl IntoIterator<Item = &'a Claim>) -> Self {
        let prices = claims.into_iter().filter_map(|claim| view.price_of(claim)).collect_vec();
        let (bill, hourly_list_cost) = (Bill::of(&prices), total(prices.iter().map(|price| price.instance_list)));
        Self { hourly_cost: bill.instances, monthly_cost: for_a_month(bill.instances), hourly_list_cost, bill }
    }

    pub fn is_overlaid(&self) -> bool {
        self.hourly_cost != self.hourly_list_cost
    }
}

impl Bill {
    pub fn of(prices: &[Price]) -> Self {
        let sum = |part: fn(&Price) -> f64| total(prices.iter().map(part));
        let hourly = sum(|price| price.net);
        Self {
            hourly,
            monthly: for_a_month(hourly),
            hourly_list: sum(|price| price.list),
            instances: sum(|price| price.parts.instance),
            disks: sum(|price| price.parts.disks),
            addresses: sum(|price| price.parts.address),
            credits: sum(|price| price.parts.credits),
        }
    }

    /// A sentence that names the parts, or `None` if there is nothing to pay.
    pub fn parts(&self) -> Option<String> {
        let parts = [
            ("instances", self.instances),
            ("disks", self.disks),
            ("public addresses", self.addresses),
            ("CPU credits", self.credits),
        ];
        let mut paid =
            parts.iter().filter(|(_, cost)| *cost > 0.0).map(|(name, cost)| format!("{} for {name}", hourly(*cost)));
        (self.hourly > 0.0).then(|| format!("An hour's bill is {}.", paid.join(", ")))
    }
}

fn for_a_month(hourly: f64) -> f64 {
    (hourly * HOURS_A_MONTH * 100.0).round() / 100.0
}
