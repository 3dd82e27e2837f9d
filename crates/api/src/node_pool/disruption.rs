//! When a pool's nodes may be disrupted, and how many at a time.

use std::fmt;
use std::time::Duration;

use croner::parser::{CronParser, Seconds, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::Span;
use crate::schema::{self, rule};

/// When the pool's nodes may be removed or replaced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    /// How long a node's pods must stay unchanged before it may be consolidated, or Never.
    #[serde(default = "at_once")]
    #[schemars(!default, schema_with = "schema::span_or_never")]
    pub consolidate_after: Span,
    /// Which nodes may be consolidated.
    #[serde(default)]
    pub consolidation_policy: ConsolidationPolicy,
    /// How many nodes may be disrupted at once. The smallest active budget applies.
    #[serde(default = "default_budgets")]
    #[schemars(length(max = 50))]
    #[schemars(transform = rule("self.all(b, has(b.schedule) == has(b.duration))", "schedule and duration must be set together"))]
    pub budgets: Vec<Budget>,
}

impl Default for Disruption {
    fn default() -> Self {
        Self { consolidate_after: at_once(), consolidation_policy: Default::default(), budgets: default_budgets() }
    }
}

impl Disruption {
    /// How many of `nodes` may be disrupted for this reason now: `usize::MAX` if no budget applies. One bad budget is
    /// an error for every reason, and the caller must then allow none.
    pub fn allowed(&self, reason: DisruptionReason, nodes: usize, now: Timestamp) -> Result<usize, BadBudget> {
        self.allowed_in(&TimeZone::UTC, reason, nodes, now)
    }

    /// As [`Self::allowed`], with the schedules on the wall clock of `zone`.
    pub fn allowed_in(
        &self,
        zone: &TimeZone,
        reason: DisruptionReason,
        nodes: usize,
        now: Timestamp,
    ) -> Result<usize, BadBudget> {
        let mut least = usize::MAX;
        for budget in &self.budgets {
            let allowed = budget.allowed(nodes)?;
            if budget.time_left(now, zone)?.is_some() && budget.covers(reason) {
                least = least.min(allowed);
            }
        }
        Ok(least)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    Balanced,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum DisruptionReason {
    Underutilized,
    Empty,
    Drifted,
    Unhealthy,
}

impl DisruptionReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Underutilized => "Underutilized",
            Self::Empty => "Empty",
            Self::Drifted => "Drifted",
            Self::Unhealthy => "Unhealthy",
        }
    }
}

impl fmt::Display for DisruptionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A cap on how many nodes may be disrupted at once.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    /// A count, or a percentage of the pool's nodes that is rounded up.
    #[serde(default = "default_nodes")]
    #[schemars(!default, extend("default" = default_nodes()), pattern("^([0-9]+|([0-9]{1,2}|100)%)$"))]
    pub nodes: String,
    /// The reasons that it caps. Absent means all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50), extend("x-kubernetes-list-type" = "set"))]
    pub reasons: Vec<DisruptionReason>,
    /// When it becomes active: five cron fields in UTC, or a macro such as @daily. Absent means always.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^(@(annually|yearly|monthly|weekly|daily|midnight|hourly)|\s*\S+(\s+\S+){4}\s*)$"))]
    pub schedule: Option<String>,
    /// How long it stays active each time, in hours and minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", pattern("^([0-9]+h([0-9]+m)?|[0-9]+m)(0s)?$"))]
    pub duration: Option<Span>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum BadBudget {
    #[error("budget schedule {schedule:?} is not a cron expression: {cause}")]
    Schedule { schedule: String, cause: String },
    #[error("budget nodes {0:?} is neither a count nor a percentage")]
    Nodes(String),
}

impl Default for Budget {
    fn default() -> Self {
        Self { nodes: default_nodes(), reasons: Vec::new(), schedule: None, duration: None }
    }
}

impl Budget {
    pub fn covers(&self, reason: DisruptionReason) -> bool {
        self.reasons.is_empty() || self.reasons.contains(&reason)
    }

    /// Active from each firing, inclusive, until `duration` later, exclusive.
    pub fn is_active(&self, now: Timestamp) -> Result<bool, BadBudget> {
        Ok(self.time_left(now, &TimeZone::UTC)?.is_some())
    }

    /// How far the zone's wall clock has to go until the present window ends. `None` while it is not active.
    ///
    /// Windows lie on the wall clock, so one from midnight for 24h covers its day even when that has 23 or 25 hours.
    pub fn time_left(&self, now: Timestamp, zone: &TimeZone) -> Result<Option<Duration>, BadBudget> {
        let Some(schedule) = &self.schedule else { return Ok(Some(Duration::MAX)) };
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser.build().parse(if schedule == "@midnight" { "@daily" } else { schedule });
        let cron =
            cron.map_err(|error| BadBudget::Schedule { schedule: schedule.clone(), cause: error.to_string() })?;
        let wall = now.as_second() + i64::from(zone.to_offset(now).seconds());
        let clock = chrono::DateTime::from_timestamp(wall, 0).unwrap_or_default();
        // The search fails for a date that never comes, such as 30 February.
        let Ok(fired) = cron.find_previous_occurrence(&clock, true) else { return Ok(None) };
        let Some(length) = self.duration.as_ref().and_then(Span::duration) else { return Ok(Some(Duration::MAX)) };
        let left = length.saturating_sub(Duration::from_secs(wall.abs_diff(fired.timestamp())));
        Ok(Some(left).filter(|left| !left.is_zero()))
    }

    /// How many of `nodes` it lets go while it is active.
    pub fn allowed(&self, nodes: usize) -> Result<usize, BadBudget> {
        let number = |text: &str| text.parse::<usize>().map_err(|_| BadBudget::Nodes(self.nodes.clone()));
        match self.nodes.strip_suffix('%') {
            Some(percent) => Ok(nodes.saturating_mul(number(percent)?).div_ceil(100)),
            None => number(&self.nodes),
        }
    }
}

fn at_once() -> Span {
    Span::from_secs(0)
}

fn default_budgets() -> Vec<Budget> {
    vec![Budget::default()]
}

fn default_nodes() -> String {
    "10%".into()
}
