//! Turns what the cloud found for a node class into its status.

use itertools::Itertools;
use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_api::conditions::{self, Condition, ConditionState, Status};
use joiner_api::ec2_node_class::{CapacityReservation, EC2NodeClassStatus};
use joiner_cloud::{ClassFindings, CloudError, LookupError};
use joiner_planner::catalog::Soaking;

/// `Err` is no verdict.
type Judgement = Result<ConditionState, CloudError>;

/// Also answers with the first lookup that gave no verdict.
pub fn class_status(
    class: &EC2NodeClass,
    findings: ClassFindings,
    soaking: &[Soaking],
    reserved_capacity: bool,
    now: Timestamp,
) -> (EC2NodeClassStatus, Option<CloudError>) {
    let (mut status, metadata, mut outage) = (class.status.clone().unwrap_or_default(), &class.metadata, None);
    let ClassFindings {
        subnets,
        security_groups,
        amis,
        reservations,
        placement_group,
        instance_profile,
        validation,
        ..
    } = findings;
    let noted = |verdict: ConditionState| match verdict.status {
        Status::True => ConditionState { message: soaking.iter().join("; "), ..verdict },
        _ => verdict,
    };
    let lookups = [
        (conditions::AMIS_READY, adopt(&mut status.amis, amis, "AMINotFound", "amiSelectorTerms").map(noted)),
        (conditions::SUBNETS_READY, adopt(&mut status.subnets, subnets, "SubnetsNotFound", "subnetSelectorTerms")),
        (
            conditions::SECURITY_GROUPS_READY,
            adopt(&mut status.security_groups, security_groups, "SecurityGroupsNotFound", "securityGroupSelectorTerms"),
        ),
        (conditions::INSTANCE_PROFILE_READY, judge(instance_profile.map(|name| status.instance_profile = Some(name)))),
    ];
    let dependencies = lookups.each_ref().map(|(kind, _)| *kind);
    let mut apply = |list: &mut Vec<_>, kind, judgement| match judgement {
        Ok(verdict) => drop(conditions::set(list, kind, verdict, metadata, now)),
        Err::<_, CloudError>(error) => {
            // A verdict on this very spec outlasts an outage. One on an earlier spec says nothing.
            let is_current =
                |old: &Condition| old.status != "Unknown" && old.observed_generation == metadata.generation;
            if !conditions::get(list, kind).is_some_and(is_current) {
                conditions::set(list, kind, ConditionState::unknown("LookupFailed", error.to_string()), metadata, now);
            }
            outage.get_or_insert(error);
        }
    };
    let list = &mut status.conditions;
    for (kind, judgement) in lookups {
        apply(list, kind, judgement);
    }
    apply(list, conditions::PLACEMENT_GROUP_READY, judge(placement_group));
    let unmet: Vec<_> = dependencies.into_iter().filter(|kind| !conditions::is_true(list, kind)).collect();
    let validated = if unmet.is_empty() {
        judge(validation)
    } else {
        let status =
            if unmet.iter().any(|kind| conditions::is_false(list, kind)) { Status::False } else { Status::Unknown };
        Ok(ConditionState::new(status, "DependenciesNotReady", format!("Awaiting {}", unmet.join(", "))))
    };
    apply(list, conditions::VALIDATION_SUCCEEDED, validated);
    let mut parts = conditions::CLASS_PARTS.to_vec();
    if reserved_capacity {
        apply(
            list,
            conditions::CAPACITY_RESERVATIONS_READY,
            reserve(&mut status.capacity_reservations, reservations, now),
        );
        parts.push(conditions::CAPACITY_RESERVATIONS_READY);
    } else {
        // Left True beside an empty list, it would say that the reservations are gone, and their nodes would drift.
        conditions::remove(list, conditions::CAPACITY_RESERVATIONS_READY);
        status.capacity_reservations.clear();
    }
    conditions::summarize(list, &parts, metadata, now);
    (status, outage)
}

fn adopt<T>(list: &mut Vec<T>, found: Result<Vec<T>, LookupError>, if_empty: &str, selector: &str) -> Judgement {
    match found {
        Ok(found) => {
            *list = found;
            Ok(if list.is_empty() {
                ConditionState::no(if_empty, format!("spec.{selector} match nothing"))
            } else {
                ConditionState::yes()
            })
        }
        Err(error) => judge(Err(error)).inspect(|_| list.clear()),
    }
}

fn judge(outcome: Result<(), LookupError>) -> Judgement {
    match outcome {
        Ok(()) => Ok(ConditionState::yes()),
        Err(LookupError::Invalid { reason, message }) => Ok(ConditionState::no(reason, message)),
        Err(LookupError::Unavailable(error)) => Err(error),
    }
}

/// A selector that matches nothing is no fault.
fn reserve(
    list: &mut Vec<CapacityReservation>,
    found: Result<Vec<CapacityReservation>, LookupError>,
    now: Timestamp,
) -> Judgement {
    let judgement = judge(found.map(|found| *list = found));
    // Time ends a block even while the cloud cannot be asked.
    *list = std::mem::take(list).into_iter().filter_map(|held| held.at(now)).collect();
    judgement
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn turning_reserved_capacity_off_removes_its_condition() {
        let mut class: EC2NodeClass = serde_json::from_value(json!({
            "apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": { "name": "default" },
            "spec": { "amiSelectorTerms": [], "subnetSelectorTerms": [], "securityGroupSelectorTerms": [] },
        }))
        .unwrap();
        let findings = ClassFindings {
            subnets: Ok(Vec::new()),
            security_groups: Ok(Vec::new()),
            amis: Ok(Vec::new()),
            releases: Vec::new(),
            reservations: Ok(Vec::new()),
            placement_group: Ok(()),
            instance_profile: Ok("nodes".into()),
            validation: Ok(()),
            refused_pools: Vec::new(),
        };
        for is_on in [true, false] {
            let (status, _) = class_status(&class, findings.clone(), &[], is_on, Timestamp::UNIX_EPOCH);
            assert_eq!(conditions::get(&status.conditions, conditions::CAPACITY_RESERVATIONS_READY).is_some(), is_on);
            class.status = Some(status);
        }
    }
}
