//! A flood of warnings, and a replica that dies in the middle of one.

use std::sync::{Arc, Mutex};

use joiner_api::tuning::SPOT_REPLACE_ON_ADVICE;
use joiner_api::{labels, taints};
use joiner_cloud::simulated::Mishap;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::{Rig, seconds, with_pools};
use crate::sim::kubernetes::write;
use crate::sim::manifests;
use crate::sim::server::{Call, Witness};
use crate::sim::store::Store;
use crate::sim::wire::Trap;

/// Answers with the names of the Nodes.
async fn fleet(rig: &Rig, nodes: u32) -> Vec<String> {
    let mut pod = manifests::pod("web", 100);
    pod["spec"]["affinity"] = manifests::one_per_node("web");
    rig.create("replicasets", manifests::replica_set("web", nodes, pod));
    rig.run(40).await;
    let names: Vec<_> = rig.server.store().all("nodes").map(|node| node.name().to_owned()).collect();
    assert_eq!(names.len(), nodes as usize);
    names
}

#[derive(Clone, Default)]
struct Order(Arc<Mutex<Vec<String>>>);

impl Witness for Order {
    fn before(&mut self, _: &mut Store, call: &Call) {
        self.0.lock().unwrap().push(format!("{} {}", call.method, call.address.plural));
    }

    fn after(&mut self, _: &mut Store, _: &Call) {}
}

#[test]
fn in_a_flood_of_warnings_the_taints_go_first() {
    with_pools(1, async |rig| {
        let _replica = rig.start("a");
        let (nodes, order) = (fleet(rig, 80).await, Order::default());
        rig.server.set_witness(order.clone());
        nodes.iter().for_each(|node| rig.cloud.inflict(node, Mishap::SpotInterruption));
        sleep(seconds(3)).await;

        let order = order.0.lock().unwrap();
        let first = order.iter().take_while(|write| *write != "DELETE nodeclaims");
        assert!(first.filter(|write| *write == "PATCH nodes").count() >= 70, "{order:?}");
        assert_eq!(rig.server.store().all("nodeclaims").filter(|claim| claim.is_deleting()).count(), 80);
    });
}

#[test]
fn a_node_that_was_tainted_by_a_replica_that_then_died_is_drained_without_the_message() {
    with_pools(1, async |rig| {
        let first = rig.start("a");
        let node = fleet(rig, 1).await.remove(0);
        let trap = Trap { on: "PATCH nodes", after_effect: true, freeze: seconds(600), fatal: true };
        first.wire.faults().trap = Some(trap);
        rig.cloud.inflict(&node, Mishap::ScheduledChange);
        // The queue drops the message meanwhile.
        sleep(seconds(310)).await;
        drop(first);
        let server = rig.server.clone();
        let is_tainted = || server.store().all("nodes").any(|node| node.taints().any(|it| it == taints::DISRUPTED));
        assert!(is_tainted() && rig.server.store().all("nodeclaims").all(|claim| !claim.is_deleting()));

        let _second = rig.start("b");
        for _ in 0..200 {
            sleep(seconds(1) / 10).await;
            assert!(is_tainted());
        }
        rig.run(60).await;
        assert!(!rig.cloud.is_running(&node) && !is_tainted());
    });
}

#[test]
fn a_node_that_waited_for_its_budget_after_rebalance_advice_is_not_replaced_by_its_like() {
    with_pools(1, async |rig| {
        let server = rig.server.clone();
        let edit_pool = |spec: Value| {
            let pool = server.store().list("nodepools").remove(0);
            write(&mut server.store(), "nodepools", &pool, json!({"spec": spec}));
        };
        let spot = json!([{"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["spot"]}]);
        edit_pool(json!({"template": {"spec": {"requirements": spot}}}));
        rig.annotate_pools(json!({SPOT_REPLACE_ON_ADVICE: "true"}));
        let _replica = rig.start("a");
        let offerings = || -> Vec<_> {
            let nodes = rig.server.store().list("nodes");
            nodes
                .iter()
                .map(|node| [labels::INSTANCE_TYPE, labels::ZONE].map(|key| node["metadata"]["labels"][key].clone()))
                .collect()
        };
        rig.cloud.inflict(&fleet(rig, 1).await[0], Mishap::Rebalance);
        rig.run(240).await;
        let before = offerings();

        edit_pool(json!({"disruption": {"budgets": [{"nodes": "1"}]}}));
        rig.run(60).await;
        assert!(matches!(&offerings()[..], [after] if *after != before[0]), "{before:?} became {:?}", offerings());
    });
}
