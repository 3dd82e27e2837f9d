//! The switch that stops voluntary disruption.
//!
//! It is a Lease that nobody holds. Joiner may read Leases wherever it runs, and no chart or GitOps tool owns this one.
//! Each pause is an annotation of its own, so two people who pause at once lose nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

const OF_ALL: &str = "joiner.sh/pause";
const OF_POOL: &str = "pause.joiner.sh/";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pauses {
    pub all: Option<Paused>,
    pub pools: BTreeMap<SmolStr, Paused>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paused {
    pub since: Option<Timestamp>,
    /// `None` lasts until it is resumed.
    pub until: Option<Timestamp>,
    pub reason: String,
    /// The pools that have been resumed from a pause of all.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub except: BTreeSet<SmolStr>,
}

impl Pauses {
    pub const LEASE: &str = "joiner-pause";

    /// The annotation that pauses a pool, or all of them.
    pub fn annotation(pool: Option<&str>) -> String {
        pool.map_or(OF_ALL.into(), |pool| format!("{OF_POOL}{pool}"))
    }

    /// Whoever wrote a value that cannot be read meant to pause, so that is what it does.
    pub fn new<'a>(annotations: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut pauses = Self::default();
        for (key, text) in annotations {
            let read = || serde_json::from_str(text).unwrap_or_default();
            match key.strip_prefix(OF_POOL) {
                Some(pool) => drop(pauses.pools.insert(pool.into(), read())),
                None if key == OF_ALL => pauses.all = Some(read()),
                None => {}
            }
        }
        pauses
    }

    /// Of those that cover the pool, the one that lasts longest.
    pub fn of(&self, pool: &str, now: Timestamp) -> Option<&Paused> {
        let covering = self.all.iter().filter(|all| !all.except.contains(pool)).chain(self.pools.get(pool));
        covering.filter(|paused| paused.holds(now)).max_by_key(|paused| paused.until.unwrap_or(Timestamp::MAX))
    }
}

impl Paused {
    pub fn holds(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

impl fmt::Display for Paused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.until {
            Some(until) => write!(f, "disruption is paused until {until:.0}")?,
            None => f.write_str("disruption is paused until `joiner resume`")?,
        }
        if self.reason.is_empty() { Ok(()) } else { write!(f, " ({})", self.reason) }
    }
}
