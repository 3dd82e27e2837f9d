//! Pods that get no node, with each pool's reason and what would change it.

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_api::{Effect, Requirement, Taint, labels};
use joiner_planner::model::{Pod, Pool};
use joiner_planner::schedule::{self, PoolRefusal, Refusal, Unplaced};
use serde::Serialize;
use smol_str::SmolStr;

use super::{advice, unreadiness};
use crate::output::units::count;
use crate::output::{Text, Tone};
use crate::view::View;

/// Each pool that is tried takes a few plans.
const MOST_TRIED: usize = 25;
const MOST_OFFERED: usize = 3;

#[derive(Serialize)]
pub struct Stuck {
    pub workload: String,
    pub pods: usize,
    /// As in the pod's FailedScheduling event.
    pub message: String,
    /// The most telling first, and then the pools that were not tried.
    pub pools: Vec<PoolReason>,
    pub advice: Vec<String>,
}

#[derive(Serialize)]
pub struct PoolReason {
    pub pool: String,
    pub reason: String,
}

impl Stuck {
    pub fn all(view: &View, unplaced: &[Unplaced]) -> Vec<Self> {
        let mut all: BTreeMap<(String, String), Self> = BTreeMap::new();
        for Unplaced { pods, refusal } in unplaced {
            let message = refusal.to_string();
            for pod in pods {
                all.entry((pod.workload(), message.clone())).or_insert_with(|| Self::new(view, pod, refusal)).pods += 1;
            }
        }
        // The planner says nothing of these, since they are another autoscaler's business.
        let shunning = view.cluster.unbound_pods().filter(|pod| pod.is_pending() && pod.class.shuns_pools());
        for pod in shunning.filter(|pod| view.workload(&pod.class).is_some()) {
            let refusal = Refusal::Ignored(format!("it asks for a node without the label {}", labels::NODE_POOL));
            all.entry((pod.workload(), String::new())).or_insert_with(|| Self::new(view, pod, &refusal)).pods += 1;
        }
        all.into_values().collect()
    }

    pub fn new(view: &View, pod: &Pod, refusal: &Refusal) -> Self {
        let (mut pools, mut advice) = (Vec::new(), Vec::new());
        let tried = if let Refusal::Pools(tried) = refusal { &tried[..] } else { &[] };
        let tried = tried.iter().sorted_by_key(|(_, why)| why.distance()).collect_vec();
        let trials =
            tried.iter().take(MOST_TRIED).map(|(pool, _)| (pool, schedule::obstacles(view.inputs(), pod, pool)));
        let ways = trials.filter_map(|(pool, obstacles)| Some((pool, obstacles.filter(|all| !all.is_empty())?)));
        // A pod that nearly fits one pool was hardly meant for another.
        let ways = ways.min_set_by_key(|(_, all)| (all.iter().map(PoolRefusal::distance).max(), all.len()));
        for (pool, obstacles) in ways.iter().take(MOST_OFFERED) {
            let steps: Option<Vec<_>> = obstacles.iter().map(|why| advice::for_refusal(view, pool, why)).collect();
            advice.extend(steps.map(|steps| steps.join(" And then: ")));
        }
        let nearest_first = tried.iter().sorted_by_key(|(pool, _)| ways.iter().all(|(near, _)| *near != pool));
        pools.extend(nearest_first.map(|(pool, why)| PoolReason { pool: pool.to_string(), reason: why.to_string() }));
        let untried = view.cluster.pools.values().filter(|pool| tried.iter().all(|(name, _)| *name != pool.name));
        for pool in untried.filter(|_| !matches!(refusal, Refusal::Ignored(_))) {
            let reason = match unreadiness(pool) {
                Some(why) => {
                    let fix = format!("Make NodePool {0} ready: `joiner explain nodepool {0}` says how.", pool.name);
                    advice.extend(suits(pod, pool).then_some(fix));
                    format!("it is not ready: {why}")
                }
                None if pool.is_static() => "it keeps a fixed number of nodes, and buys none for pods".into(),
                None => "its EC2NodeClass offers no instance type".into(),
            };
            pools.push(PoolReason { pool: pool.name.to_string(), reason });
        }
        if view.cluster.pools.is_empty() {
            advice.push("Create a NodePool and an EC2NodeClass.".into());
        }
        if matches!(refusal, Refusal::Ignored(why) if why.contains("PersistentVolumeClaim")) {
            advice.push(format!("Mend the volume: `kubectl -n {} describe pvc` says more.", pod.key.namespace));
        }
        let selected = pod.class.node_terms.iter().flat_map(|term| term.iter().map(|(key, _)| key));
        for key in selected.filter(|key| labels::is_reserved(key)) {
            advice.extend(advice::meant_label(view, key).map(|meant| format!("Did you mean {meant} for {key}?")));
        }
        let advice = advice.into_iter().unique().collect();
        Self { workload: pod.workload(), pods: 0, message: refusal.to_string(), pools, advice }
    }

    /// Pools with the same reason share a line.
    pub fn reasons(&self) -> Vec<String> {
        let line = |reason: &String| {
            let names = self.pools.iter().filter(|it| it.reason == *reason).map(|it| &it.pool).collect_vec();
            format!("NodePool{} {}: {reason}", if names.len() > 1 { "s" } else { "" }, names.iter().join(", "))
        };
        let lines = self.pools.iter().map(|it| &it.reason).unique().map(line).collect_vec();
        if lines.is_empty() { vec![self.message.clone()] } else { lines }
    }

    pub fn write(&self, text: &mut Text) {
        text.labelled(Tone::Bad, format!("  {}", self.workload), format!(": {}", count(self.pods, "pod")));
        self.reasons().iter().for_each(|reason| text.line(format!("    {reason}")));
        self.advice.iter().for_each(|advice| text.labelled(Tone::Faint, "    Fix: ", advice));
    }
}

/// Whether the pool's own labels and taints would let the pod in.
fn suits(pod: &Pod, pool: &Pool) -> bool {
    let is_let_in =
        |taint: &Taint| taint.effect == Effect::PreferNoSchedule || taint.is_tolerated_by(&pod.class.tolerations);
    let meets = |(key, wanted): (&SmolStr, &Requirement)| match pool.requirements.get(key) {
        Some(own) => own.intersection(wanted).is_satisfiable(),
        None => advice::is_the_clouds(key) || wanted.allows(None),
    };
    pool.taints().iter().all(is_let_in) && pod.class.node_terms.iter().any(|term| term.iter().all(meets))
}
