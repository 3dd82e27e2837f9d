//! Room that a purchase keeps for pods that no plan can see, because they would otherwise wait for a second launch.
//!
//! It is planned as copies of real pods. A plan that buys nothing gets none, and nothing holds the room afterwards.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use itertools::Itertools;
use jiff::SignedDuration;
use joiner_api::{Resources, labels, resources};
use rustc_hash::FxHashSet;

use super::place::GAPS_ENOUGH;
use super::{Inputs, Launch, Plan};
use crate::model::{Pod, PodClass, Pool, Spread};

/// The most that is kept for growth, as a share of the requests of a pool that states none. In the replay benchmark, 8%
/// cuts the waits by a further tenth, and adds over 1% to the bill.
const HEADROOM: f64 = 0.05;
/// Spans two steps of a HorizontalPodAutoscaler.
const GROWTH_WITHIN: SignedDuration = SignedDuration::from_secs(20);
/// Growth goes on while this node starts, and while the next one does.
const GROWTH_AHEAD: f64 = 5.0;
/// The pods of one scale-up are created with no pause as long as this.
const BETWEEN_STEPS: SignedDuration = SignedDuration::from_secs(3);

/// The bursts that get a margin, in pods. A node is too much for a smaller one.
const BURST: RangeInclusive<usize> = 100..=GAPS_ENOUGH;
/// The largest margin, as a share of the pods that wait. A second launch for them costs about as much.
const MOST_MARGIN: f64 = 0.04;
/// About so many large pods of a burst find their room taken, after kube-scheduler has dropped their hints.
const LOST_SEATS: usize = 3;

/// The pods to plan beside those of this plan.
pub(super) fn expected(inputs: Inputs, plan: &Plan, wanted: &dyn Fn(&PodClass) -> bool) -> Vec<Arc<Pod>> {
    if plan.launches.is_empty() {
        return Vec::new();
    }
    let placed = || plan.placements.iter().map(|placement| &placement.pod);
    let waiting = || plan.launches.iter().flat_map(|launch| &launch.pods).chain(placed());
    let seekers = waiting().map(|pod| &pod.class).filter(|class| !class.affinity.is_empty()).unique_by(|it| it.id);
    let sought = seekers.flat_map(|class| &class.affinity).map(|term| &term.selector).collect_vec();
    // A real pod must not count on the company of a copy, and a copy's volumes and devices are not known.
    let may_copy = |pod: &Pod| {
        (pod.volume_claims.is_empty() && pod.device_claims.is_empty() && pod.class.affinity.is_empty())
            && !pod.is_virtual()
            && !sought.iter().any(|selector| selector.matches(&pod.class.labels))
            && wanted(&pod.class)
    };
    let mut models = Vec::new();
    for launches in by_pool(plan).into_values() {
        let pool = &launches[0].pool;
        // The headroom of a claim cannot be seen until it has launched, and would be bought again.
        let is_clear = inputs.cluster.claims_in(&pool.name).all(|claim| claim.is_launched() || claim.is_deleting());
        if most_of(pool) > 0.0 && is_clear && inputs.cluster.setbacks(&pool.name).is_empty() {
            let is_hosted = |host: &str| inputs.cluster.claims().get(host).is_some_and(|claim| claim.pool == pool.name);
            let hosted = plan.placements.iter().filter(|placement| is_hosted(&placement.host)).map(|it| &it.pod);
            let waiting = launches.iter().flat_map(|launch| &launch.pods).chain(hosted).collect_vec();
            models.extend(margin(&launches, &waiting, &may_copy));
            models.extend(growth(inputs, pool, &waiting, &may_copy));
        }
    }
    models.into_iter().enumerate().map(|(index, pod)| Arc::new(pod.expected(index))).collect()
}

/// Whether the `roomier` plan serves the same pods from the same pools, and adds no more to a bill than it may.
pub(super) fn is_affordable(inputs: Inputs, plain: &Plan, roomier: &Plan) -> bool {
    let price = |launches: &[&Launch]| launches.iter().map(|launch| launch.price).sum::<f64>();
    let is_within = |(plain, roomier): (&Vec<&Launch>, &Vec<&Launch>)| {
        let pool = &plain[0].pool;
        let running = inputs.cluster.claims_in(&pool.name).filter_map(|claim| inputs.catalog.price_of(claim));
        // Twice the share of the requests, as nodes come in steps.
        price(roomier) - price(plain) <= 2.0 * most_of(pool) * (running.sum::<f64>() + price(plain))
    };
    let (before, after) = (by_pool(plain), by_pool(roomier));
    plain.order.len() == roomier.order.len()
        && before.keys().eq(after.keys())
        && before.values().zip(after.values()).all(is_within)
}

fn most_of(pool: &Pool) -> f64 {
    pool.tuning.headroom.unwrap_or(HEADROOM)
}

fn by_pool(plan: &Plan) -> BTreeMap<&str, Vec<&Launch>> {
    plan.launches.iter().map(|launch| (launch.pool.name.as_str(), launch)).into_group_map().into_iter().collect()
}

/// What kube-scheduler's own choices take from a burst's plan.
///
/// No hint holds a pod with a required spread, and the scheduler picks the domains that get a service's odd pods. One
/// that takes the room of another service's pod stops that whole service. So each domain gets the largest of them again.
fn margin<'p>(launches: &[&Launch], waiting: &[&'p Arc<Pod>], may_copy: &dyn Fn(&Pod) -> bool) -> Vec<&'p Arc<Pod>> {
    // Pods of one size fit in any order.
    if !BURST.contains(&waiting.len()) || waiting.iter().map(|pod| &pod.class.requests).all_equal() {
        return Vec::new();
    }
    let (whole, settled) = (Size::of(waiting), launches.iter().map(|launch| launch.settled_labels()).collect_vec());
    let pods = waiting.iter().filter(|pod| may_copy(pod)).map(|&pod| (pod, whole.share(pod)));
    let pods = pods.sorted_by(|a, b| b.1.total_cmp(&a.1)).collect_vec();
    let is_hard = |spread: &&Spread| spread.required && spread.key != labels::HOSTNAME;
    let spreading = |&(pod, share): &(&'p Arc<Pod>, f64)| {
        let key = &pod.class.spreads.iter().find(is_hard)?.key;
        Some((pod, share, settled.iter().filter_map(|labels| labels.get(key)).unique().count()))
    };
    let services = pods.iter().unique_by(|(pod, _)| pod.class.kin).filter_map(spreading).collect_vec();
    // Each service leaves a domain about half a pod off its plan, so this is two standard deviations of their sum.
    let mut missing = services.iter().map(|(_, share, _)| share.powi(2)).sum::<f64>().sqrt();
    let (mut left, mut copies) = (MOST_MARGIN, Vec::new());
    for (pod, share, domains) in services {
        if missing > 0.0 && share * domains as f64 <= left {
            (missing, left) = (missing - share, left - share * domains as f64);
            copies.extend(std::iter::repeat_n(pod, domains));
        }
    }
    // That room is in pieces that any pod can use, so only what it lacks is added.
    if let Some(&(pod, share)) = pods.get(pods.len() / 10) {
        let lacking = (LOST_SEATS as f64 - (MOST_MARGIN - left) / share).min(left / share);
        copies.extend(std::iter::repeat_n(pod, lacking as usize));
    }
    copies
}

/// While services keep scaling up, as many more of their pods as would come while nodes start. One scale-up is no
/// trend, and the pods of a rollout or a Job only take the place of others.
fn growth<'p>(
    Inputs { cluster, now, .. }: Inputs<'p>,
    pool: &Pool,
    waiting: &[&'p Arc<Pod>],
    may_copy: &dyn Fn(&Pod) -> bool,
) -> Vec<&'p Arc<Pod>> {
    // What proves too much must be given back.
    if pool.consolidate_after().is_none() {
        return Vec::new();
    }
    let nodes = cluster.claims_in(&pool.name).filter_map(|claim| cluster.node_of(claim));
    let running = nodes.flat_map(|node| cluster.pods_on(&node.name)).filter(|pod| pod.is_reschedulable()).collect_vec();
    let is_new = |pod: &Pod| now.duration_since(pod.created) <= GROWTH_WITHIN;
    let old = running.iter().filter(|pod| !is_new(pod)).map(|pod| &pod.class).unique_by(|class| class.kin);
    let releases =
        old.filter(|class| !class.is_owned_by("Job")).into_group_map_by(|class| (&class.namespace, class.top_owner()));
    let standing: FxHashSet<_> = releases.values().filter_map(|own| Some(own.iter().exactly_one().ok()?.kin)).collect();
    let is_growth = |pod: &&Arc<Pod>| {
        is_new(pod) && standing.contains(&pod.class.kin) && cluster.moves_of(pod, now) == 0 && may_copy(pod)
    };
    let unbound = waiting.iter().filter(|pod| pod.node.is_none());
    let new = running.iter().chain(unbound).copied().filter(is_growth).sorted_by_key(|pod| pod.created).collect_vec();
    if !new.iter().tuple_windows().any(|(a, b)| b.created.duration_since(a.created) >= BETWEEN_STEPS) {
        return Vec::new();
    }
    let whole = Size::of(&running);
    let times = GROWTH_AHEAD.min(most_of(pool) / new.iter().map(|pod| whole.share(pod)).sum::<f64>());
    let count = (new.len() as f64 * times) as usize;
    (0..count).map(|index| new[index * new.len() / count]).collect()
}

/// The requests of some pods together.
struct Size(Resources);

impl Size {
    fn of(pods: &[&Arc<Pod>]) -> Self {
        let mut all = Resources::default();
        pods.iter().for_each(|pod| all.add(&pod.class.requests));
        Self(all)
    }

    /// The mean of its shares of CPU and memory. A pod that requests neither still takes a slot.
    fn share(&self, pod: &Pod) -> f64 {
        let of = |name: &str| pod.class.requests.get(name) as f64 / self.0.get(name).max(1) as f64;
        match [of(resources::CPU), of(resources::MEMORY)] {
            [0.0, 0.0] => of(resources::PODS),
            [0.0, only] | [only, 0.0] => only,
            [cpu, memory] => cpu.midpoint(memory),
        }
    }
}
