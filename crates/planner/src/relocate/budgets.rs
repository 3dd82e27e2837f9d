//! Sums what a set of nodes takes from the pools' budgets and from each PDB.

use std::collections::BTreeMap;

use super::Allowance;
use super::simulator::Candidate;
use crate::Snapshot;
use crate::model::{Key, guarded_evictions};
use crate::schedule::Inputs;

/// What the pools' budgets and the PDBs still allow.
#[derive(Clone)]
pub(super) struct BudgetsLeft<'l> {
    cluster: &'l Snapshot,
    all: &'l [Candidate],
    evictions: &'l [BTreeMap<Key, u32>],
    nodes: Allowance,
    used: BTreeMap<Key, u32>,
}

impl<'l> BudgetsLeft<'l> {
    /// `evictions` are in step with the candidates.
    pub fn new(
        inputs: Inputs<'l>,
        all: &'l [Candidate],
        evictions: &'l [BTreeMap<Key, u32>],
        nodes: &Allowance,
    ) -> Self {
        let (cluster, mut used) = (inputs.cluster, BTreeMap::new());
        // A PDB shows nothing of a command until its drain begins.
        let claims = cluster.claims().values().filter(|_| evictions.iter().any(|guarded| !guarded.is_empty()));
        for claim in claims.filter(|claim| claim.leaving_by().is_some() && !claim.is_deleting()) {
            for (pdb, count) in guarded_evictions(cluster, claim, inputs.now) {
                *used.entry(pdb).or_default() += count;
            }
        }
        Self { cluster, all, evictions, nodes: nodes.clone(), used }
    }

    /// One node alone may hold more pods than a PDB allows at once, since its drain goes pod by pod.
    pub fn allows(&self, set: &[usize]) -> bool {
        let within = self.longest_run(set.iter().copied()).count() == set.len();
        let is_first = |&[index]: &[usize; 1]| self.has_node_left(index) && self.contested_pdb(index).is_none();
        within || set.try_into().is_ok_and(is_first)
    }

    /// A PDB of the node's pods that other nodes are already using.
    pub fn contested_pdb(&self, index: usize) -> Option<&Key> {
        self.evictions[index].keys().find(|pdb| self.used.contains_key(*pdb))
    }

    fn has_node_left(&self, index: usize) -> bool {
        self.nodes.get(&self.all[index].claim.pool).is_some_and(|&left| left > 0)
    }

    fn fits(&self, index: usize) -> bool {
        let is_allowed =
            |(pdb, count): (&Key, &u32)| self.used.get(pdb).unwrap_or(&0) + count <= self.cluster.pdbs[pdb].allowed;
        self.has_node_left(index) && self.evictions[index].iter().all(is_allowed)
    }

    pub fn spend(&mut self, set: &[usize]) {
        for &index in set {
            self.nodes.entry(self.all[index].claim.pool.clone()).and_modify(|left| *left -= 1);
            for (pdb, count) in &self.evictions[index] {
                *self.used.entry(pdb.clone()).or_default() += count;
            }
        }
    }

    /// The nodes of `order` that can go together, skipping those that cannot.
    pub fn longest_run(&self, order: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let mut after = self.clone();
        order.filter(move |&index| after.fits(index).then(|| after.spend(&[index])).is_some())
    }
}
