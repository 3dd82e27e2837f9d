//! Whether the room that a gang has booked still holds its pods.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::{conditions, labels, taints};
use smol_str::SmolStr;

use crate::Snapshot;
use crate::model::{Booking, Claim, ClassId, Demand, Gang, GangSeats, Node, Pod, seat};
use crate::schedule::{Inputs, booked_hosts};

/// A kubelet or an agent that restarts is back by then.
const READY_AGAIN_WITHIN: SignedDuration = SignedDuration::from_mins(2);
/// A node is given up when it has taken twice as long to start as the slowest of its like, and this much more. Its own
/// timeouts would keep all the others idle for a quarter of an hour or two.
const STRAGGLES_AFTER: SignedDuration = SignedDuration::from_mins(3);

/// The wanted pods, by whether the seats that were booked still hold them.
#[derive(Default)]
pub(super) struct Seating {
    /// With those of the members that have their nodes.
    pub kept: GangSeats,
    /// The same, without the hosts that are not ready.
    pub ready: GangSeats,
    pub missing: Vec<Arc<Pod>>,
    /// Some of those lack a seat though its host is there.
    pub is_unfit: bool,
}

/// The cluster as the gang can count on it: without its own booking, without its pods that are ending, whose successors
/// will have their room, and without the nodes that it waits for no longer.
pub(super) fn outlook(cluster: &Snapshot, gang: &Gang, now: Timestamp) -> Snapshot {
    let mut copy = cluster.clone();
    copy.rebook(gang, Booking { seats: GangSeats::new(), ..gang.booking.clone() });
    copy.unhinted = true;
    for pod in cluster.members(&gang.key).filter(|pod| pod.deletion.is_some() && pod.is_drained(now)) {
        copy.remove_pod(&pod.key);
    }
    let hosts = gang.booking.hosts();
    let claims = hosts.iter().filter_map(|host| cluster.claims().get(*host)).collect_vec();
    for claim in stragglers(&claims, now) {
        cluster.nodes_of(claim).for_each(|node| drop(copy.remove_node(&node.name)));
        copy.remove_claim(&claim.name);
    }
    let started = claims.iter().filter(|claim| claim.is_initialized()).filter_map(|claim| cluster.node_of(claim));
    let unmanaged = hosts.iter().filter_map(|host| cluster.nodes().get(*host));
    for node in started.chain(unmanaged).filter(|node| !node.is_ready()) {
        if node.condition("Ready").is_some_and(|ready| now.duration_since(ready.since) < READY_AGAIN_WITHIN) {
            let lasting = node.taints.iter().filter(|it| !it.is_ephemeral() && it.key != taints::UNREACHABLE);
            copy.put_node(Node { taints: lasting.cloned().collect(), ..Node::clone(node) });
        } else {
            // No toleration makes such a node of use.
            copy.put_node(Node { deletion: Some(now), ..Node::clone(node) });
        }
    }
    copy
}

fn stragglers<'a>(claims: &[&'a Arc<Claim>], now: Timestamp) -> Vec<&'a Arc<Claim>> {
    let mut slowest = BTreeMap::new();
    for (claim, since) in claims.iter().filter_map(|it| Some((it, it.true_since(conditions::INITIALIZED)?))) {
        let took = slowest.entry(claim.label(labels::INSTANCE_TYPE)).or_insert(SignedDuration::ZERO);
        *took = since.duration_since(claim.created()).max(*took);
    }
    let straggles = |claim: &&Arc<Claim>| {
        let usual = slowest.get(&claim.label(labels::INSTANCE_TYPE));
        !claim.is_initialized()
            && usual.is_some_and(|&took| now.duration_since(claim.created()) > took * 2 + STRAGGLES_AFTER)
    };
    claims.iter().copied().filter(straggles).collect()
}

impl Seating {
    /// The cluster is the gang's [`outlook`].
    pub fn new(inputs: Inputs, demand: &Demand, booking: &Booking) -> Self {
        let own_name = |(index, pod): (usize, &Arc<Pod>)| match pod.is_virtual() {
            true => Arc::new(pod.numbered(index)),
            false => pod.clone(),
        };
        let pods = demand.wanted.iter().enumerate().map(own_name).collect_vec();
        let mut vacancies = demand.vacancies(inputs.cluster, &booking.seats);
        let mut seating = Self { kept: demand.placed.clone(), ready: demand.placed.clone(), ..Self::default() };
        for (host, pod) in booked_hosts(inputs, &pods, &vacancies).into_iter().zip(pods) {
            match host {
                Some((host, is_ready)) => {
                    vacancies.entry(pod.class.kin).or_default().entry(host.clone()).and_modify(|left| *left -= 1);
                    seating.keep(pod.class.kin, &host, is_ready);
                }
                None => seating.missing.push(pod),
            }
        }
        for kin in seating.missing.iter().map(|pod| pod.class.kin).unique() {
            seating.is_unfit |= vacancies.remove(&kin).is_some_and(|hosts| hosts.values().any(|&left| left > 0));
        }
        // The nodes of pods that have ended stay with the gang while it runs.
        let has_started = |host: &SmolStr| inputs.cluster.claims().get(host).is_none_or(|claim| claim.is_initialized());
        for (kin, hosts) in vacancies.into_iter().filter(|_| booking.is_spent) {
            for host in hosts.iter().filter(|(host, _)| has_started(host)).flat_map(|(it, &n)| vec![it; n as usize]) {
                seating.keep(kin, host, true);
            }
        }
        seating
    }

    fn keep(&mut self, kin: ClassId, host: &SmolStr, is_ready: bool) {
        seat(&mut self.kept, kin, host);
        if is_ready {
            seat(&mut self.ready, kin, host);
        }
    }
}
