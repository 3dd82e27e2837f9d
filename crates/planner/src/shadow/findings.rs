//! All that a shadow has found, as it serves it and `joiner report` reads it.
//!
//! Fields that are called plain hold only Joiner's and AWS's own words, so a redacted report keeps them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Enough to go and look at.
const NODES_NAMED: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    /// The shadow's own.
    pub version: String,
    pub cluster: String,
    /// When the watch began, and how far it has got.
    pub since: Timestamp,
    pub until: Timestamp,
    /// How much of that time it could not see the cluster. Neither bill counts it.
    #[serde(default)]
    pub blind_seconds: u32,
    pub pools: Vec<Coverage>,
    pub mismatches: Vec<Mismatch>,
    pub gaps: Vec<Gap>,
    pub replacements: Vec<Replacement>,
    pub fleets: Fleets,
}

/// How much of one pool has been checked, since its template or its class was last edited.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub name: SmolStr,
    /// Those that it has now.
    pub nodes: usize,
    pub nodes_compared: usize,
    pub launches_compared: usize,
    pub dry_runs_passed: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    /// Joiner cannot read an object, or would not use it.
    Object,
    /// What a class's selectors find.
    Selection,
    Allocatable,
    Labels,
    Image,
    Price,
    LaunchTemplate,
    UserData,
    DryRun,
    /// Pods that run, and for which Joiner would find no node.
    Pods,
    /// Nodes that only Joiner holds to have drifted.
    Drift,
    /// The planner panicked.
    Planner,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mismatch {
    pub check: Check,
    /// It stands in the way of a swap. Otherwise it is a warning.
    pub blocks: bool,
    /// Of the object that it is about. Plain.
    pub kind: SmolStr,
    pub name: SmolStr,
    /// Plain.
    pub field: String,
    /// The part of the field that the user has named, such as the key of a tag.
    pub item: Option<String>,
    /// `None` where that side has nothing.
    pub joiner: Option<String>,
    pub found: Option<String>,
    /// Of the node that these values are from. Plain.
    pub instance_type: Option<SmolStr>,
    /// How many nodes show it, and the first few.
    pub node_count: usize,
    pub nodes: Vec<SmolStr>,
}

/// Something that could not be checked.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub kind: GapKind,
    pub detail: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GapKind {
    /// The shadow's copy of the cluster is not current.
    Cluster,
    Selection,
    Instances,
    LaunchTemplates,
    Prices,
    DryRuns,
    /// A launch has passed its dry runs but for the fleet's, which had no template to name.
    Fleets,
    /// Some have neither nodes nor a compared launch.
    Pools,
    /// The cloud has no templates, prices of its own or dry runs.
    Simulated,
}

/// A node that Joiner would replace or remove if it took over now.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub node: SmolStr,
    pub pool: SmolStr,
    /// Plain, as is the next.
    pub instance_type: SmolStr,
    pub reason: SmolStr,
    pub message: Option<String>,
    pub pods: usize,
    /// Karpenter has marked it as drifted too.
    pub already_drifted: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Fleets {
    pub karpenter: Tally,
    /// A model.
    pub joiner: Tally,
    /// Oldest first, at even steps.
    pub history: Vec<Sample>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub nodes: usize,
    pub spot_nodes: usize,
    /// The whole bill now, in dollars an hour.
    pub hourly: f64,
    /// Dollars since the watch began.
    pub spent: f64,
    pub evictions: u64,
}

/// The mean hourly bills from this time to the next sample's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Timestamp,
    pub karpenter: f64,
    pub joiner: f64,
}

impl Mismatch {
    /// One that blocks a swap, as yet without values or nodes.
    pub fn new(check: Check, kind: &str, name: &str, field: impl Into<String>) -> Self {
        let (kind, name, field) = (kind.into(), name.into(), field.into());
        let (item, joiner, found, instance_type, node_count, nodes) = Default::default();
        Self { check, blocks: true, kind, name, field, item, joiner, found, instance_type, node_count, nodes }
    }

    pub fn of_class(check: Check, class: &str, field: impl Into<String>) -> Self {
        Self::new(check, "EC2NodeClass", class, field)
    }

    pub fn between(self, joiner: Option<impl ToString>, found: Option<impl ToString>) -> Self {
        Self { joiner: joiner.map(|it| it.to_string()), found: found.map(|it| it.to_string()), ..self }
    }

    /// With what Joiner or AWS says in place of two values.
    pub fn saying(self, words: impl ToString) -> Self {
        Self { joiner: Some(words.to_string()), ..self }
    }

    pub fn blocking_if(self, blocks: bool) -> Self {
        Self { blocks, ..self }
    }

    pub fn on(self, node: SmolStr, instance_type: Option<&str>) -> Self {
        Self { node_count: 1, nodes: vec![node], instance_type: instance_type.map(Into::into), ..self }
    }

    /// Makes one of those that differ only in their nodes and values. Those that block come first.
    pub fn gather(all: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut gathered = BTreeMap::<_, Self>::new();
        for it in all {
            let key = (!it.blocks, it.check, it.kind.clone(), it.name.clone(), it.field.clone(), it.item.clone());
            let first = gathered.entry(key).or_insert_with(|| Self { node_count: 0, nodes: Vec::new(), ..it.clone() });
            first.node_count += it.node_count;
            first.nodes.extend(it.nodes);
            first.nodes.truncate(NODES_NAMED);
        }
        gathered.into_values().collect()
    }
}

impl Findings {
    /// Where a shadow serves them, on its metrics port.
    pub const PATH: &str = "/shadow";
}
