//! Commands take turns at a PodDisruptionBudget.
//!
//! A node leaves its load balancers as soon as it is deleted, long before the Eviction API is asked. So the allowance
//! is counted here, over every pool. A command that is ready first notes on its claims that it drains next, and looks
//! again once the watch has passed that note. Of two that do so at once, at least one sees the other. The younger then
//! takes its note back, and the older goes when it has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joiner_api::labels::annotations;
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Claim, ClassId, Key, Node, Pdb, Pod, due, is_held};

/// Why a command that is otherwise ready does not delete its nodes.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Queued {
    #[error("it waits its turn at PodDisruptionBudget {pdb}, after node {node}")]
    Behind { pdb: Key, node: SmolStr },
    #[error("it waits for PodDisruptionBudget {pdb} to allow its evictions")]
    Exhausted { pdb: Key },
}

/// Whether the claim carries the note of the command that is removing it.
pub fn has_turn(claim: &Claim) -> bool {
    claim.leaving_by().is_some_and(|command| claim.annotation(annotations::DRAINS_NEXT) == Some(command.id.as_str()))
}

/// What a pod's node means for the command that is asking.
#[derive(PartialEq)]
enum Place {
    Own,
    Staying,
    /// It is being drained, or an older command drains it next.
    Ahead,
    /// A younger command has noted that it drains next.
    Contending,
    /// It is being drained, but the pod may stay for ever, which must not stop every roll.
    Parked,
}

type Placing<'f> = dyn Fn(&Node, &Pod) -> Place + 'f;

/// One budget's pods, by where they are.
struct Tally<'a> {
    pdb: &'a Pdb,
    needed: u32,
    healthy: u32,
    /// Healthy, on nodes that stay.
    serving: u32,
    ahead: Vec<&'a SmolStr>,
    contending: Vec<&'a SmolStr>,
    parked: Vec<&'a SmolStr>,
    /// Some pod that is ahead is on its way.
    is_moving: bool,
}

/// How the budgets of one command's pods stand.
pub(super) struct Queue<'a>(Vec<Tally<'a>>);

impl<'a> Queue<'a> {
    /// `command` is an id, and `needed` what it takes from each budget. No wait would open one that forbids all.
    pub fn of(cluster: &'a Snapshot, command: &str, needed: &BTreeMap<Key, u32>, now: Timestamp) -> Self {
        Self::placing(cluster, needed, now, &|node, pod| place(cluster, command, node, pod, now))
    }

    /// As it would be for a command that removed this node.
    pub fn unmarked(cluster: &'a Snapshot, own: &Node, needed: &BTreeMap<Key, u32>, now: Timestamp) -> Self {
        let place = |node: &Node, pod: &Pod| {
            if node.name == own.name { Place::Own } else { place(cluster, "", node, pod, now) }
        };
        Self::placing(cluster, needed, now, &place)
    }

    fn placing(cluster: &'a Snapshot, needed: &BTreeMap<Key, u32>, now: Timestamp, place: &Placing) -> Self {
        let pdbs = needed.iter().map(|(key, &needed)| (&*cluster.pdbs[key], needed));
        let open = pdbs.filter(|(pdb, _)| !pdb.forbids_all);
        Self(open.map(|(pdb, needed)| Tally::of(cluster, place, pdb, needed, now)).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The drains that go first, whatever this command does, and those whose evictions a status does not show yet.
    pub fn ahead(&self) -> Option<Queued> {
        let stale = |tally: &Tally| {
            (tally.lag() > 0 && !tally.allows(0)).then(|| Queued::Exhausted { pdb: tally.pdb.key.clone() })
        };
        self.0.iter().find_map(|tally| tally.behind(&[]).or_else(|| stale(tally)))
    }

    /// A budget at which only held pods are ahead, so that the wait may never end.
    pub fn behind_held(&self) -> Option<Key> {
        self.0.iter().find(|tally| !tally.is_moving && tally.behind(&[]).is_some()).map(|tally| tally.pdb.key.clone())
    }

    /// The same drains, with the younger commands that have yet to go or to give way.
    pub fn contested(&self) -> Option<Queued> {
        self.0.iter().find_map(|tally| tally.behind(&tally.contending))
    }

    /// The budgets whose pods are still coming back from other evictions.
    pub fn recovering(&self) -> impl Iterator<Item = &Key> {
        let pdbs = self.0.iter().map(|tally| tally.pdb);
        pdbs.filter(|pdb| pdb.allowed == 0 && pdb.healthy < pdb.expected).map(|pdb| &pdb.key)
    }
}

impl<'a> Tally<'a> {
    fn of(cluster: &'a Snapshot, place: &Placing, pdb: &'a Pdb, needed: u32, now: Timestamp) -> Self {
        let (ahead, contending, parked) = Default::default();
        let mut tally = Self { pdb, needed, healthy: 0, serving: 0, ahead, contending, parked, is_moving: false };
        let mut selected = BTreeMap::<ClassId, bool>::new();
        let from = cluster.pods().range(Key::new(pdb.key.namespace.clone(), "")..).map(|(_, pod)| pod);
        for pod in from.take_while(|pod| pod.key.namespace == pdb.key.namespace) {
            let is_own = *selected.entry(pod.class.id).or_insert_with(|| pdb.selector.matches(&pod.class.labels));
            let name = pod.node.as_ref().filter(|_| is_own && pod.is_active());
            let Some(node) = name.and_then(|name| cluster.nodes().get(name)) else { continue };
            let (place, healthy) = (place(node, pod), u32::from(pod.ready == Some(true)));
            tally.healthy += healthy;
            match place {
                Place::Staying => tally.serving += healthy,
                Place::Own => {}
                _ if !pod.is_drained(now) || pdb.exempts(pod) => {}
                Place::Ahead => {
                    tally.ahead.push(&node.name);
                    tally.is_moving = tally.is_moving || !is_held(cluster, pod, now);
                }
                Place::Contending => tally.contending.push(&node.name),
                Place::Parked => tally.parked.push(&node.name),
            }
        }
        tally
    }

    /// The pods that the budget's status still counts, although they have gone.
    fn lag(&self) -> u32 {
        self.pdb.healthy.saturating_sub(self.healthy)
    }

    fn allows(&self, others: usize) -> bool {
        others + self.needed as usize <= self.pdb.allowed.saturating_sub(self.lag()) as usize
    }

    /// With no other drain, a node may hold more pods than the budget allows, since it is drained pod by pod.
    fn behind(&self, rivals: &[&'a SmolStr]) -> Option<Queued> {
        // A parked pod uses none of the allowance, but it is behind no load balancer either.
        let parked = if self.serving == 0 { &self.parked[..] } else { &[] };
        let others = self.ahead.len() + rivals.len() + parked.len();
        let node = self.ahead.first().or(rivals.first()).or(parked.first()).filter(|_| !self.allows(others))?;
        Some(Queued::Behind { pdb: self.pdb.key.clone(), node: SmolStr::clone(node) })
    }
}

fn place(cluster: &Snapshot, command: &str, node: &Node, pod: &Pod, now: Timestamp) -> Place {
    let claim = cluster.claim_of(node);
    let record = claim.and_then(|claim| claim.leaving_by());
    if record.is_some_and(|record| record.id == command) {
        return Place::Own;
    }
    if claim.is_some_and(|claim| claim.is_deleting()) || node.deletion.is_some() {
        let is_parked = due(cluster, node, now).is_none() && is_held(cluster, pod, now);
        return if is_parked { Place::Parked } else { Place::Ahead };
    }
    if claim.is_some_and(|claim| claim.is_rebooting()) {
        return Place::Ahead;
    }
    match record.filter(|_| claim.is_some_and(|claim| has_turn(claim))) {
        Some(other) if other.id.as_str() < command => Place::Ahead,
        Some(_) => Place::Contending,
        None => Place::Staying,
    }
}
