//! Nodes to remove, nodes to launch in their place, and where each pod goes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Action, Claim, ClassId, Key, Move};
use crate::schedule::{Launch, Placement};

#[derive(Debug, Clone, Default)]
pub struct Proposal {
    pub candidates: Vec<Arc<Claim>>,
    pub action: Action,
    /// The longest that a repair's drain may take.
    pub grace_seconds: Option<u64>,
    /// If the node is terminated first, these only show what provisioning will then buy.
    pub launches: Vec<Launch>,
    /// The pods that move to nodes that exist.
    pub placements: Vec<Placement>,
    /// The pods of `launches` and `placements`, in an order in which kube-scheduler could bind them.
    pub order: Vec<Key>,
    /// The same moves by candidate and class, as a command records them.
    pub transfers: BTreeMap<SmolStr, Vec<Transfer>>,
    /// Dollars an hour, of the candidates and of the launches.
    pub price_before: f64,
    pub price_after: f64,
    /// For each pool of the candidates that has the `Balanced` policy.
    pub balanced_scores: Vec<(SmolStr, f64)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Transfer {
    pub class: ClassId,
    pub count: u32,
    pub to: Destination,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    /// A claim's name, or a Node's if it has no claim.
    Host(SmolStr),
    /// An index into [`Proposal::launches`].
    Launch(usize),
}

impl Transfer {
    /// `replacement_names` are in step with the proposal's launches.
    pub fn to_move(&self, cluster: &Snapshot, replacement_names: &[SmolStr]) -> Move {
        let to = match &self.to {
            Destination::Host(name) => name.clone(),
            Destination::Launch(index) => replacement_names[*index].clone(),
        };
        Move { class: self.class, kin: Some(cluster.kin_of(self.class)), count: self.count, to }
    }

    pub(super) fn tally(pods: impl Iterator<Item = (ClassId, Destination)>) -> Vec<Self> {
        let mut counts: BTreeMap<_, u32> = BTreeMap::new();
        pods.for_each(|pod| *counts.entry(pod).or_default() += 1);
        counts.into_iter().map(|((class, to), count)| Self { class, count, to }).collect()
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.action == Action::Reboot {
            return f.write_str("a reboot in place");
        }
        let plural = if self.candidates.len() == 1 { "" } else { "s" };
        let saving = self.price_before - self.price_after;
        let verb = if saving < 0.0 { "adds" } else { "saves" };
        let digits = if saving.abs() < 0.1 { 3 } else { 2 };
        let (from, to, amount) = (self.candidates.len(), self.launches.len(), saving.abs());
        write!(f, "{from} node{plural} to {to}, {verb} ${amount:.digits$}/h")?;
        if self.action == Action::TerminateFirst { f.write_str(", terminating first") } else { Ok(()) }
    }
}
