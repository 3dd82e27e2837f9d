//! Names the objects that are watched and written.

use joiner_api::{EC2NodeClass, NodeOverlay};
use joiner_planner::model::{Buffer, Claim, Gang, GangKey, GangKind, Key, Node, Pauses, Pod, Pool};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use smol_str::SmolStr;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Pools,
    NodeClasses,
    Overlays,
    Claims,
    Nodes,
    Pods,
    DaemonSets,
    Pdbs,
    Namespaces,
    VolumeClaims,
    Volumes,
    StorageClasses,
    CsiNodes,
    Attachments,
    Buffers,
    Requests,
    PodGroups,
    PodTemplates,
    Deployments,
    StatefulSets,
    ReplicaSets,
    DeviceClasses,
    DeviceSlices,
    DeviceClaims,
    Services,
    TargetGroupBindings,
    /// The one Lease of [`Pauses`].
    Pause,
}

impl Resource {
    pub const ALL: [Self; 27] = [
        Self::Pools,
        Self::NodeClasses,
        Self::Overlays,
        Self::Claims,
        Self::Nodes,
        Self::Pods,
        Self::DaemonSets,
        Self::Pdbs,
        Self::Namespaces,
        Self::VolumeClaims,
        Self::Volumes,
        Self::StorageClasses,
        Self::CsiNodes,
        Self::Attachments,
        Self::Buffers,
        Self::Requests,
        Self::PodGroups,
        Self::PodTemplates,
        Self::Deployments,
        Self::StatefulSets,
        Self::ReplicaSets,
        Self::DeviceClasses,
        Self::DeviceSlices,
        Self::DeviceClaims,
        Self::Services,
        Self::TargetGroupBindings,
        Self::Pause,
    ];

    /// Whether only CapacityBuffers need it.
    pub fn is_for_buffers(self) -> bool {
        matches!(self, Self::Buffers | Self::Deployments | Self::StatefulSets | Self::ReplicaSets)
    }

    pub fn of_gang(kind: GangKind) -> Self {
        match kind {
            GangKind::Request => Self::Requests,
            GangKind::PodGroup => Self::PodGroups,
        }
    }

    pub fn gang_kind(self) -> Option<GangKind> {
        GangKind::ALL.into_iter().find(|&kind| Self::of_gang(kind) == self)
    }

    /// Whether only dynamic resource allocation needs it.
    pub fn is_for_devices(self) -> bool {
        matches!(self, Self::DeviceClasses | Self::DeviceSlices | Self::DeviceClaims)
    }

    /// Whether it counts as empty when it is not installed or may not be read.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Overlays | Self::Services | Self::TargetGroupBindings | Self::Pause | Self::PodTemplates)
            || self.gang_kind().is_some()
            || self.is_for_buffers()
            || self.is_for_devices()
    }

    fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Pools => ("karpenter.sh/v1", "NodePool", "nodepools"),
            Self::NodeClasses => ("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses"),
            Self::Overlays => ("karpenter.sh/v1alpha1", "NodeOverlay", "nodeoverlays"),
            Self::Claims => ("karpenter.sh/v1", "NodeClaim", "nodeclaims"),
            Self::Nodes => ("v1", "Node", "nodes"),
            Self::Pods => ("v1", "Pod", "pods"),
            Self::DaemonSets => ("apps/v1", "DaemonSet", "daemonsets"),
            Self::Pdbs => ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Self::Namespaces => ("v1", "Namespace", "namespaces"),
            Self::VolumeClaims => ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
            Self::Volumes => ("v1", "PersistentVolume", "persistentvolumes"),
            Self::StorageClasses => ("storage.k8s.io/v1", "StorageClass", "storageclasses"),
            Self::CsiNodes => ("storage.k8s.io/v1", "CSINode", "csinodes"),
            Self::Attachments => ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments"),
            Self::Buffers => ("autoscaling.x-k8s.io/v1beta1", "CapacityBuffer", "capacitybuffers"),
            Self::Requests => ("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "provisioningrequests"),
            Self::PodGroups => ("scheduling.k8s.io/v1beta1", "PodGroup", "podgroups"),
            Self::PodTemplates => ("v1", "PodTemplate", "podtemplates"),
            Self::Deployments => ("apps/v1", "Deployment", "deployments"),
            Self::StatefulSets => ("apps/v1", "StatefulSet", "statefulsets"),
            Self::ReplicaSets => ("apps/v1", "ReplicaSet", "replicasets"),
            Self::DeviceClasses => ("resource.k8s.io/v1", "DeviceClass", "deviceclasses"),
            Self::DeviceSlices => ("resource.k8s.io/v1", "ResourceSlice", "resourceslices"),
            Self::DeviceClaims => ("resource.k8s.io/v1", "ResourceClaim", "resourceclaims"),
            Self::Services => ("v1", "Service", "services"),
            Self::TargetGroupBindings => ("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", "targetgroupbindings"),
            Self::Pause => ("coordination.k8s.io/v1", "Lease", "leases"),
        }
    }

    pub fn api_version(self) -> &'static str {
        self.names().0
    }

    pub fn kind(self) -> &'static str {
        self.names().1
    }

    /// What is watched of it, by a replica whose Leases are in `home`.
    pub(crate) fn watched_path(self, home: &str) -> String {
        match self {
            Self::Pause => format!("{}?fieldSelector=metadata.name%3D{}", self.path(home), Pauses::LEASE),
            _ => self.path(""),
        }
    }

    /// The collection within a namespace, or across all if that is empty.
    pub fn path(self, namespace: &str) -> String {
        let (version, _, plural) = self.names();
        let root = if version.contains('/') { "apis" } else { "api" };
        match namespace {
            "" => format!("/{root}/{version}/{plural}"),
            _ => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        }
    }
}

/// One object, with the preconditions that a write to it carries.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub resource: Resource,
    pub key: Key,
    /// Empty: whichever object has the name.
    pub uid: SmolStr,
    /// `None`: whatever its resourceVersion.
    pub version: Option<u64>,
}

impl Target {
    /// A cluster-scoped object, with no precondition.
    pub fn named(resource: Resource, name: &str) -> Self {
        Self { resource, key: Key::new("", name), uid: SmolStr::default(), version: None }
    }

    /// With no precondition.
    pub fn of_gang(gang: &GangKey) -> Self {
        Self { key: gang.key.clone(), ..Self::named(Resource::of_gang(gang.kind), "") }
    }

    /// Gives up the fence. Only for a write that is right whatever has happened to the object meanwhile.
    pub fn any_version(self) -> Self {
        Self { version: None, ..self }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.resource.path(&self.key.namespace), self.key.name)
    }

    fn of(resource: Resource, metadata: &ObjectMeta) -> Self {
        Self {
            uid: metadata.uid.as_deref().unwrap_or_default().into(),
            version: metadata.resource_version.as_ref().and_then(|version| version.parse().ok()),
            ..Self::named(resource, metadata.name.as_deref().unwrap_or_default())
        }
    }
}

pub trait Object {
    /// The object exactly as it was read.
    fn target(&self) -> Target;
}

impl Object for Claim {
    fn target(&self) -> Target {
        Target::of(Resource::Claims, &self.object.metadata)
    }
}

impl Object for Pool {
    fn target(&self) -> Target {
        Target::of(Resource::Pools, &self.object.metadata)
    }
}

impl Object for EC2NodeClass {
    fn target(&self) -> Target {
        Target::of(Resource::NodeClasses, &self.metadata)
    }
}

impl Object for NodeOverlay {
    fn target(&self) -> Target {
        Target::of(Resource::Overlays, &self.metadata)
    }
}

impl Object for Buffer {
    fn target(&self) -> Target {
        Target { key: self.key.clone(), ..Target::of(Resource::Buffers, &self.object.metadata) }
    }
}

impl Object for Gang {
    fn target(&self) -> Target {
        Target { key: self.key.key.clone(), ..Target::of(Resource::of_gang(self.key.kind), &self.metadata) }
    }
}

impl Object for Node {
    fn target(&self) -> Target {
        let version = self.resource_version.parse().ok();
        Target { uid: self.uid.clone(), version, ..Target::named(Resource::Nodes, &self.name) }
    }
}

/// The snapshot keeps no version for a pod. `Kube::refresh` fetches one.
impl Object for Pod {
    fn target(&self) -> Target {
        Target { resource: Resource::Pods, key: self.key.clone(), uid: self.uid.clone(), version: None }
    }
}
