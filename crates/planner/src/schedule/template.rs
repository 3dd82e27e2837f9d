//! What every NodeClaim takes from its pool.

use joiner_api::labels::{self, annotations};
use joiner_api::node_claim::NodeClaimSpec;
use joiner_api::{NodeClaim, Requirement, Requirements, hash};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use smol_str::SmolStr;

use crate::model::Pool;

/// A claim for no pod in particular, as a static pool makes them.
pub fn template_claim(pool: &Pool, name: &str) -> NodeClaim {
    claim(pool, name, &settle(&pool.requirements, &[]))
}

/// The requirements as a claim states them: each custom label has its one value, and `minValues` is lowered to `relaxed`.
pub(super) fn settle(all: &Requirements, relaxed: &[(SmolStr, u32)]) -> Requirements {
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

pub(super) fn claim(pool: &Pool, name: &str, settled: &Requirements) -> NodeClaim {
    let template = &pool.object.spec.template;
    let spec = NodeClaimSpec {
        node_class_ref: template.spec.node_class_ref.clone(),
        requirements: settled.to_specs(),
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
