//! Reads one API object into its compact form.

use std::error::Error;

use joiner_api::{CapacityBuffer, EC2NodeClass, Labels, NodeClaim, NodeOverlay, NodePool, Resources};
use joiner_planner::model::{
    Attachment, Balancers, Claim, DaemonSet, DeviceClaim, DeviceClass, DeviceSlice, Gang, Key, Node, Pauses, Pdb, Pod,
    Pool, Selector, StorageClass, TargetGroupBinding, Volume, VolumeClaim, Workload, attach_limits, wire,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::from_str;
use smol_str::SmolStr;

use super::salvage;
use crate::{Resource, Target};

pub(crate) struct Entry {
    pub target: Target,
    /// It is being deleted, and a finalizer or a grace period holds it back.
    pub lingers: bool,
    /// It is being deleted and nothing holds it back, so this is its last state.
    pub is_finalized: bool,
    pub(super) reading: Reading,
}

pub(super) enum Reading {
    Read(Content),
    /// It is another provider's object, or of no concern to Joiner.
    Foreign,
    /// Why, and for a pod the part of it that could be read.
    Failed(String, Option<Box<Pod>>),
    /// The store had no use for its content.
    Skipped,
}

pub(super) enum Content {
    Pool(Box<Pool>),
    NodeClass(Box<EC2NodeClass>),
    Overlay(Box<NodeOverlay>),
    Claim(Box<Claim>),
    Node(Box<Node>),
    Pod(Box<Pod>),
    DaemonSet(DaemonSet),
    Pdb(Box<Pdb>),
    Namespace(Labels),
    VolumeClaim(VolumeClaim),
    Volume(Volume),
    StorageClass(StorageClass),
    AttachLimits(Resources),
    Attachment(Attachment),
    Buffer(Box<CapacityBuffer>),
    Gang(Box<Gang>),
    Workload(Workload),
    DeviceClass(DeviceClass),
    DeviceSlice(Box<DeviceSlice>),
    DeviceClaim(Box<DeviceClaim>),
    /// The pods that it selects, and the nodes that its load balancer targets.
    Service(Labels, Option<Selector>),
    TargetGroupBinding(TargetGroupBinding),
    Pauses(Pauses),
}

#[derive(Deserialize)]
struct Head<M> {
    metadata: M,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    name: SmolStr,
    namespace: SmolStr,
    uid: SmolStr,
    resource_version: SmolStr,
    deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
struct Labelled {
    #[serde(default)]
    labels: Labels,
}

impl Entry {
    /// Fails only if the text does not even say which object it is.
    pub fn read(resource: Resource, text: &str) -> serde_json::Result<Self> {
        let pod = (resource == Resource::Pods).then(|| Self::of_pod(from_str(text).ok()?));
        pod.flatten().map_or_else(|| Self::read_unless(resource, text, |_| false), Ok)
    }

    /// Pods are most of what is read, so their identity is not given a pass of its own. `None` if it cannot be read whole.
    pub fn of_pod(pod: wire::Pod) -> Option<Self> {
        let metadata = &pod.metadata;
        let identity = Identity {
            name: metadata.name.clone(),
            namespace: metadata.namespace.clone(),
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            deletion_timestamp: metadata.deletion_timestamp.map(|_| IgnoredAny),
            deletion_grace_period_seconds: metadata.deletion_grace_period_seconds,
            finalizers: Some(vec![IgnoredAny; metadata.finalizers.len()]),
        };
        let pod = Pod::new(pod).ok()?;
        Some(Self::new(Resource::Pods, identity, |_| Reading::Read(Content::Pod(pod.into()))))
    }

    /// Every write comes back twice, as a reply and through the watch, and need be read only once.
    pub fn read_unless(resource: Resource, text: &str, skips: impl Fn(&Target) -> bool) -> serde_json::Result<Self> {
        let Head::<Identity> { metadata } = from_str(text)?;
        Ok(Self::new(resource, metadata, |target| match (!skips(target)).then(|| Content::read(resource, text)) {
            Some(Ok(content)) => content.map_or(Reading::Foreign, Reading::Read),
            Some(Err(error)) => {
                let part = (resource == Resource::Pods).then(|| salvage::pod(text)).flatten();
                Reading::Failed(error.to_string(), part.map(Box::new))
            }
            None => Reading::Skipped,
        }))
    }

    fn new(resource: Resource, metadata: Identity, read: impl FnOnce(&Target) -> Reading) -> Self {
        let deleting = metadata.deletion_timestamp.is_some();
        let held = metadata.finalizers.is_some_and(|all| !all.is_empty())
            || metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
        // There is one pause, so the snapshot does not keep its namespace.
        let namespace = if resource == Resource::Pause { SmolStr::default() } else { metadata.namespace };
        let (key, version) = (Key::new(namespace, metadata.name), metadata.resource_version.parse().ok());
        let target = Target { resource, key, uid: metadata.uid, version };
        Self { reading: read(&target), target, lingers: deleting && held, is_finalized: deleting && !held }
    }
}

impl Content {
    fn read(resource: Resource, text: &str) -> Result<Option<Self>, Box<dyn Error>> {
        Ok(Some(match resource {
            Resource::Pools => {
                let pool: NodePool = from_str(text)?;
                if !pool.spec.template.spec.node_class_ref.is_ec2() {
                    return Ok(None);
                }
                Self::Pool(Pool::new(pool)?.into())
            }
            Resource::Claims => {
                let claim: NodeClaim = from_str(text)?;
                if !claim.spec.node_class_ref.is_ec2() {
                    return Ok(None);
                }
                Self::Claim(Claim::new(claim)?.into())
            }
            Resource::NodeClasses => {
                let mut class: Box<EC2NodeClass> = from_str(text)?;
                class.metadata.managed_fields = None;
                Self::NodeClass(class)
            }
            Resource::Overlays => Self::Overlay(from_str(text)?),
            Resource::Nodes => Self::Node(Node::new(from_str(text)?)?.into()),
            Resource::Pods => Self::Pod(Pod::new(from_str(text)?)?.into()),
            Resource::DaemonSets => Self::DaemonSet(DaemonSet::new(from_str(text)?)?),
            Resource::Pdbs => Self::Pdb(Pdb::new(from_str(text)?).into()),
            Resource::Namespaces => Self::Namespace(from_str::<Head<Labelled>>(text)?.metadata.labels),
            Resource::VolumeClaims => Self::VolumeClaim(VolumeClaim::new(from_str(text)?)),
            Resource::Volumes => Self::Volume(Volume::new(from_str(text)?)),
            Resource::StorageClasses => Self::StorageClass(StorageClass::new(from_str(text)?)),
            Resource::CsiNodes => Self::AttachLimits(attach_limits(from_str(text)?)),
            Resource::Attachments => Self::Attachment(Attachment::new(from_str(text)?)),
            Resource::Buffers => Self::Buffer(from_str(text)?),
            Resource::Requests => Self::Gang(Gang::of_request(from_str(text)?).into()),
            Resource::PodGroups => return Ok(Gang::of_pod_group(from_str(text)?).map(|gang| Self::Gang(gang.into()))),
            Resource::PodTemplates | Resource::Deployments | Resource::StatefulSets | Resource::ReplicaSets => {
                Self::Workload(Workload::new(resource.kind(), from_str(text)?)?)
            }
            Resource::DeviceClasses => Self::DeviceClass(from_str(text)?),
            Resource::DeviceSlices => Self::DeviceSlice(from_str(text)?),
            Resource::DeviceClaims => Self::DeviceClaim(from_str(text)?),
            Resource::Services => {
                let service: serde_json::Value = from_str(text)?;
                let pods = Option::deserialize(&service["spec"]["selector"])?;
                Self::Service(pods.unwrap_or_default(), Balancers::targets_of(&service))
            }
            Resource::TargetGroupBindings => Self::TargetGroupBinding(TargetGroupBinding::new(&from_str(text)?)?),
            Resource::Pause => {
                let Head::<wire::Metadata> { metadata } = from_str(text)?;
                Self::Pauses(Pauses::new(metadata.annotations.iter().map(|(key, text)| (key.as_str(), text.as_str()))))
            }
        }))
    }
}
