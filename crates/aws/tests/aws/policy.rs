//! The policy in `config/iam` follows the calls that the code makes.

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
    called.extend(["DeleteMessage", "PassRole", "TagInstanceProfile"].map(String::from));

    let policy: Value = serde_json::from_str(include_str!("../../../../config/iam/controller-policy.json")).unwrap();
    let actions = policy["Statement"].as_array().unwrap().iter().map(|statement| &statement["Action"]);
    let actions = actions.flat_map(|action| action.as_array().map_or(std::slice::from_ref(action), Vec::as_slice));
    let allowed = actions.map(|action| action.as_str().unwrap().split_once(':').unwrap().1.to_owned());
    assert_eq!(allowed.collect::<BTreeSet<_>>(), called);
}
