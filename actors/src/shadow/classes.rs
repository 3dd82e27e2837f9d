//! Resolves each node class as the controller would, and compares that with the status that Karpenter has written.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use joiner_api::{EC2NodeClass, conditions};
use joiner_cloud::CloudError;
use joiner_cluster::Resource;
use joiner_planner::Snapshot;
use joiner_planner::catalog::soak;
use joiner_planner::shadow::{Check, GapKind, Mismatch, compare};
use kube::ResourceExt;
use smol_str::SmolStr;
use tokio::time::sleep;

use super::{Shadow, gap, logged};
use crate::duties::class_status::class_status;

/// The cloud caches its lookups, so a round costs a call only when one of them is due.
const EVERY: Duration = Duration::from_secs(3);
/// The cause of a pod that cannot be read is mostly in its template, so a few tell it.
const UNREADABLE_NAMED: usize = 5;

/// By class and message, so that each is logged once.
type Faults = BTreeMap<(SmolStr, String), Mismatch>;

pub(super) async fn keep_resolved(shadow: Shadow) {
    let mut faults = Faults::new();
    loop {
        if shadow.is_ready() {
            faults = round(&shadow, faults).await;
        }
        sleep(EVERY).await;
    }
}

async fn round(shadow: &Shadow, mut earlier: Faults) -> Faults {
    let cluster = shadow.kube.snapshot();
    let (mut mismatches, mut gaps) = (compare::pools(&cluster, shadow.settings.planner.static_capacity), Vec::new());
    for resource in Resource::ALL.into_iter().filter(|&resource| shadow.settings.shadow_watches(resource)) {
        for key in shadow.kube.unreadable(resource).into_iter().take(UNREADABLE_NAMED) {
            let name = key.to_string();
            let mismatch = Mismatch::new(Check::Object, resource.kind(), name.trim_start_matches('/'), "unreadable");
            mismatches.push(mismatch.saying("the shadow's log has the cause"));
        }
    }
    let settled = || cluster.node_classes.iter().filter(|(_, class)| compare::is_settled(class));
    let answers = join_all(settled().map(|(_, class)| resolve(shadow, &cluster, class))).await;
    let (mut classes, mut faults) = (BTreeMap::new(), Faults::new());
    for ((name, real), answer) in settled().zip(answers) {
        let own = match answer {
            Ok(own) => own,
            Err(error) => {
                gaps.push(gap(GapKind::Selection, error));
                continue;
            }
        };
        let Some((ours, theirs)) = own.status.as_ref().zip(real.status.as_ref()) else { continue };
        let fault = ours
            .conditions
            .iter()
            .find(|it| it.status == "False" && it.type_ != conditions::READY && it.reason != "DependenciesNotReady");
        match fault {
            Some(it) => {
                let key = (name.clone(), it.message.clone());
                let new = || logged(Mismatch::of_class(Check::Object, name, &it.reason), &it.message);
                let mismatch = earlier.remove(&key).unwrap_or_else(new);
                faults.insert(key, mismatch);
            }
            None => {
                mismatches.extend(compare::selection(name, ours, theirs));
                classes.insert(name.clone(), Arc::new(own));
            }
        }
    }
    shadow.posted.send_modify(|posted| posted.classes = classes);
    mismatches.extend(faults.values().cloned());
    shadow.post("classes", mismatches, gaps);
    faults
}

async fn resolve(shadow: &Shadow, cluster: &Snapshot, real: &EC2NodeClass) -> Result<EC2NodeClass, CloudError> {
    // For a role, resolving may make an instance profile. Joiner would keep the one that Karpenter has made.
    let mut asked = real.clone();
    if asked.spec.role.take().is_some() {
        asked.spec.instance_profile = real.status.as_ref().and_then(|status| status.instance_profile.clone());
    }
    let users = cluster.pools.values().filter(|pool| pool.node_class() == real.name_any());
    let pools: Vec<_> = users.map(|pool| pool.requirements.clone()).collect();
    let mut findings = shadow.cloud.resolve_class(&asked, &pools).await;
    findings.amis = findings.amis.map(|newest| soak(cluster, real, newest, &findings.releases, shadow.now()).0);
    let (status, outage) = class_status(real, findings, &[], shadow.settings.gates.reserved_capacity, shadow.now());
    outage.map_or_else(|| Ok(EC2NodeClass { status: Some(status), ..real.clone() }), Err)
}
