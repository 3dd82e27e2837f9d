//! What a node class selects, who uses it, and which nodes lack what it selects now.

use itertools::Itertools;
use joiner_api::{EC2NodeClass, conditions};
use joiner_planner::disruption::budget::{self, Closure};

use super::{Explanation, advice, class_faults};
use crate::input::Remark;
use crate::output::units::{count, few};
use crate::view::View;

pub fn explain(view: &View, name: &str, class: &EC2NodeClass) -> Explanation {
    let (mut it, cluster) = (Explanation::new(format!("EC2NodeClass {name}")), &view.cluster);
    let pools = cluster.pools.values().filter(|pool| pool.node_class() == name).collect_vec();
    let claims = cluster.claims().values().filter(|claim| claim.node_class() == name).collect_vec();
    let drifted = claims.iter().filter_map(|claim| conditions::get(claim.conditions(), conditions::DRIFTED));
    let drifted = drifted.filter(|mark| mark.status == "True").map(|mark| &mark.message).sorted().collect_vec();
    let status = class.status.clone().unwrap_or_default();
    let halt = pools.iter().find_map(|pool| budget::halt(cluster, pool));
    let users = format!("{} in {}", count(claims.len(), "node"), count(pools.len(), "pool"));
    faults(name, class, &mut it);
    match (it.reasons.first(), halt) {
        _ if class.metadata.deletion_timestamp.is_some() => {
            it.conclude("Deleting", format!("is being deleted, and waits for {} to go", count(claims.len(), "node")));
        }
        (Some(first), _) => it.conclude("NotReady", format!("launches nothing: {}", first.text)),
        (None, Some(halt)) => {
            it.conclude("Halted", format!("has {users}, and {}", Closure::Halted(halt.clone())));
            it.advise(advice::for_closure(&halt.pool, &Closure::Halted(halt.clone())));
        }
        _ if drifted.is_empty() => it.conclude("Ready", format!("is ready, and has {users}")),
        _ => it.conclude("Rolling", format!("is ready, and of its {users}, {} drifted", drifted.len())),
    }
    for (nodes, why) in drifted.iter().dedup_with_count() {
        it.reason(count(nodes, "node"), why);
        it.advise(["`joiner rollout` shows how the roll goes.".into()]);
    }
    if let Some(note) = pools.first().and_then(|pool| super::pool::soaking(view, &pool.name)) {
        it.reason("Image", note);
    }
    it.fact(
        "NodePools",
        if pools.is_empty() { "none".into() } else { few(&pools.iter().map(|it| &it.name).collect_vec()) },
    );
    for image in status.amis.iter().unique_by(|image| &image.id) {
        let runs_it =
            claims.iter().filter(|it| it.object.status.as_ref().and_then(|it| it.image_id.as_ref()) == Some(&image.id));
        it.fact("Image", format!("{}, on {}", image.id, count(runs_it.count(), "node")));
    }
    status.subnets.iter().for_each(|subnet| it.fact("Subnet", format!("{} in {}", subnet.id, subnet.zone)));
    status.security_groups.iter().for_each(|group| it.fact("Security group", &group.id));
    status.capacity_reservations.iter().for_each(|held| it.fact("Reservation", &held.id));
    status.instance_profile.iter().for_each(|profile| it.fact("Instance profile", profile));
    it.warnings.extend(class_faults(class).into_iter().map(|(_, why)| Remark::about(&it.object, why)).collect_vec());
    it
}

/// Adds each condition that keeps the class from being ready.
pub(super) fn faults(name: &str, class: &EC2NodeClass, it: &mut Explanation) {
    let all = class.status.iter().flat_map(|status| &status.conditions);
    let faults = all.filter(|it| it.status != "True" && it.type_ != conditions::READY);
    for fault in faults.sorted_by_key(|fault| fault.reason == "DependenciesNotReady") {
        it.reason(format!("EC2NodeClass {name}"), format!("{}: {} ({})", fault.type_, fault.message, fault.reason));
        it.advise(advice::class_remedy(name, fault));
    }
}
