//! The three kinds of Lease, as they are named, read and written.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use smol_str::{SmolStr, format_smolstr};

use crate::{Epoch, Replica};

const POOL_KEY: &str = "joiner.sh/nodepool";
const MEMBER_KEY: &str = "joiner.sh/member";
const FACTS_KEY: &str = "joiner.sh/facts";
/// Karpenter's identities are `<host>_<uuid>`, so they never hold this.
const SEPARATOR: &str = "_joiner-";
const LONGEST_LABEL: usize = 63;

pub(super) const MEMBER_LASTS: Duration = Duration::from_secs(10);
pub(super) const DUTIES_LAST: Duration = Duration::from_secs(15);

/// A replica's name and an incarnation. Once its member Lease has stopped naming it, it never acts again.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Identity(pub SmolStr);

impl Identity {
    pub fn new(replica: &Replica) -> Self {
        Self(format_smolstr!("{}{SEPARATOR}{}", replica.settings().replica_name, replica.random_name(10)))
    }

    /// `None` unless it is a Joiner's.
    pub fn replica(&self) -> Option<&str> {
        self.0.rsplit_once(SEPARATOR).map(|(name, _)| name)
    }

    pub fn is_nobody(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a Lease is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subject {
    Duties,
    Member(SmolStr),
    Pool(SmolStr),
}

impl Subject {
    pub fn lease_name(&self, replica: &Replica) -> String {
        match self {
            Self::Duties => replica.settings().duties_lease.clone(),
            Self::Member(name) => format!("joiner-member-{}", slug(name)),
            Self::Pool(name) if name.is_empty() => "joiner-no-pool".into(),
            Self::Pool(name) => format!("joiner-pool-{}", slug(name)),
        }
    }

    /// Says what a Lease is for. The annotation holds the name that a label may be too short for.
    fn metadata(&self, replica: &Replica) -> Value {
        let mut metadata = json!({ "name": self.lease_name(replica), "namespace": replica.settings().namespace });
        if let Self::Member(name) | Self::Pool(name) = self {
            let key = if matches!(self, Self::Pool(_)) { POOL_KEY } else { MEMBER_KEY };
            metadata["labels"] = json!({ key: slug(name) });
            metadata["annotations"] = json!({ key: name });
        }
        metadata
    }
}

/// The name itself if it is fit for both a label and an object's name, and otherwise its start and its hash.
fn slug(name: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part =
        |part: &str| part.starts_with(plain) && part.ends_with(plain) && part.chars().all(|c| plain(c) || c == '-');
    if name.is_empty() || (name.len() <= LONGEST_LABEL && name.split('.').all(is_part)) {
        return name.into();
    }
    let start: String = name.chars().filter(|c| plain(*c)).take(40).collect();
    let hash = Sha256::digest(name).iter().take(8).fold(0, |hash, byte| hash << 8 | u64::from(*byte));
    format!("{start}{hash:016x}")
}

pub(super) fn collection(replica: &Replica) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", replica.settings().namespace)
}

#[derive(Debug, Clone)]
pub(super) struct Lease {
    pub subject: Subject,
    pub version: u64,
    pub holder: Identity,
    pub epoch: Epoch,
    pub lasts: Duration,
    pub facts: Option<String>,
    /// An update replaces the whole object, so it starts from this.
    text: Arc<str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: WireMetadata,
    spec: WireSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireMetadata {
    name: String,
    resource_version: String,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSpec {
    holder_identity: Option<Identity>,
    lease_transitions: Option<Epoch>,
    lease_duration_seconds: Option<u32>,
}

impl Lease {
    /// `None` for the Leases of other programs.
    pub fn read(replica: &Replica, text: &str) -> Option<Self> {
        let Wire { mut metadata, spec } = serde_json::from_str(text).ok()?;
        let named = |key| metadata.annotations.get(key).map(SmolStr::from);
        let subjects =
            [Some(Subject::Duties), named(POOL_KEY).map(Subject::Pool), named(MEMBER_KEY).map(Subject::Member)];
        Some(Self {
            subject: subjects.into_iter().flatten().find(|subject| subject.lease_name(replica) == metadata.name)?,
            version: metadata.resource_version.parse().ok()?,
            holder: spec.holder_identity.unwrap_or_default(),
            epoch: spec.lease_transitions.unwrap_or(0),
            lasts: spec.lease_duration_seconds.map_or(DUTIES_LAST, |seconds| Duration::from_secs(seconds.into())),
            facts: metadata.annotations.remove(FACTS_KEY),
            text: text.into(),
        })
    }
}

/// Gives a Lease, which is new unless `old` is given, to a holder. Its times are for people: no Joiner reads them.
///
/// It keeps the version of `old`, and its uid, without which an update would make a deleted Lease anew.
pub(super) fn grant(replica: &Replica, subject: &Subject, old: Option<&Lease>, holder: &Identity) -> Value {
    let stored = old.and_then(|old| serde_json::from_str(&old.text).ok());
    let mut lease: Value = stored.unwrap_or_else(|| json!({ "metadata": subject.metadata(replica) }));
    (lease["apiVersion"], lease["kind"]) = ("coordination.k8s.io/v1".into(), "Lease".into());
    let spec = &mut lease["spec"];
    (spec["holderIdentity"], spec["renewTime"]) = (holder.0.as_str().into(), now(replica));
    let is_renewal = !matches!(subject, Subject::Pool(_)) && old.is_some_and(|old| old.holder == *holder);
    if !is_renewal {
        (spec["acquireTime"], spec["leaseTransitions"]) = (now(replica), old.map_or(0, |old| old.epoch + 1).into());
    }
    match subject {
        Subject::Duties => spec["leaseDurationSeconds"] = DUTIES_LAST.as_secs().into(),
        Subject::Member(_) => {
            spec["leaseDurationSeconds"] = MEMBER_LASTS.as_secs().into();
            let notes = &mut lease["metadata"]["annotations"];
            match replica.0.stock.publish() {
                Some(facts) => notes[FACTS_KEY] = facts.into(),
                None => drop(notes.as_object_mut().and_then(|notes| notes.remove(FACTS_KEY))),
            }
        }
        Subject::Pool(_) => {}
    }
    lease
}

/// A patch that gives a member Lease a new version, whichever it has, and leaves its holder as it is.
pub(super) fn touch(replica: &Replica) -> Value {
    json!({ "metadata": { "annotations": { FACTS_KEY: replica.0.stock.publish() } }, "spec": { "renewTime": now(replica) } })
}

fn now(replica: &Replica) -> Value {
    format!("{:.6}", replica.now()).into()
}
