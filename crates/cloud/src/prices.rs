//! Real prices in a form small enough to keep in the API server, and where a cloud's prices come from.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Where the prices of one capacity type come from.
#[derive(Debug, Clone, PartialEq)]
pub enum PriceSource {
    /// This process has read them from the cloud.
    Fetched(PriceList),
    /// Real prices from an earlier process or from a file.
    Saved,
    /// Estimates, until a call that has failed so far succeeds.
    Late,
    /// Estimates, with no real prices to wait for.
    Unobtainable,
}

/// One capacity type's hourly prices.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriceList {
    pub region: SmolStr,
    pub fetched_at: Timestamp,
    /// A price that holds in the whole region is in the zone with no name.
    zones: Vec<SmolStr>,
    /// By type, in the order of `zones`. A row ends at its last price.
    prices: BTreeMap<SmolStr, Vec<Option<f64>>>,
}

impl PriceList {
    /// Each entry is a type, a zone and a price.
    pub fn new<'a>(
        region: SmolStr,
        fetched_at: Timestamp,
        entries: impl IntoIterator<Item = (&'a str, &'a str, f64)>,
    ) -> Self {
        let mut by_zone = BTreeMap::<_, Vec<_>>::new();
        entries.into_iter().for_each(|(name, zone, price)| by_zone.entry(zone).or_default().push((name, price)));
        // Local zones sell few types. Put last, they lengthen only the rows of those.
        let mut columns = Vec::from_iter(by_zone);
        columns.sort_by_key(|(_, column)| Reverse(column.len()));
        let mut prices = BTreeMap::<SmolStr, Vec<_>>::new();
        for (index, (_, column)) in columns.iter().enumerate() {
            for &(name, price) in column {
                let row = prices.entry(name.into()).or_default();
                row.resize(index, None);
                row.push(Some(price));
            }
        }
        Self { region, fetched_at, zones: columns.iter().map(|&(zone, _)| zone.into()).collect(), prices }
    }

    pub fn entries(&self) -> impl Iterator<Item = (&SmolStr, &SmolStr, f64)> {
        self.prices.iter().flat_map(|(name, row)| {
            self.zones.iter().zip(row).filter_map(move |(zone, price)| Some((name, zone, (*price)?)))
        })
    }
}
