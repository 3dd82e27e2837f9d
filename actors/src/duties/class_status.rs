//! Turns what the cloud found for a node class into its status.

use jiff::Timestamp;
use joiner_api::EC2NodeClass;
use joiner_api::conditions::{self, Condition, Status, Verdict};
use joiner_api::ec2_node_class::EC2NodeClassStatus;
use joiner_cloud::{ClassFindings, CloudError, LookupError};

/// `Err` is no verdict.
type Judgement = Result<Verdict, CloudError>;

/// Also answers with the first lookup that gave no verdict.
pub fn class_status(
    class: &EC2NodeClass,
    findings: ClassFindings,
    reserved_capacity: bool,
    now: Timestamp,
) -> (EC2NodeClassStatus, Option<CloudError>) {
    let (mut status, metadata, mut outage) = (class.status.clone().unwrap_or_default(), &class.metadata, None);
    let ClassFindings { subnets, security_groups, amis, instance_profile, validation } = findings;
    let lookups = [
        (conditions::AMIS_READY, adopt(&mut status.amis, amis, "AMINotFound", "amiSelectorTerms")),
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
                conditions::set(list, kind, Verdict::unknown("LookupFailed", error.to_string()), metadata, now);
            }
            outage.get_or_insert(error);
        }
    };
    let list = &mut status.conditions;
    for (kind, judgement) in lookups {
        apply(list, kind, judgement);
    }
    apply(list, conditions::PLACEMENT_GROUP_READY, Ok(placement(&validation)));
    let unmet: Vec<_> = dependencies.into_iter().filter(|kind| !conditions::is_true(list, kind)).collect();
    let validated = if unmet.is_empty() {
        judge(validation)
    } else {
        let status =
            if unmet.iter().any(|kind| conditions::is_false(list, kind)) { Status::False } else { Status::Unknown };
        Ok(Verdict::new(status, "DependenciesNotReady", format!("Awaiting {}", unmet.join(", "))))
    };
    apply(list, conditions::VALIDATION_SUCCEEDED, validated);
    let mut parts = conditions::CLASS_PARTS.to_vec();
    if reserved_capacity {
        apply(list, conditions::CAPACITY_RESERVATIONS_READY, Ok(reservations(class)));
        parts.push(conditions::CAPACITY_RESERVATIONS_READY);
    }
    conditions::summarize(list, &parts, metadata, now);
    (status, outage)
}

fn adopt<T>(list: &mut Vec<T>, found: Result<Vec<T>, LookupError>, if_empty: &str, selector: &str) -> Judgement {
    match found {
        Ok(found) => {
            *list = found;
            Ok(if list.is_empty() {
                Verdict::no(if_empty, format!("spec.{selector} match nothing"))
            } else {
                Verdict::yes()
            })
        }
        Err(error) => judge(Err(error)).inspect(|_| list.clear()),
    }
}

fn judge(outcome: Result<(), LookupError>) -> Judgement {
    match outcome {
        Ok(()) => Ok(Verdict::yes()),
        Err(LookupError::Invalid { reason, message }) => Ok(Verdict::no(reason, message)),
        Err(LookupError::Unavailable(error)) => Err(error),
    }
}

/// The cloud looks the group up as part of validation.
fn placement(validation: &Result<(), LookupError>) -> Verdict {
    match validation {
        Err(LookupError::Invalid { reason: reason @ "PlacementGroupNotFound", message }) => {
            Verdict::no(*reason, message)
        }
        _ => Verdict::yes(),
    }
}

fn reservations(class: &EC2NodeClass) -> Verdict {
    let ignored = !class.spec.capacity_reservation_selector_terms.is_empty();
    Verdict::new(Status::True, "", if ignored { "Joiner does not launch into capacity reservations" } else { "" })
}
