//! The three kinds of Lease, as they are named, read and written. Replicas of other releases read the same objects.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use smol_str::{SmolStr, format_smolstr};

const POOL_KEY: &str = "joiner.sh/nodepool";
const MEMBER_KEY: &str = "joiner.sh/member";
const FACTS_KEY: &str = "joiner.sh/facts";
/// Karpenter's identities are `<host>_<uuid>`, so they never hold this.
const SEPARATOR: &str = "_joiner-";
const LONGEST_LABEL: usize = 63;

/// Karpenter's own leader Lease.
pub const DEFAULT_DUTIES: &str = "karpenter-leader-election";
/// Several renewals fit in one permit, so that losing one pauses nothing.
pub(crate) const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Longer than a member's own permit, so that it has stopped acting before it is revoked.
pub(crate) const MEMBER_LASTS: Duration = Duration::from_secs(10);
const DUTIES_LAST: Duration = Duration::from_secs(15);

/// How many times a pool has changed hands.
pub type Epoch = u32;

/// A replica's name and an incarnation. Once its member Lease has stopped naming it, it never acts again.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Identity(pub SmolStr);

impl Identity {
    /// The suffix has the alphabet of Kubernetes' generated names.
    pub(crate) fn new(replica: &str, seed: u64) -> Self {
        const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        let letter = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
        let suffix: String = Sha256::digest(seed.to_be_bytes()).iter().take(10).map(letter).collect();
        Self(format_smolstr!("{replica}{SEPARATOR}{suffix}"))
    }

    /// `None` unless it is a Joiner's.
    pub fn replica(&self) -> Option<&str> {
        self.0.rsplit_once(SEPARATOR).map(|(name, _)| name)
    }

    /// The name of a Joiner's pod, or of a Karpenter's.
    pub fn pod(&self) -> &str {
        self.replica().or(self.0.rsplit_once('_').map(|(name, _)| name)).unwrap_or(&self.0)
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

/// What a Lease, or a tenure, is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Duties,
    Member(SmolStr),
    Pool(SmolStr),
}

/// The path of the Leases of a namespace, or of all.
pub fn collection(namespace: Option<&str>) -> String {
    let scope = namespace.map(|namespace| format!("namespaces/{namespace}/")).unwrap_or_default();
    format!("/apis/coordination.k8s.io/v1/{scope}leases")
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

/// One version of a Lease that takes part in the election.
#[derive(Debug, Clone)]
pub struct Lease {
    pub subject: Subject,
    pub version: u64,
    pub holder: Identity,
    pub epoch: Epoch,
    pub(crate) lasts: Duration,
    pub(crate) facts: Option<SmolStr>,
    /// An update replaces the whole object, so it starts from this.
    text: Arc<str>,
}

/// What Joiner reads of any Lease object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    metadata: Metadata,
    pub spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: SmolStr,
    resource_version: String,
    annotations: BTreeMap<String, SmolStr>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub holder_identity: Option<Identity>,
    /// For people and commands: the election compares no two clocks.
    pub renew_time: Option<SmolStr>,
    lease_transitions: Option<Epoch>,
    lease_duration_seconds: Option<u32>,
}

impl Object {
    /// What it says it is for. `duties` is the name of the duties Lease.
    pub fn subject(&self, duties: &str) -> Option<Subject> {
        let named = |key| self.metadata.annotations.get(key).cloned();
        let is_duties = (self.metadata.name == duties).then_some(Subject::Duties);
        is_duties.or(named(POOL_KEY).map(Subject::Pool)).or(named(MEMBER_KEY).map(Subject::Member))
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    pub fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        self.metadata.annotations.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn facts(&self) -> Option<&str> {
        self.metadata.annotations.get(FACTS_KEY).map(SmolStr::as_str)
    }
}

/// Where one installation keeps its Leases.
#[derive(Debug, Clone)]
pub struct Leases {
    pub namespace: String,
    /// The name of the duties Lease.
    pub duties: String,
}

impl Leases {
    pub fn name(&self, subject: &Subject) -> String {
        match subject {
            Subject::Duties => self.duties.clone(),
            Subject::Member(name) => format!("joiner-member-{}", slug(name)),
            Subject::Pool(name) if name.is_empty() => "joiner-no-pool".into(),
            Subject::Pool(name) => format!("joiner-pool-{}", slug(name)),
        }
    }

    /// `None` for the Leases of other programs.
    pub fn read(&self, text: &str) -> Option<Lease> {
        let object: Object = serde_json::from_str(text).ok()?;
        let seconds = object.spec.lease_duration_seconds;
        Some(Lease {
            subject: object.subject(&self.duties).filter(|subject| self.name(subject) == object.metadata.name)?,
            version: object.metadata.resource_version.parse().ok()?,
            facts: object.facts().map(SmolStr::from),
            holder: object.spec.holder_identity.unwrap_or_default(),
            epoch: object.spec.lease_transitions.unwrap_or(0),
            lasts: seconds.map_or(DUTIES_LAST, |seconds| Duration::from_secs(seconds.into())),
            text: text.into(),
        })
    }

    /// The object that gives a Lease, which is new unless `old` is given, to a holder. Only a member's asks for `facts`.
    ///
    /// It keeps the version of `old`, and its uid, without which an update would make a deleted Lease anew.
    pub fn grant(
        &self,
        subject: &Subject,
        old: Option<&Lease>,
        holder: &Identity,
        facts: impl FnOnce() -> Option<String>,
        now: Timestamp,
    ) -> Value {
        let stored = old.and_then(|old| serde_json::from_str(&old.text).ok());
        let mut lease: Value = stored.unwrap_or_else(|| json!({ "metadata": self.metadata(subject) }));
        (lease["apiVersion"], lease["kind"]) = ("coordination.k8s.io/v1".into(), "Lease".into());
        let spec = &mut lease["spec"];
        (spec["holderIdentity"], spec["renewTime"]) = (holder.0.as_str().into(), micro_time(now));
        let is_renewal = !matches!(subject, Subject::Pool(_)) && old.is_some_and(|old| old.holder == *holder);
        if !is_renewal {
            spec["acquireTime"] = micro_time(now);
            spec["leaseTransitions"] = old.map_or(0, |old| old.epoch + 1).into();
        }
        match subject {
            Subject::Duties => spec["leaseDurationSeconds"] = DUTIES_LAST.as_secs().into(),
            Subject::Member(_) => {
                spec["leaseDurationSeconds"] = MEMBER_LASTS.as_secs().into();
                let notes = &mut lease["metadata"]["annotations"];
                match facts() {
                    Some(facts) => notes[FACTS_KEY] = facts.into(),
                    None => drop(notes.as_object_mut().and_then(|notes| notes.remove(FACTS_KEY))),
                }
            }
            Subject::Pool(_) => {}
        }
        lease
    }

    /// Says what a Lease is for. The annotation holds the name that a label may be too short for.
    fn metadata(&self, subject: &Subject) -> Value {
        let mut metadata = json!({ "name": self.name(subject), "namespace": self.namespace });
        if let Subject::Member(name) | Subject::Pool(name) = subject {
            let key = if matches!(subject, Subject::Pool(_)) { POOL_KEY } else { MEMBER_KEY };
            metadata["labels"] = json!({ key: slug(name) });
            metadata["annotations"] = json!({ key: name });
        }
        metadata
    }
}

/// A patch that gives a member Lease a new version, whichever it has, and leaves its holder as it is.
pub fn touch(facts: Option<String>, now: Timestamp) -> Value {
    json!({ "metadata": { "annotations": { FACTS_KEY: facts } }, "spec": { "renewTime": micro_time(now) } })
}

fn micro_time(time: Timestamp) -> Value {
    format!("{time:.6}").into()
}

/// What a member tells the others: each fact with the seconds that it has left, so that no two clocks are compared.
pub fn write_facts<F: Serialize>(facts: impl IntoIterator<Item = (F, Duration)>) -> Option<String> {
    let entries: Vec<_> = facts.into_iter().map(|(fact, left)| (fact, left.as_secs())).collect();
    serde_json::to_string(&entries).ok().filter(|_| !entries.is_empty())
}

/// Text that does not parse says nothing, nor does a kind of fact that only a newer Joiner knows.
pub fn read_facts<F: DeserializeOwned>(text: Option<&str>) -> impl Iterator<Item = (F, Duration)> + use<F> {
    let entries: Vec<Value> = text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
    let facts = entries.into_iter().filter_map(|entry| serde_json::from_value::<(F, u64)>(entry).ok());
    facts.map(|(fact, seconds)| (fact, Duration::from_secs(seconds)))
}
