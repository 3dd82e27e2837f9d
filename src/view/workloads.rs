//! Turns workloads into the pods that their controllers would make, waiting for a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use joiner_cluster::{Resource, survey};
use joiner_planner::Snapshot;
use joiner_planner::model::{GangKey, GangKind, Key, Pod, PodClass};
use serde_json::{Value, json};
use smol_str::format_smolstr;

use super::{Edit, View};
use crate::input::{Field, Manifest, Remark, Role};
use crate::output::units::count;

/// The most that Kubernetes supports in a cluster.
const MOST_PODS: usize = 150_000;
const TEMPLATE_HASH: &str = "pod-template-hash";
const ASSUMED_STORAGE: &str = "(assumed)";

#[derive(Clone)]
pub struct Workload {
    pub manifest: Arc<Manifest>,
    pub class: Arc<PodClass>,
}

pub fn apply(view: &mut View, manifests: &[Manifest]) -> Result<Vec<Edit>, Box<Remark>> {
    let given: BTreeSet<_> = manifests.iter().map(|it| (it.kind(), it.namespace(), it.name())).collect();
    let mut running: BTreeMap<String, Vec<Arc<Pod>>> = BTreeMap::new();
    for pod in view.cluster.pods().values().filter(|pod| pod.is_active()) {
        running.entry(pod.workload()).or_default().push(pod.clone());
    }
    let context: Vec<_> = manifests.iter().filter(|it| it.role == Role::Context).cloned().collect();
    let (mut edits, mut made) = (Vec::new(), 0usize);
    for manifest in manifests.iter().filter(|it| it.role == Role::Workload && !it.has_ended && !is_counted(it, &given))
    {
        let fail = |why: String| Box::new(manifest.remark(&Field::default(), why));
        let template = Template::new(manifest, &context);
        if let Some(set) = template.as_daemon_set() {
            survey::put(&mut view.cluster, Resource::DaemonSets, &set.to_string()).map_err(fail)?;
            continue;
        }
        let object = format!("{} {}/{}", manifest.kind(), manifest.namespace(), manifest.name());
        let old = running.remove(&object).unwrap_or_default();
        let wanted = replicas(manifest, &context, old.len());
        made = made.saturating_add(wanted);
        if made > MOST_PODS {
            return Err(fail(format!("its {wanted} pods take the input past the limit of {MOST_PODS} pods")));
        }
        let change = template.roll_out(view, old, wanted).map_err(fail)?;
        edits.push(Edit { object, change });
    }
    for request in manifests.iter().filter(|it| it.role == Role::Watched(Resource::Requests)) {
        let key = GangKey { kind: GangKind::Request, key: Key::new(request.namespace(), request.name()) };
        for set in view.cluster.gangs().get(&key).map(|gang| gang.pod_sets().to_vec()).unwrap_or_default() {
            assume_volumes(view, &set.pod).map_err(|why| request.remark(&Field::default(), why))?;
        }
    }
    Ok(edits)
}

/// Whether its owner is in the input too, as after `kubectl get all`, or is a Node.
fn is_counted(manifest: &Manifest, given: &BTreeSet<(&str, &str, &str)>) -> bool {
    let metadata = &manifest.value["metadata"];
    metadata["ownerReferences"].as_array().into_iter().flatten().any(|owner| {
        let (kind, name) = (owner["kind"].as_str().unwrap_or_default(), owner["name"].as_str().unwrap_or_default());
        let deployment =
            metadata["labels"][TEMPLATE_HASH].as_str().and_then(|it| name.strip_suffix(it)?.strip_suffix('-'));
        let is_given = |kind, name| given.contains(&(kind, manifest.namespace(), name));
        kind == "Node" || is_given(kind, name) || deployment.is_some_and(|name| is_given("Deployment", name))
    })
}

/// How many pods it runs at once. One that states no number keeps what it has, as under `kubectl apply`.
fn replicas(manifest: &Manifest, manifests: &[Manifest], running: usize) -> usize {
    let number = |value: &Value| value.as_u64().map(|number| number as usize);
    let of_job =
        |job: &Value| number(&job["parallelism"]).unwrap_or(1).min(number(&job["completions"]).unwrap_or(usize::MAX));
    let spec = &manifest.value["spec"];
    match manifest.kind() {
        "Pod" => 1,
        "Job" | "CronJob" if spec["suspend"] == true => 0,
        "Job" => of_job(spec),
        "CronJob" => of_job(&spec["jobTemplate"]["spec"]),
        kind => {
            let scalers = manifests
                .iter()
                .filter(|it| it.kind() == "HorizontalPodAutoscaler" && it.namespace() == manifest.namespace());
            let scales_it = |spec: &&Value| {
                spec["scaleTargetRef"]["kind"] == kind && spec["scaleTargetRef"]["name"] == manifest.name()
            };
            let least =
                scalers.map(|scaler| &scaler.value["spec"]).find(scales_it).and_then(|it| number(&it["minReplicas"]));
            number(&spec["replicas"]).unwrap_or(running.max(1)).max(least.unwrap_or(0))
        }
    }
}

struct Template<'a> {
    manifest: &'a Manifest,
    /// A waiting pod that lacks only its name.
    pod: Value,
    /// The name and the spec of each ResourceClaim that its pods get from a template.
    device_claims: Vec<(String, Value)>,
}

impl<'a> Template<'a> {
    fn new(manifest: &'a Manifest, manifests: &[Manifest]) -> Self {
        let source = manifest.get(&manifest.template().unwrap_or_default());
        let waiting = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let mut pod =
            json!({"metadata": {}, "spec": source["spec"], "status": {"phase": "Pending", "conditions": [waiting]}});
        for field in ["labels", "annotations", "ownerReferences"] {
            source["metadata"].get(field).into_iter().for_each(|value| pod["metadata"][field] = value.clone());
        }
        pod["metadata"]["namespace"] = manifest.namespace().into();
        pod["spec"]["nodeName"] = "".into();
        if manifest.kind() != "Pod" {
            let owner = json!({"apiVersion": manifest.value["apiVersion"], "kind": manifest.kind(), "name": manifest.name(), "controller": true});
            pod["metadata"]["ownerReferences"] = json!([owner]);
        }
        for range in manifests.iter().filter(|it| it.kind() == "LimitRange" && it.namespace() == manifest.namespace()) {
            let limits = range.value["spec"]["limits"].as_array().into_iter().flatten();
            limits.filter(|limit| limit["type"] == "Container").for_each(|limit| default_requests(&mut pod, limit));
        }
        let is_template =
            |it: &&Manifest| it.kind() == "ResourceClaimTemplate" && it.namespace() == manifest.namespace();
        let from_template = |claim: &Value| {
            let template =
                manifests.iter().filter(is_template).find(|it| claim["resourceClaimTemplateName"] == it.name())?;
            Some((claim["name"].as_str()?.to_owned(), template.value["spec"]["spec"].clone()))
        };
        let claims = source["spec"]["resourceClaims"].as_array().into_iter().flatten();
        Self { manifest, pod, device_claims: claims.filter_map(from_template).collect() }
    }

    /// A daemon's pod stands for its DaemonSet, without the term that ties it to one node.
    fn as_daemon_set(&self) -> Option<Value> {
        let owner =
            self.pod["metadata"]["ownerReferences"].as_array()?.iter().find(|owner| owner["kind"] == "DaemonSet")?;
        let mut pod = self.pod.clone();
        let terms = pod.pointer_mut(
            "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution/nodeSelectorTerms",
        );
        for term in terms.and_then(Value::as_array_mut).into_iter().flatten() {
            term["matchFields"] = Value::Null;
            if term.get("matchExpressions").is_none() {
                term["matchExpressions"] = json!([{"key": joiner_api::labels::OS, "operator": "Exists"}]);
            }
        }
        let metadata = json!({"name": owner["name"], "namespace": self.manifest.namespace()});
        Some(json!({"metadata": metadata, "spec": {"template": pod}}))
    }

    /// Pods that run stay where they are, unless the new template asks something else of a node.
    fn roll_out(&self, view: &mut View, mut old: Vec<Arc<Pod>>, wanted: usize) -> Result<String, String> {
        let mut scratch = Snapshot::default();
        let model = view.cluster.with_default_spreads(Pod::clone(&*self.put(&mut scratch, "")?));
        let (had, is_rolled) = (old.len(), old.iter().any(|pod| !schedules_alike(&pod.class, &model.class)));
        old.sort_by_key(|pod| (pod.node.is_none(), pod.created));
        for pod in old.split_off(if is_rolled { 0 } else { wanted.min(had) }) {
            view.cluster.remove_pod(&pod.key);
        }
        let names = (0..).map(|index| match self.manifest.kind() {
            "Pod" if index == 0 => self.manifest.name().into(),
            _ => format_smolstr!("{}-{index}", self.manifest.name()),
        });
        let keys = names.map(|name| Key::new(self.manifest.namespace(), name));
        let free: Vec<_> = keys.filter(|key| !view.cluster.pods().contains_key(key)).take(wanted - old.len()).collect();
        for key in free {
            if model.volume_claims.is_empty() && self.device_claims.is_empty() {
                view.cluster.put_pod(Pod { uid: format_smolstr!("{key}"), key, ..model.clone() });
            } else {
                let pod = self.put(&mut view.cluster, &key.name)?;
                assume_volumes(view, &pod)?;
            }
        }
        view.workloads.push(Workload { manifest: Arc::new(self.manifest.clone()), class: model.class.clone() });
        Ok(match (had, is_rolled) {
            (0, _) => format!("created, with {}", count(wanted, "pod")),
            (_, true) => format!("changed, and rolled from {had} to {}", count(wanted, "new pod")),
            _ if had == wanted => "unchanged".into(),
            _ => format!("scaled from {had} to {wanted} pods"),
        })
    }

    fn put(&self, cluster: &mut Snapshot, name: &str) -> Result<Arc<Pod>, String> {
        let (mut pod, key) = (self.pod.clone(), Key::new(self.manifest.namespace(), name));
        (pod["metadata"]["name"], pod["metadata"]["uid"]) = (name.into(), key.to_string().into());
        let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        for claim in self.manifest.value["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten() {
            let volume = claim["metadata"]["name"].as_str().unwrap_or_default();
            volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": format!("{volume}-{name}")}}));
        }
        pod["spec"]["volumes"] = volumes.into();
        let mut statuses = Vec::new();
        for (entry, spec) in &self.device_claims {
            let metadata = json!({"name": format!("{name}-{entry}"), "namespace": key.namespace});
            survey::put(cluster, Resource::DeviceClaims, &json!({"metadata": metadata, "spec": spec}).to_string())?;
            statuses.push(json!({"name": entry, "resourceClaimName": metadata["name"]}));
        }
        pod["status"]["resourceClaimStatuses"] = statuses.into();
        survey::put(cluster, Resource::Pods, &pod.to_string())?;
        cluster.pods().get(&key).cloned().ok_or_else(|| "its pods cannot be read".into())
    }
}

fn default_requests(pod: &mut Value, limit: &Value) {
    let defaults = ["defaultRequest", "default"].into_iter().flat_map(|field| limit[field].as_object()).flatten();
    for (name, amount) in defaults {
        for container in pod["spec"]["containers"].as_array_mut().into_iter().flatten() {
            if ["requests", "limits"].iter().all(|side| container["resources"][side].get(name).is_none()) {
                container["resources"]["requests"][name] = amount.clone();
            }
        }
    }
}

/// Admission adds tolerations, and a ReplicaSet a label, so a running pod never equals its template.
fn schedules_alike(running: &PodClass, template: &PodClass) -> bool {
    let rules = |class: &PodClass| {
        let spreads = class.spreads.iter().map(|it| (it.key.clone(), it.max_skew, it.required)).collect::<Vec<_>>();
        (
            spreads,
            [&class.affinity, &class.anti_affinity]
                .map(|terms| terms.iter().map(|it| it.key.clone()).collect::<Vec<_>>()),
        )
    };
    (&running.requests, &running.node_terms, &running.host_ports)
        == (&template.requests, &template.node_terms, &template.host_ports)
        && rules(running) == rules(template)
        && template.tolerations.iter().all(|toleration| running.tolerations.contains(toleration))
}

/// A volume that cannot be told from the input is taken to be an EBS volume that is made wherever its pod lands.
fn assume_volumes(view: &mut View, pod: &Pod) -> Result<(), String> {
    const NOTE: &str = "Volumes that do not exist yet are taken to be EBS volumes, made in the zone of their pod.";
    let class = json!({
        "metadata": {"name": ASSUMED_STORAGE},
        "provisioner": "ebs.csi.aws.com",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    for name in &pod.volume_claims {
        if view.cluster.storage.driver(&Key::new(pod.key.namespace.clone(), name.clone())).is_some() {
            continue;
        }
        let alone = Pod { volume_claims: [name.clone()].into(), ..pod.clone() };
        if view.cluster.storage.needs(&alone).is_err() {
            let metadata = json!({"name": name, "namespace": pod.key.namespace});
            let claim = json!({"metadata": metadata, "spec": {"storageClassName": ASSUMED_STORAGE}});
            survey::put(&mut view.cluster, Resource::StorageClasses, &class.to_string())?;
            survey::put(&mut view.cluster, Resource::VolumeClaims, &claim.to_string())?;
            if !view.assumptions.iter().any(|said| said == NOTE) {
                view.assumptions.push(NOTE.into());
            }
        }
    }
    Ok(())
}
