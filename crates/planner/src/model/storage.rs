//! Volumes: where they let a pod run, and how many a node can attach.

use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;
use joiner_api::{Operator, Requirement, Requirements, Resources, labels};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1 as storage;
use smol_str::SmolStr;

use super::pod_class::node_term;
use super::{Key, Pod};

pub(crate) const EBS_DRIVER: &str = "ebs.csi.aws.com";
/// Older charts still name the class this way, and Kubernetes reads it before `storageClassName`.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

#[derive(Debug, Clone, Default)]
pub struct Storage {
    pub claims: OrdMap<Key, Arc<VolumeClaim>>,
    pub volumes: OrdMap<SmolStr, Arc<Volume>>,
    pub classes: OrdMap<SmolStr, Arc<StorageClass>>,
    /// By node: how many volumes each driver can attach. See [`attach_limits`].
    pub attach_limits: OrdMap<SmolStr, Resources>,
    pub attachments: OrdMap<SmolStr, Attachment>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct VolumeClaim {
    pub volume: Option<SmolStr>,
    pub class: Option<SmolStr>,
    pub bind_completed: bool,
    pub lost_or_deleting: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    /// The node must match one, if there are any.
    pub terms: Vec<Requirements>,
    pub driver: Option<SmolStr>,
    pub deleting: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct StorageClass {
    pub terms: Vec<Requirements>,
    pub driver: SmolStr,
    pub waits_for_consumer: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Attachment {
    pub node: SmolStr,
    pub volume: Option<SmolStr>,
}

/// What all of a pod's volumes ask of its node.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VolumeNeeds {
    /// The node must match one, if there are any.
    pub terms: Vec<Requirements>,
    /// Volumes by driver.
    pub attachments: Resources,
}

impl Storage {
    /// Fails, in a person's words, while a volume is in a state that no new node would mend.
    pub fn needs(&self, pod: &Pod) -> Result<VolumeNeeds, String> {
        let mut needs = VolumeNeeds::default();
        for name in pod.volume_claims.iter().unique() {
            let key = Key::new(pod.key.namespace.clone(), name.clone());
            let (terms, driver) = self.resolve(&key).map_err(|why| format!("PersistentVolumeClaim {name} {why}"))?;
            if let Some(driver) = driver {
                needs.attachments.set(driver.clone(), needs.attachments.get(driver) + 1);
            }
            if needs.terms.is_empty() {
                needs.terms = terms.to_vec();
            } else if !terms.is_empty() {
                needs.terms = both(&needs.terms, terms);
                if needs.terms.is_empty() {
                    return Err(format!("no node can reach both PersistentVolumeClaim {name} and the pod's others"));
                }
            }
        }
        Ok(needs)
    }

    /// The driver that attaches a claim's volume, if that is known.
    pub fn driver(&self, claim: &Key) -> Option<&SmolStr> {
        self.resolve(claim).ok()?.1
    }

    /// The driver of a claim that a bound pod mounts. Its volume stays attached even while the claim is being deleted.
    pub(crate) fn attached_by(&self, claim: &Key) -> Option<&SmolStr> {
        let claim = self.claims.get(claim)?;
        match &claim.volume {
            Some(name) => self.volumes.get(name)?.driver.as_ref(),
            None => Some(&self.classes.get(claim.class.as_ref()?)?.driver),
        }
    }

    fn resolve(&self, key: &Key) -> Result<(&[Requirements], Option<&SmolStr>), String> {
        let claim = self.claims.get(key).ok_or("does not exist")?;
        if claim.lost_or_deleting {
            return Err("is lost or being deleted".into());
        }
        if let Some(name) = &claim.volume {
            let volume = self.volumes.get(name).filter(|volume| !volume.deleting);
            let volume = volume.ok_or_else(|| format!("names volume {name}, which is missing or being deleted"))?;
            let bound = claim.bind_completed.then_some((&volume.terms[..], volume.driver.as_ref()));
            return bound.ok_or_else(|| format!("has not finished binding to volume {name}"));
        }
        let name = claim.class.as_ref().ok_or("is unbound and has no StorageClass")?;
        match self.classes.get(name) {
            Some(class) if class.waits_for_consumer => Ok((&class.terms, Some(&class.driver))),
            Some(_) => Err(format!("is still unbound, and StorageClass {name} binds without waiting for a node")),
            None => Err(format!("names StorageClass {name}, which does not exist")),
        }
    }
}

/// The ways to meet one term of each list.
pub(crate) fn both(first: &[Requirements], second: &[Requirements]) -> Vec<Requirements> {
    let join = |(a, b): (&Requirements, &Requirements)| {
        let mut joined = a.clone();
        joined.add_all(b);
        let possible = joined.iter().all(|(_, requirement)| requirement.is_satisfiable());
        possible.then_some(joined)
    };
    first.iter().cartesian_product(second).filter_map(join).unique().collect()
}

impl VolumeClaim {
    pub fn new(claim: PersistentVolumeClaim) -> Self {
        let spec = claim.spec.unwrap_or_default();
        let named = |name: Option<String>| name.filter(|name| !name.is_empty()).map(Into::into);
        let lost = claim.status.and_then(|status| status.phase).is_some_and(|phase| phase == "Lost");
        let annotations = claim.metadata.annotations.unwrap_or_default();
        Self {
            volume: named(spec.volume_name),
            class: named(annotations.get(CLASS_ANNOTATION).cloned().or(spec.storage_class_name)),
            bind_completed: annotations.contains_key("pv.kubernetes.io/bind-completed"),
            lost_or_deleting: lost || claim.metadata.deletion_timestamp.is_some(),
        }
    }
}

impl Volume {
    pub fn new(volume: PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default();
        let mut terms: Vec<_> = required.node_selector_terms.iter().map(node_term).collect();
        if spec.local.is_some() || spec.host_path.is_some() {
            // Such a volume is made again wherever its pod lands.
            for term in &mut terms {
                term.remove(labels::HOSTNAME);
            }
        }
        let in_tree = spec.aws_elastic_block_store.map(|_| EBS_DRIVER.into());
        let driver = spec.csi.map(|csi| csi.driver.into()).or(in_tree);
        Self { terms, driver, deleting: volume.metadata.deletion_timestamp.is_some() }
    }
}

impl StorageClass {
    pub fn new(class: storage::StorageClass) -> Self {
        let terms = class.allowed_topologies.into_iter().flatten().map(|topology| {
            let mut term = Requirements::default();
            for expression in topology.match_label_expressions.into_iter().flatten() {
                term.add(&expression.key, Requirement::new(Operator::In, expression.values));
            }
            term
        });
        let in_tree = class.provisioner == "kubernetes.io/aws-ebs";
        Self {
            terms: terms.collect(),
            driver: if in_tree { EBS_DRIVER.into() } else { class.provisioner.into() },
            waits_for_consumer: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
        }
    }
}

impl Attachment {
    pub fn new(attachment: storage::VolumeAttachment) -> Self {
        let spec = attachment.spec;
        Self { node: spec.node_name.into(), volume: spec.source.persistent_volume_name.map(Into::into) }
    }
}

/// How many volumes each driver can attach to the node. A driver with no limit is left out.
pub fn attach_limits(node: storage::CSINode) -> Resources {
    let limit = |driver: storage::CSINodeDriver| Some((driver.name, i64::from(driver.allocatable?.count?)));
    node.spec.drivers.into_iter().filter_map(limit).collect()
}
