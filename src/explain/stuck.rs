//! Pods that get no node, with each pool's reason and what would change it.

use std::collections::BTreeMap;

use itertools::Itertools;
use joiner_api::labels;
use joiner_planner::model::Pod;
use joiner_planner::schedule::{PoolRefusal, Refusal, Unplaced};
use serde::Serialize;

use super::{advice, unreadiness};
use crate::output::units::count;
use crate::output::{Text, Tone};
use crate::view::{View, workload_of};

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
                all.entry((workload_of(pod), message.clone())).or_insert_with(|| Self::new(view, pod, refusal)).pods +=
                    1;
            }
        }
        // The planner says nothing of these, since they are another autoscaler's business.
        let shunning = view.cluster.unbound_pods().filter(|pod| pod.is_pending() && pod.class.shuns_pools());
        for pod in shunning.filter(|pod| view.workload(&pod.class).is_some()) {
            let refusal = Refusal::Ignored(format!("it asks for a node without the label {}", labels::NODE_POOL));
            all.entry((workload_of(pod), String::new())).or_insert_with(|| Self::new(view, pod, &refusal)).pods += 1;
        }
        all.into_values().collect()
    }

    pub fn new(view: &View, pod: &Pod, refusal: &Refusal) -> Self {
        let (mut pools, mut advice) = (Vec::new(), Vec::new());
        let tried = if let Refusal::Pools(tried) = refusal { &tried[..] } else { &[] };
        let is_mismatch = |why: &PoolRefusal| matches!(why, PoolRefusal::Taint(_) | PoolRefusal::Label { .. });
        let has_near_miss = tried.iter().any(|(_, why)| !is_mismatch(why));
        for (pool, why) in tried.iter().sorted_by_key(|(_, why)| is_mismatch(why)) {
            pools.push(PoolReason { pool: pool.to_string(), reason: why.to_string() });
            // A pod that nearly fits one pool was hardly meant for another.
            advice.extend(advice::for_refusal(view, pool, why).filter(|_| !(has_near_miss && is_mismatch(why))));
        }
        let untried = view.cluster.pools.values().filter(|pool| tried.iter().all(|(name, _)| *name != pool.name));
        for pool in untried.filter(|_| !matches!(refusal, Refusal::Ignored(_))) {
            let reason = match unreadiness(pool) {
                Some(why) => {
                    advice.push(format!("Make NodePool {0} ready: `joiner explain nodepool {0}` says how.", pool.name));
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
        Self { workload: workload_of(pod), pods: 0, message: refusal.to_string(), pools, advice }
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
