//! How the model's nodes come and go.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::{NodeClaim, conditions, hash, taints};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use smol_str::{SmolStr, format_smolstr};

use super::Model;
use super::demand::placed;
use crate::decide::{adopt, launch};
use crate::lifecycle::CLASS_STAMP;
use crate::model::{Claim, Key, Node, Pod, due};
use crate::schedule::{Daemon, Launch, Placement};
use crate::{Catalog, Snapshot};

/// Keeps the pools' nodes that work or whose drain is stuck, and the nodes of no pool. The rest is decided again.
pub(super) fn inherit(cluster: &mut Snapshot, now: Timestamp) {
    let real = cluster.clone();
    for claim in real.claims().values() {
        cluster.remove_claim(&claim.name);
    }
    for node in real.nodes().values().filter(|node| node.pool().is_some()) {
        let is_stuck = || real.pods_on(&node.name).iter().any(|pod| is_held(&real, node, pod, now));
        match real.claim_of(node).filter(|claim| claim.is_initialized() && node.is_ready()) {
            Some(claim) if claim.is_deleting() && is_stuck() => drop(cluster.put_claim(Claim::clone(claim))),
            Some(claim) if !claim.is_deleting() => {
                let taints = node.taints.iter().filter(|taint| taint.key != taints::DISRUPTED).cloned().collect();
                cluster.put_node(Node { taints, ..Node::clone(node) });
                let mut free = Claim::clone(claim);
                free.command = None;
                cluster.put_claim(free);
            }
            _ => drop(cluster.remove_node(&node.name)),
        }
    }
}

/// Whether a drain must wait for the pod. The planner's own holds look ahead, to buy room in time.
fn is_held(cluster: &Snapshot, node: &Node, pod: &Pod, now: Timestamp) -> bool {
    let is_guarded = || cluster.pdbs_of(pod).any(|pdb| pdb.allowed == 0 && !pdb.exempts(pod));
    pod.is_reschedulable()
        && (pod.is_protected(now) || is_guarded())
        && due(cluster, node, now).is_none_or(|due| now < due.at)
}

fn daemons(cluster: &Snapshot) -> Vec<(Key, Daemon)> {
    cluster.daemon_sets.values().map(|set| (set.key.clone(), Daemon::of(cluster, set))).collect()
}

impl Model {
    /// Takes over what has changed in the nodes of no pool, in the protection of inherited ones, and in the DaemonSets.
    pub(super) fn follow_nodes(&mut self, real: &Snapshot) {
        let before = self.real.clone();
        for node in before.nodes().values().filter(|it| it.pool().is_none() && !real.nodes().contains_key(&it.name)) {
            self.remove_node(&node.name);
        }
        let is_new = |node: &&Arc<Node>| before.nodes().get(&node.name).is_none_or(|old| !Arc::ptr_eq(old, node));
        for node in real.nodes().values().filter(is_new) {
            match self.cluster.nodes().get(&node.name).cloned() {
                _ if node.pool().is_none() => drop(self.cluster.put_node(Node::clone(node))),
                // Its pool's label came late.
                Some(own) if own.pool().is_none() => self.remove_node(&node.name),
                Some(own) if own.uid == node.uid => {
                    self.cluster.put_node(Node { do_not_disrupt: node.do_not_disrupt, ..Node::clone(&own) });
                }
                _ => {}
            }
        }
        let sizes = |all: &[(Key, Daemon)]| all.iter().map(|(_, it)| it.class.requests.clone()).collect_vec();
        let current = daemons(real);
        if before.daemon_sets != real.daemon_sets || sizes(&daemons(&before)) != sizes(&current) {
            for node in self.cluster.nodes().clone().values().filter(|node| node.pool().is_some()) {
                let old = self.cluster.pods_on(&node.name).iter().filter(|pod| pod.class.is_daemon()).cloned();
                old.collect_vec().iter().for_each(|pod| drop(self.cluster.remove_pod(&pod.key)));
                launch::run_daemons(&mut self.cluster, &current, node).ok();
            }
        }
    }

    /// Removes the nodes whose drain is over, and drains those that have expired or lost their pool.
    pub(super) fn end_nodes(&mut self) {
        let now = self.now;
        for claim in self.cluster.claims().clone().values().filter(|claim| claim.is_deleting()) {
            self.evict(claim);
        }
        for (name, _) in self.leaving.extract_if(.., |_, end| *end < now).collect_vec() {
            if let Some(claim) = self.cluster.claims().get(&name).cloned() {
                self.remove_node(&self.cluster.node_name(&claim));
                self.cluster.remove_claim(&name);
            }
        }
        for claim in self.cluster.claims().clone().values().filter(|claim| !claim.is_deleting()) {
            let has_expired = claim.object.spec.expire_after.after(claim.created()).is_some_and(|end| end <= now);
            if has_expired || !self.cluster.pools.contains_key(&claim.pool) {
                self.drain(claim, false);
            }
        }
    }

    /// It stays on the bill and in the budget for as long as the real thing would take.
    pub(super) fn drain(&mut self, claim: &Claim, awaits_replacement: bool) {
        let now = self.now;
        let mut object = claim.object.clone();
        object.metadata.deletion_timestamp = Some(Time(now));
        if let Ok(deleted) = Claim::new(object) {
            self.cluster.put_claim(deleted);
        }
        let start = if awaits_replacement { self.pace.start } else { Default::default() };
        self.leaving.insert(claim.name.clone(), now + start + self.pace.drain);
        self.evict(claim);
    }

    /// Evicts at once all pods that are not held. The node's time to drain runs from when it last had a pod.
    fn evict(&mut self, claim: &Claim) {
        let now = self.now;
        let end = self.leaving.entry(claim.name.clone()).or_insert(now);
        let Some(node) = self.cluster.node_of(claim).cloned() else { return };
        for pod in self.cluster.pods_on(&node.name).to_vec().iter().filter(|pod| pod.is_reschedulable()) {
            *end = (*end).max(now + self.pace.drain);
            if !is_held(&self.cluster, &node, pod, now) {
                let moves = self.cluster.moves_of(pod, now) + 1;
                self.cluster.put_pod(Pod { created: now, ..placed(pod, None, None) });
                self.cluster.set_moves(&pod.key, moves);
                self.evictions += 1;
            }
        }
    }

    pub(super) fn place(&mut self, catalog: &Catalog, launches: &[Launch], placements: &[Placement]) {
        for Placement { pod, host } in placements {
            self.bind(&pod.key, self.cluster.host_name(host));
        }
        for launch in launches {
            self.buy(catalog, |name| launch.to_claim(name), &launch.pods);
        }
    }

    /// The pods of a launch that fails go on waiting.
    pub(super) fn buy(&mut self, catalog: &Catalog, claim_named: impl FnOnce(&str) -> NodeClaim, pods: &[Arc<Pod>]) {
        self.purchases += 1;
        // No real object has a space in its name.
        let (name, now) = (format_smolstr!("new {}", self.purchases), self.now);
        let object = claim_named(&name);
        let Ok(unlaunched) = Claim::new(object.clone()) else { return };
        if launch::join(&mut self.cluster, catalog, self.settings.options, object, now).is_err() {
            return;
        }
        let (claim, ready) = (self.cluster.claims()[&name].clone(), now + self.pace.start);
        let class = self.cluster.node_classes.get(claim.node_class()).cloned();
        adopt::amend(&mut self.cluster, &claim, |object| {
            let status = object.status.get_or_insert_default();
            // No search touches a node before it has initialized.
            let initialized = status.conditions.iter_mut().filter(|it| it.type_ == conditions::INITIALIZED);
            initialized.for_each(|condition| condition.last_transition_time = Time(ready));
            // With these it drifts when its class or its image changes.
            if let Some(class) = class {
                status.image_id = class.image_for(&claim.labels).map(|image| image.id.clone());
                let stamp = CLASS_STAMP.of(&hash::class_stamp(&class)).into_iter();
                object.metadata.annotations.get_or_insert_default().extend(stamp.map(|(key, it)| (key.into(), it)));
            }
        });
        pods.iter().for_each(|pod| self.bind(&pod.key, name.clone()));
        self.launches.push(unlaunched);
    }

    /// A pod that only holds room, as a CapacityBuffer's does, is not in the cluster. One that is held stays.
    fn bind(&mut self, pod: &Key, node: SmolStr) {
        if let Some(pod) = self.cluster.pods().get(pod).filter(|pod| pod.node.is_none()) {
            self.cluster.put_pod(placed(pod, Some(node), Some(self.now)));
        }
    }

    fn remove_node(&mut self, name: &str) {
        for pod in self.cluster.pods_on(name).to_vec() {
            match pod.class.is_tied_to_node() {
                true => self.cluster.remove_pod(&pod.key),
                false => self.cluster.put_pod(placed(&pod, None, None)),
            };
        }
        self.cluster.remove_node(name);
    }
}
