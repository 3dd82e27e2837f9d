//! Whether the cluster's CRDs serve the versions, and know the fields, that Joiner uses.

use futures::future::join_all;
use itertools::Itertools;
use joiner_api::crd;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::{Area, Check, Status};
use crate::cluster::{Connection, ReadError};
use crate::output::units::few;

const AREA: Area = Area("crds");
const UPGRADE: &str = "Upgrade the joiner-crd chart, or: kubectl apply --server-side -f config/crd";
/// Needed only behind a feature gate.
const OPTIONAL: [&str; 2] = ["NodeOverlay", "CapacityBuffer"];

pub async fn check(connection: &Connection) -> Vec<Check> {
    let (api, ours) = (Api::<Crd>::all(connection.client.clone()), crd::all());
    let installed = join_all(ours.iter().map(async |crd| connection.ask(api.get(&crd.name_any())).await)).await;
    let mut findings = Vec::new();
    for (ours, installed) in ours.iter().zip(installed) {
        let status = if OPTIONAL.contains(&ours.spec.names.kind.as_str()) { Status::Warning } else { Status::Failure };
        match installed {
            Ok(installed) => findings.extend(compare(ours, &installed, status)),
            Err(ReadError::NotServed) => {
                findings.push(AREA.found(status, format!("{} is not installed", ours.name_any()), UPGRADE))
            }
            Err(error) => return vec![AREA.skip(format!("they cannot be read: {error}"), "")],
        }
    }
    AREA.or_ok(findings, format!("all {} serve the versions and fields that Joiner uses", ours.len()))
}

fn compare(ours: &Crd, installed: &Crd, status: Status) -> Vec<Check> {
    let (name, wanted) = (ours.name_any(), &ours.spec.versions[0]);
    let served = installed.spec.versions.iter().filter(|version| version.served);
    let Some(found) = served.clone().find(|version| version.name == wanted.name) else {
        let message = format!("{name} serves [{}], and not {}", served.map(|it| &it.name).join(", "), wanted.name);
        return vec![AREA.found(
            status,
            message,
            "Upgrade Karpenter and its CRDs to v1 first, which converts the objects.",
        )];
    };
    let mut findings = Vec::new();
    let stored = installed.status.iter().flat_map(|it| it.stored_versions.iter().flatten());
    let old = stored.filter(|version| **version != wanted.name).join(", ");
    if !old.is_empty() {
        let fix = format!("Rewrite each object, then set status.storedVersions of the CRD to [{}].", wanted.name);
        findings.push(AREA.warn(format!("{name} may still store objects as {old}"), fix));
    }
    if installed.spec.conversion.as_ref().is_some_and(|conversion| conversion.strategy == "Webhook") {
        findings.push(AREA.warn(format!("{name} has a conversion webhook, which Joiner does not serve"), UPGRADE));
    }
    let [ours, theirs] = [wanted, found].map(|version| json!(version.schema)["openAPIV3Schema"].take());
    let lacking = lacking(&ours, &theirs, "");
    if !lacking.is_empty() {
        let message = format!("{name} is older than Joiner's, and drops {}", few(&lacking));
        findings.push(AREA.warn(message, UPGRADE));
    }
    findings
}

/// The fields of our schema that the API server would prune under theirs.
fn lacking(ours: &Value, theirs: &Value, path: &str) -> Vec<String> {
    if theirs["x-kubernetes-preserve-unknown-fields"] == true {
        return Vec::new();
    }
    if let Some(items) = ours.get("items") {
        return lacking(items, &theirs["items"], path);
    }
    let each = ours["properties"].as_object().into_iter().flatten().flat_map(|(name, ours)| {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        match theirs["properties"].get(name) {
            Some(theirs) => lacking(ours, theirs, &path),
            None if ["apiVersion", "kind", "metadata"].contains(&path.as_str()) => Vec::new(),
            None => vec![path],
        }
    });
    each.collect()
}
