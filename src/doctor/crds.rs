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
                let kind = &ours.spec.names.kind;
                let harm =
                    if status == Status::Warning { format!(", so no {kind} can be used") } else { String::new() };
                findings.push(AREA.found(status, format!("{} is not installed{harm}", ours.name_any()), UPGRADE))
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
        // The API server asks the webhook only about objects of another version, and cannot list without an answer.
        let status = if old.is_empty() { Status::Warning } else { Status::Failure };
        let message = format!("{name} has a conversion webhook, which Joiner does not serve");
        findings.push(AREA.found(status, message, UPGRADE));
    }
    let [ours, theirs] = [wanted, found].map(|version| json!(version.schema)["openAPIV3Schema"].take());
    let lacking = lacking(&ours, &theirs, "");
    if !lacking.is_empty() {
        let message = format!("{name} is older than Joiner's, which works on it without {}", few(&lacking));
        findings.push(AREA.warn(message, UPGRADE));
    }
    if lacking.iter().any(|field| field.starts_with("status.capacityReservations.")) {
        let message = format!("{name} cannot tell every capacity block or interruptible reservation from a plain one");
        findings.push(AREA.warn(message, format!("Select only plain reservations. Or: {UPGRADE}")));
    }
    // People write the other kinds, and Joiner fits its claims to the CRD.
    if installed.spec.names.kind != "NodeClaim" {
        let refused = refused_values(&ours["properties"]["spec"], &theirs["properties"]["spec"], "spec");
        findings.extend(
            (!refused.is_empty()).then(|| AREA.warn(format!("{name} refuses {}", refused.join(", ")), UPGRADE)),
        );
    } else if let refused @ [_, ..] = &refused_operators(&theirs)[..] {
        findings.push(AREA.fail(format!("{name} refuses claims that use {}", refused.join(", ")), UPGRADE));
    }
    findings
}

/// Of those that Joiner writes.
fn refused_operators(claim: &Value) -> Vec<&'static str> {
    let operator = &claim["properties"]["spec"]["properties"]["requirements"]["items"]["properties"]["operator"];
    let is_refused = |name: &&str| operator["enum"].as_array().is_some_and(|known| !known.contains(&json!(name)));
    ["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"].into_iter().filter(is_refused).collect()
}

/// The choices of our schema that theirs does not offer, in the fields that both have.
fn refused_values(ours: &Value, theirs: &Value, path: &str) -> Vec<String> {
    if let Some((ours, theirs)) = ours["enum"].as_array().zip(theirs["enum"].as_array()) {
        let refused = ours.iter().filter(|it| !theirs.contains(it)).filter_map(Value::as_str).join(" and ");
        return Vec::from_iter((!refused.is_empty()).then(|| format!("{refused} in {path}")));
    }
    if let Some(items) = ours.get("items") {
        return refused_values(items, &theirs["items"], path);
    }
    let fields = ours["properties"].as_object().into_iter().flatten();
    fields
        .flat_map(|(name, ours)| refused_values(ours, &theirs["properties"][name], &format!("{path}.{name}")))
        .collect()
}

/// The fields of our schema that the API server would prune under theirs.
fn lacking(ours: &Value, theirs: &Value, path: &str) -> Vec<String> {
    if theirs["x-kubernetes-preserve-unknown-fields"] == true {
        return Vec::new();
    }
    if ours["x-kubernetes-preserve-unknown-fields"] == true && theirs.is_object() {
        return vec![format!("{path}.*")];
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Of Joiner's CRD of this kind, with one part of its schema replaced.
    fn findings(kind: &str, pointer: &str, edit: impl Fn(&mut Value)) -> Vec<(bool, String)> {
        let ours = crd::all().into_iter().find(|crd| crd.spec.names.kind == kind).unwrap();
        let mut older = json!(ours);
        edit(older.pointer_mut(&format!("/spec/versions/0/schema/openAPIV3Schema/properties/{pointer}")).unwrap());
        let checks = compare(&ours, &serde_json::from_value(older).unwrap(), Status::Failure);
        checks.into_iter().map(|check| (check.status == Status::Failure, check.message)).collect()
    }

    #[test]
    fn a_claim_schema_fails_only_for_an_operator_that_joiner_writes() {
        let with = |operators: Value| {
            let pointer = "spec/properties/requirements/items/properties/operator/enum";
            findings("NodeClaim", pointer, |known| *known = operators.clone())
        };
        assert_eq!(with(json!(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"])), []);
        let message = "nodeclaims.karpenter.sh refuses claims that use Gt, Lt".into();
        assert_eq!(with(json!(["In", "NotIn", "Exists", "DoesNotExist"])), [(true, message)]);
    }

    #[test]
    fn a_pool_schema_without_the_budget_reason_unhealthy_is_warned_of() {
        let pointer = "spec/properties/disruption/properties/budgets/items/properties/reasons/items/enum";
        let found = findings("NodePool", pointer, |known| *known = json!(["Underutilized", "Empty", "Drifted"]));
        let message = "nodepools.karpenter.sh refuses Unhealthy in spec.disruption.budgets.reasons";
        assert_eq!(found, [(false, message.into())]);
    }

    #[test]
    fn a_conversion_webhook_fails_while_old_objects_may_need_it() {
        let ours = crd::all().into_iter().next().unwrap();
        for (stored, fails) in [(json!(["v1beta0"]), true), (json!([]), false)] {
            let mut older = json!(ours);
            (older["spec"]["conversion"], older["status"]) =
                (json!({"strategy": "Webhook"}), json!({"storedVersions": stored}));
            let checks = compare(&ours, &serde_json::from_value(older).unwrap(), Status::Failure);
            let webhook = checks.iter().find(|check| check.message.contains("webhook")).unwrap();
            assert_eq!(webhook.status == Status::Failure, fails);
        }
    }

    #[test]
    fn a_kubelet_block_that_takes_only_known_fields_is_warned_of() {
        let close = |kubelet: &mut Value| kubelet["x-kubernetes-preserve-unknown-fields"] = false.into();
        let found = findings("EC2NodeClass", "spec/properties/kubelet", close);
        assert!(matches!(&found[..], [(false, message)] if message.ends_with("spec.kubelet.*")), "{found:?}");
    }

    #[test]
    fn a_class_that_drops_the_kind_of_a_reservation_is_warned_of() {
        let drop_kind = |fields: &mut Value| drop(fields.as_object_mut().unwrap().remove("reservationType"));
        let found = findings("EC2NodeClass", "status/properties/capacityReservations/items/properties", drop_kind);
        assert!(found.iter().all(|(fails, _)| !fails), "{found:?}");
        assert!(found.iter().any(|(_, message)| message.contains("capacity block")), "{found:?}");
    }
}
