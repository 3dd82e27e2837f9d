//! The record of a voluntary disruption, stored as JSON on each claim that it removes so that it outlives a restart.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{ClassId, Snapshot};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    /// Also its rank: of two commands that conflict, the greater id backs off.
    pub id: SmolStr,
    /// The pool whose actors run it.
    pub pool: SmolStr,
    pub reason: Reason,
    pub phase: Phase,
    pub started: Timestamp,
    /// How many claims carry this record when it is whole.
    pub candidates: usize,
    /// The names that its replacement claims have, or are about to have.
    pub replacements: Vec<SmolStr>,
    /// Where the pods of this claim's node are to go.
    pub moves: Vec<Move>,
    #[serde(default, skip_serializing_if = "Action::is_usual")]
    pub action: Action,
    /// The longest that a repair's drain may take.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u64>,
}

/// What is done to the nodes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    /// They are deleted once their pods have room elsewhere.
    #[default]
    Remove,
    /// The node holds the only place for its successor, which is launched as any other once that is free.
    TerminateFirst,
    /// It is never stored in a command, as the claim's own condition says it.
    Reboot,
}

impl Action {
    fn is_usual(&self) -> bool {
        *self == Self::Remove
    }
}

/// The feature gates that bear on disruption.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Gates {
    pub repair: bool,
    pub reboot: bool,
    pub terminate_first_drift: bool,
    pub terminate_first_repair: bool,
}

/// Why nodes are disrupted. What each reason means is in its [`Method`](crate::disruption::Method).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Underutilized,
    Empty,
    Drifted,
    Unhealthy,
}

impl Reason {
    /// In the order in which they are decided. Broken and empty nodes go first, so that no pod is moved onto one.
    pub const ALL: &[Self] = &[Self::Unhealthy, Self::Empty, Self::Drifted, Self::Underutilized];
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// Marked, but not yet checked against what happened meanwhile. Nothing is launched for its pods.
    Tentative,
    /// Checked. The node is deleted once every replacement is initialized.
    Committed,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub class: ClassId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kin: Option<ClassId>,
    pub count: u32,
    /// A claim's name, or a Node's if it has no claim.
    pub to: SmolStr,
}

impl Move {
    pub fn kin(&self, cluster: &Snapshot) -> ClassId {
        self.kin.unwrap_or_else(|| cluster.kin_of(self.class))
    }
}
