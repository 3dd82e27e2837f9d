//! Volumes: where they let a pod run, and how many a node can attach.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use itertools::Itertools;
use joiner_api::{Operator, Requirement, Requirements, Resources, labels};
use k8s_openapi::api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1 as storage;
use smol_str::SmolStr;

use super::bounds::{self, MOST_CLAIMS};
use super::pod_class::node_term;
use super::{Key, Pod};

pub(crate) const EBS_DRIVER: &str = "ebs.csi.aws.com";
/// Older charts still name the class this way, and Kubernetes reads it before `storageClassName`.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";
/// kube-scheduler sets it to have a volume made, and then tries no other node.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
/// The labels of a volume that kube-scheduler holds its pod to.
const TOPOLOGY_LABELS: [&str; 4] = [
    labels::ZONE,
    labels::REGION,
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];
/// How the keys end by which drivers of local disks name a node, as in `topology.topolvm.io/node`.
const NODE_KEYS: [&str; 4] = ["hostname", "node", "nodename", "nodeid"];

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
    /// Its access mode is `ReadWriteOncePod`.
    pub exclusive: bool,
    /// It ends with its pod, whose successor gets a new one.
    pub ephemeral: bool,
    /// Matches the node for which its volume is being made.
    pub selected: Option<Requirements>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Volume {
    /// The node must match one, if there are any.
    pub terms: Vec<Requirements>,
    pub driver: Option<SmolStr>,
    pub deleting: bool,
    /// Its data is on one node's own disk.
    pub is_local: bool,
    pub class: Option<SmolStr>,
    /// The claim that has it, or that it is kept for.
    pub claim: Option<Key>,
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
        if pod.volume_claims.len() > MOST_CLAIMS {
            return Err(bounds::over(pod.volume_claims.len(), "PersistentVolumeClaims", MOST_CLAIMS));
        }
        let (mut needs, mut met) = (VolumeNeeds::default(), Vec::new());
        for name in pod.volume_claims.iter().unique() {
            let key = Key::new(pod.key.namespace.clone(), name.clone());
            let (terms, driver) = self.resolve(&key).map_err(|why| format!("PersistentVolumeClaim {name} {why}"))?;
            let terms = pod.node.as_ref().and_then(|_| self.terms_of_successor(&key)).unwrap_or(terms);
            if let Some(driver) = driver {
                needs.attachments.set(driver.clone(), needs.attachments.get(driver) + 1);
            }
            if terms.is_empty() || met.contains(&terms) {
                continue;
            }
            met.push(terms);
            if needs.terms.is_empty() {
                needs.terms = terms.to_vec();
            } else {
                needs.terms = both(&needs.terms, terms)?;
                if needs.terms.is_empty() {
                    return Err(format!("no node can reach both PersistentVolumeClaim {name} and the pod's others"));
                }
            }
        }
        Ok(needs)
    }

    /// A claim of the pod whose bound volume only one node can reach, and outlives the pod.
    pub fn pins<'p>(&self, pod: &'p Pod) -> Option<&'p SmolStr> {
        pod.volume_claims.iter().find(|&name| {
            let claim = self.claims.get(&Key::new(pod.key.namespace.clone(), name.clone()));
            claim.is_some_and(|claim| !claim.ephemeral && self.is_local(claim))
        })
    }

    fn is_local(&self, claim: &VolumeClaim) -> bool {
        claim.volume.as_ref().and_then(|name| self.volumes.get(name)).is_some_and(|volume| volume.is_local)
    }

    /// A local volume that ends with its pod is made again wherever the next pod lands.
    fn terms_of_successor(&self, key: &Key) -> Option<&[Requirements]> {
        let claim = self.claims.get(key).filter(|claim| claim.ephemeral && self.is_local(claim))?;
        let class = claim.class.as_ref().and_then(|name| self.classes.get(name));
        Some(class.map_or(&[][..], |class| &class.terms[..]))
    }

    /// For an unbound claim whose class makes no volumes: the terms of those that are free for it.
    pub(crate) fn ready_made(&self, key: &Key) -> Option<Vec<Requirements>> {
        let claim = self.claims.get(key).filter(|claim| claim.volume.is_none())?;
        self.classes.get(claim.class.as_ref()?).filter(|class| class.driver == NO_PROVISIONER)?;
        let free = self.volumes.values().filter(|volume| {
            volume.class == claim.class && !volume.deleting && volume.claim.as_ref().is_none_or(|own| own == key)
        });
        let terms = free
            .flat_map(|volume| volume.terms.iter().cloned().chain(volume.terms.is_empty().then(Requirements::default)));
        Some(terms.unique().collect())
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
            Some(class) if class.waits_for_consumer => {
                Ok((claim.selected.as_ref().map_or(&class.terms[..], std::slice::from_ref), Some(&class.driver)))
            }
            Some(_) => Err(format!("is still unbound, and StorageClass {name} binds without waiting for a node")),
            None => Err(format!("names StorageClass {name}, which does not exist")),
        }
    }
}

/// The ways to meet one term of each list. Fails if there could be too many.
pub(crate) fn both(first: &[Requirements], second: &[Requirements]) -> Result<Vec<Requirements>, String> {
    bounds::check_ways(first, second, 0)?;
    let join = |(a, b): (&Requirements, &Requirements)| {
        let mut joined = a.clone();
        joined.add_all(b);
        let possible = joined.iter().all(|(_, requirement)| requirement.is_satisfiable());
        possible.then_some(joined)
    };
    Ok(first.iter().cartesian_product(second).filter_map(join).unique().collect())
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
            exclusive: spec.access_modes.iter().flatten().any(|mode| mode == "ReadWriteOncePod"),
            ephemeral: claim.metadata.owner_references.iter().flatten().any(|owner| owner.kind == "Pod"),
            selected: annotations.get(SELECTED_NODE).map(|node| Requirements::from_labels([(labels::HOSTNAME, node)])),
            lost_or_deleting: lost || claim.metadata.deletion_timestamp.is_some(),
        }
    }
}

impl Volume {
    pub fn new(volume: PersistentVolume) -> Self {
        let spec = volume.spec.unwrap_or_default();
        let required = spec.node_affinity.and_then(|affinity| affinity.required).unwrap_or_default();
        let mut terms: Vec<_> = required.node_selector_terms.iter().map(volume_term).collect();
        let is_on_disk = spec.local.is_some() || spec.host_path.is_some();
        let is_local = !terms.is_empty() && terms.iter().all(|term| names_a_node(term, is_on_disk));
        let labelled = labelled_topology(&volume.metadata.labels.unwrap_or_default());
        if terms.is_empty() && !labelled.is_empty() {
            terms.push(Requirements::default());
        }
        terms.iter_mut().for_each(|term| term.add_all(&labelled));
        let in_tree = spec.aws_elastic_block_store.map(|_| EBS_DRIVER.into());
        Self {
            terms,
            driver: spec.csi.map(|csi| csi.driver.into()).or(in_tree),
            deleting: volume.metadata.deletion_timestamp.is_some(),
            is_local,
            class: spec.storage_class_name.map(Into::into),
            claim: spec.claim_ref.map(|own| Key::new(own.namespace.unwrap_or_default(), own.name.unwrap_or_default())),
        }
    }
}

/// The only field that a term can match is the Node's name, which is its hostname too.
fn volume_term(term: &NodeSelectorTerm) -> Requirements {
    let mut all = node_term(term);
    for field in term.match_fields.iter().flatten().filter(|field| field.operator == "In") {
        all.add(labels::HOSTNAME, Requirement::new(Operator::In, field.values.iter().flatten()));
    }
    all
}

/// A path on a disk is on one node however many the term lists, and whichever label of one's own it uses.
fn names_a_node(term: &Requirements, is_on_disk: bool) -> bool {
    term.iter().any(|(key, wanted)| {
        let is_node_key = NODE_KEYS.iter().any(|end| key.ends_with(end));
        match wanted.listed().map_or(0, |values| values.len()) {
            0 => false,
            _ if is_on_disk => is_node_key || !labels::is_well_known(key),
            count => is_node_key && count == 1,
        }
    })
}

/// A label may list several values, with `__` between them. kube-scheduler ignores a list with a gap.
fn labelled_topology(of_volume: &BTreeMap<String, String>) -> Requirements {
    let mut all = Requirements::default();
    for (key, list) in TOPOLOGY_LABELS.iter().filter_map(|&key| Some((key, of_volume.get(key)?))) {
        let values = list.split("__").map(str::trim);
        if !values.clone().any(str::is_empty) {
            all.add(labels::normalize(key), Requirement::new(Operator::In, values));
        }
    }
    all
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
