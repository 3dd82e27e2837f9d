//! The objects of the in-memory API server, and what each verb does to them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use smol_str::SmolStr;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::object::{Object, merge};

/// A collection's plural name, a namespace and an object's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub plural: SmolStr,
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Address {
    pub fn new(plural: &str, namespace: &str, name: &str) -> Self {
        Self { plural: plural.into(), namespace: namespace.into(), name: name.into() }
    }

    pub fn of(plural: &str, object: &Object) -> Self {
        Self::new(plural, object.namespace(), object.name())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Failure {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
}

pub type Outcome<T = Arc<Object>> = Result<T, Failure>;

pub fn fail<T>(code: u16, reason: &'static str, message: impl Into<String>) -> Outcome<T> {
    Err(Failure { code, reason, message: message.into() })
}

#[derive(Clone)]
pub struct Change {
    pub plural: SmolStr,
    pub at: Instant,
    pub before: Option<Arc<Object>>,
    /// Of a removal, the last state.
    pub after: Arc<Object>,
    pub removed: bool,
}

#[derive(Default)]
pub struct Collection {
    objects: BTreeMap<(SmolStr, SmolStr), Arc<Object>>,
    pub history: VecDeque<Change>,
    pub changed: Arc<Notify>,
}

pub struct Store {
    collections: BTreeMap<SmolStr, Collection>,
    pub version: u64,
    /// A watch cannot start before this version.
    pub compacted: u64,
    /// What has changed since someone last took this list.
    pub recent: Vec<Change>,
    started: Instant,
}

impl Store {
    pub fn new() -> Self {
        Self { collections: BTreeMap::new(), version: 1, compacted: 0, recent: Vec::new(), started: Instant::now() }
    }

    pub fn now(&self) -> Timestamp {
        super::EPOCH + self.started.elapsed()
    }

    pub fn collection(&mut self, plural: &str) -> &mut Collection {
        self.collections.entry(plural.into()).or_default()
    }

    pub fn all(&self, plural: &str) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        self.collections.get(plural).into_iter().flat_map(|collection| collection.objects.values())
    }

    /// A copy of the list, to go through while writing.
    pub fn list(&self, plural: &str) -> Vec<Arc<Object>> {
        self.all(plural).cloned().collect()
    }

    pub fn get(&self, address: &Address) -> Outcome {
        let key = (address.namespace.clone(), address.name.clone());
        match self.collections.get(&address.plural).and_then(|collection| collection.objects.get(&key)) {
            Some(object) => Ok(object.clone()),
            None => fail(404, "NotFound", format!("{} {:?} not found", address.plural, address.name)),
        }
    }

    /// Unlike a client, the caller may set the status.
    pub fn create(&mut self, plural: &str, mut value: Value) -> Outcome {
        let metadata = &mut value["metadata"];
        if let (None, Some(prefix)) = (metadata["name"].as_str(), metadata["generateName"].as_str()) {
            metadata["name"] = format!("{prefix}{:05x}", self.version).into();
        }
        let text = |key| metadata[key].as_str().unwrap_or_default();
        let address = Address::new(plural, text("namespace"), text("name"));
        if address.name.is_empty() || address.name.len() > 253 {
            return fail(422, "Invalid", "metadata.name: must have 1 to 253 characters");
        }
        if self.get(&address).is_ok() {
            return fail(409, "AlreadyExists", format!("{plural} {:?} already exists", address.name));
        }
        let uid = format!("uid-{}", self.version);
        merge(metadata, &json!({"uid": uid, "generation": 1, "creationTimestamp": self.stamp(0)}));
        Ok(self.commit(&address, None, value, false))
    }

    pub fn replace(&mut self, address: &Address, value: Value, status: bool) -> Outcome {
        let old = self.get(address)?;
        if value["metadata"]["resourceVersion"].is_null() {
            return fail(422, "Invalid", "metadata.resourceVersion: must be specified for an update");
        }
        check_preconditions(&old, &value["metadata"])?;
        self.update(address, old, value, status)
    }

    pub fn patch(&mut self, address: &Address, patch: &Value, status: bool) -> Outcome {
        let old = self.get(address)?;
        if patch["metadata"]["uid"].as_str().is_some_and(|uid| uid != old.uid()) {
            return fail(422, "Invalid", "metadata.uid: field is immutable");
        }
        check_preconditions(&old, &patch["metadata"])?;
        let mut value = old.value.clone();
        merge(&mut value, patch);
        self.update(address, old, value, status)
    }

    fn update(&mut self, address: &Address, old: Arc<Object>, mut value: Value, status: bool) -> Outcome {
        if status {
            let written = value["status"].take();
            value = old.value.clone();
            value["status"] = written;
        } else {
            value["status"] = old["status"].clone();
            for owned in ["uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"] {
                value["metadata"][owned] = old["metadata"][owned].clone();
            }
        }
        let new = Object::new(value);
        if new.value == old.value {
            return Ok(old);
        }
        if old.is_deleting() && new.finalizers().any(|added| !old.finalizers().any(|held| held == added)) {
            return fail(422, "Invalid", "metadata.finalizers: no new finalizers can be added to a deleted object");
        }
        let removed = new.is_deleting() && new.finalizers().next().is_none() && new.grace_seconds() == 0;
        let mut value = new.value;
        if value["spec"] != old["spec"] {
            if address.plural == "nodeclaims" {
                return fail(422, "Invalid", "spec: spec is immutable");
            }
            value["metadata"]["generation"] = (old.generation() + 1).into();
        }
        Ok(self.commit(address, Some(old), value, removed))
    }

    pub fn delete(&mut self, address: &Address, options: &Value) -> Outcome {
        let old = self.get(address)?;
        check_preconditions(&old, &options["preconditions"])?;
        let asked = options["gracePeriodSeconds"].as_i64().or(old["spec"]["terminationGracePeriodSeconds"].as_i64());
        let grace = if address.plural == "pods" && !old.node_name().is_empty() { asked.unwrap_or(30) } else { 0 };
        if old.is_deleting() && grace >= old.grace_seconds() {
            return Ok(old);
        }
        let mut value = old.value.clone();
        let removed = grace == 0 && old.finalizers().next().is_none();
        if !removed {
            let (deadline, generation) = (self.stamp(grace), old.generation() + 1);
            let mark =
                json!({"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace, "generation": generation});
            merge(&mut value["metadata"], &mark);
        }
        Ok(self.commit(address, Some(old), value, removed))
    }

    /// A pod that is not ready takes nothing from its budget.
    pub fn evict(&mut self, address: &Address, options: &Value) -> Outcome {
        let pod = self.get(address)?;
        check_preconditions(&pod, &options["preconditions"])?;
        let covering = self.all("poddisruptionbudgets").find(|budget| budget.selects(&pod)).cloned();
        if let Some(budget) = covering.filter(|_| pod.is("Ready") && !pod.is_deleting()) {
            let allowed = budget["status"]["disruptionsAllowed"].as_i64().unwrap_or(0);
            if allowed < 1 {
                return fail(
                    429,
                    "TooManyRequests",
                    "Cannot evict pod as it would violate the pod's disruption budget.",
                );
            }
            let spent = json!({"status": {"disruptionsAllowed": allowed - 1}});
            self.patch(&Address::of("poddisruptionbudgets", &budget), &spent, true)?;
        }
        self.delete(address, options)
    }

    /// Forgets the history, so that every watch that starts from an older version has to list again.
    pub fn compact(&mut self) {
        self.compacted = self.version;
    }

    /// The API server keeps whole seconds.
    pub fn stamp(&self, seconds_ahead: i64) -> String {
        let time = self.now() + SignedDuration::from_secs(seconds_ahead);
        Timestamp::from_second(time.as_second()).expect("within range").to_string()
    }

    fn commit(
        &mut self,
        address: &Address,
        before: Option<Arc<Object>>,
        mut value: Value,
        removed: bool,
    ) -> Arc<Object> {
        self.version += 1;
        value["metadata"]["resourceVersion"] = self.version.to_string().into();
        let after = Arc::new(Object::new(value));
        let change =
            Change { plural: address.plural.clone(), at: Instant::now(), before, after: after.clone(), removed };
        self.recent.push(change.clone());
        let collection = self.collection(&address.plural);
        let key = (address.namespace.clone(), address.name.clone());
        match removed {
            true => collection.objects.remove(&key),
            false => collection.objects.insert(key, after.clone()),
        };
        collection.history.push_back(change);
        collection.changed.notify_waiters();
        after
    }
}

fn check_preconditions(object: &Object, expected: &Value) -> Outcome<()> {
    for field in ["uid", "resourceVersion"] {
        if !expected[field].is_null() && expected[field] != object["metadata"][field] {
            return fail(409, "Conflict", format!("the {field} of {:?} has changed", object.name()));
        }
    }
    Ok(())
}
