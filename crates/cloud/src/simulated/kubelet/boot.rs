//! Registers each machine's Node as NotReady, and reports it Ready later.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::sleep;

use super::{CONCURRENCY, Machines, RETRY, TICK, settled};
use crate::simulated::{lock, machine};

/// Tells a Node that is starting from one that a user has made NotReady, which stays so.
const STARTING: &str = "SimulatedStart";

/// When each Node that is starting turns Ready.
pub type Starting = Mutex<BTreeMap<String, Timestamp>>;

struct Booting {
    node: Node,
    registers_at: Timestamp,
    readiness: Duration,
}

pub async fn register(machines: &dyn Machines, api: &Api<Node>, starting: &Starting) {
    let (mut booting, mut count) = (Vec::new(), 0);
    loop {
        let now = machines.now();
        for node in machines.take_booted() {
            let [registration, readiness] = machines.pace().boot(count);
            let launched_at = machine::recorded_instance(&node).map_or(now, |instance| instance.launched_at);
            booting.push(Booting { node, registers_at: launched_at + registration, readiness });
            count += 1;
        }
        booting.retain(|it| machines.is_running(&it.node.name_any()));
        let due: Vec<_> = booting.extract_if(.., |it| it.registers_at <= now).collect();
        let attempts = stream::iter(due).map(|mut it| async move {
            mark_starting(&mut it.node, now);
            let name = it.node.name_any();
            if !settled(api.create(&PostParams::default(), &it.node).await, &name) {
                return Some(it);
            }
            lock(starting).insert(name, machines.now() + it.readiness);
            None
        });
        let failed: Vec<_> = attempts.buffer_unordered(CONCURRENCY).filter_map(std::future::ready).collect().await;
        sleep(if failed.is_empty() { TICK } else { RETRY }).await;
        booting.extend(failed);
    }
}

fn mark_starting(node: &mut Node, now: Timestamp) {
    let mut conditions = machine::healthy_conditions(now);
    for ready in conditions.iter_mut().filter(|condition| condition.type_ == "Ready") {
        (ready.status, ready.reason) = ("False".into(), Some(STARTING.into()));
    }
    node.status.get_or_insert_default().conditions = Some(conditions);
}

/// Takes on a Node that another process registered, in case that has ended. It waits the longest, in case it has not.
pub fn observe(machines: &dyn Machines, node: &Node, starting: &Starting) {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    if conditions.any(|condition| condition.reason.as_deref() == Some(STARTING)) {
        lock(starting).entry(node.name_any()).or_insert(machines.now() + machines.pace().slowest_readiness());
    } else {
        lock(starting).remove(&node.name_any());
    }
}

pub async fn turn_ready(machines: &dyn Machines, api: &Api<Node>, starting: &Starting) {
    loop {
        sleep(TICK).await;
        let now = machines.now();
        let due: Vec<_> = lock(starting).extract_if(.., |_, ready_at| *ready_at <= now).collect();
        let reports = stream::iter(due).for_each_concurrent(CONCURRENCY, |(name, _)| async move {
            if machines.is_running(&name) && !report_ready(api, &name, now).await {
                lock(starting).insert(name, now + RETRY);
            }
        });
        reports.await;
    }
}

/// A reboot clears a GPU's fault, and the agent that reported it says so.
pub async fn report_reboots(machines: &dyn Machines, api: &Api<Node>) {
    let mut unreported = Vec::new();
    loop {
        sleep(if unreported.is_empty() { TICK } else { RETRY }).await;
        for name in std::mem::take(&mut unreported).into_iter().chain(machines.take_rebooted()) {
            let now = machines.now();
            let gpu = json!({"type": "AcceleratedHardwareReady", "status": "True", "reason": "Simulated", "lastTransitionTime": Time(now)});
            let status = json!({"status": {"nodeInfo": {"bootID": now}, "conditions": [gpu]}});
            if !settled(api.patch_status(&name, &PatchParams::default(), &Patch::Strategic(status)).await, &name) {
                unreported.push(name);
            }
        }
    }
}

pub async fn report_ready(api: &Api<Node>, name: &str, now: Timestamp) -> bool {
    let status = json!({"status": {"conditions": machine::healthy_conditions(now)}});
    settled(api.patch_status(name, &PatchParams::default(), &Patch::Strategic(status)).await, name)
}
