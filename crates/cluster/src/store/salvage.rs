//! Reads as much as it can of a pod that does not parse. Left out, the pod would leave its node looking empty.

use joiner_planner::model::{Pod, wire};
use serde::Deserialize;
use serde_json::{Value, json};

/// The pod without the fields that spoil it, and marked with the first of them.
pub(super) fn pod(text: &str) -> Option<Pod> {
    let whole: Value = serde_json::from_str(text).ok()?;
    let (mut kept, mut spoiled) = (json!({}), None);
    for section in ["metadata", "spec", "status"] {
        for (field, value) in whole[section].as_object().into_iter().flatten() {
            let mut tried = kept.clone();
            tried[section][field] = value.clone();
            match read(&tried) {
                Some(_) => kept = tried,
                None => spoiled = spoiled.or_else(|| Some(format!("{section}.{field}"))),
            }
        }
    }
    Some(Pod { unreadable: Some(spoiled.as_deref().unwrap_or("structure").into()), ..read(&kept)? })
}

fn read(pod: &Value) -> Option<Pod> {
    Pod::new(wire::Pod::deserialize(pod).ok()?).ok()
}
