//! Reads one API object into its compact form.

use std::error::Error;

use joiner_api::{EC2NodeClass, Labels, NodeClaim, NodeOverlay, NodePool, Resources};
use joiner_planner::model::{
    Attachment, Claim, DaemonSet, Key, Node, Pdb, Pod, Pool, StorageClass, Volume, VolumeClaim, attach_limits,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::from_str;
use smol_str::SmolStr;

use crate::{Resource, Target};

pub(crate) struct Entry {
    pub target: Target,
    /// It is being deleted, and a finalizer or a grace period holds it back.
    pub lingers: bool,
    /// It is being deleted and nothing holds it back, so this is its last state.
    pub is_finalized: bool,
    /// `None` for another provider's object.
    pub(super) content: Result<Option<Content>, String>,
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
        let Head::<Identity> { metadata } = from_str(text)?;
        let deleting = metadata.deletion_timestamp.is_some();
        let held = metadata.finalizers.is_some_and(|all| !all.is_empty())
            || metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0);
        let (key, version) = (Key::new(metadata.namespace, metadata.name), metadata.resource_version.parse().ok());
        Ok(Self {
            target: Target { resource, key, uid: metadata.uid, version },
            lingers: deleting && held,
            is_finalized: deleting && !held,
            content: Content::read(resource, text).map_err(|error| error.to_string()),
        })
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
        }))
    }
}
