//! Which kinds a plan reads, and which only look like them.

use joiner_cluster::Resource;
use serde_json::Value;

use super::{Field, Manifest, Remark};
use crate::output::units::closest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The controller watches these.
    Watched(Resource),
    /// It stands for some pods.
    Workload,
    /// It bears on the pods of workloads.
    Context,
}

const WORKLOADS: [(&str, &str); 8] = [
    ("v1", "Pod"),
    ("v1", "ReplicationController"),
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("argoproj.io/v1alpha1", "Rollout"),
];
const CONTEXT: [(&str, &str); 4] = [
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("v1", "LimitRange"),
    ("resource.k8s.io/v1", "ResourceClaimTemplate"),
];
/// What Karpenter's kinds were called before v1beta1.
const RENAMED: [(&str, &str); 3] =
    [("Provisioner", "NodePool"), ("AWSNodeTemplate", "EC2NodeClass"), ("Machine", "NodeClaim")];
/// What a running cluster makes for itself. A plan takes these from the cluster or does without.
const OF_THE_FLEET: [Resource; 4] = [Resource::Nodes, Resource::Claims, Resource::CsiNodes, Resource::Attachments];
/// These bear only on when a node goes.
const OF_DRAINS: [Resource; 3] = [Resource::Services, Resource::TargetGroupBindings, Resource::Pause];
/// Operators run these even with an empty spec, or make pods from what they point to.
const MAKE_PODS: [&str; 12] = [
    "Alertmanager",
    "Application",
    "ApplicationSet",
    "HelmChart",
    "HelmRelease",
    "Kustomization",
    "OpenTelemetryCollector",
    "PipelineRun",
    "Prometheus",
    "PrometheusAgent",
    "TaskRun",
    "ThanosRuler",
];
/// A custom resource that has one of these fields, at any depth, is likely to make pods.
const POD_FIELDS: [&str; 11] = [
    "container",
    "containers",
    "image",
    "imageName",
    "instances",
    "nodeSelector",
    "nodeSets",
    "podTemplate",
    "replicas",
    "requests",
    "tolerations",
];

fn known() -> impl Iterator<Item = (&'static str, &'static str, Role)> {
    let workloads = WORKLOADS.into_iter().map(|(version, kind)| (version, kind, Role::Workload));
    let context = CONTEXT.into_iter().map(|(version, kind)| (version, kind, Role::Context));
    let watched = Resource::ALL.into_iter().filter(|it| !OF_DRAINS.contains(it));
    workloads.chain(context).chain(watched.map(|it| (it.api_version(), it.kind(), Role::Watched(it))))
}

fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

/// `None` for an object that has no bearing on a plan.
pub fn role_of(manifest: &Manifest) -> Result<Option<Role>, Remark> {
    let text = |field: &str| match manifest.value[field].as_str().filter(|text| !text.is_empty()) {
        Some(text) => Ok(text),
        None => Err(manifest.mistake(&field.into(), "is required")),
    };
    let (version, kind) = (text("apiVersion")?, text("kind")?);
    if !kind.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(manifest.mistake(&"kind".into(), "may hold only ASCII letters and digits"));
    }
    if let Some((_, _, role)) = known().find(|known| (known.0, known.1) == (version, kind)) {
        return Ok(Some(role).filter(|role| !OF_THE_FLEET.map(Role::Watched).contains(role)));
    }
    let is_karpenters = group(version).starts_with("karpenter.") && !group(version).ends_with("azure.com");
    let renamed = RENAMED.iter().find(|(old, _)| is_karpenters && *old == kind).map(|(_, new)| *new);
    // Other projects have a NodePool or a Job of their own, always in a group with a domain.
    let is_ours = |wanted: &str| {
        // Several schedulers have a PodGroup, in groups that look like a slip of Kubernetes' own.
        let is_near = kind != Resource::PodGroups.kind() && closest(group(version), [group(wanted)]).is_some();
        is_karpenters || !group(version).contains('.') || group(version) == group(wanted) || is_near
    };
    if let Some((wanted, new, _)) = known().find(|known| known.1 == renamed.unwrap_or(kind) && is_ours(known.0)) {
        let is_old = version.contains("alpha") || version.contains("beta");
        let message = match (renamed, is_old && !wanted.contains("alpha")) {
            (Some(_), _) => format!("{kind} in {version} is an old API: convert it to a {wanted} {new}"),
            (None, true) => format!("{version} is an old API version: convert it to {wanted}"),
            (None, false) => format!("{kind} is in {wanted}, and not in {version}"),
        };
        return Err(manifest.mistake(&"apiVersion".into(), &message));
    }
    let siblings = known().filter(|known| group(known.0) == group(version)).map(|known| known.1);
    let is_slip =
        |meant: &&str| is_karpenters || strsim::damerau_levenshtein(&kind.to_lowercase(), &meant.to_lowercase()) < 2;
    match closest(kind, siblings).filter(is_slip) {
        Some(meant) => {
            Err(manifest.mistake(&"kind".into(), &format!("there is no such kind; did you mean {meant:?}?")))
        }
        None => Ok(None),
    }
}

/// Whether it is of a kind that Kubernetes itself does not have, so that only its operator knows what it makes.
pub fn is_custom(manifest: &Manifest) -> bool {
    let group = group(manifest.value["apiVersion"].as_str().unwrap_or_default());
    group.contains('.') && !group.ends_with(".k8s.io") && !group.starts_with("karpenter.")
}

/// A warning for an object that is left out although it may make pods.
pub fn unplanned(manifest: &Manifest) -> Option<Remark> {
    fn shapes_pods(value: &Value) -> bool {
        let mut fields = value.as_object().into_iter().flatten();
        fields.any(|(key, value)| POD_FIELDS.contains(&key.as_str()) || shapes_pods(value))
            || value.as_array().into_iter().flatten().any(shapes_pods)
    }
    let may_make_pods =
        is_custom(manifest) && (MAKE_PODS.contains(&manifest.kind()) || shapes_pods(&manifest.value["spec"]));
    let message = "any pods that it makes are left out, because this kind is not known";
    may_make_pods.then(|| manifest.remark(&Field::default(), message))
}

pub fn is_namespaced(kind: &str) -> bool {
    const CLUSTER_WIDE: [&str; 8] = [
        "NodePool",
        "EC2NodeClass",
        "NodeOverlay",
        "Namespace",
        "PersistentVolume",
        "StorageClass",
        "DeviceClass",
        "ResourceSlice",
    ];
    !CLUSTER_WIDE.contains(&kind)
}
