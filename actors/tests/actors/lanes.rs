//! Writes that hang, or that are told to wait, hold up no others.

use serde_json::json;

use crate::rig::{Rig, pending_pod, seconds, with_pools};
use crate::sim::manifests;
use crate::sim::wire::Detour;

const BUSY: [&str; 5] = ["p0", "p1", "p2", "p3", "p4"];

fn deploy(rig: &Rig, app: &str, pool: &str, replicas: u32) {
    let mut pod = manifests::pod(app, 10);
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/nodepool": pool});
    rig.create("replicasets", manifests::replica_set(app, replicas, pod));
}

fn delete_claims(rig: &Rig, pools: &[&str]) {
    let claims = rig.server.store().list("nodeclaims");
    for claim in
        claims.iter().filter(|claim| claim.label("karpenter.sh/nodepool").is_some_and(|it| pools.contains(&it)))
    {
        rig.delete("nodeclaims", claim.name());
    }
}

fn pods_of(rig: &Rig, app: &str) -> Vec<String> {
    let pods = rig.server.store().list("pods").into_iter().filter(|pod| pod.label("app") == Some(app));
    pods.filter(|pod| !pod.is_deleting()).map(|pod| pod.name().to_owned()).collect()
}

#[test]
fn evictions_that_hang_delay_no_launch_and_no_other_pools_evictions() {
    with_pools(6, async |rig| {
        let a = rig.start("a");
        BUSY.iter().for_each(|pool| deploy(rig, &format!("hung{pool}"), pool, 50));
        deploy(rig, "calm", "p5", 10);
        rig.run(60).await;
        a.wire.faults().proxy = Some(Box::new(|call| match call.address.name.starts_with("hung") {
            true => Detour { there: seconds(14), refusal: Some((500, 0)), ..Detour::default() },
            false => Detour::default(),
        }));
        delete_claims(rig, &BUSY);
        rig.run(4).await;
        let launched = || rig.server.store().all("nodeclaims").filter(|claim| claim.is("Launched")).count();
        let (before, calm) = (launched(), pods_of(rig, "calm"));
        rig.create("pods", pending_pod("p0", 7000));
        rig.run(4).await;
        assert!(launched() > before);
        delete_claims(rig, &["p5"]);
        rig.run(3).await;
        assert!(calm.len() == 10 && pods_of(rig, "calm").iter().all(|pod| !calm.contains(pod)));
    });
}

#[test]
fn a_budget_that_asks_to_wait_delays_only_its_own_pod() {
    with_pools(1, async |rig| {
        let a = rig.start("a");
        deploy(rig, "guarded", "p0", 30);
        deploy(rig, "other", "p0", 5);
        rig.run(60).await;
        a.wire.faults().proxy = Some(Box::new(|call| Detour {
            refusal: call.address.name.starts_with("guarded").then_some((429, 10)),
            ..Detour::default()
        }));
        let others = pods_of(rig, "other");
        delete_claims(rig, &["p0"]);
        rig.run(4).await;
        assert!(others.len() == 5 && pods_of(rig, "other").iter().all(|pod| !others.contains(pod)));
    });
}
