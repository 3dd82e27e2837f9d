//! Names the changes that drifted nodes lack. Pools that share a change get the same name for it, whether it was made
//! once in their class or in each of their templates.

use std::collections::BTreeSet;

use itertools::Itertools;
use joiner_api::conditions;
use joiner_api::labels::annotations::{CLASS_HASH, POOL_HASH};

use super::{PLACEMENT_GROUP, RESERVATION, SECURITY_GROUPS, SUBNET, class_hash, requirements};
use crate::Snapshot;
use crate::model::{Claim, Pool};

pub fn edits<'a>(cluster: &Snapshot, pool: &Pool, drifted: impl Iterator<Item = &'a Claim>) -> BTreeSet<String> {
    let unlike = drifted.unique_by(|it| (reason(it), it.annotation(POOL_HASH), it.annotation(CLASS_HASH), image(it)));
    unlike.flat_map(|claim| lacking(cluster, pool, claim)).collect()
}

fn lacking(cluster: &Snapshot, pool: &Pool, claim: &Claim) -> Vec<String> {
    let (template, own, mut found) = (&pool.object.spec.template, &claim.object.spec, Vec::new());
    if let Some(class) = cluster.node_classes.get(pool.node_class()) {
        let selects_otherwise = [SECURITY_GROUPS, SUBNET, RESERVATION, PLACEMENT_GROUP].contains(&reason(claim));
        if selects_otherwise || claim.node_class() != pool.node_class() || class_hash(claim, class).flatten().is_some()
        {
            let hash =
                class.metadata.annotations.as_ref().and_then(|all| all.get(CLASS_HASH)).map_or("", String::as_str);
            found.push(format!("EC2NodeClass {} ({hash:.8})", pool.node_class()));
        }
        let selected = class.image_for(&claim.labels).filter(|it| image(claim).is_some_and(|running| running != it.id));
        found.extend(selected.map(|image| format!("image {}", image.id)));
    }
    let labels = template.metadata.labels.iter().filter(|(key, value)| claim.label(key) != Some(value));
    found.extend(labels.map(|(key, value)| format!("label {key}={value}")));
    for (wanted, had) in [(&template.spec.taints, &own.taints), (&template.spec.startup_taints, &own.startup_taints)] {
        found.extend(wanted.iter().filter(|taint| !had.contains(taint)).map(|taint| format!("taint {taint}")));
    }
    if let Some(super::Drift::Requirements { key }) = requirements(claim, pool) {
        found.extend(pool.requirements.get(&key).map(|wanted| format!("requirement {key} {wanted}")));
    }
    if found.is_empty() {
        found.push(format!("{} in NodePool {}", reason(claim), pool.name));
    }
    found
}

fn reason(claim: &Claim) -> &str {
    conditions::get(claim.conditions(), conditions::DRIFTED).map_or("", |mark| &mark.reason)
}

fn image(claim: &Claim) -> Option<&str> {
    claim.object.status.as_ref()?.image_id.as_deref().filter(|id| !id.is_empty())
}
