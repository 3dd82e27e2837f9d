//! Gangs, their pods, and the hosts that they have booked.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use jiff::Timestamp;
use smol_str::SmolStr;

use super::Snapshot;
use crate::model::buffer::POD_TEMPLATE;
use crate::model::{Booking, Claim, Gang, GangKey, GangKind, Key, Node, Pod};

#[derive(Debug, Clone, Default)]
pub(super) struct Gangs {
    all: OrdMap<GangKey, Arc<Gang>>,
    /// The pods that name a gang, whether or not it exists.
    members: OrdMap<GangKey, OrdMap<Key, Arc<Pod>>>,
    by_host: OrdMap<SmolStr, OrdSet<GangKey>>,
}

impl Gangs {
    pub(super) fn enrol(&mut self, pod: &Arc<Pod>) {
        if let Some(gang) = pod.gang.as_deref() {
            self.members.entry(gang.clone()).or_default().insert(pod.key.clone(), pod.clone());
        }
    }

    pub(super) fn strike(&mut self, pod: &Pod) {
        if let Some(gang) = pod.gang.as_deref()
            && self.members.get_mut(gang).is_some_and(|all| all.remove(&pod.key).is_some() && all.is_empty())
        {
            self.members.remove(gang);
        }
    }
}

impl Snapshot {
    /// Its templates may be put before it or after. Answers with the gang that it replaces.
    pub fn put_gang(&mut self, mut gang: Gang) -> Option<Arc<Gang>> {
        gang.resolve(|key| self.workloads.get(&(POD_TEMPLATE.into(), key.clone())));
        let old = self.remove_gang(&gang.key);
        gang.pod_sets().iter().for_each(|set| drop(self.share_class(&set.pod.class)));
        for host in gang.booking.hosts() {
            self.gangs.by_host.entry(host.clone()).or_default().insert(gang.key.clone());
        }
        self.gangs.all.insert(gang.key.clone(), gang.into());
        old
    }

    pub fn remove_gang(&mut self, key: &GangKey) -> Option<Arc<Gang>> {
        let gang = self.gangs.all.remove(key)?;
        gang.pod_sets().iter().for_each(|set| _ = self.release_class(set.pod.class.id));
        for host in gang.booking.hosts() {
            if self.gangs.by_host.get_mut(host).is_some_and(|all| all.remove(key).is_some() && all.is_empty()) {
                self.gangs.by_host.remove(host);
            }
        }
        Some(gang)
    }

    /// As if the record had been written.
    pub fn rebook(&mut self, gang: &Gang, booking: Booking) {
        self.put_gang(Gang { booking, ..gang.clone() });
    }

    pub(super) fn reshape_requests(&mut self, template: &Key) -> bool {
        let first = GangKey { kind: GangKind::Request, key: Key::new(template.namespace.clone(), "") };
        let beside = self.gangs.all.range(first..).map(|(_, gang)| gang);
        let beside = beside.take_while(|gang| gang.key.key.namespace == template.namespace);
        let shaped = beside.filter(|gang| gang.request().is_some_and(|it| it.is_shaped_by(&template.name)));
        let shaped: Vec<_> = shaped.cloned().collect();
        shaped.iter().for_each(|gang| drop(self.put_gang(Gang::clone(gang))));
        !shaped.is_empty()
    }

    pub fn gangs(&self) -> &OrdMap<GangKey, Arc<Gang>> {
        &self.gangs.all
    }

    pub fn members(&self, gang: &GangKey) -> impl Iterator<Item = &Arc<Pod>> + use<'_> {
        self.gangs.members.get(gang).into_iter().flat_map(OrdMap::values)
    }

    /// Whether some pod of the gang is still on a node. One that a dead node never lets end does not count.
    pub fn is_running(&self, gang: &GangKey, now: Timestamp) -> bool {
        self.members(gang).any(|pod| pod.node.is_some() && pod.is_drained(now))
    }

    /// Tells the pods that get their room through their gang, and from no pool's plan.
    pub fn kept_by_gangs(&self, now: Timestamp) -> impl FnMut(&Pod) -> bool {
        let mut known = BTreeMap::new();
        move |pod| {
            let gang = pod.gang.as_deref().and_then(|key| self.gangs.all.get(key));
            gang.is_some_and(|gang| *known.entry(&gang.key).or_insert_with(|| gang.keeps_its_pods(self, now)))
        }
    }

    /// A gang whose record names the host.
    pub fn booker(&self, host: &str) -> Option<&GangKey> {
        self.gangs.by_host.get(host)?.get_min()
    }

    /// A gang that has booked the node, or runs there. A request may be deleted once its pods are bound, and then the
    /// nodes that were bought for it stay until the last of those ends.
    ///
    /// A node whose room another pod has taken stays too, for as long as the gang keeps empty room. kube-scheduler would
    /// move that pod to the next booked node, which would then be bought again as well.
    pub fn holder<'a>(&'a self, claim: &'a Claim, node: &Node, now: Timestamp) -> Option<&'a GangKey> {
        let is_gang =
            |key: &&GangKey| self.gangs.all.get(*key).map_or(key.kind == GangKind::Request, |gang| gang.is_served());
        let mut tenants = self.pods_on(&node.name).iter().filter(|pod| pod.is_active());
        let is_needed = |key: &&GangKey| match self.gangs.all.get(*key) {
            Some(gang) => !gang.booking.is_spent && !gang.booking.seats.is_empty(),
            None => self.is_running(key, now),
        };
        self.booker(&claim.name)
            .or_else(|| tenants.find_map(|pod| pod.gang.as_deref().filter(is_gang)))
            .or_else(|| claim.gang.as_deref().filter(is_needed))
    }

    /// The room that is set aside for pods that are not there yet, each with its host.
    pub fn booked_room(&self, now: Timestamp) -> Vec<(Arc<Pod>, SmolStr)> {
        let mut room = Vec::new();
        for gang in self.gangs.all.values().filter(|gang| !gang.booking.seats.is_empty()) {
            let demand = gang.demand(self, now);
            if demand.wanted.is_empty() {
                continue;
            }
            for (kin, hosts) in demand.vacancies(self, &gang.booking.seats) {
                let pods = demand.wanted.iter().filter(|pod| pod.class.kin == kin).cloned();
                room.extend(pods.zip(hosts.into_iter().flat_map(|(host, n)| std::iter::repeat_n(host, n as usize))));
            }
        }
        room
    }

    /// Whether a claim, or a Node that has none, exists and is not being deleted.
    pub fn is_staying(&self, host: &str) -> bool {
        match self.claims.get(host) {
            Some(claim) => !claim.is_deleting() && self.nodes_of(claim).all(|node| node.deletion.is_none()),
            None => self.nodes.get(host).is_some_and(|node| node.deletion.is_none() && self.claim_of(node).is_none()),
        }
    }
}
