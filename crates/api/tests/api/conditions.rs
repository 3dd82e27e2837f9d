use jiff::Timestamp;
use joiner_api::conditions::{self, CLAIM_PARTS, Condition, ConditionState, LAUNCHED, READY};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn generation(number: i64) -> ObjectMeta {
    ObjectMeta { generation: Some(number), creation_timestamp: Some(Time(at(1))), ..ObjectMeta::default() }
}

fn all_true() -> Vec<Condition> {
    let mut list = Vec::new();
    for part in CLAIM_PARTS {
        conditions::set(&mut list, part, ConditionState::yes(), &generation(1), at(5));
    }
    list
}

fn ready(mut list: Vec<Condition>, owner: &ObjectMeta) -> String {
    conditions::summarize(&mut list, &CLAIM_PARTS, owner, at(9));
    let ready = conditions::get(&list, READY).unwrap();
    format!("{} {}: {}", ready.status, ready.reason, ready.message)
}

#[test]
fn transition_time_moves_only_with_the_status() {
    let (mut list, owner) = (Vec::new(), generation(1));
    assert!(conditions::set(&mut list, LAUNCHED, ConditionState::unknown("A", ""), &owner, at(2)));
    assert!(!conditions::set(&mut list, LAUNCHED, ConditionState::unknown("A", ""), &owner, at(3)));
    assert!(conditions::set(&mut list, LAUNCHED, ConditionState::unknown("B", ""), &owner, at(4)));
    assert_eq!(list[0].last_transition_time.0, at(2));
    conditions::set(&mut list, LAUNCHED, ConditionState::yes(), &owner, at(5));
    assert_eq!((list[0].last_transition_time.0, list[0].reason.as_str()), (at(5), LAUNCHED));
}

#[test]
fn missing_parts_are_unknown_since_creation() {
    let mut list = Vec::new();
    assert!(conditions::summarize(&mut list, &CLAIM_PARTS, &generation(1), at(9)));
    assert!(!conditions::summarize(&mut list, &CLAIM_PARTS, &generation(1), at(10)));
    let launched = conditions::get(&list, LAUNCHED).unwrap();
    assert_eq!((launched.reason.as_str(), launched.last_transition_time.0), ("AwaitingReconciliation", at(1)));
}

#[test]
fn ready_follows_the_parts_of_this_generation() {
    assert_eq!(ready(all_true(), &generation(1)), "True Ready: ");
    assert!(ready(all_true(), &generation(2)).starts_with("Unknown ReconcilingDependents"));
    let mut failed = all_true();
    conditions::set(&mut failed, LAUNCHED, ConditionState::no("Broken", ""), &generation(1), at(6));
    assert_eq!(ready(failed, &generation(1)), "False UnhealthyDependents: Launched=False");
}

#[test]
fn words_from_the_cloud_are_made_to_fit_the_schema() {
    let mut list = Vec::new();
    let state = ConditionState::unknown("InvalidAMIID.NotFound", "€".repeat(20_000));
    conditions::set(&mut list, LAUNCHED, state, &generation(1), at(2));
    assert_eq!((list[0].reason.as_str(), list[0].message.len()), ("InvalidAMIIDNotFound", 32_766));
}
