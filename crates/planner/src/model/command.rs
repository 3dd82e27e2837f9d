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
}

/// Why nodes are disrupted. What each reason means is in its [`Method`](crate::disruption::Method).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Underutilized,
    Empty,
    Drifted,
}

impl Reason {
    /// In the order in which they are decided. Empty nodes go first, so that no pod is moved onto one.
    pub const ALL: &[Self] = &[Self::Empty, Self::Drifted, Self::Underutilized];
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
