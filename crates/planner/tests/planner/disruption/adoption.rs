//! What drift makes of a claim that Karpenter stamped.

use joiner_api::labels::annotations::{POOL_HASH, POOL_HASH_VERSION};
use joiner_planner::lifecycle::Stamp;

use super::*;

/// Whether the claim drifts from the template, if it was made from `before` and Joiner finds `after`.
fn drifts(before: PoolBuilder, after: PoolBuilder, claim: NodeBuilder) -> bool {
    let stamp = json!({ "metadata": { "annotations": { POOL_HASH: "111", POOL_HASH_VERSION: "v3" } } });
    let (cluster, pool) = (cluster().with(before).with(claim.patch_claim(stamp.clone())), after.patch(stamp).build());
    Stamp::restamp_for_pool(&cluster.claim("a"), &pool)[POOL_HASH] != pool.hash
}

fn unseen(pool: PoolBuilder) -> PoolBuilder {
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "", "message": "", "lastTransitionTime": NOW, "observedGeneration": 1,
    });
    pool.patch(json!({ "metadata": { "generation": 2 }, "status": { "conditions": [ready] } }))
}

#[test]
fn an_edit_of_the_template_during_a_swap_is_drift() {
    let (plain, labelled, tainted) =
        (pool("default"), pool("default").label("team", "a"), pool("default").taint("gpu:NoSchedule"));
    let edits = [
        (&plain, labelled.clone()),
        (&plain, tainted.clone()),
        (&plain, pool("default").startup_taint("cni:NoSchedule")),
        (&plain, pool("default").template(json!({ "expireAfter": "100h" }))),
        (&labelled, pool("default").label("team", "b")),
        (&labelled, plain.clone()),
        (&tainted, plain.clone()),
    ];
    for (index, (before, after)) in edits.into_iter().enumerate() {
        assert!(drifts(before.clone(), unseen(after), node("a")), "edit {index}");
        assert!(!drifts(before.clone(), unseen(before.clone().budget("0")), node("a")), "edit {index}");
    }
    assert!(!drifts(plain.clone(), plain, node("a").label("owner", "someone")));
}

#[test]
fn a_node_that_had_drifted_keeps_its_reason() {
    for (reason, from_template) in [("NodePoolDrifted", true), ("AMIDrift", false), ("NodeClassDrift", false)] {
        assert_eq!(drifts(pool("default"), pool("default"), drifted_for(reason, node("a"))), from_template, "{reason}");
    }
}
