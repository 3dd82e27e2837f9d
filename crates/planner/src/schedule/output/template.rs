//! What every NodeClaim takes from its pool.

use joiner_api::labels::{self, annotations};
use joiner_api::node_claim::{LATER_KEYS, MORE_REQUIREMENTS, MOST_REQUIREMENTS, NodeClaimSpec};
use joiner_api::{NodeClaim, Requirement, RequirementSpec, Requirements, hash};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use smol_str::SmolStr;

use crate::model::Pool;

/// A claim for no pod in particular, as a static pool makes them.
pub fn template_claim(pool: &Pool, name: &str) -> NodeClaim {
    claim_with(pool, name, &settle_requirements(&pool.requirements, &[]))
}

/// The requirements as a claim states them: each custom label has its one value, and `minValues` is lowered to
/// `relaxed`.
pub(crate) fn settle_requirements(all: &Requirements, relaxed: &[(SmolStr, u32)]) -> Requirements {
    let mut written = Requirements::default();
    let given_later = [labels::HOSTNAME, labels::REGISTERED, labels::INITIALIZED];
    for (key, wanted) in all.iter().filter(|(key, _)| !given_later.contains(&key.as_str())) {
        let chosen = || Requirement::exactly(wanted.some_value().as_deref());
        let mut kept = if labels::is_well_known(key) { wanted.clone() } else { chosen() };
        let relaxed = relaxed.iter().find(|(relaxed, _)| relaxed == key).map(|&(_, found)| found);
        // The API server refuses a minValues above the number of values listed.
        let listed = kept.listed().map_or(u32::MAX, |values| values.len() as u32);
        kept.min_values = relaxed.or(kept.min_values).map(|least| least.min(listed)).filter(|&least| least > 0);
        written.add(key, kept);
    }
    written
}

/// The requirements that the cluster's CRD takes, whichever Karpenter 1.x it came with, and the others.
///
/// It knows the keys that the pool uses, and a reservation's id if a class could select one.
fn divide(pool: &Pool, settled: &Requirements) -> (Vec<RequirementSpec>, Vec<RequirementSpec>) {
    let is_reserved = settled.get(labels::RESERVATION_ID).is_some_and(|id| id.single().is_some());
    let is_taken = |spec: &RequirementSpec| {
        let key = spec.key.as_str();
        let is_known = pool.requirements.get(key).is_some() || (is_reserved && key == labels::RESERVATION_ID);
        is_known || !LATER_KEYS.contains(&key)
    };
    // The class is among the claim's labels, and the CRDs of 1.0 refuse its key.
    let specs = settled.to_specs().into_iter().filter(|spec| spec.key != labels::NODE_CLASS);
    let (mut taken, mut others): (Vec<_>, Vec<_>) = specs.partition(is_taken);
    if taken.len() > MOST_REQUIREMENTS {
        taken.sort_by_key(|spec| (spec.key != labels::INSTANCE_TYPE, !labels::is_well_known(&spec.key)));
        others.extend(taken.drain(MOST_REQUIREMENTS..));
    }
    (taken, others)
}

pub(crate) fn claim_with(pool: &Pool, name: &str, settled: &Requirements) -> NodeClaim {
    let (requirements, more) = divide(pool, settled);
    let template = &pool.object.spec.template;
    let spec = NodeClaimSpec {
        node_class_ref: template.spec.node_class_ref.clone(),
        requirements,
        resources: Default::default(),
        taints: template.spec.taints.clone(),
        startup_taints: template.spec.startup_taints.clone(),
        expire_after: template.spec.expire_after.clone(),
        termination_grace_period: template.spec.termination_grace_period.clone(),
    };
    let custom = settled.iter().filter(|(key, _)| !labels::is_well_known(key));
    let labels = custom.filter_map(|(key, wanted)| Some((key, wanted.single()?))).chain(&pool.labels);
    let mut annotations = template.metadata.annotations.clone();
    annotations.insert(annotations::POOL_HASH.into(), pool.hash.clone());
    annotations.insert(annotations::POOL_HASH_VERSION.into(), hash::VERSION.into());
    annotations.remove(MORE_REQUIREMENTS);
    if !more.is_empty() {
        annotations.insert(MORE_REQUIREMENTS.into(), serde_json::json!(more).to_string());
    }

    let mut claim = NodeClaim::new(name, spec);
    claim.metadata.labels = Some(labels.map(|(key, value)| (key.to_string(), value.to_string())).collect());
    claim.metadata.annotations = Some(annotations);
    claim.metadata.owner_references = Some(vec![OwnerReference {
        api_version: "karpenter.sh/v1".into(),
        kind: "NodePool".into(),
        name: pool.name.to_string(),
        uid: pool.object.metadata.uid.clone().unwrap_or_default(),
        block_owner_deletion: Some(true),
        controller: None,
    }]);
    claim
}
