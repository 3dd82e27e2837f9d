//! A NodePool, with the parts that decisions read already parsed.

use std::time::Duration;

use joiner_api::quantity::BadQuantity;
use joiner_api::tuning::Tuning;
use joiner_api::{CapacityType, Labels, NodePool, Requirements, Resources, Taint, conditions, hash, labels};
use smol_str::SmolStr;

use super::{Roll, Setbacks};

/// What is said of a pool that allows spot where there is no interruption queue.
pub const UNWARNED_SPOT: &str = "allows spot, and without INTERRUPTION_QUEUE a spot node is taken with no drain";

#[derive(Debug, Clone, PartialEq)]
pub struct Pool {
    pub name: SmolStr,
    /// The template's labels, and those that name the pool and its class.
    pub labels: Labels,
    /// The template's requirements together with [`Pool::labels`].
    pub requirements: Requirements,
    pub limits: Resources,
    pub weight: i32,
    /// The hash of the template as it stands, whatever the annotation says.
    pub hash: String,
    /// The opt-in annotations.
    pub tuning: Tuning,
    /// As its annotation has them. See [`crate::Snapshot::setbacks`].
    pub(super) setbacks: Setbacks,
    /// As its annotation has it. One that a person has damaged reads as empty.
    pub roll: Roll,
    pub object: NodePool,
}

impl Pool {
    pub fn new(mut object: NodePool) -> Result<Self, BadQuantity> {
        object.metadata.managed_fields = None;
        let name: SmolStr = object.metadata.name.as_deref().unwrap_or_default().into();
        let template = &object.spec.template;
        let mut labels = labels::compact(&template.metadata.labels);
        labels.insert(labels::NODE_POOL.into(), name.clone());
        labels.insert(labels::NODE_CLASS.into(), template.spec.node_class_ref.name.as_str().into());
        let mut requirements = Requirements::from_specs(&template.spec.requirements);
        requirements.add_all(&Requirements::from_labels(&labels));
        let annotation = |key| object.metadata.annotations.as_ref()?.get(key);
        let (setbacks, roll) = (annotation(labels::annotations::SETBACKS), annotation(labels::annotations::ROLL));
        Ok(Self {
            setbacks: setbacks.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
            roll: roll.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default(),
            name,
            labels,
            requirements,
            limits: Resources::parse(&object.spec.limits)?,
            weight: object.spec.weight.unwrap_or(0),
            hash: hash::pool_hash(&object.spec),
            tuning: Tuning::of(&object),
            object,
        })
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn node_class(&self) -> &str {
        &self.object.spec.template.spec.node_class_ref.name
    }

    pub fn taints(&self) -> &[Taint] {
        &self.object.spec.template.spec.taints
    }

    pub fn is_static(&self) -> bool {
        self.object.spec.replicas.is_some()
    }

    /// `None` when it is never consolidated.
    pub fn consolidate_after(&self) -> Option<Duration> {
        self.object.spec.disruption.consolidate_after.duration().filter(|_| !self.is_static())
    }

    pub fn allows_spot(&self) -> bool {
        self.requirements.allows(labels::CAPACITY_TYPE, Some(CapacityType::Spot.as_str()))
    }

    pub fn is_deleting(&self) -> bool {
        self.object.metadata.deletion_timestamp.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.object.status.as_ref().is_some_and(|status| conditions::is_true(&status.conditions, conditions::READY))
    }
}
