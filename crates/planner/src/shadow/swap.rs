//! Which of Karpenter's nodes Joiner would replace or remove if it took over now.

use std::collections::BTreeMap;

use jiff::Timestamp;
use joiner_api::{conditions, labels};

use super::{Check, Mismatch, Replacement};
use crate::decide::{Forecast, adopt};
use crate::disruption::drift::{self, InstanceFacts};
use crate::model::{Claim, initialization_timeout};
use crate::schedule::Inputs;
use crate::{Snapshot, decide};

#[derive(Debug, Default)]
pub struct Swap {
    /// Those that go for a saving come last.
    pub replacements: Vec<Replacement>,
    pub mismatches: Vec<Mismatch>,
}

/// The classes of `inputs` have the status that Joiner would give them.
pub fn swap<'i>(
    settings: &decide::Settings,
    Inputs { cluster: real, catalog, now, .. }: Inputs,
    instance_of: impl Fn(&Claim) -> Option<&'i InstanceFacts>,
    is_out_of_time: impl FnMut() -> bool,
) -> Swap {
    let mut cluster = real.clone();
    adopt::restamp(&mut cluster);
    adopt::stamp_classes(&mut cluster);
    adopt::mark_drift(&mut cluster, catalog, instance_of, now);
    let (mut found, mut mismatches) = (BTreeMap::new(), Vec::new());
    for claim in cluster.claims().values().filter(|claim| !claim.is_deleting()) {
        if is_stuck(&cluster, claim, now) {
            let why = "it has not initialized in time".to_owned();
            found.insert(claim.name.clone(), (false, replacement(real, claim, "InitializationTimeout", why)));
        } else if let Some(mark) = conditions::get(claim.conditions(), conditions::DRIFTED)
            && mark.status == "True"
        {
            let it = replacement(real, claim, &mark.reason, mark.message.clone());
            // The other reasons are Joiner's own, so the two do not disagree.
            let mut shared = drift::UNHASHED.into_iter().chain([drift::TEMPLATE, drift::NODE_CLASS]);
            if !it.already_drifted && shared.any(|reason| reason == mark.reason) {
                let mismatch = Mismatch::new(Check::Drift, "NodePool", &claim.pool, &mark.reason).saying(&mark.message);
                mismatches.push(mismatch.on(it.node.clone(), Some(&it.instance_type)));
            }
            found.insert(claim.name.clone(), (false, it));
        }
    }
    for step in Forecast::settled(settings, &cluster, catalog, now, is_out_of_time).steps {
        let method = step.reason.method();
        for (_, claim) in step.removed.iter().filter(|(_, claim)| real.claims().contains_key(&claim.name)) {
            let why = format!("the node {}", method.finding);
            found.entry(claim.name.clone()).or_insert_with(|| (true, replacement(real, claim, method.name, why)));
        }
    }
    let mut found: Vec<_> = found.into_values().collect();
    found.sort_by_key(|(saves, _)| *saves);
    Swap { replacements: found.into_iter().map(|(_, it)| it).collect(), mismatches: Mismatch::gather(mismatches) }
}

fn is_stuck(cluster: &Snapshot, claim: &Claim, now: Timestamp) -> bool {
    let timeout = initialization_timeout(cluster.pools.get(&claim.pool).map(AsRef::as_ref)).0;
    let end = claim.true_since(conditions::REGISTERED).zip(timeout).and_then(|(since, it)| since.checked_add(it).ok());
    !claim.is_initialized() && end.is_some_and(|end| end <= now)
}

fn replacement(real: &Snapshot, claim: &Claim, reason: &str, message: String) -> Replacement {
    let node = real.node_name(claim);
    Replacement {
        pods: real.pods_on(&node).iter().filter(|pod| pod.is_reschedulable()).count(),
        node,
        pool: claim.pool.clone(),
        instance_type: claim.label(labels::INSTANCE_TYPE).unwrap_or_default().into(),
        reason: reason.into(),
        message: Some(message),
        already_drifted: real.claims()[&claim.name].is(conditions::DRIFTED),
    }
}
