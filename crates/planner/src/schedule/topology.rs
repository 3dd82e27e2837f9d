//! Counts of pods by domain, and the rules that read them: spread, affinity and anti-affinity by any key but hostname.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::tally::Counter;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// The domain may already hold `above_least` more pods than the emptiest.
    Spread {
        counter: Counter,
        above_least: u32,
        min_domains: u32,
    },
    /// With `may_open`, the first pod of all may go anywhere.
    Near {
        counter: Counter,
        may_open: bool,
    },
    Apart {
        counter: Counter,
    },
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Counts(BTreeMap<SmolStr, Domain>);

/// A pod on a node that is yet to be chosen may or may not pass a spread's node filter, so counts are ranges.
#[derive(Debug, Clone, Copy, Default)]
struct Domain {
    at_least: i32,
    at_most: i32,
    /// How many nodes and pools make the domain exist for a spread.
    sources: i32,
}

impl Counts {
    pub fn add_source(&mut self, domain: &SmolStr, change: i32) {
        self.domain(domain).sources += change;
    }

    pub fn add_pods(&mut self, domain: &SmolStr, change: i32, certain: bool) {
        let domain = self.domain(domain);
        domain.at_most += change;
        domain.at_least += if certain { change } else { 0 };
    }

    pub fn at_most(&self, domain: Option<&str>) -> i32 {
        domain.and_then(|domain| self.0.get(domain)).map_or(0, |domain| domain.at_most)
    }

    fn least(&self, min_domains: u32) -> i32 {
        let existing = self.0.values().filter(|domain| domain.sources > 0);
        let (count, least) = existing.fold((0, i32::MAX), |(count, least), d| (count + 1, least.min(d.at_least)));
        if count < min_domains.max(1) { 0 } else { least }
    }

    fn domain(&mut self, name: &SmolStr) -> &mut Domain {
        self.0.entry(name.clone()).or_default()
    }
}

impl Rule {
    pub fn counter(self) -> Counter {
        match self {
            Self::Spread { counter, .. } | Self::Near { counter, .. } | Self::Apart { counter } => counter,
        }
    }

    /// `domain` is the node's value of the rule's key.
    pub fn allows(self, counts: &Counts, domain: Option<&str>) -> bool {
        let here = counts.at_most(domain);
        match self {
            Self::Apart { .. } => here == 0,
            _ if domain.is_none() => false,
            Self::Near { may_open, .. } => here > 0 || (may_open && counts.0.values().all(|other| other.at_most == 0)),
            Self::Spread { above_least, min_domains, .. } => {
                i64::from(here) - i64::from(counts.least(min_domains)) <= i64::from(above_least)
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Spread { .. } => "topology spread",
            Self::Near { .. } => "pod affinity",
            Self::Apart { .. } => "pod anti-affinity",
        }
    }
}
