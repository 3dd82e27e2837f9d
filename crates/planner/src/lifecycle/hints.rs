//! Placement hints. The scheduler spreads pods over whatever nodes are open, which undoes a tight packing. Nominating
//! each pod for the Node that was bought for it makes the scheduler try that Node first.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::{Itertools, iproduct};
use jiff::{SignedDuration, Timestamp};
use joiner_api::{Resources, conditions, resources};
use smol_str::SmolStr;

use super::startup::is_clear;
use crate::Snapshot;
use crate::model::{Claim, ClassId, Pod, PodClass, Spread, Ticket};
use crate::schedule::reaches_volumes;

/// The claims of one plan are created within this time of each other.
const BATCH_SPAN: SignedDuration = SignedDuration::from_secs(10);

/// No Node stays closed for longer, however many pods are left without a hint.
pub const HOLD_AT_MOST: Duration = Duration::from_secs(8);
/// Nodes of one plan open together, or the first would take the pods that the others were bought for.
const WAIT_FOR_SIBLINGS: Duration = Duration::from_secs(2);
/// The pods of the Nodes yet to come would take any seat that no hint holds, and strand its owner for a second launch.
/// That takes about this long, so a longer wait would gain nothing.
const WAIT_WITH_UNHELD_SEATS: SignedDuration = SignedDuration::from_secs(45);
/// The owners of fewer such seats find room in the seats that the intruders leave.
const FEW_UNHELD_SEATS: u32 = 8;
/// So few hints are written too quickly for the scheduler to drop others meanwhile.
const FEW_HINTS: usize = 8;

#[derive(Debug, Clone, PartialEq)]
pub struct Hint {
    pub pod: Arc<Pod>,
    pub node: SmolStr,
}

/// Pending pods for the free seats of these claims, which share a pool. The largest come first: should time run out,
/// small pods find the gaps by themselves.
pub fn hints(cluster: &Snapshot, claims: &[Arc<Claim>]) -> Vec<Hint> {
    let (mut pending, mut nominated) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, u32>::new());
    let mut promised = BTreeMap::<_, Size>::new();
    for pod in cluster.unbound_pods() {
        match &pod.nominated_node {
            Some(node) => {
                *nominated.entry((node, pod.class.kin)).or_default() += 1;
                let (sum, own) = (promised.entry(node).or_default(), size(&pod.class.requests));
                *sum = [0, 1].map(|axis| sum[axis].saturating_add(own[axis]));
            }
            // A nominated pod is not planned, so the devices that it is about to take would look free.
            None if pod.is_pending() && pod.device_claims.is_empty() => {
                pending.entry(pod.class.kin).or_default().push(pod)
            }
            None => {}
        }
    }
    let free_seats = |claim: &Claim| -> Vec<(ClassId, usize)> {
        let taken = |class| {
            let node = &cluster.node_of(claim)?.name;
            let bound = cluster.pods_on(node).iter().filter(|pod| pod.class.kin == class).count() as u32;
            Some(bound + nominated.get(&(node, class)).unwrap_or(&0))
        };
        cluster
            .seats(claim)
            .iter()
            .map(|(&class, seats)| (class, seats.saturating_sub(taken(class).unwrap_or(0)) as usize))
            .collect()
    };
    // Other pools may be hinting the same classes this moment. Each starts where those before it in name would end.
    let is_ahead =
        |other: &&Arc<Claim>| claims.first().is_some_and(|own| other.pool < own.pool) && is_closed(cluster, other);
    for (class, seats) in cluster.claims().values().filter(is_ahead).flat_map(|other| free_seats(other)) {
        if let Some(pods) = pending.get_mut(&class) {
            let by = seats % pods.len();
            pods.rotate_right(by);
        }
    }
    let mut all = Vec::new();
    for (claim, node) in claims.iter().filter_map(|claim| Some((claim, cluster.node_of(claim)?))) {
        // Other pods may have taken the seats of an open Node. A hint would then only keep its pod from being planned.
        let used = cluster.tenants(&node.name).map_or([0; 2], |tenants| size(&tenants.requests));
        let mut room = less(less(size(&node.allocatable), used), promised.get(&node.name).copied().unwrap_or_default());
        for (class, seats) in free_seats(claim) {
            let is_hinted =
                |pods: &&mut Vec<&Arc<Pod>>| pods.first().is_some_and(|pod| !spoils_itself(cluster, &pod.class, claim));
            let Some(pods) = pending.get_mut(&class).filter(is_hinted) else { continue };
            for _ in 0..seats {
                let Some(index) = pods.iter().rposition(|pod| reaches_volumes(cluster, pod, &claim.labels)) else {
                    break;
                };
                let left = less(room, size(&pods[index].class.requests));
                if left.iter().any(|&amount| amount < 0) {
                    break;
                }
                room = left;
                all.push(Hint { pod: pods.remove(index).clone(), node: node.name.clone() });
            }
        }
    }
    all.sort_by_key(|hint| Reverse(size(&hint.pod.class.requests)));
    all
}

/// The scheduler counts the pods that are nominated for a Node as if they ran there. More than a spread's skew allows
/// would keep each other off that Node.
fn spoils_itself(cluster: &Snapshot, class: &PodClass, claim: &Claim) -> bool {
    let counts_itself = |spread: &&Spread| spread.required && spread.selector.matches(&class.labels);
    class
        .spreads
        .iter()
        .filter(counts_itself)
        .any(|spread| cluster.seats(claim).get(&class.kin) > Some(&spread.max_skew))
}

/// CPU and memory. A Node reports its other resources late.
type Size = [i64; 2];

fn size(amounts: &Resources) -> Size {
    [resources::CPU, resources::MEMORY].map(|name| amounts.get(name))
}

fn less(whole: Size, part: Size) -> Size {
    [0, 1].map(|axis| whole[axis].saturating_sub(part[axis]))
}

/// Whether it matters which waiting pods get the claim's seats. Where only pods of one kind compete, any order fits.
pub fn is_contested(cluster: &Snapshot, claim: &Claim) -> bool {
    let Ok(seated) = claim.seats.keys().exactly_one() else { return !claim.seats.is_empty() };
    let Some(own) = cluster.pod_class(*seated) else { return false };
    // Pods of one class may have volumes in different zones.
    let differing = cluster.unbound_pods().filter(|pod| pod.class.kin != own.kin || !pod.volume_claims.is_empty());
    let mut others = differing.map(|pod| &pod.class).dedup_by(|a, b| a.id == b.id).filter(|c| !c.is_tied_to_node());
    others.any(|other| iproduct!(&own.node_terms, &other.node_terms).any(|(own, other)| own.overlaps(other)))
}

/// Whether a hint is worth writing a second time. Pods with a required spread spoil each other's, again and again.
pub fn is_worth_repeating(hint: &Hint) -> bool {
    hint.pod.class.spreads.iter().all(|spread| !spread.required)
}

/// One round of hints for Nodes that are held closed.
#[derive(Debug, Clone, Copy, Default)]
pub struct HintRound {
    /// Since the first Node was held.
    pub waited: Duration,
    pub hints: usize,
    /// Nodes that appeared while it was written.
    pub newcomers: usize,
}

impl HintRound {
    /// Otherwise the Nodes open.
    pub fn needs_another(&self, cluster: &Snapshot, held: &[Arc<Claim>]) -> bool {
        let awaits_daemons = |own: &Claim| {
            let is_nearly_open = |other: &&Arc<Claim>| is_cordoned(cluster, other) && is_up(cluster, other);
            let mut cordoned = cluster.claims_in(&own.pool).filter(is_nearly_open);
            cordoned.any(|other| held.iter().all(|claim| claim.name != other.name))
        };
        let awaits = || {
            self.waited < WAIT_FOR_SIBLINGS
                && held.first().is_some_and(|own| awaits_siblings(cluster, own) || awaits_daemons(own))
        };
        self.waited < HOLD_AT_MOST && (self.hints > FEW_HINTS || self.newcomers > 0 || awaits())
    }
}

/// Whether the Node stays closed until the others that are starting can open, because no hint holds some of its seats.
pub fn opens_last(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
    let unheld = |claim: &Claim| -> u32 {
        let is_unheld = |id: &ClassId| cluster.pod_class(*id).is_some_and(|it| spoils_itself(cluster, it, claim));
        claim.seats.iter().filter(|(id, _)| claim.replaces.is_empty() && is_unheld(id)).map(|(_, &seats)| seats).sum()
    };
    let ready = cluster.node_of(claim).and_then(|node| node.condition("Ready")).map(|ready| ready.since);
    let Some(ready) = ready.filter(|&since| now.duration_since(since) < WAIT_WITH_UNHELD_SEATS) else { return false };
    let closed = || cluster.claims_in(&claim.pool).filter(|it| it.replaces.is_empty() && is_closed(cluster, it));
    // One that is much older is stuck.
    let is_coming = |other: &Arc<Claim>| {
        (other.is_launched() && other.created() <= ready && !is_up(cluster, other))
            && claim.created().duration_since(other.created()) < WAIT_WITH_UNHELD_SEATS
    };
    unheld(claim) > 0
        && closed().any(is_coming)
        && closed().fold(0, |sum: u32, other| sum.saturating_add(unheld(other))) > FEW_UNHELD_SEATS
}

/// Whether nothing but Joiner keeps pods off its Node.
fn is_up(cluster: &Snapshot, claim: &Claim) -> bool {
    cluster.node_of(claim).is_some_and(|node| match claim.is(conditions::REGISTERED) {
        true => is_clear(claim, node),
        false => node.is_ready(),
    })
}

/// Whether Nodes planned together with this one have yet to appear. A pod that spreads over zones would lose its hint
/// if its own zone opened before the others.
pub fn awaits_siblings(cluster: &Snapshot, claim: &Claim) -> bool {
    let is_sibling = |other: &&Arc<Claim>| other.created().duration_since(claim.created()).abs() <= BATCH_SPAN;
    let is_booting = |other: &Arc<Claim>| {
        Ticket::of(other).is_some() && is_closed(cluster, other) && cluster.node_of(other).is_none()
    };
    cluster.claims_in(&claim.pool).filter(is_sibling).any(is_booting)
}

/// How long a pod may stay nominated before the hint counts as stale. `None` when it is not ours to clear.
///
/// A nominated pod is not planned for, so this reads nothing but the cluster: it must hold after a restart too.
pub fn hint_lifetime(cluster: &Snapshot, pod: &Pod) -> Option<Duration> {
    let name = pod.nominated_node.as_ref().filter(|_| pod.node.is_none() && pod.is_active())?;
    let Some(node) = cluster.nodes().get(name).filter(|node| node.deletion.is_none()) else {
        return Some(Duration::from_secs(2));
    };
    let claim = cluster.claim_of(node).filter(|claim| cluster.seats(claim).contains_key(&pod.class.kin))?;
    let is_victim = |other: &Arc<Pod>| other.deletion.is_some() && other.class.priority < pod.class.priority;
    if claim.is_deleting() || node.is_tainted_disrupted() {
        Some(Duration::from_secs(2))
    } else if cluster.pods_on(name).iter().any(is_victim) {
        None
    } else {
        // The scheduler's own backoff is up to ten seconds, and it takes twenty to bind a thousand pods.
        Some(Duration::from_secs(if claim.is_initialized() { 30 } else { 120 }))
    }
}

fn is_closed(cluster: &Snapshot, claim: &Claim) -> bool {
    !claim.seats.is_empty()
        && !claim.is_deleting()
        && (!claim.is(conditions::REGISTERED) || is_cordoned(cluster, claim))
}

fn is_cordoned(cluster: &Snapshot, claim: &Claim) -> bool {
    !claim.is_initialized() && cluster.node_of(claim).is_some_and(|node| node.awaits_daemons)
}
