//! Keeps the model's pods those of the real cluster, without the comings and goings that Karpenter itself causes.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use smol_str::SmolStr;

use crate::Snapshot;
use crate::decide::adopt;
use crate::model::{ClassId, Key, Pod};

/// From the end of an evicted pod's grace period. A StatefulSet makes the next pod only after the last has gone.
const SUCCESSOR_WITHIN: SignedDuration = SignedDuration::from_secs(30);

pub(super) struct Demand {
    /// By kin and key: the pods that Karpenter has evicted, with their uids. Each keeps its place in the model for a
    /// successor, until the time given.
    vacancies: BTreeMap<(ClassId, Key), (SmolStr, Timestamp)>,
}

#[derive(Default)]
pub(super) struct Change {
    pub has_arrivals: bool,
    pub has_departures: bool,
    /// From real nodes that were being drained.
    pub evictions: u64,
}

impl Demand {
    /// `cluster` has the real pods, and those of the real nodes that the model keeps.
    pub fn new(cluster: &mut Snapshot) -> Self {
        for pod in cluster.pods().clone().values() {
            let node = pod.node.clone().filter(|node| cluster.nodes().contains_key(node));
            if !is_demand(pod) || (node.is_none() && pod.class.is_tied_to_node()) {
                cluster.remove_pod(&pod.key);
            } else {
                cluster.put_pod(placed(pod, node, pod.bound_at));
            }
        }
        Self { vacancies: BTreeMap::new() }
    }

    pub fn follow(&mut self, cluster: &mut Snapshot, before: &Snapshot, real: &Snapshot, now: Timestamp) -> Change {
        let (mut change, mut arrivals) = (Change::default(), Vec::new());
        for key in real.pods_changed_since(before) {
            let [old, new] = [before, real].map(|it| it.pods().get(key).filter(|pod| is_demand(pod)));
            if old.or(new).is_some_and(|pod| pod.class.is_tied_to_node()) {
                follow_tied(cluster, key, new.map(AsRef::as_ref));
                continue;
            }
            if let Some(new) = new.filter(|new| old.is_some_and(|old| old.uid == new.uid)) {
                succeed(cluster, key, new, now);
                continue;
            }
            match old {
                Some(old) if was_evicted(old, before, real) => {
                    let grace = SignedDuration::from_secs(old.grace_period_seconds.clamp(0, 3600));
                    let until = now + grace + SUCCESSOR_WITHIN;
                    self.vacancies.insert((old.class.kin, key.clone()), (old.uid.clone(), until));
                    change.evictions += 1;
                }
                Some(_) => change.has_departures |= depart(cluster, key, now),
                None => {}
            }
            arrivals.extend(new);
        }
        for pod in arrivals {
            if !self.take_vacancy(pod).is_some_and(|forerunner| succeed(cluster, &forerunner, pod, now)) {
                cluster.put_pod(placed(pod, outside_host(cluster, pod), Some(now)));
                change.has_arrivals = true;
            }
        }
        for ((_, key), (uid, _)) in self.vacancies.extract_if(.., |_, (_, until)| *until <= now) {
            if cluster.pods().get(&key).is_some_and(|pod| pod.uid == uid) {
                change.has_departures |= depart(cluster, &key, now);
            }
        }
        change
    }

    /// A pod with a name or volumes of its own takes only the place of its namesake.
    fn take_vacancy(&mut self, pod: &Pod) -> Option<Key> {
        let (kin, is_unique) = (pod.class.kin, pod.class.is_owned_by("StatefulSet") || !pod.volume_claims.is_empty());
        let mut of_kin = self.vacancies.range((kin, Key::default())..).take_while(|((own, _), _)| *own == kin);
        let namesake = self.vacancies.get_key_value(&(kin, pod.key.clone()));
        let found = namesake.or_else(|| of_kin.next().filter(|_| !is_unique))?.0.clone();
        self.vacancies.remove(&found);
        Some(found.1)
    }
}

/// One that the scheduler has yet to try may be gated, or another scheduler's.
fn is_demand(pod: &Pod) -> bool {
    pod.is_active() && (pod.node.is_some() || (pod.unschedulable && !pod.class.is_tied_to_node()))
}

/// Whether a pod has started is the real fleet's affair. Here it runs as soon as it has a node.
pub(super) fn placed(pod: &Pod, node: Option<SmolStr>, bound_at: Option<Timestamp>) -> Pod {
    Pod {
        phase: if node.is_some() { "Running" } else { "Pending" }.into(),
        ready: node.is_some().then_some(true),
        unschedulable: node.is_none(),
        nominated_node: None,
        bound_at: bound_at.filter(|_| node.is_some()),
        node,
        ..pod.clone()
    }
}

/// The pod's real node, if that belongs to no pool and has room in the model too.
fn outside_host(cluster: &Snapshot, pod: &Pod) -> Option<SmolStr> {
    let node = cluster.nodes().get(pod.node.as_ref()?).filter(|node| node.pool().is_none())?;
    let mut requests = cluster.tenants(&node.name).map(|tenants| tenants.requests.clone()).unwrap_or_default();
    requests.add(&pod.class.requests);
    requests.fits_in(&node.allocatable).then(|| node.name.clone())
}

/// The pools' nodes get their daemons from the DaemonSets, as they outlive the real ones.
fn follow_tied(cluster: &mut Snapshot, key: &Key, new: Option<&Pod>) {
    let is_outside = |pod: &Pod| {
        pod.node.as_ref().and_then(|node| cluster.nodes().get(node)).is_some_and(|node| node.pool().is_none())
    };
    match new {
        Some(pod) if is_outside(pod) => drop(cluster.put_pod(pod.clone())),
        None if cluster.pods().get(key).is_some_and(|pod| is_outside(pod)) => drop(cluster.remove_pod(key)),
        _ => {}
    }
}

/// Gives `pod` the place, the age and the moves of the model's pod `key`. False if there is none.
fn succeed(cluster: &mut Snapshot, key: &Key, pod: &Pod, now: Timestamp) -> bool {
    let Some(own) = cluster.pods().get(key).cloned() else { return false };
    let (moves, node) = (cluster.moves_of(&own, now), own.node.clone().or_else(|| outside_host(cluster, pod)));
    cluster.remove_pod(key);
    cluster.put_pod(Pod { created: own.created, ..placed(pod, node, own.bound_at.or(Some(now))) });
    if moves > 0 {
        cluster.set_moves(&pod.key, moves);
    }
    true
}

fn was_evicted(pod: &Pod, before: &Snapshot, real: &Snapshot) -> bool {
    let has_finished = real.pods().get(&pod.key).is_some_and(|it| it.uid == pod.uid && it.deletion.is_none());
    let claim = pod.node.as_ref().and_then(|node| before.claim_of(before.nodes().get(node)?));
    !has_finished && claim.is_some_and(|claim| real.claims().get(&claim.name).is_none_or(|claim| claim.is_deleting()))
}

/// Starts its node's `consolidateAfter` anew. False if the model has no such pod.
fn depart(cluster: &mut Snapshot, key: &Key, now: Timestamp) -> bool {
    let Some(pod) = cluster.remove_pod(key) else { return false };
    if let Some(claim) = pod.node.as_ref().and_then(|node| cluster.claim_of(cluster.nodes().get(node)?)).cloned() {
        adopt::amend(cluster, &claim, |it| it.status.get_or_insert_default().last_pod_event_time = Some(Time(now)));
    }
    true
}
