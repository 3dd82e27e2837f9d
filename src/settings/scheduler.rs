//! `SCHEDULER_CONFIG`: what kube-scheduler is configured to do, which cannot be read from the cluster.

use std::str::FromStr;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::{labels, validation};
use joiner_planner::model::{Selector, Spread};
use serde::Deserialize;

/// As many as a pod may have preferences.
const MOST_CONSTRAINTS: usize = 32;

#[derive(Debug, Clone, Default)]
pub struct SchedulerConfig {
    pub default_spreads: Arc<[Spread]>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Document {
    pod_topology_spread: Option<Plugin>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Plugin {
    default_constraints: Option<Vec<Constraint>>,
}

/// It has no `labelSelector`, which kube-scheduler refuses here too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Constraint {
    max_skew: u32,
    topology_key: String,
    when_unsatisfiable: Unsatisfiable,
    min_domains: Option<u32>,
    node_affinity_policy: Option<Policy>,
    node_taints_policy: Option<Policy>,
    /// kube-scheduler accepts it here, and then replaces the selector that it made.
    #[serde(rename = "matchLabelKeys")]
    _match_label_keys: Option<Vec<String>>,
}

#[derive(PartialEq, Deserialize)]
enum Unsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(PartialEq, Deserialize)]
enum Policy {
    Honor,
    Ignore,
}

impl FromStr for SchedulerConfig {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let document: Option<Document> = serde_saphyr::from_str(text).map_err(|error| error.to_string())?;
        let constraints = document.and_then(|it| it.pod_topology_spread?.default_constraints).unwrap_or_default();
        if constraints.len() > MOST_CONSTRAINTS {
            return Err(format!("expected at most {MOST_CONSTRAINTS} defaultConstraints"));
        }
        let default_spreads: Arc<[Spread]> = constraints.into_iter().map(Constraint::spread).try_collect()?;
        match default_spreads.iter().duplicates_by(|it| (&it.key, it.required)).next() {
            Some(twice) => Err(format!("two constraints on {} have the same whenUnsatisfiable", twice.key)),
            None => Ok(Self { default_spreads: default_spreads.clone() }),
        }
    }
}

impl Constraint {
    fn spread(self) -> Result<Spread, String> {
        let key = &self.topology_key;
        if !validation::is_qualified_name(key) {
            return Err(format!("the topologyKey {key:?} is not a label's name"));
        }
        if self.max_skew == 0 {
            return Err(format!("the maxSkew on {key} must be 1 or more"));
        }
        Ok(Spread {
            key: labels::normalize(key).into(),
            selector: Selector::default(),
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            required: self.when_unsatisfiable == Unsatisfiable::DoNotSchedule,
            honors_affinity: self.node_affinity_policy != Some(Policy::Ignore),
            honors_taints: self.node_taints_policy == Some(Policy::Honor),
        })
    }
}
