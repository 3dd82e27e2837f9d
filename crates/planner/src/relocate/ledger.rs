//! Sums what a set of nodes takes from the pools' budgets and from each PDB.

use std::collections::BTreeMap;

use super::Allowance;
use super::simulator::Candidate;
use crate::Snapshot;
use crate::model::Key;
use crate::schedule::Inputs;

/// How many evictions removing the node takes from each PDB.
pub(super) fn guarded_evictions(inputs: Inputs, candidate: &Candidate) -> BTreeMap<Key, u32> {
    let (cluster, mut counts) = (inputs.cluster, BTreeMap::new());
    let pods = cluster.node_of(&candidate.claim).map_or(&[][..], |node| cluster.pods_on(&node.name));
    for pod in pods.iter().filter(|pod| pod.is_active() && pod.is_drained(inputs.now)) {
        for pdb in cluster.pdbs_of(pod).filter(|pdb| !pdb.exempts(pod)) {
            *counts.entry(pdb.key.clone()).or_default() += 1;
        }
    }
    counts
}

/// What the pools' budgets and the PDBs still allow.
#[derive(Clone)]
pub(super) struct Ledger<'l> {
    cluster: &'l Snapshot,
    all: &'l [Candidate],
    evictions: &'l [BTreeMap<Key, u32>],
    nodes: Allowance,
    used: BTreeMap<&'l Key, u32>,
}

impl<'l> Ledger<'l> {
    /// `evictions` are in step with the candidates.
    pub fn new(
        cluster: &'l Snapshot,
        all: &'l [Candidate],
        evictions: &'l [BTreeMap<Key, u32>],
        nodes: &Allowance,
    ) -> Self {
        Self { cluster, all, evictions, nodes: nodes.clone(), used: BTreeMap::new() }
    }

    /// One node alone may hold more pods than a PDB allows at once, since its drain goes pod by pod.
    pub fn allows(&self, set: &[usize]) -> bool {
        let within = self.longest_run(set.iter().copied()).count() == set.len();
        let is_first = |&[index]: &[usize; 1]| {
            self.has_node_left(index) && self.evictions[index].keys().all(|pdb| !self.used.contains_key(pdb))
        };
        within || set.try_into().is_ok_and(is_first)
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
                *self.used.entry(pdb).or_default() += count;
            }
        }
    }

    /// The nodes of `order` that can go together, skipping those that cannot.
    pub fn longest_run(&self, order: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        let mut after = self.clone();
        order.filter(move |&index| after.fits(index).then(|| after.spend(&[index])).is_some())
    }
}
