//! A NodeClaim, with the parts that decisions read already parsed.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use joiner_api::instance_type::EFA_DRIVER;
use joiner_api::labels::{self, annotations};
use joiner_api::quantity::BadQuantity;
use joiner_api::{Labels, NodeClaim, Requirements, Resources, conditions, hash, resources};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use smol_str::SmolStr;

use super::{ClassId, Command, GangKey, reboot};

/// How many pods of each class a claim was planned for. Stored as a JSON object.
pub type Seats = BTreeMap<ClassId, u32>;

/// A new Node has been compared with its plan within this time of initializing.
const VERDICT_WITHIN: SignedDuration = SignedDuration::from_secs(90);

#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub name: SmolStr,
    /// Empty for a claim made without a pool.
    pub pool: SmolStr,
    /// Empty until launched.
    pub provider_id: SmolStr,
    pub labels: Labels,
    /// Empty once launched: the list of types is long, and the labels then say it all.
    pub requirements: Requirements,
    pub requests: Resources,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub seats: Seats,
    /// The same by kin, if it says so. See [`crate::Snapshot::seats`].
    pub(super) kins: Option<Seats>,
    /// The claims that this one replaces. Stored as a comma list.
    pub replaces: Vec<SmolStr>,
    pub command: Option<Command>,
    /// How often in a row the pods that it was bought for had been moved.
    pub strandings: Option<u32>,
    /// The gang that it was bought for.
    pub gang: Option<Arc<GangKey>>,
    /// Without `spec.requirements`, so it must be written with patches only.
    pub object: NodeClaim,
    /// Every plan asks these of every claim.
    initialized: bool,
    deleting: bool,
    rebooting: bool,
    /// When it came back from its last reboot.
    pub(crate) rebooted: Option<Timestamp>,
}

impl Claim {
    pub fn new(mut object: NodeClaim) -> Result<Self, BadQuantity> {
        object.metadata.managed_fields = None;
        let mut requirements = std::mem::take(&mut object.spec.requirements);
        requirements.extend(object.more_requirements());
        let status = object.status.as_ref();
        let provider_id: SmolStr = status.and_then(|status| status.provider_id.as_deref()).unwrap_or_default().into();
        let labels = labels::compact(object.metadata.labels.iter().flatten());
        let annotation = |key| object.metadata.annotations.as_ref()?.get(key).map(String::as_str);
        let is = |condition| status.is_some_and(|status| conditions::is_true(&status.conditions, condition));
        let last_reboot = status.and_then(|status| conditions::get(&status.conditions, conditions::REBOOTING));
        Ok(Self {
            rebooting: is(conditions::REBOOTING)
                || (last_reboot.is_some() && annotation(annotations::REBOOT_GRACE).is_some()),
            rebooted: last_reboot.filter(|it| it.reason == reboot::SUCCEEDED).map(|it| it.last_transition_time.0),
            initialized: is(conditions::INITIALIZED),
            deleting: object.metadata.deletion_timestamp.is_some() || is(conditions::INSTANCE_TERMINATING),
            name: object.metadata.name.as_deref().unwrap_or_default().into(),
            pool: labels.get(labels::NODE_POOL).cloned().unwrap_or_default(),
            requirements: Requirements::from_specs(requirements.iter().filter(|_| provider_id.is_empty())),
            provider_id,
            labels,
            requests: Resources::parse(&object.spec.resources.requests)?,
            capacity: Resources::parse(status.iter().flat_map(|status| &status.capacity))?,
            allocatable: Resources::parse(status.iter().flat_map(|status| &status.allocatable))?,
            // These records are advice. One that a person has damaged reads as absent.
            seats: annotation(annotations::POD_CLASSES).and_then(|s| serde_json::from_str(s).ok()).unwrap_or_default(),
            kins: annotation(annotations::POD_KINS).and_then(|text| serde_json::from_str(text).ok()),
            command: annotation(annotations::COMMAND).and_then(|text| serde_json::from_str(text).ok()),
            gang: annotation(annotations::GANG).and_then(GangKey::from_annotation).map(Arc::new),
            strandings: annotation(annotations::STRANDED).and_then(|count| count.parse().ok()),
            replaces: annotation(annotations::REPLACES).iter().flat_map(|s| s.split(',')).map(Into::into).collect(),
            object,
        })
    }

    pub fn uid(&self) -> &str {
        self.object.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn resource_version(&self) -> &str {
        self.object.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(SmolStr::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The drivers whose devices it is bought for.
    pub fn device_drivers(&self) -> impl Iterator<Item = &str> {
        let listed = self.annotation(annotations::DRA_DRIVERS).unwrap_or_default();
        listed.split(',').map(str::trim).filter(|driver| !driver.is_empty())
    }

    /// Fabric adapters are attached only to nodes whose pods ask for them.
    pub fn needs_efa(&self) -> bool {
        self.requests.get(resources::EFA) > 0 || self.device_drivers().any(|driver| driver == EFA_DRIVER)
    }

    pub fn needs_enclave(&self) -> bool {
        [resources::ENCLAVE_SLOTS, resources::NITRO_SANDBOX].iter().any(|name| self.requests.get(name) > 0)
    }

    pub fn node_class(&self) -> &str {
        &self.object.spec.node_class_ref.name
    }

    /// Set once it has registered.
    pub fn node_name(&self) -> Option<&str> {
        self.object.status.as_ref()?.node_name.as_deref()
    }

    pub fn conditions(&self) -> &[Condition] {
        self.object.status.as_ref().map_or(&[], |status| &status.conditions)
    }

    pub fn is(&self, condition: &str) -> bool {
        conditions::is_true(self.conditions(), condition)
    }

    /// When the condition turned True, if it is.
    pub fn true_since(&self, condition: &str) -> Option<Timestamp> {
        let found = conditions::get(self.conditions(), condition).filter(|found| found.status == "True");
        found.map(|found| found.last_transition_time.0)
    }

    pub fn created(&self) -> Timestamp {
        self.object.metadata.creation_timestamp.as_ref().map(|time| time.0).unwrap_or_default()
    }

    pub fn deletion(&self) -> Option<Timestamp> {
        self.object.metadata.deletion_timestamp.as_ref().map(|time| time.0)
    }

    pub fn is_launched(&self) -> bool {
        !self.provider_id.is_empty()
    }

    /// Whether another controller wrote the hash whose version is in this annotation. It then cannot be compared.
    pub fn has_foreign_hash(&self, version: &str) -> bool {
        self.is_launched() && self.annotation(version) != Some(hash::VERSION)
    }

    pub fn is_initialized(&self) -> bool {
        self.initialized
    }

    /// Whether it has yet to show that it lives, and holds the pods that it was bought for.
    pub fn awaits_verdict(&self, now: Timestamp) -> bool {
        !self.deleting && self.is_young(now)
    }

    pub fn is_young(&self, now: Timestamp) -> bool {
        self.true_since(conditions::INITIALIZED).is_none_or(|since| now.duration_since(since) < VERDICT_WITHIN)
    }

    /// The command that is removing it. A replacement carries its command's record too.
    pub fn leaving_by(&self) -> Option<&Command> {
        self.command.as_ref().filter(|command| !command.replacements.contains(&self.name))
    }

    /// Whether a drain has left nothing on its Node, though its instance may still forward traffic.
    pub fn is_vacated(&self) -> bool {
        self.deleting
            && (self.is(conditions::INSTANCE_TERMINATING)
                || (self.is(conditions::DRAINED) && self.is(conditions::VOLUMES_DETACHED)))
    }

    /// From the request for a reboot until its outcome has been acted on.
    pub fn is_rebooting(&self) -> bool {
        self.rebooting
    }

    pub fn is_deleting(&self) -> bool {
        self.deleting
    }
}
