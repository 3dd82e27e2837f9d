//! Applies files to a view, as `kubectl apply` would apply them to the cluster.

use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::{Ami, GPU_SHARING};
use joiner_cluster::{Resource, survey};
use joiner_planner::Snapshot;
use joiner_planner::model::{Gang, GangKey, Key};
use serde::Serialize;
use serde_json::{Value, json};

use super::{View, workloads};
use crate::input::{Field, Input, Manifest, Remark, Role};
use crate::output::Failure;

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, Clone, Serialize)]
pub struct Edit {
    pub object: String,
    /// Such as `created`, `changed`, `unchanged` or `3 to 5 pods`.
    pub change: String,
}

pub fn apply(view: &mut View, input: &Input) -> Result<Vec<Edit>, Failure> {
    view.warnings.extend(input.warnings.iter().cloned());
    if !input.podless.is_empty() {
        view.assumptions.push(format!(
            "Objects of these kinds are taken to make no pods: {}.",
            Vec::from_iter(input.podless.clone()).join(", ")
        ));
    }
    let mut edits = Vec::new();
    for manifest in input.manifests.iter().filter(|manifest| manifest.kind() != "Pod") {
        let Some(resource) = Resource::ALL.into_iter().find(|resource| resource.kind() == manifest.kind()) else {
            continue;
        };
        let change = put(view, resource, manifest).map_err(|mistake| Failure::mistakes([mistake]))?;
        if manifest.role != Role::Workload {
            edits.push(Edit { object: format!("{} {}", manifest.kind(), manifest.name()), change: change.into() });
        }
    }
    edits.extend(workloads::apply(view, &input.manifests).map_err(|mistake| Failure::mistakes([mistake]))?);
    Ok(edits)
}

fn put(view: &mut View, resource: Resource, manifest: &Manifest) -> Result<&'static str, Box<Remark>> {
    let key = Key::new(manifest.namespace(), manifest.name());
    if let Some(kind) = resource.gang_kind() {
        return put_gang(view, &GangKey { kind, key }, manifest);
    }
    let existed = survey::keys(&view.cluster, resource).contains(&key);
    let (before, mut object) = (live(&view.cluster, resource, &key), manifest.value.clone());
    let has_replicas = |object: &Value| object["spec"].get("replicas").is_some();
    if let Some(before) = &before {
        if resource == Resource::Pools && has_replicas(before) != has_replicas(&object) {
            let why = "cannot be added to or removed from an existing NodePool";
            return Err(manifest.remark(&"spec.replicas".into(), why).into());
        }
        keep_what_apply_keeps(before, &mut object);
    }
    match resource {
        // The cluster knows which volume it is bound to.
        Resource::VolumeClaims if existed => return Ok("unchanged"),
        Resource::Pdbs => object["status"] = json!({"disruptionsAllowed": allowance(&view.cluster, &key, manifest)}),
        _ => {}
    }
    survey::put(&mut view.cluster, resource, &object.to_string())
        .map_err(|why| manifest.remark(&Field::default(), why))?;
    let after = live(&view.cluster, resource, &key);
    if resource == Resource::Pools && after.is_none() {
        let field = "spec.template.spec.nodeClassRef".into();
        view.warnings
            .push(manifest.remark(&field, "the pool is left out, as it names no karpenter.k8s.aws EC2NodeClass"));
    }
    let Some((before, after)) = before.zip(after) else { return Ok(if existed { "replaced" } else { "created" }) };
    if resource == Resource::NodeClasses {
        reselect(view, manifest, &before["spec"], &after["spec"]);
    }
    let settings = |object: &Value| {
        let annotations = object["metadata"]["annotations"].as_object().into_iter().flatten();
        json!([
            object["spec"],
            annotations.filter(|(key, _)| key.starts_with("joiner.sh/") || *key == GPU_SHARING).collect::<Vec<_>>()
        ])
    };
    Ok(if settings(&before) == settings(&after) { "unchanged" } else { "changed" })
}

/// A new one is as old as the view, since its patience counts from then. One that exists keeps its booking.
fn put_gang(view: &mut View, key: &GangKey, manifest: &Manifest) -> Result<&'static str, Box<Remark>> {
    let (old, mut object) = (view.cluster.gangs().get(key).cloned(), manifest.value.clone());
    object["metadata"]["creationTimestamp"] = json!(view.now);
    survey::put(&mut view.cluster, Resource::of_gang(key.kind), &object.to_string())
        .map_err(|why| manifest.remark(&Field::default(), why))?;
    let Some(old) = old else { return Ok("created") };
    let Some(new) = view.cluster.gangs().get(key).cloned() else { return Ok("changed") };
    let source = match old.request().zip(new.request()) {
        Some((old, new)) if old.spec != new.spec => {
            return Err(manifest.remark(&"spec".into(), "cannot be changed, and the cluster has another").into());
        }
        Some(_) => &old.source,
        None => &new.source,
    };
    view.cluster.put_gang(Gang { source: source.clone(), ..Gang::clone(&old) });
    Ok(if *source == old.source { "unchanged" } else { "changed" })
}

fn live(cluster: &Snapshot, resource: Resource, key: &Key) -> Option<Value> {
    match resource {
        Resource::Pools => Some(json!(cluster.pools.get(&key.name)?.object)),
        Resource::NodeClasses => Some(json!(cluster.node_classes.get(&key.name)?)),
        Resource::Overlays => Some(json!(cluster.overlays.get(&key.name)?)),
        _ => None,
    }
}

/// The status, the object's identity, and the annotations that no earlier apply put there.
fn keep_what_apply_keeps(live: &Value, object: &mut Value) {
    object["status"] = live["status"].clone();
    for field in ["uid", "generation", "creationTimestamp", "deletionTimestamp"] {
        if let Some(value) = live["metadata"].get(field) {
            object["metadata"][field] = value.clone();
        }
    }
    let mut kept = live["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    let applied: Value = kept.get(LAST_APPLIED).and_then(|it| it.as_str()?.parse().ok()).unwrap_or_default();
    kept.retain(|key, _| applied["metadata"]["annotations"].get(key).is_none());
    kept.extend(object["metadata"]["annotations"].as_object().cloned().unwrap_or_default());
    object["metadata"]["annotations"] = kept.into();
}

/// What the disruption controller would make of a budget, if all of its pods are healthy.
fn allowance(cluster: &Snapshot, key: &Key, manifest: &Manifest) -> i64 {
    let spec = &manifest.value["spec"];
    let selector = serde_json::from_value(spec["selector"].clone()).ok();
    let selector = joiner_planner::model::Selector::new(selector.as_ref());
    let pods = cluster.pods().values().filter(|pod| pod.key.namespace == key.namespace && pod.is_active());
    let all = pods.filter(|pod| selector.matches(&pod.class.labels)).count() as i64;
    let share = |text: &str| Some((all * i64::from(text.strip_suffix('%')?.parse::<u8>().ok()?) + 99) / 100);
    let amount = |field: &str| spec[field].as_i64().or_else(|| share(spec[field].as_str()?));
    amount("maxUnavailable").unwrap_or_else(|| all - amount("minAvailable").unwrap_or(0)).max(0)
}

/// Only AWS knows what a selector finds. New image terms are taken to find new images; the others get a warning.
fn reselect(view: &mut View, manifest: &Manifest, before: &Value, after: &Value) {
    let mut warn =
        |field: &str, what: &str| view.warnings.push(manifest.remark(&Field::from("spec").join(field), what));
    for field in ["subnetSelectorTerms", "securityGroupSelectorTerms", "capacityReservationSelectorTerms"] {
        if before[field] != after[field] {
            warn(field, "only AWS can tell what this finds now. Nodes that it no longer matches will drift too");
        }
    }
    if before["amiSelectorTerms"] == after["amiSelectorTerms"] {
        return;
    }
    let Some(class) = view.cluster.node_classes.get_mut(manifest.name()) else { return };
    let EC2NodeClass { spec, status, .. } = std::sync::Arc::make_mut(class);
    let images = &mut status.get_or_insert_default().amis;
    let is_named = |image: &Ami| spec.ami_selector_terms.iter().any(|term| term.id.as_ref() == Some(&image.id));
    if spec.ami_selector_terms.iter().any(|term| term.id.is_none()) {
        warn("amiSelectorTerms", "these are taken to find other images. If they find the same, no node drifts for it");
    }
    let new_ids = spec.ami_selector_terms.iter().filter_map(|term| term.id.clone());
    let new_id = new_ids.into_iter().find(|id| images.iter().all(|image| image.id != *id));
    for image in images.iter_mut().filter(|image| !is_named(image)) {
        image.id = new_id.clone().unwrap_or_else(|| "another image".into());
    }
}
