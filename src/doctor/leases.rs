//! Whether somebody leads, and every pool has a living owner.

use itertools::Itertools;
use jiff::Timestamp;
use joiner_cluster::Resource;
use kube::api::ListParams;
use serde_json::Value;

use super::{Area, Check};
use crate::cluster::{Connection, Controller, Leases};
use crate::output::units::{age, count, few};

const AREA: Area = Area("leases");
const SEE_LOG: &str = "See the controller's log, and check that it may write Leases.";

pub async fn check(connection: &Connection, controller: Option<&Controller>) -> Vec<Check> {
    if controller.and_then(|it| it.setting("DISABLE_LEADER_ELECTION")) == Some("true") {
        let fix = "Unset DISABLE_LEADER_ELECTION, unless there can never be a second replica.";
        return vec![AREA.warn("leader election is off, so nothing keeps two controllers apart", fix)];
    }
    let (leases, now) = match Leases::read(connection, controller).await {
        Ok(leases) => (leases, Timestamp::now()),
        Err(error) => return vec![AREA.skip(format!("they cannot be listed: {error}"), "")],
    };
    let living = leases.members.iter().filter(|member| member.is_alive(now)).map(|member| &member.name).collect_vec();
    let leader = match &leases.leader {
        None => {
            return vec![AREA.fail(
                "nobody holds the leader's Lease, so no controller is acting",
                format!("Start the controller. {SEE_LOG}"),
            )];
        }
        Some(leader) if !leader.is_alive(now) => {
            let message = format!(
                "{} last renewed the leader's Lease {} ago",
                leader.name,
                age(now.duration_since(leader.renewed))
            );
            return vec![
                AREA.fail(message, format!("Start the controller. {SEE_LOG} If it runs, check this machine's clock.")),
            ];
        }
        Some(leader) => leader,
    };
    if !leader.is_joiner {
        let message = format!("Karpenter ({}) leads", leader.name);
        return vec![match controller.is_some_and(|it| it.is_joiner && it.wanted > 0) || !living.is_empty() {
            true => {
                AREA.warn(format!("{message}, so Joiner waits"), "To hand over, scale Karpenter's Deployment to 0.")
            }
            false => AREA.ok(format!("{message}. Joiner would take over once it stops")),
        }];
    }
    let pools = connection.list::<Value>(&Resource::Pools.path(""), &ListParams::default()).await;
    let pools = pools.map(|(pools, _)| pools).unwrap_or_default();
    let ours = pools
        .iter()
        .filter(|pool| pool["spec"]["template"]["spec"]["nodeClassRef"]["kind"] == Resource::NodeClasses.kind());
    let names = ours.filter_map(|pool| pool["metadata"]["name"].as_str()).collect_vec();
    let orphans = names
        .iter()
        .filter(|name| leases.owners.get(**name).is_none_or(|owner| !living.contains(&owner)))
        .collect_vec();
    vec![match orphans.is_empty() {
        true => AREA.ok(format!(
            "{} leads, with {} for {}",
            leader.name,
            count(living.len(), "living replica"),
            count(names.len(), "pool")
        )),
        false => AREA.fail(
            format!("no living replica owns NodePool {}", few(&orphans)),
            format!("A handover takes about 10 s. {SEE_LOG}"),
        ),
    }]
}
