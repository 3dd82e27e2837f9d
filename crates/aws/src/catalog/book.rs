//! The best prices known for one capacity type, and where they come from.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use joiner_cloud::{CloudError, PriceList, PriceSource};
use smol_str::SmolStr;

use crate::api::codes;

/// A list keeps every type that it lacks from being bought, so an old one must give way in the end.
const OLDEST_RECALLED: SignedDuration = SignedDuration::from_hours(30 * 24);

/// By type and zone. On-demand prices have the zone with no name.
pub type Prices = HashMap<(SmolStr, SmolStr), f64>;

#[derive(Clone, Default)]
pub struct Book {
    fetched: Prices,
    fetched_at: Timestamp,
    /// From an earlier process.
    recalled: Prices,
    /// From the catalog file.
    pub filed: Prices,
    /// The last call failed in a way that may pass.
    is_late: bool,
}

impl Book {
    /// `None` while there are only estimates.
    pub fn real(&self) -> Option<&Prices> {
        [&self.fetched, &self.recalled, &self.filed].into_iter().find(|prices| !prices.is_empty())
    }

    pub fn note(&mut self, answer: Result<Prices, CloudError>) -> Result<(), CloudError> {
        // A denial and an empty list are answers, and asking again will not change them.
        self.is_late = answer.as_ref().is_err_and(|it| !codes::is_denial(&it.code) && it.code != codes::INCOMPLETE);
        self.fetched.extend(answer?);
        self.fetched_at = Timestamp::now();
        Ok(())
    }

    pub fn recall(&mut self, list: &PriceList, region: &str) {
        if list.region == region && Timestamp::now().duration_since(list.fetched_at) < OLDEST_RECALLED {
            self.recalled = list.entries().map(|(name, zone, price)| ((name.clone(), zone.clone()), price)).collect();
        }
    }

    pub fn source(&self, region: &SmolStr) -> PriceSource {
        let entries = self.fetched.iter().map(|((name, zone), &price)| (name.as_str(), zone.as_str(), price));
        match self.real() {
            Some(_) if self.fetched.is_empty() => PriceSource::Saved,
            Some(_) => PriceSource::Fetched(PriceList::new(region.clone(), self.fetched_at, entries)),
            None if self.is_late => PriceSource::Late,
            None => PriceSource::Unobtainable,
        }
    }
}
