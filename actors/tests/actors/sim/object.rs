//! A stored API object. The simulation reads plain JSON, so that it shares no parsing with the actors.

use std::ops::Deref;
use std::sync::OnceLock;

use jiff::Timestamp;
use serde_json::{Map, Value};

#[derive(Debug)]
pub struct Object {
    pub value: Value,
    text: OnceLock<String>,
    version: OnceLock<u64>,
}

impl Deref for Object {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.value
    }
}

impl Object {
    /// Drops the nulls that indexing leaves behind.
    pub fn new(mut value: Value) -> Self {
        for part in ["/metadata", ""] {
            if let Some(Value::Object(fields)) = value.pointer_mut(part) {
                fields.retain(|_, field| !field.is_null());
            }
        }
        Self { value, text: OnceLock::new(), version: OnceLock::new() }
    }

    pub fn text(&self) -> &str {
        self.text.get_or_init(|| self.value.to_string())
    }

    pub fn name(&self) -> &str {
        string(&self["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        string(&self["metadata"]["namespace"])
    }

    pub fn uid(&self) -> &str {
        string(&self["metadata"]["uid"])
    }

    pub fn version(&self) -> u64 {
        *self.version.get_or_init(|| string(&self["metadata"]["resourceVersion"]).parse().expect("it is stored"))
    }

    pub fn generation(&self) -> i64 {
        self["metadata"]["generation"].as_i64().unwrap_or(0)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self["metadata"]["labels"][key].as_str()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self["metadata"]["annotations"][key].as_str()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        items(&self["metadata"]["finalizers"]).iter().map(string)
    }

    pub fn deletion(&self) -> Option<Timestamp> {
        self["metadata"]["deletionTimestamp"].as_str()?.parse().ok()
    }

    pub fn is_deleting(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn grace_seconds(&self) -> i64 {
        self["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0)
    }

    /// Whether a condition is True.
    pub fn is(&self, condition: &str) -> bool {
        items(&self["status"]["conditions"]).iter().any(|c| string(&c["type"]) == condition && c["status"] == "True")
    }

    /// Of a pod. Empty until it is bound.
    pub fn node_name(&self) -> &str {
        string(&self["spec"]["nodeName"])
    }

    /// Of a Node.
    pub fn taints(&self) -> impl Iterator<Item = &str> {
        items(&self["spec"]["taints"]).iter().map(|taint| string(&taint["key"]))
    }

    /// Of a NodeClaim. It is also the name of its Node.
    pub fn instance_id(&self) -> Option<&str> {
        self["status"]["providerID"].as_str()?.rsplit('/').next()
    }

    pub fn has_labels(&self, wanted: &Value) -> bool {
        wanted.as_object().into_iter().flatten().all(|(key, value)| self["metadata"]["labels"][key] == *value)
    }

    /// Of a budget or a ReplicaSet.
    pub fn selects(&self, pod: &Self) -> bool {
        self.namespace() == pod.namespace() && pod.has_labels(&self["spec"]["selector"]["matchLabels"])
    }

    /// Understands `key`, `!key`, `key=value` and `key!=value`, joined by commas.
    pub fn matches(&self, selector: &str) -> bool {
        selector.split(',').filter(|term| !term.is_empty()).all(|term| {
            match (term.split_once('='), term.strip_prefix('!')) {
                (Some((key, value)), _) => match key.strip_suffix('!') {
                    Some(key) => self.label(key) != Some(value),
                    None => self.label(key) == Some(value),
                },
                (None, Some(key)) => self.label(key).is_none(),
                (None, None) => self.label(term).is_some(),
            }
        })
    }
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A JSON merge patch, as RFC 7386 defines it.
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = Map::new().into();
    }
    let fields = target.as_object_mut().expect("just made one");
    for (key, change) in changes {
        match change {
            Value::Null => drop(fields.remove(key)),
            _ => merge(fields.entry(key.as_str()).or_insert(Value::Null), change),
        }
    }
}
