//! The events that tell why a class's nodes are about to drift, or why they are not yet, and which of its pools
//! EC2 would refuse.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use joiner_api::EC2NodeClass;
use joiner_api::ec2_node_class::{EC2NodeClassStatus, GPU_SHARING, IMAGE_MIN_AGE};
use joiner_cloud::ClassFindings;
use joiner_cluster::{Event, Kube, Object, Target};
use joiner_planner::catalog::{Soaking, soak};
use joiner_planner::model::Pool;
use tracing::info;

const REMIND_EVERY: Duration = Duration::from_mins(30);

/// Replaces the images that are too young for the class, and answers with why.
pub fn hold_young_images(kube: &Kube, class: &EC2NodeClass, findings: &mut ClassFindings) -> Vec<Soaking> {
    if let Err(error) = class.image_min_age() {
        let event = Event::warning(class.target(), "InvalidAnnotation", format!("{IMAGE_MIN_AGE} is ignored: {error}"));
        kube.record(event.every(REMIND_EVERY).keyed(error.0));
    }
    let Ok(images) = &mut findings.amis else { return Vec::new() };
    let (chosen, soaking) = soak(&kube.snapshot(), class, std::mem::take(images), &findings.releases, kube.now());
    *images = chosen;
    for held in soaking.iter().filter(|held| held.instead.is_some()) {
        let event = Event::normal(class.target(), "ImageSoaking", held.to_string());
        kube.record(event.every(REMIND_EVERY).keyed(&held.image));
    }
    soaking
}

/// For a class that is older than the rule against them.
pub fn report_ignored_kubelet_settings(kube: &Kube, class: &EC2NodeClass) {
    if let (Ok(()), Err(fault)) = (class.check_kubelet(), class.spec.kubelet.validate(class.ami_family())) {
        let message = format!("{fault}. It is ignored, and must go with the next edit that drifts nodes");
        kube.record(Event::warning(class.target(), fault.reason, message).every(REMIND_EVERY));
    }
}

pub fn report_bad_gpu_sharing(kube: &Kube, class: &EC2NodeClass) {
    if let Err(error) = class.gpu_sharing() {
        let event = Event::warning(class.target(), "InvalidAnnotation", format!("{GPU_SHARING} is ignored: {error}"));
        kube.record(event.every(REMIND_EVERY).keyed(error.0));
    }
}

/// The pool may still launch: the dry run tried only one of its types.
pub fn report_refused_pools(kube: &Kube, pools: &[Arc<Pool>], findings: &ClassFindings) {
    for (pool, why) in findings.refused_pools.iter().filter_map(|(index, why)| Some((pools.get(*index)?, why))) {
        let message = format!("With EC2NodeClass {}, EC2 refused a dry run of {why}", pool.node_class());
        kube.record(Event::warning(pool.target(), "DryRunRefused", message).every(REMIND_EVERY).keyed(why));
    }
}

pub fn report_changes(kube: &Kube, class: &Target, before: &EC2NodeClassStatus, after: &EC2NodeClassStatus) {
    for ((list, old), (_, new)) in ids(before).into_iter().zip(ids(after)) {
        if !old.is_empty() && old != new {
            let (added, removed) = (new.difference(&old).join(", "), old.difference(&new).join(", "));
            info!(ec2nodeclass = %class.key.name, list, added, removed, "the selection of an ec2nodeclass changed");
            let message = format!("status.{list} gained [{added}] and lost [{removed}]");
            kube.record(Event::normal(class.clone(), "SelectionChanged", &message).keyed(message));
        }
    }
}

fn ids(status: &EC2NodeClassStatus) -> [(&'static str, BTreeSet<&String>); 4] {
    [
        ("amis", status.amis.iter().map(|it| &it.id).collect()),
        ("subnets", status.subnets.iter().map(|it| &it.id).collect()),
        ("securityGroups", status.security_groups.iter().map(|it| &it.id).collect()),
        ("capacityReservations", status.capacity_reservations.iter().map(|it| &it.id).collect()),
    ]
}
