//! Launches that race for the last room under a limit.

use joiner_api::tuning::{LIMIT_GROUP, LIMIT_GROUP_MAX};
use serde_json::json;

use crate::rig::{Rig, pass, pending_pod, seconds, shares, with_pools};
use crate::sim::manifests;
use crate::sim::process::Process;
use crate::sim::wire::Trap;

async fn owners_of_one_node(rig: &mut Rig) -> Vec<Process> {
    rig.annotate_pools(json!({LIMIT_GROUP: "team", LIMIT_GROUP_MAX: "nodes=1"}));
    let both = rig.start_many(2);
    pass(10, &both).await;
    assert_eq!(shares(&both), [1, 1]);
    both
}

fn tickets(rig: &Rig) -> usize {
    rig.server.store().all("nodeclaims").filter_map(|it| it.annotation("joiner.sh/launch")).count()
}

fn ask_for_a_node_in_each_pool(rig: &Rig) {
    ["p0", "p1"].into_iter().for_each(|pool| rig.create("pods", pending_pod(pool, 1000)));
}

#[test]
fn of_two_replicas_that_cannot_see_each_others_claims_one_launches() {
    with_pools(2, async |rig| {
        let both = owners_of_one_node(rig).await;
        both.iter().for_each(|process| process.wire.stall_watch("nodeclaims", seconds(20)));
        ask_for_a_node_in_each_pool(rig);
        rig.run(60).await;
        assert_eq!(rig.cloud.instances().len(), 1);
    });
}

#[test]
fn the_tickets_of_a_replica_that_died_before_its_check_are_checked_by_its_heir() {
    with_pools(2, async |rig| {
        let both = owners_of_one_node(rig).await;
        // Its ticket lands only after the other replica has launched.
        let trap = Trap { on: "joiner.sh/launch", after_effect: false, freeze: seconds(5), fatal: true };
        both[0].wire.faults().trap = Some(trap);
        both.iter().for_each(|process| process.wire.stall_watch("nodeclaims", seconds(2)));
        ask_for_a_node_in_each_pool(rig);
        rig.run(4).await;
        let _survivor = both.into_iter().nth(1);
        rig.run(4).await;
        assert_eq!((tickets(rig), rig.cloud.instances().len()), (2, 1));
        rig.run(90).await;
        assert_eq!(rig.cloud.instances().len(), 1);
    });
}

#[test]
fn a_ticket_whose_reply_was_lost_holds_its_room_because_the_next_owner_sends_it() {
    with_pools(0, async |rig| {
        let mut pool = manifests::pool("p0", 0);
        pool["spec"]["limits"] = json!({"nodes": "1"});
        let spec = pool["spec"]["template"]["spec"].clone();
        rig.create("nodepools", pool);
        let first = rig.start("first");
        pass(10, [&first]).await;
        first.wire.faults().unanswered = Some("joiner.sh/launch");
        for name in ["a", "b"] {
            let metadata = json!({"name": name, "labels": {"karpenter.sh/nodepool": "p0"}});
            let claim =
                json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": spec});
            rig.create("nodeclaims", claim);
        }
        rig.run(8).await;
        assert_eq!((tickets(rig), rig.cloud.instances().len()), (1, 0));
        drop(first);
        let _heir = rig.start("heir");
        rig.run(90).await;
        assert_eq!(rig.cloud.instances().len(), 1);
    });
}
