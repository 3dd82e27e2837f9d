use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_iam::Client as Iam;
use aws_smithy_mocks::MockResponse;
use joiner_api::EC2NodeClass;
use joiner_cloud::Cloud;
use serde_json::json;

use crate::account::*;

const CLASS_PATH: &str = "/karpenter/us-east-1/shop/uid-1/";

/// By name: the path, and the role or an empty string.
type Profiles = Arc<Mutex<BTreeMap<String, (String, String)>>>;

fn answer<O, E>(action: &str, body: &str) -> MockResponse<O, E> {
    http(200, format!("<{action}Response><{action}Result>{body}</{action}Result></{action}Response>"))
}

fn error<O, E>(code: &str) -> MockResponse<O, E> {
    http(400, format!("<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>"))
}

fn describe(name: &str, role: &str) -> String {
    let roles = if role.is_empty() { String::new() } else { format!("<member><RoleName>{role}</RoleName></member>") };
    format!("<InstanceProfileName>{name}</InstanceProfileName><Roles>{roles}</Roles>")
}

/// An IAM that holds `existing`, and knows every role but `missing`.
fn iam(existing: &[(&str, &str, &str)]) -> (Account, Profiles) {
    let existing = existing.iter().map(|&(name, path, role)| (name.into(), (path.into(), role.into())));
    let (mut account, profiles) = (Account::new(), Profiles::new(Mutex::new(existing.collect())));
    let state = profiles.clone();
    serve!(account, Iam::get_instance_profile, move |input, _| {
        let name = input.instance_profile_name().unwrap();
        match state.lock().unwrap().get(name) {
            Some((_, role)) => {
                answer("GetInstanceProfile", &format!("<InstanceProfile>{}</InstanceProfile>", describe(name, role)))
            }
            None => error("NoSuchEntity"),
        }
    });
    let state = profiles.clone();
    serve!(account, Iam::list_instance_profiles, move |input, _| {
        let state = state.lock().unwrap();
        let under = state.iter().filter(|(_, (path, _))| path.starts_with(input.path_prefix().unwrap()));
        let members: String =
            under.map(|(name, (_, role))| format!("<member>{}</member>", describe(name, role))).collect();
        answer("ListInstanceProfiles", &format!("<InstanceProfiles>{members}</InstanceProfiles>"))
    });
    let state = profiles.clone();
    serve!(account, Iam::create_instance_profile, move |input, _| {
        assert!(
            input.tags().iter().any(|tag| (tag.key(), tag.value()) == ("topology.kubernetes.io/region", "us-east-1"))
        );
        let (mut state, name) = (state.lock().unwrap(), input.instance_profile_name().unwrap());
        if state.contains_key(name) {
            return error("EntityAlreadyExists");
        }
        state.insert(name.into(), (input.path().unwrap().into(), String::new()));
        answer("CreateInstanceProfile", "")
    });
    let state = profiles.clone();
    serve!(account, Iam::add_role_to_instance_profile, move |input, _| {
        let mut state = state.lock().unwrap();
        let (_, role) = state.get_mut(input.instance_profile_name().unwrap()).unwrap();
        match input.role_name().unwrap() {
            "missing" => return error("NoSuchEntity"),
            _ if !role.is_empty() => return error("LimitExceeded"),
            added => *role = added.into(),
        }
        answer("AddRoleToInstanceProfile", "")
    });
    let state = profiles.clone();
    serve!(account, Iam::remove_role_from_instance_profile, move |input, _| {
        state.lock().unwrap().get_mut(input.instance_profile_name().unwrap()).unwrap().1.clear();
        answer("RemoveRoleFromInstanceProfile", "")
    });
    let state = profiles.clone();
    serve!(account, Iam::delete_instance_profile, move |input, _| {
        let (_, role) = state.lock().unwrap().remove(input.instance_profile_name().unwrap()).unwrap();
        assert_eq!(role, "", "IAM refuses to delete a profile that holds a role");
        answer("DeleteInstanceProfile", "")
    });
    (account, profiles)
}

/// Its status names the profile `nodes`.
fn with_role(role: &str) -> EC2NodeClass {
    class(json!({ "instanceProfile": null, "role": role }))
}

fn names(profiles: &Profiles) -> Vec<String> {
    profiles.lock().unwrap().keys().cloned().collect()
}

#[tokio::test(start_paused = true)]
async fn the_profile_in_status_is_adopted_whatever_the_roles_path() {
    let (account, profiles) = iam(&[("nodes", "/", "worker")]);
    let findings = account.connect().await.resolve_class(&with_role("teams/a/worker"), &[]).await;

    assert_eq!(findings.instance_profile.unwrap(), "nodes");
    assert_eq!(names(&profiles), ["nodes"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_role_gets_one_new_profile_even_across_a_restart() {
    let (account, profiles) = iam(&[("nodes", CLASS_PATH, "old")]);
    let first = account.connect().await.resolve_class(&with_role("new"), &[]).await.instance_profile.unwrap();
    let second = account.connect().await.resolve_class(&with_role("new"), &[]).await.instance_profile.unwrap();

    assert_eq!(first, second);
    let expected = [("nodes".into(), (CLASS_PATH.into(), "old".into())), (first, (CLASS_PATH.into(), "new".into()))];
    assert_eq!(*profiles.lock().unwrap(), expected.into());
}

#[tokio::test(start_paused = true)]
async fn a_missing_role_leaves_no_profile_behind() {
    let (account, profiles) = iam(&[]);
    let error = account.connect().await.resolve_class(&with_role("missing"), &[]).await.instance_profile.unwrap_err();

    assert!(error.to_string().contains("NoSuchEntity"), "{error}");
    assert!(names(&profiles).is_empty());
}

#[tokio::test(start_paused = true)]
async fn release_deletes_only_the_profiles_made_for_the_class() {
    let other = "/karpenter/us-east-1/shop/uid-2/";
    let (account, profiles) =
        iam(&[("own", CLASS_PATH, "worker"), ("other", other, "worker"), ("nodes", "/", "worker")]);
    account.connect().await.release_class(&with_role("worker")).await.unwrap();
    assert_eq!(names(&profiles), ["nodes", "other"]);
}

#[tokio::test(start_paused = true)]
async fn the_sweep_deletes_a_profile_only_after_an_hour_out_of_use() {
    let (account, profiles) =
        iam(&[("idle", CLASS_PATH, "a"), ("used", CLASS_PATH, "b"), ("flickers", CLASS_PATH, "c")]);
    let cloud = account.connect().await;
    for minute in 0..=70 {
        if minute == 59 {
            assert_eq!(names(&profiles).len(), 3);
        }
        let also = if minute == 45 { "flickers" } else { "none" };
        cloud.sweep(&["used".into(), also.into()]).await.unwrap();
        tokio::time::advance(Duration::from_mins(1)).await;
    }
    assert_eq!(names(&profiles), ["flickers", "used"]);
}
