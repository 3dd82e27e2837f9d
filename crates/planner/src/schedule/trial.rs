//! Pods whose nodes keep missing get one node at a time, so that a wrong guess costs one machine and not a fleet.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;
use joiner_api::labels::ZONE;

use super::{Inputs, Launch, Plan, PoolRefusal, Refusal, Unplaced};
use crate::model::Pod;

/// Takes out each launch for pods that an earlier one already puts to the test.
pub(super) fn hold_back(Inputs { cluster, now, .. }: Inputs, plan: &mut Plan) {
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
