//! Leases as an API server keeps them: each write names the version that it replaces.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joiner_shard::lease::{self, Leases};
use joiner_shard::{Lease, Reply, Subject, Verb};
use serde_json::Value;

pub fn installation() -> Leases {
    Leases { namespace: "kube-system".into(), duties: lease::DEFAULT_DUTIES.into() }
}

/// A request on its way. It may arrive long after its sender has given up.
pub enum Call {
    Get,
    Put(Value),
    Patch,
    Delete(u64),
}

impl Call {
    pub fn of(subject: &Subject, verb: &Verb) -> Option<Self> {
        Some(match verb {
            Verb::Get => Self::Get,
            Verb::Grant { old, to } => {
                Self::Put(installation().grant(subject, old.as_ref(), to, || None, Timestamp::UNIX_EPOCH))
            }
            Verb::Touch => Self::Patch,
            Verb::Delete(version) => Self::Delete(*version),
            _ => return None,
        })
    }
}

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Subject, (Value, Lease)>,
    pub version: u64,
}

impl Store {
    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.objects.values().map(|(_, lease)| lease)
    }

    /// Answers with the watch's event too: the Lease, and whether it was deleted.
    pub fn serve(&mut self, subject: &Subject, call: Call) -> (Reply, Option<(Lease, bool)>) {
        let names_version = |object: &Value| object["metadata"]["resourceVersion"].as_str()?.parse::<u64>().ok();
        let (mut object, deleted) = match (call, self.objects.get(subject)) {
            (Call::Put(object), None) if names_version(&object).is_none() => (object, false),
            (_, None) => return (Reply::NotFound, None),
            (Call::Get, Some((_, lease))) => return (Reply::Lease(lease.clone()), None),
            (Call::Put(object), Some((_, old))) if names_version(&object) == Some(old.version) => (object, false),
            (Call::Patch, Some((object, _))) => (object.clone(), false),
            (Call::Delete(version), Some((object, old))) if version == old.version => (object.clone(), true),
            _ => return (Reply::Conflict, None),
        };
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let lease = installation().read(&object.to_string()).unwrap();
        if deleted {
            self.objects.remove(subject);
            return (Reply::Done, Some((lease, true)));
        }
        if let (Some((_, old)), Subject::Pool(_)) =
            (self.objects.insert(subject.clone(), (object, lease.clone())), subject)
        {
            assert!(lease.epoch > old.epoch, "{old:?} became {lease:?}");
        }
        (Reply::Lease(lease.clone()), Some((lease, false)))
    }
}
