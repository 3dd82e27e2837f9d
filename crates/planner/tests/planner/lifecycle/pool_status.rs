use joiner_api::hash;
use joiner_api::labels::annotations::{POOL_HASH, POOL_HASH_VERSION};
use joiner_api::node_pool::NodePoolStatus;
use joiner_planner::lifecycle::{Outcomes, POOL_STAMP, pool_status};

use super::*;

fn status(cluster: &Cluster, outcomes: &Outcomes) -> NodePoolStatus {
    pool_status(&cluster.snapshot, &cluster.snapshot.pools["default"], outcomes, NOW)
}

fn condition(status: &NodePoolStatus, kind: &str) -> String {
    conditions::get(&status.conditions, kind).map(|found| format!("{} {}", found.status, found.reason)).unwrap()
}

fn under_karpenter(claim: NodeBuilder, hash: &str) -> Cluster {
    let stamp = |hash| json!({ "metadata": { "annotations": { POOL_HASH: hash, POOL_HASH_VERSION: "v3" } } });
    cluster().with(pool("default").patch(stamp("111"))).with(claim.patch_claim(stamp(hash)))
}

#[test]
fn usage_counts_the_nodes_that_stay() {
    let nodes = vec![node("a"), node("b").stage(Stage::Launched), node("c").deleting(), planned("d", "1")];
    let busy = status(&cluster().with(pool("default")).with(nodes), &Outcomes::default());
    assert_eq!((busy.nodes, busy.resources["cpu"].0.as_str()), (2, "8"));
    assert_eq!(status(&cluster().with(pool("default")), &Outcomes::default()).resources["memory"].0, "0");
}

#[test]
fn a_pool_is_ready_when_it_is_valid_and_its_class_is_ready() {
    let read = |cluster: Cluster, kind| condition(&status(&cluster, &Outcomes::default()), kind);
    let base = cluster().with(pool("default"));
    assert_eq!(read(base.clone(), "NodeClassReady"), "False NodeClassNotFound");
    assert_eq!(read(base.clone().with(Class("Unknown")), "NodeClassReady"), "False NodeClassReadinessUnknown");
    assert_eq!(read(base.clone().with(Class("False")), "NodeClassReady"), "False Why");
    assert_eq!(read(base.with(Class("True")), "Ready"), "True Ready");
    let invalid = cluster().with(Class("True")).with(pool("default").label("karpenter.sh/mine", "x"));
    assert_eq!(read(invalid, "Ready"), "False UnhealthyDependents");
}

#[test]
fn registration_health_follows_the_last_four_claims_survives_a_restart_and_resets_on_an_edit() {
    let health = |cluster: &Cluster, outcomes: &mut Outcomes| {
        outcomes.follow(&cluster.snapshot, &cluster.snapshot.pools["default"]);
        condition(&status(cluster, outcomes), "NodeRegistrationHealthy")
    };
    let (mut cluster, mut outcomes) = (cluster().with(pool("default")), Outcomes::default());
    outcomes.failed("Slow", "");
    assert!(health(&cluster, &mut outcomes).starts_with("Unknown"));
    outcomes.failed("Slow", "");
    let failing = pool("default").patch(json!({ "status": status(&cluster, &outcomes) }));
    cluster.add(failing.clone());

    let mut resumed = Outcomes::default();
    for _ in 0..3 {
        assert_eq!(health(&cluster, &mut resumed), "False Slow");
        resumed.succeeded();
    }
    assert!(health(&cluster, &mut resumed).starts_with("True"));

    cluster.add(failing.patch(json!({ "metadata": { "generation": 2 } })));
    assert!(health(&cluster, &mut outcomes).starts_with("Unknown"));
}

#[test]
fn adoption_restamps_a_current_claim_and_leaves_a_drifted_one_drifted() {
    let restamped = |cluster: Cluster| {
        let Some(Step::Amend(amendment)) = step(&cluster) else { panic!("not restamped") };
        assert_eq!(amendment.annotations[POOL_HASH_VERSION], hash::VERSION);
        amendment.annotations[POOL_HASH] == cluster.snapshot.pools["default"].hash
    };
    assert!(restamped(under_karpenter(node("a"), "111")));
    assert!(!restamped(under_karpenter(node("a"), "222")));
    assert!(!restamped(under_karpenter(node("a").drifted(), "111")));
}

#[test]
fn the_pool_is_restamped_after_all_its_claims() {
    let stamp = |cluster: &Cluster| {
        let pool = &cluster.snapshot.pools["default"];
        POOL_STAMP.for_owner(&pool.object.metadata, &pool.hash, cluster.snapshot.claims().values().map(AsRef::as_ref))
    };
    let cluster = under_karpenter(node("a"), "111");
    assert_eq!(stamp(&cluster), None);
    let done = cluster.with(node("a").annotate_claim(POOL_HASH_VERSION, hash::VERSION));
    assert_eq!(stamp(&done).unwrap()[POOL_HASH_VERSION], hash::VERSION);
}
