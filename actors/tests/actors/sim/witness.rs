//! Stands beside the API server: writes the trace, calls the referee, and lays ambushes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use itertools::Itertools;
use joiner_api::labels::annotations;
use joiner_api::taints;
use serde_json::{Value, json};

use super::kubernetes::cpu_left_with;
use super::manifests;
use super::object::{Object, items, string};
use super::referee::Referee;
use super::server::{Call, Witness};
use super::store::{Change, Store};
use super::trace::Trace;

/// The app label of the pods that ambushes bind.
pub const AMBUSH: &str = "ambush";

pub struct Scribe {
    pub referee: Referee,
    pub trace: Trace,
    /// Set: a do-not-disrupt pod lands on the next node to be disrupted, just before its taint does.
    /// Half the time, the replica's watch of pods stalls as well.
    pub ambush: Arc<AtomicBool>,
}

impl Witness for Scribe {
    fn before(&mut self, store: &mut Store, call: &Call) {
        let taints_node = items(&call.body["spec"]["taints"]).iter().any(|taint| taint["key"] == taints::DISRUPTED);
        if taints_node && self.ambush.load(Ordering::SeqCst) && lay_ambush(store, call) {
            self.ambush.store(false, Ordering::SeqCst);
            if store.version.is_multiple_of(2) {
                call.sender.stall_watch("pods", call.sender.up_to(Duration::from_secs(30)));
            }
        }
        narrate(store, &self.trace);
    }

    fn after(&mut self, store: &mut Store, call: &Call) {
        for change in std::mem::take(&mut store.recent) {
            if let Some(story) = describe(&change) {
                self.trace.note(&call.sender.name, story);
            }
            self.referee.notes().judge_write(store, call, &change);
        }
    }
}

fn lay_ambush(store: &mut Store, call: &Call) -> bool {
    let mut pod = manifests::pod(AMBUSH, 1);
    pod["metadata"]["annotations"] = json!({annotations::DO_NOT_DISRUPT: "true"});
    pod["spec"]["nodeName"] = call.address.name.as_str().into();
    let pod = Object::new(pod);
    let open = |node: Arc<Object>| !node.is_deleting() && cpu_left_with(store, &node, &pod).is_some();
    let staying = |claim: &Arc<Object>| claim.instance_id() == Some(pod.node_name()) && !claim.is_deleting();
    store.get(&call.address).is_ok_and(open)
        && store.all("nodeclaims").any(staying)
        && store.create("pods", pod.value).is_ok()
}

/// Writes down what Kubernetes and the user have done since the last time.
pub fn narrate(store: &mut Store, trace: &Trace) {
    for story in store.recent.drain(..).filter_map(|change| describe(&change)) {
        trace.note("cluster", story);
    }
}

/// `None` for a mere renewal of a Lease.
fn describe(Change { plural, before, after, removed, .. }: &Change) -> Option<String> {
    let mut differences = Vec::new();
    match before {
        _ if plural == "events" => {
            let about = string(&after["involvedObject"]["name"]);
            return Some(format!("event {} on {about}: {}", string(&after["reason"]), string(&after["message"])));
        }
        _ if *removed => differences.push("is gone".into()),
        Some(before) => compare("", before, after, &mut differences),
        None => {
            differences.push("is created".into());
            compare(
                "replaces",
                &Value::Null,
                &after["metadata"]["annotations"][annotations::REPLACES],
                &mut differences,
            );
            compare("nodeName", &Value::Null, &after["spec"]["nodeName"], &mut differences);
            compare("holder", &Value::Null, &after["spec"]["holderIdentity"], &mut differences);
        }
    }
    (!differences.is_empty()).then(|| format!("{plural}/{} {}", after.name(), differences.join(" ")))
}

fn compare(key: &str, old: &Value, new: &Value, differences: &mut Vec<String>) {
    const DULL: [&str; 7] =
        ["entries", "resourceVersion", "generation", "renewTime", "labels", "ownerReferences", "allocatable"];
    match new {
        _ if DULL.contains(&key) || old == new => {}
        Value::Array(conditions) if key == "conditions" => {
            let changed = conditions.iter().filter(|condition| !items(old).contains(condition));
            differences.extend(
                changed.map(|c| format!("{}={}({})", string(&c["type"]), string(&c["status"]), string(&c["reason"]))),
            );
            let dropped = items(old).iter().filter(|was| conditions.iter().all(|is| is["type"] != was["type"]));
            differences.extend(dropped.map(|was| format!("-{}", string(&was["type"]))));
        }
        Value::Object(fields) => {
            for key in fields.keys().chain(old.as_object().into_iter().flat_map(|fields| fields.keys())).unique() {
                compare(key, &old[key], &new[key], differences);
            }
        }
        Value::String(text) => differences.push(format!("{key}={text}")),
        _ => differences.push(format!("{key}={new}")),
    }
}
