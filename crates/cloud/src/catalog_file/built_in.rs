//! A catalog that needs no file.

use jiff::Timestamp;
use smol_str::format_smolstr;

use super::{CatalogFile, ListedType};
use crate::stand_in::{bundled_types, digest};
use crate::{TypeFacts, currency, estimate_price_in};

/// What follows the region's name in the name of each zone.
const ZONES: [char; 3] = ['a', 'b', 'c'];

impl CatalogFile {
    /// What the simulated cloud sells: the bundled types in three zones, at estimated prices.
    pub fn built_in(region: &str) -> Self {
        Self::estimate(bundled_types(), region)
    }

    pub(crate) fn estimate(mut types: Vec<TypeFacts>, region: &str) -> Self {
        types.sort_by(|a, b| a.name.cmp(&b.name));
        Self {
            region: region.into(),
            saved_at: Timestamp::UNIX_EPOCH,
            currency: currency(region).into(),
            estimated: true,
            types: types.into_iter().map(|facts| priced(facts, region)).collect(),
        }
    }
}

/// Spot costs 30% to 50% of on-demand, by family and zone.
fn priced(facts: TypeFacts, region: &str) -> ListedType {
    let on_demand = estimate_price_in(&facts, region);
    let in_zone = |letter| {
        let zone = format_smolstr!("{region}{letter}");
        let percent = 30 + digest(&format!("{}/{zone}", facts.family())) % 21;
        (zone, Some((on_demand * percent as f64 * 100.0).ceil() / 1e4))
    };
    ListedType { zones: ZONES.map(in_zone).into(), on_demand: Some(on_demand), facts }
}
