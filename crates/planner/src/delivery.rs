//! Compares a new Node with what its claim was planned for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use joiner_api::resources::format_amount;
use joiner_api::{Resources, conditions};

use crate::Snapshot;
use crate::model::{Claim, ClassId, Fault, Miss, Node, Pod};
use crate::schedule::{Daemon, attachments, node_refusal, reaches_volumes, unequipped, waiting_pods};

/// kube-scheduler backs off for up to ten seconds, and takes twenty to bind a thousand pods.
const BINDING_TIME: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Delivery {
    /// The kins that have their room.
    pub met: BTreeSet<ClassId>,
    /// With some of the pods that it leaves waiting.
    pub miss: Option<(Miss, Vec<Arc<Pod>>)>,
    /// Some seats are vacant, and it is too early to say why.
    pub is_open: bool,
}

/// The pods that wait for a node, by kin.
pub struct Waiting(BTreeMap<ClassId, Vec<Arc<Pod>>>);

impl Waiting {
    /// All that a plan buys for.
    pub fn new(cluster: &Snapshot, now: Timestamp) -> Self {
        Self::of(waiting_pods(cluster, now).iter().chain(cluster.buffer_pods()))
    }

    /// Those that a replacement is to take over.
    fn replaced_by(cluster: &Snapshot, claim: &Claim) -> Self {
        let nodes = claim.replaces.iter().filter_map(|name| cluster.node_of(cluster.claims().get(name)?));
        Self::of(nodes.flat_map(|node| cluster.pods_on(&node.name)).filter(|pod| pod.is_reschedulable()))
    }

    fn of<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>) -> Self {
        let mut by_kin: BTreeMap<_, Vec<_>> = BTreeMap::new();
        pods.for_each(|pod| by_kin.entry(pod.class.kin).or_default().push(pod.clone()));
        Self(by_kin)
    }
}

/// A claim's seats, as its Node has filled them.
struct Seating<'a> {
    cluster: &'a Snapshot,
    claim: &'a Claim,
    node: &'a Node,
    /// The pods that are there as planned, and its daemons.
    planned: Vec<&'a Arc<Pod>>,
    /// Pods that waited too, and that the scheduler happened to put here. The next plan puts that right.
    rivals: Vec<&'a Arc<Pod>>,
    /// Pods that came with the Node, and so may come with the next one.
    intruders: Vec<&'a Arc<Pod>>,
    /// For each vacant seat that a pod waits for, such a pod.
    left_out: Vec<&'a Arc<Pod>>,
    filled: BTreeSet<ClassId>,
}

impl<'a> Seating<'a> {
    fn new(cluster: &'a Snapshot, claim: &'a Claim, node: &'a Node, waiting: &'a Waiting) -> Self {
        let mut vacant = cluster.seats(claim).into_owned();
        let (mut planned, mut others) = (Vec::new(), Vec::new());
        for pod in cluster.pods_on(&node.name) {
            let seat = vacant.get_mut(&pod.class.kin).filter(|left| **left > 0).map(|left| *left -= 1);
            if !pod.is_terminal() {
                if seat.is_some() || pod.class.is_tied_to_node() { &mut planned } else { &mut others }.push(pod);
            }
        }
        let seats = cluster.seats(claim);
        let is_rival = |pod: &&Arc<Pod>| pod.created < node.created || seats.contains_key(&pod.class.kin);
        let (rivals, intruders) = others.into_iter().partition(is_rival);
        // A pod that came after the Node was not what the Node was bought for.
        let reaches = |pod: &&Arc<Pod>| pod.created <= node.created && reaches_volumes(cluster, pod, &claim.labels);
        let wanted = |(kin, &left): (&ClassId, &u32)| {
            waiting.0.get(kin).into_iter().flatten().filter(reaches).take(left as usize)
        };
        let left_out = vacant.iter().flat_map(wanted).collect();
        let filled = vacant.into_iter().filter(|&(_, left)| left == 0).map(|(kin, _)| kin).collect();
        Self { cluster, claim, node, planned, rivals, intruders, left_out, filled }
    }

    /// Why the Node cannot hold the pods that are left out beside these others.
    fn misfit(&self, beside: &[&[&Arc<Pod>]]) -> Option<String> {
        let pods = beside.iter().copied().flatten().chain(&self.left_out).copied().collect_vec();
        self.left_out.first()?;
        let lack = || self.lack_of_room(&pods).or_else(|| self.lack_of_attachments(&pods));
        self.refusal().or_else(lack).or_else(|| self.lack_of_devices(&pods))
    }

    fn refusal(&self) -> Option<String> {
        let mut classes = self.left_out.iter().map(|pod| &pod.class).unique_by(|class| class.kin);
        classes.find_map(|class| node_refusal(class, self.node))
    }

    fn is_late(&self, now: Timestamp) -> bool {
        self.claim.true_since(conditions::INITIALIZED).is_none_or(|since| now.duration_since(since) > BINDING_TIME)
    }

    /// An agent may yet lift a taint or set a label, and no pod waits for a replacement meanwhile.
    fn is_settling(&self, now: Timestamp) -> bool {
        !self.claim.replaces.is_empty() && !self.is_late(now) && self.refusal().is_some()
    }

    fn lack_of_room(&self, pods: &[&Arc<Pod>]) -> Option<String> {
        let (mut load, mut daemons, mut due) = <(Resources, Resources, Resources)>::default();
        for pod in pods {
            if pod.class.is_daemon() { &mut daemons } else { &mut load }.add(&pod.class.requests);
        }
        let all = Daemon::all(self.cluster);
        let belonging = all.iter().filter(|daemon| daemon.belongs(|key| self.node.labels.get(key), &self.node.taints));
        belonging.for_each(|daemon| due.add(&daemon.class.requests));
        daemons.raise_to(&due);
        load.add(&daemons);
        let asked = |name: &str| self.left_out.iter().any(|pod| pod.class.requests.get(name) > 0);
        let offered = |name: &str| crate::model::offered(self.cluster, self.claim, self.node, name);
        let (name, needed) = load.iter().find(|&(name, amount)| amount > offered(name) && asked(name))?;
        let [offered, needed, daemons] = [offered(name), needed, daemons.get(name)].map(|n| format_amount(name, n));
        Some(format!("it offers {offered} of {name}, and its pods need {needed}, of which DaemonSets {daemons}"))
    }

    fn lack_of_attachments(&self, pods: &[&Arc<Pod>]) -> Option<String> {
        let limits = self.cluster.storage.attach_limits.get(&self.node.name)?;
        let attached = attachments(self.cluster, pods.iter().copied());
        limits.iter().find_map(|(driver, limit)| {
            let needed = Some(attached.get(driver)).filter(|&needed| needed > limit.max(0))?;
            Some(format!("it attaches {limit} volumes of {driver}, and its pods need {needed}"))
        })
    }

    /// The Node was bought on a prediction of what its drivers publish.
    fn lack_of_devices(&self, pods: &[&Arc<Pod>]) -> Option<String> {
        self.claim.device_drivers().next().filter(|_| self.cluster.devices.enabled)?;
        let is_absent = |other: &&&Arc<Pod>| pods.iter().all(|pod| pod.key != other.key);
        let absent = self.rivals.iter().chain(&self.intruders).filter(is_absent).copied().collect_vec();
        let pod = unequipped(self.cluster, self.node, &self.left_out, &absent)?;
        Some(format!("it publishes no free devices for the ResourceClaims of {}", pod.key))
    }

    fn miss(&self, why: &str) -> (Miss, Vec<Arc<Pod>>) {
        let message = format!("Node {} does not hold the pods that it was bought for: {why}", self.node.name);
        let mut miss = Miss::of(self.cluster, self.claim, Fault::Unfit, message);
        miss.kins = self.left_out.iter().map(|pod| pod.class.kin).collect();
        self.intruders.iter().for_each(|pod| miss.taken.add(&pod.class.requests));
        (miss, self.left_out.iter().filter(|pod| !pod.is_virtual()).map(|&pod| pod.clone()).collect())
    }
}

/// For an initialized claim.
pub fn delivery(cluster: &Snapshot, claim: &Claim, waiting: &Waiting, now: Timestamp) -> Delivery {
    // The claim may be ahead of its Node.
    let Some(node) = cluster.node_of(claim).filter(|node| node.labelled_initialized && !node.is_tainted_disrupted())
    else {
        return Delivery { is_open: true, ..Delivery::default() };
    };
    let replaced = Waiting::replaced_by(cluster, claim);
    let seating = Seating::new(cluster, claim, node, if claim.replaces.is_empty() { waiting } else { &replaced });
    let Seating { planned, rivals, intruders, left_out, .. } = &seating;
    let mut delivery = Delivery { met: seating.filled.clone(), ..Delivery::default() };
    let is_late = seating.is_late(now);
    if seating.is_settling(now) {
        delivery.is_open = true;
    } else if let Some(why) = seating.misfit(&[planned]) {
        delivery.miss = Some(seating.miss(&why));
    } else if seating.misfit(&[planned, intruders]).is_some() {
        delivery.miss = Some(seating.miss(&format!("newer pods took their room, such as {}", intruders[0].key)));
    } else if seating.misfit(&[planned, intruders, rivals]).is_none() {
        // No scheduler sees a buffer's pods, nor yet those that are to be moved.
        let (unbound, content): (Vec<&&Arc<Pod>>, Vec<_>) =
            left_out.iter().partition(|pod| pod.is_pending() && !pod.is_virtual());
        delivery.met.extend(content.iter().map(|pod| pod.class.kin));
        if is_late && !unbound.is_empty() {
            delivery.miss = Some(seating.miss("they seem to fit, but kube-scheduler has not bound them"));
        }
        delivery.is_open = !is_late && delivery.met.len() < cluster.seats(claim).len();
    }
    delivery
}

/// Whether a replacement that has initialized can take over its pods yet. Fails, with why, if it never will.
pub fn can_take_over(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> Result<bool, String> {
    let Some(node) = cluster.node_of(claim) else { return Ok(false) };
    let replaced = Waiting::replaced_by(cluster, claim);
    let seating = Seating::new(cluster, claim, node, &replaced);
    if seating.is_settling(now) {
        return Ok(false);
    }
    seating.misfit(&[&seating.planned, &seating.intruders]).map_or(Ok(true), Err)
}

/// Whether a pod still waits for one of the claim's seats.
pub(crate) fn leaves_pods_waiting(cluster: &Snapshot, claim: &Claim, node: &Node, now: Timestamp) -> bool {
    !claim.seats.is_empty() && !Seating::new(cluster, claim, node, &Waiting::new(cluster, now)).left_out.is_empty()
}
