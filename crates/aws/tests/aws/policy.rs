//! The policies in `config/iam` follow the calls that the code makes.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

const VERBS: [&str; 11] =
    ["Add", "Create", "Delete", "Describe", "Get", "List", "Reboot", "Receive", "Remove", "Run", "Terminate"];

/// Each call names its action in a string, for its errors and its request limit.
fn actions_named_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| actions_named_in(&entry.unwrap().path())).collect();
    }
    let is_action = |word: &&str| {
        let has_verb =
            VERBS.iter().filter_map(|verb| word.strip_prefix(verb)).any(|it| it.starts_with(char::is_uppercase));
        has_verb && word.chars().all(char::is_alphabetic) && !word.ends_with("AuthCheckFailed")
    };
    std::fs::read_to_string(path).unwrap().split('"').filter(is_action).map(String::from).collect()
}

#[test]
fn the_policy_allows_every_call_and_no_other() {
    let mut called = BTreeSet::from_iter(actions_named_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")));
    // IAM knows these under other names, or checks them as part of another call.
    called.remove("DeleteMessageBatch");
    // Only a shadow calls it.
    called.remove("DescribeLaunchTemplateVersions");
    called.extend(["DeleteMessage", "PassRole", "TagInstanceProfile"].map(String::from));

    assert_eq!(allowed_by(include_str!("../../../../config/iam/controller-policy.json")), called);
}

#[test]
fn the_shadows_policy_grants_only_reads_and_takes_from_any_other_all_but_launches() {
    let text = include_str!("../../../../config/iam/shadow-policy.json");
    let mut reads = BTreeSet::from_iter(actions_named_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src")));
    reads.retain(|action| action.starts_with("Describe") || action.starts_with("Get"));
    for unused in ["DescribeInstanceStatus", "GetInstanceProfile", "GetQueueUrl"] {
        reads.remove(unused);
    }
    assert_eq!(allowed_by(text), reads);

    let denials = statements(text, "Deny");
    let spared: BTreeSet<_> = denials.iter().flat_map(|it| names(&it["NotAction"])).collect();
    let launches = ["CreateFleet", "CreateLaunchTemplate", "CreateTags", "PassRole", "RunInstances"].map(String::from);
    assert_eq!(spared, &reads | &launches.clone().into());
    let timed = denials.iter().find(|it| it["Condition"]["DateGreaterThan"].is_object()).unwrap();
    assert_eq!(names(&timed["Action"]), launches.into());
    // On Karpenter's own role, by mistake, it must deny nothing.
    assert!(denials.iter().all(|it| it["Condition"]["ArnEquals"]["aws:PrincipalArn"] == "${SHADOW_ROLE_ARN}"));
}

fn statements(policy: &str, effect: &str) -> Vec<Value> {
    let policy: Value = serde_json::from_str(policy).unwrap();
    policy["Statement"].as_array().unwrap().iter().filter(|it| it["Effect"] == effect).cloned().collect()
}

fn names(actions: &Value) -> BTreeSet<String> {
    let all = actions.as_array().map_or(std::slice::from_ref(actions), Vec::as_slice);
    all.iter().filter_map(Value::as_str).map(|action| action.split_once(':').unwrap().1.to_owned()).collect()
}

fn allowed_by(policy: &str) -> BTreeSet<String> {
    statements(policy, "Allow").iter().flat_map(|statement| names(&statement["Action"])).collect()
}
