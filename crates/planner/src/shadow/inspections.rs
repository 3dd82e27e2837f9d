//! What each node has shown, for as long as that says something about the next one.
//!
//! A node's findings go when its class is edited. They outlive the node only until a later one of its pool, type and
//! capacity type has been compared, so what is kept is bounded by the fleet and by the kinds of node that it has had.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::{hash, labels};
use smol_str::SmolStr;

use super::{Check, Coverage, Mismatch};
use crate::Snapshot;
use crate::model::{Claim, Pool};

#[derive(Debug, Clone, Default)]
pub struct Inspections(BTreeMap<SmolStr, OfClass>);

#[derive(Debug, Clone, Default)]
struct OfClass {
    hash: String,
    /// By claim, as is the next.
    nodes: BTreeMap<SmolStr, Inspection>,
    launches: BTreeMap<SmolStr, Inspection>,
    /// By pool, as are labels, taints, tenancy and reservations.
    compared: BTreeMap<SmolStr, Compared>,
}

#[derive(Debug, Clone)]
struct Compared {
    /// As it was when the counts began. They prove nothing of another template.
    pool: Arc<Pool>,
    nodes: usize,
    launches: usize,
}

#[derive(Debug, Clone)]
struct Inspection {
    /// The pool, the instance type and the capacity type.
    kind: [SmolStr; 3],
    created: Timestamp,
    mismatches: Vec<Mismatch>,
}

impl Inspections {
    /// Forgets what no longer says anything. It must have seen a class before that class's nodes are noted.
    pub fn follow(&mut self, cluster: &Snapshot) {
        self.0.retain(|name, _| cluster.node_classes.contains_key(name));
        for (name, class) in &cluster.node_classes {
            let (own, hash) = (self.0.entry(name.clone()).or_default(), hash::class_hash(&class.spec));
            if own.hash != hash {
                *own = OfClass { hash, ..OfClass::default() };
            }
            [&mut own.nodes, &mut own.launches].into_iter().for_each(|all| prune(all, cluster));
            let mut earlier = std::mem::take(&mut own.compared);
            for pool in cluster.pools.values().filter(|pool| pool.node_class() == name) {
                let is_current = |it: &Compared| it.pool.object.spec.template == pool.object.spec.template;
                let afresh = || Compared { pool: pool.clone(), nodes: 0, launches: 0 };
                own.compared
                    .insert(pool.name.clone(), earlier.remove(&pool.name).filter(is_current).unwrap_or_else(afresh));
            }
        }
    }

    /// Replaces what the Node showed before.
    pub fn note_node(&mut self, claim: &Claim, mismatches: Vec<Mismatch>) {
        if let Some(own) = self.0.get_mut(claim.node_class()) {
            let is_new = note(&mut own.nodes, claim, mismatches);
            own.compared.entry(claim.pool.clone()).and_modify(|it| it.nodes += usize::from(is_new));
        }
    }

    pub fn note_launch(&mut self, claim: &Claim, mismatches: Vec<Mismatch>) {
        if let Some(own) = self.0.get_mut(claim.node_class()) {
            let is_new = note(&mut own.launches, claim, mismatches);
            own.compared.entry(claim.pool.clone()).and_modify(|it| it.launches += usize::from(is_new));
        }
    }

    pub fn has_node(&self, claim: &Claim) -> bool {
        self.0.get(claim.node_class()).is_some_and(|own| own.nodes.contains_key(&claim.name))
    }

    pub fn mismatches(&self) -> Vec<Mismatch> {
        let all = self.0.values().flat_map(|own| own.nodes.values().chain(own.launches.values()));
        Mismatch::gather(all.flat_map(|inspection| inspection.mismatches.iter().cloned()))
    }

    /// Without the dry runs.
    pub fn coverage(&self, cluster: &Snapshot) -> Vec<Coverage> {
        let of = |pool: &Pool| {
            let compared = self.0.get(pool.node_class()).and_then(|own| own.compared.get(&pool.name));
            Coverage {
                name: pool.name.clone(),
                nodes: cluster.claims_in(&pool.name).filter(|claim| claim.is_launched()).count(),
                nodes_compared: compared.map_or(0, |it| it.nodes),
                launches_compared: compared.map_or(0, |it| it.launches),
                dry_runs_passed: 0,
            }
        };
        cluster.pools.values().map(|pool| of(pool)).collect()
    }
}

/// Answers whether the claim is new.
fn note(all: &mut BTreeMap<SmolStr, Inspection>, claim: &Claim, mismatches: Vec<Mismatch>) -> bool {
    let kind = [labels::NODE_POOL, labels::INSTANCE_TYPE, labels::CAPACITY_TYPE];
    let kind = kind.map(|key| claim.label(key).unwrap_or_default().into());
    all.insert(claim.name.clone(), Inspection { kind, created: claim.created(), mismatches }).is_none()
}

fn prune(all: &mut BTreeMap<SmolStr, Inspection>, cluster: &Snapshot) {
    let by_kind = all.iter().map(|(name, it)| (&it.kind, (it.created, name.clone()))).into_grouping_map();
    let newest: BTreeSet<_> = by_kind.max().into_values().map(|(_, name)| name).collect();
    all.retain(|name, it| {
        let lives = cluster.claims().contains_key(name);
        // The class's selection tells whether the next node would get the same image.
        it.mismatches.retain(|mismatch| lives || mismatch.check != Check::Image);
        lives || (newest.contains(name) && !it.mismatches.is_empty() && cluster.pools.contains_key(&it.kind[0]))
    });
}
