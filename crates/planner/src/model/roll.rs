//! The record of a pool's roll. The pool's owner keeps it on the NodePool, and every other replica goes by it alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Roll {
    /// What has changed, in words that are the same in every pool that shares the change.
    pub edits: BTreeSet<String>,
    pub started: Timestamp,
    /// When `edits` last grew.
    pub edited: Timestamp,
    /// When it started, or was last done with a node.
    pub moved: Timestamp,
    pub done: usize,
    /// Some pods have been moved, and their successors have stayed Ready.
    pub is_proven: bool,
    /// The drifted nodes, and those on probation. None once the roll has ended.
    pub left: usize,
    /// By claim.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub probations: BTreeMap<SmolStr, Probation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// The drifted claims on which successors have failed. No other goes before them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub bad: BTreeSet<SmolStr>,
}

/// Lasts from when a command commits to remove a drifted node until its Ready pods have successors that stay Ready.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Probation {
    /// How the workloads of those pods stood before the drain, by namespace and by a digest of their owner.
    pub before: BTreeMap<SmolStr, BTreeMap<SmolStr, Readiness>>,
    /// When that was noted.
    pub at: Timestamp,
    /// How many seconds a successor has to become Ready.
    pub patience: u32,
    /// Since when pods have been missing that have no successor at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vacant: Option<Timestamp>,
    /// Since when no successor has been awaited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sound: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stuck>,
}

/// How many of a workload's pods are Ready, and how many are not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readiness(pub u32, pub u32);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stuck {
    /// Before its drain.
    Waiting,
    Draining,
    /// After it, on this pod.
    Successor(String),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Halt {
    pub pool: SmolStr,
    pub pod: String,
    /// `None` if it has found none.
    pub node: Option<SmolStr>,
}

impl Roll {
    /// Whether both are under way for the same change.
    pub fn shares_an_edit_with(&self, other: &Self) -> bool {
        self.left > 0 && other.left > 0 && !self.edits.is_disjoint(&other.edits)
    }

    /// With no more waiting for the successors that are overdue. `None` if there are none.
    pub fn released(&self) -> Option<Self> {
        let mut released = Self { halt: None, bad: BTreeSet::new(), ..self.clone() };
        released.probations.retain(|_, probation| !probation.has_failed());
        released.done += self.probations.len() - released.probations.len();
        (released != *self).then_some(released)
    }
}

impl Probation {
    /// A pod that has failed must stay Ready for a while, as one in a crash loop is Ready now and then.
    pub fn holds_place(&self) -> bool {
        self.sound.is_none() || self.has_failed()
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stuck, Some(Stuck::Successor(_)))
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.node {
            Some(node) => write!(f, "pod {} is not Ready on the new node {node}", self.pod)?,
            None => write!(f, "pod {} has found no node", self.pod)?,
        }
        write!(f, ", after a drain in NodePool {}", self.pool)
    }
}

/// How many nodes drift may take at once, over all pools.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaveSize {
    Nodes(usize),
    Percent(usize),
}

impl WaveSize {
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(most) => most,
            Self::Percent(percent) => nodes * percent / 100,
        }
    }
}

impl Default for WaveSize {
    /// The share of a cluster beyond which repair, too, takes trouble for a common cause.
    fn default() -> Self {
        Self::Percent(20)
    }
}

impl FromStr for WaveSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let size = match text.trim().strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Nodes),
        };
        size.ok_or("expected a number of nodes, or a share from 0% to 100%")
    }
}
