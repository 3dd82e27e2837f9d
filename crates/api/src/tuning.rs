//! The opt-in `joiner.sh/` annotations of a NodePool. They are on the pool's own metadata, so no hash covers them.
//!
//! A value that cannot be read is listed in [`Tuning::bad`] and leaves its field at the default. In a list, the entries
//! that can be read still count.

mod freeze;
mod limits;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::tz::TimeZone;
use kube::ResourceExt;

pub use self::freeze::Freeze;
pub use self::limits::{BadLimit, DOLLARS_PER_HOUR, GroupMax, LimitGroup};
pub use self::values::{Jitter, parse_count, parse_duration, parse_switch, parse_time_zone};
use crate::NodePool;
use crate::ec2_node_class::IMAGE_MIN_AGE;

pub const BUDGET_TIME_ZONE: &str = "joiner.sh/budget-time-zone";
pub const BUDGET_FREEZE: &str = "joiner.sh/budget-freeze";
pub const BUDGET_NODES_PER_HOUR: &str = "joiner.sh/budget-nodes-per-hour";
pub const BUDGET_ZONES_AT_ONCE: &str = "joiner.sh/budget-zones-at-once";
pub const EXPIRE_AFTER: &str = "joiner.sh/expire-after";
pub const EXPIRE_JITTER: &str = "joiner.sh/expire-jitter";
pub const EVICTION_PRICE: &str = "joiner.sh/eviction-price";
pub const HEADROOM: &str = "joiner.sh/headroom";
pub const CONSOLIDATE_MIN_AGE: &str = "joiner.sh/consolidate-min-age";
pub const EVICT_SURGE: &str = "joiner.sh/evict-surge";
pub const LIMIT_GROUP: &str = "joiner.sh/limit-group";
pub const LIMIT_GROUP_MAX: &str = "joiner.sh/limit-group-max";
pub const SPOT_AVOID_RECLAIMED: &str = "joiner.sh/spot-avoid-reclaimed";
pub const SPOT_REPLACE_ON_ADVICE: &str = "joiner.sh/spot-replace-on-advice";
pub const DRIFT_TERMINATE_FIRST: &str = "joiner.sh/drift-terminate-first";
pub const ROLL_ORDER: &str = "joiner.sh/roll-order";
pub const LOAD_BALANCER_WAIT: &str = "joiner.sh/load-balancer-wait";

pub const ALL: [&str; 17] = [
    BUDGET_TIME_ZONE,
    BUDGET_FREEZE,
    BUDGET_NODES_PER_HOUR,
    BUDGET_ZONES_AT_ONCE,
    EXPIRE_AFTER,
    EXPIRE_JITTER,
    EVICTION_PRICE,
    HEADROOM,
    CONSOLIDATE_MIN_AGE,
    EVICT_SURGE,
    LIMIT_GROUP,
    LIMIT_GROUP_MAX,
    SPOT_AVOID_RECLAIMED,
    SPOT_REPLACE_ON_ADVICE,
    DRIFT_TERMINATE_FIRST,
    ROLL_ORDER,
    LOAD_BALANCER_WAIT,
];

/// Each node of the last hour is noted in an annotation, and those have a limited size.
const MOST_PER_HOUR: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tuning {
    /// The zone of the budgets' schedules and of the freeze dates. `None` is UTC.
    pub budget_time_zone: Option<TimeZone>,
    pub budget_freeze: Vec<Freeze>,
    pub budget_nodes_per_hour: Option<usize>,
    /// At least 1.
    pub budget_zones_at_once: Option<usize>,
    /// Never zero.
    pub expire_after: Option<Duration>,
    pub expire_jitter: Jitter,
    /// In dollars.
    pub eviction_price: Option<f64>,
    /// From 0 to 1.
    pub headroom: Option<f64>,
    pub consolidate_min_age: Option<Duration>,
    pub evict_surge: bool,
    /// Sorted by name, each once.
    pub limit_groups: Vec<LimitGroup>,
    pub spot_avoid_reclaimed: bool,
    pub spot_replace_on_advice: bool,
    pub drift_terminate_first: bool,
    /// Lower numbers roll first, and pools without one last.
    pub roll_order: Option<usize>,
    pub load_balancer_wait: Option<Duration>,
    pub bad: Vec<BadValue>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {value:?} is ignored: {cause}", annotation.escape_debug())]
pub struct BadValue {
    pub annotation: String,
    /// The whole value, or the one entry of a list. Cut short if it is long.
    pub value: String,
    pub cause: String,
}

impl BadValue {
    pub fn new(annotation: &str, value: &str, cause: impl Into<String>) -> Self {
        Self { annotation: annotation.into(), value: value.chars().take(80).collect(), cause: cause.into() }
    }
}

impl Tuning {
    fn parse(annotations: Option<&BTreeMap<String, String>>) -> Self {
        let Some(annotations) = annotations else { return Self::default() };
        let mut reader = Reader { annotations, bad: Vec::new() };
        reader.check_names();
        let tuning = Self {
            budget_time_zone: reader.one(BUDGET_TIME_ZONE, parse_time_zone),
            budget_freeze: reader.list(BUDGET_FREEZE, str::parse),
            budget_nodes_per_hour: reader.one(BUDGET_NODES_PER_HOUR, parse_hourly),
            budget_zones_at_once: reader.one(BUDGET_ZONES_AT_ONCE, |text| parse_count(text, 1)),
            expire_after: reader.one(EXPIRE_AFTER, values::parse_lifetime),
            expire_jitter: reader.one(EXPIRE_JITTER, str::parse).unwrap_or_default(),
            eviction_price: reader.one(EVICTION_PRICE, values::parse_dollars),
            headroom: reader.one(HEADROOM, values::parse_share),
            consolidate_min_age: reader.one(CONSOLIDATE_MIN_AGE, parse_duration),
            evict_surge: reader.switch(EVICT_SURGE),
            limit_groups: limits::read(&mut reader),
            spot_avoid_reclaimed: reader.switch(SPOT_AVOID_RECLAIMED),
            spot_replace_on_advice: reader.switch(SPOT_REPLACE_ON_ADVICE),
            drift_terminate_first: reader.switch(DRIFT_TERMINATE_FIRST),
            roll_order: reader.one(ROLL_ORDER, |text| parse_count(text, 0)),
            load_balancer_wait: reader.one(LOAD_BALANCER_WAIT, parse_duration),
            bad: Vec::new(),
        };
        if let Some(text) = reader.get(EXPIRE_JITTER).filter(|_| reader.get(EXPIRE_AFTER).is_none()) {
            reader.bad.push(BadValue::new(EXPIRE_JITTER, text, format!("it needs {EXPIRE_AFTER}")));
        }
        Self { bad: reader.bad, ..tuning }
    }

    pub fn of(pool: &NodePool) -> Self {
        let mut tuning = Self::parse(pool.metadata.annotations.as_ref());
        let deadline = &pool.spec.template.spec.expire_after;
        let earliest = tuning.expire_after.map(|after| after - tuning.expire_jitter.within(after));
        if earliest.zip(deadline.duration()).is_some_and(|(earliest, deadline)| earliest >= deadline) {
            let text = pool.annotations().get(EXPIRE_AFTER).map_or("", String::as_str);
            let cause = format!("the template's expireAfter of {deadline} comes first");
            tuning.bad.push(BadValue::new(EXPIRE_AFTER, text, cause));
            tuning.expire_after = None;
        }
        tuning
    }

    pub fn time_zone(&self) -> TimeZone {
        self.budget_time_zone.clone().unwrap_or(TimeZone::UTC)
    }
}

fn parse_hourly(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| *count <= MOST_PER_HOUR);
    count.ok_or_else(|| format!("it is not a whole number from 0 to {MOST_PER_HOUR}"))
}

struct Reader<'a> {
    annotations: &'a BTreeMap<String, String>,
    bad: Vec<BadValue>,
}

impl<'a> Reader<'a> {
    fn get(&self, key: &str) -> Option<&'a str> {
        self.annotations.get(key).map(|text| text.trim())
    }

    fn one<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Option<T> {
        let text = self.get(key)?;
        self.keep(key, text, parse(text))
    }

    fn switch(&mut self, key: &str) -> bool {
        self.one(key, parse_switch).unwrap_or(false)
    }

    fn list<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T, String>) -> Vec<T> {
        let text = self.get(key).unwrap_or_default();
        entries(text, ',').filter_map(|entry| self.keep(key, entry, parse(entry))).collect()
    }

    fn keep<T>(&mut self, key: &str, text: &str, parsed: Result<T, String>) -> Option<T> {
        parsed.map_err(|cause| self.bad.push(BadValue::new(key, text, cause))).ok()
    }

    /// A misspelt freeze would otherwise fail in silence. Only the family's own subjects are looked at.
    fn check_names(&mut self) {
        let subject = |key: &'a str| key.split_once('-').map(|(subject, _)| subject);
        let is_of_family = |key| ALL.into_iter().filter_map(subject).any(|known| Some(known) == subject(key));
        for (key, value) in self.annotations {
            if key == IMAGE_MIN_AGE {
                self.bad.push(BadValue::new(key, value, "it belongs on the EC2NodeClass"));
            } else if is_of_family(key) && !ALL.contains(&key.as_str()) {
                self.bad.push(BadValue::new(key, value, "there is no such annotation"));
            }
        }
    }
}

fn entries(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split([separator, '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}
