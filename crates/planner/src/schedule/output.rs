//! The last stage: turns a solver's new nodes into launches, bounds their cost, and says why the other pods wait.

mod explain;
mod launch;
mod template;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::CapacityType;
use joiner_api::labels::ZONE;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

pub use self::launch::Launch;
pub(crate) use self::launch::LaunchTerms;
use self::launch::Listing;
pub use self::template::template_claim;
use super::pack::{self, NewNode};
use super::refusal::{PoolRefusal, Refusal};
use super::rules::{Amounts, amounts};
use super::solve::Solver;
use super::{Inputs, Plan, Unplaced};
use crate::model::Pod;

impl Solver<'_> {
    /// One for each new node, unless its terms leave it no instance type. The headroom left under each limit is shared
    /// out, so that the claims can list larger types too.
    pub fn launches(&mut self, terms: impl Fn(&NewNode) -> LaunchTerms) -> Vec<Option<Launch>> {
        let mut unwritten = self.new_nodes.iter().counts_by(|node| node.pool);
        let mut listings = FxHashMap::default();
        let launch = |node: &NewNode| {
            let pool = &self.problem.pools[node.pool];
            let sharers = unwritten.get_mut(&node.pool)?;
            let mut remaining = self.state.remaining(pool);
            let terms = terms(node);
            let offer_sets: SmallVec<[u32; 4]> =
                node.offer_sets.iter().map(|offer_set| offer_set.id).sorted().collect();
            let priced = terms.highest_price.map(|price| (price.to_bits(), node.purchase.rank));
            let listing = listings.entry((node.pool, offer_sets, node.purchase.reservation.clone(), priced));
            let listing = listing.or_insert_with(|| Listing::new(pool, node, terms.highest_price)).as_ref()?;
            let launch = Launch::new(self.problem, node, listing, &terms, &mut remaining, *sharers);
            *sharers -= 1;
            self.state.set_remaining(pool, remaining);
            launch
        };
        self.new_nodes.iter().map(launch).collect()
    }

    pub fn lower_bound(&self) -> f64 {
        let of_pool = |(pool, new_nodes): (usize, Vec<&NewNode>)| {
            let pool = &self.problem.pools[pool];
            let mut demand = Amounts::from_elem(0, self.problem.axes.count());
            let entries = new_nodes.iter().flat_map(|node| &node.entries);
            let real = entries.filter(|&&entry| !self.problem.entries[entry].pod.is_expected());
            let classes = || real.clone().map(|&entry| self.problem.class_of(entry));
            classes().for_each(|class| amounts::add(&mut demand, &class.own_need, 1));
            for devices in classes().filter_map(|class| class.devices()) {
                amounts::add(&mut demand, &self.problem.axes.of_devices(&devices.amounts), 1);
            }
            let mut seen = FxHashSet::default();
            let levels = classes().flat_map(|class| class.bare_levels());
            let feasible_sets =
                levels.map(|level| &level.feasible).filter(|feasible| seen.insert(Rc::as_ptr(feasible)));
            let offer_sets: Vec<_> = feasible_sets.filter_map(|feasible| feasible.offer_set(pool).ok()).collect();
            if offer_sets.is_empty() { 0.0 } else { pack::lower_bound(pool, offer_sets.iter(), &demand) }
        };
        let by_pool = self.new_nodes.iter().into_group_map_by(|node| node.pool);
        by_pool.into_iter().sorted_by_key(|&(pool, _)| pool).map(of_pool).sum()
    }

    /// Whether the limits leave room for one more of any new node.
    pub fn could_buy_again(&self) -> bool {
        self.new_nodes.iter().all(|node| {
            let pool = &self.problem.pools[node.pool];
            self.state.remaining(pool).covers(&node.purchase, pool)
        })
    }

    pub fn capacity_type(&self, node: &NewNode) -> CapacityType {
        self.problem.pools[node.pool].capacity_type(node.purchase.rank)
    }
}

/// Pods whose nodes keep missing get one node at a time, so that a wrong guess costs one machine and not a fleet. This
/// takes out each launch for pods that an earlier one already puts to the test.
pub(crate) fn hold_back(Inputs { cluster, now, .. }: Inputs, plan: &mut Plan) {
    let mut tried = BTreeSet::new();
    let is_surplus = |launch: &mut Launch| {
        let (pool, setbacks) = (&launch.pool.name, cluster.setbacks(&launch.pool.name));
        let kins = launch.pods.iter().map(|pod| pod.class.kin).filter(|&kin| setbacks.is_on_trial(kin, now));
        let is_spared =
            |&kin: &_| launch.settled_labels().get(ZONE).is_some_and(|zone| setbacks.spares(kin, zone, now));
        let trials = kins.dedup().filter(|kin| !is_spared(kin)).map(|kin| (pool.clone(), kin)).collect_vec();
        let is_repeat = trials.iter().any(|trial| tried.contains(trial));
        tried.extend(trials.into_iter().filter(|_| !is_repeat));
        is_repeat
    };
    let surplus = plan.launches.extract_if(.., is_surplus).collect_vec();
    let held = surplus.iter().flat_map(|launch| launch.pods.iter().map(|pod| ((&launch.pool.name, pod.class.id), pod)));
    let keys: BTreeSet<_> = held.clone().map(|(_, pod)| &pod.key).collect();
    plan.order.retain(|key| !keys.contains(key));
    for ((pool, _), pods) in held.into_group_map().into_iter().sorted_by_key(|&(key, _)| key) {
        let setbacks = cluster.setbacks(pool);
        let pause = setbacks.braking(pods[0].class.kin, now).map(|streak| setbacks.tell(streak, None));
        let refusal = pause.map_or(PoolRefusal::Deferred, PoolRefusal::BackingOff);
        let pods: Vec<Arc<Pod>> = pods.into_iter().cloned().collect();
        plan.unplaced.push(Unplaced { pods, refusal: Refusal::Pools(vec![(pool.clone(), refusal)]) });
    }
}
