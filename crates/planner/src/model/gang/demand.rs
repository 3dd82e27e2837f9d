//! Which of a gang's pods have a node, and which need room now.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Gang, GangSeats, PodSet, Source};
use crate::Snapshot;
use crate::model::{ClassId, Pod, is_held};
use smol_str::SmolStr;

#[derive(Debug, Default)]
pub struct Demand {
    /// The members that have a node which is staying.
    pub placed: GangSeats,
    /// The members that need a node, as far as the gang is owed room for them.
    pub waiting: Vec<Arc<Pod>>,
    /// What must have room. For a request these are its templates' pods, whatever its members look like, so that a
    /// member can never buy more than was asked for.
    pub wanted: Vec<Arc<Pod>>,
    /// As many pods have come as it asked for.
    pub is_consumed: bool,
}

#[derive(Default)]
struct Members<'a> {
    placed: Vec<(&'a Arc<Pod>, &'a SmolStr)>,
    /// Those that the scheduler has given up on, or whose node is going, come first.
    waiting: Vec<&'a Arc<Pod>>,
    finished: Vec<&'a Arc<Pod>>,
}

fn is_stranded(pod: &Pod) -> bool {
    pod.unschedulable || pod.node.is_some()
}

impl<'a> Members<'a> {
    fn new(cluster: &'a Snapshot, gang: &Gang, now: Timestamp) -> Self {
        let mut members = Self::default();
        for pod in cluster.members(&gang.key).filter(|pod| pod.deletion.is_none() && pod.unreadable.is_none()) {
            let node = pod.node.as_ref().or(pod.nominated_node.as_ref()).and_then(|name| cluster.nodes().get(name));
            let host = node.map(|node| cluster.claim_of(node).map_or(&node.name, |claim| &claim.name));
            match host {
                // Kueue gives a request the name of one that it has deleted, whose pods may still be there.
                _ if pod.is_terminal() => members.finished.extend((pod.created >= gang.created()).then_some(pod)),
                Some(host) if cluster.is_staying(host) || (pod.node.is_some() && is_held(cluster, pod, now)) => {
                    members.placed.push((pod, host));
                }
                _ if pod.node.is_some() && pod.is_bare() => {}
                _ => members.waiting.push(pod),
            }
        }
        members.waiting.sort_by_key(|pod| !is_stranded(pod));
        members
    }
}

impl Gang {
    pub fn demand(&self, cluster: &Snapshot, now: Timestamp) -> Demand {
        let members = Members::new(cluster, self, now);
        match self.source {
            Source::Request(_) => Demand::of_request(self.pod_sets(), self.booking.is_spent, members),
            Source::PodGroup { min_count, .. } => Demand::of_group(min_count, members),
        }
    }

    /// Whether its pods that need a node are left out of the pools' plans. Past its minimum, a group's are like any.
    pub fn keeps_its_pods(&self, cluster: &Snapshot, now: Timestamp) -> bool {
        self.request().is_some() || Members::new(cluster, self, now).placed.len() < self.size()
    }
}

impl Demand {
    fn of_group(min_count: usize, Members { placed, waiting, .. }: Members) -> Self {
        let lacking = min_count.saturating_sub(placed.len());
        let mut demand = Self { is_consumed: lacking == 0, ..Self::default() };
        placed.into_iter().for_each(|(pod, host)| seat(&mut demand.placed, pod.class.kin, host));
        // With fewer pods than its minimum, no node would let it start.
        if waiting.len() >= lacking && waiting.first().is_some_and(|pod| is_stranded(pod)) {
            demand.waiting = waiting.into_iter().take(lacking).cloned().collect();
            demand.wanted = demand.waiting.clone();
        }
        demand
    }

    fn of_request(sets: &[PodSet], is_spent: bool, Members { placed, waiting, finished }: Members) -> Self {
        let (mut demand, mut open) = (Self::default(), sets.iter().map(|set| set.count).collect::<Vec<_>>());
        for (pod, host) in placed {
            take(sets, &mut open, pod).into_iter().for_each(|set| seat(&mut demand.placed, set.pod.class.kin, host));
        }
        for pod in waiting.into_iter().filter(|pod| !is_spent || is_stranded(pod)) {
            if let Some(set) = take(sets, &mut open, pod) {
                demand.waiting.push(pod.clone());
                demand.wanted.push(set.pod.clone());
            }
        }
        finished.into_iter().for_each(|pod| _ = take(sets, &mut open, pod));
        for (set, &unborn) in sets.iter().zip(&open).filter(|_| !is_spent) {
            demand.wanted.extend(std::iter::repeat_n(&set.pod, unborn).cloned());
        }
        demand.is_consumed = demand.wanted.is_empty();
        demand
    }

    /// The booked seats that no member has taken, on hosts that are staying.
    pub fn vacancies(&self, cluster: &Snapshot, booked: &GangSeats) -> GangSeats {
        let vacant = |(kin, hosts): (&ClassId, &BTreeMap<SmolStr, u32>)| {
            let taken = |host| self.placed.get(kin).and_then(|hosts| hosts.get(host)).copied().unwrap_or(0);
            let left = hosts.iter().map(|(host, count)| (host, count.saturating_sub(taken(host))));
            let left = left.filter(|&(host, count)| count > 0 && cluster.is_staying(host));
            (*kin, left.map(|(host, count)| (host.clone(), count)).collect())
        };
        booked.iter().map(vacant).collect()
    }
}

pub(crate) fn seat(seats: &mut GangSeats, kin: ClassId, host: &SmolStr) {
    *seats.entry(kin).or_default().entry(host.clone()).or_default() += 1;
}

/// Counts a member against its pod set. The API does not say which that is, and admission may have changed the pod, so
/// it is the one that the pod is most like. `None` if that has all of its pods.
fn take<'s>(sets: &'s [PodSet], open: &mut [usize], pod: &Pod) -> Option<&'s PodSet> {
    let distance = |set: &PodSet| {
        let (own, asked) = (&pod.class, &set.pod.class);
        let names = || own.requests.iter().chain(asked.requests.iter()).map(|(name, _)| name);
        let amounts = names().filter(|name| own.requests.get(name) != asked.requests.get(name)).count();
        let labels = asked.labels.iter().filter(|(key, value)| own.labels.get(*key) != Some(value)).count();
        (amounts, labels, own.node_terms != asked.node_terms)
    };
    let index = match sets {
        [_] => 0,
        // Of sets that are equally like it, one that is full is the last choice.
        _ => (0..sets.len()).min_by_key(|&index| (distance(&sets[index]), open[index] == 0))?,
    };
    open[index] = open[index].checked_sub(1)?;
    Some(&sets[index])
}
