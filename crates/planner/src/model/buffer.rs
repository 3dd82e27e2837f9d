//! CapacityBuffers, as the virtual pods that stand for the room they keep.

use std::sync::Arc;

use joiner_api::quantity::BadQuantity;
use joiner_api::{CapacityBuffer, Labels, Resources};
use smol_str::{SmolStr, format_smolstr};

use super::{Key, Owner, Pod, PodClass, wire};

/// Every virtual pod takes memory and planning time, so one mistyped number must not be able to end the process.
pub const MOST_BUFFER_PODS: u32 = 20_000;

pub(super) const BUFFER: &str = "CapacityBuffer";
pub(super) const POD_TEMPLATE: &str = "PodTemplate";
const SCALABLE: [&str; 3] = ["Deployment", "StatefulSet", "ReplicaSet"];

/// A PodTemplate, Deployment, StatefulSet or ReplicaSet: anything that can give a buffer its shape.
#[derive(Debug, Clone, PartialEq)]
pub struct Workload {
    pub kind: SmolStr,
    pub key: Key,
    pub replicas: u32,
    /// Its `matchLabels`.
    pub selector: Labels,
    /// Only of a PodTemplate, as a buffer's status repeats it.
    pub generation: Option<i64>,
    pub template: Arc<PodClass>,
    /// The PersistentVolumeClaims that all of its pods mount.
    pub volume_claims: Box<[SmolStr]>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Buffer {
    pub key: Key,
    pub object: CapacityBuffer,
    pub resolved: Result<Resolved, Unresolved>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Resolved {
    pub class: Arc<PodClass>,
    pub pods: Vec<Arc<Pod>>,
    pub template_generation: Option<i64>,
    /// It asks for more than [`MOST_BUFFER_PODS`].
    pub capped: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unresolved {
    #[error("PodTemplate {0} does not exist or cannot be read")]
    NoPodTemplate(Key),
    #[error("{0} {1} does not exist or cannot be read")]
    NoWorkload(SmolStr, Key),
    #[error("{0}")]
    Invalid(String),
}

impl Unresolved {
    /// For the `ReadyForProvisioning` condition.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoPodTemplate(_) => "PodTemplateNotFound",
            Self::NoWorkload(..) => "ScalableRefNotFound",
            Self::Invalid(_) => "ResolutionFailed",
        }
    }
}

impl Workload {
    pub fn new(kind: &str, workload: wire::Workload) -> Result<Self, BadQuantity> {
        let wire::Workload { metadata, spec, template } = workload;
        let is_template = kind == POD_TEMPLATE;
        let mut pod = if is_template { template } else { spec.template };
        pod.metadata.namespace = metadata.namespace.clone();
        let mounted = pod.spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        Ok(Self {
            kind: kind.into(),
            key: Key::new(metadata.namespace, metadata.name),
            replicas: if is_template { 0 } else { spec.replicas.unwrap_or(1) },
            selector: spec.selector.match_labels,
            generation: metadata.generation.filter(|_| is_template),
            template: Arc::new(PodClass::new(&pod)?),
            volume_claims: mounted.map(|claim| claim.claim_name.clone()).collect(),
        })
    }
}

impl Buffer {
    pub(super) fn new<'w>(object: CapacityBuffer, find: impl Fn(&(SmolStr, Key)) -> Option<&'w Workload>) -> Self {
        let text = |text: &Option<String>| SmolStr::from(text.as_deref().unwrap_or_default());
        let key = Key::new(text(&object.metadata.namespace), text(&object.metadata.name));
        let resolved = source(&key, &object).and_then(|source| match find(&source) {
            Some(workload) => resolve(&key, &object, workload),
            None if source.0 == POD_TEMPLATE => Err(Unresolved::NoPodTemplate(source.1)),
            None => Err(Unresolved::NoWorkload(source.0, source.1)),
        });
        Self { key, object, resolved }
    }

    pub fn pods(&self) -> &[Arc<Pod>] {
        self.resolved.as_ref().map_or(&[], |resolved| &resolved.pods)
    }

    pub(super) fn is_shaped_by(&self, workload: &(SmolStr, Key)) -> bool {
        source(&self.key, &self.object).is_ok_and(|source| source == *workload)
    }
}

fn source(buffer: &Key, object: &CapacityBuffer) -> Result<(SmolStr, Key), Unresolved> {
    let beside = |name: &str| Key::new(buffer.namespace.clone(), name);
    match (&object.spec.pod_template_ref, &object.spec.scalable_ref) {
        (Some(template), None) => Ok((POD_TEMPLATE.into(), beside(&template.name))),
        (None, Some(target)) => {
            let (group, kind) = (target.api_group.as_deref().unwrap_or_default(), target.kind.as_str());
            if matches!(group, "" | "apps") && SCALABLE.contains(&kind) {
                return Ok((kind.into(), beside(&target.name)));
            }
            let known = "a Deployment, StatefulSet or ReplicaSet of the group apps";
            Err(Unresolved::Invalid(format!("scalableRef names {kind:?} of the group {group:?}, not {known}")))
        }
        _ => Err(Unresolved::Invalid("exactly one of podTemplateRef and scalableRef must be set".into())),
    }
}

fn resolve(key: &Key, object: &CapacityBuffer, workload: &Workload) -> Result<Resolved, Unresolved> {
    let spec = &object.spec;
    let limits = Resources::parse(&spec.limits).map_err(|error| Unresolved::Invalid(format!("limits: {error}")))?;
    let requests = workload.template.requests.iter().filter(|&(_, amount)| amount > 0);
    let fitting = requests.filter_map(|(name, amount)| Some((limits.stated(name)? / amount).max(0) as u64)).min();
    let whole = |number: i32| number.max(0) as u64;
    let percentage = spec.percentage.filter(|_| spec.scalable_ref.is_some());
    let share = percentage.map(|percent| (whole(percent) * u64::from(workload.replicas)).div_ceil(100));
    let asked = spec.replicas.map(whole).max(share);
    let count = asked.into_iter().chain(fitting).min().unwrap_or(0);

    let owner =
        Owner { api_version: "autoscaling.x-k8s.io/v1beta1".into(), kind: BUFFER.into(), name: key.name.clone() };
    let class = Arc::new(workload.template.with_owner(owner));
    let pods = (0..count.min(MOST_BUFFER_PODS.into())).map(|index| Arc::new(virtual_pod(key, &class, index))).collect();
    Ok(Resolved { class, pods, template_generation: workload.generation, capped: count > MOST_BUFFER_PODS.into() })
}

fn virtual_pod(buffer: &Key, class: &Arc<PodClass>, index: u64) -> Pod {
    // No real pod has brackets in its name.
    let key = Key::new(buffer.namespace.clone(), format_smolstr!("{}[{index}]", buffer.name));
    Pod::virtual_of(key, class)
}
