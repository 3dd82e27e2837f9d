//! The objects that replicas of other releases read.

use std::time::Duration;

use jiff::Timestamp;
use joiner_shard::lease::{read_facts, touch, write_facts};
use joiner_shard::{Identity, Subject};
use serde_json::{Value, json};

use crate::store::installation;

const TIME: &str = "1970-01-01T00:00:00.000000Z";

fn grant(subject: &Subject, old: Option<Value>, to: &str) -> Value {
    let old = old.map(|mut old| {
        old["metadata"]["resourceVersion"] = "7".into();
        installation().read(&old.to_string()).unwrap()
    });
    let facts = || write_facts([(json!({"failingPool": "web"}), Duration::from_secs(90))]);
    installation().grant(subject, old.as_ref(), &Identity(to.into()), facts, Timestamp::UNIX_EPOCH)
}

#[test]
fn a_member_lease_says_whose_it_is_and_carries_the_facts() {
    let facts = r#"[[{"failingPool":"web"},90]]"#;
    let expected = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": "joiner-member-a",
            "namespace": "kube-system",
            "labels": {"joiner.sh/member": "a"},
            "annotations": {"joiner.sh/member": "a", "joiner.sh/facts": facts},
        },
        "spec": {
            "holderIdentity": "a_joiner-x",
            "acquireTime": TIME,
            "renewTime": TIME,
            "leaseTransitions": 0,
            "leaseDurationSeconds": 10,
        },
    });
    assert_eq!(grant(&Subject::Member("a".into()), None, "a_joiner-x"), expected);
    let patch = json!({"metadata": {"annotations": {"joiner.sh/facts": null}}, "spec": {"renewTime": TIME}});
    assert_eq!(touch(None, Timestamp::UNIX_EPOCH), patch);
}

#[test]
fn any_write_raises_a_pools_epoch_but_only_a_new_holder_that_of_the_duties() {
    let pool = Subject::Pool("web".into());
    for (subject, to, epoch) in
        [(&pool, "a", 1), (&pool, "b", 1), (&Subject::Duties, "a", 0), (&Subject::Duties, "b", 1)]
    {
        let lease = grant(subject, Some(grant(subject, None, "a")), to);
        assert_eq!(lease["spec"]["leaseTransitions"], epoch, "{subject:?} to {to}");
        assert_eq!(lease["metadata"]["resourceVersion"], "7");
    }
}

#[test]
fn a_name_that_is_unfit_for_a_label_is_shortened_and_hashed() {
    let name = |pool: &str| installation().name(&Subject::Pool(pool.into()));
    assert_eq!([name("web.eu"), name("")], ["joiner-pool-web.eu", "joiner-no-pool"]);
    assert_eq!(name(&"a".repeat(64)), format!("joiner-pool-{}ffe054fe7ae0cb6d", "a".repeat(40)));
}

#[test]
fn a_lease_of_another_program_is_not_read_even_with_a_copied_annotation() {
    let metadata = json!({"name": "other", "resourceVersion": "7", "annotations": {"joiner.sh/nodepool": "web"}});
    assert!(installation().read(&json!({ "metadata": metadata }).to_string()).is_none());
}

#[test]
fn facts_that_do_not_parse_are_skipped() {
    let read = |text| read_facts::<u8>(Some(text)).collect::<Vec<_>>();
    assert_eq!(read(r#"[[{"newer": 1}, 5], [3, 60], 7]"#), [(3, Duration::from_secs(60))]);
    assert_eq!(read("not JSON"), []);
}
